package servers_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossmq/crossmq/adapters/envelope"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/bridgetest"
	"github.com/crossmq/crossmq/bridge/servers"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/message"
)

// farm is a list's servers and settings, and the one broker at the other end of its route.
type farm struct {
	*testing.T
	servers.Setup
	servers.Options
	bridge.RouteOptions
	on    []*bridgetest.Broker
	other *bridgetest.Broker
	log   strings.Builder
	sent  int

	envelope  bridge.Envelope // the list's
	sendExits bridge.Exit     // the list's
	running   *bridge.Bridge
}

func onFarm(t *testing.T, name string, test func(f *farm), ranks ...servers.Rank) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			f := &farm{T: t, Options: servers.Defaults(), RouteOptions: bridge.DefaultRouteOptions(), other: bridgetest.New(bridge.Traits{})}
			for _, rank := range ranks {
				f.add(rank)
			}
			test(f)
		})
	})
}

func (f *farm) add(rank servers.Rank) {
	b := bridgetest.New(bridge.Traits{Positions: true, Commits: true, Deduplicates: true})
	f.Servers = append(f.Servers, servers.Server{Rank: rank, Location: fmt.Sprint("s", len(f.on)), Endpoint: punctual{b}})
	f.on = append(f.on, b)
}

// punctual is a server that cannot be reached once the time for that is up.
type punctual struct{ bridge.Endpoint }

func (e punctual) OpenSink(ctx context.Context, p bridge.Publication) (bridge.Sink, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return e.Endpoint.OpenSink(ctx, p)
}

func (e punctual) OpenSource(ctx context.Context, s bridge.Subscription) (bridge.Source, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return e.Endpoint.OpenSource(ctx, s)
}

// silent is a server that is tried for as long as there is time.
type silent struct{ bridge.Endpoint }

