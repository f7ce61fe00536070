package bridge

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/crossmq/crossmq/message"
)

// Route moves the messages of one source to each of its targets.
type Route struct {
	Name       string
	From       Port
	To         []Port
	DeadLetter *Port
	Exits      Exit      // the message exits, or nil
	RetryExit  RetryExit // or nil
	Selector   Selector  // or nil
	// Unmatched and DropUnmatched say what becomes of a message that no route of the source selects.
	Unmatched     *Port
	DropUnmatched bool
	Edits         Edits
	// Ledger returns where pending requests are kept. It is nil without a disk.
	Ledger func() (Ledger, error)
	// Version differs whenever anything differs that the route was made from, apart from its endpoints.
	Version string
	RouteOptions

	placement string // what the replicas do with the route, or "" on a lone bridge
	replyPort Port
	requests  *requests // set if the route listens for answers
	answers   *requests // set if the route is the one that takes them back
}

// RetryExit decides whether and when a message that a target refused is tried again. attempt counts from 1.
type RetryExit func(ctx context.Context, route string, m *message.Message, attempt int, cause string) (again bool, after time.Duration, err error)

func (r *Route) String() string {
	targets := make([]string, len(r.To))
	for i, to := range r.To {
		targets[i] = to.String()
	}
	text := r.Name + ": " + r.From.String() + " -> " + strings.Join(targets, ", ")
	if r.placement != "" {
		text += " (" + r.placement + ")"
	}
	return text
}

// RouteOptions are a route's settings, apart from those that name something else in the configuration.
type RouteOptions struct {
	Delivery              Delivery      `yaml:"delivery" enum:"at_least_once,at_most_once,exactly_once" help:"Whether a message may be repeated, may be lost, or neither, when a connection or the bridge fails."`
	NonPersistentDelivery Delivery      `yaml:"non_persistent_delivery" enum:"at_least_once,at_most_once,exactly_once" help:"The same for messages whose JMSDeliveryMode is 1. Default: as delivery."`
	Order                 Order         `yaml:"order" enum:"pipelined,strict,key" help:"strict sends one message at a time, so that a message which the target refuses is never overtaken. key does so for each key, with all keys in flight at once; it does not go with exactly_once, or with a listener as a target."`
	Store                 Choice        `yaml:"store" enum:"auto,true,false" help:"Acknowledge the source from our disk, and forward to each target when it is there. auto stores, if there is a data_dir, for a source that drops its backlog and where exactly_once needs it."`
	Sync                  Sync          `yaml:"sync" enum:"always,persistent,never" help:"Which messages are synced to our disk before the source is acknowledged. The others survive a crash of the bridge, but not a loss of power."`
	Replicas              Replicas      `yaml:"replicas" enum:"auto,share,one,each" help:"Whether [replicas](scaling.md) share the source, have one read it while the others stand by, or each get all of a topic. auto shares a log or a queue, elects a reader for a queue whose route needs one, and gives each all of an MQTT topic."`
	Election              string        `yaml:"election" help:"The Kafka endpoint that elects the one replica. It implies replicas: one. Default: the route's own, else the first in the alphabet."`
	OnlyOn                string        `yaml:"only_on" help:"The one instance that reads the source, with no standby."`
	Overrun               Overrun       `yaml:"overrun" enum:"wait,keep_oldest,keep_newest" help:"What an at_most_once route does when max_in_flight is reached: wait, or drop and count."`
	Failed                Policy        `yaml:"failed" enum:"dead_letter,discard,log,forward" help:"What becomes of a message that can never be delivered. log discards it with a log line. forward sends one that cannot be converted as it is, and dead-letters others."`
	Expired               Policy        `yaml:"expired" enum:"discard,log,dead_letter,forward" help:"What becomes of a message whose time to live has run out. It is counted in any case."`
	TTL                   time.Duration `yaml:"ttl" help:"A time to live for every message, in place of its own."`
	DefaultTTL            time.Duration `yaml:"default_ttl" help:"A time to live for messages that have none."`
	DeliveryMode          DeliveryMode  `yaml:"delivery_mode" enum:"as_sent,persistent,non_persistent" help:"Forces JMSDeliveryMode."`
	Replies               string        `yaml:"replies" help:"An address on the target's endpoint. Requests are answered there, and the bridge takes each answer back to its asker."`
	ReplyTo               []string      `yaml:"reply_to" help:"The reply addresses that senders may name, for replies and reports. A last * matches any text. Default: any that the bridge does not read from."`
	ReplyTimeout          time.Duration `yaml:"reply_timeout" help:"How long a request stays pending."`
	MaxPending            int           `yaml:"max_pending" min:"1" help:"The most requests that are pending. More wait."`
	Reports               bool          `yaml:"reports" help:"Make the MQ reports that messages ask for."`
	LogMessages           bool          `yaml:"log_messages" help:"Log each message when it is received, and when it is stored, forwarded or set aside. The lines hold its ids, and never its body."`
	AcceptLoss            bool          `yaml:"accept_loss" help:"Start even though a target cannot carry all that the source has."`
	MaxInFlight           int           `yaml:"max_in_flight" min:"1" max:"32767" help:"The most messages taken from the source and not yet acknowledged. Default: 2000; 3072 from an AMQP broker; 8192 where exactly_once goes by positions and every target commits them."`
	MaxInFlightBytes      ByteSize      `yaml:"max_in_flight_bytes" help:"The same bound in bytes. One message is always let through."`
	Convert               Conversion    `yaml:"convert" help:"Conversion of the body."`
}

