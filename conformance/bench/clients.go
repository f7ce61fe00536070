package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"iter"
	"net"
	"strconv"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/message"
)

// client loads a source or reads a target. An address stands for those of all the workload's routes.
type client interface {
	// load sends messages first to last, and blocks until the server has them all.
	load(ctx context.Context, address string, first, last int) error
	// watch hands each message to v until ctx ends. It calls subscribed once it can miss none.
	watch(ctx context.Context, address string, v *verifier, subscribed func()) error
}

// server is where a client connects, and what it sends there.
type server struct {
	*workload
	addr string
	tls  *tls.Config // nil for none
}

func (s server) dial(ctx context.Context) (net.Conn, error) {
	if s.tls != nil {
		return (&tls.Dialer{Config: s.tls}).DialContext(ctx, "tcp", s.addr)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", s.addr)
}

// routesByAddress tells which route an address belongs to.
func (s server) routesByAddress(base string) map[string]int {
	routes := map[string]int{}
	for i, address := range s.addresses(base) {
		routes[address] = i
	}
	return routes
}

// watchEach opens a reader for every route, and then runs them all.
func (s server) watchEach(ctx context.Context, base string, subscribed func(), open func(route int, address string) (next func(context.Context) error, err error)) error {
	var readers []func(context.Context) error
	for route, address := range s.addresses(base) {
		next, err := open(route, address)
		if err != nil {
			return err
		}
		readers = append(readers, next)
	}
	subscribed()
	group, ctx := errgroup.WithContext(ctx)
	for _, next := range readers {
		group.Go(func() (err error) {
			for err == nil {
				err = next(ctx)
			}
			return err
		})
	}
	return group.Wait()
}

// pairs presents a protocol's list of headers to the verifier.
func pairs[Header any](headers []Header, split func(Header) (name, value string)) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for _, h := range headers {
			if !yield(split(h)) {
				return
			}
		}
	}
}

type kafkaClient struct{ server }

func (c kafkaClient) open(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, kgo.SeedBrokers(c.addr), kgo.DialTLSConfig(c.tls), kgo.MetadataMinAge(100*time.Millisecond))...)
}

func (c kafkaClient) load(ctx context.Context, topic string, first, last int) error {
	return c.loadWith(ctx, topic, first, last, func(n int) []kgo.RecordHeader {
		if c.ids {
			return []kgo.RecordHeader{{Key: "JMSMessageID", Value: []byte(messageID(n))}}
		}
		return nil
	})
}

// loadWith is load with more headers.
func (c kafkaClient) loadWith(ctx context.Context, topic string, first, last int, more func(n int) []kgo.RecordHeader) error {
	options := []kgo.Opt{kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(int32(1_000_000 + c.size)), kgo.UnknownTopicRetries(-1)}
	if c.paced {
		options = append(options, kgo.ProducerLinger(0))
	}
	producer, err := c.open(options...)
	if err != nil {
		return err
	}
	defer producer.Close()
	topics, outcome := c.addresses(topic), kgo.AbortingFirstErrPromise(producer)
	err = c.each(ctx, first, last, func(n int) error {
		record := &kgo.Record{Topic: topics[c.route(n)], Value: c.body(n), Headers: more(n)}
		if c.partitions > 1 {
			record.Key = strconv.AppendInt(nil, int64(c.stream(n)), 10)
		}
		for name, value := range c.headers(n) {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
		}
		producer.Produce(ctx, record, outcome.Promise())
		return nil
	})
	if err != nil {
		return err
	}
	if err := producer.Flush(ctx); err != nil {
		return err // the outcome of a request that was sent to a dead listener would never come
	}
	return outcome.Err()
}

func (c kafkaClient) watch(ctx context.Context, topic string, v *verifier, subscribed func()) error {
	consumer, err := c.open(kgo.ConsumeTopics(c.addresses(topic)...), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxBytes(4<<20))
	if err != nil {
		return err
	}
	defer consumer.Close()
	subscribed()
	for routes := c.routesByAddress(topic); ; {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) { // new partitions take a while
			return err
		}
		fetches.EachRecord(func(r *kgo.Record) {
			v.check(routes[r.Topic], r.Value, pairs(r.Headers, func(h kgo.RecordHeader) (string, string) { return h.Key, string(h.Value) }))
		})
	}
}

const rabbitQueues = "/queues/"

