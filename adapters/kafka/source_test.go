package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossmq/crossmq/bridge"
)

func TestOnlySettledMessagesAreCommitted(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	r.options.SessionTimeout = time.Minute // a restart that waited for it would fail the test
	r.produce(r.client(), 0, numbers(0, 50, 1)...)
	s := r.open(bridge.Subscription{})
	r.expect(s, numbers(0, 50, 1)...)
	s.Settle(20)
	r.eventually("the commit", func() bool { return r.committed(0) == 20 })
	crash(s)

	s = r.open(bridge.Subscription{})
	r.expect(s, numbers(20, 50, 1)...)
	s.Settle(29)
	must(t, s.Close(r.ctx))
	if got, members := r.committed(0), r.fake.GroupInfo("g").Members; got != 49 || len(members) != 0 {
		t.Errorf("committed %d, with members %v", got, members)
	}
}

func TestAtMostOnceCommitsBeforeReturning(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	r.produce(r.client(), 0, numbers(0, 9, 1)...)
	s := r.open(bridge.Subscription{AtMostOnce: true, Window: 4})
	if got := r.receive(s, 1); r.committed(0) != int64(len(got)) {
		t.Fatalf("received %d, committed %d", len(got), r.committed(0))
	}
	before := r.committed(0)
	r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.GroupAuthorizationFailed})
	if got, err := s.Receive(r.ctx); err == nil {
		t.Fatalf("got %d messages that were not committed", len(got))
	}
	if must(t, s.Close(r.ctx)); r.committed(0) != before {
		t.Errorf("offset %d passes over messages that were never returned", r.committed(0))
	}
}

func TestTemporarySourceHasNoGroup(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	r.produce(r.client(), 0, "a", "b")
	for range 2 {
		s := r.open(bridge.Subscription{Temporary: true})
		r.expect(s, "a", "b")
		s.Settle(2)
		must(t, s.Close(r.ctx))
	}
	if g := r.fake.GroupInfo("g"); g != nil {
		t.Errorf("left %+v", g)
	}
}

func TestCancellingReceiveOnlyEndsTheWait(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	s := r.open(bridge.Subscription{})
	ctx, cancel := context.WithTimeout(r.ctx, 20*time.Millisecond)
	defer cancel()
	if _, err := s.Receive(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
	r.produce(r.client(), 0, "a")
	r.expect(s, "a")
}

func TestAbortedRecordsAndMarkersAreRemoved(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	a, b := r.client(kgo.TransactionalID("a")), r.client(kgo.TransactionalID("b"))
	must(t, errors.Join(a.BeginTransaction(), b.BeginTransaction()))
	r.produce(a, 0, "pay-1")
	r.produce(b, 0, "pay-2")
	r.produce(r.client(), 0, "plain")
	must(t, errors.Join(a.EndTransaction(r.ctx, kgo.TryAbort), b.EndTransaction(r.ctx, kgo.TryCommit), a.BeginTransaction()))
	r.produce(a, 0, "pay-3")
	must(t, a.EndTransaction(r.ctx, kgo.TryCommit))

	for _, bytes := range []int{0, 1} { // in one response, and a message at a time
		s := r.open(bridge.Subscription{WindowBytes: bytes, Temporary: true})
		r.expect(s, "pay-2", "plain", "pay-3")
	}
	s := r.open(bridge.Subscription{})
	r.expect(s, "pay-2", "plain", "pay-3")
	s.Settle(3)
	r.eventually("a commit past the last marker", func() bool { return r.committed(0) == 7 })
}

func TestCompactionGaps(t *testing.T) {
	r := newRig(t)
	must(t, r.fake.CreateTopic("t", 1, map[string]string{"cleanup.policy": "compact"}))
	c := r.client()
	for _, batch := range []string{"a1 b1 c1", "a2", "a3", "c2 a4", "d1"} {
		var records []*kgo.Record
		for _, v := range strings.Fields(batch) {
			records = append(records, kgo.KeyStringRecord(v[:1], v))
		}
		must(t, c.ProduceSync(r.ctx, records...).FirstErr())
	}
	r.fake.Compact()
	r.expect(r.open(bridge.Subscription{}), "b1", "c2", "a4", "d1")
}

func TestRecordsLostToRetentionAreReported(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	r.produce(r.client(), 0, numbers(0, 9, 1)...)
	must(t, r.fake.DeleteRecords("t", 0, 2))
	s := r.open(bridge.Subscription{})
	r.expect(s, numbers(2, 9, 1)...)
	s.Settle(1)
	if must(t, s.Close(r.ctx)); strings.Contains(r.log.String(), "ERROR") {
		t.Errorf("a new group has lost nothing, but the log has %s", r.log.String())
	}
	r.logged("starting_at=2") // a group whose offsets have expired looks the same as a new one
	must(t, r.fake.DeleteRecords("t", 0, 7))
	r.expect(r.open(bridge.Subscription{}), "7", "8")
	r.logged("first_offset=3 last_offset=6")
}

func TestAnIdlePartitionsStartIsCommitted(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	s := r.open(bridge.Subscription{})
	r.eventually("the commit", func() bool { return r.committed(0) == 0 })
	if must(t, s.Close(r.ctx)); strings.Contains(r.log.String(), "WARN") {
		t.Errorf("nothing was deleted, but the log has %s", r.log.String())
	}
	r.produce(r.client(), 0, numbers(0, 9, 1)...)
	must(t, r.fake.DeleteRecords("t", 0, 7))
	r.expect(r.open(bridge.Subscription{}), "7", "8")
	r.logged("first_offset=0 last_offset=6")
}

func TestADeletedTopicIsNamedAsTheTrouble(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	r.produce(r.client(), 0, "a")
	s := r.open(bridge.Subscription{})
	r.expect(s, "a")
	must(t, r.fake.DeleteTopic("t"))
	r.eventually("the cause", func() bool {
		_, cause := s.(bridge.Retrier).Trouble()
		return errors.Is(cause, kerr.UnknownTopicOrPartition)
	})
}

func (r *rig) growTopic(partitions int32) {
	request := kmsg.NewPtrCreatePartitionsRequest()
	request.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: partitions}}
	response, err := request.RequestWith(r.ctx, r.client())
	must(r, err)
	must(r, kerr.ErrorForCode(response.Topics[0].ErrorCode))
}

