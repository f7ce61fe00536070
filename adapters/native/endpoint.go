package native

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"sync"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/message"
)

// endpoint is a connector. Its sources and sinks are conversations of one client, which lasts as long as any does.
type endpoint struct {
	options   Options
	newClient func() (*cmq.Client, error)

	mu     sync.Mutex
	client *cmq.Client
	users  int
}

// New checks the settings and returns a connector. It does not connect.
func New(peer netx.Peer, o Options) (bridge.Endpoint, error) {
	address := url.URL{Scheme: peer.Scheme}
	err := o.check()
	switch {
	case err != nil:
	case peer.Scheme == "cmq+unix" && peer.Path != "":
		address.Path, err = filepath.Abs(peer.Path)
	case len(peer.Hosts) == 1:
		address.Host = peer.Hosts[0]
	default:
		err = errors.New("a cmq endpoint has one host, or the path of a Unix socket")
	}
	if err != nil {
		return nil, err
	}
	e := &endpoint{options: o, newClient: func() (*cmq.Client, error) {
		return cmq.New(address.String(), cmq.Options{
			User: peer.User, Password: peer.Password, TLS: peer.TLS, MaxMessageSize: o.MaxMessageSize, Compression: o.Compression,
			Heartbeat: o.Heartbeat, KeepAlive: o.KeepAlive, SequenceWrap: o.SequenceWrap, Conversations: o.Conversations,
			LocalAddress: peer.Local.String(), Reconnect: cmq.ReconnectNothing, SendExit: o.SendExit, ReceiveExit: o.ReceiveExit,
		})
	}}
	if _, err := e.newClient(); err != nil {
		return nil, err
	}
	return e, nil
}

func (e *endpoint) Describe(use bridge.Use, address string) (bridge.Traits, error) {
	traits, err := describe(use, address)
	traits.Topic, traits.Commits = isTopic(address), use == bridge.Writing
	if name, w := message.ParsePlace(address).Name, access.Dots(); err == nil && w.Wild(name) {
		if !traits.Topic {
			return traits, fmt.Errorf("only a topic can have a wildcard: write topic://%s", name)
		}
		traits.Overlaps = func(other string) bool { return isTopic(other) && w.Overlaps(name, message.ParsePlace(other).Name) }
	}
	return traits, err
}

// acquire returns the shared client. Each call needs a release.
func (e *endpoint) acquire() *cmq.Client {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.users++; e.client == nil {
		e.client, _ = e.newClient() // New has checked the settings
	}
	return e.client
}

func (e *endpoint) release(ctx context.Context) {
	var idle *cmq.Client
	e.mu.Lock()
	if e.users--; e.users == 0 {
		idle, e.client = e.client, nil
	}
	e.mu.Unlock()
	if idle != nil {
		_ = idle.Close(ctx) // each conversation has reported its own end
	}
}
