// Package native is the connector and the listener for crossmq's own protocol, which docs/protocol.md specifies.
// The connector is built on the public client, and the listener on the hub.
package native

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/cmq/wire"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/message"
)

// Link holds the settings that connectors and listeners both have.
type Link struct {
	Heartbeat     time.Duration `yaml:"heartbeat" help:"Like HBINT: how often the client shows that it is alive; the lower of both ends' counts. An end that is silent for twice as long counts as down."`
	KeepAlive     time.Duration `yaml:"keep_alive" help:"Like KAINT: how long a connection is idle before TCP probes it."`
	SequenceWrap  int           `yaml:"sequence_wrap" help:"Like SEQWRAP: the highest sequence number that a channel shows before 1 again, from 100 to 999999999. Both ends must have the same."`
	Conversations int           `yaml:"conversations" help:"Like SHARECNV: the most sources and targets that share one socket; the lower of both ends' counts."`

	// SendExit and ReceiveExit, if set, change each transmission after the handshake, next to the wire. They must be safe
	// for concurrent use, and neither keep their argument nor touch their result again. A failure ends the connection.
	SendExit    func(ctx context.Context, transmission []byte) ([]byte, error) `yaml:"-"`
	ReceiveExit func(ctx context.Context, transmission []byte) ([]byte, error) `yaml:"-"`
}

func defaultLink() Link {
	t := wire.DefaultTerms()
	return Link{Heartbeat: t.Heartbeat, KeepAlive: 15 * time.Second, SequenceWrap: t.SequenceWrap, Conversations: t.Conversations}
}

func (l Link) terms(maxMessageSize int) (wire.Terms, error) {
	t := wire.Terms{Version: wire.Version, MaxMessageSize: maxMessageSize, Heartbeat: l.Heartbeat, SequenceWrap: l.SequenceWrap, Conversations: l.Conversations}
	if l.KeepAlive < time.Second {
		return t, fmt.Errorf("keep_alive is %v, and must be at least 1s", l.KeepAlive)
	}
	return t, t.Check()
}

// Options are a connector's settings.
type Options struct {
	Link
	Compression        string        `yaml:"compression" enum:"none,zlib,zstd" help:"How frames are compressed, in both directions."`
	SendWindow         int           `yaml:"send_window" help:"The most messages that a target leaves unanswered, up to 32768."`
	AnswerTimeout      time.Duration `yaml:"answer_timeout" help:"How long the far end may answer nothing before the unanswered messages are sent again. Default: for ever."`
	Resends            int           `yaml:"resends" min:"0" help:"How many times that happens before the target is opened anew."`
	BatchHeartbeat     time.Duration `yaml:"batch_heartbeat" help:"Like BATCHHB: if set, messages go in batches, and each is committed only if the far end has shown life within this time."`
	NonPersistentSpeed string        `yaml:"non_persistent_speed" enum:"normal,fast" help:"Like NPMSPEED: fast delivers the non-persistent messages at the start of a batch without waiting for its commit."`
	AckTimer           time.Duration `yaml:"ack_timer" help:"How long a source may hold acknowledgements back. Default: not at all."`
	AckThreshold       int           `yaml:"ack_threshold" help:"With ack_timer, the percentage of the source's window at which they go sooner."`

	// MaxMessageSize is the endpoint's max_message_size.
	MaxMessageSize int `yaml:"-"`
}

// Defaults returns the settings of a connector that names none.
func Defaults() Options {
	return Options{
		Link: defaultLink(), Compression: "none", SendWindow: 8192, Resends: 3, NonPersistentSpeed: "normal", AckThreshold: 60,
		MaxMessageSize: wire.DefaultTerms().MaxMessageSize,
	}
}

func (o Options) check() error {
	switch {
	case o.SendWindow < 1 || o.SendWindow > wire.MaxWindow:
		return fmt.Errorf("send_window is %d, and must be from 1 to %d", o.SendWindow, wire.MaxWindow)
	case o.AckThreshold < 1 || o.AckThreshold > 100:
		return fmt.Errorf("ack_threshold is %d, and must be from 1 to 100", o.AckThreshold)
	case o.AnswerTimeout < 0 || o.BatchHeartbeat < 0 || o.AckTimer < 0 || o.Resends < 0:
		return errors.New("answer_timeout, batch_heartbeat, ack_timer and resends cannot be negative")
	case o.NonPersistentSpeed != "normal" && o.NonPersistentSpeed != "fast":
		return fmt.Errorf("non_persistent_speed: %.40q is not normal or fast", o.NonPersistentSpeed)
	}
	_, err := o.terms(o.MaxMessageSize)
	return err
}

// ListenerOptions are a listener's settings, beside the hub's.
type ListenerOptions struct{ Link }

// ListenerDefaults returns the settings of a listener that names none.
func ListenerDefaults() ListenerOptions { return ListenerOptions{defaultLink()} }

// describe checks an address, and returns the traits that connectors and listeners share.
func describe(use bridge.Use, address string) (bridge.Traits, error) {
	traits := bridge.Traits{Protocol: "cmq", KeepsCCSID: true, Positions: use == bridge.Reading, AddressOf: addressOf}
	at := message.ParsePlace(address)
	switch {
	case at.Name == "" || len(address) > wire.MaxText:
		return traits, fmt.Errorf("an address takes from 1 to %d bytes", wire.MaxText)
	case use == bridge.Writing && access.Dots().Wild(at.Name):
		return traits, errors.New("a target cannot have a wildcard")
	default:
		return traits, access.Dots().Check(at.Name)
	}
}

func isTopic(address string) bool { return message.ParsePlace(address).IsTopic() }

func addressOf(p message.Place) string {
	if p.Kind == message.Topic {
		return p.String()
	}
	return p.Name
}
