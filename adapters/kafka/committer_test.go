package kafka

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

type onceSink struct {
	*rig
	*committer
}

func (r *rig) once(id, instance string) onceSink {
	r.Helper()
	s, err := r.endpoint().OpenSink(r.ctx, bridge.Publication{ID: id, Instance: instance, ExactlyOnce: true})
	must(r, err)
	r.Cleanup(func() { must(r, s.Close(r.ctx)) })
	return onceSink{r, s.(*committer)}
}

func (s onceSink) resumes(stream string, want uint64) {
	s.Helper()
	if got, err := s.Resume(s.ctx, stream); err != nil || got != want {
		s.Fatalf("stream %q resumes at %d, %v; want %d", stream, got, err, want)
	}
}

// marked makes a message for topic t of each word. A word such as a7 has the mark 7 of stream a.
func marked(words string) []bridge.Outbound {
	batch := outbound("t", bodies(strings.Fields(words)...)...)
	for i, word := range strings.Fields(words) {
		if seq, err := strconv.ParseUint(word[1:], 10, 64); err == nil {
			batch[i].Mark = message.Position{Stream: word[:1], Seq: seq}
		}
	}
	return batch
}

// sends wants the statuses, followed by ! if the Send fails.
func (s onceSink) sends(batch []bridge.Outbound, want string) {
	s.Helper()
	err := s.Send(s.ctx, batch)
	got := statuses(batch)
	if err != nil {
		got += "!"
	}
	if got != want {
		s.Fatalf("got %s, %v; want %s", got, err, want)
	}
}

// holds has franz-go read the committed records of t, which has one partition.
func (r *rig) holds(want string) {
	r.Helper()
	c := r.client(kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	r.produce(c, 0, "end")
	var got []string
	for len(got) == 0 || got[len(got)-1] != "end" {
		fetches := c.PollFetches(r.ctx)
		must(r, fetches.Err())
		got = append(got, values(fetches.Records())...)
	}
	same(r, got[:len(got)-1], strings.Fields(want))
}

func TestMarksAreCommittedWithTheirMessages(t *testing.T) {
	r := newRig(t, kfake.NumBrokers(3), kfake.SeedTopics(1, "t"))
	old := r.once("p", "")
	commits := r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.EndTxn}, Observe: true, Count: -1})
	old.resumes("a", 0)
	old.sends(marked("a1 b5 plain a3 b6"), "AAAAA")
	if commits.Hits() != 1 {
		t.Errorf("%d transactions", commits.Hits())
	}
	old.resumes("a", 3)
	r.once("other", "").resumes("a", 0)
	next := r.once("p", "")
	next.resumes("a", 3)
	next.resumes("b", 6)
	old.sends(marked("a4"), "R!")
	next.sends(marked("a4"), "A")
	r.holds("a1 b5 plain a3 b6 a4")
}

func TestThousandsOfStreamsOfAnyName(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	batch := outbound("t", bodies(numbers(0, 5000, 1)...)...)
	for i := range batch {
		batch[i].Mark = message.Position{Stream: fmt.Sprintf("\x00\xff é/%0300d", i), Seq: 1<<63 + uint64(i)}
	}
	r.once("p", "").sends(batch, strings.Repeat("A", len(batch)))
	next := r.once("p", "")
	for _, o := range batch {
		next.resumes(o.Mark.Stream, o.Mark.Seq)
	}
}

func TestNothingIsAcceptedAfterAFailure(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t", "denied", "deleted"))
	r.options.MetadataInterval = time.Hour
	r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: "t", Err: kerr.InvalidRecord, Count: -1, When: func(request kmsg.Request) bool {
		return strings.Contains(string(request.AppendTo(nil)), "invalid")
	}})
	r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: "denied", Err: kerr.TopicAuthorizationFailed, Count: -1})
	s := r.once("p", "")
	s.sends(marked("a1 a2 invalid a4 invalid a6"), "AAXRRR")
	s.sends(marked("invalid a4"), "XR")
	s.sends(outbound("deleted", bodies("x")...), "A")
	must(t, r.fake.DeleteTopic("deleted"))
	for i, c := range [][2]string{{"denied", "ARR"}, {"deleted", "ARR"}, {"missing", "ARR"}, {"no/topic", "AXR"}, {r.options.MarksTopic, "AXR"}} {
		batch := marked(fmt.Sprintf("a%d a98 a99", 10+i))
		batch[1].Address = c[0]
		if s.sends(batch, c[1]); !strings.Contains(batch[1].Outcome.Cause.Error(), c[0]) {
			t.Errorf("%s: %v", c[0], batch[1].Outcome.Cause)
		}
	}
	r.once("p", "").resumes("a", 14)
	r.holds("a1 a2 a10 a11 a12 a13 a14")
}

