package kafka

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossmq/crossmq/bridge"
)

// twoToABatch is a width of which a batch holds two messages, in a Send of up to twelve.
const twoToABatch = 200_000

// severed is a sink's connection that lets so many requests through, unanswered, and then so many answers.
type severed struct {
	net.Conn
	requests, answers int
	unsent, unread    []byte
	writes, resetAt   int // from write resetAt on they fail, unless that is 0
}

func (c *severed) Write(p []byte) (int, error) {
	if c.writes++; c.resetAt > 0 && c.writes >= c.resetAt {
		_, _ = c.Read(nil) // the broker gets the earlier requests
		return 0, &net.OpError{Op: "write", Err: syscall.ECONNRESET}
	}
	c.unsent = append(c.unsent, p...)
	return len(p), nil
}

func (c *severed) Read(p []byte) (int, error) {
	for ; c.requests > 0 && len(c.unsent) > 0; c.requests-- {
		size := 4 + binary.BigEndian.Uint32(c.unsent)
		answer := make([]byte, 4)
		if _, err := c.Conn.Write(c.unsent[:size]); err != nil {
			return 0, err
		}
		if _, err := io.ReadFull(c.Conn, answer); err != nil {
			return 0, err
		}
		answer = append(answer, make([]byte, binary.BigEndian.Uint32(answer))...)
		if _, err := io.ReadFull(c.Conn, answer[4:]); err != nil {
			return 0, err
		}
		if c.unsent, c.answers = c.unsent[size:], c.answers-1; c.answers >= 0 {
			c.unread = append(c.unread, answer...)
		}
	}
	if len(c.unread) == 0 {
		return 0, io.EOF
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// steadySink returns a sink that has written message 0 to topic t, and whose next connection is severed.
func (r *rig) steadySink(requests, answers int) (bridge.Sink, *severed) {
	r.options.MetadataInterval = time.Hour
	s := r.sink()
	r.send(s, "t", bodies(numbers(0, 1, twoToABatch)...)...)
	l := s.(*sink).cluster.link(r.peer.Hosts[0])
	c := &severed{Conn: l.conn, requests: requests, answers: answers}
	l.conn = c
	l.reader.Reset(c)
	return s, c
}

func shortened(texts []string) (short []string) {
	for _, text := range texts {
		short = append(short, fmt.Sprintf("%d:%s", len(text), strings.TrimLeft(text, "0")))
	}
	return short
}

func TestBatchesInFlightKeepOrderWhereverTheConnectionIsLost(t *testing.T) {
	const inFlight = maxBehind + 1
	for requests := range inFlight + 1 {
		for answers := range requests + 1 {
			t.Run(fmt.Sprintf("%d written, %d answered", requests, answers), func(t *testing.T) {
				r := newRig(t, kfake.SeedTopics(1, "t"))
				s, c := r.steadySink(requests, answers)
				want := numbers(0, 2*inFlight+2, twoToABatch)
				r.send(s, "t", bodies(want[1:]...)...)
				if c.requests > 0 {
					t.Errorf("only %d requests were written before an answer was awaited", requests-c.requests)
				}
				same(t, shortened(values(r.stored("t"))), shortened(want))
			})
		}
	}
}

// A broker that has restarted recognizes only its last batch, so one that it answered must not go again.
func TestAnswersCountThoughALaterRequestCouldNotBeWritten(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	s, c := r.steadySink(2, 1)
	c.resetAt = 3
	var firsts atomic.Int32
	r.fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.KeepControl()
		if batch(request.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records).int32(sequenceAt) == 1 {
			firsts.Add(1)
		}
		return nil, nil, false
	})
	want := numbers(1, 400, worthLending-1) // so that a request is one write
	r.send(s, "t", bodies(want...)...)
	if c.writes < c.resetAt || firsts.Load() != 1 {
		t.Errorf("%d writes, and the batch that was answered went %d times", c.writes, firsts.Load())
	}
	same(t, shortened(values(r.stored("t")))[1:], shortened(want))
}

func TestBatchesInFlightKeepOrderThroughRefusals(t *testing.T) {
	codes := []*kerr.Error{kerr.NotLeaderForPartition, kerr.UnknownTopicOrPartition, kerr.NotEnoughReplicas, kerr.MessageTooLarge, kerr.CorruptMessage}
	for seed := range uint64(10) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r, random := newRig(t, kfake.SeedTopics(1, "t")), rand.New(rand.NewPCG(seed, 0))
			s, want := r.sink(), numbers(0, 401, 15_000)
			r.send(s, "t", bodies(want[0])...)
			var mu sync.Mutex
			refused := []int{random.IntN(3), 3 + random.IntN(6)}
			r.fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
				mu.Lock()
				defer mu.Unlock()
				r.fake.KeepControl()
				if refused[0], refused[1] = refused[0]-1, refused[1]-1; !slices.Contains(refused, -1) {
					return nil, nil, false
				}
				return refusing(request, codes[seed%5]), nil, true
			})
			for rest := want[1:]; len(rest) > 0; {
				batch := outbound("t", bodies(rest...)...)
				must(t, s.Send(r.ctx, batch))
				waiting := strings.TrimLeft(statuses(batch), "A")
				if strings.Trim(waiting, "R") != "" {
					t.Fatalf("got %s", statuses(batch))
				}
				rest = rest[len(rest)-len(waiting):]
			}
			same(t, shortened(values(r.stored("t"))), shortened(want))
		})
	}
}

