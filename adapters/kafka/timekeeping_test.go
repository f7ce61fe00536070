package kafka

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossmq/crossmq/message"
)

// newShortRig has a topic t that would delete the message at once if its time were the record's.
func newShortRig(t *testing.T) (*rig, message.Message) {
	r := newRig(t)
	r.options.MetadataInterval = time.Hour
	must(t, r.fake.CreateTopic("t", 1, map[string]string{"retention.ms": "3600000", "cleanup.policy": "delete"}))
	old := bodies("old")[0]
	old.Headers = message.Fields{{Name: message.SentTime, Value: message.LongValue(time.Now().Add(-2 * time.Hour).UnixMilli())}}
	return r, old
}

func (r *rig) expectNoneDueForDeletion() {
	r.Helper()
	for i, record := range r.stored("t") {
		if age := time.Since(record.Timestamp); age > time.Hour {
			r.Errorf("record %d is %v old", i, age)
		}
	}
}

func TestRetentionIsRememberedThroughAFailedLookUp(t *testing.T) {
	r, old := newShortRig(t)
	s := r.sink()
	r.send(s, "t", old)
	// A broker that is starting knows no topics. The batch is in doubt, so the look-up is repeated.
	r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.RequestTimedOut})
	r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: "t", Err: kerr.UnknownTopicOrPartition})
	r.send(s, "t", old)
	r.send(s, "t", old)
	r.expectNoneDueForDeletion()
}

func TestSettingsAreAskedForAgainAfterALostConnection(t *testing.T) {
	r, old := newShortRig(t)
	r.fake.ControlKey(int16(kmsg.DescribeConfigs), func(kmsg.Request) (kmsg.Response, error, bool) { return nil, errors.New("hang up"), true })
	r.send(r.sink(), "t", old)
	r.expectNoneDueForDeletion()
}

func TestUnansweredSettingsDoNotHoldUpEveryBatch(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	r.options.IdleTimeout, r.options.Timeout, r.options.MetadataInterval = 300*time.Millisecond, time.Second, 10*time.Millisecond
	var asked atomic.Int32
	r.fake.ControlKey(int16(kmsg.DescribeConfigs), func(kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.KeepControl()
		asked.Add(1)
		return nil, nil, true
	})
	s := r.sink()
	for range 5 {
		r.send(s, "t", bodies("a")...)
	}
	if n := asked.Load(); n > 2 {
		t.Errorf("5 batches waited for %d answers that never came", n)
	}
}
