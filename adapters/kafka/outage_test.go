package kafka

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/segmentio/kafka-go/protocol/apiversions"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossmq/crossmq/bridge"
)

// network lies between the fake brokers and their clients.
type network struct {
	mu     sync.Mutex
	cables []*cable
	down   atomic.Bool // new connections are silent too
}

// cable is a broker's end of a connection, which can go silent without being closed.
type cable struct {
	net.Conn
	dead atomic.Bool
}

func (w *cable) Read(p []byte) (int, error) {
	for {
		if n, err := w.Conn.Read(p); err != nil || !w.dead.Load() {
			return n, err
		}
	}
}

func (w *cable) Write(p []byte) (int, error) {
	if w.dead.Load() {
		return len(p), nil
	}
	return w.Conn.Write(p)
}

type cabling struct {
	net.Listener
	*network
}

func (l cabling) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	w := &cable{Conn: conn}
	w.dead.Store(l.down.Load())
	l.cables = append(l.cables, w)
	return w, nil
}

// each visits the connections made so far.
func (n *network) each(visit func(*cable)) (count int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, w := range n.cables {
		visit(w)
	}
	return len(n.cables)
}

func (n *network) silence()   { n.each(func(w *cable) { w.dead.Store(true) }) }
func (n *network) hangUp()    { n.each(func(w *cable) { _ = w.Close() }) }
func (n *network) dials() int { return n.each(func(*cable) {}) }

// newOutageRig has timeouts that outlast the test, so that none of them can be what recovers.
func newOutageRig(t *testing.T, options ...kfake.Opt) (*rig, *network) {
	n := &network{}
	r := newRig(t, append(options, kfake.ListenFn(func(kind, address string) (net.Listener, error) {
		l, err := net.Listen(kind, address)
		return cabling{l, n}, err
	}))...)
	r.options.IdleTimeout, r.options.Timeout, r.options.SessionTimeout = time.Second, time.Minute, time.Minute
	return r, n
}

// moveCoordinator gives group g another.
func (r *rig) moveCoordinator() {
	for before := r.fake.CoordinatorFor("g"); r.fake.CoordinatorFor("g") == before; {
		r.fake.RehashCoordinators()
	}
}

func TestHalfOpenConnectionsAreReplaced(t *testing.T) {
	r, n := newOutageRig(t, kfake.NumBrokers(3), kfake.SeedTopics(6, "t"))
	sink, source := r.sink(), r.open(bridge.Subscription{})
	messages := bodies(numbers(0, 6, 1)...)
	for i := range messages {
		messages[i].Partition = int32(i)
	}
	for round := range int64(2) {
		r.send(sink, "t", messages...)
		source.Settle(len(r.receive(source, 6)))
		for partition := range int32(6) {
			r.eventually("the commit", func() bool { return r.committed(partition) == round+1 })
		}
		n.silence()
	}
}

func TestSlowBrokerIsWaitedFor(t *testing.T) {
	r, _ := newOutageRig(t, kfake.SeedTopics(1, "t"))
	s := r.sink()
	r.fake.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.SleepControl(func() { time.Sleep(r.options.IdleTimeout * 3 / 2) })
		return nil, nil, false
	})
	r.send(s, "t", bodies("a")...)
	r.send(s, "t", bodies("b")...)
	same(t, values(r.stored("t")), []string{"a", "b"})
}

func TestThrottledConnectionIsKept(t *testing.T) {
	r, n := newOutageRig(t, kfake.SeedTopics(1, "t"))
	s, throttle := r.sink(), 2*r.options.IdleTimeout
	var mutedUntil time.Time
	r.fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.KeepControl()
		response := request.ResponseKind().(*kmsg.ProduceResponse)
		response.ThrottleMillis, response.Topics = int32(throttle.Milliseconds()), []kmsg.ProduceResponseTopic{{Topic: "t", Partitions: make([]kmsg.ProduceResponseTopicPartition, 1)}}
		time.Sleep(time.Until(mutedUntil))
		mutedUntil = time.Now().Add(throttle)
		return response, nil, true
	})
	r.send(s, "t", bodies("a")...)
	before := n.dials()
	if r.send(s, "t", bodies("b")...); n.dials() != before {
		t.Error("the producer connected again, which evades the quota")
	}
}

func TestJoinWhoseAnswerIsLostIsRepeated(t *testing.T) {
	for _, key := range []kmsg.Key{kmsg.JoinGroup, kmsg.SyncGroup} {
		for name, join := range map[string]func(*rig){
			"source":   func(r *rig) { r.open(bridge.Subscription{}) },
			"election": func(r *rig) { r.leads(r.stand("a")) },
		} {
			t.Run(name+key.Name(), func(t *testing.T) {
				r, n := newOutageRig(t, kfake.SeedTopics(1, "t"))
				r.fake.ControlKey(int16(key), func(kmsg.Request) (kmsg.Response, error, bool) {
					r.fake.DropControl()
					n.silence()
					return nil, nil, false
				})
				join(r)
			})
		}
	}
}

func TestLeaderFollowsTheCoordinator(t *testing.T) {
	r, _ := newOutageRig(t, kfake.NumBrokers(3))
	office := r.leads(r.stand("z"))
	for _, instance := range []string{"a", "b", "c"} {
		r.moveCoordinator()
		r.fake.ControlKey(int16(kmsg.SyncGroup), func(kmsg.Request) (kmsg.Response, error, bool) {
			r.fake.DropControl()
			r.fake.SleepControl(r.moveCoordinator) // in the middle of the election
			return nil, nil, false
		})
		r.follows(r.stand(instance), "z")
	}
	must(t, context.Cause(office.Held()))
}