func refusing(request kmsg.Request, code *kerr.Error) kmsg.Response {
	response := request.ResponseKind().(*kmsg.ProduceResponse)
	response.Topics = []kmsg.ProduceResponseTopic{{Topic: "t", Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: code.Code}}}}
	return response
}

// Its sequences could otherwise go to other records, and the broker would take those for repeats.
func TestUnansweredBatchBehindARefusedOneEndsTheProducer(t *testing.T) {
	for code, want := range map[*kerr.Error]string{kerr.InvalidRecord: "RR??", kerr.NotEnoughReplicas: "????", kerr.TopicAuthorizationFailed: "????"} {
		t.Run(code.Message, func(t *testing.T) {
			r := newRig(t, kfake.SeedTopics(1, "t"))
			r.options.Timeout = 200 * time.Millisecond
			s, _ := r.steadySink(1, 1)
			r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: code, Count: -1})
			batch := outbound("t", bodies(numbers(1, 5, twoToABatch)...)...)
			if err := s.Send(r.ctx, batch); err == nil || statuses(batch) != want {
				t.Errorf("got %s, %v; want %s", statuses(batch), err, want)
			}
		})
	}
}

func TestNothingFollowsAFirstBatch(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	r.fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		return refusing(request, kerr.NotLeaderForPartition), nil, true
	})
	want := numbers(0, 6, twoToABatch)
	r.send(r.sink(), "t", bodies(want...)...)
	same(t, shortened(values(r.stored("t"))), shortened(want))
}

// The next record would take its sequence, and the broker would accept that as a repeat without writing it.
func TestRefusalOfABatchThatMayHaveBeenWrittenEndsTheProducer(t *testing.T) {
	for _, code := range []*kerr.Error{kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTimestamp, kerr.InvalidTopicException} {
		for _, want := range []string{"?", "??"} {
			t.Run(code.Message+want, func(t *testing.T) {
				r := newRig(t, kfake.SeedTopics(1, "t"))
				s, _ := r.steadySink(1, 0)
				var tries atomic.Int32
				r.fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
					return refusing(request, code), nil, tries.Add(1) == 2
				})
				batch := outbound("t", bodies(numbers(1, 1+len(want), 1)...)...)
				if err := s.Send(r.ctx, batch); !errors.Is(err, code) || statuses(batch) != want {
					t.Errorf("got %s, %v", statuses(batch), err)
				}
			})
		}
	}
}

func TestAMissingTopicLeavesABatchInDoubt(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	answers := []*kerr.Error{kerr.UnknownTopicOrPartition, kerr.InvalidRecord}
	var tries atomic.Int32
	r.fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.KeepControl()
		return refusing(request, answers[min(tries.Add(1)-1, 1)]), nil, true
	})
	batch := outbound("t", bodies("a")...)
	if err := r.sink().Send(r.ctx, batch); !errors.Is(err, kerr.InvalidRecord) || statuses(batch) != "?" {
		t.Errorf("got %s, %v", statuses(batch), err)
	}
}

// With less, its first try would time out too, and the resend end it again.
func TestTheNextProducerAllowsABrokerTheTimeThatTheLastLearned(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	e := r.endpoint().(*endpoint)
	last := e.newCluster("a")
	last.link("broker").slow = map[uint16]time.Duration{uint16(kmsg.Produce): time.Minute}
	last.close()
	for id, want := range map[string]time.Duration{"a": time.Minute, "b": 0} {
		if got := e.newCluster(id).link("broker").slow[uint16(kmsg.Produce)]; got != want {
			t.Errorf("client %s allows %s", id, got)
		}
	}
}

func TestAProducerThatWasSlowSendsLessAtOnceAndLeavesNoGap(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	s := r.sink()
	s.(*sink).stride.learn(4, time.Minute, time.Minute)
	r.fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		second := batch(request.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records).int32(sequenceAt) > 0
		return refusing(request, kerr.NotEnoughReplicas), nil, second
	})
	messages := outbound("t", bodies(numbers(0, 6, 1)...)...)
	if err := s.Send(r.ctx, messages); err != nil || statuses(messages) != "ARRRRR" {
		t.Errorf("got %s, %v", statuses(messages), err)
	}
	if n := s.(*sink).stride.of(5); n != 5 {
		t.Errorf("after a refusal, %d messages are tried and the rest wait behind them", n)
	}
}
