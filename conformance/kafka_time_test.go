//go:build lab

package conformance

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/crossmq/crossmq/conformance/lab"
)

// kafkaPutAged writes a message that was sent some time ago, and returns its record once it has read that time back.
func kafkaPutAged(t *testing.T, topic string, age time.Duration) *kgo.Record {
	t.Helper()
	l, sent := lab.Get(t), fmt.Sprintf(`"JMSTimestamp":%d`, time.Now().Add(-age).UnixMilli())
	lab.Crossmq(t, `{"headers":{`+sent+`},"text":"x"}`, "put", l.Kafka, topic)
	if got := lab.Crossmq(t, "", "get", l.Kafka, topic, "-n", "1", "--timeout", lab.Patience.String()); !strings.Contains(got, sent) {
		t.Errorf("want %s in %s", sent, got)
	}
	return kafkaPoll(t, kafkaClient(t, kgo.ConsumeTopics(topic)), 1)[0]
}

func TestKafkaTimeSurvivesLogAppendTime(t *testing.T) {
	t.Parallel()
	kafkaPutAged(t, kafkaTopic(t, 1, map[string]string{"message.timestamp.type": "LogAppendTime"}), time.Second)
}

func TestKafkaOldMessageOutlivesAShortRetention(t *testing.T) {
	t.Parallel()
	topic := kafkaTopic(t, 1, map[string]string{"retention.ms": "3600000"})
	if age := time.Since(kafkaPutAged(t, topic, 2*time.Hour).Timestamp); age > time.Hour {
		t.Errorf("the record is %v old, and so due for deletion", age)
	}
}

func TestKafkaWarnsOfUnchangedRecordsWhoseTimeDoesNotSuit(t *testing.T) {
	t.Parallel()
	broker, in := suiteBroker{listener: lab.Get(t).Kafka}, kafkaTopic(t, 1, nil)
	kafkaPutAged(t, in, 2*time.Hour)
	for warning, configs := range map[string]map[string]string{
		"lose their timestamps": {"message.timestamp.type": "LogAppendTime"},
		"delete them unread":    {"retention.ms": "3600000"},
	} {
		p := lab.Run(t, oneRoute(broker, in, broker, kafkaTopic(t, 1, configs)))
		p.WaitLog(warning, 1)
		p.Stop()
	}
}
