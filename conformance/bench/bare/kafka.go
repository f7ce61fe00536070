package main

import (
	"errors"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/crossmq/crossmq/conformance/bench/bare/job"
)

func dialKafka(e job.End) *kafka.Conn {
	dialer := kafka.Dialer{TLS: security(e)}
	for range 100 { // a new topic takes a moment to get its leader
		if conn, err := dialer.DialLeader(ctx, "tcp", e.Host, e.Addresses[0], 0); err == nil {
			if _, err := conn.ReadFirstOffset(); err == nil {
				return conn
			}
			conn.Close()
		}
		time.Sleep(50 * time.Millisecond)
	}
	return must(dialer.DialLeader(ctx, "tcp", e.Host, e.Addresses[0], 0))
}

func fromKafka(j job.Job, out chan<- batch) {
	room := make(chan struct{}, underWay)
	handOn := func(items []item) {
		if len(items) > 0 {
			room <- struct{}{}
			out <- batch{items, func(bool) { <-room }}
		}
	}
	if j.Franz {
		fromFranz(j, handOn)
	}
	for conn := dialKafka(j.From); ; {
		fetched := conn.ReadBatchWith(kafka.ReadBatchConfig{MinBytes: 1, MaxBytes: 1 << 20, MaxWait: 10 * time.Second})
		for err := error(nil); err == nil; {
			var items []item
			for err == nil && len(items) < j.Batch {
				var m kafka.Message
				if m, err = fetched.ReadMessage(); err == nil {
					items = append(items, item{body: m.Value, original: new(m)})
				}
			}
			handOn(items)
		}
		check(fetched.Close())
	}
}

func toKafka(j job.Job) send {
	if j.Franz {
		return toFranz(j)
	}
	conn := dialKafka(j.To)
	var messages []kafka.Message
	var headers []kafka.Header
	return func(items []item) func() {
		messages, headers = messages[:0], headers[:0]
		for _, m := range items {
			first := len(headers)
			m.headers(func(name, value string) { headers = append(headers, kafka.Header{Key: name, Value: asBytes(value)}) })
			messages = append(messages, kafka.Message{Value: m.body, Headers: headers[first:]})
		}
		must(conn.WriteMessages(messages...))
		return nil
	}
}

func franz(e job.End, options ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(append(options, kgo.SeedBrokers(e.Host), kgo.DialTLSConfig(security(e)), kgo.MetadataMinAge(100*time.Millisecond))...))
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
	client := franz(j.To, kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0), kgo.UnknownTopicRetries(-1),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(5<<20), kgo.MaxBufferedRecords(1<<16))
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
