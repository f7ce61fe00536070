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

// runByKey is run for order: key. Each round sends the oldest message of every key, so a key that is refused or
// held waits alone, for as long as the window has room behind it.
func (l *lane) runByKey(s *session) {
	pending := keyLines{behind: map[orderKey][]int{}}
	var round []parcel
	var from []int      // the place of each parcel of the round
	var messages []held // taken, and not yet prepared
	open, stalled := true, false
	for wake := (time.Time{}); ; {
		if len(messages) == 0 {
			messages, open = l.take(s, wake, nil)
		}
		// Requests that are ready must leave before another waits for the room that their answers make.
		for len(messages) > 0 && !(l.route.requests.crowded() && slices.ContainsFunc(pending.parcels, func(p parcel) bool { return p.ready() && p.asks })) {
			due, waiting := pending.due()
			if stalled && waiting && !due.After(time.Now()) {
				break
			}
			// Nor do earlier messages wait for an exit that holds a later one back.
			life, release := s.drainable, func() {}
			if waiting {
				life.patient, release = context.WithDeadline(life.patient, due)
			}
			next := messages
			if stalled { // each try would count those behind it again, and register their requests
				next = messages[:1]
			}
			parcels := l.prepare(life, nil, next)
			release()
			if stalled = len(parcels) == 0; stalled && !waiting {
				return
			} else if stalled {
				break
			}
			pending.add(parcels)
			messages = messages[len(parcels):]
		}

		now := time.Now()
		round, from, wake = round[:0], from[:0], time.Time{}
		for _, head := range pending.heads {
			if p := pending.at(head.place); !p.notBefore.After(now) {
				round, from = append(round, *p), append(from, head.place)
			} else if wake.IsZero() || p.notBefore.Before(wake) {
				wake = p.notBefore
			}
		}
		if len(round) > 0 {
			wake = now
		} else if len(messages) > 0 && !clock.Sleep(s.patient, time.Until(wake)) {
			return
		}
		ok := l.sendRound(s, round)
		for i, place := range from {
			*pending.at(place) = round[i]
		}
		clear(round)
		pending.moveUp()

		finished := pending.finished()
		if !l.reportSuccess(s, finished) {
			return
		}
		l.account(finished)
		s.pass(len(finished))
		if pending.forget(len(finished)); !ok || !open && len(from)+len(messages) == 0 && s.window.untaken(s.reader) == 0 {
			return
		}
	}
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
