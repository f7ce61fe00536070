package main

import (
	"slices"
	"strconv"
	"strings"
)

// scenario is one route under test.
type scenario struct {
	from, to    peer
	also        peer // a second target
	store, once bool
	exit        bool // a message exit stamps each message, and drops or spoils some
	dead        bool // some messages are too large, and go to a dead-letter queue on Artemis
	tls         bool // on each link, with a client certificate
	tokens      bool // the listeners want one
	expiry      bool // an application at a listener sends some expired messages, as a Kafka source always has
	quorum      bool // RabbitMQ's queue is of that type
	mqtt311     bool // the MQTT connectors and applications speak that, and so carry only bodies
	bulky       bool // bodies are so large that a Kafka partition has several batches in flight
	// modelled runs a build whose disk and clock can be made to fail.
	modelled bool
	order    string // of the route, unless it is the default
	qos      byte   // of the MQTT connectors and publishers, unless it is 1
}

// scenarios has each peer as a source and as a target, with and without a store, and under exactly-once where it can be.
func scenarios() []scenario {
	return []scenario{
		{from: kafka, to: artemis, tls: true, modelled: true},
		{from: artemis, to: rabbitmq, modelled: true, tls: true},
		{from: rabbitmq, to: mosquitto, dead: true},
		{from: mosquitto, to: kafka, tls: true, modelled: true},
		{from: farBridge, to: amqpApp, tls: true},
		{from: amqpApp, to: mqttApp, tokens: true},
		{from: mqttApp, to: cmqApp, dead: true, tls: true},
		{from: kafkaApp, to: farBridge, tokens: true},
		{from: cmqApp, to: kafka},
		{from: cmqApp, to: kafka, bulky: true},
		{from: mqttApp, to: amqpApp, tokens: true},
		{from: amqpApp, to: mosquitto, qos: 2, modelled: true},
		{from: mqttApp, to: farBridge, order: "strict", modelled: true},
		{from: kafkaApp, to: mosquitto, order: "key", modelled: true, tls: true},
		{from: mosquitto, to: mosquitto, mqtt311: true},
		{from: artemis, to: farBridge, also: mosquitto},
		{from: amqpApp, to: mosquitto, exit: true, dead: true},
		{from: kafkaApp, to: mqttApp, exit: true, dead: true},
		{from: cmqApp, to: artemis, exit: true, dead: true, modelled: true},
		{from: cmqApp, to: cmqApp, tokens: true, expiry: true},
		{from: mqttApp, to: mqttApp, mqtt311: true},
		{from: mosquitto, to: farBridge, qos: 2},
		{from: amqpApp, to: rabbitmq, quorum: true, expiry: true},
		{from: cmqApp, to: folder, exit: true, dead: true, modelled: true},

		{from: kafka, to: cmqApp, store: true, exit: true, dead: true},
		{from: artemis, to: mqttApp, store: true, modelled: true, tls: true},
		{from: rabbitmq, to: amqpApp, store: true, modelled: true, tls: true},
		{from: mosquitto, to: rabbitmq, store: true, exit: true, dead: true},
		{from: farBridge, to: mosquitto, store: true, modelled: true, tls: true},
		{from: amqpApp, to: kafka, store: true, modelled: true},
		{from: mqttApp, to: artemis, store: true, modelled: true},
		{from: kafkaApp, to: kafka, store: true, tls: true},
		{from: cmqApp, to: farBridge, store: true, modelled: true, tls: true},
		{from: mqttApp, to: cmqApp, store: true, tokens: true, modelled: true},
		{from: amqpApp, to: rabbitmq, store: true, tokens: true, modelled: true},
		{from: mosquitto, to: mosquitto, store: true, mqtt311: true},
		{from: kafkaApp, to: amqpApp, store: true, exit: true, dead: true},
		{from: mqttApp, to: farBridge, store: true, exit: true, dead: true},
		{from: cmqApp, to: artemis, store: true, exit: true, dead: true, modelled: true, tokens: true},
		{from: kafkaApp, to: farBridge, also: cmqApp, store: true, modelled: true, expiry: true},
		{from: mqttApp, to: mqttApp, store: true, mqtt311: true},
		{from: mqttApp, to: farBridge, store: true, qos: 2},
		{from: amqpApp, to: folder, store: true, exit: true, dead: true, modelled: true},

		{from: kafka, to: kafka, once: true},
		{from: kafka, to: kafka, once: true, bulky: true},
		{from: kafka, to: artemis, once: true},
		{from: kafka, to: farBridge, once: true, exit: true, dead: true},
		{from: farBridge, to: kafka, once: true},
		{from: cmqApp, to: kafka, once: true},
		{from: cmqApp, to: farBridge, once: true, modelled: true},

		{from: kafka, to: farBridge, once: true, store: true, modelled: true},
		{from: rabbitmq, to: kafka, once: true, store: true},
		{from: artemis, to: farBridge, once: true, store: true},
		{from: mosquitto, to: artemis, once: true, store: true, modelled: true},
		{from: amqpApp, to: farBridge, once: true, store: true, tls: true},
		{from: mqttApp, to: kafka, once: true, store: true},
		{from: kafkaApp, to: farBridge, once: true, store: true, modelled: true, tokens: true},
		{from: kafka, to: kafka, also: farBridge, once: true, store: true},
		{from: cmqApp, to: kafka, once: true, store: true, modelled: true},
	}
}

func (s scenario) name() string {
	parts := []string{string(s.from) + "-to-" + string(s.to)}
	if s.also != "" {
		parts[0] += "-and-" + string(s.also)
	}
	if s.store {
		parts = append(parts, "store")
	}
	if s.once {
		parts = append(parts, "once")
	}
	if s.order != "" {
		parts = append(parts, s.order)
	}
	if s.bulky {
		parts = append(parts, "bulky")
	}
	if s.quorum {
		parts = append(parts, "quorum")
	}
	if s.mqtt311 {
		parts = append(parts, "v311")
	}
	if s.qos != 0 {
		parts = append(parts, "qos"+strconv.Itoa(int(s.qos)))
	}
	return strings.Join(parts, ".")
}

func (s scenario) delivery() string {
	if s.once {
		return "exactly_once"
	}
	return "at_least_once"
}

// hasDataDir is true too for the exit's dead letters, and for the state of a named channel.
func (s scenario) hasDataDir() bool { return s.store || s.exit || s.once && s.from == cmqApp }

func (s scenario) targets() []peer {
	if s.also != "" {
		return []peer{s.to, s.also}
	}
	return []peer{s.to}
}

// peers returns the source, the targets and any for dead letters.
func (s scenario) peers() []peer {
	all := append([]peer{s.from}, s.targets()...)
	if s.dead {
		return append(all, artemis)
	}
	return all
}

func (s scenario) has(p peer) bool { return slices.Contains(s.peers(), p) }

// share is the scenario's part of a run's messages. The AMQP and MQTT brokers and clients cost the most for each.
func (s scenario) share() int {
	cheap := []peer{kafka, farBridge, kafkaApp, cmqApp}
	if slices.Contains(cheap, s.from) && slices.Contains(cheap, s.to) && s.order == "" && !s.bulky {
		return 12
	}
	return 1
}
