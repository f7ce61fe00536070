//go:build lab

package conformance

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/crossmq/crossmq/conformance/lab"
)

// The lab's broker makes topics on demand, and would give this one a policy that stops every exactly_once route.
func TestKafkaMarksTopicIsMadeAgainAsItWas(t *testing.T) {
	t.Parallel()
	l, in, out, marks := lab.Get(t), kafkaTopic(t, 1, nil), kafkaTopic(t, 1, nil), lab.Name("marks")
	config := oneRoute(suiteBroker{listener: l.Kafka}, in, suiteBroker{listener: l.Kafka, settings: "metadata_interval=10ms&marks_topic=" + marks}, out) + exactlyOnce
	consumer := kafkaClient(t, kgo.ConsumeTopics(out), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	cross := func(value string) {
		t.Helper()
		lab.Crossmq(t, kafkaLines("k="+value), "put", l.Kafka, in)
		kafkaExpect(t, eachAs(kafkaPoll(t, consumer, 1), func(r *kgo.Record) string { return string(r.Value) }), []string{value})
	}
	bridge := runConnected(t, config)
	cross("before")
	mustSucceed(t, l.DeleteTopic(t.Context(), marks))
	cross("after")
	bridge.Stop()
	runConnected(t, config)
	cross("restarted")
}
