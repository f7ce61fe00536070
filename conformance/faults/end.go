package main

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/Shopify/toxiproxy/v2/stream"

	"github.com/crossmq/crossmq/conformance/lab"
)

// peer is what stands at one end of a route.
type peer string

const (
	kafka     peer = "kafka"
	artemis   peer = "artemis"
	rabbitmq  peer = "rabbitmq"
	mosquitto peer = "mosquitto"
	farBridge peer = "cmq"
	folder    peer = "file" // only as a target
	// These are applications at the bridge's listeners.
	amqpApp  peer = "amqp-app"
	mqttApp  peer = "mqtt-app"
	kafkaApp peer = "kafka-app"
	cmqApp   peer = "cmq-app"
)

func (p peer) isApp() bool { return strings.HasSuffix(string(p), "-app") }

// brokers returns the peer's names in the rig.
func (p peer) brokers() []string {
	return map[peer][]string{kafka: lab.KafkaNodes(), artemis: {lab.Artemis}, rabbitmq: {lab.RabbitMQ}, mosquitto: {lab.Mosquitto}}[p]
}

// end is an endpoint of the bridge, with its peer. The link lies between the two, unless the peer is a folder.
type end struct {
	client
	peer                   peer
	name                   string
	settings, address      string
	link                   *link
	token                  tokenFile          // of the link's client, which is the bridge unless the end listens
	clientCert, serverCert string             // the files of that client's identity, and of crossmq's if that is the server
	signer                 ed25519.PrivateKey // of the tokens that its listener takes
	mqtt                   mqttClient         // of an MQTT peer, whichever version the client speaks
	far                    *bridge            // of a farBridge
}

func (e *end) listens() bool { return e.peer.isApp() }

// answers returns the direction that acknowledgements take. Upstream leads from the client to the server.
func (e *end) answers() stream.Direction {
	if e.listens() == (e.name == source) {
		return stream.Downstream
	}
	return stream.Upstream
}

// newEnd makes the peer's queue or topic, and the link to it. All is undone when the trial ends.
func (t *trial) newEnd(ctx context.Context, name string, p peer) (*end, error) {
	base := filepath.Join(t.dir, name)
	e := &end{
		peer: p, name: name, address: t.judge.Tag + "-" + name,
		token: tokenFile(base + ".token"), clientCert: base + "-client.pem", serverCert: base + "-server.pem",
	}
	err := errors.Join(t.issue(e.clientCert, lab.ClientName, longLife), t.issue(e.serverCert, lab.ServerName, longLife))
	if err != nil {
		return nil, err
	}
	proxy := t.ports.take()
	upstreams := map[string]string{}
	connect := func(scheme, plain, mutualTLS, settings string) {
		if upstreams[proxy] = lab.Addr(plain); t.tls {
			upstreams[proxy] = lab.Addr(mutualTLS)
		}
		e.settings = "connect: " + t.url(scheme, proxy, e.clientCert) + ", " + settings
	}
	listen := func(scheme, settings string) (app entrance, err error) {
		upstreams[proxy] = t.ports.take()
		e.settings = "listen: " + t.url(scheme, upstreams[proxy], e.serverCert) + ", " + settings
		if app, err = t.entrance(proxy, e.clientCert); err != nil || !t.tokens {
			return app, err
		}
		app.token = e.token
		return app, e.demandTokens()
	}
	var app entrance
	qos := max(1, t.qos)
	switch p {
	case kafka:
		err = t.prepareKafka(ctx, e, upstreams)
	case artemis:
		e.client = amqpClient{entrance: entrance{addr: lab.Addr(t.rig.Artemis)}, queue: e.address}
		connect("amqp", t.rig.Artemis, t.rig.ArtemisMTLS, "dialect: artemis")
	case rabbitmq:
		e.client = amqpClient{entrance: entrance{addr: lab.Addr(t.rig.RabbitMQ)}, queue: "/queues/" + e.address}
		connect("amqp", t.rig.RabbitMQ, t.rig.RabbitMQTLS, "dialect: auto")
		arguments := map[string]any{"x-single-active-consumer": true}
		if t.quorum {
			arguments["x-queue-type"] = "quorum"
		}
		err = t.insist(ctx, func() error { return t.rig.DeclareQueue(ctx, e.address, arguments) })
		t.atEnd(func() { _ = t.rig.DeleteQueue(ctx, e.address) }) // the rig's data goes in the end anyway
	case mosquitto:
		e.mqtt = mqttClient{entrance: entrance{addr: lab.Addr(t.rig.MQTT)}, topic: e.address, qos: qos}
		e.client = e.mqtt
		connect("mqtt", t.rig.MQTT, t.rig.MQTTMTLS, fmt.Sprintf("client_id: %s, qos: %d", e.address, qos))
		if t.mqtt311 {
			e.settings += ", version: 3.1.1"
		}
	case farBridge:
		far := t.ports.take()
		connect("cmq", "cmq://"+far, "cmqs://"+far, "")
		err = t.startFarBridge(ctx, e, far)
	case folder:
		e.address += ".jsonl"
		e.client, e.settings = &fileClient{dir: t.dir, name: e.address}, "connect: 'file://.'"
		return e, nil
	case amqpApp:
		app, err = listen("amqp", "")
		e.client = amqpClient{entrance: app, queue: e.address, name: e.address}
	case mqttApp:
		limit := ""
		if t.store && t.modelled {
			limit = "max_queued: 100, " // so that the backlog of an absent subscriber reaches the route's queue
		}
		app, err = listen("mqtt", limit)
		e.mqtt = mqttClient{entrance: app, topic: e.address, qos: qos}
		if e.client = e.mqtt; t.mqtt311 {
			e.client = mqtt311Client{e.mqtt}
		}
	case kafkaApp:
		app, err = listen("kafka", fmt.Sprintf("advertise: '%s', ", proxy))
		e.client = newKafkaApp(app, e.address)
	case cmqApp:
		app, err = listen("cmq", "")
		e.client = nativeClient{entrance: app, queue: e.address}
	}
	if err != nil {
		return nil, err
	}
	if e.link, err = newLink(upstreams); err != nil {
		return nil, err
	}
	t.atEnd(e.link.shut)
	return e, nil
}
