// Package bridge is the engine: it moves messages along routes, in order, and settles a source only when every
// target has the message. It knows no protocol. An adapter implements Endpoint, holds one connection at a time and
// reports what happened; the engine alone reconnects, retries and dead-letters.
//
// Each adapter has an options struct whose fields carry two tags: yaml, the setting's name, and help, one or two
// sentences for the reference page. A field with a fixed set of values lists them in a third, enum:"a,b".
package bridge

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"sync/atomic"

	"github.com/crossmq/crossmq/message"
)

// Endpoint is a configured peer. It is safe for concurrent use, and each Source and Sink has its own connection.
// The context of an Open call bounds the opening only.
type Endpoint interface {
	// Describe checks an address for one use, without connecting.
	Describe(use Use, address string) (Traits, error)
	// OpenSource returns once the subscription is in place.
	OpenSource(ctx context.Context, s Subscription) (Source, error)
	OpenSink(ctx context.Context, p Publication) (Sink, error)
}

// Use is what an address is wanted for.
type Use uint8

// The uses of an address.
const (
	Reading Use = iota + 1
	Writing
)

// Traits is what the engine and the configuration check need to know about an address.
type Traits struct {
	// Protocol names the protocol: "amqp", "mqtt", "kafka", "cmq", "local" or "file".
	Protocol string
	// Topic says that reading takes a copy, where reading from a queue takes the message away.
	Topic bool
	// Overlaps is set if the address has wildcards. It reports whether some message could be at both addresses;
	// other may have wildcards too.
	Overlaps func(other string) bool
	// Escape is set if the protocol's addresses are too narrow for those of other protocols. It returns a legal
	// address for any text, and a legal one unchanged. The engine carries the real address beside the message.
	Escape func(address string) string
	// Headerless says that a message here is a payload and nothing more.
	Headerless bool
	// Trailless says that the message has header fields here, and yet no place for its TrailProperty.
	Trailless bool
	// KeepsCCSID says that text travels here in any character set, with its label.
	KeepsCCSID bool
	// EmptyDeletes says that an empty body deletes: a Kafka key, or what an MQTT topic retains.
	EmptyDeletes bool
	// DropsBacklog says that the peer discards what a slow reader leaves with it.
	DropsBacklog bool
	// Credited says that the peer sends more only after it has heard that earlier messages are settled.
	Credited bool
	// Positions says that messages read here have a Position.
	Positions bool
	// Commits says that a sink opened for ExactlyOnce is a Committer.
	Commits bool
	// Deduplicates says that the peer takes a message only once for each Outbound.Key.
	Deduplicates bool
	// Partitioned says that the peer gives each stream to one reader of a group at a time, so that sharing keeps order.
	Partitioned bool
	// Filters says that the peer applies a Subscription.Filter, and leaves other messages where they are.
	Filters bool
	// AddressOf returns the address for a reply address. If it is nil, that is the place's name.
	AddressOf func(message.Place) string
	// Loses lists what the endpoint's settings remove from a message written here.
	Loses []string
	// Warnings are shown by the configuration check.
	Warnings []string
}

// Subscription says what a source reads.
type Subscription struct {
	Address string
	// ID is the same on every run of one bridge, and differs for each of its sources. Client ids, groups and
	// durable subscriptions derive from it. It holds only letters, digits, '.', '_' and '-'.
	ID string
	// Instance tells replicas of one bridge apart. It is empty for a lone one. Ids that replicas must share
	// (a consumer group) leave it out; those that they must not (a client id) include it.
	Instance string
	// Role says how the source stands to those of the other replicas.
	Role Role
	// Window and WindowBytes are the most that the engine leaves unsettled. A source asks its peer for no more than
	// Window messages, and stops reading ahead at about WindowBytes where its protocol allows.
	Window      int
	WindowBytes int
	// Share is what ReadAhead returns, unless it is nil or holds 0.
	Share *atomic.Int64
	// Wanted, unless it is nil, is closed once the target of a route that is not paused is connected. A source whose
	// peer drops the messages that go back to it too often fetches none before.
	Wanted <-chan struct{}
	// AtMostOnce says that a message that Receive has returned must never come again, even after a crash.
	AtMostOnce bool
	// Filter is a JMS selector for the peer to apply, or "".
	Filter string
	// ExactlyOnce says that every route of the source drops a message whose Position it has already delivered.
	ExactlyOnce bool
	// Temporary says that no session, group or subscription may stay behind, and that a log is read from its start.
	Temporary bool
	// Once says that the reader leaves after Window messages, so that more should not be asked for.
	Once bool
	Log  *slog.Logger
}

