package mqtt

import (
	"maps"
	"slices"

	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/bridge/hub"
	mapping "github.com/crossmq/crossmq/mapping/mqtt"
	"github.com/crossmq/crossmq/message"
)

// inbox follows a client's publishes until they are answered. It outlives a connection that leaves some at QoS 2
// unanswered, so that the next one can tell a repeat from a new message.
type inbox struct {
	publisher *hub.Publisher
	receipts  []receipt
	results   []hub.Result // for the first receipts
	owed      int          // publishes that this connection must answer
	// held has each QoS 2 identifier from its PUBLISH to its PUBREL, with the outcome once there is one.
	held    map[uint16]hub.Result
	repeats map[uint16]int // how often each has come again on this connection while it had no outcome
	broken  bool           // a route stopped, so the publisher is of no more use
	refusal error          // ends the connection, and no later publish is answered on it
}

// receipt is a publish that awaits its answer.
type receipt struct {
	id    uint16
	qos   byte
	stale bool // it came on an earlier connection
}

var errRouteStopped = object(packets.DisconnectUnspecifiedError, "a route stopped before it settled a message: send it again")

// receive adds a PUBLISH to c.batch. At most left packets remain in its read.
func (c *client) receive(p packet, now int64, left int) error {
	topic, id, content, err := p.publish()
	if err != nil || p.qos() == 0 && p.first&duplicate != 0 {
		return malformed("PUBLISH: the flags, the topic's length or the packet identifier is wrong")
	}
	if c.decoder == nil {
		c.decoder = &mapping.Decoder{PayloadOnly: !c.v5}
	}
	m := c.decoder.Decode(content, p.retained(), now)
	if problem := c.decoder.Hop.Breach; problem != nil {
		return breach("PUBLISH", problem)
	}
	if m.Address, err = c.resolve(topic, c.decoder.Hop); err != nil {
		return err
	}
	in, r := c.inbox, receipt{id: id, qos: p.qos()}
	if r.qos > 0 {
		if c.v5 && in.owed >= c.listener.MaxInFlight || in.owed >= 2*hub.MaxPending {
			return object(packets.DisconnectReceiveMaximumExceeded, "more than %d publishes await their answers", in.owed)
		}
		in.owed++
	}
	if r.qos == 2 {
		if outcome, held := in.held[id]; held {
			c.repeat(r, outcome)
			return nil
		}
		in.hold(id, hub.Result{})
	}
	in.receipts = append(in.receipts, r)
	if c.batch == nil {
		c.batch = make([]message.Message, 0, left)
	}
	(hub.QoS0 + hub.QoS(r.qos)).Mark(&m)
	c.batch = append(c.batch, m)
	return nil
}

// repeat answers a QoS 2 publish that has come again as soon as the first has an outcome. Any later, the client might
// have released the identifier, and would take the answer for that of its next message.
func (c *client) repeat(r receipt, outcome hub.Result) {
	in := c.inbox
	if outcome.Status != hub.Unknown {
		c.replies = c.appendReceipt(c.replies, r, outcome)
		return
	}
	if in.repeats == nil {
		in.repeats = map[uint16]int{}
	}
	in.repeats[r.id]++
}

// giveUp forgets the last n publishes, which found no room before the connection ended. The client sends them again,
// like the packets that were not handled, except at QoS 0.
func (c *client) giveUp(n int, unhandled []packet) {
	lost := 0
	for _, p := range unhandled {
		if p.kind() == packets.PUBLISH && p.qos() == 0 {
			lost++
		}
	}
	c.mu.Lock()
	in := c.inbox
	kept := len(in.receipts) - n
	for _, r := range in.receipts[kept:] {
		switch r.qos {
		case 0:
			lost++
		case 2:
			delete(in.held, r.id)
		}
	}
	in.receipts = in.receipts[:kept]
	c.mu.Unlock()
	if lost > 0 {
		c.conn.Log().Warn("the connection ended while its route was blocked, so publishes at QoS 0 are lost: "+
			"this many that were read, and any that were not", "client_id", c.id, "messages", lost)
	}
}

func (in *inbox) hold(id uint16, outcome hub.Result) {
	if in.held == nil {
		in.held = map[uint16]hub.Result{}
	}
	in.held[id] = outcome
}

