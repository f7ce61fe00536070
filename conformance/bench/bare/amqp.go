package main

import (
	"net"
	"runtime"
	"sync"

	"github.com/Azure/go-amqp"

	"github.com/crossmq/crossmq/conformance/bench/bare/job"
)

// joined saves system calls, since go-amqp writes each frame by itself.
type joined struct {
	net.Conn
	mu      sync.Mutex
	waiting []byte
	wake    chan struct{}
}

func (c *joined) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.waiting) == 0 {
		c.wake <- struct{}{}
	}
	c.waiting = append(c.waiting, p...)
	return len(p), nil
}

func (c *joined) flush() {
	var taken []byte
	for range c.wake {
		runtime.Gosched() // for the frames that are on their way
		c.mu.Lock()
		taken, c.waiting = c.waiting, taken[:0]
		c.mu.Unlock()
		must(c.Conn.Write(taken))
	}
}

func dialAMQP(e job.End) *amqp.Session {
	conn := &joined{Conn: dial(e), wake: make(chan struct{}, 1)}
	go conn.flush()
	return must(must(amqp.NewConn(ctx, conn, &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous(), MaxFrameSize: 1 << 20})).NewSession(ctx, nil))
}

func fromAMQP(j job.Job, out chan<- batch) {
	session := dialAMQP(j.From)
	for route, queue := range j.From.Addresses {
		receiver := must(session.NewReceiver(ctx, "/queues/"+queue, &amqp.ReceiverOptions{Credit: int32(underWay * j.Batch)}))
		go func() {
			for {
				var items []item
				for m := must(receiver.Receive(ctx, nil)); m != nil; m = receiver.Prefetched() {
					items = append(items, item{route, m.GetData(), m})
				}
				out <- batch{items, func(bool) {
					for _, m := range items {
						check(receiver.AcceptMessage(ctx, m.original.(*amqp.Message)))
					}
				}}
			}
		}()
	}
}

func toAMQP(j job.Job) send {
	session := dialAMQP(j.To)
	var senders []*amqp.Sender
	for _, queue := range j.To.Addresses {
		senders = append(senders, must(session.NewSender(ctx, "/queues/"+queue, nil)))
	}
	out := &amqp.Message{Header: &amqp.MessageHeader{Durable: true, Priority: 4}, Data: [][]byte{nil}}
	properties := map[string]any{}
	return func(items []item) func() {
		receipts := make([]amqp.SendReceipt, len(items))
		for i, m := range items {
			if original, ours := m.original.(*amqp.Message); ours {
				out.ApplicationProperties = original.ApplicationProperties
			} else {
				clear(properties)
				m.headers(func(name, value string) { properties[name] = value })
				out.ApplicationProperties = properties
			}
			out.Data[0] = m.body
			receipts[i] = must(senders[m.route].SendWithReceipt(ctx, out, nil))
		}
		return func() {
			for _, receipt := range receipts {
				_ = must(receipt.Wait(ctx)).(*amqp.StateAccepted)
			}
		}
	}
}
