package main

import (
	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/conformance/bench/bare/job"
	"github.com/crossmq/crossmq/message"
)

func dialNative(e job.End) *cmq.Client {
	scheme := "cmq://"
	if e.CA != "" {
		scheme = "cmqs://"
	}
	return must(cmq.Dial(ctx, scheme+e.Host, cmq.Options{TLS: security(e), Reconnect: cmq.ReconnectNothing}))
}

func fromNative(j job.Job, out chan<- batch) {
	client := dialNative(j.From)
	for route, queue := range j.From.Addresses {
		consumer := must(client.NewConsumer(ctx, cmq.ConsumerOptions{Address: queue, Acknowledge: cmq.AckUpTo}))
		go func() {
			for room := make([]cmq.Delivery, j.Batch); ; {
				taken := must(consumer.ReceiveBatch(ctx, room))
				items, last := make([]item, len(taken)), taken[len(taken)-1]
				for i, d := range taken {
					items[i] = item{route, d.Body.Data, d.Message}
				}
				out <- batch{items, func(bool) { check(last.Ack()) }}
			}
		}()
	}
}

func toNative(j job.Job) send {
	producer := must(dialNative(j.To).NewProducer(ctx, cmq.ProducerOptions{Lend: true}))
	var out message.Message
	return func(items []item) func() {
		for _, m := range items {
			if original, ours := m.original.(*message.Message); ours {
				out = original.Edit()
			} else {
				out.Properties = out.Properties[:0]
				m.headers(func(name, value string) {
					out.Properties = append(out.Properties, message.Field{Name: name, Value: message.StringValue(value)})
				})
			}
			out.Address, out.Body = j.To.Addresses[m.route], message.Binary(m.body)
			check(producer.Post(ctx, &out))
		}
		last := producer.Next() - 1
		return func() {
			if producer.Answered() < last {
				check(producer.Flush(ctx))
			}
		}
	}
}
