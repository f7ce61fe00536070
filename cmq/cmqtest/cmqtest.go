// Package cmqtest runs a real bridge with a native listener inside a test or an example.
package cmqtest

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/crossmq/crossmq/adapters/local"
	"github.com/crossmq/crossmq/adapters/native"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/store"
)

// Route is a route between ENDPOINT:ADDRESS ports. The listener is app, and the disk queues are local.
type Route struct {
	From, To string
	Delivery bridge.Delivery
}

// Config describes a bridge. The zero Config has one route, from app:in to app:out.
type Config struct {
	Routes  []Route
	DataDir string
	// Peers are further endpoints, by name.
	Peers map[string]bridge.Endpoint
	// Change may alter the listener's settings.
	Change func(*hub.Setup, *native.ListenerOptions)
}

// Bridge is a running bridge.
type Bridge struct {
	// URL is the listener's, and Addr its host:port or path.
	URL, Addr string
	Channels  *native.Channels
	// Stop drains the routes and waits for the end. It may be called again.
	Stop func() error
}

// listening tells when the engine has made the hub listen.
type listening struct {
	*hub.Hub
	started chan struct{}
}

func (l listening) Listen(plan bridge.Plan) error {
	err := l.Hub.Listen(plan)
	if err == nil {
		close(l.started)
	}
	return err
}

// Start returns once the bridge listens, on a free loopback port unless Change says otherwise.
func Start(c Config) (_ *Bridge, err error) {
	log, setup, options := slog.New(slog.DiscardHandler), hub.Local("app"), native.ListenerDefaults()
	endpoints, closeDisk := map[string]bridge.Endpoint{}, func() error { return nil }
	maps.Copy(endpoints, c.Peers)
	if c.DataDir != "" {
		o := local.Defaults()
		o.DataDir = c.DataDir
		disk, err := local.New(o)
		if err == nil {
			err = disk.Open(log)
		}
		if err != nil {
			return nil, err
		}
		endpoints[bridge.LocalName], closeDisk = disk, disk.Close
		setup.Store = func() (*store.Store, error) { return disk.Store(), nil }
	}
	if setup.Scheme = "cmq"; c.Change != nil {
		c.Change(&setup, &options)
	}
	b := &Bridge{Channels: native.NewChannels(setup.Store)}
	listener := listening{started: make(chan struct{})}
	if listener.Hub, err = native.NewListener(setup, options, b.Channels); err != nil {
		return nil, errors.Join(err, closeDisk())
	}
	endpoints["app"] = listener
	engine, err := newEngine(c.Routes, endpoints, log)
	if err != nil {
		return nil, errors.Join(err, closeDisk())
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- errors.Join(engine.Run(ctx), closeDisk()) }()
	b.Stop = sync.OnceValue(func() error {
		cancel()
		return <-done
	})
	select {
	case <-listener.started:
	case err := <-done:
		cancel()
		return nil, err
	}
	b.Addr = listener.Addr().String()
	b.URL = setup.Scheme + "://" + b.Addr
	return b, nil
}

func newEngine(routes []Route, endpoints map[string]bridge.Endpoint, log *slog.Logger) (*bridge.Bridge, error) {
	peers := map[string]*bridge.Peer{}
	for name, e := range endpoints {
		peers[name] = &bridge.Peer{Name: name, Endpoint: e, PeerOptions: bridge.DefaultPeerOptions()}
		peers[name].ReconnectInterval = 100 * time.Millisecond
	}
	port := func(text string) bridge.Port {
		name, address, _ := strings.Cut(text, ":")
		return bridge.Port{Peer: peers[name], Address: address}
	}
	if routes == nil {
		routes = []Route{{From: "app:in", To: "app:out"}}
	}
	var all []bridge.Route
	for i, r := range routes {
		route := bridge.Route{Name: "r" + strconv.Itoa(i), From: port(r.From), To: []bridge.Port{port(r.To)}, RouteOptions: bridge.DefaultRouteOptions()}
		route.Delivery = cmp.Or(r.Delivery, route.Delivery)
		all = append(all, route)
	}
	options := bridge.DefaultOptions()
	options.Name, options.DrainTimeout = "test", 100*time.Millisecond
	return bridge.New(options, peers, all, log)
}