// DefaultRouteOptions returns the defaults.
func DefaultRouteOptions() RouteOptions {
	return RouteOptions{
		Delivery: AtLeastOnce, Order: Pipelined, Store: Auto, Sync: SyncAlways, Replicas: AutoReplicas, Overrun: Wait,
		Failed: DeadLetter, Expired: Discard, DeliveryMode: AsSent, ReplyTimeout: 10 * time.Minute, MaxPending: 100_000, Reports: true,
		MaxInFlightBytes: 8 << 20, Convert: Conversion{Unmappable: FailUnmappable},
	}
}

// promises reports whether the route promises d for some messages, and whether for all.
func (o *RouteOptions) promises(d Delivery) (some, all bool) {
	return o.Delivery == d || o.NonPersistentDelivery == d, o.Delivery == d && o.NonPersistentDelivery == d
}

// The defaults of max_in_flight.
const (
	// usualWindow makes batches of 1,000. Brokers' own limits are round, and a few messages more would cost a round trip.
	usualWindow = 2000
	// creditedWindow has room for a third batch, which is on its way from a distant source while two are at the bridge.
	creditedWindow = 3072
	// committedWindow spreads the cost of a transaction. A crash repeats nothing there, so it may be larger.
	committedWindow = 8192
)

// window returns how many messages the route may have unacknowledged at its source, or at one of its own queues.
func (r *Route) window(from Port) int {
	_, once := r.promises(ExactlyOnce)
	switch {
	case r.MaxInFlight != 0:
		return r.MaxInFlight
	case once && from.traits.Positions && !slices.ContainsFunc(r.To, func(to Port) bool { return !to.traits.Commits }):
		return committedWindow
	case from.traits.Credited:
		return creditedWindow
	default:
		return usualWindow
	}
}

// Delivery is a route's guarantee.
type Delivery string

// The guarantees.
const (
	AtLeastOnce Delivery = "at_least_once"
	AtMostOnce  Delivery = "at_most_once"
	ExactlyOnce Delivery = "exactly_once"
)

// Order says how many messages a target may have in flight.
type Order string

// The orders.
const (
	Pipelined Order = "pipelined"
	Strict    Order = "strict"
	ByKey     Order = "key"
)

// Policy says what becomes of a message that is not to be delivered.
type Policy string

// The policies.
const (
	DeadLetter Policy = "dead_letter"
	Discard    Policy = "discard"
	Log        Policy = "log"
	Forward    Policy = "forward"
)

// DeliveryMode says whether a route forces JMSDeliveryMode.
type DeliveryMode string

// The choices.
const (
	AsSent             DeliveryMode = "as_sent"
	ForcePersistent    DeliveryMode = "persistent"
	ForceNonPersistent DeliveryMode = "non_persistent"
)

// Choice is a yes or no that may be left to the engine.
type Choice string

// The choices.
const (
	Auto Choice = "auto"
	Yes  Choice = "true"
	No   Choice = "false"
)

// Sync says which messages must be on stable storage before they count as stored.
type Sync string

// The choices.
const (
	SyncAlways     Sync = "always"
	SyncPersistent Sync = "persistent"
	SyncNever      Sync = "never"
)

// Overrun says which messages a full window keeps.
type Overrun string

// The choices.
const (
	Wait       Overrun = "wait"
	KeepOldest Overrun = "keep_oldest"
	KeepNewest Overrun = "keep_newest"
)
