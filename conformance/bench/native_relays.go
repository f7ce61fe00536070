package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/message"
)

// nativeRelay is crossmq with one route from its listener to itself. With headers, no message shares its MQMD and MQRFH2.
func nativeRelay(name, binary string, share float64, store, headers bool) relay {
	command := func(ctx context.Context, dir, addr string) (*exec.Cmd, error) {
		config := fmt.Sprintf("name: bench\nendpoints:\n  app: {listen: \"cmq://%s\"}\nroutes:\n  relay: {from: \"app:in\", to: \"app:out\", store: %v}\n", addr, store)
		if store {
			config += fmt.Sprintf("data_dir: %q\n", filepath.Join(dir, "data"))
		}
		file := filepath.Join(dir, "crossmq.yaml")
		return exec.CommandContext(ctx, binary, "run", "-c", file), os.WriteFile(file, []byte(config), 0o600)
	}
	return relay{name, share, command, func(ctx context.Context, addr string, got func([]byte)) (s sender, err error) {
		sending, err1 := cmq.New("cmq://"+addr, cmq.Options{})
		receiving, err2 := cmq.New("cmq://"+addr, cmq.Options{})
		if err := errors.Join(err1, err2); err != nil {
			return s, err
		}
		var reader sync.WaitGroup
		s.close = func() {
			_, _ = sending.Close(ctx), receiving.Close(ctx)
			reader.Wait()
		}
		p, err1 := sending.NewProducer(ctx, cmq.ProducerOptions{Address: "in"})
		c, err2 := receiving.NewConsumer(ctx, cmq.ConsumerOptions{Address: "out", Acknowledge: cmq.AckUpTo})
		if err := errors.Join(err1, err2); err != nil {
			s.close()
			return s, err
		}
		reader.Go(func() {
			room := make([]cmq.Delivery, 1024)
			for batch, err := c.ReceiveBatch(ctx, room); err == nil; batch, err = c.ReceiveBatch(ctx, room) {
				for _, d := range batch {
					got(d.Body.Data)
				}
				_ = batch[len(batch)-1].Ack() // the sender misses its answers
			}
		})
		var m message.Message
		s.post = func(body []byte) error {
			if m.Body = message.Binary(body); headers {
				m.Headers = append(m.Headers[:0], message.Field{Name: message.MessageID, Value: message.StringValue(messageID(int(p.Next())))})
				m.Properties = append(m.Properties[:0], message.Field{Name: "region", Value: message.StringValue("EU")})
			}
			return p.Post(ctx, &m)
		}
		s.flush = func() error { return p.Flush(ctx) }
		return s, nil
	}}
}

func natsCommand(binary string, stored bool) func(context.Context, string, string) (*exec.Cmd, error) {
	return func(ctx context.Context, dir, addr string) (*exec.Cmd, error) {
		host, port, err := net.SplitHostPort(addr)
		args := []string{"--addr", host, "--port", port}
		if stored {
			args = append(args, "--jetstream", "--store_dir", dir)
		}
		return exec.CommandContext(ctx, binary, args...), err
	}
}

func natsPair(addr string) (sending, receiving *nats.Conn, closeBoth func(), err error) {
	if sending, err = nats.Connect("nats://" + addr); err != nil {
		return nil, nil, nil, err
	}
	if receiving, err = nats.Connect("nats://" + addr); err != nil {
		sending.Close()
		return nil, nil, nil, err
	}
	return sending, receiving, func() { sending.Close(); receiving.Close() }, nil
}

func natsCore(binary string) relay {
	return relay{"NATS core, unacknowledged", 1, natsCommand(binary, false), func(_ context.Context, addr string, got func([]byte)) (sender, error) {
		sending, receiving, closeBoth, err := natsPair(addr)
		if err != nil {
			return sender{}, err
		}
		subscription, err := receiving.Subscribe("in", func(m *nats.Msg) { got(m.Data) })
		if err == nil {
			err = errors.Join(subscription.SetPendingLimits(-1, -1), receiving.Flush()) // or the client drops messages
		}
		return sender{func(body []byte) error { return sending.Publish("in", body) }, func() error { return nil }, closeBoth}, err
	}}
}

// jetStream has a file store with its default sync, and a consumer that acknowledges as crossmq's does.
func jetStream(binary string) relay {
	return relay{"NATS JetStream, file store, not synced", 0.1, natsCommand(binary, true), func(ctx context.Context, addr string, got func([]byte)) (sender, error) {
		sending, receiving, closeBoth, err := natsPair(addr)
		if err != nil {
			return sender{}, err
		}
		var failure atomic.Pointer[error]
		publisher, err1 := jetstream.New(sending, jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *nats.Msg, err error) { failure.Store(&err) }))
		reader, err2 := jetstream.New(receiving)
		if err = errors.Join(err1, err2); err == nil {
			err = consumeStream(ctx, reader, got)
		}
		post := func(body []byte) error {
			_, err := publisher.PublishAsync("in", body, jetstream.WithStallWait(lab.Patience))
			return err
		}
		return sender{post, func() error {
			if err := await(ctx, publisher.PublishAsyncComplete()); err != nil || failure.Load() == nil {
				return err
			}
			return *failure.Load()
		}, closeBoth}, err
	}}
}

func consumeStream(ctx context.Context, js jetstream.JetStream, got func([]byte)) error {
	const ackEvery = 256
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "bench", Subjects: []string{"in"}, Storage: jetstream.FileStorage})
	if err != nil {
		return err
	}
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "bench", AckPolicy: jetstream.AckAllPolicy, MaxAckPending: cmq.DefaultPrefetch})
	if err != nil {
		return err
	}
	n := 0
	_, err = consumer.Consume(func(m jetstream.Msg) {
		got(m.Data())
		if n++; n%ackEvery == 0 {
			_ = m.Ack() // without it the run stalls
		}
	}, jetstream.PullMaxMessages(cmq.DefaultPrefetch))
	return err
}
