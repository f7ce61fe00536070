package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strings"

	"github.com/crossmq/crossmq/conformance/bench/bare/job"
	"github.com/crossmq/crossmq/conformance/lab"
)

// peer is a bridge that crossmq is held against, in the cells where it does the same work or less.
type peer struct {
	key  string // in -peers
	does func(cell) bool
	// costly peers take long and seldom decide a target, so the default run has them only in the main cells.
	costly bool
	// slowness divides the size of a round.
	slowness func(cell) int
	make     func(context.Context, *lab.Lab, options) (bridge, error)
}

func peers() []peer {
	by := func(divisor int) func(cell) int { return func(cell) int { return divisor } }
	// An output of Bento's for AMQP has one address, and its input does not say where a message came from.
	bentoDoes := func(c cell) bool {
		return os.Getenv("BENTO") != "" && !c.has(native) && (c.routes == 1 || !c.has(amqp1))
	}
	bentoAs := func(mode bentoMode) func(context.Context, *lab.Lab, options) (bridge, error) {
		return func(context.Context, *lab.Lab, options) (bridge, error) { return bento(mode), nil }
	}
	bentoBy := func(divisor int) func(cell) int {
		return func(c cell) int {
			if c.form != asIs {
				return 10 * divisor
			}
			return divisor
		}
	}
	roundTrips := func(c cell) int {
		if c.delay {
			return 400
		}
		return 10
	}
	halfUnlessDelayed := func(c cell) int {
		if c.delay { // what is fetched ahead would be most of a short round
			return 1
		}
		return 2
	}
	listener := func(protocol string) func(cell) bool {
		return func(c cell) bool { return c.only(protocol) && c.from.listener && c.to.listener && !c.tls }
	}
	return []peer{
		{"bento", bentoDoes, false, bentoBy(1), bentoAs(batched)},
		{"bento", bentoDoes, false, bentoBy(2), bentoAs(oneCore)},
		{"bento", func(c cell) bool { return bentoDoes(c) && !c.paced && c.to.protocol != kafka }, false, roundTrips, bentoAs(ordered)},
		{"bento", func(c cell) bool { return bentoDoes(c) && c.paced && c.has(kafka) }, false, by(1), bentoAs(unbatched)},
		{"camel", func(c cell) bool { return !c.has(native) && !c.has(mqtt) && !c.tls }, true, by(2), camel},
		{"mosquitto", func(c cell) bool { return c.only(mqtt) && !listener(mqtt)(c) }, false, by(1), mosquittoBridge},
		{"mosquitto", listener(mqtt), false, by(1), labBroker("Mosquitto", lab.Mosquitto)},
		{"rabbitmq", func(c cell) bool { return c.only(amqp1) && !listener(amqp1)(c) && !c.tls }, true, by(4), shovel},
		{"rabbitmq", listener(amqp1), false, by(1), labBroker("RabbitMQ", lab.RabbitMQ)},
		{"bare", func(c cell) bool { return !c.paced && !c.once }, false, by(1), bareLoop("Bare loop", floor, job.Job{})},
		{"bare", func(c cell) bool { return c.once }, false, by(1), bareLoop("Bare loop, in transactions", floor, job.Job{Franz: true, Once: true})},
		{"bare", func(c cell) bool { return c.once }, false, by(2), bareLoop("Bare loop, in transactions, one core", floor, job.Job{Franz: true, Once: true}, "GOMAXPROCS=1")},
		// Making a hundred topics takes longer than the rounds.
		{"bare", func(c cell) bool { return c.routes == 1 && !c.once }, false, halfUnlessDelayed, bareLoop("Bare loop, one core", floor, job.Job{}, "GOMAXPROCS=1")},
		{"bare", func(c cell) bool { return c.has(kafka) && !c.paced }, true, halfUnlessDelayed, bareLoop("Loop on franz-go", franzLoop, job.Job{Franz: true})},
	}
}

// runsIn reports whether -peers asks for the peer in a cell.
func (p peer) runsIn(c cell, list string) bool {
	main := !c.listens() && (c.plain() || c.paced)
	return p.does(c) && (list == "all" || list == "default" && (main || !p.costly) || listed(list, p.key))
}

// labBroker serves the clients that crossmq's listeners do.
func labBroker(name, daemon string) func(context.Context, *lab.Lab, options) (bridge, error) {
	return func(context.Context, *lab.Lab, options) (bridge, error) {
		pid, err := lab.Pid(daemon)
		return bridge{name: name, role: sameKind, broker: process(pid)}, err
	}
}

// batchSize is the most messages that a peer takes at once: as many as it is given, or about a megabyte.
func batchSize(c cell, most int) int { return max(1, min(most, 1<<20/c.size)) }

