package native

import "github.com/crossmq/crossmq/cmq/wire"

// receiverID is the same for a receiver on each of its connections.
type receiverID struct {
	user, queue string
	incarnation uint64
}

func (out *outflow) identity() receiverID {
	return receiverID{out.session.conn.Identity().Login, out.queue, out.request.Incarnation}
}

// replace ends the receiver's earlier conversation, whose connection may be dead without a sign. That gives its
// messages back before the successor, which may be nil, can be given later ones.
func (l *listener) replace(id receiverID, successor *outflow) {
	if id.incarnation == 0 || id.queue == "" {
		return
	}
	l.mu.Lock()
	old := l.known[id]
	if successor != nil {
		l.known[id] = successor
	}
	l.mu.Unlock()
	if old != nil {
		old.stop(wire.Errorf(wire.TakenOver, "this receiver has opened %.200q again, or another of the same name has", id.queue))
		old.session.wake()
	}
}

const sole = -1

// addReader keeps an exactly-once receiver alone. Beside another, it could be given an older message after a newer
// one, and take it for a repeat.
func (l *listener) addReader(queue string, alone bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch n := l.readers[queue]; {
	case queue == "":
	case n == sole || n > 0 && alone:
		return wire.Errorf(wire.InUse, "%.200q has a receiver, and an exactly-once one must be the only one", queue)
	case alone:
		l.readers[queue] = sole
	default:
		l.readers[queue]++
	}
	return nil
}

func (l *listener) removeReader(out *outflow) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.readers[out.queue]--; l.readers[out.queue] <= 0 {
		delete(l.readers, out.queue)
	}
	if id := out.identity(); l.known[id] == out {
		delete(l.known, id)
	}
}
