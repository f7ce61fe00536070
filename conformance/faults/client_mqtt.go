package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math"
	"net"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"github.com/eclipse/paho.golang/paho/session/state"

	"github.com/crossmq/crossmq/conformance/faults/judge"
)

// mqttClient is Paho, on MQTT 5. It reads at QoS 1.
type mqttClient struct {
	entrance
	topic string
	qos   byte // of what it publishes
}

const mqttWindow = 900

var errDisconnected = errors.New("the MQTT connection ended")

// connect cancels the returned context when the connection ends.
func (c mqttClient) connect(ctx context.Context, id string, clean bool, config paho.ClientConfig) (*paho.Client, context.Context, error) {
	conn, err := c.connection(ctx)
	if err != nil {
		return nil, nil, err
	}
	config.Conn, config.PacketTimeout = packets.NewThreadSafeConn(bufferedConn{conn, bufio.NewReader(conn)}), clientTimeout
	client := paho.NewClient(config)
	forEver := &paho.ConnectProperties{SessionExpiryInterval: new(uint32(math.MaxUint32)), RequestProblemInfo: true}
	user, password := c.token.login()
	if _, err := client.Connect(ctx, &paho.Connect{
		ClientID: id, CleanStart: clean, KeepAlive: 3, Properties: forEver,
		Username: user, UsernameFlag: user != "", Password: []byte(password), PasswordFlag: user != "",
	}); err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		<-client.Done()
		cancel(errDisconnected)
	}()
	return client, ctx, nil
}

// bufferedConn saves Paho several reads for each packet.
type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// answeredSession shows each PUBACK or PUBCOMP, which Paho does not for a publish that it does not wait for. They come in order.
type answeredSession struct {
	*state.State
	answers chan error
}

func (s answeredSession) PacketReceived(p *packets.ControlPacket, publishes chan<- *packets.Publish) error {
	answer := func(code byte, last bool) {
		if code >= 0x80 {
			s.answers <- fmt.Errorf("refused with reason %#x", code)
		} else if last {
			s.answers <- nil
		}
	}
	switch ack := p.Content.(type) {
	case *packets.Puback:
		answer(ack.ReasonCode, true)
	case *packets.Pubrec:
		answer(ack.ReasonCode, false)
	case *packets.Pubcomp:
		answer(ack.ReasonCode, true)
	}
	return s.State.PacketReceived(p, publishes)
}

func (c mqttClient) produce(ctx context.Context, f *feed) error {
	session := answeredSession{state.NewInMemory(), make(chan error, 2*mqttWindow)}
	defer session.Close()
	// Each connection numbers its packets afresh, and at QoS 2 an old session would take some for repeats.
	client, ctx, err := c.connect(ctx, c.writerID(), c.qos == 2, paho.ClientConfig{Session: session})
	if err != nil {
		return err
	}
	return f.resume(ctx, mqttWindow, func(ctx context.Context, _ uint64, m judge.Message) (func() error, error) {
		fields := paho.UserProperties{{Key: idField, Value: m.ID}, {Key: streamField, Value: m.Stream}, {Key: noteField, Value: m.Note}}
		publish := &paho.Publish{Topic: c.topic, QoS: c.qos, Payload: m.Body, Properties: &paho.PublishProperties{User: fields}}
		_, err := client.PublishWithOptions(ctx, publish, paho.PublishOptions{Method: paho.PublishMethod_AsyncSend})
		return func() error { return outcome(ctx, session.answers) }, err
	})
}

func (c mqttClient) writerID() string { return c.topic + "-writer" }
func (c mqttClient) readerID() string { return c.topic + "-reader" }

func (c mqttClient) consume(ctx context.Context, subscribed func(), see func(judge.Message)) error {
	take := func(p paho.PublishReceived) (bool, error) {
		see(messageOf(p.Packet.Payload, p.Packet.Properties.User.Get))
		return true, nil
	}
	client, connected, err := c.connect(ctx, c.readerID(), false, paho.ClientConfig{OnPublishReceived: []func(paho.PublishReceived) (bool, error){take}})
	if err != nil {
		return err
	}
	if _, err := client.Subscribe(connected, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: c.topic, QoS: 1}}}); err != nil {
		_ = client.Disconnect(&paho.Disconnect{}) // waits for take, which must not run beside the next connection's
		return err
	}
	subscribed()
	<-client.Done()
	return errDisconnected
}

// usurp takes a session over for a while, and acknowledges nothing.
func (c mqttClient) usurp(ctx context.Context, id string, linger func() error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if _, _, err := c.connect(ctx, id, false, paho.ClientConfig{EnableManualAcknowledgment: true}); err != nil {
		return err
	}
	return linger() // the owner may take it back sooner
}
