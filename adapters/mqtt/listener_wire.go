package mqtt

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/bridge/hub"
	mapping "github.com/crossmq/crossmq/mapping/mqtt"
)

const (
	maxConnect = 32 << 10
	maxAliases = 64
)

// cursor reads the fields of a packet's body. After its first failure it returns zeros.
type cursor struct {
	packet string
	rest   []byte
	err    error
}

func (c *cursor) fail(field string, problem error) {
	if c.rest = nil; c.err == nil {
		c.err = breach(c.packet+", "+field, problem)
	}
}

func (c *cursor) take(field string, n int) []byte {
	if n > len(c.rest) {
		c.fail(field, errors.New("runs past the end of the packet"))
		return make([]byte, min(n, 2))
	}
	taken := c.rest[:n]
	c.rest = c.rest[n:]
	return taken
}

func (c *cursor) byte(field string) byte     { return c.take(field, 1)[0] }
func (c *cursor) uint16(field string) uint16 { return binary.BigEndian.Uint16(c.take(field, 2)) }
func (c *cursor) data(field string) []byte   { return c.take(field, int(c.uint16(field))) }

// text returns a copy.
func (c *cursor) text(field string) string {
	s := string(c.data(field))
	if !mapping.WellFormed(s) {
		c.fail(field, mapping.ErrString)
	}
	return s
}

func (c *cursor) packetID() uint16 {
	id := c.uint16("packet identifier")
	if id == 0 {
		c.fail("packet identifier", errors.New("is 0"))
	}
	return id
}

func (c *cursor) properties(allowed mapping.PropertySet, visit func(id byte, number uint32, encoded []byte)) {
	var err error
	if c.rest, err = mapping.ReadProperties(c.rest, allowed, visit); err != nil {
		c.fail("properties", err)
	}
}

// end returns the first failure. Bytes that are left over are one.
func (c *cursor) end() error {
	if len(c.rest) > 0 {
		c.fail("end", fmt.Errorf("%d bytes are left over", len(c.rest)))
	}
	return c.err
}

// terms are what a client's CONNECT settles for the whole connection.
type terms struct {
	id         string
	v5         bool
	clean      bool
	terse      bool // no reason strings on acknowledgements
	keepAlive  time.Duration
	expiry     uint32 // the session's, in seconds
	receiveMax int
	maxPacket  int
	will       *hub.Will
}

const neverExpires = math.MaxUint32

// readConnect fills t in as far as it gets, so that a refusal can be in the client's version.
func (t *terms) readConnect(p packet) (user, password string, err error) {
	const reserved, clean, hasWill, willQoS, willRetain, hasPassword, hasUser = 1, 2, 4, 0x18, 0x20, 0x40, 0x80
	c := cursor{packet: "CONNECT", rest: p.body}
	name, level := c.text("protocol name"), c.byte("protocol level")
	switch {
	case p.first != packets.CONNECT<<4 || c.err != nil || name != "MQTT" && name != "MQIsdp":
		return "", "", malformed("the first packet is not an MQTT CONNECT")
	case name != "MQTT" || level != 4 && level != 5:
		return "", "", object(packets.ConnackUnsupportedProtocolVersion, "protocol level %d is neither MQTT 3.1.1 nor 5", level)
	}
	flags := c.byte("flags")
	*t = terms{v5: level == 5, clean: flags&clean != 0, receiveMax: math.MaxUint16, maxPacket: maxPacket}
	t.keepAlive = time.Duration(c.uint16("keep alive")) * time.Second
	if flags&reserved != 0 || flags&willQoS == willQoS || flags&hasWill == 0 && flags&(willQoS|willRetain) != 0 ||
		!t.v5 && flags&(hasUser|hasPassword) == hasPassword {
		c.fail("flags", fmt.Errorf("%#02x is not allowed", flags))
	}
	if t.v5 && p.padded {
		c.fail("remaining length", mapping.ErrPadded)
	}
	if t.v5 {
		err = t.readProperties(&c)
	} else if !t.clean {
		t.expiry = neverExpires
	}
	t.id = c.text("client id")
	if flags&hasWill != 0 {
		t.will = readWill(&c, t.v5, flags&willRetain != 0)
		t.will.QoS = hub.QoS0 + hub.QoS(flags&willQoS>>3)
	}
	if flags&hasUser != 0 {
		user = c.text("user name")
	}
	if flags&hasPassword != 0 {
		password = string(c.data("password"))
	}
	if c.end() != nil {
		return "", "", c.err
	}
	return user, password, err
}

func (t *terms) readProperties(c *cursor) (err error) {
	authData := false
	c.properties(mapping.InConnect, func(id byte, n uint32, _ []byte) {
		err, authData = errors.Join(err, t.set(id, n)), authData || id == mapping.AuthData
	})
	if authData && err == nil {
		return violation("CONNECT has authentication data without a method")
	}
	return err
}

func (t *terms) set(property byte, n uint32) error {
	switch property {
	case mapping.AuthMethod:
		return object(packets.ConnackBadAuthenticationMethod, "the listener has no authentication method but the user name and password")
	case mapping.SessionExpiry:
		t.expiry = n
	case mapping.ProblemInfo:
		t.terse = n == 0
	case mapping.ReceiveMaximum:
		t.receiveMax = int(n)
	case mapping.MaxPacketSize:
		t.maxPacket = int(min(n, maxPacket))
	}
	if n == 0 && (property == mapping.ReceiveMaximum || property == mapping.MaxPacketSize) ||
		n > 1 && (property == mapping.ProblemInfo || property == mapping.ResponseInfo) {
		return violation("CONNECT: property %d cannot be %d", property, n)
	}
	return nil
}

