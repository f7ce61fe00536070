// Package hub is all that listeners share, so that each of them is wire protocol alone. To the engine a Hub is the
// Endpoint and Server of a listen: endpoint. To a protocol it hands each connection as a Conn.
//
// A protocol's package has a constructor that takes a Setup and its own options, and returns New(setup, Protocol{...}).
// Its Serve function then goes like this:
//
//	func serve(c *hub.Conn) {
//		// Read the handshake into a small buffer, then:
//		c.Login(user, password, clientID)            // or c.SCRAM
//		c.Admit(hub.Client{ID: clientID})
//		w := c.NewWriter(flush)                      // flush writes p.Results and consumer.Take, and whatever else is due
//		p := c.NewPublisher(w.Wake)
//		for /* each read from c */ {
//			p.Publish(batch)                         // all the messages of that read
//			consumer, err := c.Subscribe(hub.Subscription{Address: a, Window: 100, Wake: w.Wake})
//			consumer.Settle(first, last, hub.Ack)
//		}
//		c.End(err)
//		w.Stop()
//		flush()                                      // the last results; then say why, by context.Cause(c.Context())
//	}
//
// An idle connection thus costs one goroutine. Every method is safe for concurrent use unless it says otherwise.
// A wake function is called with the hub's locks held: it must not block, nor call the hub, except for Writer.Wake.
//
// # Addresses
//
// With Protocol.AllTopics every address is a topic's name. Otherwise addresses are as message.ParsePlace reads them:
// topic://NAME and temp-topic://NAME are topics, and NAME, queue:///NAME and the rest are queues. That holds for
// routes and clients alike. Rules, Delivery.Address and the Address that a route sees hold the bare name.
// Clients and rules never see the topic prefix.
package hub

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/internal/logs"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/message"
)

// Options are the settings of every listener.
type Options struct {
	access.Options
	TLS                      netx.ServerTLS  `yaml:"tls" help:"Settings for a listener whose scheme is encrypted."`
	MaxConnections           int             `yaml:"max_connections" min:"0" help:"Like MAXINST: the most clients at once. 0 shuts everyone out."`
	MaxConnectionsPerAddress int             `yaml:"max_connections_per_address" min:"0" help:"Like MAXINSTC: the most clients from one IP address. 0 shuts everyone out."`
	HandshakeTimeout         time.Duration   `yaml:"handshake_timeout" help:"How long a client may take from connecting to having logged in."`
	TopicPrefix              string          `yaml:"topic_prefix" help:"Like TPROOT: text that routes see in front of every topic, and clients do not."`
	ClientIDs                string          `yaml:"client_ids" enum:"unique,repeatable" help:"Whether two connections may have one client id. An MQTT client always takes its id over."`
	DurableSharing           string          `yaml:"durable_sharing" enum:"as_asked,exclusive,sharable" help:"Whether a durable subscription has one consumer at a time or several. as_asked leaves that to the client."`
	MaxSubscriptions         int             `yaml:"max_subscriptions" min:"0" help:"The most consumers and temporary queues of one connection, and the most filters of one subscription."`
	MaxDurables              int             `yaml:"max_durable_subscriptions" min:"0" help:"The most durable subscriptions and persistent sessions."`
	MaxQueued                int             `yaml:"max_queued" min:"1" help:"The most messages that the listener itself answers for in one subscription or temporary queue. Later ones wait at their source."`
	MaxQueuedBytes           bridge.ByteSize `yaml:"max_queued_bytes" help:"The same bound in bytes. One message is always let through."`
	MaxRetained              int             `yaml:"max_retained" min:"0" help:"The most retained messages."`
	MaxRetainedBytes         bridge.ByteSize `yaml:"max_retained_bytes" help:"The same bound in bytes."`
}

// Defaults returns the defaults.
func Defaults() Options {
	return Options{
		MaxConnections: 20_000, MaxConnectionsPerAddress: 20_000, HandshakeTimeout: 10 * time.Second,
		ClientIDs: "unique", DurableSharing: "as_asked", MaxSubscriptions: 1000, MaxDurables: 100_000,
		MaxQueued: 10_000, MaxQueuedBytes: 16 << 20, MaxRetained: 100_000, MaxRetainedBytes: 256 << 20,
	}
}

