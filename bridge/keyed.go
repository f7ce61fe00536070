package bridge

import (
	"slices"
	"time"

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

func keyOf(m *message.Message) orderKey {
	if unit, ok := UnitOf(m); ok {
		return orderKey{name: unit, partition: -1}
	}
	return orderKey{m.Address, m.Partition}
}

// runByKey is run for order: key. Each round sends the oldest message of every key, so a key that is refused or
// held waits alone, for as long as the window has room behind it.
func (l *lane) runByKey(s *session) {
	var pending, round []parcel
	var from []int      // where in pending each parcel of the round is
	var messages []held // taken, and not yet prepared
	open := true
	seen := map[orderKey]struct{}{}
	for wake := (time.Time{}); ; {
		if len(messages) == 0 {
			messages, open = l.take(s, wake, nil)
		}
		// Requests that are ready must leave before another waits for the room that their answers make.
		for len(messages) > 0 && !(l.route.requests.crowded() && slices.ContainsFunc(pending, func(p parcel) bool { return p.ready() && p.asks })) {
			parcels := l.prepare(s.drainable, nil, messages)
			if len(parcels) == 0 {
				return
			}
			pending, messages = append(pending, parcels...), messages[len(parcels):]
		}

		now := time.Now()
		round, from, wake = round[:0], from[:0], time.Time{}
		clear(seen)
		for i := range pending {
			p := &pending[i]
			if p.done {
				continue
			}
			key := keyOf(p.letter)
			if _, behind := seen[key]; behind {
				continue
			}
			seen[key] = struct{}{}
			if !p.notBefore.After(now) {
				round, from = append(round, *p), append(from, i)
			} else if wake.IsZero() || p.notBefore.Before(wake) {
				wake = p.notBefore
			}
		}
		if len(round) > 0 {
			wake = now
		} else if len(messages) > 0 && !sleep(s.patient, time.Until(wake)) {
			return
		}
		ok := l.sendRound(s, round)
		for i, at := range from {
			pending[at] = round[i]
		}
		clear(round)

		front := slices.IndexFunc(pending, func(p parcel) bool { return !p.done })
		if front < 0 {
			front = len(pending)
		}
		if !l.reportSuccess(s, pending[:front]) {
			return
		}
		l.account(pending[:front])
		s.pass(front)
		if pending = slices.Delete(pending, 0, front); !ok || !open && len(from)+len(messages) == 0 && s.window.untaken(s.reader) == 0 {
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
		if !l.refresh(s, round) {
			return false
		}
		setback = l.send(s, round)
	}
	if setback != nil && l.target.sink == nil {
		return l.target.recover(s.patient, setback)
	}
	for i := range round {
		if p := &round[i]; p.ready() && setback != nil {
			p.attempts++
			p.notBefore = time.Now().Add(min(firstPause<<min(p.attempts, 10), l.target.ReconnectInterval))
		}
	}
	return true
}
