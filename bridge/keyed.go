package bridge

import (
	"context"
	"slices"
	"time"

	"github.com/crossmq/crossmq/internal/clock"
	"github.com/crossmq/crossmq/message"
)

// orderKey is what messages share that must stay in order.
type orderKey struct {
	name      string
	partition int32
}

// unitOfOrder is WebLogic's name for a group.
const unitOfOrder = "JMS_BEA_UnitOfOrder"

// UnitOf returns what a message shares with those that must keep to one path: its key, or else its group.
func UnitOf(m *message.Message) (string, bool) {
	if m.Key != nil {
		return message.View(m.Key), true
	}
	for _, name := range [...]string{message.GroupID, unitOfOrder} {
		if unit := m.Properties.Get(name); unit.Type() > message.Null {
			return unit.Text(), true
		}
	}
	return "", false
}

func (p *parcel) key() orderKey {
	m := p.letter
	if p.stage == Admitted && p.message != nil { // an exit rejected it, after the edits that may have set its key
		m = p.message
	}
	if unit, ok := UnitOf(m); ok {
		return orderKey{name: unit, partition: -1}
	}
	return orderKey{m.Address, m.Partition}
}

// keyLines holds parcels in the window's order, and in a line for each key, so that a round looks only at the heads.
type keyLines struct {
	parcels []parcel
	passed  int // parcels are known by their place, counting these
	heads   []lineHead
	behind  map[orderKey][]int // for the key of each head
}

type lineHead struct {
	key   orderKey
	place int
}

func (k *keyLines) at(place int) *parcel { return &k.parcels[place-k.passed] }

// add lines up the parcels that are not done.
func (k *keyLines) add(parcels []parcel) {
	for i := range parcels {
		k.parcels = append(k.parcels, parcels[i])
		if parcels[i].done {
			continue
		}
		key, place := parcels[i].key(), k.passed+len(k.parcels)-1
		if line, taken := k.behind[key]; taken {
			k.behind[key] = append(line, place)
		} else {
			k.behind[key], k.heads = nil, append(k.heads, lineHead{key, place})
		}
	}
}

// moveUp replaces the heads that are done.
func (k *keyLines) moveUp() {
	heads := k.heads[:0]
	for _, head := range k.heads {
		switch p, line := k.at(head.place), k.behind[head.key]; {
		case !p.done && p.key() != head.key: // it was held, and has now passed the edits or the exits
			all := k.parcels
			*k = keyLines{passed: k.passed, behind: map[orderKey][]int{}}
			k.add(all)
			return
		case !p.done:
			heads = append(heads, head)
		case len(line) > 0:
			k.behind[head.key], heads = line[1:], append(heads, lineHead{head.key, line[0]})
		default:
			delete(k.behind, head.key)
		}
	}
	clear(k.heads[len(heads):])
	k.heads = heads
	slices.SortFunc(heads, func(a, b lineHead) int { return a.place - b.place })
}

// due returns when the first of the heads may be tried, and whether there are any.
func (k *keyLines) due() (at time.Time, waiting bool) {
	for i, head := range k.heads {
		if p := k.at(head.place); i == 0 || p.notBefore.Before(at) {
			at = p.notBefore
		}
	}
	return at, len(k.heads) > 0
}

// finished returns the parcels at the front that are done.
func (k *keyLines) finished() []parcel {
	if len(k.heads) == 0 {
		return k.parcels
	}
	return k.parcels[:k.heads[0].place-k.passed]
}

func (k *keyLines) forget(n int) {
	clear(k.parcels[:n])
	if k.passed += n; n == len(k.parcels) {
		k.parcels = k.parcels[:0]
	} else {
		k.parcels = k.parcels[n:]
	}
}

// keyedWork is what a lane with order: key has taken and not yet passed.
type keyedWork struct {
	keyLines
	unprepared []held
	stalled    bool // the first of unprepared is held back, as by an exit
	round      []parcel
	places     []int // beside round
}

