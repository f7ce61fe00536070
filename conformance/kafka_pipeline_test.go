//go:build lab

package conformance

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/crossmq/crossmq/conformance/lab"
)

// A window of these records is several batches, so each cut finds some written, some on their way, and some unanswered.
func TestKafkaBatchesInFlightSurviveCutConnections(t *testing.T) {
	t.Parallel()
	const n, size = 6000, 10_000
	l := lab.Get(t)
	in, out := kafkaTopic(t, 1, nil), kafkaTopic(t, 1, nil)
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = &kgo.Record{Topic: in, Value: fmt.Appendf(nil, "%0*d", size, i)}
	}
	mustSucceed(t, kafkaClient(t, kgo.ProducerBatchCompression(kgo.NoCompression())).ProduceSync(t.Context(), records...).FirstErr())

	proxy := newFaultProxy(t, lab.Addr(l.Kafka))
	stalled := proxy.stallAfter(1_500_000)
	runConnected(t, oneRoute(suiteBroker{listener: l.Kafka}, in, suiteBroker{listener: "kafka://" + proxy.addr()}, out))
	for i := range 12 {
		stalled()
		if i < 11 {
			stalled = proxy.stallAfter(2_000_000 + i*330_000)
		}
		proxy.cut()
	}
	for i, r := range kafkaPoll(t, kafkaClient(t, kgo.ConsumeTopics(out)), n) {
		if i >= n || string(r.Value) != string(records[i].Value) {
			t.Fatalf("record %s stands at offset %d", strings.TrimLeft(string(r.Value), "0"), i)
		}
	}
}
