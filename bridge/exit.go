package bridge

import (
	"context"
	"time"

	"github.com/crossmq/crossmq/message"
)

// decide has an exit decide those of n passages that are Undecided, and returns how many at the front are settled:
// passed, dropped or rejected. While the first is not, it waits and asks again, so it returns 0 only in a drain.
// turn is a lock on passages that others share, or nil.
func (l *lane) decide(life drainable, exit Exit, turn chan struct{}, n int, at func(int) *Passage) (settled int) {
	const longestPause = 5 * time.Second
	pause := newPause(longestPause)
	l.askedExit.Store(new(time.Now()))
	defer l.askedExit.Store(nil)
	for {
		if turn != nil {
			turn <- struct{}{}
		}
		if first := at(0); first.Verdict == Again {
			first.Verdict, first.Fault = Undecided, nil
		}
		err := l.askExit(life.alive, exit, n, at)
		for settled < n && at(settled).Verdict >= Pass && at(settled).Verdict <= Reject {
			settled++
		}
		first := *at(0)
		if turn != nil {
			<-turn
		}
		switch {
		case settled > 0 || err != nil:
			return settled
		case first.Verdict == Stop:
			l.log.Error("route held: an exit stopped it", "error", exitFault(&first).Text)
			l.holding.show(Held, exitFault(&first))
			l.monitor.held.Add(1)
			<-life.patient.Done()
			l.monitor.held.Add(-1)
			return 0
		case !pause.wait(life.patient):
			return 0
		}
	}
}

// askExit gives the exit the undecided passages that stand before any which has to wait.
func (l *lane) askExit(ctx context.Context, exit Exit, n int, at func(int) *Passage) error {
	batch := make([]Passage, 0, n)
	for i := 0; i < n && at(i).Verdict <= Reject; i++ {
		if at(i).Verdict == Undecided {
			batch = append(batch, *at(i))
		}
	}
	if len(batch) == 0 {
		return nil
	}
	began := time.Now()
	if err := exit.Apply(ctx, l.route.Name, batch); err != nil {
		return err
	}
	l.monitor.exitTime.Add(int64(time.Since(began)))
	for i, next := 0, 0; next < len(batch); i++ {
		if at(i).Verdict == Undecided {
			*at(i) = batch[next]
			next++
		}
	}
	return nil
}

// seal takes the ready parcels through a target's send exits, and returns those at the front that are settled.
func (l *lane) seal(life drainable, to *target, parcels []parcel) []parcel {
	if to.SendExits == nil || len(parcels) == 0 {
		return parcels
	}
	passages := make([]Passage, len(parcels))
	for i := range parcels {
		if passages[i].Message = parcels[i].message; !parcels[i].ready() {
			passages[i].Verdict = Pass
		} else if to == l.target && parcels[i].source.Message == l.stopped.Message {
			passages[i].Verdict, passages[i].Fault = Stop, l.stopped.Fault
		} else if passages[i].Trail = parcels[i].watch.newTrail(); to.Envelope != nil {
			parcels[i].watch.sight("in its envelope", parcels[i].message, nil)
		}
	}
	n := l.decide(life, to.SendExits, nil, len(passages), func(i int) *Passage { return &passages[i] })
	if to == l.target && n < len(parcels) && passages[n].Verdict == Stop {
		l.stopped = Passage{Message: parcels[n].source.Message, Fault: passages[n].Fault}
	}
	parcels = parcels[:n]
	for i := range parcels {
		parcels[i].watch.retrace(passages[i].Trail)
		if parcels[i].message = passages[i].Message; passages[i].Verdict != Pass {
			parcels[i].fault = exitFault(&passages[i])
		}
	}
	return parcels
}

func exitFault(p *Passage) *message.Fault {
	if p.Fault != nil {
		return p.Fault
	}
	return message.Faultf(message.ReasonExit, "an exit did not let the message pass")
}
