package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/crossmq/crossmq/conformance/bench/bare/job"
)

// asking holds a request back until its answer is read, since kafka-go writes 4 KiB at a time.
type asking struct {
	net.Conn
	request *bufio.Writer
}

func (c asking) Write(p []byte) (int, error) { return c.request.Write(p) }

func (c asking) Read(p []byte) (int, error) {
	check(c.request.Flush())
	return c.Conn.Read(p)
}

// dialKafka connects to one partition.
func dialKafka(e job.End, route, partition int) *kafka.Conn {
	dialer := kafka.Dialer{DialFunc: func(context.Context, string, string) (net.Conn, error) {
		conn := dial(e) // the lab has one broker
		return asking{conn, bufio.NewWriterSize(conn, 256<<10)}, nil
	}}
	for range 100 { // a new topic takes a moment to get its leader
		if conn, err := dialer.DialLeader(ctx, "tcp", e.Host, e.Addresses[route], partition); err == nil {
			if _, err := conn.ReadFirstOffset(); err == nil {
				return conn
			}
			conn.Close()
		}
		time.Sleep(50 * time.Millisecond)
	}
	return must(dialer.DialLeader(ctx, "tcp", e.Host, e.Addresses[route], partition))
}

func fromKafka(j job.Job, out chan<- batch) {
	room := make(chan struct{}, max(underWay, j.Partitions*len(j.From.Addresses)))
	handOn := func(items []item) {
		if len(items) > 0 {
			room <- struct{}{}
			out <- batch{items, func(bool) { <-room }}
		}
	}
	if j.Franz {
		fromFranz(j, handOn)
	}
	for route := range j.From.Addresses {
		for partition := range j.Partitions {
			redial := func() *kafka.Conn { return dialKafka(j.From, route, partition) }
			go fetch(redial(), redial, route, j.Batch, handOn)
		}
	}
}

func fetch(conn *kafka.Conn, redial func() *kafka.Conn, route, size int, handOn func([]item)) {
	for {
		fetched := conn.ReadBatchWith(kafka.ReadBatchConfig{MinBytes: 1, MaxBytes: 1 << 20, MaxWait: time.Hour})
		for err := error(nil); err == nil; {
			var items []item
			for err == nil && len(items) < size {
				var m kafka.Message
				if m, err = fetched.ReadMessage(); err == nil {
					items = append(items, item{route, m.Value, new(m)})
				}
			}
			handOn(items)
		}
		switch err := fetched.Close(); {
		case errors.Is(err, io.ErrNoProgress): // kafka-go leaves records unread if the answer's high watermark is older than they are
			next, _ := conn.Offset()
			conn.Close()
			conn = redial()
			must(conn.Seek(next, kafka.SeekAbsolute))
		case !errors.Is(err, kafka.RequestTimedOut): // which is how kafka-go reports an empty fetch
			check(err)
		}
	}
}

// outlet is a partition, with the messages that are to be written to it.
type outlet struct {
	conn     *kafka.Conn
	messages []kafka.Message
	bytes    int
}

func (o *outlet) write() {
	must(o.conn.WriteMessages(o.messages...))
	o.messages, o.bytes = o.messages[:0], 0
}

// toKafka has one request under way for each partition, which is all that kafka-go can keep in order.
func toKafka(j job.Job) send {
	if j.Franz {
		return toFranz(j)
	}
	const fullRequest, eachHeader = 4 << 20, 24
	outlets := make([]outlet, len(j.To.Addresses)*j.Partitions)
	for i := range outlets {
		outlets[i].conn = dialKafka(j.To, i/j.Partitions, i%j.Partitions)
	}
	var headers []kafka.Header
	return func(items []item) func() {
		headers = headers[:0]
		for _, m := range items {
			o, next := &outlets[m.route*j.Partitions], kafka.Message{Value: m.body}
			if original, ours := m.original.(*kafka.Message); ours {
				o, next.Key, next.Headers = &outlets[m.route*j.Partitions+original.Partition], original.Key, original.Headers
			} else {
				first := len(headers)
				m.headers(func(name, value string) { headers = append(headers, kafka.Header{Key: name, Value: asBytes(value)}) })
				next.Headers = headers[first:]
			}
			if o.messages, o.bytes = append(o.messages, next), o.bytes+len(m.body)+eachHeader*len(next.Headers); o.bytes >= fullRequest {
				o.write()
			}
		}
		var writes sync.WaitGroup
		for i := range outlets {
			switch o := &outlets[i]; {
			case len(o.messages) == 0:
			case len(outlets) == 1:
				o.write()
			default:
				writes.Go(o.write)
			}
		}
		writes.Wait()
		return nil
	}
}

func franz(e job.End, options ...kgo.Opt) *kgo.Client {
	dialer := kgo.Dialer(func(context.Context, string, string) (net.Conn, error) { return dial(e), nil })
	return must(kgo.NewClient(append(options, kgo.SeedBrokers(e.Host), dialer, kgo.MetadataMinAge(100*time.Millisecond))...))
}

func fromFranz(j job.Job, handOn func([]item)) {
	client, routes := franz(j.From, kgo.ConsumeTopics(j.From.Addresses...), kgo.FetchMaxBytes(4<<20)), routesByAddress(j.From)
	for {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); !errors.Is(err, kerr.UnknownTopicOrPartition) { // new partitions take a while
			check(err)
		}
		items := make([]item, 0, fetches.NumRecords())
		fetches.EachRecord(func(r *kgo.Record) { items = append(items, item{routes[r.Topic], r.Value, r}) })
		handOn(items)
	}
}

// toFranz is idempotent, so that five requests may be under way in order. A record keeps its partition.
func toFranz(j job.Job) send {
	options := []kgo.Opt{
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0), kgo.UnknownTopicRetries(-1),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(5 << 20), kgo.MaxBufferedRecords(1 << 16),
	}
	if !j.Once {
		return produce(j, franz(j.To, options...))
	}
	// A transaction must wait for the broker to close the one before. By default it would ask again only after 20 ms.
	client := franz(j.To, append(options, kgo.TransactionalID(j.To.Addresses[0]), kgo.ConcurrentTransactionsBackoff(time.Millisecond))...)
	send := produce(j, client)
	return func(items []item) func() {
		check(client.BeginTransaction())
		send(items)()
		check(client.EndTransaction(ctx, kgo.TryCommit))
		return nil
	}
}

func produce(j job.Job, client *kgo.Client) send {
	return func(items []item) func() {
		var unanswered sync.WaitGroup
		unanswered.Add(len(items))
		answered := func(_ *kgo.Record, err error) { check(err); unanswered.Done() }
		var headers []kgo.RecordHeader
		for i, m := range items {
			r, ours := m.original.(*kgo.Record)
			if !ours {
				first := len(headers)
				m.headers(func(name, value string) {
					headers = append(headers, kgo.RecordHeader{Key: name, Value: asBytes(value)})
				})
				if r = (&kgo.Record{Headers: headers[first:]}); i == 0 {
					headers = make([]kgo.RecordHeader, 0, len(headers)*(len(items)-1))
				}
			}
			r.Topic, r.Value = j.To.Addresses[m.route], m.body
			client.Produce(ctx, r, answered)
		}
		return unanswered.Wait
	}
}
