package mqtt

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/message"
)

const (
	duplicate = 8 // the flag of a PUBLISH that may have been sent before
	// flushBytes is about the most that one write takes, unless one message is larger.
	flushBytes = 128 << 10
)

// outbox follows the messages for a client until it has acknowledged them.
type outbox struct {
	flights []flight // by packet identifier less one
	next    int      // where the search for a free one starts
	active  int      // flights that count against the client's window
	// reserved holds the identifiers under which the last connection sent what it left unanswered, oldest first.
	reserved []uint16
	acked    settlement
	turn     int // the consumer that goes first
}

// flight is a packet identifier in use. The zero flight is free.
type flight struct {
	awaits   byte          // PUBACK, PUBREC or PUBCOMP
	message  uint64        // its Delivery.ID, which gives the order
	consumer *hub.Consumer // nil while it is reserved, and after PUBREC
	tag      uint64
}

// settlement acknowledges deliveries in a row with one call.
type settlement struct {
	consumer    *hub.Consumer
	first, last uint64
}

func (s *settlement) extend(consumer *hub.Consumer, tag uint64) bool {
	if s.consumer != consumer || s.last+1 != tag {
		return false
	}
	s.last = tag
	return true
}

func (s settlement) apply() {
	if s.consumer != nil {
		s.consumer.Settle(s.first, s.last, hub.Ack)
	}
}

func (o *outbox) settle() {
	o.acked.apply()
	o.acked = settlement{}
}

// freeID returns a packet identifier that is not in use.
func (o *outbox) freeID() uint16 {
	if len(o.flights) <= 2*(o.active+len(o.reserved)) && len(o.flights) < math.MaxUint16 {
		o.flights = append(o.flights, flight{}) // half of them stay free, so the search is short
	}
	for o.next %= len(o.flights); o.flights[o.next].awaits != 0; {
		o.next = (o.next + 1) % len(o.flights)
	}
	o.next++
	return uint16(o.next)
}

func (c *client) window() int { return min(c.receiveMax, c.listener.MaxInFlight) }

// answered takes a PUBACK, PUBREC or PUBCOMP. One that nothing awaits is left over from an earlier connection.
func (c *client) answered(a ack) {
	var awaits byte
	if int(a.id) <= len(c.flights) {
		awaits = c.flights[a.id-1].awaits
	}
	if awaits == 0 || awaits == packets.PUBCOMP && a.kind == packets.PUBREC {
		// Until it is released, the client would take the next message under that identifier for a repeat (MQTT-4.3.3-4).
		if a.kind == packets.PUBREC && a.reason < firstFailure {
			c.replies = appendAck(c.replies, packets.PUBREL, a.id)
		}
		return
	}
	f := &c.flights[a.id-1]
	if awaits != a.kind || f.consumer == nil && a.kind != packets.PUBCOMP {
		return
	}
	switch {
	case a.kind == packets.PUBCOMP:
	case a.reason >= firstFailure:
		f.consumer.Reject(f.tag, f.tag, message.Faultf(message.ReasonPutInhibited, "the subscriber refused the message: %v", reason(a.reason)))
	case !c.acked.extend(f.consumer, f.tag):
		c.settle()
		c.acked = settlement{f.consumer, f.tag, f.tag}
	}
	if a.kind == packets.PUBREC && a.reason < firstFailure {
		c.replies = c.appendRelease(c.replies, a.id)
		return
	}
	if c.active >= c.window() {
		c.writer.Wake()
	}
	*f = flight{}
	c.active--
}

// appendRelease adds a PUBREL. Mosquitto's clients hand a message on only then, so their order counts.
func (c *client) appendRelease(dst []byte, id uint16) []byte {
	f := &c.flights[id-1]
	f.awaits, f.consumer, c.unsaved = packets.PUBCOMP, nil, true
	return appendAck(dst, packets.PUBREL, id)
}

// appendDeliveries adds what waits for the client to s.out. A large payload is returned, to be written after that.
func (c *client) appendDeliveries(s *scratch) (tail []byte, more bool) {
	for range c.consumers {
		room := c.window() - c.active
		if room <= 0 {
			break
		}
		c.turn = (c.turn + 1) % len(c.consumers)
		from := c.consumers[c.turn]
		if s.deliveries = from.Take(s.deliveries[:0], room, flushBytes); len(s.deliveries) == 0 {
			if c.turn == 0 && len(c.reserved) > 0 {
				s.out, more = c.abandonReserved(s.out, math.MaxUint64), true
			}
			continue
		}
		now := time.Now().UnixMilli()
		for i := range s.deliveries {
			s.out = append(s.out, tail...)
			tail = c.appendDelivery(s, from, &s.deliveries[i], now)
		}
		clear(s.deliveries)
		if len(tail) < flushBytes {
			s.out, tail = append(s.out, tail...), nil
		}
		return tail, true
	}
	return nil, more
}

