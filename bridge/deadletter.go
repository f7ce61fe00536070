package bridge

import (
	"slices"
	"strings"
	"time"

	"github.com/crossmq/crossmq/message"
)

// The properties that say why a message is a dead letter.
const (
	exceptionPrefix       = "JMS_IBM_Exception"
	exceptionReason       = exceptionPrefix + "Reason"
	exceptionTimestamp    = exceptionPrefix + "Timestamp"
	exceptionMessage      = exceptionPrefix + "Message"
	exceptionDestination  = exceptionPrefix + "ProblemDestination"
	exceptionSubscription = exceptionPrefix + "ProblemSubscription"
)

// wrappedType is the content type of a dead letter whose body is the whole message in the JSON form.
const wrappedType = "application/vnd.crossmq.message+json"

// holdFor is how long a held route waits before it tries its message again, in case the target has been mended.
const holdFor = 15 * time.Second

// setAside dead-letters a faulty parcel, or holds the route and then prepares the parcel again.
// It reports false if it had to give up.
func (l *lane) setAside(run drainable, p *parcel) bool {
	why := []any{"address", p.source.Address, "reason", int(p.fault.Reason), "error", p.fault.Text}
	if l.deadLetter == nil {
		return l.hold(run, p, "route held: a message cannot be delivered, and there is no dead_letter", why)
	}
	letter, address := addressed(p.source.Message, l.route.From, l.deadLetter.Port)
	outcome, ok := l.post(run, address, l.marked(letter, p))
	if ok && outcome.Status == Rejected && !l.deadLetter.traits.Headerless {
		// The fields that the target could not take may be too much for the dead-letter endpoint as well.
		outcome, ok = l.post(run, address, l.marked(wrapped(letter), p))
	}
	if !ok {
		return false
	}
	if outcome.Status == Rejected {
		why = append(why, "dead_letter_error", rejection(outcome).Text)
		return l.hold(run, p, "route held: a message cannot be delivered, and dead_letter rejects it too", why)
	}
	p.done = true
	l.counters.deadLetters.Add(1)
	l.log.Warn("dead letter", why...)
	return true
}

func (l *lane) hold(run drainable, p *parcel, why string, details []any) bool {
	l.log.Error(why, details...)
	l.counters.held.Add(1)
	defer l.counters.held.Add(-1)
	if !sleep(run.patient, holdFor) {
		return false
	}
	*p = l.prepare(p.source)
	return true
}

// post sends a dead letter until it is accepted or rejected.
func (l *lane) post(run drainable, address string, letter *message.Message) (Outcome, bool) {
	for {
		batch := []Outbound{{Address: address, Message: letter}}
		setback := l.deadLetter.send(run, batch)
		if outcome := batch[0].Outcome; outcome.Status == Accepted || outcome.Status == Rejected {
			return outcome, true
		}
		if !l.deadLetter.recover(run.patient, setback) {
			return Outcome{}, false
		}
	}
}

// marked returns m with the cause of the parcel's fault, in place of any earlier cause.
func (l *lane) marked(m *message.Message, p *parcel) *message.Message {
	const longestText = 2000
	destination := p.address
	if destination == "" {
		destination = l.target.Address
	}
	letter := m.Edit()
	letter.Fault = nil
	letter.Properties = append(
		slices.DeleteFunc(slices.Clone(m.Properties), func(f message.Field) bool { return strings.HasPrefix(f.Name, exceptionPrefix) }),
		message.Field{Name: exceptionReason, Value: message.IntValue(int32(p.fault.Reason))},
		message.Field{Name: exceptionTimestamp, Value: message.LongValue(time.Now().UnixMilli())},
		message.Field{Name: exceptionMessage, Value: message.StringValue(strings.ToValidUTF8(p.fault.Text[:min(len(p.fault.Text), longestText)], ""))},
		message.Field{Name: exceptionDestination, Value: message.StringValue(l.target.Name + ":" + destination)},
	)
	if l.route.From.traits.Topic {
		letter.Properties = append(letter.Properties, message.Field{Name: exceptionSubscription, Value: message.StringValue(l.sourceID)})
	}
	return &letter
}

func wrapped(m *message.Message) *message.Message {
	return &message.Message{
		Headers: message.Fields{{Name: message.ContentType, Value: message.StringValue(wrappedType)}},
		Body:    message.Body{Kind: message.TextBody, Data: m.AppendJSON(nil)},
		Address: m.Address, Partition: m.Partition,
	}
}
