package main

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/crossmq/crossmq/cmq"
)

// What docs/storage.md promises of a large backlog.
const (
	backlogMiB     = 64
	backlogRestart = 2 * time.Second
)

// measureBacklog stores messages of 1 KiB that nobody takes. It ends the bridge while they still flow, by a kill and
// then by SIGTERM, and times each next start until a message is stored and the oldest is handed out.
func measureBacklog(ctx context.Context, binary string, size int64) error {
	fmt.Println("| Run | Until it stores and delivers | Peak MiB |\n|---|---|---|")
	j := job{size: 1 << 10}
	return withBridge(binary, "routes:\n  r: {from: 'app:in', to: 'app:out', store: true}\n", func(b *bridge) (missed error) {
		for _, run := range []struct {
			name     string
			messages int64
			end      syscall.Signal
		}{{"Filling", size >> 10, syscall.SIGKILL}, {"After kill -9", 100_000, syscall.SIGTERM}, {"After SIGTERM", 100_000, syscall.SIGTERM}} {
			began := time.Now()
			producer, err := startFlowing(ctx, b, j)
			ready := time.Since(began)
			for m, n := j.message(), int64(0); n < run.messages && err == nil; n++ {
				err = producer.Post(ctx, m)
			}
			if err != nil {
				return err
			}
			c, err := b.end(run.end)
			if err != nil {
				return err
			}
			fmt.Printf("| %s | %v | %.0f |\n", run.name, ready.Round(time.Millisecond), c.peakMiB)
			if ready > backlogRestart || c.peakMiB > backlogMiB {
				missed = errors.Join(missed, fmt.Errorf("%s: over %v or %d MiB", run.name, backlogRestart, backlogMiB))
			}
		}
		return missed
	})
}

func startFlowing(ctx context.Context, b *bridge, j job) (*cmq.Producer, error) {
	client, err := b.start(ctx)
	if err != nil {
		return nil, err
	}
	producer, err := client.NewProducer(ctx, cmq.ProducerOptions{Address: "in"})
	if err == nil {
		err = producer.Send(ctx, j.message())
	}
	if err != nil {
		return nil, err
	}
	consumer, err := client.NewConsumer(ctx, cmq.ConsumerOptions{Address: "out", Limit: 1})
	if err != nil {
		return nil, err
	}
	_, err = consumer.Receive(ctx)
	return producer, errors.Join(err, consumer.Close(ctx))
}
