package bridge

import (
	"errors"
	"time"

	"github.com/crossmq/crossmq/internal/clock"
	"github.com/crossmq/crossmq/message"
)

// cautiousFor is how long a lane sends one message at a time after its target took only part of a batch.
// Such a target is about full, and takes some messages ahead of those that it refuses.
const cautiousFor = 5 * time.Second

// send tries, on a connected target, the parcels that stand before the first faulty one.
// It returns why some of them have to wait, if so.
func (l *lane) send(s *session, parcels []parcel) (setback error) {
	cautious := time.Now().Before(l.cautiousUntil)
	// With order: key, those behind a refused message go again at once. If all are refused, that must not go on in batches.
	if cautious || l.route.Order == Strict || l.route.Order == ByKey && parcels[0].passedOver > 1 {
		parcels = parcels[:1]
	}
	if !l.refresh(s, parcels, slackInPassing) {
		return s.patient.Err()
	}
	defer func() { clear(l.batch) }()
	if err := l.gather(s, parcels); err != nil || len(l.batch) == 0 {
		return err
	}
	if l.loop != nil {
		defer l.loop.expect(l.batch)()
	}
	setback = l.target.send(s.alive, l.batch)
	accepted, refused := l.record()
	connected := l.target.sink != nil
	if refused && (accepted || cautious) && connected && !l.target.commits() && l.route.Order != ByKey {
		l.cautiousUntil = time.Now().Add(cautiousFor)
	}
	if l.route.answers != nil && connected {
		return l.retryAnswers(s, setback)
	}
	if l.route.RetryExit != nil && connected && l.onward == nil {
		return l.consultRetryExit(s, setback)
	}
	return setback
}

// gather makes the batch, and leaves out what the target has already committed.
func (l *lane) gather(s *session, parcels []parcel) error {
	l.batch, l.sent = l.batch[:0], l.sent[:0]
	l.target.marks.begin()
	now := time.Now().UnixMilli()
	for i := range parcels {
		p := &parcels[i]
		var o Outbound
		if p.ready() {
			p.lookedUp = true
			l.describe(&o, p)
			switch standing, err := l.target.standing(s.alive, o.Mark); {
			case err != nil:
				return err
			case standing == inBatch:
				return nil
			case standing == committed:
				l.repeated(p)
			default:
				p.expire(now) // only now: one that the target already has did not expire
			}
		}
		if p.ready() {
			l.batch, l.sent = append(l.batch, o), append(l.sent, p)
		} else if l.barsTheWay(p) {
			return nil
		}
	}
	return nil
}

// barsTheWay reports whether nothing may overtake the parcel: it may yet hold the route, or a later mark would cover
// its dead letter.
func (l *lane) barsTheWay(p *parcel) bool {
	return p.fault != nil && !p.done && l.route.Order != ByKey && (p.fault != expired || p.terms.Expired != Discard)
}

// describe fills in an empty Outbound.
func (l *lane) describe(o *Outbound, p *parcel) {
	o.Address, o.Message, o.Letter, o.Expires = p.address, p.message, p.letter, p.expires()
	if p.terms.Delivery == ExactlyOnce {
		l.target.identify(o, l.route.Name, p.source.Message)
	}
	if l.onward != nil {
		o.Terms = p.termsSoFar().text
	}
	if l.route.Sync != SyncAlways {
		o.Fleeting = l.route.Sync == SyncNever || nonPersistent(p.letter)
	}
}

// termsSoFar returns the parcel's terms with its progress.
func (p *parcel) termsSoFar() *Terms {
	if p.stage == p.terms.Stage && p.redirect == p.terms.Address {
		return p.terms
	}
	terms := *p.terms
	terms.Stage, terms.Address = p.stage, p.redirect
	return terms.sealed()
}

// record applies the outcomes of the batch to its parcels.
func (l *lane) record() (accepted, refused bool) {
	var delivered, overtaking, dropped, retries int
	var doubt, rejected bool
	success, counter := Forwarded, &l.monitor.delivered
	if l.onward != nil {
		success, counter = Stored, &l.monitor.stored
	}
	for i, p := range l.sent {
		switch outcome := l.batch[i].Outcome; {
		case outcome.Status == Rejected:
			p.fault, rejected = rejection(outcome), true
		case outcome.Status == Retry:
			refused = refused || !rejected
			retries++
		case outcome.Status == Unknown && p.terms.Delivery == AtMostOnce:
			p.done, p.fate = true, Dropped
			dropped++
		case outcome.Status == Unknown:
			doubt = true
			retries++
		case !doubt || p.terms.Delivery == AtMostOnce: // after a doubt even what was accepted goes again: a resend is a suffix
			p.done, p.delivered, p.fate = true, true, success
			delivered++
			if (refused || rejected) && l.route.Order != ByKey {
				overtaking++
			}
		}
	}
	counter.Add(int64(delivered))
	l.monitor.retries.Add(int64(retries))
	l.drop(dropped, "the connection failed while they were in flight")
	if overtaking > 0 {
		l.monitor.overtaking.Add(int64(overtaking))
		l.log.Warn("the target refused a message and took later ones; order: strict rules that out", "messages", overtaking)
	}
	return delivered > 0, refused
}

func rejection(o Outcome) *message.Fault {
	if o.Cause == nil {
		o.Cause = errors.New("the target rejected the message")
	}
	return message.AsFault(o.Cause, message.ReasonPutInhibited)
}

// consultRetryExit lets the exit decide about the first message that the target refused.
// An exit that cannot answer leaves the message waiting.
func (l *lane) consultRetryExit(s *session, setback error) error {
	for i, p := range l.sent {
		outcome := l.batch[i].Outcome
		if outcome.Status == Unknown {
			return setback
		}
		if outcome.Status == Accepted {
			continue
		}
		fault := rejection(outcome)
		p.attempts, p.passedOver = p.attempts+1, 0
		again, after, err := l.route.RetryExit(s.patient, l.route.Name, p.letter, p.attempts, fault.Text)
		if p.fault = nil; err != nil {
			return err
		}
		if !again {
			p.fault, after = fault, 0
		}
		if l.route.Order == ByKey {
			p.notBefore = time.Now().Add(after)
		} else if again && !clock.Sleep(s.patient, after) {
			return s.patient.Err()
		}
		for _, later := range l.sent[i+1:] {
			later.fault = nil // each gets its own turn with the exit, since the target may not have tried it
			later.passedOver++
		}
		break
	}
	return nil
}
