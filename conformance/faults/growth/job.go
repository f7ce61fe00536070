package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/internal/porttest"
	"github.com/crossmq/crossmq/message"
)

// job is messages that enter and leave one bridge by its native listener.
type job struct {
	// via is "" for nothing between, "disk", or a protocol in which the bridge sends to a listener of its own.
	via                 string
	messages            int
	size, properties    int
	routes, connections int
	idleRoutes          int    // these read from the peer that via leads to
	settings            string // of the routes
	// lockstep has one message in flight at a time. Otherwise few connections gain more from batching than many.
	lockstep bool
}

// config takes the address for a hop through a second listener.
func (j job) config(address string) string {
	route := "  r%d: {from: 'app:in%[1]d', to: 'app:out', %s}\n"
	text := "routes:\n"
	if j.via == "disk" {
		j.settings = "store: true"
	} else if j.via != "" {
		route = "  r%d: {from: 'app:in%[1]d', to: 'near:hop', %s}\n"
		text = fmt.Sprintf("  near: {connect: '%s://%s'}\n  far: {listen: '%[1]s://%[2]s'}\nroutes:\n  back: {from: 'far:hop', to: 'app:out'}\n", j.via, address)
	}
	config := []byte(text)
	for n := range j.routes {
		config = fmt.Appendf(config, route, n, j.settings)
	}
	for n := range j.idleRoutes {
		config = fmt.Appendf(config, "  idle%d: {from: 'near:idle%[1]d', to: 'app:idle%[1]d', store: false}\n", n)
	}
	return string(config)
}

func (j job) message() *message.Message {
	body := make([]byte, j.size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body) // it never fails
	m := &message.Message{Body: message.Binary(body)}
	for n := range j.properties {
		m.Properties = append(m.Properties, message.Field{Name: fmt.Sprint("p", n), Value: message.IntValue(int32(n))})
	}
	return m
}

func (j job) measure(ctx context.Context, binary string) (c cost, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	j.size, j.routes, j.connections = cmp.Or(j.size, 100), max(j.routes, 1), max(j.connections, 1)
	hop, release, err := porttest.Reserve()
	if err != nil {
		return c, err
	}
	defer release()
	err = withBridge(binary, j.config(hop), func(b *bridge) error {
		client, err := b.start(ctx)
		if err != nil {
			return err
		}
		work, ctx := errgroup.WithContext(ctx)
		work.Go(func() error { return j.receive(ctx, client) })
		work.Go(func() error { return j.send(ctx, b) })
		if err := work.Wait(); err != nil {
			return err
		}
		c, err = b.end(syscall.SIGTERM)
		return err
	})
	return c, err
}

func (j job) send(ctx context.Context, b *bridge) (err error) {
	clients := make([]*cmq.Client, j.connections)
	producers := make([]*cmq.Producer, max(j.connections, j.routes))
	for i := range producers {
		if i < len(clients) {
			if clients[i], err = b.dial(ctx); err != nil {
				return err
			}
		}
		if producers[i], err = clients[i%len(clients)].NewProducer(ctx, cmq.ProducerOptions{Address: fmt.Sprint("in", i%j.routes), Window: 32768}); err != nil {
			return err
		}
	}
	m := j.message()
	for n := 0; n < j.messages && err == nil; n++ {
		if len(m.Properties) > 0 {
			m.Properties[0].Value = message.IntValue(int32(n)) // messages with the same properties share their cost
		}
		if p := producers[n%len(producers)]; j.lockstep {
			err = p.Send(ctx, m)
		} else {
			err = p.Post(ctx, m)
		}
	}
	for _, p := range producers {
		err = cmp.Or(err, p.Flush(ctx))
	}
	return err
}

func (j job) receive(ctx context.Context, client *cmq.Client) error {
	consumer, err := client.NewConsumer(ctx, cmq.ConsumerOptions{Address: "out"})
	if err != nil {
		return err
	}
	sent := j.message()
	for n := range j.messages {
		d, err := consumer.Receive(ctx)
		if err != nil {
			return fmt.Errorf("message %d: %w", n+1, err)
		}
		if !bytes.Equal(d.Body.Data, sent.Body.Data) || len(d.Properties) < j.properties {
			return fmt.Errorf("message %d has changed", n+1)
		}
		if err := d.Ack(); err != nil {
			return err
		}
	}
	return consumer.Close(ctx)
}
