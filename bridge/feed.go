package bridge

import (
	"context"
	"slices"
	"time"
)

// feedGrace is how long a drain waits for applications to acknowledge what they have been given.
const feedGrace = time.Second

// cachedBatch is about how many parcels stay in the processor's nearest cache from one pass over them to the next.
const cachedBatch = 128

// feeding is a batch that a Feeder has been offered.
type feeding struct {
	parcels []parcel
	settled chan struct{} // set if the next batch must wait for this one
	spent   *[]parcel     // set if these are the last of that list, which can then serve again
	held    bool          // once settled, says that the last parcel has held the route, and is to be tried afresh
}

// feed is run for a target that is one of our listeners: it offers messages without waiting for their outcomes.
func (l *lane) feed(s *session) {
	for err := l.target.connect(s.patient); err != nil; err = l.target.connect(s.patient) {
		if !l.target.recover(s.patient, err) {
			return
		}
	}
	defer l.target.disconnect() // which takes back what is still on offer
	feeder := l.target.sink.(Feeder)
	l.target.mended()

	ctx, cancel := context.WithCancel(s.alive)
	defer cancel()
	defer context.AfterFunc(s.patient, func() { time.AfterFunc(feedGrace, cancel) })()
	offered, collected := make(chan *feeding, s.window.maxMessages), make(chan struct{})
	go func() {
		defer close(collected)
		defer cancel()
		l.collect(ctx, s, feeder, offered)
	}()
	l.eachBatch(s, func(messages []held) int { return l.offer(ctx, s, feeder, offered, messages) })
	close(offered)
	<-collected
}

// offer hands over the first messages, and returns how many.
func (l *lane) offer(ctx context.Context, s *session, feeder Feeder, offered chan<- *feeding, messages []held) int {
	if l.route.Order == Strict {
		messages = messages[:1]
	} else if l.intake == nil && l.target.SendExits == nil && l.route.requests == nil { // those pay for each batch
		messages = messages[:min(len(messages), cachedBatch)]
	}
	list, _ := l.spareLists.Get().(*[]parcel)
	if list == nil {
		list = new([]parcel)
	}
	parcels := l.prepare(drainable{ctx, ctx}, slices.Grow((*list)[:0], len(messages)), messages)
	*list = parcels
	for rest := parcels; len(rest) > 0; {
		if l.paused() && slices.ContainsFunc(rest, func(p parcel) bool { return p.ready() }) && (!l.waitWhilePaused(s.patient) || !l.refresh(s, rest, slackAfterWait)) {
			return 0
		}
		if !l.refresh(s, rest, slackInPassing) {
			return 0
		}
		f := &feeding{parcels: rest}
		// Nothing may overtake a faulty message, which may yet hold the route.
		if i := firstFaulty(rest); i >= 0 {
			f.parcels, f.settled = rest[:i+1], make(chan struct{})
		} else if l.route.Order == Strict {
			f.settled = make(chan struct{})
		}
		n := len(f.parcels)
		if n == len(rest) {
			f.spent = list
		}
		l.batch = l.batch[:0]
		for i := range f.parcels {
			if p := &f.parcels[i]; p.ready() {
				l.batch = append(l.batch, Outbound{})
				l.describe(&l.batch[len(l.batch)-1], p)
			}
		}
		// There is room for a whole window. It goes first because the goroutine that is woken last runs next,
		// which should be the one that writes the messages.
		offered <- f
		if len(l.batch) > 0 && feeder.Offer(ctx, l.batch) != nil {
			return 0
		}
		clear(l.batch)
		if f.settled != nil {
			select {
			case <-f.settled:
			case <-ctx.Done():
				return 0
			}
			if f.held {
				if n--; !l.prepareAgain(s, &rest[n]) {
					return 0
				}
			}
		}
		rest = rest[n:]
	}
	return len(parcels)
}

// firstFaulty returns the index of the first parcel that has a fault or has expired, or -1.
func firstFaulty(parcels []parcel) int {
	now := time.Now().UnixMilli()
	for i := range parcels {
		p := &parcels[i]
		if p.ready() {
			p.expire(now)
		}
		if p.fault != nil {
			return i
		}
	}
	return -1
}

// collect matches outcomes to the parcels that were offered, and passes those in order.
func (l *lane) collect(ctx context.Context, s *session, feeder Feeder, offered <-chan *feeding) {
	var outcomes []Outcome
	var unpassed []parcel
	var done, delivered int
	flush := func() {
		l.monitor.delivered.Add(int64(delivered))
		l.account(unpassed[:done])
		s.pass(done)
		unpassed, done, delivered = unpassed[done:], 0, 0
	}
	for f := range offered {
		unpassed = f.parcels
		for i := range f.parcels {
			p := &f.parcels[i]
			wasOffered := p.ready()
			if wasOffered {
				for len(outcomes) == 0 {
					flush()
					var err error
					if outcomes, err = feeder.Outcomes(ctx); err != nil {
						return
					}
				}
				if outcomes[0].Status == Accepted {
					p.delivered, p.fate = true, Forwarded
					delivered++
				} else {
					p.fault = rejection(outcomes[0])
				}
				outcomes = outcomes[1:]
			}
			for p.fault != nil && !p.done && !f.held {
				if flush(); !l.setAside(s, p) || !p.done && !l.hold(s) {
					return
				}
				f.held = !p.done && !wasOffered // offering one twice would put the outcomes out of step
			}
			if f.held {
				break
			}
			if p.owesReports && !l.reportSuccess(s, f.parcels[i:i+1]) {
				return
			}
			done++
		}
		if flush(); f.settled != nil {
			close(f.settled)
		}
		if f.spent != nil && !f.held {
			clear(*f.spent)
			l.spareLists.Put(f.spent)
		}
	}
}
