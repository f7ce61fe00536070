package bridge_test

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/bridgetest"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/message"
)

var (
	quiet    = slog.New(slog.DiscardHandler)
	accepted = bridge.Outcome{Status: bridge.Accepted}
	full     = bridge.Outcome{Status: bridge.Retry}
	refused  = bridge.Outcome{Status: bridge.Rejected, Cause: message.Faultf(message.ReasonHeader, "field x is no good")}
)

type broker struct {
	*bridgetest.Broker
	peer *bridge.Peer
}

func newBroker(name string, traits bridge.Traits) broker {
	b := bridgetest.New(traits)
	return broker{b, &bridge.Peer{Name: name, Location: name, Endpoint: b, PeerOptions: bridge.DefaultPeerOptions()}}
}

func queues(name string) broker { return newBroker(name, bridge.Traits{}) }
func topics(name string) broker { return newBroker(name, bridge.Traits{Topic: true}) }

func (b broker) at(address string) bridge.Port { return bridge.Port{Peer: b.peer, Address: address} }

// wrapper is a source that changes some methods of the one within it.
type wrapper interface {
	~struct{ bridge.Source }
	bridge.Source
}

// wrapSources has the broker's sources open as a W.
func wrapSources[W wrapper](b broker) { b.peer.Endpoint = wrapping[W]{b.Broker} }

type wrapping[W wrapper] struct{ bridge.Endpoint }

func (w wrapping[W]) OpenSource(ctx context.Context, s bridge.Subscription) (bridge.Source, error) {
	source, err := w.Endpoint.OpenSource(ctx, s)
	return W{source}, err
}

// count publishes the texts "1" to n.
func (b broker) count(address string, n int) {
	for i := range n {
		b.Publish(address, message.Message{Body: message.Text(strconv.Itoa(i + 1))})
	}
}

func (b broker) bodies(address string) string {
	var bodies []string
	for _, m := range b.Messages(address) {
		bodies = append(bodies, string(m.Body.Data))
	}
	return strings.Join(bodies, " ")
}

// on scripts the first few sends of one body, and accepts all else.
func (b broker) on(body string, times int, stored bool, o bridge.Outcome, err error) {
	b.SetJudge(func(m *message.Message) (bool, bridge.Outcome, error) {
		if string(m.Body.Data) != body || times == 0 {
			return true, accepted, nil
		}
		times--
		return stored, o, err
	})
}

// publish stores messages given in the JSON form.
func (b broker) publish(address string, lines ...string) {
	for _, line := range lines {
		b.Publish(address, messagetest.Parse(line))
	}
	synctest.Wait()
}

func (b broker) lines(address string) string {
	var lines []string
	for _, m := range b.Messages(address) {
		lines = append(lines, messagetest.Canonical(&m))
	}
	return strings.Join(lines, "\n")
}

func route(name string, from bridge.Port, to ...bridge.Port) bridge.Route {
	return bridge.Route{Name: name, From: from, To: to, RouteOptions: bridge.DefaultRouteOptions()}
}

// newDisk stands in for the disk queues.
func newDisk() broker {
	return newBroker(bridge.LocalName, bridge.Traits{Protocol: "local", KeepsCCSID: true, Positions: true, Commits: true})
}

func build(name string, routes ...bridge.Route) (*bridge.Bridge, error) {
	return buildWith(nil, name, routes...)
}

func buildWith(disk *broker, name string, routes ...bridge.Route) (*bridge.Bridge, error) {
	o := bridge.DefaultOptions()
	o.Name = name
	peers := map[string]*bridge.Peer{}
	if disk != nil {
		peers[bridge.LocalName] = disk.peer
	}
	for _, r := range routes {
		ports := append([]bridge.Port{r.From}, r.To...)
		if r.DeadLetter != nil {
			ports = append(ports, *r.DeadLetter)
		}
		for _, p := range ports {
			peers[p.Name] = p.Peer
		}
	}
	return bridge.New(o, peers, routes, quiet)
}

type running struct {
	*bridge.Bridge
	stop func() error
}

// start runs a bridge in the test's bubble, until it is idle.
func start(t *testing.T, routes ...bridge.Route) running {
	t.Helper()
	return startWith(t, nil, routes...)
}

func startWith(t *testing.T, disk *broker, routes ...bridge.Route) running {
	t.Helper()
	b, err := buildWith(disk, routes[0].Name, routes...)
	if err != nil {
		t.Fatal(err)
	}
	return launch(t, b)
}

func launch(t *testing.T, b *bridge.Bridge) running {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	var err error
	go func() {
		defer close(done)
		err = b.Run(ctx)
	}()
	t.Cleanup(func() { <-done })
	synctest.Wait()
	return running{b, func() error {
		cancel()
		<-done
		return err
	}}
}

// later lets a minute of the bubble's time pass.
func later() {
	time.Sleep(time.Minute)
	synctest.Wait()
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}