// camel never waits for one message's answer before it takes the next, which gives up at-least-once on all but Kafka to Kafka.
func camel(ctx context.Context, _ *lab.Lab, o options) (bridge, error) {
	config := func(t *trial) string {
		c, text := t.cell, ""
		from := "source:queue:%s?asyncConsumer=true&acknowledgementModeName=DUPS_OK_ACKNOWLEDGE&cacheLevelName=CACHE_CONSUMER&disableReplyTo=true"
		to := "target:queue:%s?disableReplyTo=true&messageTimestampEnabled=false&messageIdEnabled=false&jmsKeyFormatStrategy=passthrough&jmsMessageType=Bytes"
		const serde, linger = "org.apache.kafka.common.serialization.ByteArray", 5
		if t.from.protocol == kafka {
			from = fmt.Sprintf("kafka:%%s?brokers=%s&groupId=%%[1]s&autoOffsetReset=earliest&keyDeserializer=%s&valueDeserializer=%[2]s&maxPollRecords=%d",
				lab.Addr(t.from.url), serde+"Deserializer", batchSize(c, 500))
		} else {
			text += fmt.Sprintf("source=%s?jms.prefetchPolicy.all=%d\n", t.from.url, 2*batchSize(c, 500))
		}
		if t.to.protocol == kafka {
			wait := linger
			if c.paced || c.only(kafka) {
				wait = 0
			}
			to = fmt.Sprintf("kafka:%%s?brokers=%s&keySerializer=%s&valueSerializer=%[2]s&lingerMs=%d&producerBatchSize=%d&maxRequestSize=8388608&recordMetadata=false",
				lab.Addr(t.to.url), serde+"Serializer", wait, max(16<<10, 1<<19/c.partitions/c.routes))
		} else {
			text += fmt.Sprintf("target=%s?jms.forceAsyncSend=true&jms.validatePropertyNames=false\n", t.to.url)
		}
		switch {
		case c.only(kafka) && !c.paced:
			from, to = from+"&batching=true&pollTimeoutMs=5", to+"&batchWithIndividualHeaders=true"
		case t.from.protocol == kafka: // JMS has no property of bytes
			from += "&headerDeserializer=#class:org.apache.camel.component.kafka.serde.ToStringKafkaHeaderDeserializer"
		}
		targets := c.addresses(t.out)
		for i, source := range c.addresses(t.in) {
			text += fmt.Sprintf("from.%d=%s\nto.%[1]d=%[3]s\n", i, fmt.Sprintf(from, source), fmt.Sprintf(to, targets[i]))
		}
		return text
	}
	classPath, err := lab.Camel(ctx)
	command := []string{"java", "-Xms256m", "-Xmx2g", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classPath, "CamelBridge"}
	return bridge{name: "Camel", role: translator, command: command, config: config, warm: 2 * o.messages}, err
}

// mosquittoBridge is a Mosquitto of its own that takes from the lab's and gives back to it. It acknowledges on receipt.
func mosquittoBridge(_ context.Context, l *lab.Lab, _ options) (bridge, error) {
	me, err := user.Current()
	config := func(t *trial) string {
		text := "user " + me.Username + "\nlistener 0 socket\nlog_type error\nmax_queued_messages 0\nmax_inflight_messages 1000\n"
		if t.cell.paced {
			text += "set_tcp_nodelay true\n"
		}
		for _, side := range [][3]string{{"in", t.from.url, t.in}, {"out", t.to.url, t.out}} {
			text += fmt.Sprintf("connection %s\naddress %s\nbridge_protocol_version mqttv50\ncleansession true\nnotifications false\ntry_private false\n", side[2], lab.Addr(side[1]))
			if t.cell.tls {
				text += "bridge_cafile " + l.CA + "\n"
			}
			for i, topic := range t.cell.addresses(side[2]) {
				text += fmt.Sprintf("topic \"\" %s 1 route%d %s\n", side[0], i, topic)
			}
		}
		return text
	}
	return bridge{name: "Mosquitto's bridge", role: sameKind, command: []string{filepath.Join(l.Prefix(), "sbin", "mosquitto"), "-c"}, config: config}, err
}

// shovel is a RabbitMQ node that does nothing else, so that the queues' cost is not counted.
func shovel(_ context.Context, l *lab.Lab, o options) (bridge, error) {
	const script = `cp "$0" advanced.config; echo '[rabbitmq_shovel].' >plugins
export HOME=$PWD RABBITMQ_MNESIA_BASE=$PWD RABBITMQ_LOG_BASE=$PWD RABBITMQ_CONFIG_FILE=$PWD/none.conf
export RABBITMQ_ADVANCED_CONFIG_FILE=$PWD/advanced.config RABBITMQ_ENABLED_PLUGINS_FILE=$PWD/plugins
epmd -address 127.0.0.1 -port $ERL_EPMD_PORT &
exec rabbitmq-server`
	config := func(t *trial) string {
		var shovels []string
		targets := t.cell.addresses(rabbitQueues + t.out)
		for i, source := range t.cell.addresses(rabbitQueues + t.in) {
			shovels = append(shovels, fmt.Sprintf(`{s%d, [{ack_mode, on_confirm},
  {source, [{protocol, amqp10}, {uris, [%q]}, {source_address, <<%q>>}, {prefetch_count, %d}]},
  {destination, [{protocol, amqp10}, {uris, [%q]}, {target_address, <<%q>>}, {add_forward_headers, false}, {add_timestamp_header, false}]}]}`,
				i, t.from.url, source, 2*batchSize(t.cell, 500), t.to.url, targets[i]))
		}
		return "[{rabbit, [{tcp_listeners, []}, {log, [{console, [{enabled, true}, {level, warning}]}]}]}, {kernel, [{inet_dist_use_interface, {127,0,0,1}}]},\n" +
			" {rabbitmq_shovel, [{shovels, [" + strings.Join(shovels, ",\n") + "]}]}].\n"
	}
	epmd, err1 := unusedAddress()
	distribution, err2 := unusedAddress()
	env := []string{
		"PATH=" + filepath.Join(l.Prefix(), "lib", "rabbitmq", "sbin") + ":" + filepath.Join(l.Prefix(), "bin") + ":" + os.Getenv("PATH"),
		"ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT=" + lab.Port("//"+epmd), "RABBITMQ_DIST_PORT=" + lab.Port("//"+distribution),
		"RABBITMQ_NODENAME=shovel@localhost", "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=-start_epmd false +S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
	}
	return bridge{name: "RabbitMQ's shovel", role: sameKind, command: []string{"sh", "-c", script}, env: env, config: config, warm: o.messages / 10}, cmp.Or(err1, err2)
}