// Setup is a listener as the configuration resolved it.
type Setup struct {
	// Name is the endpoint's. State on disk is kept under it.
	Name string
	// Scheme and Path are the URL's, for the protocol's own use (a WebSocket).
	Scheme, Path string
	// Network is "tcp", with host:port as the Address, or "unix", with a file's path.
	Network, Address string
	// Secure says that connections use TLS.
	Secure bool
	// MaxMessageSize is the endpoint's, for the protocol to enforce as it reads.
	MaxMessageSize int
	Options
	// Exit is the security exit, or nil.
	Exit access.Exit
	// Store is called once, by Listen. Without it, or if it returns nil, nothing is kept on disk.
	// The caller closes the store after Serve has returned.
	Store func() (*store.Store, error)
	// Estate is shared with the listeners that this one replaces, or is replaced by. It may be nil.
	Estate *Estate
	// Unpacked says that the engine overwrites what it receives: the endpoint has an envelope or receive exits.
	Unpacked bool
}

// Local returns the setup of a listener with default options on a free loopback port.
func Local(name string) Setup {
	return Setup{
		Name: name, Network: "tcp", Address: "127.0.0.1:0", Options: Defaults(),
		MaxMessageSize: int(bridge.DefaultPeerOptions().MaxMessageSize),
	}
}

// Protocol is what sets one kind of listener apart.
type Protocol struct {
	// Describe checks a route's address. The hub fills in Topic and Overlaps.
	Describe func(use bridge.Use, address string) (bridge.Traits, error)
	// Wildcards is the matching rule: access.Slashes(), access.Dots() or the like.
	Wildcards access.Wildcards
	// AllTopics says that the protocol has no queues.
	AllTopics bool
	// Check, if set, says why clients could never be sent a message at this address (as they would see it).
	// A route's message for such an address is rejected.
	Check func(address string) error
	// Gather makes reads from a busy connection wait a moment for more, as netx.Gathering does.
	// It suits protocols whose clients write each small packet by itself.
	Gather bool
	// StallLimit, if set, ends a connection whose Publish has been blocked for so long while it has unsettled deliveries.
	// It is for protocols that cannot limit what a client sends: the route may be waiting for acknowledgements
	// that are behind the unread messages.
	StallLimit time.Duration
	// ReadWill makes a will's message. A protocol that calls Conn.SetWill needs it.
	ReadWill func(Will) message.Message
	// Sent, if set, returns the IDs of the deliveries that a subscription's state lists as begun, so that
	// Subscription.Finishes covers them after a restart.
	Sent func(state []byte) []uint64
	// Serve speaks the protocol on one connection, after TLS, on a goroutine of its own. It must return soon after a
	// read fails. The hub then closes what it left open. A WebSocket is layered on the Conn here.
	Serve func(c *Conn)
}

// Hub is one listener. It implements bridge.Endpoint, bridge.Server and bridge.Replanner.
type Hub struct {
	setup    Setup
	protocol Protocol
	gate     *access.Gate
	tls      atomic.Pointer[tls.Config]
	plan     atomic.Pointer[plan]

	// Listen sets these.
	log      *slog.Logger
	listener net.Listener
	journal  *journal // nil without a disk

	door     door
	in       intake
	wills    registry
	stampers sync.Pool

	// mu guards the way out: the rest, and every outlet, queue and Consumer.
	mu            sync.Mutex
	seq           uint64
	queues        map[string]*queue
	subscriptions map[*queue]struct{}
	named         map[string]*queue
	durables      int
	filters       filterIndex
	waiting       []*entry // for topics that have no subscription, by seq
	retained      map[string]retained
	retainedBytes int
	sweeper       sweeper
	serving       bool // Listen has restored all of that
	stopped       bool
}

