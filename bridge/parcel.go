package bridge

import (
	"cmp"
	"time"

	"github.com/crossmq/crossmq/message"
)

// parcel is a message's progress along a lane.
type parcel struct {
	source held
	terms  *Terms
	stage  Stage
	// letter is the message as it was when it reached its stage: what a dead letter would hold.
	letter   *message.Message
	redirect string // the address that an exit chose
	// message and address are what the target gets.
	message *message.Message
	address string
	fault   *message.Fault

	token      token // if it asks
	attempts   int
	passedOver int       // how often the retry exit was asked about an earlier message of its batch
	notBefore  time.Time // with order: key
	packed     int64     // when message was made, in Unix milliseconds
	deadline   int64     // of an answer's request, if the answer expires with that

	watch *watch // nil unless the message is logged, tapped or traced
	fate  Fate

	done, delivered, asks, owesReports, wasHeld, lookedUp bool
}

func (p *parcel) ready() bool { return !p.done && p.fault == nil }

// prepare appends a parcel for each of the first messages, ready to send, done or faulty.
// It appends one at least, except in a drain.
func (l *lane) prepare(life drainable, parcels []parcel, messages []held) []parcel {
	for i := range messages {
		parcels = append(parcels, parcel{})
		l.begin(&parcels[len(parcels)-1], &messages[i])
	}
	now, all := time.Now(), parcels
	l.watch(parcels, now)
	parcels = l.routed(life, parcels, now)
	l.trace(parcels)
	for i := range parcels {
		if p := &parcels[i]; p.ready() {
			if p.stage == Admitted {
				l.leaveReportsToFirst(p)
			}
			p.stage, p.letter = Routed, p.message
			if p.terms == l.terms.persistent && nonPersistent(p.letter) {
				p.terms = l.terms.nonPersistent
			}
		}
	}
	parcels = l.pack(life, parcels)
	l.keepWatches(all[len(parcels):])
	return parcels
}

// begin fills in an empty parcel.
func (l *lane) begin(p *parcel, m *held) {
	p.source, p.terms, p.stage, p.letter, p.message, p.fault = *m, l.terms.persistent, Admitted, m.Message, m.Message, m.Fault
	if l.consumer.internal() {
		kept := l.kept.of(m.Message)
		if p.redirect = kept.Address; kept.Stage == Routed {
			p.stage = Routed
		}
		if l.replays {
			l.claim(p, kept.Target)
		} else if kept.Delivery != "" {
			if p.terms = kept; kept.Delivery == ExactlyOnce && l.route.Order != ByKey { // marks need the stream in order
				l.target.promiseOnce()
			}
		}
	}
	if m.more != nil && m.more.undecoded {
		p.stage = Undecoded
	} else if m.Fault != nil {
		p.stage = Arrived
	}
}

func nonPersistent(m *message.Message) bool {
	mode, _ := m.Headers.Get(message.DeliveryMode).Int()
	return mode == message.NonPersistent
}

// pack makes what the target gets from each ready parcel's letter, and returns the parcels at the front that are settled.
func (l *lane) pack(life drainable, parcels []parcel) []parcel {
	now, requests := time.Now(), l.route.requests
	for i := 0; i < len(parcels); i++ {
		p := &parcels[i]
		if !p.ready() {
			continue
		}
		if p.message, p.address, p.packed = p.letter, l.target.Address, now.UnixMilli(); l.onward != nil {
			continue
		}
		setback := l.dispatch(p, now)
		if setback == nil {
			continue
		}
		// Those before this one leave first, since their answers may be what makes room.
		if i > 0 || !l.waitForRequests(life, setback) {
			parcels = parcels[:i]
			break
		}
		i, now = i-1, time.Now()
	}
	if requests != nil && !l.saveRequests(life, parcels) {
		return parcels[:0]
	}
	return l.seal(life, l.target, parcels)
}

