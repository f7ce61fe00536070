// Package envelope puts whole messages, in IBM MQ's form, into the payload of any protocol.
package envelope

import (
	"slices"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
)

// MQ is the bridge.Envelope of MQMD, headers and body, or of the headers and body alone.
type MQ struct{ Options mq.Options }

// Describe implements bridge.Envelope.
func (e MQ) Describe(traits bridge.Traits) bridge.Traits {
	traits.Trailless = traits.Headerless && e.Options.PropertyControl == mq.NoProperties
	traits.Headerless, traits.KeepsCCSID, traits.Loses = false, true, e.Options.Loses()
	return traits
}

// Enclose implements bridge.Envelope.
func (e MQ) Enclose(m *message.Message, bare *bridge.Traits, now time.Time) (*message.Message, error) {
	if deletes(m, bare) {
		return m, nil
	}
	const headerRoom = 640 // an MQMD and a usual RFH2
	payload, err := mq.Append(make([]byte, 0, headerRoom+m.Size()), m, e.Options, now)
	if err != nil {
		return nil, err
	}
	outer := &message.Message{Body: message.Binary(payload), Address: m.Address, Partition: m.Partition}
	showBroker(outer, m, bare)
	if e.Options.PropertyControl == mq.NoProperties {
		if trail := m.Properties.Get(bridge.TrailProperty); trail.Present() { // without which a loop would never end
			outer.Properties = outer.Properties.With(bridge.TrailProperty, trail)
		}
	}
	return outer, nil
}

// deletes reports whether m is a Kafka tombstone or clears a retained MQTT message. Either works only with no payload.
func deletes(m *message.Message, bare *bridge.Traits) bool {
	switch bare.Protocol {
	case "kafka":
		return m.Key != nil && (m.Body.Kind == message.NoBody || bare.EmptyDeletes && empty(m.Body))
	case "mqtt":
		nothingElse := len(m.Headers) == 0 && len(m.Properties) == 1 && m.Key == nil
		return empty(m.Body) && m.Properties.Get(message.Retain).Bool() && (nothingElse || !bare.Headerless)
	default:
		return false
	}
}

func empty(b message.Body) bool { return len(b.Data) == 0 && !b.Value.Present() }

// showBroker repeats, outside the envelope, the fields that the broker acts on.
func showBroker(outer, m *message.Message, bare *bridge.Traits) {
	switch bare.Protocol {
	case "kafka":
		outer.Key = m.Key
	case "mqtt":
		if retain := m.Properties.Get(message.Retain); retain.Present() {
			outer.Properties = message.Fields{{Name: message.Retain, Value: retain}}
		}
		if expiry := m.Headers.Get(message.Expiration); expiry.Present() && !bare.Headerless {
			outer.Headers = message.Fields{{Name: message.Expiration, Value: expiry}}
		}
	default:
		for _, f := range m.Headers {
			if f.Name == message.DeliveryMode || f.Name == message.Priority || f.Name == message.Expiration {
				outer.Headers = append(outer.Headers, f)
			}
		}
	}
}

// Open implements bridge.Envelope.
func (e MQ) Open(outer *message.Message, bare *bridge.Traits, now time.Time) (message.Message, error) {
	if empty(outer.Body) { // see deletes
		// MQTT 3.1.1 hides the flag of a live message. Those that set the topic had it inside, and no other lacks an MQMD.
		if bare.Headerless && e.Options.Envelope != mq.RFH2 && e.Options.PropertyControl != mq.NoProperties {
			clearing := outer.Edit()
			clearing.Properties = clearing.Properties.With(message.Retain, message.BoolValue(true))
			return clearing, nil
		}
		return *outer, nil
	}
	inner, err := mq.Decode(outer.Body.Data, e.Options, now)
	if err == nil {
		keepOutside(&inner, outer)
	}
	return inner, err
}

// perHop lists the header fields that a broker stamps or changes. The envelope alone speaks for them.
var perHop = []string{message.DeliveryMode, message.Priority, message.Expiration, message.SentTime, message.Destination}

// keepOutside adds to inner the fields that its sender put outside the envelope only.
func keepOutside(inner, outer *message.Message) {
	before := len(inner.Headers) + len(inner.Properties)
	for _, f := range outer.Headers {
		if !slices.Contains(perHop, f.Name) && !inner.Headers.Get(f.Name).Present() {
			inner.Headers = inner.Headers.With(f.Name, f.Value)
		}
	}
	if len(outer.Properties) > 0 {
		inside := make(map[string]bool, len(inner.Properties))
		for _, f := range inner.Properties {
			inside[f.Name] = true
		}
		inner.Properties = slices.Clip(inner.Properties)
		for _, f := range outer.Properties {
			if !inside[f.Name] && f.Name != message.DeliveryCount {
				inner.Properties = append(inner.Properties, f)
			}
		}
	}
	keyed := inner.Key == nil && outer.Key != nil
	if keyed {
		inner.Key = outer.Key
	}
	if keyed || len(inner.Headers)+len(inner.Properties) > before {
		*inner = inner.Edit()
	}
}
