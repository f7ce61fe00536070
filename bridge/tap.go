package bridge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crossmq/crossmq/message"
)

// The limits that keep a tap from costing its route much. What is beyond them is missed.
const (
	mostTaps        = 8      // on one route
	triedPerSecond  = 20_000 // messages, against the selector
	tappedPerSecond = 1000
	tapSightings    = 8192 // that wait for the reader
	tapBytes        = 32 << 20
	// tapSpan is how far a reader may be behind. A waiting message keeps alive the whole buffer that it was read into.
	tapSpan = 2 * time.Second
)

// Sighting is a message at one point of its way to one target.
type Sighting struct {
	Time time.Time
	// Point is "received", "read from disk", "after exit NAME", "opened", "edited", "converted", "in its envelope",
	// or at the end a Fate.
	Point  string
	Target string
	// ID is the same for the sightings of one message on one leg: to a target, to the disk, or on from there.
	ID      uint64
	Message *message.Message
	Fault   *message.Fault
	// Missed counts the messages and sightings that the tap has had no time or room for since the last one.
	Missed int64

	size int
}

// Tap shows a route's messages as they pass. It never makes the route wait.
type Tap struct {
	monitor   *monitor
	selector  Selector
	sightings chan Sighting
	ended     chan struct{}
	end       func()

	bytes, missed        atomic.Int64
	second, tried, taken atomic.Int64 // how many messages it has tried and taken in which second
	front                atomic.Int64 // an instant: no waiting sighting is older
}

// Tap starts a tap, which must be closed. selector may be nil, and is applied to each message as it is decoded.
func (b *Bridge) Tap(route string, selector Selector) (*Tap, error) {
	m, err := b.monitor(route)
	if err != nil {
		return nil, err
	}
	t := &Tap{monitor: m, selector: selector, sightings: make(chan Sighting, tapSightings), ended: make(chan struct{})}
	t.end = sync.OnceFunc(func() { close(t.ended) })
	m.tapping.Lock()
	defer m.tapping.Unlock()
	if len(m.openTaps()) == mostTaps {
		return nil, fmt.Errorf("route %s has %d taps already", route, mostTaps)
	}
	m.taps.Store(new(append(slices.Clip(m.openTaps()), t)))
	return t, nil
}

// Next waits for a sighting. It fails when ctx ends, or when the tap or its route is gone.
func (t *Tap) Next(ctx context.Context) (Sighting, error) {
	select {
	case s := <-t.sightings:
		t.bytes.Add(-int64(s.size))
		t.front.Store(int64(instantOf(s.Time)))
		s.Missed = t.missed.Swap(0)
		return s, nil
	case <-t.ended:
		return Sighting{}, errors.New("the route is gone")
	case <-ctx.Done():
		return Sighting{}, ctx.Err()
	}
}

// Close ends the tap.
func (t *Tap) Close() {
	t.end()
	t.monitor.tapping.Lock()
	defer t.monitor.tapping.Unlock()
	t.monitor.taps.Store(new(slices.DeleteFunc(slices.Clone(t.monitor.openTaps()), func(other *Tap) bool { return other == t })))
}

// tries reports whether the tap has time for a batch of n messages.
func (t *Tap) tries(n int, now time.Time) bool {
	if second := now.Unix(); t.second.Swap(second) != second {
		t.tried.Store(0)
		t.taken.Store(0)
	}
	if t.tried.Add(int64(n))-int64(n) >= triedPerSecond {
		t.missed.Add(int64(n))
		return false
	}
	return true
}

// wants reports whether the tap will follow m.
func (t *Tap) wants(m *message.Message, now time.Time) bool {
	if t.selector != nil && !t.selector.Match(m) {
		return false
	}
	if len(t.sightings) == 0 {
		t.front.Store(int64(instantOf(now)))
	}
	if len(t.sightings) == tapSightings || instant(t.front.Load()).age() >= tapSpan || t.taken.Add(1) > tappedPerSecond {
		t.missed.Add(1)
		return false
	}
	return true
}

func (t *Tap) offer(s Sighting) {
	if t.bytes.Load() < tapBytes {
		select {
		case t.sightings <- s:
			t.bytes.Add(int64(s.size))
			return
		default:
		}
	}
	t.missed.Add(1)
}

func (m *monitor) openTaps() []*Tap {
	if taps := m.taps.Load(); taps != nil {
		return *taps
	}
	return nil
}

func (m *monitor) endTaps() {
	for _, t := range m.openTaps() {
		t.end()
	}
}

func (c *consumer) tapped() bool {
	return slices.ContainsFunc(c.lanes, func(l *lane) bool { return len(l.monitor.openTaps()) > 0 })
}

// snapshot returns a copy that stays as it is when a lane reuses its drafts.
func snapshot(m *message.Message) *message.Message {
	copied := *m
	copied.Headers, copied.Properties = slices.Clone(m.Headers), slices.Clone(m.Properties)
	return &copied
}
