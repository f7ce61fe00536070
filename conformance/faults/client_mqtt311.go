package main

import (
	"context"
	"net"
	"net/url"

	paho311 "github.com/eclipse/paho.mqtt.golang"

	"github.com/crossmq/crossmq/conformance/faults/judge"
)

// mqtt311Client is the older Paho, on MQTT 3.1.1 at QoS 1. It carries only bodies.
type mqtt311Client struct{ mqttClient }

// connect resumes the session of that id, and cancels the returned context when the connection ends. The caller disconnects.
func (c mqtt311Client) connect(ctx context.Context, id string, take paho311.MessageHandler) (paho311.Client, context.Context, error) {
	connected, cancel := context.WithCancelCause(ctx)
	client := paho311.NewClient(paho311.NewClientOptions().AddBroker(c.addr).SetProtocolVersion(4).SetClientID(id).SetCleanSession(false).
		SetKeepAlive(clientTimeout / 2).SetPingTimeout(clientTimeout / 2).SetConnectTimeout(clientTimeout).SetWriteTimeout(clientTimeout).
		SetAutoReconnect(false).SetDefaultPublishHandler(take).
		SetCustomOpenConnectionFn(func(*url.URL, paho311.ClientOptions) (net.Conn, error) { return c.connection(ctx) }).
		SetConnectionLostHandler(func(paho311.Client, error) { cancel(errDisconnected) }))
	return client, connected, completion(connected, client.Connect())
}

func completion(ctx context.Context, token paho311.Token) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-token.Done():
		return token.Error()
	}
}

func (c mqtt311Client) produce(ctx context.Context, f *feed) error {
	client, ctx, err := c.connect(ctx, c.writerID(), nil)
	if err != nil {
		return err
	}
	defer client.Disconnect(0)
	return f.resume(ctx, mqttWindow, func(ctx context.Context, _ uint64, m judge.Message) (func() error, error) {
		token := client.Publish(c.topic, 1, false, m.Body)
		return func() error { return completion(ctx, token) }, nil
	})
}

func (c mqtt311Client) consume(ctx context.Context, subscribed func(), see func(judge.Message)) error {
	client, ctx, err := c.connect(ctx, c.readerID(), func(_ paho311.Client, m paho311.Message) { see(judge.Message{Body: m.Payload()}) })
	if err != nil {
		return err
	}
	defer client.Disconnect(0)
	if err := completion(ctx, client.Subscribe(c.topic, 1, nil)); err != nil {
		return err
	}
	subscribed()
	<-ctx.Done() // Paho reports the loss only after its last call of the handler
	return context.Cause(ctx)
}