func (silent) OpenSink(ctx context.Context, _ bridge.Publication) (bridge.Sink, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func (silent) OpenSource(ctx context.Context, _ bridge.Subscription) (bridge.Source, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func (f *farm) list() *servers.List {
	l, err := servers.New(f.Setup, f.Options)
	if err != nil {
		f.Fatal(err)
	}
	return l
}

func (f *farm) build(use bridge.Use) (*bridge.Bridge, error) {
	peers := map[string]*bridge.Peer{}
	for name, e := range map[string]bridge.Endpoint{"list": f.list(), "other": f.other} {
		peers[name] = &bridge.Peer{Name: name, Location: name, Endpoint: e, PeerOptions: bridge.DefaultPeerOptions()}
	}
	from, to := peers["other"], peers["list"]
	to.Envelope, to.SendExits = f.envelope, f.sendExits
	if use == bridge.Reading {
		from, to = to, from
	}
	r := bridge.Route{Name: "r", From: bridge.Port{Peer: from, Address: "in"}, To: []bridge.Port{{Peer: to, Address: "out"}}, RouteOptions: f.RouteOptions}
	return bridge.New(bridge.Options{Name: "b", DrainTimeout: time.Second}, peers, []bridge.Route{r}, slog.New(slog.NewTextHandler(&f.log, nil)))
}

// run starts a route from "in" to "out", with the list at one end.
func (f *farm) run(use bridge.Use) (stop func()) {
	b, err := f.build(use)
	if err != nil {
		f.Fatal(err)
	}
	f.running = b
	ctx, cancel := context.WithCancel(f.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := b.Run(ctx); err != nil {
			f.Error(err)
		}
	}()
	f.Cleanup(func() { <-done })
	later()
	return func() { cancel(); <-done }
}

func later() {
	time.Sleep(time.Minute)
	synctest.Wait()
}

// send publishes the next n numbers, each in a line with its remainder by keys in place of %d.
func (f *farm) send(b *bridgetest.Broker, n int, fields string, keys int) {
	var batch []message.Message
	for range n {
		f.sent++
		batch = append(batch, messagetest.Parse(fmt.Sprintf(`{%s"text":"%d"}`, strings.ReplaceAll(fields, "%d", strconv.Itoa(f.sent%keys)), f.sent)))
	}
	b.Publish("in", batch...)
	later()
}

func (f *farm) one(b *bridgetest.Broker) { f.send(b, 1, "", 1) }

func bodies(address string, brokers ...*bridgetest.Broker) string {
	var all []string
	for _, b := range brokers {
		var texts []string
		for _, m := range b.Messages(address) {
			texts = append(texts, string(m.Body.Data))
		}
		all = append(all, strings.Join(texts, " "))
	}
	return strings.Join(all, "|")
}

func (f *farm) expect(got, want any) {
	if f.Helper(); got != want {
		f.Errorf("got %v, want %v", got, want)
	}
}

// homes returns the server of each remainder by keys, and fails unless that is one and its numbers rise.
func (f *farm) homes(keys int) map[int]int {
	homes, last := map[int]int{}, map[int]int{}
	for server, b := range f.on {
		for _, m := range b.Messages("out") {
			n, _ := strconv.Atoi(string(m.Body.Data))
			if home, known := homes[n%keys]; known && home != server || n <= last[n%keys] {
				f.Fatalf("message %d is on server %d, after %d on server %d", n, server, last[n%keys], home)
			}
			homes[n%keys], last[n%keys] = server, n
		}
	}
	return homes
}

// firstChoice opens a sink, and returns the server that takes its message.
func (f *farm) firstChoice(l *servers.List) int {
	sink, err := l.OpenSink(f.Context(), bridge.Publication{Address: "x"})
	if err != nil {
		f.Fatal(err)
	}
	f.sent++
	address := strconv.Itoa(f.sent)
	f.expect(sink.Send(f.Context(), []bridge.Outbound{{Address: address, Message: new(message.Message)}}), nil)
	f.expect(sink.Close(f.Context()), nil)
	return slices.IndexFunc(f.on, func(b *bridgetest.Broker) bool { return len(b.Messages(address)) > 0 })
}

func (f *farm) expectShare(part, whole int, share float64) {
	if f.Helper(); float64(part) < (share-0.1)*float64(whole) || float64(part) > (share+0.1)*float64(whole) {
		f.Errorf("%d of %d is far from a share of %v", part, whole, share)
	}
}

type rank = servers.Rank

func TestOrderOfServers(t *testing.T) {
	onFarm(t, "weight 0 goes first, by name", func(f *farm) {
		for _, want := range []int{2, 1, 0} {
			f.expect(f.firstChoice(f.list()), want)
			f.on[want].SetDown(true)
		}
	}, rank{Name: "a", Weight: 99}, rank{Name: "c"}, rank{Name: "b"})
	onFarm(t, "each connection draws by weight", func(f *farm) {
		f.Affinity = false
		l, second := f.list(), 0
		for range 600 {
			second += f.firstChoice(l)
		}
		f.expectShare(second, 600, 0.75)
	}, rank{Weight: 10}, rank{Weight: 30})
	onFarm(t, "with affinity each host draws once", func(f *farm) {
		second := 0
		for host := range 300 {
			f.Host = fmt.Sprint("host", host)
			choice := f.firstChoice(f.list())
			f.expect(f.firstChoice(f.list()), choice)
			second += choice
		}
		f.expectShare(second, 300, 0.75)
	}, rank{Weight: 10}, rank{Weight: 30})
	for affinity, want := range map[bool]int{true: 1, false: 0} {
		onFarm(t, fmt.Sprint("a failed server moves last: ", affinity), func(f *farm) {
			f.Affinity = affinity
			l := f.list()
			f.on[0].SetDown(true)
			f.expect(f.firstChoice(l), 1)
			f.on[0].SetDown(false)
			f.expect(f.firstChoice(l), want)
		}, rank{}, rank{})
	}
}

func TestTargets(t *testing.T) {
	for firstTier, want := range map[string]string{"preferred": "1 3|2", servers.Required: "1 2 3|"} {
		onFarm(t, "failover and return: "+firstTier, func(f *farm) {
			f.FirstTier = firstTier
			f.run(bridge.Writing)
			f.one(f.other)
			f.on[0].SetDown(true)
			f.one(f.other)
			f.on[0].SetDown(false)
			later()
			f.one(f.other)
			f.expect(bodies("out", f.on...), want)
			f.expect(f.other.Settled("in"), 3)
		}, rank{Tier: 1}, rank{Tier: 2})
	}
	onFarm(t, "a server that never answers leaves time for the next", func(f *farm) {
		f.Servers[0].Endpoint = silent{f.on[0]}
		f.run(bridge.Writing)
		f.one(f.other)
		later()
		f.expect(bodies("out", f.on...), "|1")
	}, rank{Tier: 1}, rank{Tier: 2})
	onFarm(t, "what is in doubt goes to the next server", func(f *farm) {
		f.on[0].SetJudge(func(m *message.Message) (bool, bridge.Outcome, error) {
			if string(m.Body.Data) == "3" {
				return true, bridge.Outcome{}, bridgetest.ErrDown
			}
			return true, bridge.Outcome{Status: bridge.Accepted}, nil
		})
		f.run(bridge.Writing)
		f.send(f.other, 5, "", 1)
		f.expect(bodies("out", f.on...), "1 2 3|3 4 5")
	}, rank{}, rank{})
	onFarm(t, "spread goes by weight, and takes in a server that returns", func(f *farm) {
		f.Send = servers.Spread
		f.on[1].SetDown(true)
		f.run(bridge.Writing)
		f.on[1].SetDown(false)
		later()
		f.send(f.other, 1000, "", 1)
		f.expectShare(len(f.on[1].Messages("out")), 1000, 0.75)
		f.expect(len(f.on[0].Messages("out"))+len(f.on[1].Messages("out")), 1000)
	}, rank{Weight: 1}, rank{Weight: 3}, rank{Weight: 99, Tier: 2})
	for _, fields := range []string{`"key":"%d",`, `"properties":{"JMSXGroupID":"%d"},`, `"properties":{"JMS_BEA_UnitOfOrder":"%d"},`} {
		onFarm(t, "a unit keeps to one server: "+fields, func(f *farm) {
			f.Send = servers.Spread
			stop := f.run(bridge.Writing)
			f.send(f.other, 90, fields, 30)
			stop()
			f.run(bridge.Writing)
			f.send(f.other, 90, fields, 30)
			f.expect(len(slices.Compact(slices.Sorted(maps.Values(f.homes(30))))), 3)
		}, rank{}, rank{}, rank{})
	}
	for _, units := range []string{"hash", servers.Stored} {
		onFarm(t, "so does a unit inside an envelope: "+units, func(f *farm) {
			f.Send, f.Units, f.envelope = servers.Spread, units, envelope.MQ{}
			f.Ledger = func() (bridge.Ledger, error) { return ledger{}, nil }
			f.run(bridge.Writing)
			f.send(f.other, 60, `"key":"%d",`, 1)
			f.expect(max(len(f.on[0].Messages("out")), len(f.on[1].Messages("out"))), 60)
		}, rank{}, rank{})
	}
	onFarm(t, "so does a unit that a send exit makes", func(f *farm) {
		f.Send, f.sendExits = servers.Spread, oneKey{}
		f.run(bridge.Writing)
		f.send(f.other, 60, `"key":"%d",`, 60)
		f.expect(len(f.homes(1)), 1)
	}, rank{}, rank{})
	onFarm(t, "a stored assignment outlasts a new server, and waits for its own", func(f *farm) {
		disk := ledger{}
		f.Send, f.Units, f.Ledger = servers.Spread, servers.Stored, func() (bridge.Ledger, error) { return disk, nil }
		stop := f.run(bridge.Writing)
		f.send(f.other, 30, `"key":"%d",`, 30)
		stop()
		f.add(rank{})
		f.on[0].SetDown(true)
		stop = f.run(bridge.Writing)
		f.send(f.other, 60, `"key":"%d",`, 30)
		f.expect(f.other.Settled("in") < 90, true)
		f.on[0].SetDown(false)
		later()
		f.expect(f.other.Settled("in"), 90)
		f.expect(len(f.homes(30)), 30)
		f.expect(bodies("out", f.on[2]), "")

		stop()
		f.Servers = f.Servers[1:]
		stop = f.run(bridge.Writing)
		f.send(f.other, 30, `"key":"%d",`, 30)
		stop()
		f.expect(f.other.Settled("in"), 120)
		f.expect(strings.Contains(f.log.String(), "has left the list"), true)
	}, rank{}, rank{})
}

// oneKey is an exit that gives every message the same key.
type oneKey struct{}

func (oneKey) Apply(_ context.Context, _ string, batch []bridge.Passage) error {
	for i := range batch {
		m := batch[i].Message.Edit()
		m.Key = []byte("k")
		batch[i].Message, batch[i].Verdict = &m, bridge.Pass
	}
	return nil
}

type ledger map[string][]byte

func (l ledger) Each(visit func(string, []byte) error) error {
	for key, value := range l {
		if err := visit(key, value); err != nil {
			return err
		}
	}
	return nil
}

func (l ledger) Write(entries map[string][]byte) error {
	maps.Copy(l, entries)
	maps.DeleteFunc(l, func(_ string, value []byte) bool { return value == nil })
	return nil
}

func TestStoredAssignmentsAreBounded(t *testing.T) {
	onFarm(t, "", func(f *farm) {
		disk := ledger{}
		f.Units, f.Ledger = servers.Stored, func() (bridge.Ledger, error) { return disk, nil }
		f.on[0].SetJudge(func(*message.Message) (bool, bridge.Outcome, error) {
			return false, bridge.Outcome{Status: bridge.Accepted}, nil
		})
		sink, _ := f.list().OpenSink(f.Context(), bridge.Publication{Address: "x"})
		batch := make([]bridge.Outbound, 1000)
		for range 2*servers.Remembered/len(batch) + 1 {
			for i := range batch {
				f.sent++
				batch[i].Message = &message.Message{Key: []byte(strconv.Itoa(f.sent))}
			}
			f.expect(sink.Send(f.Context(), batch), nil)
		}
		f.expect(len(disk), servers.Remembered+len(batch))
	}, rank{})
}

func TestSources(t *testing.T) {
	onFarm(t, "gather reads all, settles each, and goes on without one", func(f *farm) {
		f.on[2].SetDown(true)
		stop := f.run(bridge.Reading)
		for _, server := range []int{0, 1, 2, 0} {
			f.one(f.on[server])
		}
		f.expect(bodies("out", f.other), "1 2 4")
		f.on[2].SetDown(false)
		later()
		f.expect(bodies("out", f.other), "1 2 4 3")
		f.expect(fmt.Sprint(f.on[0].Settled("in"), f.on[1].Settled("in"), f.on[2].Settled("in")), "2 1 1")
		stop()
		f.expect(strings.Contains(f.log.String(), `its messages wait there" from=list:in error="server s2`), true)
	}, rank{}, rank{}, rank{Tier: 2})
	onFarm(t, "a settlement never lands on a later connection", func(f *farm) {
		f.other.SetDown(true)
		f.run(bridge.Reading)
		f.one(f.on[0])
		f.one(f.on[1])
		f.on[0].SetDown(false) // which cuts the connection
		f.one(f.on[0])
		f.other.SetDown(false)
		later()
		f.expect(bodies("out", f.other), "1 2 1 3")
		f.expect(fmt.Sprint(f.on[0].Settled("in"), f.on[1].Settled("in")), "2 1")
	}, rank{}, rank{})
	onFarm(t, "all fail, and one returns", func(f *farm) {
		f.run(bridge.Reading)
		f.on[0].SetDown(true)
		f.on[1].SetDown(true)
		f.one(f.on[1])
		f.on[1].SetDown(false)
		later()
		f.expect(bodies("out", f.other), "1")
	}, rank{}, rank{})
	onFarm(t, "one fails over and returns", func(f *farm) {
		f.Read = servers.One
		f.run(bridge.Reading)
		f.one(f.on[1])
		f.one(f.on[0])
		f.on[0].SetDown(true)
		f.one(f.on[0])
		f.expect(bodies("out", f.other), "2 1")
		f.on[0].SetDown(false)
		later()
		f.one(f.on[1])
		f.expect(bodies("out", f.other), "2 1 3")
		b, _ := f.build(bridge.Reading)
		f.expect(strings.Contains(b.Warnings[0], "stay there"), true)
	}, rank{Tier: 1}, rank{Tier: 2})
	onFarm(t, "one gets past a server that never answers", func(f *farm) {
		f.Read, f.Servers[0].Endpoint = servers.One, silent{f.on[0]}
		f.run(bridge.Reading)
		f.one(f.on[1])
		later()
		f.expect(bodies("out", f.other), "1")
	}, rank{Tier: 1}, rank{Tier: 2})
	onFarm(t, "an answer returns to its asker's server", func(f *farm) {
		f.Replies = "answers"
		f.run(bridge.Reading)
		f.send(f.on[0], 1, `"headers":{"JMSReplyTo":"queue:///asker%d"},`, 10)
		f.send(f.on[1], 1, `"headers":{"JMSReplyTo":"queue:///asker%d"},`, 10)
		for _, m := range f.other.Messages("out") {
			f.other.Publish("answers", message.Message{Headers: m.Headers.Without(message.ReplyTo), Body: m.Body})
		}
		later()
		f.expect(bodies("asker#", f.on...), "1|2")
	}, rank{}, rank{})
	onFarm(t, "also after a reload that changes the list, with no disk", func(f *farm) {
		f.Replies, f.ReplyTimeout = "answers", time.Hour
		f.run(bridge.Reading)
		f.send(f.on[0], 1, `"headers":{"JMSReplyTo":"queue:///asker%d"},`, 10)
		f.send(f.on[1], 1, `"headers":{"JMSReplyTo":"queue:///asker%d"},`, 10)
		f.add(rank{})
		next, _ := f.build(bridge.Reading)
		_, err := f.running.Reload(next)
		f.expect(err, nil)
		for _, m := range f.other.Messages("out") {
			f.other.Publish("answers", message.Message{Headers: m.Headers.Without(message.ReplyTo), Body: m.Body})
		}
		later()
		f.expect(bodies("asker#", f.on...), "1|2|")
	}, rank{}, rank{})
	onFarm(t, "also when askers on two servers name one address", func(f *farm) {
		f.Replies = "answers"
		f.run(bridge.Reading)
		for i := range 4 {
			f.send(f.on[i%2], 1, `"headers":{"JMSReplyTo":"queue:///asker","JMSMessageID":"%d"},`, 10)
		}
		for _, m := range f.other.Messages("out") {
			f.other.Publish("answers", message.Message{Headers: m.Headers.Without(message.ReplyTo), Body: m.Body})
		}
		later()
		f.expect(bodies("asker", f.on...), "1 3|2 4")
	}, rank{}, rank{})
}

// lagging is a server whose sources have a backlog of 7, and that trouble.
type lagging struct {
	bridge.Endpoint
	bridge.Source
	trouble error
}

func (l lagging) OpenSource(ctx context.Context, s bridge.Subscription) (_ bridge.Source, err error) {
	l.Source, err = l.Endpoint.OpenSource(ctx, s)
	return l, err
}

func (lagging) Lag() int64                    { return 7 }
func (l lagging) Trouble() (time.Time, error) { return time.Time{}, l.trouble }

func TestStatusHasWhatTheServersSay(t *testing.T) {
	for want, troubles := range map[string][]error{
		"-1 running ": nil, "14 running ": {nil, nil}, "14 source_down server s1: no leader": {nil, errors.New("no leader")},
	} {
		onFarm(t, want, func(f *farm) {
			for i, trouble := range troubles {
				f.Servers[i].Endpoint = lagging{Endpoint: f.on[i], trouble: trouble}
			}
			f.run(bridge.Reading)
			s := f.running.Status()[0]
			f.expect(fmt.Sprintf("%d %s %s", s.Lag, s.State, s.Cause), want)
		}, servers.Rank{}, servers.Rank{})
	}
}

// complaining is a server that says why it is slow to open.
type complaining struct{ bridge.Endpoint }

func (complaining) OpenSink(_ context.Context, p bridge.Publication) (bridge.Sink, error) {
	p.Retrying(bridgetest.ErrDown)
	return nil, bridgetest.ErrDown
}

func TestATargetIsUpWhileAnotherServerStandsIn(t *testing.T) {
	onFarm(t, "", func(f *farm) {
		f.Servers[0].Endpoint = complaining{f.on[0]}
		f.run(bridge.Writing)
		f.one(f.other)
		f.expect(bodies("out", f.on...), "|1")
		f.expect(f.running.Status()[0].State, bridge.Running)
	}, rank{Tier: 1}, rank{Tier: 2})
}

func TestCheckRefuses(t *testing.T) {
	onFarm(t, "exactly_once", func(f *farm) {
		f.Delivery, f.other.Traits = bridge.ExactlyOnce, f.on[0].Traits
		for use, want := range map[bridge.Use]string{bridge.Writing: "list:out cannot", bridge.Reading: "needs a data_dir"} {
			_, err := f.build(use)
			f.expect(strings.Contains(fmt.Sprint(err), want), true)
		}
	}, rank{}, rank{})
	onFarm(t, "unlike servers", func(f *farm) {
		f.on[1].Traits.Headerless = true
		_, err := f.build(bridge.Writing)
		f.expect(strings.Contains(fmt.Sprint(err), "s0 and s1 differ"), true)
	}, rank{}, rank{})
}