type amqpClient struct {
	server
	prefix string // of a queue's address
}

func (c amqpClient) session(ctx context.Context, use func(*amqp.Session) error) error {
	socket, err := c.dial(ctx)
	if err != nil {
		return err
	}
	defer socket.Close()
	conn, err := amqp.NewConn(ctx, socket, &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()})
	if err != nil {
		return err
	}
	defer conn.Close()
	session, err := conn.NewSession(ctx, nil)
	if err != nil {
		return err
	}
	return use(session)
}

func (c amqpClient) load(ctx context.Context, queue string, first, last int) error {
	return c.session(ctx, func(session *amqp.Session) error {
		var senders []*amqp.Sender
		for _, address := range c.addresses(queue) {
			sender, err := session.NewSender(ctx, c.prefix+address, nil)
			if err != nil {
				return err
			}
			senders = append(senders, sender)
		}
		var receipts []amqp.SendReceipt
		err := c.each(ctx, first, last, func(n int) error {
			m := durableMessage(c.body(n), c.headers(n))
			if c.ids {
				m.Properties = &amqp.MessageProperties{MessageID: messageID(n)}
			}
			receipt, err := senders[c.route(n)].SendWithReceipt(ctx, m, nil)
			receipts = append(receipts, receipt)
			return err
		})
		if err != nil {
			return err
		}
		return awaitAccepted(ctx, receipts)
	})
}

func durableMessage(body []byte, headers iter.Seq2[string, string]) *amqp.Message {
	m := amqp.NewMessage(body)
	m.Header, m.ApplicationProperties = &amqp.MessageHeader{Durable: true, Priority: 4}, map[string]any{}
	for name, value := range headers {
		m.ApplicationProperties[name] = value
	}
	return m
}

func awaitAccepted(ctx context.Context, receipts []amqp.SendReceipt) error {
	for _, receipt := range receipts {
		state, err := receipt.Wait(ctx)
		if _, accepted := state.(*amqp.StateAccepted); !accepted {
			return errors.Join(err, fmt.Errorf("the server answered %T", state))
		}
	}
	return nil
}

func amqpContent(m *amqp.Message) (body []byte, headers iter.Seq2[string, string]) {
	body = m.GetData()
	if text, ok := m.Value.(string); ok {
		body = []byte(text)
	}
	return body, stringValues(m.ApplicationProperties)
}

func stringValues(properties map[string]any) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for name, value := range properties {
			if text, ok := value.(string); ok && !yield(name, text) {
				return
			}
		}
	}
}

func (c amqpClient) watch(ctx context.Context, queue string, v *verifier, subscribed func()) error {
	options := &amqp.ReceiverOptions{Credit: 1024}
	if !c.acknowledge {
		options.RequestedSenderSettleMode = amqp.SenderSettleModeSettled.Ptr()
	}
	return c.session(ctx, func(session *amqp.Session) error {
		return c.watchEach(ctx, queue, subscribed, func(route int, address string) (func(context.Context) error, error) {
			receiver, err := session.NewReceiver(ctx, c.prefix+address, options)
			return func(ctx context.Context) error {
				m, err := receiver.Receive(ctx, nil)
				if err != nil {
					return err
				}
				body, headers := amqpContent(m)
				v.check(route, body, headers)
				return receiver.AcceptMessage(ctx, m) // nothing is sent for a message that came settled
			}, err
		})
	})
}

// mqttClient speaks MQTT 5.
type mqttClient struct{ server }

func (c mqttClient) connect(ctx context.Context, received func(*paho.Publish), use func(*paho.Client) error) error {
	conn, err := c.dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	client := paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(bufferedConn{conn, bufio.NewReaderSize(conn, 64<<10)}), PacketTimeout: lab.Patience,
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(r paho.PublishReceived) (bool, error) {
			received(r.Packet)
			return true, nil
		}},
	})
	window := &paho.ConnectProperties{ReceiveMaximum: new(uint16(1024)), RequestProblemInfo: true}
	if _, err := client.Connect(ctx, &paho.Connect{ClientID: lab.Name("bench"), CleanStart: true, KeepAlive: 600, Properties: window}); err != nil {
		return err
	}
	return errors.Join(use(client), client.Disconnect(&paho.Disconnect{}))
}