// resolve returns the topic of a PUBLISH, and keeps its alias.
func (c *client) resolve(topic []byte, hop mapping.Hop) (string, error) {
	switch {
	case hop.Identified:
		return "", violation("PUBLISH: only a server may give a subscription identifier")
	case hop.Aliased && (hop.Alias == 0 || hop.Alias > maxAliases):
		return "", object(packets.DisconnectTopicAliasInvalid, "the topic alias %d is not between 1 and %d", hop.Alias, maxAliases)
	case len(topic) == 0:
		if known := c.aliases[hop.Alias]; known != "" {
			return known, nil
		}
		return "", violation("PUBLISH has neither a topic nor a known alias")
	case c.topic != string(topic):
		name := string(topic)
		switch err := mapping.CheckTopic(name); {
		case err != nil && !mapping.WellFormed(name):
			return "", malformed("PUBLISH, topic: %v", mapping.ErrString)
		case err != nil:
			return "", object(packets.DisconnectTopicNameInvalid, "%v", err)
		}
		c.topic = name
	}
	if hop.Aliased {
		if c.aliases == nil {
			c.aliases = map[uint16]string{}
		}
		c.aliases[hop.Alias] = c.topic
	}
	return c.topic, nil
}

// release answers a PUBREL.
func (c *client) release(id uint16) {
	if c.inbox.held[id].Status == hub.Accepted {
		delete(c.inbox.held, id)
		c.unsaved = true
	} else if c.v5 {
		c.replies = c.appendAnswer(c.replies, packets.PUBCOMP, "", byte(id>>8), byte(id), packets.PubcompPacketIdentifierNotFound)
		return
	}
	c.replies = appendAck(c.replies, packets.PUBCOMP, id)
}

// next returns the oldest receipt with its outcome, if that has come.
func (in *inbox) next() (r receipt, outcome hub.Result, ok bool) {
	if len(in.receipts) == 0 || in.broken {
		return r, outcome, false
	}
	if len(in.results) == 0 {
		if in.results = in.publisher.Results(nil); len(in.results) == 0 {
			return r, outcome, false
		}
	}
	r, outcome = in.receipts[0], in.results[0]
	if in.results[0].N--; outcome.N == 1 {
		in.results = in.results[1:]
	}
	in.receipts, in.broken = in.receipts[1:], outcome.Status == hub.Unknown
	if r.qos == 2 {
		in.held[r.id] = outcome
	}
	return r, outcome, !in.broken
}

// appendReceipts answers the publishes that have an outcome. An error ends the connection.
func (c *client) appendReceipts(dst []byte) ([]byte, error) {
	in := c.inbox
	for in.refusal == nil {
		r, outcome, ok := in.next()
		if !ok {
			break
		}
		if !r.stale {
			dst = c.appendReceipt(dst, r, outcome)
		}
		if r.qos == 2 {
			for range in.repeats[r.id] {
				dst = c.appendReceipt(dst, r, outcome)
			}
			delete(in.repeats, r.id)
		}
	}
	if in.broken && in.refusal == nil {
		in.refusal = errRouteStopped
	}
	return dst, in.refusal
}

func (c *client) appendReceipt(dst []byte, r receipt, outcome hub.Result) []byte {
	in, kind := c.inbox, packets.PUBACK
	if in.refusal != nil {
		return dst
	}
	if r.qos == 2 {
		if kind, c.unsaved = packets.PUBREC, true; outcome.Status != hub.Accepted {
			delete(in.held, r.id)
		}
	}
	in.owed -= int(min(r.qos, 1))
	switch {
	case outcome.Status == hub.Accepted && r.qos == 0:
	case outcome.Status == hub.Accepted:
		dst = appendAck(dst, kind, r.id)
	case c.v5 && r.qos > 0:
		dst = c.appendAnswer(dst, kind, outcome.Fault.Text, byte(r.id>>8), byte(r.id), refusalCode(outcome.Fault))
	default:
		in.refusal = object(refusalCode(outcome.Fault), "%s", outcome.Fault.Text)
	}
	return dst
}

func refusalCode(fault *message.Fault) byte {
	switch fault.Reason {
	case message.ReasonNotAuthorized:
		return packets.PubackNotAuthorized
	case message.ReasonUnknownAddress:
		return packets.PubackTopicNameInvalid
	case message.ReasonFormat, message.ReasonHeader, message.ReasonSourceCCSID, message.ReasonNotConverted, message.ReasonTooBig:
		return packets.PubackPayloadFormatInvalid
	default:
		return packets.PubackImplementationSpecificError
	}
}

// unfinished reports whether the routes have yet to settle a message of QoS 2.
func (in *inbox) unfinished() bool {
	return !in.broken && slices.ContainsFunc(in.receipts, func(r receipt) bool { return r.qos == 2 })
}

// carryOver readies the inbox for the next connection of its session.
func (in *inbox) carryOver(c *hub.Conn, wake func()) {
	for i := range in.receipts {
		in.receipts[i].stale = true
	}
	in.owed, in.repeats, in.refusal = 0, nil, nil
	c.Adopt(in.publisher, wake)
	for ok := true; ok; {
		_, _, ok = in.next()
	}
	if in.broken {
		maps.DeleteFunc(in.held, func(_ uint16, outcome hub.Result) bool { return outcome.Status == hub.Unknown })
		*in = inbox{publisher: c.NewPublisher(wake), held: in.held}
	}
}
