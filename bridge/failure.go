package bridge

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/crossmq/crossmq/internal/clock"
	"github.com/crossmq/crossmq/message"
)

// holdFor is how long a held route waits before it tries its message again, in case the target has been mended.
const holdFor = 15 * time.Second

// setAside applies the route's policy to a faulty parcel: it is discarded, made a dead letter or refused to its
// publisher, and if none of those can be, it is not done and holds its route. It reports false if it had to give up.
func (l *lane) setAside(s *session, p *parcel) bool {
	if policy, counter := l.policy(p); policy == Discard || policy == Log {
		if policy == Log {
			l.log.Warn("a message is discarded", p.cause()...)
		}
		counter.Add(1)
		if p.fate = Discarded; p.fault.Reason == message.ReasonExpired {
			p.fate = Expired
		}
		p.done = l.reportFailure(s, p)
		return p.done
	}

	buried, ok := l.toDeadLetters(s, p)
	switch {
	case !ok:
		return false
	case buried:
		p.fate = DeadLettered
		p.done = l.reportFailure(s, p)
		return p.done
	// Under exactly-once, a later mark would cover the message, and a publisher that missed the refusal would lose it.
	case s.refuser != nil && p.terms.Delivery != ExactlyOnce:
		s.refuser.Refuse(p.source.Message, p.fault)
		p.done, p.fate = true, Refused
		l.monitor.refused.Add(1)
		l.log.Warn("a message is refused to its publisher", p.cause()...)
	default:
		remedy := l.remedy(p)
		l.holding.show(Held, fmt.Errorf("%w; %s", p.fault, remedy))
		l.log.Error("route held: a message can be neither delivered nor dead-lettered", append(p.cause(), "remedy", remedy)...)
	}
	return true
}

func (l *lane) remedy(p *parcel) string {
	switch disk := l.plan().disk != nil; {
	case disk && l.unchecked(p):
		return "set a dead_letter in another disk queue: a message that has not passed its exits goes nowhere else"
	case disk:
		return "set a dead_letter that takes it"
	case l.unchecked(p):
		return "set a data_dir: a message that has not passed its exits goes only to a disk queue"
	default:
		return "set a dead_letter that takes it, or a data_dir"
	}
}

// policy returns what applies to a faulty parcel, and what counts it if it is discarded.
func (l *lane) policy(p *parcel) (Policy, *atomic.Int64) {
	switch {
	case p.fault.Reason == message.ReasonExpired:
		return p.terms.Expired, &l.monitor.expired
	case l.route.Reports && discardOption.of(p.letter) != 0:
		return Log, &l.monitor.discarded // the sender asked for that
	default:
		return p.terms.Failed, &l.monitor.discarded
	}
}

func (p *parcel) cause() []any {
	return []any{"address", p.source.Address, "reason", int(p.fault.Reason), "error", p.fault.Text}
}

// hold waits for a while. It reports false in a drain.
func (l *lane) hold(s *session) bool {
	l.monitor.held.Add(1)
	defer l.monitor.held.Add(-1)
	return clock.Sleep(s.patient, holdFor)
}
