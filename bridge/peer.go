package bridge

import (
	"io"
	"strings"
	"time"

	"github.com/crossmq/crossmq/message"
)

// AddressVariable stands, in a target's address, for the address that a message came from.
const AddressVariable = "${address}"

// Peer is an endpoint with what the engine does for every protocol.
type Peer struct {
	Name     string
	Endpoint Endpoint
	// Location lists the hosts, between commas or spaces. It is empty where what is written is never read back.
	Location string
	// Envelope and the exits are nil if there are none. Going out, the envelope comes first; coming in, last.
	Envelope                Envelope
	SendExits, ReceiveExits Exit
	PeerOptions
}

// sharesBroker reports whether what is written to one peer may be read from the other.
func (p *Peer) sharesBroker(other *Peer) bool {
	if p.Location == other.Location {
		return p.Location != ""
	}
	between := func(r rune) bool { return r == ',' || r == ' ' }
	for mine := range strings.FieldsFuncSeq(p.Location, between) {
		for theirs := range strings.FieldsFuncSeq(other.Location, between) {
			if mine == theirs {
				return true
			}
		}
	}
	return false
}

// Envelope puts whole messages into the payload of others. It is safe for concurrent use.
type Envelope interface {
	// Describe returns the traits that an address has with the envelope.
	Describe(bare Traits) Traits
	// Enclose returns the message that carries m to an address with those bare traits.
	Enclose(m *message.Message, bare *Traits, now time.Time) (*message.Message, error)
	// Open returns the message that outer carries from an address with those bare traits.
	Open(outer *message.Message, bare *Traits, now time.Time) (message.Message, error)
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

	template Template
	variable bool
	bare     Traits // of the endpoint alone
	traits   Traits // with the envelope
}

func (p Port) String() string { return p.Name + ":" + p.Address }

func (p *Port) varies() bool { return p.variable }

// serves reports whether the peer is one of our listeners.
func (p *Peer) serves() bool {
	_, serves := p.Endpoint.(Server)
	return serves
}

func (p *Port) same(other Port) bool { return p.Peer == other.Peer && p.Address == other.Address }

// isAlso is same for any spelling of a queue's name.
func (p *Port) isAlso(other Port) bool { return p.Peer == other.Peer && p.hasAddress(other.Address) }

func (p *Port) hasAddress(address string) bool {
	return p.Address == address || p.traits.AddressOf != nil && unqualified(p.Address) == unqualified(address)
}

// unqualified returns NAME for queue://NAME and queue:///NAME, and any other address as it is.
func unqualified(address string) string {
	rest, isQueue := strings.CutPrefix(address, "queue://")
	if name := strings.TrimPrefix(rest, "/"); isQueue && !strings.Contains(name, "/") {
		return name
	}
	return address
}

// ended reports whether a source's error is the end of its messages. From a connection, an EOF is a failure.
func (p *Port) ended(err error) bool {
	return err == io.EOF && p.traits.Protocol == fileProtocol //nolint:errorlint // so is a wrapped one
}

// describe checks the address and learns its traits.
func (p *Port) describe(use Use) (err error) {
	if p.template, err = ParseTemplate(p.Address); err != nil {
		return err
	}
	p.variable = p.template.has((*part).variable)
	p.bare, err = p.Endpoint.Describe(use, p.template.sample())
	if p.traits = p.bare; p.Envelope != nil {
		p.traits = p.Envelope.Describe(p.bare)
	}
	return err
}

// enclose returns m in the port's envelope, if it has one.
func (p *Port) enclose(m *message.Message, now time.Time) (*message.Message, *message.Fault) {
	if p.Envelope == nil {
		return m, nil
	}
	outer, err := p.Envelope.Enclose(m, &p.bare, now)
	if err != nil {
		return nil, message.AsFault(err, message.ReasonHeader)
	}
	if outer != m {
		outer.Position = m.Position // a listener knows its own clients' messages by it
	}
	return outer, nil
}

// open replaces m with what received holds, which is m after the receive exits. On a fault m stays as it arrived.
// source is where m has just come from, or nil.
func (p *Port) open(m, received *message.Message, source Source, now time.Time) {
	if p.Envelope == nil {
		if received != m {
			*m = *received
		}
		return
	}
	inner, err := p.Envelope.Open(received, &p.bare, now)
	if err != nil {
		m.Fault = message.AsFault(err, message.ReasonHeader)
		return
	}
	inner.Address, inner.Partition, inner.Position, inner.Terms = m.Address, m.Partition, m.Position, m.Terms
	if voucher, ok := source.(Voucher); ok {
		if m.Fault = voucher.Vouch(m, &inner); m.Fault != nil {
			return
		}
	} else if p.serves() {
		// A replayed envelope has no publisher to answer for what is inside.
		m.Fault = message.Faultf(message.ReasonNotAuthorized, "an envelope from a listener can be opened only on arrival")
		return
	}
	*m = inner
}