func TestResignationReachesTheCoordinator(t *testing.T) {
	for name, change := range map[string]func(*rig, *network){
		"that has moved":                     func(r *rig, _ *network) { r.moveCoordinator() },
		"that has closed an idle connection": func(_ *rig, n *network) { n.hangUp() },
	} {
		t.Run(name, func(t *testing.T) {
			r, n := newOutageRig(t, kfake.NumBrokers(3))
			office, standby := r.leads(r.stand("z")), r.stand("a")
			r.follows(standby, "z")
			r.eventually("the leader's assignment", func() bool { return office.(*election).round.Load().settled })
			change(r, n)
			office.Resign(r.ctx)
			r.leads(standby)
		})
	}
}

func TestLeaderThatCouldNotResignDoesNotWaitForItself(t *testing.T) {
	r, _ := newOutageRig(t)
	elector, candidacy := r.endpoint().(bridge.Elector), bridge.Candidacy{ID: "g", Follow: func(string) {}}
	for range 2 {
		office, err := elector.Elect(r.ctx, candidacy)
		must(t, err)
		late, cancel := context.WithCancel(r.ctx)
		cancel()
		office.Resign(late)
	}
}

func TestSilentFirstBrokerDoesNotUnseatEveryLeader(t *testing.T) {
	r := newRig(t)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = silent.Close() }()
	r.peer.Hosts = slices.Insert(slices.Clone(r.peer.Hosts), 0, silent.Addr().String())
	r.options.SessionTimeout = 3 * time.Second
	select {
	case <-r.leads(r.stand("a")).Held().Done():
		t.Error("the lead was lost")
	case <-time.After(r.options.SessionTimeout):
	}
}

func TestBarredCandidateIsToldSo(t *testing.T) {
	r := newRig(t)
	r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.FindCoordinator}, Err: kerr.GroupAuthorizationFailed})
	if _, err := r.endpoint().(bridge.Elector).Elect(r.ctx, bridge.Candidacy{ID: "g"}); !errors.Is(err, bridge.ErrBarred) {
		t.Errorf("got %v", err)
	}
}

func (r *rig) troubled(s bridge.Source, want string) {
	r.Helper()
	r.eventually("the trouble to be "+want, func() bool {
		_, cause := s.(bridge.Retrier).Trouble()
		return cause == nil && want == "gone" || cause != nil && strings.Contains(cause.Error(), want)
	})
}

func TestSourceShowsWhatItRidesOut(t *testing.T) {
	r, n := newOutageRig(t, kfake.SeedTopics(1, "t"))
	s := r.open(bridge.Subscription{})
	n.down.Store(true)
	n.silence()
	r.troubled(s, "it does not answer")
	n.down.Store(false)
	r.troubled(s, "gone")
	for key, want := range map[kmsg.Key]string{kmsg.Fetch: "topic t, partition 0: ", kmsg.Heartbeat: "group g: "} {
		fault := r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Err: kerr.RequestTimedOut, Count: -1})
		r.troubled(s, want)
		fault.Remove()
		r.troubled(s, "gone")
	}
}

// A leader that was replaced without knowing it finds the offset beyond its log.
func TestDeposedLeaderDoesNotRewindThePartition(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	c, s := r.client(), r.open(bridge.Subscription{})
	r.produce(c, 0, "old")
	r.expect(s, "old")
	behind := r.fake.Fault(
		kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Err: kerr.UnknownLeaderEpoch, Count: -1, When: func(request kmsg.Request) bool {
			return request.(*kmsg.ListOffsetsRequest).Topics[0].Partitions[0].CurrentLeaderEpoch >= 0
		}},
		kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.OffsetOutOfRange, Count: -1},
	)
	r.troubled(s, "older epoch")
	behind.Remove()
	r.produce(c, 0, "new")
	r.expect(s, "new")
}

func TestAnAnswerThatWaitedUnreadIsNoSignOfLife(t *testing.T) {
	r, _ := newOutageRig(t, kfake.NumBrokers(2), kfake.SeedTopics(1, "t"))
	c := r.sink().(*sink).cluster
	answered, silent := c.link(r.fake.ListenAddrs()[0]), c.link(r.fake.ListenAddrs()[1])
	if err := errors.Join(answered.connect(t.Context()), answered.ask(t.Context(), &apiversions.Request{})); err != nil {
		t.Fatal(err)
	}
	time.Sleep(r.options.IdleTimeout)
	_ = silent.fail(os.ErrDeadlineExceeded)
	if _, err := answered.read(t.Context(), maxAnswer, 0); err != nil {
		t.Fatal(err)
	}
	if answered.usable() {
		t.Error("a connection from before the outage is used again")
	}
}

func TestOneSlowAnswerDoesNotHideADeadConnection(t *testing.T) {
	r, n := newOutageRig(t, kfake.SeedTopics(1, "t"))
	r.options.MetadataInterval = time.Minute // or another kind of request finds the connection dead
	s := r.sink()
	r.fake.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.DropControl()
		r.fake.SleepControl(func() { time.Sleep(r.options.IdleTimeout * 2 / 3) })
		return nil, nil, false
	})
	r.send(s, "t", bodies("a")...)
	n.silence()
	r.send(s, "t", bodies("b")...)
	same(t, values(r.stored("t")), []string{"a", "b"})
}
