package main

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/Shopify/toxiproxy/v2/stream"

	"github.com/crossmq/crossmq/conformance/faults/judge"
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
	// These are applications at the bridge's listeners.
	amqpApp  peer = "amqp-app"
	mqttApp  peer = "mqtt-app"
	kafkaApp peer = "kafka-app"
	cmqApp   peer = "cmq-app"
)

// brokers returns the peer's names in the rig.
func (p peer) brokers() []string {
	return map[peer][]string{kafka: lab.KafkaNodes(), artemis: {lab.Artemis}, rabbitmq: {lab.RabbitMQ}, mosquitto: {lab.Mosquitto}}[p]
}

// The names that the messages' fields have on the wire.
const (
	idField     = "JMSMessageID"
	streamField = "stream"
	noteField   = "note"
	stampField  = "stamp"
	reasonField = "JMS_IBM_ExceptionMessage"
)

func messageOf(body []byte, field func(name string) string) judge.Message {
	return judge.Message{
		Body: body, ID: field(idField), Stream: field(streamField), Note: field(noteField), Stamp: field(stampField), Reason: field(reasonField),
	}
}

// client is the checker's own access to a peer. Each call lasts as long as its connection.
type client interface {
	produce(ctx context.Context, f *feed) error
	// consume calls subscribed once it can miss nothing.
	consume(ctx context.Context, subscribed func(), see func(judge.Message)) error
}

// end is an endpoint of the bridge, with its peer. The link lies between the two.
type end struct {
	client
	peer              peer
	name              string
	settings, address string
	link              *link
	credentials       string             // the file of its token or certificate
	signer            ed25519.PrivateKey // of the tokens that its listener takes
	far               *bridge            // of a farBridge
}

func (e *end) listens() bool { return strings.HasPrefix(e.settings, "listen") }

// answers returns the direction that acknowledgements take. Upstream leads from the client to the server.
func (e *end) answers() stream.Direction {
	if e.listens() == (e.name == source) {
		return stream.Downstream
	}
	return stream.Upstream
}

