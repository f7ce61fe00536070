package bridge

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crossmq/crossmq/internal/clock"
	"github.com/crossmq/crossmq/message"
)

// lane takes one route's messages to one of its targets, one batch at a time. While a batch is in flight the next
// one gathers in the window, so batches grow with the load and nothing waits on a timer.
//
// A route that stores has two lanes for each target: one into the target's disk queue, and one onward from it.
type lane struct {
	consumer *consumer
	route    *Route
	intake   *intake // nil if the route has no message exits, or has run them before the disk
	target   *target
	reporter *target    // the source's endpoint, for reports
	onward   *lane      // set if the target is the route's own disk queue
	former   *lane      // from the disk queue that the route would have, if it does not store
	replays  bool       // the source is the route's queue of replayed messages
	loop     *loopGuard // nil unless the lane is part of a cycle
	terms    struct{ persistent, nonPersistent, report *Terms }
	loses    bool // the target cannot carry every field
	hop      Hop
	monitor  *monitor
	log      *slog.Logger

	deadLetters   map[string]*target
	kept          termsCache
	drafts        drafts
	batch         []Outbound
	sent          []*parcel  // beside batch
	spareLists    *sync.Pool // of *[]parcel
	cautiousUntil time.Time
	lastRepeat    time.Time
	unfinished    map[*message.Message]*watch // of the parcels that will be prepared again
	stopped       Passage                     // the source's message at which a send exit said Stop, and why

	// What Status reads, beside the target's signal.
	holding   signal
	askedExit atomic.Pointer[time.Time] // nil unless it is waiting for one
	backlog   atomic.Pointer[backlog]   // nil unless it has one to wait for
	progress  atomic.Int64              // the instant at which a message was last done with
}

func (l *lane) plan() *blueprint { return l.consumer.plan.Load() }

// session is a lane's share of one source connection.
type session struct {
	drainable
	window  *window
	reader  int
	refuser Refuser // nil unless the source is one
	want    func()  // closes the subscription's Wanted
	parked  int     // how many keys are held
}

func (s *session) pass(n int) {
	if n > 0 {
		s.window.pass(s.reader, n)
	}
}

func (l *lane) disconnect() {
	l.target.disconnect()
	l.reporter.disconnect()
	for _, t := range l.deadLetters {
		t.disconnect()
	}
}

// run delivers the window's messages until it is closed and empty, or the drain gives up.
func (l *lane) run(s session) {
	if l.consumer.subscription.AtMostOnce {
		s.patient = s.alive // what is left behind is lost
	}
	if !l.waitForBacklog(s.patient) {
		return
	}
	defer l.holding.show(Running, nil)
	defer func() { l.unfinished, l.stopped = nil, Passage{} }()
	l.progress.Store(int64(instantOf(time.Now())))
	if l.target.serves {
		l.beckon(s.patient, s.want)
		l.feed(&s)
		return
	}
	if !l.consumer.subscription.AtMostOnce {
		defer l.cutFutileDrain(&s)()
	}
	if !l.replays {
		if err := l.reach(&s); err != nil && s.patient.Err() == nil {
			l.target.show(TargetDown, err)
			l.log.Warn("target is down", "error", err)
		}
	}
	if l.route.Order == ByKey {
		l.runByKey(&s)
		l.monitor.held.Add(-int64(s.parked))
		return
	}
	var parcels []parcel
	l.eachBatch(&s, func(messages []held) int {
		defer func() { clear(parcels) }()
		if l.target.SendExits == nil { // one that was given up on may still be reading
			defer l.drafts.reuse()
		}
		parcels = l.prepare(s.drainable, parcels[:0], messages)
		return l.deliver(&s, parcels)
	})
}

// reach connects the target ahead of any message.
func (l *lane) reach(s *session) error {
	err := l.target.connect(s.patient)
	if err == nil {
		l.beckon(s.patient, s.want)
	}
	return err
}

