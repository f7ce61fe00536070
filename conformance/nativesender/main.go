// Command nativesender sends numbered messages on a named channel, and keeps no state of its own.
//
//	nativesender URL TOTAL FILE
//
// It goes no further than the number in FILE, which lets a test spread the messages over its kills.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/message"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: nativesender URL TOTAL FILE")
	}
	total, err := strconv.ParseUint(os.Args[2], 10, 64)
	if err == nil {
		err = run(context.Background(), os.Args[1], total, os.Args[3])
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url string, total uint64, file string) error {
	client, err := cmq.New(url, cmq.Options{})
	if err != nil {
		return err
	}
	options := cmq.ProducerOptions{Address: "payments", Channel: "ledger", ExactlyOnce: true}
	p, err := client.NewProducer(ctx, options)
	for ; err != nil; p, err = client.NewProducer(ctx, options) {
		log.Print(err)
		time.Sleep(20 * time.Millisecond)
	}
	var allowed uint64
	for n := p.Next(); n <= total; n++ {
		for ; n > allowed; time.Sleep(time.Millisecond) {
			text, _ := os.ReadFile(file)
			allowed, _ = strconv.ParseUint(string(text), 10, 64)
		}
		if n%50 == 0 {
			time.Sleep(time.Millisecond) // so that a kill finds messages at every stage
		}
		m := message.Message{
			Properties: message.Fields{{Name: "line", Value: message.LongValue(int64(n))}},
			Body:       message.Text(fmt.Sprintf("%d %0100d", n, 0)),
		}
		if err := p.Post(ctx, &m); err != nil {
			return err
		}
	}
	return client.Close(ctx)
}
