package mqtt

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/eclipse/paho.golang/packets"
	packets311 "github.com/eclipse/paho.mqtt.golang/packets"

	"github.com/crossmq/crossmq/internal/netx"
	mapping "github.com/crossmq/crossmq/mapping/mqtt"
)

var (
	errNotMQTT = errors.New("the answer is not MQTT: check the port and the scheme")
	// errIdentifier is MQTT 3.1.1's refusal of a client id, which Mosquitto also gives for a keep-alive above max_keepalive.
	errIdentifier = errors.New("the broker refused: Client Identifier Rejected (code 2), which may also mean that keep_alive is above its limit")
)

// hello is what a connection asks of the broker.
type hello struct {
	clientID   string
	keep       bool   // resume the session, and leave it behind
	receiveMax uint16 // at least 1
	keepAlive  time.Duration
}

// welcome is what the broker grants.
type welcome struct {
	resumed        bool
	receiveMax     int
	maxPacket      int
	maxQoS         byte
	retain         bool
	shares         bool
	wildcards      bool
	identifies     bool // it has subscription identifiers
	sessionSeconds uint32
	keepAlive      time.Duration
}

// connect returns a connection that the broker has accepted. The caller starts or aborts it.
func (e *endpoint) connect(ctx context.Context, h hello) (*conn, welcome, error) {
	if len(h.clientID) > mapping.MaxString { // it would be cut short, and so lose the instance
		return nil, welcome{}, fmt.Errorf("client_id: with its suffix it has %d bytes, and the limit is %d", len(h.clientID), mapping.MaxString)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*netx.DialTimeout)
	defer cancel()
	stream, socket, err := dial(ctx, e.peer, patience(h.keepAlive))
	if err != nil {
		return nil, welcome{}, err
	}
	c := newConn(stream, socket, h.clientID, h.keepAlive)
	stop := context.AfterFunc(ctx, func() { c.abort(ctx.Err()) })
	w, err := e.greet(c, h)
	if stop(); err != nil {
		// A source cannot tell whether the broker began a new, empty session for this attempt.
		if _, had := e.subscribed.Load(h.clientID); had {
			e.subscribed.Store(h.clientID, "")
		}
		c.release(err)
		return nil, w, fmt.Errorf("connecting to %s as %q: %w", e.peer.Hosts[0], h.clientID, c.cause())
	}
	c.accepted, c.v5, c.keepAlive = true, e.v5, w.keepAlive
	return c, w, nil
}

func (e *endpoint) greet(c *conn, h hello) (welcome, error) {
	w := welcome{
		receiveMax: math.MaxUint16, maxPacket: math.MaxInt32, maxQoS: 2, retain: true, shares: true, wildcards: true,
		sessionSeconds: e.options.sessionSeconds(), keepAlive: h.keepAlive,
	}
	request, err := e.connectPacket(h)
	if err != nil {
		return w, err
	}
	// If the write fails so does the read, with a better cause: TLS 1.3 refuses a certificate only after the handshake.
	_ = c.write(request)
	c.in.check = e.checkHeader
	batch, err := c.in.next()
	if _, refused := errors.AsType[*objection](err); refused {
		err = errNotMQTT
	}
	if err != nil {
		return w, err
	}
	answer := batch[0]
	c.early = batch[1:]
	switch {
	case answer.kind() != packets.CONNACK || len(answer.body) < 2:
		return w, errNotMQTT
	case e.v5 && answer.body[1] == packets311.ErrRefusedBadProtocolVersion:
		return w, errors.New("the broker does not speak MQTT 5: set version: 3.1.1")
	case e.v5 && answer.body[1] != packets.ConnackSuccess:
		return w, fmt.Errorf("the broker refused: %w", reason(answer.body[1]))
	case answer.body[1] == packets311.ErrRefusedIDRejected:
		return w, errIdentifier
	case answer.body[1] != packets311.Accepted:
		return w, fmt.Errorf("the broker refused: %s (code %d)", packets311.ConnackReturnCodes[answer.body[1]], answer.body[1])
	case answer.body[0] > 1 || !e.v5 && len(answer.body) > 2:
		return w, answer.unexpected()
	case e.v5 && answer.body[0] == 1 && !h.keep: // MQTT-3.2.2-4; MQTT 3.1.1 lets a client go on
		return w, errors.New("the broker resumed a session, although it was asked for a clean start")
	}
	if w.resumed = answer.body[0] == 1; e.v5 {
		err = w.read(answer)
	}
	return w, err
}

