package bridge

import (
	"context"
	"errors"
	"fmt"
	"time"
)

var errPaused = errors.New("the route is paused")

// suspension is an operator's pause of a route.
type suspension struct {
	since   time.Time
	resumed chan struct{}
}

// Pause has a route send nothing more, as if its targets were down, or lets it go on. A route that stores goes on storing.
func (b *Bridge) Pause(route string, paused bool) error {
	m, err := b.monitor(route)
	if err != nil {
		return err
	}
	log := b.plan.Load().log
	if paused {
		if m.paused.CompareAndSwap(nil, &suspension{time.Now(), make(chan struct{})}) {
			log.Info("route paused", "route", route)
		}
	} else if pause := m.paused.Swap(nil); pause != nil {
		m.resumed.present.Store(&condition{state: Running, since: time.Now()})
		close(pause.resumed)
		log.Info("route resumed", "route", route)
	}
	return nil
}

func (b *Bridge) monitor(route string) (*monitor, error) {
	if m := b.plan.Load().monitors[route]; m != nil {
		return m, nil
	}
	return nil, fmt.Errorf("there is no route %.80q", route)
}

func (l *lane) paused() bool { return l.monitor.paused.Load() != nil && l.onward == nil }

// waitWhilePaused reports false if ctx ended first.
func (l *lane) waitWhilePaused(ctx context.Context) bool {
	for pause := l.monitor.paused.Load(); pause != nil && l.onward == nil; pause = l.monitor.paused.Load() {
		select {
		case <-pause.resumed:
			l.progress.Store(int64(instantOf(time.Now())))
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// beckon calls want as soon as the route is not paused, unless ctx ends first. It does not wait for that.
func (l *lane) beckon(ctx context.Context, want func()) {
	go func() {
		if l.waitWhilePaused(ctx) {
			want()
		}
	}()
}
