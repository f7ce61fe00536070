package main

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"
)

// ports hands out loopback addresses from below those of the lab and of outgoing connections, so that nothing takes
// one while its owner is down.
type ports struct {
	mu    sync.Mutex
	taken int
}

func (p *ports) take() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		p.taken++
		addr := fmt.Sprintf("127.0.0.1:%d", 11000+p.taken)
		probe, err := net.Listen("tcp", addr)
		if err == nil {
			_ = probe.Close()
		}
		if !errors.Is(err, syscall.EADDRINUSE) {
			return addr
		}
	}
}

// outage is the state of a broker that all trials share.
type outage struct {
	turn sync.Mutex // one restart at a time

	mu    sync.Mutex
	down  bool
	ended time.Time
}

func (o *outage) set(down bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.down, o.ended = down, time.Now()
}

// last returns the last moment at which the broker was down.
func (o *outage) last() time.Time {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.down {
		return time.Now()
	}
	return o.ended
}

// lastOutage returns the last moment at which a broker of this trial was down.
func (t *trial) lastOutage() (last time.Time) {
	for _, p := range t.peers() {
		if o := t.outages[p]; o != nil && o.last().After(last) {
			last = o.last()
		}
	}
	return last
}
