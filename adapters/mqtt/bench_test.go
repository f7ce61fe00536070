//go:build lab && unix

package mqtt_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"net/url"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/crossmq/crossmq/adapters/mqtt"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/message"
)

// BenchmarkBroker gives this process's CPU time for each 1 KiB message to and from the broker at $MQTT_URL,
// which must be able to queue them all.
func BenchmarkBroker(b *testing.B) {
	broker, err := url.Parse(os.Getenv("MQTT_URL"))
	if err != nil || broker.Host == "" {
		b.Fatal("MQTT_URL must name a broker")
	}
	m := message.Message{Body: message.Binary(bytes.Repeat([]byte("x"), 1024))}
	for i := range 8 {
		m.Properties = m.Properties.With("property"+strconv.Itoa(i), message.StringValue("value-"+strconv.Itoa(i)))
	}
	for _, version := range []string{mqtt.Version5, mqtt.Version311} {
		b.Run(version, func(b *testing.B) {
			ctx, topic, options := b.Context(), "bench-"+rand.Text(), mqtt.Defaults()
			options.Version = version
			e, err := mqtt.New(netx.Peer{Scheme: broker.Scheme, Hosts: []string{broker.Host}}, options)
			must(b, err)
			subscription := bridge.Subscription{Address: topic, ID: topic, Window: 1000, WindowBytes: 8 << 20}
			source, err := e.OpenSource(ctx, subscription)
			must(b, err)
			must(b, source.Close(ctx))
			sink, err := e.OpenSink(ctx, bridge.Publication{ID: topic})
			must(b, err)
			batch := make([]bridge.Outbound, 500)
			measure(b, "send", func() {
				for left := b.N; left > 0; left -= len(batch) {
					for i := range batch {
						batch[i] = bridge.Outbound{Address: topic, Message: &m}
					}
					must(b, sink.Send(ctx, batch[:min(left, len(batch))]))
				}
			})
			must(b, sink.Close(ctx))
			measure(b, "receive", func() {
				source, err = e.OpenSource(ctx, subscription)
				must(b, err)
				for left := b.N; left > 0; {
					got, err := source.Receive(ctx)
					must(b, err)
					source.Settle(len(got))
					left -= len(got)
				}
			})
			must(b, source.Close(ctx))

			options.ClientID, subscription.Temporary = topic, true // a clean start erases the session
			e, err = mqtt.New(netx.Peer{Scheme: broker.Scheme, Hosts: []string{broker.Host}}, options)
			must(b, err)
			source, err = e.OpenSource(ctx, subscription)
			must(b, err)
			must(b, source.Close(context.Background()))
		})
	}
}

func measure(b *testing.B, name string, work func()) {
	cpu := func() time.Duration {
		var usage syscall.Rusage
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	before, start := cpu(), time.Now()
	work()
	b.ReportMetric(float64(cpu()-before)/1000/float64(b.N), name+"-cpu-µs/msg")
	b.ReportMetric(float64(b.N)/time.Since(start).Seconds(), name+"-msg/s")
}
