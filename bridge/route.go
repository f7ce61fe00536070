package bridge

import (
	"strings"
	"time"
)

// AddressVariable stands, in a target's address, for the address that a message came from.
const AddressVariable = "${address}"

// Peer is an endpoint with the settings that the engine applies to every protocol.
type Peer struct {
	Name     string
	Endpoint Endpoint
	// Location is the same for peers that are the same broker.
	Location string
	PeerOptions
}

// PeerOptions are the settings of every endpoint that concern the engine.
type PeerOptions struct {
	MaxMessageSize    ByteSize      `yaml:"max_message_size" help:"The largest body, and the largest total of other fields, that is read from or written to this endpoint."`
	AcceptLoss        bool          `yaml:"accept_loss" help:"As on a route, for every route to this endpoint."`
	ReconnectAttempts int           `yaml:"reconnect_attempts" min:"-1" help:"How many times in a row a lost or refused source is bound again before its routes stop: 0 is never, -1 for ever. Targets are tried for ever."`
	ReconnectInterval time.Duration `yaml:"reconnect_interval" help:"The longest wait between attempts. Waits start at 50 ms and grow."`
}

// DefaultPeerOptions returns the defaults.
func DefaultPeerOptions() PeerOptions {
	return PeerOptions{MaxMessageSize: 100 << 20, ReconnectAttempts: -1, ReconnectInterval: 5 * time.Second}
}

// Port is an address on a peer.
type Port struct {
	*Peer
	Address string

	traits Traits
}

func (p Port) String() string { return p.Name + ":" + p.Address }

func (p Port) varies() bool { return strings.Contains(p.Address, AddressVariable) }

// Route moves the messages of one source to each of its targets.
type Route struct {
	Name       string
	From       Port
	To         []Port
	DeadLetter *Port
	RouteOptions
}

func (r *Route) String() string {
	targets := make([]string, len(r.To))
	for i, to := range r.To {
		targets[i] = to.String()
	}
	return r.Name + ": " + r.From.String() + " -> " + strings.Join(targets, ", ")
}

// RouteOptions are a route's settings, apart from its addresses.
type RouteOptions struct {
	Delivery         Delivery   `yaml:"delivery" enum:"at_least_once,at_most_once" help:"Whether a message may be repeated, or may be lost, when a connection or the bridge fails."`
	Order            Order      `yaml:"order" enum:"pipelined,strict" help:"strict sends one message at a time, so that a message which the target refuses is never overtaken."`
	AcceptLoss       bool       `yaml:"accept_loss" help:"Start even though a target cannot carry all that the source has."`
	MaxInFlight      int        `yaml:"max_in_flight" min:"1" max:"65535" help:"The most messages taken from the source and not yet acknowledged."`
	MaxInFlightBytes ByteSize   `yaml:"max_in_flight_bytes" help:"The same bound in bytes. One message is always let through."`
	Convert          Conversion `yaml:"convert" help:"Character set conversion of the body."`
}

// DefaultRouteOptions returns the defaults.
func DefaultRouteOptions() RouteOptions {
	return RouteOptions{
		Delivery: AtLeastOnce, Order: Pipelined, MaxInFlight: 2048, MaxInFlightBytes: 8 << 20,
		Convert: Conversion{Unmappable: FailUnmappable},
	}
}

// Delivery is a route's guarantee.
type Delivery string

// The guarantees.
const (
	AtLeastOnce Delivery = "at_least_once"
	AtMostOnce  Delivery = "at_most_once"
)

// Order says how many messages a target may have in flight.
type Order string

// The orders.
const (
	Pipelined Order = "pipelined"
	Strict    Order = "strict"
)
