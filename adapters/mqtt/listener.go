package mqtt

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"sync"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/access"
	mapping "github.com/crossmq/crossmq/mapping/mqtt"
)

// ListenerOptions holds the settings of an MQTT listener.
type ListenerOptions struct {
	// MaxInFlight has a bound that keeps a session's state within hub.MaxState.
	MaxInFlight int      `yaml:"max_in_flight" min:"1" max:"16384" help:"The most unacknowledged messages in each direction of one connection, up to 16384. An MQTT 5 subscriber may ask for fewer."`
	Origins     []string `yaml:"origins" help:"The web origins, such as https://app.example.com, whose pages may open a WebSocket. Default: only the listener's own."`
}

// ListenerDefaults returns the settings of a listener that names none.
func ListenerDefaults() ListenerOptions { return ListenerOptions{MaxInFlight: 1024} }

// listener is what the connections of one listener share beyond the hub.
type listener struct {
	ListenerOptions
	setup     hub.Setup
	webSocket bool
	maxPacket int
	scratch   sync.Pool

	groups sync.Mutex // serializes changes to the members of shared subscriptions

	mu      sync.Mutex
	parked  map[string]*inbox // by client id
	pruneAt int
}

// Listen checks the settings and returns a listener for MQTT 5 and 3.1.1 clients. It does not take the address.
func Listen(s hub.Setup, o ListenerOptions) (*hub.Hub, error) {
	l := &listener{ListenerOptions: o, setup: s, webSocket: s.Scheme == "ws" || s.Scheme == "wss", parked: map[string]*inbox{}}
	// max_message_size bounds the body and the other fields separately.
	l.maxPacket = min(2*min(s.MaxMessageSize, maxPacket)+math.MaxUint16, maxPacket)
	l.scratch.New = func() any { return new(scratch) }
	if len(o.Origins) > 0 && !l.webSocket {
		return nil, errors.New("origins: needs a ws or wss listener")
	}
	for _, origin := range o.Origins {
		if u, err := url.Parse(origin); err != nil || u.Host == "" || origin != u.Scheme+"://"+u.Host {
			return nil, fmt.Errorf("origins: %q is not SCHEME://HOST or SCHEME://HOST:PORT", origin)
		}
	}
	return hub.New(s, hub.Protocol{
		Describe: l.describe, Wildcards: access.Slashes(), AllTopics: true, Check: mapping.CheckTopic, Gather: true,
		StallLimit: 10 * time.Second, ReadWill: willMessage, Sent: sentMessages, Serve: l.serve,
	})
}

func (l *listener) describe(use bridge.Use, address string) (bridge.Traits, error) {
	traits := bridge.Traits{Protocol: "mqtt"}
	if use == bridge.Writing {
		return traits, mapping.CheckTopic(address)
	}
	_, group, err := mapping.ParseFilter(address)
	if group != "" {
		err = fmt.Errorf("%q is a shared subscription, which is for clients: a route from a listener reads a plain filter", address)
	}
	return traits, err
}
