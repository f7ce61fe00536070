package main

import (
	"context"
	"errors"
	"strings"

	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/conformance/faults/judge"
	"github.com/crossmq/crossmq/message"
)

// nativeClient is crossmq's own, since the protocol has no other.
type nativeClient struct {
	entrance
	queue string
	// read, unless nil, holds the last position of each stream of the queue. With it the reader leaves out what comes
	// again through its own lost acknowledgements, and still sees a message that the queue has twice.
	read map[string]uint64
}

// dial returns a client that is closed when ctx ends.
func (c nativeClient) dial(ctx context.Context, reconnect cmq.Reconnect) (*cmq.Client, error) {
	user, password := c.token.login()
	scheme := "cmq://"
	if c.tls != nil {
		scheme = "cmqs://"
	}
	client, err := cmq.Dial(ctx, scheme+c.addr, cmq.Options{TLS: c.tls, User: user, Password: password, Reconnect: reconnect})
	if err == nil {
		context.AfterFunc(ctx, func() { _ = client.Close(ctx) })
	}
	return client, err
}

func (c nativeClient) produce(ctx context.Context, f *feed) error {
	reconnect := cmq.ReconnectAll
	if c.token != "" {
		reconnect = cmq.ReconnectNothing // the client would keep its first token
	}
	client, err := c.dial(ctx, reconnect)
	if err != nil {
		return err
	}
	refused, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	options := cmq.ProducerOptions{Address: c.queue, OnRefusal: func(r *cmq.Refusal) { refuse(r) }}
	if f.Once {
		options.Channel, options.ExactlyOnce = "checker", true
	}
	producer, err := client.NewProducer(ctx, options)
	if err != nil {
		return err
	}
	first, answered := f.Tally().Acked+1, uint64(0)
	if f.Once {
		first = producer.Next()
		f.Acked(first - 1)
	}
	return f.sendFrom(refused, first, cmq.DefaultWindow, func(ctx context.Context, n uint64, m judge.Message) (func() error, error) {
		headers := message.Fields{{Name: idField, Value: message.StringValue(m.ID)}}
		if f.Fate(n) == judge.Expired {
			headers = append(headers, message.Field{Name: expiryField, Value: message.LongValue(longAgo)})
		}
		number := producer.Next()
		return func() error {
				for answered < number && ctx.Err() == nil {
					if answered = producer.Answered(); answered < number {
						if err := briefFlush(ctx, producer); err != nil {
							return err
						}
					}
				}
				return context.Cause(ctx)
			}, producer.Post(ctx, &message.Message{
				Headers:    headers,
				Properties: message.Fields{{Name: streamField, Value: message.StringValue(m.Stream)}, {Name: noteField, Value: message.StringValue(m.Note)}},
				Body:       message.Binary(m.Body),
			})
	})
}

// briefFlush waits a moment for answers. It fails if the producer has ended, which only a further Post would show otherwise.
func briefFlush(ctx context.Context, producer *cmq.Producer) error {
	moment, cancel := context.WithTimeout(ctx, tick/4)
	defer cancel()
	if err := producer.Flush(moment); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return nil
}

func (c nativeClient) consume(ctx context.Context, subscribed func(), see func(judge.Message)) error {
	client, err := c.dial(ctx, cmq.ReconnectNothing) // what comes on a new connection must follow all of the last one
	if err != nil {
		return err
	}
	consumer, err := client.NewConsumer(ctx, cmq.ConsumerOptions{Address: c.queue, ExactlyOnce: c.read != nil})
	if err != nil {
		return err
	}
	subscribed()
	return consumer.Handle(ctx, func(m *message.Message) error {
		if at := m.Position; c.read != nil && at.Seq != 0 {
			if at.Seq <= c.read[at.Stream] {
				return nil
			}
			c.read[strings.Clone(at.Stream)] = at.Seq
		}
		see(messageOf(m.Body.Data, func(name string) string {
			if name == idField {
				return m.Headers.Get(name).Text()
			}
			return m.Properties.Get(name).Text()
		}))
		return nil
	})
}
