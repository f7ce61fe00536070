package config

import (
	"github.com/crossmq/crossmq/adapters/amqp"
	"github.com/crossmq/crossmq/adapters/file"
	"github.com/crossmq/crossmq/adapters/kafka"
	"github.com/crossmq/crossmq/adapters/mqtt"
	"github.com/crossmq/crossmq/adapters/native"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/netx"
)

// maker returns an adapter's default options, and what makes its endpoint once they are filled in.
type maker[Setup any] func() (options any, build func(Setup) (bridge.Endpoint, error))

func adapter[Setup, Options any, E bridge.Endpoint](defaults func() Options, build func(Setup, Options) (E, error)) maker[Setup] {
	return func() (any, func(Setup) (bridge.Endpoint, error)) {
		options := defaults()
		return &options, func(s Setup) (bridge.Endpoint, error) { return build(s, options) }
	}
}

type protocol struct {
	title   string
	connect maker[netx.Peer]
	listen  maker[hub.Setup] // nil if there is no listener
}

var (
	amqpProtocol   = &protocol{title: "AMQP", connect: adapter(amqp.Defaults, amqp.New), listen: adapter(amqp.ListenerDefaults, amqp.Listen)}
	mqttProtocol   = &protocol{title: "MQTT", connect: adapter(mqtt.Defaults, mqtt.New), listen: adapter(mqtt.ListenerDefaults, mqtt.Listen)}
	kafkaProtocol  = &protocol{title: "Kafka", connect: adapter(kafka.Defaults, kafka.New), listen: adapter(kafka.ListenerDefaults, kafka.Listen)}
	nativeProtocol = &protocol{title: "Native", connect: adapter(native.Defaults, native.New), listen: nativeListener}
	fileProtocol   = &protocol{title: "File", connect: adapter(file.Defaults, file.New)}

	protocols = []*protocol{amqpProtocol, mqttProtocol, kafkaProtocol, nativeProtocol, fileProtocol}
)

type scheme struct {
	*protocol
	port   string // "" if the URL holds a path and no host
	secure bool
}

var schemes = map[string]scheme{
	"amqp": {amqpProtocol, "5672", false}, "amqps": {amqpProtocol, "5671", true},
	"mqtt": {mqttProtocol, "1883", false}, "mqtts": {mqttProtocol, "8883", true},
	"ws": {mqttProtocol, "80", false}, "wss": {mqttProtocol, "443", true},
	"kafka": {kafkaProtocol, "9092", false}, "kafkas": {kafkaProtocol, "9093", true},
	"cmq": {nativeProtocol, "1414", false}, "cmqs": {nativeProtocol, "1414", true}, "cmq+unix": {nativeProtocol, "", false},
	"file": {fileProtocol, "", false},
}