func readWill(c *cursor, v5, retain bool) *hub.Will {
	w := &hub.Will{Retain: retain}
	var properties []byte
	if v5 {
		c.properties(mapping.InWill, func(id byte, n uint32, encoded []byte) {
			if id == mapping.WillDelay {
				w.Delay = time.Duration(n) * time.Second
			} else {
				properties = append(properties, encoded...)
			}
		})
	}
	if w.Address = c.text("will topic"); !mapping.IsTopic(w.Address) {
		c.fail("will topic", errors.New("is empty or has a wildcard"))
	}
	w.Content = append(appendSized(nil, properties), c.data("will payload")...)
	var decoder mapping.Decoder
	if decoder.Decode(w.Content, retain, 0); decoder.Hop.Breach != nil {
		c.fail("will", decoder.Hop.Breach)
	}
	return w
}

// readAck reads a client's acknowledgement. Any code of 0x80 and above passes for a failure, since Mosquitto gives one
// that is not among PUBACK's.
func readAck(p packet) (ack, error) {
	if a, err := p.ack(); err == nil && a.id != 0 && (len(p.body) == 2 || string(p.body[2:]) == "\x00\x00") {
		return a, nil // the usual forms of success
	}
	c := cursor{packet: "an acknowledgement", rest: p.body}
	a := ack{kind: p.kind(), id: c.packetID()}
	if len(c.rest) > 0 {
		a.reason = c.byte("reason code")
	}
	if len(c.rest) > 0 {
		c.properties(mapping.InAck, func(byte, uint32, []byte) {})
	}
	if c.end() == nil && a.reason != 0 && a.reason < firstFailure && (a.reason != packets.PubackNoMatchingSubscribers || a.kind > packets.PUBREC) {
		return a, violation("a packet of type %d cannot have the reason code %#02x", a.kind, a.reason)
	}
	return a, c.err
}

// request is a SUBSCRIBE or an UNSUBSCRIBE.
type request struct {
	id      uint16
	filters []requestedFilter
}

type requestedFilter struct {
	address string
	filterOptions
	noLocal  bool
	retained byte // when to send retained messages
}

// maxRequested bounds the filters of one request.
const maxRequested = math.MaxUint16

func readRequest(p packet, v5 bool) (r request, err error) {
	c, allowed, reserved := cursor{packet: "SUBSCRIBE", rest: p.body}, mapping.InSubscribe, byte(0xfc)
	if p.kind() == packets.UNSUBSCRIBE {
		c.packet, allowed = "UNSUBSCRIBE", mapping.InUnsubscribe
	}
	r.id = c.packetID()
	var identifier uint32
	if v5 {
		reserved = 0xc0
		c.properties(allowed, func(id byte, n uint32, _ []byte) {
			if id == mapping.SubscriptionID {
				if identifier = n; n == 0 {
					err = violation("SUBSCRIBE: the subscription identifier is 0")
				}
			}
		})
	}
	for len(c.rest) > 0 && len(r.filters) < maxRequested {
		f := requestedFilter{address: c.text("topic filter")}
		// To MQTT 3.1.1, $share is a level like any other.
		if _, _, wrong := mapping.SplitFilter(f.address); wrong != nil && (v5 || !shared(f.address)) {
			err = violation("%s, filter %d: %v", c.packet, len(r.filters)+1, wrong)
		}
		if p.kind() == packets.SUBSCRIBE {
			b := c.byte("options")
			f.filterOptions, f.noLocal, f.retained = filterOptions{QoS: b & 3, KeepRetain: b&8 != 0, ID: identifier}, b&4 != 0, b>>4&3
			if b&reserved != 0 {
				c.fail("options", fmt.Errorf("%#02x has a reserved bit", b))
			} else if f.QoS > 2 || f.retained > packets.RetainDoNotSend {
				err = violation("SUBSCRIBE: the options %#02x are not allowed", b)
			}
		}
		r.filters = append(r.filters, f)
	}
	if len(r.filters) == 0 {
		err = violation("%s has no topic filter", c.packet)
	}
	if c.end() != nil {
		return r, c.err
	}
	return r, err
}

// readDisconnect applies a client's DISCONNECT.
func (t *terms) readDisconnect(p packet) error {
	c, code, expiry := cursor{packet: "DISCONNECT", rest: p.body}, byte(0), t.expiry
	if t.v5 && len(c.rest) > 0 {
		code = c.byte("reason code")
	}
	if t.v5 && len(c.rest) > 0 {
		c.properties(mapping.InDisconnect, func(id byte, n uint32, _ []byte) {
			if id == mapping.SessionExpiry {
				expiry = n
			}
		})
	}
	if c.end() != nil {
		return c.err
	}
	if t.expiry == 0 && expiry != 0 {
		return violation("DISCONNECT cannot keep a session that CONNECT did not")
	}
	if t.expiry = expiry; code == packets.DisconnectNormalDisconnection {
		t.will = nil
	}
	return nil
}
