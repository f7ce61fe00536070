package bridge

import (
	"errors"
	"log/slog"
	"time"

	"github.com/crossmq/crossmq/message"
)

// cautiousFor is how long a lane sends one message at a time after its target took only part of a batch.
// Such a target is about full, and takes some messages ahead of those that it refuses.
const cautiousFor = 5 * time.Second

// lane takes one route's messages to one of its targets, one batch at a time. While a batch is in flight the next
// one gathers in the window, so batches grow with the load and nothing waits on a timer.
type lane struct {
	route      *Route
	target     *target
	deadLetter *target    // nil if there is none
	loop       *loopGuard // nil unless the lane is part of a cycle
	sourceID   string
	counters   *counters
	log        *slog.Logger

	parcels       []parcel
	batch         []Outbound
	cautiousUntil time.Time
}

// parcel is a message's progress along a lane.
type parcel struct {
	source  held
	message *message.Message // as the target gets it
	address string
	fault   *message.Fault
	done    bool
}

func (l *lane) disconnect() {
	l.target.disconnect()
	if l.deadLetter != nil {
		l.deadLetter.disconnect()
	}
}

// run delivers the window's messages until it is closed and empty, or the drain gives up.
func (l *lane) run(run drainable, w *window, reader int) {
	if l.route.Delivery == AtMostOnce {
		run.patient = run.alive // what is left behind is lost
	}
	if err := l.target.connect(run.patient); err != nil && run.patient.Err() == nil {
		l.log.Warn("target is down", "error", err)
	}
	for {
		// Half the window lets the source refill the other half meanwhile.
		messages := w.next(reader, (w.maxMessages+1)/2)
		if len(messages) == 0 {
			return
		}
		l.parcels = l.parcels[:0]
		for _, m := range messages {
			l.parcels = append(l.parcels, l.prepare(m))
		}
		delivered := l.deliver(run, l.parcels, func(n int) { w.pass(reader, n) })
		clear(l.parcels)
		if !delivered {
			return
		}
	}
}

// prepare makes the message that the target gets, or finds why there can be none.
func (l *lane) prepare(source held) parcel {
	p := parcel{source: source, fault: source.Fault}
	if p.fault != nil {
		return p
	}
	to := l.target.Port
	var substituted int
	if p.message, substituted, p.fault = l.route.Convert.Apply(source.Message, to.traits.KeepsCCSID); p.fault != nil {
		return p
	}
	if substituted > 0 {
		l.counters.substituted.Add(int64(substituted))
	}
	p.message, p.address = addressed(p.message, l.route.From, to)
	if l.loop != nil {
		if p.done, p.fault = l.loop.stamp(&p); p.done {
			l.counters.echoes.Add(1)
		}
	}
	if !p.done && p.fault == nil {
		size := source.size
		if p.message != source.Message {
			size = p.message.Size()
		}
		if p.fault = to.CheckSize(p.message, size); p.fault != nil && size != source.size {
			p.fault = message.Faultf(p.fault.Reason, "%s; its body arrived as %d bytes", p.fault.Text, len(source.Body.Data))
		}
	}
	return p
}

// deliver works until every parcel is done, passing them in order. It reports false if it had to give up.
func (l *lane) deliver(run drainable, parcels []parcel, pass func(n int)) bool {
	for len(parcels) > 0 {
		var setback error
		switch first := &parcels[0]; {
		case first.done:
		case first.fault == nil:
			setback = l.send(run, parcels)
		case !l.setAside(run, first):
			return false
		}
		n := 0
		for n < len(parcels) && parcels[n].done {
			n++
		}
		pass(n)
		parcels = parcels[n:]
		if setback != nil && !l.target.recover(run.patient, setback) {
			return false
		}
	}
	return true
}

// send tries the parcels that stand before the first faulty one.
func (l *lane) send(run drainable, parcels []parcel) (setback error) {
	cautious := time.Now().Before(l.cautiousUntil)
	if cautious || l.route.Order == Strict {
		parcels = parcels[:1]
	}
	l.batch = l.batch[:0]
	for i := 0; i < len(parcels) && parcels[i].fault == nil; i++ {
		if p := &parcels[i]; !p.done {
			l.batch = append(l.batch, Outbound{Address: p.address, Message: p.message})
		}
	}
	defer clear(l.batch)
	if l.loop != nil {
		defer l.loop.expect(l.batch)()
	}
	setback = l.target.send(run, l.batch)
	accepted, refused := l.record(parcels)
	if refused && (accepted || cautious) && l.target.sink != nil {
		l.cautiousUntil = time.Now().Add(cautiousFor)
	}
	return setback
}

// record applies the outcomes of the batch to its parcels.
func (l *lane) record(parcels []parcel) (accepted, refused bool) {
	var delivered, overtaking, dropped int
	var doubt, rejected bool
	at := 0
	for i := range l.batch {
		for parcels[at].done {
			at++
		}
		p, outcome := &parcels[at], l.batch[i].Outcome
		at++
		switch {
		case outcome.Status == Rejected:
			p.fault, rejected = rejection(outcome), true
		case outcome.Status == Retry:
			refused = refused || !rejected
		case outcome.Status == Unknown && l.route.Delivery == AtMostOnce:
			p.done = true
			dropped++
		case outcome.Status == Unknown:
			doubt = true
		case !doubt: // after a doubt, even what was accepted goes again: a resend is a suffix
			p.done = true
			delivered++
			if refused || rejected {
				overtaking++
			}
		}
	}
	l.counters.delivered.Add(int64(delivered))
	l.drop(dropped, "the connection failed while they were in flight")
	if overtaking > 0 {
		l.counters.overtaking.Add(int64(overtaking))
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

func (l *lane) drop(n int, why string) {
	if n > 0 {
		l.counters.dropped.Add(int64(n))
		l.log.Warn("at_most_once messages may be lost: "+why, "messages", n)
	}
}
