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