// bufferedConn saves paho several reads for each packet, and so leaves more of the machine to the bridge.
type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c mqttClient) load(ctx context.Context, topic string, first, last int) error {
	topics := c.addresses(topic)
	return c.connect(ctx, func(*paho.Publish) {}, func(client *paho.Client) error {
		return c.each(ctx, first, last, func(n int) error {
			m := &paho.Publish{Topic: topics[c.route(n)], QoS: 1, Payload: c.body(n), Properties: &paho.PublishProperties{}}
			for name, value := range c.headers(n) {
				m.Properties.User.Add(name, value)
			}
			if c.ids {
				m.Properties.User.Add("JMSMessageID", messageID(n))
			}
			return publish(ctx, client, m, n == last)
		})
	})
}

// publish waits only for the last message: acknowledgements come in order, so its own stands for all.
func publish(ctx context.Context, client *paho.Client, m *paho.Publish, last bool) error {
	method := paho.PublishMethod_AsyncSend
	if last {
		method = paho.PublishMethod_Blocking
	}
	_, err := client.PublishWithOptions(ctx, m, paho.PublishOptions{Method: method})
	return err
}

func (c mqttClient) watch(ctx context.Context, topic string, v *verifier, subscribed func()) error {
	routes, subscribe := c.routesByAddress(topic), &paho.Subscribe{}
	var qos byte
	if c.acknowledge {
		qos = 1
	}
	for address := range routes {
		subscribe.Subscriptions = append(subscribe.Subscriptions, paho.SubscribeOptions{Topic: address, QoS: qos})
	}
	check := func(m *paho.Publish) {
		if m.QoS != qos {
			v.fail(fmt.Errorf("a message came at QoS %d", m.QoS))
		}
		v.check(routes[m.Topic], m.Payload, pairs(m.Properties.User, func(p paho.UserProperty) (string, string) { return p.Key, p.Value }))
	}
	return c.connect(ctx, check, func(client *paho.Client) error {
		if _, err := client.Subscribe(ctx, subscribe); err != nil {
			return err
		}
		subscribed()
		return errors.Join(await(ctx, client.Done()), errors.New("the verifier lost its MQTT connection"))
	})
}

// nativeClient is crossmq's Go client.
type nativeClient struct{ server }

func (c nativeClient) connect(ctx context.Context, use func(*cmq.Client) error) error {
	scheme := "cmq://"
	if c.tls != nil {
		scheme = "cmqs://"
	}
	client, err := cmq.Dial(ctx, scheme+c.addr, cmq.Options{TLS: c.tls, Reconnect: cmq.ReconnectNothing})
	if err != nil {
		return err
	}
	return errors.Join(use(client), client.Close(ctx))
}

func (c nativeClient) load(ctx context.Context, queue string, first, last int) error {
	queues := c.addresses(queue)
	return c.connect(ctx, func(client *cmq.Client) error {
		producer, err := client.NewProducer(ctx, cmq.ProducerOptions{})
		if err != nil {
			return err
		}
		var m message.Message
		err = c.each(ctx, first, last, func(n int) error {
			m.Address, m.Body, m.Properties = queues[c.route(n)], message.Binary(c.body(n)), m.Properties[:0]
			for name, value := range c.headers(n) {
				m.Properties = append(m.Properties, message.Field{Name: name, Value: message.StringValue(value)})
			}
			if c.ids {
				m.Headers = message.Fields{{Name: message.MessageID, Value: message.StringValue(messageID(n))}}
			}
			return producer.Post(ctx, &m)
		})
		return errors.Join(err, producer.Flush(ctx))
	})
}

func (c nativeClient) watch(ctx context.Context, queue string, v *verifier, subscribed func()) error {
	return c.connect(ctx, func(client *cmq.Client) error {
		return c.watchEach(ctx, queue, subscribed, func(route int, address string) (func(context.Context) error, error) {
			consumer, err := client.NewConsumer(ctx, cmq.ConsumerOptions{Address: address, Acknowledge: cmq.AckUpTo})
			room := make([]cmq.Delivery, 1024)
			return func(ctx context.Context) error {
				batch, err := consumer.ReceiveBatch(ctx, room)
				if err != nil {
					return err
				}
				for _, d := range batch {
					v.check(route, d.Body.Data, pairs(d.Properties, func(f message.Field) (string, string) { return f.Name, f.Value.Text() }))
				}
				return batch[len(batch)-1].Ack()
			}, err
		})
	})
}