func TestMissingTopicAndNewPartitions(t *testing.T) {
	for name, temporary := range map[string]bool{"group": false, "temporary": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, kfake.AllowAutoTopicCreation())
			s := r.open(bridge.Subscription{Temporary: temporary})
			r.logged("waiting for the topic")
			must(t, r.fake.CreateTopic("t", 1, nil))
			r.produce(r.client(), 0, "first")
			r.expect(s, "first")
			s.Settle(1)
			r.growTopic(2)
			r.produce(r.client(), 1, "second")
			r.expect(s, "second")
		})
	}
}

func TestPartitionsAddedDuringACrashAreSeen(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	crash(r.open(bridge.Subscription{}))
	r.growTopic(2)
	r.produce(r.client(), 1, "new")
	r.expect(r.open(bridge.Subscription{}), "new")
}

func TestSourceFollowsLeadersAndTheCoordinator(t *testing.T) {
	r := newRig(t, kfake.NumBrokers(3), kfake.SeedTopics(1, "t"))
	r.options.MetadataInterval = time.Hour
	c, s := r.client(), r.open(bridge.Subscription{})
	for i, value := range numbers(0, 4, 1) {
		must(t, r.fake.MoveTopicPartition("t", 0, int32(i%3)))
		r.fake.RehashCoordinators()
		r.produce(c, 0, value)
		r.expect(s, value)
		s.Settle(1)
		r.eventually("the commit", func() bool { return r.committed(0) == int64(i+1) })
	}
}

func TestBusyPartitionStarvesNoOther(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(2, "t"))
	c := r.client(kgo.ProducerBatchMaxBytes(200 << 10))
	r.produce(c, 0, numbers(0, 4000, 1000)...)
	r.produce(c, 1, strings.Repeat("x", 150<<10)) // too large to come second in any response
	s := r.open(bridge.Subscription{WindowBytes: 64 << 10})
	for seen := 0; seen < 1000; {
		for _, m := range r.receive(s, 1) {
			if seen++; m.Partition == 1 {
				return
			}
		}
	}
	t.Error("partition 1 is still waiting")
}

