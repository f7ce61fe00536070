package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/Azure/go-amqp"
	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/crossmq/crossmq/conformance/lab"
)

// broker is one of the lab's brokers, with the clients that load and read it.
type broker struct {
	name, url string
	client
	// create and remove are nil if addresses need no making.
	create, remove func(ctx context.Context, address string) error
}

type client interface {
	// load sends messages first to last, and blocks until the broker has them all.
	load(ctx context.Context, address string, first, last int) error
	// watch hands each message to v until ctx ends. It calls subscribed once it can miss none.
	watch(ctx context.Context, address string, v *verifier, subscribed func()) error
}

// The names of the brokers.
const (
	kafka = "Kafka"
	amqp1 = "AMQP"
	mqtt  = "MQTT"
)

func brokers(l *lab.Lab) map[string]broker {
	return map[string]broker{
		"kafka": {
			name: kafka, url: l.Kafka, client: kafkaClient{lab.Addr(l.Kafka)}, remove: l.DeleteTopic,
			create: func(ctx context.Context, topic string) error { return l.CreateTopic(ctx, topic, 1, nil) },
		},
		"amqp": {
			name: amqp1, url: l.RabbitMQ, client: amqpClient{l.RabbitMQ}, remove: l.DeleteQueue,
			create: func(ctx context.Context, queue string) error { return l.DeclareQueue(ctx, queue, nil) },
		},
		"mqtt": {name: mqtt, url: l.MQTT, client: mqttClient{lab.Addr(l.MQTT)}},
	}
}

type kafkaClient struct{ addr string }

func (c kafkaClient) load(ctx context.Context, topic string, first, last int) error {
	return c.loadWith(ctx, topic, first, last, func(int) []kgo.RecordHeader { return nil })
}

// loadWith is load with more headers.
func (c kafkaClient) loadWith(ctx context.Context, topic string, first, last int, more func(n int) []kgo.RecordHeader) error {
	producer, err := kgo.NewClient(kgo.SeedBrokers(c.addr), kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		return err
	}
	defer producer.Close()
	outcome := kgo.AbortingFirstErrPromise(producer)
	for n := first; n <= last && ctx.Err() == nil; n++ {
		record := &kgo.Record{Value: body(n), Headers: more(n)}
		for i, name := range headerNames {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(headerValue(n, i))})
		}
		producer.Produce(ctx, record, outcome.Promise())
	}
	return errors.Join(outcome.Err(), ctx.Err())
}

func (c kafkaClient) watch(ctx context.Context, topic string, v *verifier, subscribed func()) error {
	consumer, err := kgo.NewClient(kgo.SeedBrokers(c.addr), kgo.ConsumeTopics(topic))
	if err != nil {
		return err
	}
	defer consumer.Close()
	subscribed()
	for {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(func(r *kgo.Record) {
			v.check(r.Value, func(name, value string) bool {
				return slices.ContainsFunc(r.Headers, func(h kgo.RecordHeader) bool { return h.Key == name && string(h.Value) == value })
			})
		})
	}
}

type amqpClient struct{ url string }

func (c amqpClient) session(ctx context.Context, use func(*amqp.Session) error) error {
	conn, err := amqp.Dial(ctx, c.url, &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()})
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
		sender, err := session.NewSender(ctx, "/queues/"+queue, nil)
		if err != nil {
			return err
		}
		var receipts []amqp.SendReceipt
		for n := first; n <= last; n++ {
			m := amqp.NewMessage(body(n))
			m.Header, m.ApplicationProperties = &amqp.MessageHeader{Durable: true, Priority: 4}, map[string]any{}
			for i, name := range headerNames {
				m.ApplicationProperties[name] = headerValue(n, i)
			}
			receipt, err := sender.SendWithReceipt(ctx, m, nil)
			if err != nil {
				return err
			}
			receipts = append(receipts, receipt)
		}
		for _, receipt := range receipts {
			state, err := receipt.Wait(ctx)
			if _, accepted := state.(*amqp.StateAccepted); !accepted {
				return errors.Join(err, fmt.Errorf("RabbitMQ answered %T", state))
			}
		}
		return nil
	})
}

func (c amqpClient) watch(ctx context.Context, queue string, v *verifier, subscribed func()) error {
	return c.session(ctx, func(session *amqp.Session) error {
		presettled := &amqp.ReceiverOptions{Credit: 4096, RequestedSenderSettleMode: amqp.SenderSettleModeSettled.Ptr()}
		receiver, err := session.NewReceiver(ctx, "/queues/"+queue, presettled)
		if err != nil {
			return err
		}
		subscribed()
		for {
			m, err := receiver.Receive(ctx, nil)
			if err != nil {
				return err
			}
			data := m.GetData()
			if text, ok := m.Value.(string); ok {
				data = []byte(text)
			}
			v.check(data, func(name, value string) bool { return m.ApplicationProperties[name] == value })
		}
	})
}

// mqttClient speaks MQTT 5.
type mqttClient struct{ addr string }

func (c mqttClient) connect(ctx context.Context, config paho.ClientConfig, use func(*paho.Client) error) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", c.addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	config.Conn = packets.NewThreadSafeConn(bufferedConn{conn, bufio.NewReaderSize(conn, 64<<10)})
	client := paho.NewClient(config)
	if _, err := client.Connect(ctx, &paho.Connect{ClientID: lab.Name("bench"), CleanStart: true, KeepAlive: 600}); err != nil {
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
	return c.connect(ctx, paho.ClientConfig{}, func(client *paho.Client) error {
		for n := first; n <= last; n++ {
			m := &paho.Publish{Topic: topic, QoS: 1, Payload: body(n), Properties: &paho.PublishProperties{}}
			for i, name := range headerNames {
				m.Properties.User.Add(name, headerValue(n, i))
			}
			if err := publish(ctx, client, m, n == last); err != nil {
				return err
			}
		}
		return nil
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
	check := func(received paho.PublishReceived) (bool, error) {
		m := received.Packet
		v.check(m.Payload, func(name, value string) bool { return m.Properties.User.Get(name) == value })
		return true, nil
	}
	config := paho.ClientConfig{OnPublishReceived: []func(paho.PublishReceived) (bool, error){check}}
	return c.connect(ctx, config, func(client *paho.Client) error {
		if _, err := client.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: topic}}}); err != nil {
			return err
		}
		subscribed()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-client.Done():
			return errors.New("the verifier lost its MQTT connection")
		}
	})
}
