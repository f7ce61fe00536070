package bridge

import (
	"context"
	"log/slog"
	"time"

	"github.com/crossmq/crossmq/message"
)

// Committer is a Sink that stores, atomically with each message, its Mark. Within a batch it accepts nothing of a
// stream after a message of it that it did not accept, since the later mark would cover that one too.
//
// The engine calls Resume before it first sends a stream's messages on a connection, and leaves out those that
// the answer covers. So after any failure, a new connection resolves the doubt.
type Committer interface {
	// Resume fences every older writer of this Publication's stream, whose sends fail from then on, and returns the
	// highest Seq that is committed, or 0. A sink that passes marks on to a peer which drops repeats may answer less.
	Resume(ctx context.Context, stream string) (committed uint64, err error)
}

// Feeder is a Sink whose peers are applications, which may want more messages before they acknowledge any.
// A route uses Offer and Outcomes, each on one goroutine, in place of Send.
type Feeder interface {
	// Offer takes a batch without waiting for its outcomes, and must not keep the slice.
	// The feeder itself gives a message out again until someone settles it.
	Offer(ctx context.Context, batch []Outbound) error
	// Outcomes waits for the outcome of the oldest message that has none yet, and returns it with those that follow
	// without a gap. Each is Accepted or Rejected. The slice is valid until the next call.
	Outcomes(ctx context.Context) ([]Outcome, error)
}

// Refuser is a Source whose publisher is waiting, and can be told that its message will never be delivered.
type Refuser interface {
	// Refuse turns the coming settlement of m, an element of a result of Receive, into a refusal.
	// It is safe for concurrent use.
	Refuse(m *message.Message, cause *message.Fault)
}

// Loser is a Source whose unsettled messages can pass to another reader, as in a rebalance.
type Loser interface {
	// Lost is closed once that has happened. The engine then abandons those messages at once.
	Lost() <-chan struct{}
}

// Lagger is a Source that knows how many messages wait for it at its peer.
type Lagger interface {
	// Lag does not block, and is safe for concurrent use. A list of servers returns -1 if none of them says.
	Lag() int64
}

// Retrier is a Source that rides out some failures by itself, such as that of one partition.
type Retrier interface {
	// Trouble returns the failure that keeps messages from being read, or nil. It does not block, and is safe for concurrent use.
	Trouble() (since time.Time, cause error)
}

// Voucher is a Source that checks what its publishers claim, and so must see the inside of an envelope too.
type Voucher interface {
	// Vouch holds opened, which came in the envelope m, to the rules that m was held to: it stamps the publisher's
	// identity and authorises the addresses. m is an element of a result of Receive.
	Vouch(m, opened *message.Message) *message.Fault
}

// Server is an Endpoint that applications connect to.
type Server interface {
	// Listen takes the server's address and opens its state. The engine calls it once, before any Open.
	Listen(plan Plan) error
	// Serve runs until ctx ends, which is after the routes have drained. It then sends the acknowledgements
	// that are due, and releases all that Listen took.
	Serve(ctx context.Context) error
}

// Finisher is a Server that may have last messages for its routes.
type Finisher interface {
	// Finish is called when the bridge is told to stop, while the routes still read. It returns once they have settled
	// those messages, or when ctx ends.
	Finish(ctx context.Context)
}

// Replanner is a Server that takes a new plan while it serves.
type Replanner interface {
	// Replan is called after the routes that are gone have drained, and before new ones open.
	Replan(plan Plan) error
}

// Heir is an Endpoint with a memory that must outlast a reload.
type Heir interface {
	// Inherit is given the endpoint that had its name, after that one's routes have drained and before its own open.
	Inherit(old Endpoint)
}

// Plan tells a server which of its addresses have routes, whether or not they are open at the moment.
type Plan struct {
	// Name is the bridge's.
	Name   string
	Reads  []Subscription
	Writes []Publication
	Log    *slog.Logger
}

// Exit is a chain of users' exits of one kind. It is safe for concurrent use.
type Exit interface {
	// Apply gives each passage a verdict, in order. It blocks while an exit is down, and rejects the message that
	// brings one down. After a verdict of Again or Stop, later passages may be left Undecided.
	// It fails only when ctx ends.
	Apply(ctx context.Context, route string, batch []Passage) error
}

// Passage is one message's way through an Exit.
type Passage struct {
	// Message is replaced, never changed, if the verdict is Pass and an exit edited it.
	Message *message.Message
	Verdict Verdict
	// Address, if an exit sets it, replaces the address on each of the route's targets.
	Address string
	// Fault says why, for Reject, Again and Stop.
	Fault *message.Fault
	// Trail is nil unless a tap wants to see the message as each exit leaves it.
	Trail *Trail
}

// Verdict is an exit's decision.
type Verdict uint8

// The verdicts.
const (
	Undecided Verdict = iota
	Pass
	Drop   // counted, and acknowledged at the source
	Reject // a dead letter
	Again  // offer the message again after a wait
	Stop   // stop the route; the message stays at the source
)