func TestFetchSizeFollowsTheBacklogTheDistanceAndTheShare(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	r.nearTime = 500 * time.Millisecond // a busy machine may never answer within the usual one
	var asked, delay, share atomic.Int64
	var offset int64
	var busy atomic.Bool
	r.fake.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.KeepControl()
		fetch := request.(*kmsg.FetchRequest)
		asked.Store(int64(fetch.MaxBytes))
		time.Sleep(time.Duration(delay.Load()))
		response := fetch.ResponseKind().(*kmsg.FetchResponse)
		if busy.Load() && len(fetch.Topics) > 0 {
			part := kmsg.NewFetchResponseTopicPartition()
			part.RecordBatches = batchOf(t, uncompressed, offset, strings.Repeat("x", int(fetch.MaxBytes)/3))
			response.Topics = []kmsg.FetchResponseTopic{{Topic: "t", TopicID: fetch.Topics[0].TopicID, Partitions: []kmsg.FetchResponseTopicPartition{part}}}
			offset++
		}
		return response, nil, true
	})
	s := r.open(bridge.Subscription{Share: &share, Temporary: true})
	asks := func(what string, size int64) {
		t.Helper()
		r.eventually(what, func() bool {
			if busy.Load() {
				s.Settle(len(r.receive(s, 1)))
			}
			return asked.Load() == size
		})
	}
	asks("the least fetch while nothing comes", minFetchBytes)
	busy.Store(true)
	asks("a small fetch from a near broker", nearFetchBytes)
	delay.Store(int64(r.nearTime))
	asks("a full fetch from a distant one", fetchBytes)
	share.Store(200 << 10)
	asks("a fetch of the source's share", 200<<10)
}

func TestRebalanceWaitsForUnsettledMessages(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(2, "t"))
	r.options.SessionTimeout = 3 * time.Second
	c := r.client()
	r.produce(c, 0, "old")
	r.produce(c, 1, "old")
	a := r.open(bridge.Subscription{Instance: "a"})
	r.expect(a, "old", "old")
	go func() {
		for a.(*source).member.handOut(0, nil, nil) { // until the turn ends
			time.Sleep(time.Millisecond)
		}
		time.Sleep(2 * commitInterval)
		a.Settle(2)
	}()
	b := r.open(bridge.Subscription{Instance: "b"})
	r.produce(c, 0, "new")
	r.produce(c, 1, "new")
	r.expect(a, "new")
	r.expect(b, "new")
}

func TestRebalanceGivesUpOnAStuckTarget(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	r.options.DrainTimeout = 50 * time.Millisecond
	r.produce(r.client(), 0, "0", "1")
	a := r.open(bridge.Subscription{Instance: "a"})
	r.expect(a, "0", "1")
	a.Settle(1)
	b := r.open(bridge.Subscription{Instance: "b"})
	select {
	case <-a.(bridge.Loser).Lost():
	default:
		t.Error("another replica has the partition, and the window is not lost")
	}
	if _, err := a.Receive(r.ctx); err == nil || !strings.Contains(err.Error(), "drain_timeout") {
		t.Errorf("got %v", err)
	}
	r.expect(b, "1")
}

func TestADeletedTopicsWindowOutlastsARebalance(t *testing.T) {
	for name, anew := range map[string]bool{"made anew": true, "gone": false} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, kfake.SeedTopics(1, "t"))
			r.options.DrainTimeout = time.Second
			r.produce(r.client(), 0, "0", "1")
			a := r.open(bridge.Subscription{Instance: "a"})
			r.expect(a, "0", "1")
			r.fake.ControlKey(int16(kmsg.Heartbeat), func(request kmsg.Request) (kmsg.Response, error, bool) {
				response := request.ResponseKind().(*kmsg.HeartbeatResponse)
				response.ErrorCode = kerr.RebalanceInProgress.Code
				return response, nil, true
			})
			r.eventually("the turn to end", func() bool { return !a.(*source).member.handOut(0, nil, nil) })
			if must(t, r.fake.DeleteTopic("t")); anew {
				must(t, r.fake.CreateTopic("t", 1, nil))
			}
			r.logged("messages=2")
			select {
			case <-a.(bridge.Loser).Lost():
				t.Error("the last copies are given up")
			default:
			}
		})
	}
}

func TestGroupIsSharedWithAnotherClient(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(2, "t"))
	s := r.open(bridge.Subscription{})
	other := r.client(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.Balancers(kgo.RangeBalancer()))
	_, err := r.fake.WaitGroupStable(r.ctx, "g", 2)
	must(t, err)
	c := r.client()
	r.produce(c, 0, "0")
	r.produce(c, 1, "1")
	got := append(values(other.PollFetches(r.ctx).Records()), string(r.receive(s, 1)[0].Body.Data))
	same(t, slices.Sorted(slices.Values(got)), []string{"0", "1"})
}