// appendDelivery adds a PUBLISH up to its payload, which it returns.
func (c *client) appendDelivery(s *scratch, from *consumer, d *hub.Delivery, now int64) (payload []byte) {
	grant := c.grantFor(from, d.Address)
	s.encoder.PayloadOnly, s.encoder.SubscriptionIDs = !c.v5, grant.ids
	content, err := s.encoder.Encode(d.Message, now)
	if err != nil {
		from.Reject(d.Tag, d.Tag, message.AsFault(err, message.ReasonHeader))
		return nil
	}
	content.Retain = d.Retained || content.Retain && grant.keepRetain
	qos, id := grant.qos, uint16(0)
	own := d.QoS != hub.NoQoS
	if own {
		qos = min(qos, byte(d.QoS-hub.QoS0))
	}
	if from.group == "" {
		s.out = c.abandonReserved(s.out, d.ID)
		if len(c.reserved) > 0 && c.flights[c.reserved[0]-1].message == d.ID {
			id = c.reserved[0]
		}
	}
	again, start := id != 0, len(s.out)
	if again {
		qos = 1 + c.flights[id-1].awaits - packets.PUBACK
	} else if qos > 0 {
		id = c.freeID()
	}
	var fault *message.Fault
	if s.out, fault = appendPublish(s.out, qos, id, d.Address, content, c.maxPacket); fault != nil {
		from.Reject(d.Tag, d.Tag, fault)
		return nil
	}
	if again {
		s.out[start] |= duplicate
		c.reserved = c.reserved[1:]
	}
	if qos > 0 {
		c.flights[id-1] = flight{packets.PUBACK + qos - 1, d.ID, from.Consumer, d.Tag}
		c.active++
		c.unsaved = c.unsaved || qos == 2
	} else if n := len(s.written); n == 0 || !s.written[n-1].extend(from.Consumer, d.Tag) {
		s.written = append(s.written, settlement{from.Consumer, d.Tag, d.Tag})
	}
	if own && !c.v5 && !c.warned && hasFields(d.Message) {
		c.warned = true
		c.conn.Log().Warn("an MQTT 3.1.1 subscriber gets messages without their properties", "client_id", c.id, "topic", d.Address)
	}
	return content.Payload
}

// hasFields reports whether a message has any field that the listener did not give it.
func hasFields(m *message.Message) bool {
	return len(m.Headers) > 0 || m.Key != nil ||
		slices.ContainsFunc(m.Properties, func(f message.Field) bool { return f.Name != message.Retain && f.Name != message.UserID })
}

// abandonReserved gives up the identifiers of messages before this one, which did not come again. A client may hold
// one of QoS 2, and would take the next message under it for a repeat, so those are released.
func (c *client) abandonReserved(dst []byte, before uint64) []byte {
	for ; len(c.reserved) > 0 && c.flights[c.reserved[0]-1].message < before; c.reserved = c.reserved[1:] {
		if id := c.reserved[0]; c.flights[id-1].awaits == packets.PUBACK {
			c.flights[id-1] = flight{}
		} else {
			dst = c.appendRelease(dst, id)
			c.active++
		}
	}
	return dst
}

// savedFlight is a flight in a session's state: its identifier, what it awaits, and its message.
type savedFlight [3]uint64

// saveFlights leaves out those of shared subscriptions, whose messages go back to the group.
func (c *client) saveFlights() (saved []savedFlight) {
	for i, f := range c.flights {
		if f.awaits != 0 && (f.consumer == nil || f.consumer == c.consumers[0].Consumer) {
			saved = append(saved, savedFlight{uint64(i + 1), uint64(f.awaits), f.message})
		}
	}
	return saved
}

// restoreFlights goes by the order of the messages (MQTT-4.6.0-4), which is not that of their identifiers.
func (c *client) restoreFlights(saved []savedFlight) {
	slices.SortStableFunc(saved, func(a, b savedFlight) int { return cmp.Compare(a[2], b[2]) })
	for _, s := range saved {
		id, f := uint16(s[0]), flight{awaits: byte(s[1]), message: s[2]}
		c.flights = append(c.flights, make([]flight, max(0, int(id)-len(c.flights)))...)
		if c.flights[id-1] = f; f.awaits == packets.PUBCOMP {
			c.replies = appendAck(c.replies, packets.PUBREL, id)
			c.active++
		} else {
			c.reserved = append(c.reserved, id)
		}
	}
}
