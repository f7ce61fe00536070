package bridge_test

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossmq/crossmq/bridge"
)

// ballot is an endpoint that elects whoever asks first.
type ballot struct {
	bridge.Endpoint
	seat   chan struct{}
	barred bool
	depose atomic.Pointer[context.CancelCauseFunc]
}

func newBallot(name string) (*ballot, *bridge.Peer) {
	b := newBroker(name, bridge.Traits{Protocol: "kafka", Topic: true, Positions: true, Partitioned: true, Commits: true})
	votes := &ballot{Endpoint: b.Broker, seat: make(chan struct{}, 1)}
	b.peer.Endpoint = votes
	return votes, b.peer
}

type office struct {
	*ballot
	held context.Context
}

func (b *ballot) Elect(ctx context.Context, c bridge.Candidacy) (bridge.Office, error) {
	if b.barred {
		return nil, bridge.ErrBarred
	}
	if len(b.seat) > 0 {
		c.Follow("other")
	}
	select {
	case b.seat <- struct{}{}:
		held, depose := context.WithCancelCause(context.Background())
		b.depose.Store(&depose)
		return office{b, held}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (o office) Held() context.Context  { return o.held }
func (o office) Resign(context.Context) { <-o.seat }

func buildReplica(instance string, others []*bridge.Peer, routes ...bridge.Route) (*bridge.Bridge, error) {
	o := bridge.DefaultOptions()
	o.Name, o.Instance = "b", instance
	peers := map[string]*bridge.Peer{}
	for _, p := range others {
		peers[p.Name] = p
	}
	for _, r := range routes {
		peers[r.From.Name], peers[r.To[0].Name] = r.From.Peer, r.To[0].Peer
	}
	return bridge.New(o, peers, routes, quiet)
}

func runReplica(t *testing.T, instance string, others []*bridge.Peer, routes ...bridge.Route) running {
	t.Helper()
	b, err := buildReplica(instance, others, routes...)
	if err != nil {
		t.Fatal(err)
	}
	return launch(t, b)
}

func TestCheckSaysWhatReplicasDoWithARoute(t *testing.T) {
	_, kafka := newBallot("kafka")
	_, another := newBallot("another")
	log, disk := bridge.Port{Peer: kafka, Address: "log"}, newDisk()
	queue, out := queues("amqp").at("in"), queues("out").at("out")
	mqtt := newBroker("mqtt", bridge.Traits{Protocol: "mqtt", Topic: true})
	older := newBroker("older", bridge.Traits{Protocol: "mqtt", Topic: true, Headerless: true})
	far := newBroker("far", bridge.Traits{Positions: true}).at("in")
	sink := bridge.Port{Peer: kafka, Address: "out"}
	type options = bridge.RouteOptions
	for name, c := range map[string]struct {
		from, to bridge.Port
		set      options
		noKafka  bool
		want     string
	}{
		"queue":                  {from: queue, to: out, want: "(shared)\nroute r: replicas share amqp:in message by message"},
		"partitions":             {from: log, to: sink, set: options{Order: bridge.Strict, Delivery: bridge.ExactlyOnce}, want: "(shared by partition"},
		"mqtt":                   {from: mqtt.at("t"), to: out, want: "(each replica gets every message)\nroute r: each replica gets every message of mqtt:t"},
		"mqtt, strict":           {from: mqtt.at("t"), to: out, set: options{Order: bridge.Strict}, want: "(each replica gets every message)"},
		"mqtt, shared":           {from: mqtt.at("t"), to: out, set: options{Replicas: bridge.Share}, want: "no stored retained messages"},
		"mqtt group, strict":     {from: mqtt.at("$share/g/t"), to: out, set: options{Order: bridge.Strict}, want: "it is shared, though order: strict"},
		"mqtt 3.1.1, shared":     {from: older.at("t"), to: out, set: options{Replicas: bridge.Share}, want: "it is shared, though an MQTT 3.1.1"},
		"replies from a log":     {from: log, to: out, set: options{Replies: "answers"}, want: "it is shared, though replies does not"},
		"mqtt 3.1.1":             {from: older.at("t"), to: out, want: "(each replica gets every message)"},
		"mqtt 3.1.1 in a group":  {from: older.at("$share/g/t"), to: out, want: "(shared)"},
		"stored":                 {from: log, to: out, set: options{Store: bridge.Yes}, want: "waits on its own disk"},
		"strict":                 {from: queue, to: sink, set: options{Order: bridge.Strict}, want: "elected through kafka, since order: strict"},
		"strict, shared":         {from: queue, to: out, set: options{Order: bridge.Strict, Replicas: bridge.Share}, want: "it is shared, though order: strict"},
		"strict, stored":         {from: log, to: out, set: options{Order: bridge.Strict, Store: bridge.Yes}, want: "it is shared, though order: strict needs what is stored"},
		"no Kafka":               {from: queue, to: out, set: options{Order: bridge.ByKey}, noKafka: true, want: "There is no Kafka endpoint"},
		"positions":              {from: far, to: sink, set: options{Delivery: bridge.ExactlyOnce}, want: "elected through kafka, since exactly_once"},
		"positions, shared":      {from: far, to: sink, set: options{Delivery: bridge.ExactlyOnce, Replicas: bridge.Share}, want: "so it cannot be shared"},
		"ids":                    {from: queue, to: sink, set: options{Delivery: bridge.ExactlyOnce}, want: "change of leader: name one instance in only_on"},
		"ids, elected":           {from: queue, to: sink, set: options{Delivery: bridge.ExactlyOnce, Replicas: bridge.One}, want: "does not hold across a change of leader"},
		"ids, pinned":            {from: queue, to: sink, set: options{Delivery: bridge.ExactlyOnce, OnlyOn: "z"}, want: "(only on instance z)"},
		"marks on disk":          {from: log, to: disk.at("q"), set: options{Delivery: bridge.ExactlyOnce}, want: "name one instance in only_on"},
		"replies":                {from: queue, to: out, set: options{Replies: "answers"}, want: "since replies does not have the instance"},
		"own replies":            {from: queue, to: out, set: options{Replies: "answers.a"}, want: "(shared)"},
		"named":                  {from: log, to: out, set: options{Election: "another"}, want: "elected through another)"},
		"named wrongly":          {from: log, to: out, set: options{Election: "out"}, want: `election: "out" is not an endpoint that connects to Kafka`},
		"each":                   {from: log, to: out, set: options{Replicas: bridge.Each}, want: "(each replica gets every message)"},
		"each of a queue":        {from: queue, to: out, set: options{Replicas: bridge.Each}, want: "each needs a topic"},
		"standby for a disk":     {from: disk.at("q"), to: out, set: options{Replicas: bridge.One}, want: "each replica has its own local:q"},
		"pinned and elected too": {from: queue, to: out, set: options{Replicas: bridge.One, OnlyOn: "a"}, want: "error: route r: only_on"},
	} {
		r := route("r", c.from, c.to)
		r.Order, r.Delivery, r.Store = cmp.Or(c.set.Order, r.Order), cmp.Or(c.set.Delivery, r.Delivery), cmp.Or(c.set.Store, r.Store)
		r.Replicas, r.Election, r.OnlyOn, r.Replies = cmp.Or(c.set.Replicas, r.Replicas), c.set.Election, c.set.OnlyOn, c.set.Replies
		peers := []*bridge.Peer{disk.peer, kafka, another}
		if c.noKafka {
			peers = peers[:1]
		}
		var got string
		if b, err := buildReplica("a", peers, r); err != nil {
			got = "error: " + err.Error()
		} else {
			got = b.Routes()[0].String() + "\n" + strings.Join(b.Warnings, "\n")
		}
		if !strings.Contains(got, c.want) || strings.HasPrefix(got, "error: ") && r.Replicas == bridge.AutoReplicas && r.Election == "" {
			t.Errorf("%s: got %q, want %q in it", name, got, c.want)
		}
	}
}

func TestRoutesOfOneSourceMustAgreeOnReplicas(t *testing.T) {
	in, out := topics("in"), queues("out")
	first, second := route("first", in.at("t"), out.at("1")), route("second", in.at("t"), out.at("2"))
	first.Replicas, second.Replicas = bridge.Each, bridge.Share
	if _, err := buildReplica("a", nil, first, second); err == nil || !strings.Contains(err.Error(), "as on route first") {
		t.Errorf("got %v", err)
	}
}

func TestStandby(t *testing.T) {
	bubble(t, "takes over from a leader that stops or is deposed", func(t *testing.T) {
		votes, peer := newBallot("votes")
		in, out := queues("in"), queues("out")
		r := route("r", in.at("q"), out.at("q"))
		r.Replicas = bridge.One
		replica := func(instance string) running { return runReplica(t, instance, []*bridge.Peer{peer}, r) }
		a, b := replica("a"), replica("b")
		in.publish("q", `{"text":"1"}`)
		expect(t, "state", b.Status()[0].State, bridge.Standby)
		expect(t, "cause", b.Status()[0].Cause, "the leader is instance other")
		expect(t, "stop", a.stop(), nil)
		in.publish("q", `{"text":"2"}`)
		expect(t, "state", b.Status()[0].State, bridge.Running)

		c := replica("c")
		(*votes.depose.Load())(errors.New("cut off"))
		synctest.Wait()
		in.publish("q", `{"text":"3"}`)
		expect(t, "state", b.Status()[0].State, bridge.Standby)
		expect(t, "bodies", out.bodies("q"), "1 2 3")
		expect(t, "shares", [3]int64{a.Stats("r").Delivered, b.Stats("r").Delivered, c.Stats("r").Delivered}, [3]int64{1, 1, 1})
	})
	bubble(t, "keeps the lead through a reload, unless the election moves", func(t *testing.T) {
		first, peer := newBallot("votes")
		second, moved := newBallot("votes")
		r := route("r", queues("in").at("q"), queues("out").at("q"))
		r.Replicas = bridge.One
		a := runReplica(t, "a", []*bridge.Peer{peer}, r)
		for restarts, elector := range []*bridge.Peer{peer, moved} {
			next, err := buildReplica("a", []*bridge.Peer{elector}, r)
			expect(t, "check", err, nil)
			changes, err := a.Reload(next)
			expect(t, "reload", err, nil)
			expect(t, "restarts", len(changes.Restarted), restarts)
		}
		synctest.Wait()
		expect(t, "seats taken", [2]int{len(first.seat), len(second.seat)}, [2]int{0, 1})
	})
	bubble(t, "runs without an election that is neither asked for nor allowed", func(t *testing.T) {
		votes, peer := newBallot("votes")
		votes.barred = true
		for replicas, want := range map[bridge.Replicas]bridge.State{bridge.AutoReplicas: bridge.Running, bridge.One: bridge.SourceDown} {
			r := route("r", queues("in").at("q"), queues("out").at("q"))
			r.Order, r.Replicas = bridge.Strict, replicas
			expect(t, "state", runReplica(t, "a", []*bridge.Peer{peer}, r).Status()[0].State, want)
		}
	})
	bubble(t, "drains its own disk", func(t *testing.T) {
		in, out, disk := queues("in"), queues("out"), newDisk()
		r := route("r", in.at("q"), out.at("q"))
		r.Store, r.OnlyOn = bridge.Yes, "a"
		out.SetDown(true)
		a := runReplica(t, "a", []*bridge.Peer{disk.peer}, r)
		in.publish("q", `{"text":"stored"}`)
		expect(t, "stop", a.stop(), nil)

		out.SetDown(false)
		r.OnlyOn = "b"
		a = runReplica(t, "a", []*bridge.Peer{disk.peer}, r)
		in.publish("q", `{"text":"not ours"}`)
		expect(t, "bodies", out.bodies("q"), "stored")
		expect(t, "state", a.Status()[0].State, bridge.Standby)
	})
	bubble(t, "may read answers as soon as it leads, with no data race", func(t *testing.T) {
		_, peer := newBallot("votes")
		in, out := queues("in"), queues("out")
		r := route("r", in.at("q"), out.at("q"))
		r.Replies, r.Failed = "answers", bridge.Discard
		out.count("answers", 1)
		runReplica(t, "a", []*bridge.Peer{peer}, r)
		expect(t, "settled", out.Settled("answers"), 1)
	})
	bubble(t, "leaves the answers to the leader", func(t *testing.T) {
		_, peer := newBallot("votes")
		in, out := queues("in"), queues("out")
		r := route("r", in.at("q"), out.at("q"))
		r.Replies = "answers"
		runReplica(t, "a", []*bridge.Peer{peer}, r)
		opens := in.Opens() + out.Opens()
		b := runReplica(t, "b", []*bridge.Peer{peer}, r)
		expect(t, "connections", in.Opens()+out.Opens(), opens)
		expect(t, "state of the way back", b.Status()[1].State, bridge.Standby)
	})
}

// limping is an endpoint whose sources always have trouble.
type limping struct{ bridge.Endpoint }

type limpingSource struct{ bridge.Source }

func (e limping) OpenSource(ctx context.Context, s bridge.Subscription) (bridge.Source, error) {
	source, err := e.Endpoint.OpenSource(ctx, s)
	return limpingSource{source}, err
}

func (limpingSource) Trouble() (time.Time, error) {
	return time.Now(), errors.New("partition 3 has no leader")
}

func TestStatusShowsWhatASourceRidesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := queues("in")
		in.peer.Endpoint = limping{in.Broker}
		status := runReplica(t, "", nil, route("r", in.at("q"), queues("out").at("q"))).Status()[0]
		expect(t, "state", status.State, bridge.SourceDown)
		expect(t, "cause", status.Cause, "partition 3 has no leader")
	})
}