// cutFutileDrain looks at the sink every few seconds of a drain, and ends that if the sink is riding out a failure.
// The cure may be the reload that is waiting for the drain, as with an expired certificate.
func (l *lane) cutFutileDrain(s *session) (stop func()) {
	const grace = 3 * time.Second
	alive, cut := context.WithCancel(s.alive)
	s.alive = alive
	unwatch := context.AfterFunc(s.patient, func() {
		for clock.Sleep(alive, grace) {
			if l.target.troubled() {
				cut()
			}
		}
	})
	return func() {
		unwatch()
		cut()
	}
}

// eachBatch has work go through the window. work returns how many messages it dealt with, and 0 to give up.
func (l *lane) eachBatch(s *session, work func([]held) int) {
	var messages []held
	for {
		if messages, _ = l.take(s, time.Time{}, messages[:0]); len(messages) == 0 {
			return
		}
		for rest := messages; len(rest) > 0; {
			n := work(rest)
			if n == 0 {
				if l.consumer.subscription.AtMostOnce {
					l.drop(len(rest), "the source closed before they were sent")
				}
				return
			}
			rest = rest[n:]
		}
		clear(messages)
	}
}

// take is the window's takeBy. While it waits it goes on trying a target that is down, so that the route's state is true,
// and since the source may be waiting for that target.
func (l *lane) take(s *session, deadline time.Time, dst []held) (messages []held, open bool) {
	if deadline.IsZero() && l.target.troubled() && !l.target.serves {
		for pause := newPause(l.target.ReconnectInterval); l.target.troubled(); {
			if messages, open = s.window.takeBy(s.reader, time.Now().Add(pause.NextBackOff()), dst); len(messages) > 0 || !open {
				return messages, open
			}
			if l.reach(s) == nil {
				l.target.mended()
			}
		}
	}
	return s.window.takeBy(s.reader, deadline, dst)
}

// deliver works until every parcel is done, passing them in order. It returns their number, or 0 if it had to give up.
func (l *lane) deliver(s *session, parcels []parcel) int {
	passed := 0
	passUpTo := func(end int) {
		s.pass(end - passed)
		passed = max(passed, end)
	}
	for front := 0; front < len(parcels); {
		if s.alive.Err() != nil {
			return 0
		}
		var setback error
		switch first := &parcels[front]; {
		case first.done:
		case first.fault != nil && l.mayBeCommitted(first):
			setback = l.lookUp(s, first)
		case first.fault != nil:
			if !l.setAside(s, first) || !first.done && (!l.hold(s) || !l.prepareAgain(s, first)) {
				return 0
			}
		case l.paused():
			setback = errPaused
		default:
			if setback = l.target.connect(s.alive); setback == nil && !l.paused() { // connecting can take minutes
				passUpTo(front + atMostOnce(parcels[front:]))
				setback = l.send(s, parcels[front:])
			}
		}
		before := front
		for front < len(parcels) && parcels[front].done {
			front++
		}
		if !l.reportSuccess(s, parcels[before:front]) {
			return 0
		}
		l.account(parcels[before:front])
		passUpTo(front)
		if setback != nil && (!l.recover(s, setback) || !l.refresh(s, parcels[front:], slackAfterWait)) {
			if !l.consumer.subscription.AtMostOnce {
				l.drop(passed-front, "the source closed before they were sent")
			}
			return 0
		}
	}
	return len(parcels)
}

// recover waits after a setback, and reports whether to try again.
func (l *lane) recover(s *session, setback error) bool {
	if errors.Is(setback, errPaused) {
		return l.waitWhilePaused(s.patient)
	}
	return l.target.recover(s.patient, setback)
}

// atMostOnce counts the parcels at the front that are to be acknowledged before they are sent.
func atMostOnce(parcels []parcel) (n int) {
	for n < len(parcels) && parcels[n].fault == nil && parcels[n].terms.Delivery == AtMostOnce {
		n++
	}
	return n
}

func (l *lane) drop(n int, why string) {
	if n > 0 {
		l.monitor.dropped.Add(int64(n))
		if l.monitor.mayWarn() {
			l.log.Warn("at_most_once messages may be lost: "+why, "messages", n)
		}
	}
}