// dispatch makes the message that the target gets, or finds why there can be none.
// It returns why a request or an answer has to wait, if so.
func (l *lane) dispatch(p *parcel, now time.Time) (setback error) {
	to := &l.target.Port
	if l.convert(p); p.fault != nil {
		return nil
	}
	if answers := l.route.answers; answers != nil {
		if p.fault, setback = answers.answer(p, &l.drafts, to, now); setback != nil {
			return setback
		}
	} else if p.address = p.redirect; p.address == "" {
		p.message, p.address, p.fault = addressed(p.message, &l.route.From, to)
	}
	if p.fault == nil {
		p.fault = l.plan().checkChosen(to, p.address)
	}
	if p.fault == nil && l.loop != nil {
		if p.done, p.fault = l.loop.stamp(p); p.done {
			p.fate = Echoed
			l.monitor.echoes.Add(1)
		}
	}
	if replyTo := p.letter.Headers.Get(message.ReplyTo).Str(); replyTo != "" && p.ready() {
		setback = l.ask(p, replyTo, now)
	}
	if setback != nil || !p.ready() {
		return setback
	}
	size := l.drafts.sizeOf(p.message, p.source, to.MaxMessageSize)
	if p.fault = to.checkSize(p.message, size); p.fault == nil {
		p.message, p.fault = to.enclose(p.message, now)
	} else if size != p.source.size {
		p.fault = message.Faultf(p.fault.Reason, "%s; its body arrived as %d bytes", p.fault.Text, len(p.source.Body.Data))
	}
	return nil
}

func (l *lane) convert(p *parcel) {
	converted, substituted, fault := l.route.Convert.Apply(p.letter, l.target.traits.KeepsCCSID)
	switch {
	case fault == nil:
		if p.message = converted; converted != p.letter {
			p.watch.sight("converted", converted, nil)
		}
	case p.terms.Failed != Forward:
		p.fault = fault
	case l.monitor.mayWarn():
		l.log.Warn("a message is forwarded unconverted", "error", fault.Text)
	}
	if substituted > 0 {
		l.monitor.substituted.Add(int64(substituted))
	}
}

// An envelope is made anew if it is older than its slack. Where the lane has not plainly waited, that is wide enough
// for a busy one to be spared the work.
const slackAfterWait, slackInPassing = 20 * time.Millisecond, time.Second

// refresh packs anew the parcels that can leave now, if they hold a time that has been running, as it does in an
// outage, or behind a slow or a held message. It reports false in a drain.
func (l *lane) refresh(s *session, parcels []parcel, envelopeSlack time.Duration) bool {
	if l.route.requests == nil && l.target.Envelope == nil {
		return true
	}
	now, requestSlack := time.Now().UnixMilli(), l.route.ReplyTimeout/20
	var stale []parcel
	var places []int
	for i := 0; i < len(parcels) && !l.barsTheWay(&parcels[i]); i++ {
		p := &parcels[i]
		age := time.Duration(now-p.packed) * time.Millisecond
		if p.ready() && (p.asks && age > requestSlack || l.target.Envelope != nil && age > envelopeSlack && p.letter.Headers.Get(message.Expiration).Present()) {
			stale, places = append(stale, *p), append(places, i)
		}
	}
	for len(stale) > 0 { // together, since each packing may cost a sync and a call of the send exits
		packed := l.pack(s.drainable, stale)
		if len(packed) == 0 {
			return false
		}
		for i := range packed {
			parcels[places[i]] = packed[i]
		}
		stale, places = stale[len(packed):], places[len(packed):]
	}
	return true
}

// prepareAgain starts a parcel afresh. It reports false in a drain.
func (l *lane) prepareAgain(s *session, p *parcel) bool {
	if p.stage == Admitted && l.intake != nil {
		// The exits are asked again, for this lane alone: the others may still be reading the shared verdict.
		p.source.more = &annex{passages: make([]Passage, l.consumer.intakes)}
	}
	l.keepWatches([]parcel{*p})
	again := l.prepare(s.drainable, nil, []held{p.source})
	if len(again) > 0 {
		*p = again[0]
	}
	return len(again) > 0
}

// expires returns when the parcel's time is up, or 0 if it never is or it is to be forwarded all the same.
func (p *parcel) expires() int64 {
	if p.terms.Expired == Forward {
		return 0
	}
	at, _ := p.letter.Headers.Get(message.Expiration).Int()
	return cmp.Or(at, p.deadline)
}

// expire gives the parcel a fault if its time is up.
func (p *parcel) expire(now int64) {
	if at := p.expires(); at != 0 && at <= now {
		p.fault = expired
	}
}

var expired = message.Faultf(message.ReasonExpired, "the message has expired")
