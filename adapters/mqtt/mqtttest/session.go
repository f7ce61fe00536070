package mqtttest

import (
	"math"
	"slices"

	"github.com/eclipse/paho.golang/packets"
)

// session is what the broker keeps for a client id. The broker's lock guards it.
type session struct {
	id            string
	client        *client // nil while disconnected
	kept          bool
	window        int
	subscriptions map[string]subscription
	waiting       []*flight
	inFlight      []*flight
	lastID        uint16
}

type subscription struct {
	packets.SubOptions
	id *int // nil if it has no identifier
}

// flight is one subscriber's copy of a message.
type flight struct {
	packets.Publish
	released bool // PUBREL is sent
}

func (s *session) enqueue(p *packets.Publish, by subscription, retain bool) {
	f := &flight{Publish: *p}
	f.QoS, f.Retain, f.Duplicate = min(p.QoS, by.QoS), retain, false
	f.Properties = new(*p.Properties)
	f.Properties.SubscriptionIdentifier = by.id
	if f.QoS > 0 || s.client != nil {
		s.waiting = append(s.waiting, f)
	}
}

func (s *session) deliver() {
	for s.client != nil && len(s.waiting) > 0 && len(s.inFlight) < s.window {
		f := s.waiting[0]
		if s.waiting = s.waiting[1:]; f.QoS > 0 {
			s.lastID = s.lastID%math.MaxUint16 + 1
			f.PacketID, s.inFlight = s.lastID, append(s.inFlight, f)
		}
		s.client.send(&f.Publish)
	}
}

func (s *session) resume() {
	for _, f := range s.inFlight {
		if f.Duplicate = true; f.released {
			s.client.ack(packets.PUBREL, f.PacketID)
		} else {
			s.client.send(&f.Publish)
		}
	}
	s.deliver()
}

func (s *session) release(id uint16) {
	if i := s.find(id); i >= 0 {
		s.inFlight[i].released = true
	}
	s.client.ack(packets.PUBREL, id)
}

func (s *session) complete(id uint16) {
	if i := s.find(id); i >= 0 {
		s.inFlight = slices.Delete(s.inFlight, i, i+1)
	}
	s.deliver()
}

func (s *session) find(id uint16) int {
	return slices.IndexFunc(s.inFlight, func(f *flight) bool { return f.PacketID == id })
}
