// Package mqtt connects to MQTT 5 and 3.1.1 brokers, and listens for their clients, over TCP, TLS or WebSocket.
//
// The paho libraries write and read the packets that set the connector's connections up. Messages and their
// acknowledgements take one loop of our own for both versions, a whole read or write at a time: paho's clients spend
// goroutines, timers and system calls on each message. The files named listener*.go are the other role.
package mqtt

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/netx"
	mapping "github.com/crossmq/crossmq/mapping/mqtt"
	"github.com/crossmq/crossmq/message"
)

type endpoint struct {
	peer    netx.Peer
	options Options
	v5      bool

	// subscribed holds, by client id, the filter that a lasting session was last granted, or "" if that is in doubt.
	subscribed sync.Map
	// lessons holds, by client id, the lesson of a sink's last connection.
	lessons sync.Map
	// sources is kept by their allowances.
	sources crowd

	mu sync.Mutex
	// Who uses a client_id that was set by hand: the source of this address or, if there is none, this sink.
	reader, writer string
}

// New checks the settings and returns an endpoint. It does not connect.
func New(peer netx.Peer, o Options) (bridge.Endpoint, error) {
	switch {
	case !slices.Contains([]string{"mqtt", "mqtts", "ws", "wss"}, peer.Scheme):
		return nil, fmt.Errorf("%q is not mqtt, mqtts, ws or wss", peer.Scheme)
	case (peer.Scheme == "mqtts" || peer.Scheme == "wss") && peer.TLS == nil:
		return nil, fmt.Errorf("%s needs TLS settings", peer.Scheme)
	case len(peer.Hosts) != 1:
		return nil, errors.New("an MQTT endpoint has one host")
	case !mapping.Legal(peer.User) || len(peer.Password) > mapping.MaxString:
		return nil, errors.New("the user must be UTF-8 without control characters; user and password take at most 65535 bytes each")
	case o.Version == Version311 && peer.User == "" && peer.Password != "":
		return nil, errors.New("MQTT 3.1.1 takes a password only with a user")
	}
	if err := o.check(); err != nil {
		return nil, err
	}
	return &endpoint{peer: peer, options: o, v5: o.Version != Version311}, nil
}

// Describe also reserves a client_id that was set by hand for the first address to read, so that two sources
// are refused before either can take the other's session.
func (e *endpoint) Describe(use bridge.Use, address string) (bridge.Traits, error) {
	traits := bridge.Traits{Protocol: "mqtt", Topic: true, Headerless: !e.v5, DropsBacklog: true}
	if use == bridge.Writing {
		traits.EmptyDeletes = e.options.Retain == RetainAlways
		if !e.v5 && e.options.Retain == RetainNever {
			traits.Loses = []string{message.Retain}
		}
		return traits, mapping.CheckTopic(address)
	}
	filter, group, err := mapping.ParseFilter(address)
	if err != nil {
		return traits, err
	}
	if group != "" || mapping.CheckTopic(address) != nil {
		traits.Overlaps = func(other string) bool {
			second, _, err := mapping.ParseFilter(other)
			return err == nil && filter.Overlaps(second)
		}
	}
	traits.Warnings = []string{"an MQTT broker drops messages once too many wait for a slow or absent subscriber: " +
		"raise its queue limit (Mosquitto: max_queued_messages, 1000 by default)"}
	return traits, e.reserve(address)
}

func (e *endpoint) reserve(address string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.options.ClientID != "" && e.reader != "" && e.reader != address {
		return fmt.Errorf("client_id serves one source, and %q has it until the bridge restarts: "+
			"leave client_id out, or give this source its own endpoint", e.reader)
	}
	e.reader = address
	return nil
}

func (e *endpoint) sourceID(sub bridge.Subscription) string {
	if sub.Temporary && e.options.ClientID == "" {
		return "crossmq" + rand.Text()[:16] // 23 letters and digits, which every broker takes
	}
	if sub.Role == bridge.Elected {
		sub.Instance = "" // there is one session, which the leader holds
	}
	return withInstance(cmp.Or(e.options.ClientID, sub.ID), sub.Instance)
}

// sinkID never returns a source's id: a sink's clean start would erase that source's session.
func (e *endpoint) sinkID(p bridge.Publication) string {
	if e.options.ClientID == "" {
		return withInstance(p.ID+"-out", p.Instance)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.reader == "" && (e.writer == "" || e.writer == p.ID) {
		e.writer = p.ID
		return withInstance(e.options.ClientID, p.Instance)
	}
	return withInstance(e.options.ClientID+"-"+p.ID, p.Instance)
}

func withInstance(id, instance string) string {
	if instance == "" {
		return id
	}
	return id + "-" + instance
}
