package local

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
)

// One operation is one message of 1 KiB in MQ form.

func benchBatch(n int) []bridge.Outbound {
	m, form := messagetest.Parse(`{"properties": {"region": "north", "line": 4}}`), mq.Options{Envelope: mq.MQ}
	m.Body = message.Binary(make([]byte, 1024))
	m = must(mq.Decode(must(mq.Append(nil, &m, form, time.Now())), form, time.Now()))
	batch := make([]bridge.Outbound, n)
	for i := range batch {
		batch[i] = bridge.Outbound{Address: "q", Message: &m, Terms: "terms"}
	}
	return batch
}

func benchEndpoint(b *testing.B) *Endpoint {
	o := Defaults()
	o.DataDir = b.TempDir()
	b.ReportAllocs()
	return open(b, o, nil)
}

func BenchmarkSend(b *testing.B) {
	for _, size := range []int{1, 64, 512} {
		b.Run(fmt.Sprint("batch=", size), func(b *testing.B) {
			s, batch := sinkOf(benchEndpoint(b), bridge.Publication{}), benchBatch(size)
			b.ResetTimer()
			for n := 0; n < b.N; n += size {
				send(b, s, batch)
			}
		})
	}
}

func backlog(b *testing.B, e *Endpoint, messages int) {
	s, batch := sinkOf(e, bridge.Publication{}), benchBatch(512)
	for n := 0; n < messages; n += len(batch) {
		send(b, s, batch)
	}
}

func BenchmarkReceive(b *testing.B) {
	e := benchEndpoint(b)
	backlog(b, e, b.N)
	source := must(e.OpenSource(ctx, bridge.Subscription{Address: "q"}))
	b.ResetTimer()
	for n := 0; n < b.N; {
		got := len(must(source.Receive(ctx)))
		source.Settle(got)
		n += got
	}
}

// BenchmarkOpenBacklog writes 5 GiB. One operation is a start, up to the first message.
func BenchmarkOpenBacklog(b *testing.B) {
	e := benchEndpoint(b)
	for used := int64(0); used < 5<<30; used, _ = e.Store().Usage() {
		backlog(b, e, 10_000)
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	check(b, e.Close())
	for b.Loop() {
		e := open(b, e.options, nil)
		receive(must(e.OpenSource(ctx, bridge.Subscription{Address: "q"})), 1)
		check(b, e.Close())
	}
	b.ReportMetric(float64(memory.Sys)/(1<<20), "MiB-from-OS")
}