// newEnd makes the peer's queue or topic, and the link to it. All is undone when the trial ends.
func (t *trial) newEnd(ctx context.Context, name string, p peer) (*end, error) {
	e := &end{peer: p, name: name, address: t.judge.Tag + "-" + name, credentials: filepath.Join(t.dir, name+".secret")}
	proxy := t.ports.take()
	upstreams := map[string]string{}
	connect := func(scheme, plain, mutualTLS, settings string) error {
		if upstreams[proxy] = lab.Addr(plain); !t.tls || mutualTLS == "" {
			e.settings = fmt.Sprintf("connect: '%s://%s', %s", scheme, proxy, settings)
			return nil
		}
		upstreams[proxy] = lab.Addr(mutualTLS)
		e.settings = fmt.Sprintf("connect: '%ss://%s', tls: {ca: %q, cert: %q}, %s", scheme, proxy, t.rig.CA, e.credentials, settings)
		return copyFile(t.rig.ClientIdentity(false), e.credentials)
	}
	listen := func(scheme, settings string) {
		upstreams[proxy] = t.ports.take()
		e.settings = fmt.Sprintf("listen: '%s://%s', %s", scheme, upstreams[proxy], settings)
	}
	var (
		token tokenFile
		jwt   string
		err   error
	)
	if t.tokens {
		token = tokenFile(e.credentials)
		if jwt, err = e.demandTokens(); err != nil {
			return nil, err
		}
	}
	switch p {
	case kafka:
		err = t.prepareKafka(ctx, e, upstreams)
	case artemis:
		e.client = amqpClient{addr: lab.Addr(t.rig.Artemis), queue: e.address}
		err = connect("amqp", t.rig.Artemis, t.rig.ArtemisMTLS, "dialect: artemis")
	case rabbitmq:
		e.client = amqpClient{addr: lab.Addr(t.rig.RabbitMQ), queue: "/queues/" + e.address}
		err = errors.Join(connect("amqp", t.rig.RabbitMQ, "", "dialect: auto"), t.insist(ctx, func() error {
			return t.rig.DeclareQueue(ctx, e.address, map[string]any{"x-single-active-consumer": true})
		}))
		t.atEnd(func() { _ = t.rig.DeleteQueue(ctx, e.address) }) // the rig's data goes in the end anyway
	case mosquitto:
		e.client = mqttClient{addr: lab.Addr(t.rig.MQTT), topic: e.address}
		err = connect("mqtt", t.rig.MQTT, t.rig.MQTTMTLS, fmt.Sprintf("client_id: %s, qos: %d", e.address, max(1, t.qos)))
	case farBridge:
		far := t.ports.take()
		err = errors.Join(connect("cmq", "cmq://"+far, "", ""), t.startFarBridge(ctx, e, far))
	case amqpApp:
		e.client = amqpClient{addr: proxy, queue: e.address, token: token, name: e.address}
		listen("amqp", jwt)
	case mqttApp:
		e.client = mqttClient{addr: proxy, topic: e.address, token: token}
		listen("mqtt", jwt)
	case kafkaApp:
		e.client = newKafkaApp(proxy, e.address)
		listen("kafka", fmt.Sprintf("advertise: '%s'", proxy))
	case cmqApp:
		e.client = nativeClient{addr: proxy, queue: e.address, token: token}
		listen("cmq", jwt)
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

// insist tries a request again while its broker restarts.
func (t *trial) insist(ctx context.Context, request func() error) (err error) {
	for deadline := time.Now().Add(4 * time.Minute); time.Now().Before(deadline); {
		if err = request(); err == nil || sleep(ctx, 500*time.Millisecond) != nil {
			break
		}
	}
	return err
}

// dial returns a connection that is closed when ctx ends.
func dial(ctx context.Context, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	return conn, err
}

// replaceFile never lets a reader see a part of the text.
func replaceFile(path, text string) error {
	if err := os.WriteFile(path+".new", []byte(text), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func copyFile(from, to string) error {
	text, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return replaceFile(to, string(text))
}

// ports hands out loopback addresses from below those of the lab and of outgoing connections, so that nothing takes
// one while its owner is down.
type ports struct {
	mu    sync.Mutex
	taken int
}

func (p *ports) take() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		p.taken++
		addr := fmt.Sprintf("127.0.0.1:%d", 11000+p.taken)
		probe, err := net.Listen("tcp", addr)
		if err == nil {
			_ = probe.Close()
		}
		if !errors.Is(err, syscall.EADDRINUSE) {
			return addr
		}
	}
}

// outage is the state of a broker that all trials share.
type outage struct {
	turn sync.Mutex // one restart at a time

	mu    sync.Mutex
	down  bool
	ended time.Time
}

func (o *outage) set(down bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.down, o.ended = down, time.Now()
}

// last returns the last moment at which the broker was down.
func (o *outage) last() time.Time {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.down {
		return time.Now()
	}
	return o.ended
}

func (t *trial) startFarBridge(ctx context.Context, e *end, addr string) error {
	// The checker uses the address that the bridge does not.
	in, out := "checker", e.address
	if e.name != source {
		in, out = out, in
	}
	client := nativeClient{addr: addr, queue: "checker"}
	if t.once {
		client.read = map[string]uint64{}
	}
	e.client = client
	e.far = &bridge{binary: t.plain(), base: filepath.Join(t.dir, "far-"+e.name), judge: t.judge}
	config := strings.NewReplacer("ADDR", addr, "IN", in, "OUT", out, "DELIVERY", t.delivery(), "NAME", e.name).Replace(`name: far
data_dir: far-NAME.data
endpoints:
  app: {listen: "cmq://ADDR"}
routes:
  in: {from: "app:IN", to: "local:q", delivery: DELIVERY}
  out: {from: "local:q", to: "app:OUT"}
`)
	t.atEnd(e.far.kill)
	if err := errors.Join(replaceFile(e.far.base+".yaml", config), e.far.start()); err != nil {
		return err
	}
	return e.far.awaitLog(ctx, "source connected", 2)
}
