package bridge

import (
	"time"
)

// account adds parcels that are done with to the route's figures, and ends the watch on each.
func (l *lane) account(parcels []parcel) {
	if len(parcels) == 0 {
		return
	}
	now := instant(time.Since(epoch))
	l.progress.Store(int64(now))
	if l.holding.troubled() && l.monitor.held.Load() == 0 {
		l.holding.show(Running, nil)
	}
	var bytes, losses, together int
	var arrived instant // of those that came together
	for i := range parcels {
		p := &parcels[i]
		if p.watch != nil {
			l.endWatch(p)
		}
		if p.fate != Forwarded {
			continue
		}
		if p.source.arrived != arrived && together > 0 {
			l.monitor.latency.add(time.Duration(now-arrived), together)
			together = 0
		}
		arrived, together, bytes = p.source.arrived, together+1, bytes+p.source.size
		if l.loses && (len(p.letter.Headers)+len(p.letter.Properties) > 0 || p.letter.Key != nil) {
			losses++
		}
	}
	if together > 0 {
		l.monitor.latency.add(time.Duration(now-arrived), together)
		l.monitor.deliveredBytes.Add(int64(bytes))
	}
	if losses > 0 {
		l.monitor.acceptedLosses.Add(int64(losses))
	}
}