// ReadAhead returns how many bytes are worth holding for Receive now. That falls while many sources have backlogs.
func (s Subscription) ReadAhead() int {
	if s.Share == nil {
		return math.MaxInt32
	}
	return int(cmp.Or(s.Share.Load(), math.MaxInt32))
}

// Source is one connection's stream of messages. Receive and Settle may run at the same time, each on one goroutine.
// After an error the engine calls no more Receive, may still Settle, and then closes the source and opens another.
type Source interface {
	// Receive waits for a message, and returns it with all others that are waiting, in order. The caller owns the
	// result. A message that cannot be decoded is returned with its Fault set. Cancelling ctx only ends the wait.
	// A file returns io.EOF at its end, and is not opened again.
	Receive(ctx context.Context) ([]message.Message, error)
	// Settle acknowledges the n oldest unsettled messages. It does not wait for the peer, and its failure shows in Receive.
	Settle(n int)
	// Close makes sure that the peer has every settlement, giving up when ctx ends, and disconnects.
	// Unsettled messages stay with the peer, in order, and do not count as failed deliveries where that can be avoided.
	Close(ctx context.Context) error
}

// Publication says what a sink is for.
type Publication struct {
	// ID and Instance are as in Subscription; ID differs for each sink.
	ID, Instance string
	// Address is the one address that the sink will be sent to, or "" if it varies from message to message.
	Address string
	// Prefix is what the configuration says that every address starts with. The rest may come from a message.
	Prefix string
	// Replies says that the addresses are reply addresses, as Traits.AddressOf gave them.
	Replies bool
	// Reports says that the messages are reports, for which the messages that they are about wait.
	Reports bool
	// DeadLetters says that no message may replace another. One that the sink rejects comes again as a body, without a key.
	DeadLetters bool
	// AtMostOnce says that the sink must not send a message again by itself if that could duplicate it.
	AtMostOnce bool
	// ExactlyOnce says that messages will come with a Mark, a Key or both.
	ExactlyOnce bool
	// PayloadSuffices says that a subscriber who is sent no headers loses nothing unasked: there is an envelope,
	// the source has no headers, or the configuration accepts the loss.
	PayloadSuffices bool
	// Reflected says that the messages come from this same endpoint.
	Reflected bool
	// Retrying, if set, is for a sink that rides out a lasting failure by itself, also while it opens, to say so meanwhile.
	// It does not block, and is safe for concurrent use.
	Retrying func(cause error)
	Log      *slog.Logger
}

// Sink is one connection to a target. It serves one goroutine.
type Sink interface {
	// Send writes the whole batch in order, with as many in flight as the peer allows, waits for the peer's answers,
	// and sets each Outcome. It must not change a message, or keep the batch, a message or its lists of fields.
	// An error means that the connection is of no more use: outcomes that were set still count, and the engine
	// closes the sink and opens another.
	Send(ctx context.Context, batch []Outbound) error
	// Close disconnects, giving up when ctx ends.
	Close(ctx context.Context) error
}

// Outbound is a message on its way to a target. Its address may come from a message, so the sink checks it.
type Outbound struct {
	Address string
	Message *message.Message
	// Letter, if set, is the message before any envelope hid its fields. It is not to be sent.
	Letter *message.Message
	// Mark and Key are zero unless the message must arrive exactly once. Key is the same each time that one
	// message is sent, and differs for any other.
	Mark message.Position
	Key  [16]byte
	// FormerKey, if set, works out the Key under which an older release would have stored the message in a disk queue.
	FormerKey func() [16]byte
	// Terms is for a disk queue, which gives it back as Message.Terms.
	Terms string
	// Fleeting says that the message need not survive a loss of power, so that no sync or commit has to wait for it.
	Fleeting bool
	// Expires is when a sink that holds the message must give it up, in Unix milliseconds, or 0 for never.
	// An envelope or a send exit may hide that from the message's own headers.
	Expires int64

	Outcome Outcome
}

// Outcome is what became of one message. The zero Outcome is Unknown.
type Outcome struct {
	Status Status
	// Cause says why a message was not accepted. For Rejected it should be a *message.Fault.
	Cause error
}

// Status is the kind of an Outcome.
type Status uint8

// The statuses.
const (
	// Unknown: the target may or may not have the message.
	Unknown Status = iota
	// Accepted: the target has taken responsibility.
	Accepted
	// Retry: the target does not have the message, and may take it later. It is down, full, or not set up yet.
	Retry
	// Rejected: the target can never take this message, though it takes others.
	Rejected
)
