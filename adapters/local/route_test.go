package local

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/bridgetest"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/message"
)

// runRoute runs a route from the queue "in" of a broker to the queue "out" of another, in the test's bubble.
func runRoute(t *testing.T, e *Endpoint, in, out *bridgetest.Broker, o bridge.RouteOptions, changes ...func(*bridge.Route)) {
	peers := map[string]*bridge.Peer{}
	for name, endpoint := range map[string]bridge.Endpoint{"in": in, "out": out, bridge.LocalName: e} {
		peers[name] = &bridge.Peer{Name: name, Endpoint: endpoint, PeerOptions: bridge.DefaultPeerOptions()}
	}
	peers["in"].MaxMessageSize = 100
	route := bridge.Route{Name: "r", From: bridge.Port{Peer: peers["in"], Address: "in"}, To: []bridge.Port{{Peer: peers["out"], Address: "out"}}, RouteOptions: o}
	for _, change := range changes {
		change(&route)
	}
	b := must(bridge.New(bridge.DefaultOptions(), peers, []bridge.Route{route}, slog.New(slog.DiscardHandler)))
	running, stop := context.WithCancel(ctx)
	done := make(chan error)
	go func() { done <- b.Run(running) }()
	t.Cleanup(func() { stop(); check(t, <-done) })
	synctest.Wait()
}

func TestPurgeTakesBackWhatWaitsForATarget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, in, out := open(t, small(t.TempDir()), nil), bridgetest.New(bridge.Traits{}), bridgetest.New(bridge.Traits{})
		o := bridge.DefaultRouteOptions()
		o.Store = bridge.Yes
		out.SetDown(true)
		in.Publish("in", message.Message{Body: message.Text("1")})
		runRoute(t, e, in, out, o)
		purged := must(e.Purge(must(e.List(ctx, false))[0].Name))
		synctest.Wait()
		out.SetDown(false)
		in.Publish("in", message.Message{Body: message.Text("2")})
		time.Sleep(time.Minute)
		if got := out.Messages("out"); purged != 1 || len(got) != 1 || number(&got[0]) != 2 {
			t.Errorf("purged %d, and delivered %+v", purged, got)
		}
	})
}

type passAll struct{}

func (passAll) Apply(_ context.Context, _ string, batch []bridge.Passage) error {
	for i := range batch {
		batch[i].Verdict = bridge.Pass
	}
	return nil
}

func TestARouteWithAnExitStoresBesideADamagedQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, traits := t.TempDir(), bridge.Traits{Positions: true, Commits: true}
		e, in, out := open(t, small(dir), nil), bridgetest.New(traits), bridgetest.New(traits)
		send(t, sinkOf(e, bridge.Publication{}), numbered("other", 1, 1))
		check(t, e.Close())
		check(t, os.Remove(must(filepath.Glob(filepath.Join(dir, "*", "*", "*.seg")))[0]))
		o := bridge.DefaultRouteOptions()
		o.Store, o.Delivery = bridge.Yes, bridge.ExactlyOnce
		in.Publish("in", message.Message{Body: message.Text("1")})
		runRoute(t, open(t, small(dir), nil), in, out, o, func(r *bridge.Route) { r.Exits = passAll{} })
		time.Sleep(time.Minute)
		if got := out.Messages("out"); len(got) != 1 {
			t.Errorf("delivered %+v", got)
		}
	})
}

func TestADeadLetterWithOnlyAnIDIsMadeOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, in := open(t, small(t.TempDir()), nil), bridgetest.New(bridge.Traits{})
		o := bridge.DefaultRouteOptions()
		o.Delivery = bridge.ExactlyOnce
		oversize := messagetest.Parse(`{"headers":{"JMSMessageID":"a"},"text":"1"}`)
		oversize.Key = make([]byte, 200)
		in.Publish("in", oversize)
		runRoute(t, e, in, bridgetest.New(bridge.Traits{Commits: true}), o)
		in.Rewind("in")
		time.Sleep(time.Minute)
		equal(t, "dead letters", contents(t, e, bridge.DeadLetterQueue), []int{1})
	})
}