// New checks the setup and reads its files. It does not take the address.
func New(s Setup, p Protocol) (*Hub, error) {
	h := &Hub{
		setup: s, protocol: p, seq: uint64(time.Now().UnixNano()),
		queues: map[string]*queue{}, subscriptions: map[*queue]struct{}{}, named: map[string]*queue{}, retained: map[string]retained{},
		door: door{conns: map[*Conn]struct{}{}, ids: map[string]*Conn{}, admitted: map[string]int{}, greeting: map[string]int{}},
	}
	h.filters.Wildcards, h.in.room.L = p.Wildcards, &h.in.mu
	h.wills.byClient, h.in.heldBack = map[string]*testament{}, map[string]int{}
	h.plan.Store(new(plan))
	h.stampers.New = func() any { return new(stamper) }
	var err error
	switch {
	case s.HandshakeTimeout <= 0:
		return nil, errors.New("handshake_timeout must be above zero")
	case p.Wildcards.Wild(s.TopicPrefix):
		return nil, errors.New("topic_prefix cannot hold a wildcard")
	case s.Secure:
		config, err := s.TLS.Server()
		if err != nil {
			return nil, fmt.Errorf("tls: %w", err)
		}
		h.Renew(config)
	case !reflect.ValueOf(s.TLS).IsZero():
		return nil, errors.New("there are tls settings, but the listener's scheme is not encrypted")
	}
	host, _, _ := net.SplitHostPort(s.Address)
	h.gate, err = access.New(s.Options.Options, access.Setting{
		Wildcards: p.Wildcards, Local: s.Network == "unix" || access.Loopback(host), Certificates: s.TLS.CA != "", Exit: s.Exit,
		Warn: func(text string, args ...any) { h.log.Warn(text, args...) },
	})
	if err != nil {
		return nil, err
	}
	return h, nil
}

// Addr returns the address that Listen took.
func (h *Hub) Addr() net.Addr { return h.listener.Addr() }

// TLS returns what new connections are secured with, or nil.
func (h *Hub) TLS() *tls.Config { return h.tls.Load() }

// Renew makes new connections use other certificates. Those that are open stay so.
func (h *Hub) Renew(config *tls.Config) { h.tls.Store(config) }

// Describe implements bridge.Endpoint.
func (h *Hub) Describe(use bridge.Use, address string) (bridge.Traits, error) {
	traits, err := h.protocol.Describe(use, address)
	if err != nil {
		return traits, err
	}
	at, w := h.place(address), h.protocol.Wildcards
	traits.Topic, traits.Overlaps = at.topic, nil
	if w.Wild(at.name) {
		traits.Overlaps = func(other string) bool {
			there := h.place(other)
			return there.topic == at.topic && w.Overlaps(at.name, there.name)
		}
	}
	return traits, w.Check(at.name)
}

// Listen implements bridge.Server.
func (h *Hub) Listen(plan bridge.Plan) (err error) {
	h.log = logs.OrDiscard(plan.Log)
	if err := h.Replan(plan); err != nil {
		return err
	}
	if h.listener, err = listen(h.setup.Network, h.setup.Address); err != nil {
		return err
	}
	if err := h.recover(); err != nil {
		return errors.Join(err, h.listener.Close())
	}
	h.inherit()
	h.resumeWills()
	h.log.Info("listening", "address", h.Addr().String())
	return nil
}

// place is an address that has been read.
type place struct {
	name  string
	topic bool
}

func (h *Hub) place(address string) place {
	if h.protocol.AllTopics {
		return place{address, true}
	}
	p := message.ParseAddress(address)
	return place{p.Name, !isTemporary(p.Name) && p.IsTopic()}
}

// renameReply returns the headers with the name of a reply topic changed, and whether they have one.
func (h *Hub) renameReply(headers message.Fields, rename func(name string) string) (message.Fields, bool) {
	reply := headers.Get(message.ReplyTo).Str()
	if reply == "" || !h.place(reply).topic {
		return headers, false
	}
	p := message.ParsePlace(reply)
	p.Name = rename(p.Name)
	return headers.With(message.ReplyTo, message.StringValue(p.String())), true
}

// replyPlace reads a reply address. Where all are topics, a mapping may still have given it a scheme.
func (h *Hub) replyPlace(reply string) place {
	if h.protocol.AllTopics {
		reply = message.ParsePlace(reply).Name
	}
	return h.place(reply)
}

// temporaryPrefix starts the name of every temporary queue.
const temporaryPrefix = "cmq-temp-"

func isTemporary(name string) bool { return strings.HasPrefix(name, temporaryPrefix) }
