package main

import (
	"context"
	"fmt"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/crossmq/crossmq/conformance/faults/judge"
)

// amqpClient is go-amqp.
type amqpClient struct {
	entrance
	queue string
	// name, if set, is that of the container and its receiving link. By it a listener knows a subscriber that returns.
	name string
}

// session lasts until ctx ends.
func (c amqpClient) session(ctx context.Context) (*amqp.Session, error) {
	socket, err := c.connection(ctx)
	if err != nil {
		return nil, err
	}
	opening, cancel := context.WithTimeout(ctx, clientTimeout)
	defer cancel()
	options := &amqp.ConnOptions{ContainerID: c.name, SASLType: amqp.SASLTypeAnonymous(), IdleTimeout: clientTimeout}
	if c.token != "" {
		options.SASLType = amqp.SASLTypePlain(c.token.login())
	} else if c.tls != nil {
		options.SASLType = amqp.SASLTypeExternal("")
	}
	conn, err := amqp.NewConn(opening, socket, options)
	if err != nil {
		return nil, err
	}
	return conn.NewSession(opening, nil)
}

func (c amqpClient) produce(ctx context.Context, f *feed) error {
	session, err := c.session(ctx)
	if err != nil {
		return err
	}
	link, err := session.NewSender(ctx, c.queue, nil)
	if err != nil {
		return err
	}
	return f.resume(ctx, 1000, func(ctx context.Context, n uint64, m judge.Message) (func() error, error) {
		properties := &amqp.MessageProperties{MessageID: m.ID}
		if f.Fate(n) == judge.Expired {
			properties.AbsoluteExpiryTime = new(time.UnixMilli(longAgo))
		}
		receipt, err := link.SendWithReceipt(ctx, &amqp.Message{
			Header:                &amqp.MessageHeader{Durable: true, Priority: 4},
			Properties:            properties,
			ApplicationProperties: map[string]any{streamField: m.Stream, noteField: m.Note},
			Data:                  [][]byte{m.Body},
		}, nil)
		return func() error {
			state, err := receipt.Wait(ctx)
			if _, accepted := state.(*amqp.StateAccepted); err == nil && !accepted {
				return fmt.Errorf("the outcome is %+v", state)
			}
			return err
		}, err
	})
}

func (c amqpClient) consume(ctx context.Context, subscribed func(), see func(judge.Message)) error {
	session, err := c.session(ctx)
	if err != nil {
		return err
	}
	link, err := session.NewReceiver(ctx, c.queue, &amqp.ReceiverOptions{Name: c.name, Credit: 1000})
	if err != nil {
		return err
	}
	for subscribed(); ; {
		m, err := link.Receive(ctx, nil)
		if err != nil {
			return err
		}
		seen := messageOf(m.GetData(), func(name string) string {
			value := m.ApplicationProperties[name]
			if name == idField && m.Properties != nil {
				value = m.Properties.MessageID
			}
			text, _ := value.(string)
			return text
		})
		seen.Queued, _ = m.Annotations["x-opt-ingress-time"].(int64)
		see(seen)
		if err := link.AcceptMessage(ctx, m); err != nil {
			return err
		}
	}
}
