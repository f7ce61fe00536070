//go:build lab

package conformance

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/crossmq/crossmq/conformance/lab"
)

func TestKafkaCompactionCanDeleteNoDeadLetter(t *testing.T) {
	t.Parallel()
	for name, delivery := range map[string]string{"at least once": "", "exactly once": exactlyOnce} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker, in := suiteBroker{listener: lab.Get(t).Kafka}, kafkaTopic(t, 1, nil)
			out := kafkaTopic(t, 1, map[string]string{"max.message.bytes": "200"})
			dead := kafkaTopic(t, 4, map[string]string{"cleanup.policy": "compact"})
			key := strings.Repeat("k", 200) // too much for out
			mustSucceed(t, kafkaClient(t).ProduceSync(t.Context(),
				&kgo.Record{Topic: in, Key: []byte(key), Value: []byte{1}},
				&kgo.Record{Topic: in, Key: []byte(key), Value: []byte{2}},
				&kgo.Record{Topic: in, Key: []byte(key)},
			).FirstErr())
			runConnected(t, oneRoute(broker, in, broker, out)+delivery+"    dead_letter: 'target:"+dead+"'\n")
			letters := kafkaPoll(t, kafkaClient(t, kgo.ConsumeTopics(dead), kgo.FetchIsolationLevel(kgo.ReadCommitted())), 3)
			keys := map[string]bool{}
			for i, want := range []string{`"bytes":"01"}`, `"bytes":"02"}`, key + `"}`} {
				r := letters[i]
				if keys[string(r.Key)] || r.Value == nil {
					t.Errorf("letter %d deletes an earlier one", i)
				}
				if keys[string(r.Key)] = true; !strings.HasSuffix(string(r.Value), want) || !strings.Contains(string(r.Value), key) || r.Partition != letters[0].Partition {
					t.Errorf("letter %d is %q, in partition %d", i, r.Value, r.Partition)
				}
			}
		})
	}
}

func TestKafkaDeadLetterWhoseTimeIsRefusedKeepsItsFormOnACompactedTopic(t *testing.T) {
	t.Parallel()
	broker, in := suiteBroker{listener: lab.Get(t).Kafka}, kafkaTopic(t, 1, nil)
	out := kafkaTopic(t, 1, map[string]string{"cleanup.policy": "compact"}) // which refuses a record without a key
	dead := kafkaTopic(t, 1, map[string]string{"cleanup.policy": "compact", "message.timestamp.before.max.ms": "600000"})
	kafkaPutAged(t, in, time.Hour)
	runConnected(t, oneRoute(broker, in, broker, out)+"    dead_letter: 'target:"+dead+"'\n")
	if r := kafkaPoll(t, kafkaClient(t, kgo.ConsumeTopics(dead)), 1)[0]; string(r.Value) != "x" {
		t.Errorf("the letter's value is %q", r.Value)
	}
}
