package mqtt

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/eclipse/paho.golang/packets"
	packets311 "github.com/eclipse/paho.mqtt.golang/packets"

	mapping "github.com/crossmq/crossmq/mapping/mqtt"
)

// The packet identifiers of a source's requests, of which it sends one each at most.
const subscribeID, retireID, dropFormerID, resubscribeID = 1, 2, 3, 4

// begin starts the connection, and returns once the session has the subscription that the source wants, or may have.
func (s *source) begin(ctx context.Context, granted welcome) error {
	if err := s.checkRequest(granted); err != nil {
		return err
	}
	e := s.endpoint
	last, had := e.subscribed.Load(s.clientID)
	if had && !granted.resumed {
		e.subscribed.Delete(s.clientID)
		s.Log.Warn("the broker no longer has the session, so the messages that it held are lost", "client_id", s.clientID)
	}
	if s.keep && !had && !granted.resumed {
		s.Log.Info("starting a new session: if an earlier run had one, the broker has lost it, with its messages", "client_id", s.clientID)
	}
	if s.keep && !had && granted.sessionSeconds < e.options.sessionSeconds() {
		s.Log.Warn("the broker shortens the session: its messages are lost if the source is disconnected for longer",
			"client_id", s.clientID, "session_expiry", time.Duration(granted.sessionSeconds)*time.Second)
	}
	s.conn.start(s.handle)
	if e.v5 || !granted.resumed || last != s.wanted { // else subscribing again would bring every retained message again
		if err := s.subscribe(ctx, granted.resumed); err != nil {
			return err
		}
	}
	// A filter that is too long to send was never subscribed to.
	if granted.resumed && s.former != "" && len(s.former) <= mapping.MaxString && len(s.unsubscribePacket(dropFormerID, s.former)) <= granted.maxPacket {
		s.conn.workers.Go(s.dropFormer)
	}
	return nil
}

// checkRequest says why the broker cannot be asked for the subscription.
func (s *source) checkRequest(granted welcome) error {
	switch size := len(s.subscribePacket(subscribeID)); {
	case !granted.shares && shared(s.wanted):
		return errors.New("the broker has no shared subscriptions: read a plain filter, on a route with replicas: one")
	case !granted.wildcards && !mapping.IsTopic(s.wanted):
		return errors.New("the broker has no wildcard subscriptions: read a single topic")
	case len(s.wanted) > mapping.MaxString:
		return fmt.Errorf("as a shared subscription the filter takes %d bytes, and the limit is %d", len(s.wanted), mapping.MaxString)
	case size > granted.maxPacket: // MQTT-3.2.2-15
		return fmt.Errorf("the packet with the filter takes %d bytes, and the broker's limit is %d", size, granted.maxPacket)
	default:
		return nil
	}
}

func (s *source) subscribe(ctx context.Context, resumed bool) error {
	request := s.subscribePacket(subscribeID)
	if s.retired {
		s.Log.Info("this instance is retired: it delivers what its session holds, and is given no more", "client_id", s.clientID)
		request = s.unsubscribePacket(retireID, s.wanted)
	}
	if err := s.conn.write(request); err != nil {
		return s.conn.explain(err)
	}
	var enough <-chan time.Time
	if resumed { // its backlog may hold the answer up for any time; a refusal still ends the connection
		enough = time.After(min(2*patience(s.conn.keepAlive), time.Minute))
	}
	select {
	case <-enough:
		return nil
	case <-s.ready:
		return nil
	case <-s.conn.ended:
		return s.conn.cause()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// subscribePacket and unsubscribePacket write to memory, which cannot fail.
func (s *source) subscribePacket(id uint16) []byte {
	var b bytes.Buffer
	qos := byte(s.endpoint.options.QoS)
	if !s.endpoint.v5 {
		_ = (&packets311.SubscribePacket{
			FixedHeader: packets311.FixedHeader{MessageType: packets311.Subscribe, Qos: 1},
			MessageID:   id, Topics: []string{s.wanted}, Qoss: []byte{qos},
		}).Write(&b)
		return b.Bytes()
	}
	options := packets.SubOptions{Topic: s.wanted, QoS: qos, RetainAsPublished: true, RetainHandling: packets.RetainSendOnSubscribeIfNew}
	if s.endpoint.options.SkipRetained {
		options.RetainHandling = packets.RetainDoNotSend
	}
	properties := &packets.Properties{}
	if s.identified {
		properties.SubscriptionIdentifier = new(1)
	}
	_, _ = (&packets.Subscribe{PacketID: id, Properties: properties, Subscriptions: []packets.SubOptions{options}}).WriteTo(&b)
	return b.Bytes()
}

func (s *source) unsubscribePacket(id uint16, filter string) []byte {
	var b bytes.Buffer
	if s.endpoint.v5 {
		_, _ = (&packets.Unsubscribe{PacketID: id, Properties: &packets.Properties{}, Topics: []string{filter}}).WriteTo(&b)
	} else {
		_ = (&packets311.UnsubscribePacket{
			FixedHeader: packets311.FixedHeader{MessageType: packets311.Unsubscribe, Qos: 1}, MessageID: id, Topics: []string{filter},
		}).Write(&b)
	}
	return b.Bytes()
}

// answers reports whether the packet has one of these identifiers.
func (p packet) answers(ids ...uint16) bool {
	return len(p.body) >= 2 && slices.Contains(ids, binary.BigEndian.Uint16(p.body))
}

// subscribed takes in a SUBACK for one filter, whose answer is the last byte in both versions.
func (s *source) subscribed(p packet) error {
	if len(p.body) < 3 || s.endpoint.v5 != (len(p.body) > 3) || !p.answers(subscribeID, resubscribeID) {
		return p.unexpected()
	}
	granted := p.body[len(p.body)-1]
	if granted > 2 && granted < firstFailure {
		return p.unexpected()
	}
	if granted >= firstFailure {
		return fmt.Errorf("the broker refused the subscription to %q: %w", s.wanted, reason(granted))
	}
	if err := s.endpoint.checkQoS(granted); err != nil {
		return err
	}
	if s.keep {
		s.endpoint.subscribed.Store(s.clientID, s.wanted)
	}
	s.ready.raise()
	return nil
}

// unsubscribed takes in an UNSUBACK. On MQTT 5 its last byte is the answer.
func (s *source) unsubscribed(p packet) error {
	if !p.answers(retireID, dropFormerID) {
		return p.unexpected()
	}
	answer := byte(packets.UnsubackNoSubscriptionFound)
	if s.endpoint.v5 {
		answer = p.body[len(p.body)-1]
	}
	switch retiring := p.answers(retireID); {
	case retiring && answer >= firstFailure:
		return fmt.Errorf("the broker refused to end the subscription to %q: %w", s.wanted, reason(answer))
	case retiring:
		s.ready.raise()
	case answer >= firstFailure:
		s.Log.Warn("the broker refused to end a subscription that the session may have from before", "filter", s.former, "error", reason(answer))
	case answer == packets.UnsubackSuccess:
		s.Log.Info("ended the subscription that the session had from before", "filter", s.former)
	}
	return nil
}
