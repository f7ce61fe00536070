package bridge

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crossmq/crossmq/message"
)

// The properties that say when and where a message became a dead letter.
const (
	exceptionTimestamp    = message.ExceptionPrefix + "Timestamp"
	exceptionDestination  = message.ExceptionPrefix + "ProblemDestination"
	exceptionSubscription = message.ExceptionPrefix + "ProblemSubscription"
)

// wrappedType is the content type of a dead letter whose body is the whole message in the JSON form.
const wrappedType = "application/vnd.crossmq.message+json"

// toDeadLetters makes the parcel a dead letter at the best place that takes it. ok is false if it had to give up.
func (l *lane) toDeadLetters(s *session, p *parcel) (buried, ok bool) {
	for _, name := range slices.Compact([]string{p.terms.DeadLetter, l.plan().defaultDeadLetter(l.route)}) {
		to := l.deadLetter(name)
		if to == nil || l.unchecked(p) && to.Peer != l.plan().disk {
			continue
		}
		fault, ok := l.bury(s, to, p)
		if !ok {
			return false, false
		}
		if fault == nil {
			l.monitor.deadLetters.Add(1)
			l.log.Warn("dead letter", append(p.cause(), "dead_letter", name)...)
			return true, true
		}
		l.log.Warn("dead_letter cannot take a message", "dead_letter", name, "error", fault.Text)
	}
	return false, true
}

// unchecked reports whether the parcel has not got through all the exits that stand before its target.
func (l *lane) unchecked(p *parcel) bool {
	return p.stage != Routed && l.route.Exits != nil || (p.stage == Undecoded || p.stage == Arrived) && l.route.From.ReceiveExits != nil
}

// deadLetter returns the target of that name, or nil if there is none, as when a stored message outlives an endpoint.
func (l *lane) deadLetter(name string) *target {
	endpoint, address, _ := strings.Cut(name, ":")
	port := Port{Peer: l.plan().peers[endpoint], Address: address}
	if t, known := l.deadLetters[name]; known && t.Peer == port.Peer {
		return t
	} else if known { // the endpoint was reloaded
		t.disconnect()
	}
	if port.Peer == nil || port.describe(Writing) != nil {
		return nil
	}
	once, _ := l.route.promises(ExactlyOnce)
	l.deadLetters[name] = newTarget(port, Publication{
		ID: l.target.publication.ID + ".dead." + Identifier(name), Instance: l.plan().Instance, ExactlyOnce: once && port.traits.Commits,
		DeadLetters: true, Reflected: port.Peer == l.plan().disk && port.Peer == l.consumer.from.Peer, Log: l.plan().log.With("route", l.route.Name, "dead_letter", name),
	})
	return l.deadLetters[name]
}

// bury sends the parcel's dead letter to one target, and returns why that can never take it, if so.
func (l *lane) bury(s *session, to *target, p *parcel) (fault *message.Fault, ok bool) {
	letter, address, fault := addressed(p.letter, &l.route.From, &to.Port)
	if fault = cmp.Or(fault, l.plan().checkChosen(&to.Port, address)); fault != nil {
		return fault, true
	}
	if to.Peer == l.plan().disk {
		letter = p.letter // a replay needs the address that it carries
	}
	if !to.clearsRetained(letter) {
		// The fields that the target could not take may be too much for the dead-letter endpoint as well.
		if fault, ok = l.post(s, to, p, address, l.marked(letter, p)); fault == nil || to.traits.Headerless {
			return fault, ok
		}
	}
	return l.post(s, to, p, address, l.marked(wrapped(letter), p))
}

// clearsRetained reports whether m, as it is, would delete the dead letter that an MQTT topic retains.
func (p *Port) clearsRetained(m *message.Message) bool {
	deletes := m.Properties.Get(message.Retain).Bool() || p.traits.EmptyDeletes && p.Envelope == nil
	return p.traits.Protocol == mqttProtocol && deletes && len(m.Body.Data) == 0 && !m.Body.Value.Present()
}

// post sends one message that is about a parcel. It waits while the target is full, but not for an asker who is absent.
func (l *lane) post(s *session, to *target, p *parcel, address string, letter *message.Message) (fault *message.Fault, ok bool) {
	if letter, fault = to.enclose(letter, time.Now()); fault != nil {
		return fault, true
	}
	sealed := l.seal(s.drainable, to, []parcel{{message: letter}})
	if len(sealed) == 0 {
		return nil, false
	}
	if sealed[0].fault != nil {
		return sealed[0].fault, true
	}
	o := Outbound{Address: address, Message: sealed[0].message, Terms: p.termsSoFar().text}
	if p.terms.Delivery == ExactlyOnce && to.commits() {
		to.identify(&o, l.route.Name, p.source.Message)
	}
	defer l.target.mended()
	for attempt := 1; ; attempt++ {
		var outcome Outcome
		var setback error
		if to == l.reporter {
			outcome, setback = to.sendReport(s.alive, o, attempt)
		} else {
			outcome, setback = to.sendOne(s.alive, o)
		}
		switch outcome.Status {
		case Accepted:
			return nil, true
		case Rejected:
			return rejection(outcome), true
		}
		if l.target.show(TargetDown, fmt.Errorf("%s: %w", to.Port, setback)); !to.recover(s.patient, setback) {
			return nil, false
		}
	}
}

// marked returns m with the cause of the parcel's fault, in place of any earlier cause.
func (l *lane) marked(m *message.Message, p *parcel) *message.Message {
	const longestText = 2000
	destination := p.terms.Target
	if p.address != "" && l.onward == nil && p.address != l.target.Address {
		destination = l.target.Name + ":" + p.address
	}
	letter := m.Edit()
	letter.Fault = nil
	if p.fault.Reason == message.ReasonExpired {
		letter.Headers = letter.Headers.Without(message.Expiration) // or the dead letter would be gone at once
		for _, rival := range rivalsOf(message.Expiration) {
			letter.Properties = letter.Properties.Without(rival)
		}
	}
	letter.Properties = append(withoutCause(letter.Properties),
		message.Field{Name: message.ExceptionReason, Value: message.IntValue(int32(p.fault.Reason))},
		message.Field{Name: exceptionTimestamp, Value: message.LongValue(time.Now().UnixMilli())},
		message.Field{Name: message.ExceptionMessage, Value: message.StringValue(strings.ToValidUTF8(p.fault.Text[:min(len(p.fault.Text), longestText)], ""))},
		message.Field{Name: exceptionDestination, Value: message.StringValue(destination)},
	)
	if l.route.From.traits.Topic {
		letter.Properties = append(letter.Properties, message.Field{Name: exceptionSubscription, Value: message.StringValue(l.plan().sourceID(l.route.From))})
	}
	return &letter
}

func withoutCause(properties message.Fields) message.Fields {
	return slices.DeleteFunc(slices.Clone(properties), func(f message.Field) bool { return strings.HasPrefix(f.Name, message.ExceptionPrefix) })
}

func wrapped(m *message.Message) *message.Message {
	return &message.Message{
		Headers: message.Fields{{Name: message.ContentType, Value: message.StringValue(wrappedType)}},
		Body:    message.Body{Kind: message.TextBody, Data: m.AppendJSON(nil)},
		Address: m.Address, Partition: m.Partition,
	}
}