func TestDoubtIsResolvedByTheNextWriter(t *testing.T) {
	r := newRig(t, kfake.NumBrokers(3), kfake.SeedTopics(1, "t"))
	s := r.once("p", "")
	r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.RequestTimedOut, Count: 2})
	r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.AddPartitionsToTxn}, Err: kerr.ConcurrentTransactions, Count: 3})
	r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.NotCoordinator})
	s.sends(marked("a1"), "A")
	r.fake.ControlKey(int16(kmsg.EndTxn), func(kmsg.Request) (kmsg.Response, error, bool) { return nil, errors.New("hang up"), true })
	s.sends(marked("a2"), "?!")

	// The open transaction does not hide the later marks of others.
	r.once("other", "").sends(marked("b7"), "A")
	r.once("other", "").resumes("b", 7)
	s = r.once("p", "")
	s.resumes("a", 1)
	s.sends(marked("a2"), "A")
	r.holds("a1 b7 a2")
}

func TestReplicasFenceOneStreamAtATime(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	x, y := r.once("p", "x"), r.once("p", "y")
	x.resumes("a", 0)
	x.resumes("b", 0)
	x.sends(marked("plain a1 b1 a2"), "AAAA")
	y.resumes("b", 1)
	y.sends(marked("b2"), "A")
	x.sends(marked("a3"), "A")
	x.sends(marked("a4 b2 a5"), "ARR!")
	x = r.once("p", "x")
	x.resumes("a", 4)
	x.sends(marked("a5"), "A")
	y.sends(marked("b3"), "A")
	y.sends(marked("alone"), "A")
	r.holds("plain a1 b1 a2 b2 a3 a4 a5 b3 alone")
}

func TestInterleavedPartitionsTakeOneTransactionEach(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	x := r.once("p", "x")
	fromKafka := func(words string) []bridge.Outbound {
		batch := marked(words)
		for i := range batch {
			batch[i].Mark.Stream = streamPrefix + batch[i].Mark.Stream
		}
		return batch
	}
	x.resumes(streamPrefix+"a", 0)
	x.resumes(streamPrefix+"b", 0)
	x.sends(fromKafka("a1 b1 a2 b2 a3 b3"), "AAAAAA")
	if markers := r.fake.PartitionInfo("t", 0).HighWatermark - 6; markers != 2 {
		t.Errorf("%d transactions", markers)
	}
	batch := fromKafka("a4 b4 a5 b5 a6 b6")
	batch[2].Address = "no such/topic"
	x.sends(batch, "AAXARA")
	r.holds("a1 a2 a3 b1 b2 b3 a4 b4 b5 b6")
	r.once("p", "y").resumes(streamPrefix+"a", 4)
}

func TestUnfitMarksTopic(t *testing.T) {
	for want, prepare := range map[string]func(*rig){
		"must be compact": func(r *rig) {
			must(r, r.fake.CreateTopic("crossmq-marks", 1, map[string]string{"cleanup.policy": "compact,delete"}))
		},
		"must be created": func(r *rig) {
			r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.TopicAuthorizationFailed})
		},
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t)
			prepare(r)
			_, err := r.endpoint().OpenSink(r.ctx, bridge.Publication{ID: "p", ExactlyOnce: true})
			if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "crossmq-marks") {
				t.Error(err)
			}
		})
	}
}

