package bridge

import (
	"context"
	"time"

	"github.com/crossmq/crossmq/message"
)

// marks is what a Committer has of each stream, as far as this connection knows.
type marks struct {
	streams map[string]*mark
	last    *mark
	batch   uint64
}

type mark struct {
	stream    string
	committed uint64
	gathered  uint64 // the highest Seq in batch
	batch     uint64
}

// begin starts a batch.
func (m *marks) begin() {
	const mostStreams = 10_000 // past that, the sink is simply asked again
	if m.batch++; len(m.streams) > mostStreams {
		*m = marks{batch: m.batch}
	}
}

func (m *marks) find(stream string) *mark {
	if m.last == nil || m.last.stream != stream {
		m.last = m.streams[stream]
	}
	return m.last
}

// standing says whether a message needs sending.
type standing uint8

const (
	unsent    standing = iota
	inBatch            // a repeat of one that has no outcome yet
	committed          // a repeat of one that the target has
)

func (t *target) commits() bool { return t.publication.ExactlyOnce && t.traits.Commits }

// standing looks a mark up on the connected target, and counts it as part of the batch.
func (t *target) standing(ctx context.Context, at message.Position) (standing, error) {
	if at.Seq == 0 {
		return unsent, nil
	}
	m := t.marks.find(at.Stream)
	if m == nil {
		seq, err := t.sink.(Committer).Resume(ctx, at.Stream)
		if err != nil {
			t.disconnect()
			return unsent, err
		}
		if t.marks.streams == nil {
			t.marks.streams = map[string]*mark{}
		}
		m = &mark{stream: at.Stream, committed: seq}
		t.marks.streams[at.Stream] = m
	}
	switch {
	case at.Seq <= m.committed:
		return committed, nil
	case m.batch == t.marks.batch && at.Seq <= m.gathered:
		return inBatch, nil
	default:
		m.batch, m.gathered = t.marks.batch, at.Seq
		return unsent, nil
	}
}

// identify gives o what lets the target take m only once: its position if the target commits those, and else a key.
// A message with neither a position nor an id gets nothing.
func (t *target) identify(o *Outbound, route string, m *message.Message) {
	switch {
	case !t.publication.ExactlyOnce:
	case m.Position.Seq != 0 && t.traits.Commits:
		o.Mark = m.Position
	case t.traits.Deduplicates:
		o.Key = keyFor(route, m, true)
		if t.traits.Protocol == localProtocol {
			o.FormerKey = func() [16]byte { return keyFor(route, m, false) }
		}
	}
}

// mayBeCommitted reports whether the target might have a parcel that failed before it was sent. A message that was
// sound the first time can fail when it comes again, at an exit or under a new setting.
func (l *lane) mayBeCommitted(p *parcel) bool {
	marked := p.terms.Delivery == ExactlyOnce && (l.route.NonPersistentDelivery == ExactlyOnce || !nonPersistent(p.letter))
	return marked && !p.lookedUp && p.source.Position.Seq != 0 && l.target.commits()
}

// lookUp ends a parcel as a repeat if the target has it. It returns why that is not known yet, if so.
func (l *lane) lookUp(s *session, p *parcel) (setback error) {
	if err := l.target.connect(s.alive); err != nil {
		return err
	}
	l.target.marks.begin()
	standing, err := l.target.standing(s.alive, p.source.Position)
	if p.lookedUp = err == nil; standing == committed {
		p.fault = nil
		l.repeated(p)
	}
	return err
}

func (l *lane) repeated(p *parcel) {
	p.done, p.delivered, p.fate = true, true, Repeated
	l.monitor.repeats.Add(1)
	if time.Since(l.lastRepeat) > quietFor { // one line for each run of them
		l.log.Info("leaving out messages that the target already has; to replay them, stop the bridge, rename the route and move the source back")
	}
	l.lastRepeat = time.Now()
}