func TestReplacedMemberStopsAndLeavesItsSuccessorAlone(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	first := r.open(bridge.Subscription{})
	second := r.open(bridge.Subscription{})
	if _, err := first.Receive(r.ctx); err == nil || !strings.Contains(err.Error(), "its own instance") {
		t.Errorf("got %v", err)
	}
	must(t, first.Close(r.ctx))
	r.produce(r.client(), 0, "a")
	r.expect(second, "a")
}

func TestDamagedBatchHoldsOnlyItsPartition(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(2, "t"))
	r.produce(r.client(), 1, "other")
	damaged := batchOf(t, uncompressed, 1, "bad")
	damaged[len(damaged)-2] ^= 1
	var once atomic.Bool
	r.fake.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		response, part := request.ResponseKind().(*kmsg.FetchResponse), kmsg.NewFetchResponseTopicPartition()
		part.RecordBatches = slices.Concat(batchOf(t, uncompressed, 0, "good"), damaged, batchOf(t, uncompressed, 2, "later"))
		response.Topics = []kmsg.FetchResponseTopic{{Topic: "t", Partitions: []kmsg.FetchResponseTopicPartition{part}}}
		return response, nil, !once.Swap(true)
	})
	s := r.open(bridge.Subscription{})
	r.expect(s, "good", "other")
	r.logged(`partition=0 offset=1 error="the batch fails its CRC check"`)
	s.Settle(2)
	if must(t, s.Close(r.ctx)); r.committed(0) != 1 {
		t.Errorf("committed %d", r.committed(0))
	}
}

func TestSourceReportsRefusals(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.GroupAuthorizationFailed})
	if _, err := r.endpoint().OpenSource(r.ctx, bridge.Subscription{Address: "t", ID: "g"}); err == nil || !strings.Contains(err.Error(), "group g") {
		t.Errorf("got %v", err)
	}
	r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.TopicAuthorizationFailed})
	if _, err := r.open(bridge.Subscription{}).Receive(r.ctx); err == nil || !strings.Contains(err.Error(), "TOPIC_AUTHORIZATION_FAILED") {
		t.Errorf("got %v", err)
	}
}

// The fake cluster loses no records, so the test plays a leader of epoch 1 that has only the first of three.
func TestOffsetsUsedAgainAreNeitherSkippedNorRepeats(t *testing.T) {
	for name, restart := range map[string]bool{"while reading": false, "after a restart": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, kfake.SeedTopics(1, "t"))
			r.produce(r.client(), 0, "kept", "lost", "lost")
			s := r.open(bridge.Subscription{ExactlyOnce: true})
			last := r.receive(s, 3)[2].Position
			if s.Settle(3); restart {
				must(t, s.Close(r.ctx))
			}
			fresh := batchOf(t, uncompressed, 1, "a", "b", "c")
			binary.BigEndian.PutUint32(fresh[leaderEpochAt:], 1)
			r.fake.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
				r.fake.KeepControl()
				topic, part := request.(*kmsg.FetchRequest).Topics[0], kmsg.NewFetchResponseTopicPartition()
				switch asked := topic.Partitions[0]; {
				case asked.LastFetchedEpoch == 0 && asked.FetchOffset > 1:
					part.DivergingEpoch.Epoch, part.DivergingEpoch.EndOffset = 0, 1
				case asked.FetchOffset < 4:
					part.RecordBatches = fresh
				}
				response := request.ResponseKind().(*kmsg.FetchResponse)
				response.Topics = []kmsg.FetchResponseTopic{{TopicID: topic.TopicID, Partitions: []kmsg.FetchResponseTopicPartition{part}}}
				return response, nil, true
			})
			if restart {
				s = r.open(bridge.Subscription{ExactlyOnce: true})
			}
			first := r.receive(s, 1)[0]
			if string(first.Body.Data) != "a" || first.Position.Stream != last.Stream || first.Position.Seq <= last.Seq {
				t.Fatalf("%q at %v follows %v", first.Body.Data, first.Position, last)
			}
			r.logged("offset=3 back_to=1")
			s.Settle(1)
			r.eventually("the commit to go back", func() bool { return r.committed(0) == 2 })
		})
	}
}
