package bridge

import "github.com/crossmq/crossmq/message"

// addressProperty takes a message's address across a protocol whose own addresses cannot hold it.
const addressProperty = "JMS_CMQ_Address"

// addressed returns where m goes on a target, and m with its first address recorded or restored as needed.
func addressed(m *message.Message, from, to *Port) (*message.Message, string, *message.Fault) {
	narrowSource, narrowTarget := from.traits.Escape != nil, to.traits.Escape != nil
	if !to.varies() {
		if narrowTarget && from.traits.Overlaps != nil {
			m = withAddress(m)
		}
		return m, to.Address, nil
	}

	origin := m.Address
	if narrowSource && !narrowTarget && to.template.has(func(p *part) bool { return p.address }) {
		if carried := m.Properties.Get(addressProperty); carried.Type() == message.String {
			e := editor{Message: m}
			e.set(addressProperty, message.Value{})
			m, origin = e.Message, carried.Str()
		}
	}
	address, fault := to.template.fill(m, from, origin, plainWord)
	if fault == nil && narrowTarget {
		address = to.traits.Escape(address)
		if !narrowSource && address != origin && (from.traits.Overlaps != nil || to.template.has(func(p *part) bool { return p.address })) {
			m = withAddress(m)
		}
	}
	return m, address, fault
}

// checkChosen keeps an address that a message or an exit chose out of the routes' own disk queues, whose
// messages are taken to have passed the exits.
func (b *blueprint) checkChosen(to *Port, address string) *message.Fault {
	if to.Peer != b.disk || !Owned(address) {
		return nil
	}
	return message.Faultf(message.ReasonNotAuthorized, "disk queue %.200q: names that start with %s or %s are the routes' own", address, storePrefix, replayPrefix)
}

func withAddress(m *message.Message) *message.Message {
	e := editor{Message: m}
	e.set(addressProperty, message.StringValue(m.Address))
	return e.Message
}

// addressOf returns the address on a port's peer for a reply address.
func (p *Port) addressOf(replyTo string) string {
	if p.traits.AddressOf != nil {
		return p.traits.AddressOf(message.ParsePlace(replyTo))
	}
	return message.ParsePlace(replyTo).Name
}

// place returns a port's address as a reply address.
func (p *Port) place() string {
	place := message.ParsePlace(p.Address)
	switch {
	case place.Kind != "" || p.traits.Escape != nil:
	case p.traits.Topic:
		place.Kind = message.Topic
	default:
		place.Kind = message.Queue
	}
	return place.String()
}
