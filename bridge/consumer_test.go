package bridge_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

// damaged is a disk queue that opens, and cannot be read.
type damaged struct{ bridge.Source }

func (damaged) Receive(context.Context) ([]message.Message, error) {
	return nil, errors.New("a record fails its checksum")
}

func TestALastingFailureOfASourceIsLoggedOnceAMinute(t *testing.T) {
	logOf := func(t *testing.T, in broker) string {
		var log strings.Builder
		routes := []bridge.Route{route("r", in.at("q"), queues("out").at("x"))}
		b, err := bridge.New(bridge.DefaultOptions(), nil, routes, slog.New(slog.NewTextHandler(&log, nil)))
		expect(t, "check", err, nil)
		stop := launch(t, b).stop
		time.Sleep(90 * time.Second)
		expect(t, "stop", stop(), nil)
		return log.String()
	}
	bubble(t, "a damaged queue", func(t *testing.T) {
		in := newDisk()
		wrapSources[damaged](in)
		log := logOf(t, in)
		expect(t, "warnings", strings.Count(log, "a record fails its checksum"), 2)
		expect(t, "connections", strings.Count(log, "source connected"), 1)
	})
	bubble(t, "a broker that is down", func(t *testing.T) {
		in := queues("in")
		in.SetDown(true)
		expect(t, "warnings", strings.Count(logOf(t, in), "source is down"), 2)
	})
	bubble(t, "but each connection that is lost is", func(t *testing.T) {
		in := queues("in")
		wrapSources[damaged](in)
		expect(t, "warnings", strings.Count(logOf(t, in), "source is down") > 10, true)
	})
}

// sparing opens sources that fetch nothing until they are wanted, as on a quorum queue.
type sparing struct{ bridge.Endpoint }

type sparingSource struct {
	bridge.Source
	wanted <-chan struct{}
}

func (e sparing) OpenSource(ctx context.Context, s bridge.Subscription) (bridge.Source, error) {
	source, err := e.Endpoint.OpenSource(ctx, s)
	return sparingSource{source, s.Wanted}, err
}

func (s sparingSource) Receive(ctx context.Context) ([]message.Message, error) {
	select {
	case <-s.wanted:
		return s.Source.Receive(ctx)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestASourceThatWaitsForItsTargets(t *testing.T) {
	setUp := func() (in, down broker) {
		in, down = queues("in"), queues("down")
		in.peer.Endpoint = sparing{in.Broker}
		in.count("q", 2)
		down.SetDown(true)
		return in, down
	}
	bubble(t, "fetches nothing after a reload of a paused route", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		in.peer.Endpoint = sparing{in.Broker}
		r := route("r", in.at("q"), out.at("x"))
		b := start(t, r)
		must(t, b.Pause("r", true))
		b.reload(t, nil, edition(r, "2"))
		in.count("q", 2)
		later()
		b.expectState(t, "r", bridge.Paused, "", "")
		must(t, b.Pause("r", false))
		later()
		expect(t, "delivered", out.bodies("x"), "1 2")
	})
	bubble(t, "starts soon after a short outage", func(t *testing.T) {
		in, down := setUp()
		down.peer.ReconnectInterval = time.Minute
		start(t, route("r", in.at("q"), down.at("x")))
		time.Sleep(time.Second)
		down.SetDown(false)
		time.Sleep(3 * time.Second)
		expect(t, "delivered", down.bodies("x"), "1 2")
	})
}
