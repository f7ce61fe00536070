package cmq_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/cmq/cmqtest"
	"github.com/crossmq/crossmq/message"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// sidecar starts a bridge that stores what is sent to orders, and gives it out at work.
func sidecar() (url string, stop func()) {
	dir, err := os.MkdirTemp("", "example")
	check(err)
	b, err := cmqtest.Start(cmqtest.Config{DataDir: dir, Routes: []cmqtest.Route{
		{From: "app:orders", To: "local:orders", Delivery: bridge.ExactlyOnce}, {From: "local:orders", To: "app:work"},
	}})
	check(err)
	return b.URL, func() {
		check(b.Stop())
		check(os.RemoveAll(dir))
	}
}

func Example() {
	url, stop := sidecar()
	defer stop()
	ctx := context.Background()

	client, err := cmq.Dial(ctx, url, cmq.Options{})
	check(err)
	defer client.Close(ctx)

	producer, err := client.NewProducer(ctx, cmq.ProducerOptions{Address: "orders"})
	check(err)
	check(producer.Send(ctx, &message.Message{
		Properties: message.Fields{{Name: "line", Value: message.IntValue(4)}},
		Body:       message.Text("ten apples"),
	}))

	consumer, err := client.NewConsumer(ctx, cmq.ConsumerOptions{Address: "work"})
	check(err)
	delivery, err := consumer.Receive(ctx)
	check(err)
	fmt.Println(delivery.Properties.Get("line").Text(), string(delivery.Body.Data))
	check(delivery.Ack())
	// Output: 4 ten apples
}

// A program with a named channel needs no state: it asks where to go on.
func ExampleProducer_Next() {
	url, stop := sidecar()
	defer stop()
	ctx := context.Background()

	run := func(ledger ...string) {
		client, err := cmq.Dial(ctx, url, cmq.Options{ReconnectWait: 10 * time.Second, ReconnectFor: time.Hour})
		check(err)
		producer, err := client.NewProducer(ctx, cmq.ProducerOptions{Address: "orders", Channel: "ledger", ExactlyOnce: true})
		check(err)
		for _, line := range ledger[producer.Next()-1:] {
			check(producer.Post(ctx, &message.Message{Body: message.Text(line)}))
			fmt.Println("sent", line)
		}
		check(client.Close(ctx))
	}
	run("a", "b")
	run("a", "b", "c")
	// Output:
	// sent a
	// sent b
	// sent c
}

func ExampleConsumer_Handle() {
	url, stop := sidecar()
	defer stop()
	ctx := context.Background()
	client, err := cmq.Dial(ctx, url, cmq.Options{})
	check(err)
	producer, err := client.NewProducer(ctx, cmq.ProducerOptions{Address: "orders"})
	check(err)
	check(producer.SendBatch(ctx, []message.Message{{Body: message.Text("apples")}, {Body: message.Text("stop")}}))

	consumer, err := client.NewConsumer(ctx, cmq.ConsumerOptions{Address: "work", Prefetch: cmq.NoPrefetch})
	check(err)
	check(consumer.Handle(ctx, func(m *message.Message) error {
		if fmt.Println(string(m.Body.Data)); string(m.Body.Data) == "stop" {
			return client.Close(ctx)
		}
		return nil
	}))
	// Output:
	// apples
	// stop
}

// One acknowledgement covers all that one call has received.
func ExampleConsumer_ReceiveBatch() {
	url, stop := sidecar()
	defer stop()
	ctx := context.Background()
	client, err := cmq.Dial(ctx, url, cmq.Options{})
	check(err)
	defer client.Close(ctx)
	producer, err := client.NewProducer(ctx, cmq.ProducerOptions{Address: "orders"})
	check(err)
	for range 1000 {
		check(producer.Post(ctx, &message.Message{Body: message.Text("an apple")}))
	}
	check(producer.Flush(ctx))

	consumer, err := client.NewConsumer(ctx, cmq.ConsumerOptions{Address: "work", Prefetch: 500, Acknowledge: cmq.AckUpTo})
	check(err)
	room, handled := make([]cmq.Delivery, 100), 0
	for handled < 1000 {
		batch, err := consumer.ReceiveBatch(ctx, room)
		check(err)
		handled += len(batch)
		check(batch[len(batch)-1].Ack())
	}
	fmt.Println(handled)
	// Output: 1000
}
