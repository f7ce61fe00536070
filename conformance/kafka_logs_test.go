//go:build lab

package conformance

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/crossmq/crossmq/conformance/lab"
)

// A new group reads the whole source again, so only the marks that the broker's cleaner has left prevent repeats.
func TestKafkaMarksOutliveCompaction(t *testing.T) {
	t.Parallel()
	l, in, out := lab.Get(t), kafkaTopic(t, 1, nil), kafkaTopic(t, 1, nil)
	marks := kafkaTopic(t, 1, map[string]string{
		"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "0",
	})
	source, target := suiteBroker{listener: l.Kafka, settings: "group=GROUP"}, suiteBroker{listener: l.Kafka, settings: "marks_topic=" + marks}
	config := oneRoute(source, in, target, out) + exactlyOnce
	run := func() *lab.Process { return runConnected(t, strings.Replace(config, "GROUP", lab.Name("group"), 1)) }
	producer, consumer := kafkaClient(t), kafkaClient(t, kgo.ConsumeTopics(out), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	cross := func(n int) {
		t.Helper()
		mustSucceed(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: in, Value: []byte(strconv.Itoa(n))}).FirstErr())
		kafkaExpect(t, eachAs(kafkaPoll(t, consumer, 1), func(r *kgo.Record) string { return string(r.Value) }), []string{strconv.Itoa(n)})
	}
	const before = 5
	bridge := run()
	for n := range before {
		cross(n)
	}
	bridge.Stop()

	for deadline := time.Now().Add(lab.Patience); ; {
		time.Sleep(500 * time.Millisecond)
		mustSucceed(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: marks, Key: []byte("another bridge"), Value: []byte("1")}).FirstErr())
		reader := kafkaClient(t, kgo.ConsumeTopics(marks))
		oldest := kafkaPoll(t, reader, 1)[0].Value
		if reader.Close(); string(oldest) == strconv.Itoa(before) {
			break
		}
		if time.Now().After(deadline) {
			t.Fatalf("the broker has not compacted: the oldest mark is %s", oldest)
		}
	}
	run()
	cross(before)
}

// One broker cannot lose records to another, so the group is told that it has read more of epoch 0 than there is.
func TestKafkaBrokerTellsWhereTheLogsPart(t *testing.T) {
	t.Parallel()
	l, in, out, group := lab.Get(t), kafkaTopic(t, 1, nil), kafkaTopic(t, 1, nil), lab.Name("group")
	lab.Crossmq(t, kafkaLines("k=0", "k=1"), "put", l.Kafka, in)
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group, request.Topics = group, []kmsg.OffsetCommitRequestTopic{{
		Topic: in, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 7, LeaderEpoch: 0, Metadata: new("crossmq topic ")}},
	}}
	response, err := request.RequestWith(t.Context(), kafkaClient(t, kgo.MaxVersions(kversion.V3_0_0()))) // which names topics
	mustSucceed(t, err)
	mustSucceed(t, kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode))

	bridge := runConnected(t, oneRoute(suiteBroker{listener: l.Kafka, settings: "group=" + group}, in, suiteBroker{listener: l.Kafka}, out))
	bridge.WaitLog("offset=7 back_to=2", 1)
	lab.Crossmq(t, kafkaLines("k=2"), "put", l.Kafka, in)
	kafkaExpect(t, kafkaGet(t, l.Kafka, out, 1), []string{"k=2"})
}