// pick makes a round of the heads that are due, and returns when to look again, or zero if no head waits.
func (w *keyedWork) pick() (wake time.Time) {
	now := time.Now()
	w.round, w.places = w.round[:0], w.places[:0]
	for _, head := range w.heads {
		if p := w.at(head.place); !p.notBefore.After(now) {
			w.round, w.places = append(w.round, *p), append(w.places, head.place)
		}
	}
	if len(w.round) > 0 {
		return now
	}
	wake, _ = w.due()
	return wake
}

// putBack takes in what has become of the round.
func (w *keyedWork) putBack() {
	for i, place := range w.places {
		*w.at(place) = w.round[i]
	}
	clear(w.round)
	w.moveUp()
}

// runByKey is run for order: key. Each round sends the oldest message of every key, so a key that is refused or
// held waits alone, for as long as the window has room behind it.
func (l *lane) runByKey(s *session) {
	w := keyedWork{keyLines: keyLines{behind: map[orderKey][]int{}}}
	var wake time.Time
	for open := true; ; {
		if len(w.unprepared) == 0 {
			w.unprepared, open = l.take(s, wake, nil)
		}
		if !l.lineUp(s, &w) {
			return
		}
		if wake = w.pick(); len(w.round) == 0 && len(w.unprepared) > 0 && !clock.Sleep(s.patient, time.Until(wake)) {
			return
		}
		ok := l.sendRound(s, w.round)
		w.putBack()

		finished := w.finished()
		if !l.reportSuccess(s, finished) {
			return
		}
		l.account(finished)
		s.pass(len(finished))
		if w.forget(len(finished)); !ok || !open && len(w.round)+len(w.unprepared) == 0 && s.window.untaken(s.reader) == 0 {
			return
		}
	}
}

// lineUp prepares as many messages as it can without keeping earlier ones waiting. It reports false in a drain.
func (l *lane) lineUp(s *session, w *keyedWork) bool {
	for len(w.unprepared) > 0 {
		// Requests that are ready must leave before another waits for the room that their answers make.
		if l.route.requests.crowded() && slices.ContainsFunc(w.parcels, func(p parcel) bool { return p.ready() && p.asks }) {
			break
		}
		due, waiting := w.due()
		if w.stalled && waiting && !due.After(time.Now()) {
			break
		}
		life, release := s.drainable, func() {}
		if waiting {
			life.patient, release = context.WithDeadline(life.patient, due)
		}
		next := w.unprepared
		if w.stalled { // each try would count those behind it again, and register their requests
			next = next[:1]
		}
		parcels := l.prepare(life, nil, next)
		release()
		if w.stalled = len(parcels) == 0; w.stalled {
			return waiting
		}
		w.add(parcels)
		w.unprepared = w.unprepared[len(parcels):]
	}
	return true
}

// sendRound tries each parcel once, and gives those that have to wait a time. It reports false if it had to give up.
func (l *lane) sendRound(s *session, round []parcel) bool {
	sendable := false
	for i := range round {
		p := &round[i]
		if p.wasHeld {
			l.monitor.held.Add(-1)
			s.parked--
			if !l.prepareAgain(s, p) {
				return false
			}
		}
		if p.fault != nil && !l.setAside(s, p) {
			return false
		}
		if sendable = sendable || p.ready(); p.fault != nil && !p.done {
			p.wasHeld, p.notBefore = true, time.Now().Add(holdFor)
			l.monitor.held.Add(1)
			s.parked++
		}
	}
	if !sendable || s.alive.Err() != nil {
		return !sendable
	}
	if !l.waitWhilePaused(s.patient) {
		return false
	}
	setback := l.target.connect(s.alive)
	if setback == nil {
		if !l.waitWhilePaused(s.patient) || !l.refresh(s, round, slackAfterWait) {
			return false
		}
		setback = l.send(s, round)
	}
	if setback != nil && l.target.sink == nil {
		return l.target.recover(s.patient, setback)
	}
	if setback != nil && !slices.ContainsFunc(round, func(p parcel) bool { return p.delivered }) {
		l.target.show(TargetDown, setback)
	} else {
		l.target.mended()
	}
	for i := range round {
		if p := &round[i]; p.ready() && setback != nil && !p.notBefore.After(time.Now()) {
			p.attempts++
			p.notBefore = time.Now().Add(min(firstPause<<min(p.attempts, 10), l.target.ReconnectInterval))
		}
	}
	return true
}
