package bridge

import (
	"encoding/hex"
	"time"

	"github.com/crossmq/crossmq/message"
)

// Fate is how a message's way to one target, or to the disk, has ended.
type Fate uint8

// The fates. All but the first two are named as in Stats.
const (
	Forwarded Fate = iota + 1
	Stored
	DeadLettered
	Expired
	Discarded
	Refused
	Dropped
	Filtered
	Unselected
	Echoed
	Repeated
)

func (f Fate) String() string {
	return [...]string{
		"unknown", "forwarded", "stored", "dead-lettered", "expired", "discarded", "refused", "dropped", "filtered",
		"unselected", "echo", "repeat",
	}[f]
}

// Hop is one leg of a route. From and To are ENDPOINT:ADDRESS.
type Hop struct{ Route, From, To, FromProtocol, ToProtocol string }

// Tracer records messages' passages. It is safe for concurrent use, and does not block.
type Tracer interface {
	// Start is called after the message exits. It returns m with the new trace context, or m and nil if m is not traced.
	Start(hop *Hop, m *message.Message, arrived time.Time) (*message.Message, Span)
}

// Span is one message's passage. It is never ended if the message goes back to its source.
type Span interface {
	End(fate Fate, fault *message.Fault)
}

// Trail is a message at several points, for a tap.
type Trail []Sighting

// Add keeps m, which must not change afterwards.
func (t *Trail) Add(point string, m *message.Message) {
	*t = append(*t, Sighting{Point: point, Message: m})
}

const receivedPoint = "received"

// watch follows one parcel, for taps, the lifecycle log and the tracer. Its methods do nothing on nil.
type watch struct {
	id     uint64
	target string
	taps   []*Tap
	span   Span
}

// watch begins to follow the new parcels that a tap or the log wants.
func (l *lane) watch(parcels []parcel, now time.Time) {
	var taps []*Tap
	for _, t := range l.monitor.openTaps() {
		if t.tries(len(parcels), now) {
			taps = append(taps, t)
		}
	}
	if len(taps)+len(l.unfinished) == 0 && !l.route.LogMessages {
		return
	}
	for i := range parcels {
		p := &parcels[i]
		if p.done {
			continue
		}
		if p.watch = l.unfinished[p.source.Message]; p.watch != nil {
			delete(l.unfinished, p.source.Message)
			continue
		}
		var wanting []*Tap
		for _, t := range taps {
			if t.wants(p.letter, now) {
				wanting = append(wanting, t)
			}
		}
		if wanting == nil && !l.route.LogMessages {
			continue
		}
		p.watch = &watch{id: l.monitor.watched.Add(1), target: l.terms.persistent.Target, taps: wanting}
		point := receivedPoint
		if l.consumer.internal() {
			point = "read from disk"
		}
		l.logStep(p, point)
		if more := p.source.more; more != nil && more.trail != nil {
			if p.watch.retrace(&more.trail); l.consumer.origin.Envelope == nil || p.fault != nil {
				continue
			}
			point = "opened"
		}
		p.watch.sight(point, p.letter, p.fault)
	}
}

// keepWatches is for parcels that will be prepared again, so that they are not taken for new messages.
func (l *lane) keepWatches(parcels []parcel) {
	for i := range parcels {
		if w := parcels[i].watch; w != nil && w.id != 0 {
			if l.unfinished == nil {
				l.unfinished = map[*message.Message]*watch{}
			}
			l.unfinished[parcels[i].source.Message], w.span = w, nil
		}
	}
}

// trace starts the spans of parcels that have been through the exits.
func (l *lane) trace(parcels []parcel) {
	tracer := l.consumer.tracer
	if tracer == nil {
		return
	}
	for i := range parcels {
		p := &parcels[i]
		if p.done {
			continue
		}
		m := p.message
		if p.fault != nil {
			m = p.letter
		}
		traced, span := tracer.Start(&l.hop, m, p.source.arrived.time())
		if p.fault == nil {
			p.message = traced
		}
		if span == nil {
			continue
		}
		if p.watch == nil {
			p.watch = new(watch)
		}
		p.watch.span = span
	}
}

func (l *lane) endWatch(p *parcel) {
	last := p.letter
	if p.fate == Forwarded {
		last = p.message
	}
	l.logStep(p, p.fate.String())
	p.watch.sight(p.fate.String(), last, p.fault)
	if p.watch.span != nil {
		p.watch.span.End(p.fate, p.fault)
	}
}

func (l *lane) logStep(p *parcel, step string) {
	if !l.route.LogMessages {
		return
	}
	const longestID = 256
	facts := []any{"number", p.watch.id, "address", p.source.Address, "bytes", p.source.size}
	for _, name := range [...]string{message.MessageID, message.CorrelationID} {
		if id := p.letter.Headers.Get(name); id.Present() {
			text := id.Text()
			if text = text[:min(len(text), longestID)]; id.Type() == message.Bytes {
				text = hex.EncodeToString([]byte(text))
			}
			facts = append(facts, name, text)
		}
	}
	if p.fault != nil {
		facts = append(facts, "reason", int(p.fault.Reason), "error", p.fault.Text)
	}
	l.log.Info("message "+step, facts...)
}

func (w *watch) sight(point string, m *message.Message, fault *message.Fault) {
	if w == nil || w.taps == nil {
		return
	}
	s := Sighting{Time: time.Now(), Point: point, Target: w.target, ID: w.id, Message: snapshot(m), Fault: fault, size: m.Size()}
	for _, t := range w.taps {
		t.offer(s)
	}
}

// newTrail returns one for exits to fill, or nil if no tap would see it.
func (w *watch) newTrail() *Trail {
	if w == nil || w.taps == nil {
		return nil
	}
	return new(Trail)
}

// retrace shows a trail, which may be nil.
func (w *watch) retrace(trail *Trail) {
	if trail != nil {
		for _, step := range *trail {
			w.sight(step.Point, step.Message, nil)
		}
	}
}