// checkHeader allows for MQTT 3.1.1 brokers, such as ThingsBoard and Mongoose, that have marked their answers as QoS 1.
func (e *endpoint) checkHeader(p packet) error {
	if kind := p.kind(); !e.v5 && (kind == packets.PUBACK || kind == packets.SUBACK || kind == packets.UNSUBACK) {
		p.first &^= 2
	}
	return p.checkHeader(e.v5)
}

func (e *endpoint) connectPacket(h hello) ([]byte, error) {
	var b bytes.Buffer
	user, password, keepAlive := e.peer.User, []byte(e.peer.Password), uint16(wholeSeconds(h.keepAlive))
	if !e.v5 {
		err := (&packets311.ConnectPacket{
			FixedHeader: packets311.FixedHeader{MessageType: packets311.Connect}, ProtocolName: "MQTT", ProtocolVersion: 4,
			ClientIdentifier: h.clientID, CleanSession: !h.keep, Keepalive: keepAlive,
			Username: user, UsernameFlag: user != "", Password: password, PasswordFlag: len(password) > 0,
		}).Write(&b)
		return b.Bytes(), err
	}
	// No Maximum Packet Size: a broker silently discards what exceeds it, where we can dead-letter.
	properties := &packets.Properties{ReceiveMaximum: &h.receiveMax}
	if h.keep {
		properties.SessionExpiryInterval = new(e.options.sessionSeconds())
	}
	_, err := (&packets.Connect{
		ProtocolName: "MQTT", ProtocolVersion: 5, Properties: properties,
		ClientID: h.clientID, CleanStart: !h.keep, KeepAlive: keepAlive,
		Username: user, UsernameFlag: user != "", Password: password, PasswordFlag: len(password) > 0,
	}).WriteTo(&b)
	return b.Bytes(), err
}

// read takes in the properties of an MQTT 5 CONNACK.
func (w *welcome) read(p packet) error {
	granted := &packets.Properties{}
	connack := packets.Connack{Properties: granted}
	if err := connack.Unpack(bytes.NewBuffer(p.body)); err != nil {
		return fmt.Errorf("CONNACK: %w", err)
	}
	w.retain = granted.RetainAvailable == nil || *granted.RetainAvailable != 0
	w.shares = granted.SharedSubAvailable == nil || *granted.SharedSubAvailable != 0
	w.wildcards = granted.WildcardSubAvailable == nil || *granted.WildcardSubAvailable != 0
	w.identifies = granted.SubIDAvailable == nil || *granted.SubIDAvailable != 0
	if seconds := granted.SessionExpiryInterval; seconds != nil {
		w.sessionSeconds = *seconds
	}
	if n := granted.ReceiveMaximum; n != nil && *n > 0 {
		w.receiveMax = int(*n)
	}
	if n := granted.MaximumPacketSize; n != nil && *n > 0 {
		w.maxPacket = int(min(*n, math.MaxInt32))
	}
	if qos := granted.MaximumQOS; qos != nil {
		w.maxQoS = *qos
	}
	if seconds := granted.ServerKeepAlive; seconds != nil && *seconds > 0 {
		w.keepAlive = min(w.keepAlive, time.Duration(*seconds)*time.Second) // a client may always ping more often
	}
	return nil
}

// checkQoS accepts QoS 1 for 2, since both deliver at least once.
func (e *endpoint) checkQoS(granted byte) error {
	if granted == 0 && e.options.QoS > 0 {
		return errors.New("the broker grants only QoS 0, which can lose messages: set qos: 0 to accept that")
	}
	return nil
}