func TestTopicMadeAnewIsANewStream(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	r.produce(r.client(), 0, "a", "b")
	s := r.open(bridge.Subscription{ExactlyOnce: true})
	old := r.receive(s, 2)[1].Position
	must(t, r.fake.DeleteTopic("t"))
	must(t, r.fake.CreateTopic("t", 1, nil))
	r.produce(r.client(), 0, "c", "d", "e")
	r.logged("messages=2")
	select {
	case <-s.(bridge.Loser).Lost():
		t.Fatal("the last copies of the old topic's messages are given up")
	case <-s.(*source).done:
		t.Fatal("the source ends before they are delivered")
	case <-time.After(3 * commitInterval):
	}
	s.Settle(2) // this offset must not count for the new topic
	if got, err := s.Receive(r.ctx); err == nil || !strings.Contains(err.Error(), "made anew") {
		t.Fatalf("got %d messages, %v", len(got), err)
	}
	must(t, s.Close(r.ctx))
	first := r.receive(r.open(bridge.Subscription{}), 3)[0]
	if old.Seq != 2 || first.Position.Seq != 1 || first.Position.Stream == old.Stream || string(first.Body.Data) != "c" {
		t.Errorf("%v, then %v", old, first.Position)
	}
}

func TestASlowTransactionShrinksTheNextEvenOnANewConnection(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	e := r.endpoint()
	var commits atomic.Int32
	r.fake.ControlKey(int16(kmsg.EndTxn), func(kmsg.Request) (kmsg.Response, error, bool) {
		commits.Add(1)
		return nil, nil, false
	})
	open := func() onceSink {
		s, err := e.OpenSink(r.ctx, bridge.Publication{ID: "p", ExactlyOnce: true})
		must(t, err)
		t.Cleanup(func() { must(t, s.Close(r.ctx)) })
		return onceSink{r, s.(*committer)}
	}
	open().stride.learn(8, time.Minute, time.Minute)
	open().sends(marked("a1 a2 a3 a4 a5 a6"), "AAAAAA")
	if commits.Load() < 2 {
		t.Errorf("%d transactions", commits.Load())
	}
	r.holds("a1 a2 a3 a4 a5 a6")
}

func TestStride(t *testing.T) {
	var s stride
	for _, c := range []struct{ messages, seconds, next int }{
		{900, 1, 1000}, {900, 29, 1000}, {900, 31, 225}, {225, 70, 56}, {56, 10, 56}, {9, 1, 56}, {56, 1, 112}, {2, 40, 1}, {1, 40, 1}, {1, 1, 2},
	} {
		if s.learn(c.messages, time.Duration(c.seconds)*time.Second, time.Minute); s.of(1000) != c.next {
			t.Errorf("%+v: got %d", c, s.of(1000))
		}
	}
}

// The marker of a commit is written after its answer, so the log may end with that of the one before.
func TestReadingTheMarksSetsNoneBack(t *testing.T) {
	s := newRig(t, kfake.SeedTopics(1, "t")).once("p", "one")
	s.resumes("a", 0)
	s.sends(marked("a5"), "A")
	s.marks.committed["a"] = 7
	s.resumes("b", 0)
	s.resumes("a", 7)
}

func TestATombstoneInATransactionForgetsAMark(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	s := r.once("p", "")
	s.sends(marked("a5"), "A")
	operator := r.client(kgo.TransactionalID("operator"))
	must(t, operator.BeginTransaction())
	must(t, operator.ProduceSync(r.ctx, &kgo.Record{Topic: r.options.MarksTopic, Key: []byte("p a")}).FirstErr())
	must(t, operator.EndTransaction(r.ctx, kgo.TryCommit))
	r.once("p", "").resumes("a", 0)
}

func TestMarksTopicMadeAnewIsReadFromItsStart(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	x := r.once("p", "x")
	x.resumes("a", 0)
	x.sends(marked("a1"), "A")
	x.sends(marked("a2"), "A")
	x.resumes("c", 0)
	must(t, r.fake.DeleteTopic(r.options.MarksTopic))
	y := r.once("p", "y")
	y.resumes("b", 0)
	y.sends(marked("b1"), "A")
	x.resumes("b", 1)
}
