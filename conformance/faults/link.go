package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/Shopify/toxiproxy/v2/stream"
	"github.com/Shopify/toxiproxy/v2/toxics"
	"github.com/rs/zerolog"
)

// link is the network between the bridge and one peer: a Toxiproxy for each of the peer's addresses.
type link struct {
	proxies []*toxiproxy.Proxy
	harmed  atomic.Int64 // how often the weather has met traffic

	mu      sync.Mutex
	weather weather
	changed context.Context // ends when the weather does
	change  context.CancelFunc
}

// weather is what a link does to its traffic. The zero value passes it.
type weather struct {
	// hold, drop and cut say what happens in each direction, indexed by stream.Direction.
	hold, drop [stream.NumDirections]bool
	cut        [stream.NumDirections]int // a connection is reset after that many bytes
	delay      time.Duration             // for each 4 KiB
	// Connections made before deadBefore carry nothing, and neither end learns when the other closes.
	deadBefore time.Time
}

// newLink leads each listening address to the one that it maps to.
func newLink(upstreams map[string]string) (*link, error) {
	l := new(link)
	l.changed, l.change = context.WithCancel(context.Background())
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	for listen, upstream := range upstreams {
		proxy := toxiproxy.NewProxy(server, listen, listen, upstream)
		l.proxies = append(l.proxies, proxy)
		for direction := range stream.NumDirections {
			toxic, err := proxy.Toxics.AddToxicJson(strings.NewReader(fmt.Sprintf(`{"type": "weather", "stream": %q}`, direction)))
			if err != nil {
				return nil, err
			}
			*toxic.Toxic.(*weatherToxic) = weatherToxic{l, direction}
		}
		// This one never acts, but its presence makes the proxy close with RST.
		if _, err := proxy.Toxics.AddToxicJson(strings.NewReader(`{"type": "reset_peer", "toxicity": 0}`)); err != nil {
			return nil, err
		}
	}
	return l, l.open()
}

func (l *link) open() error {
	var errs []error
	for _, proxy := range l.proxies {
		// A child that another trial is starting may still hold a copy of the old socket.
		err := proxy.Start()
		for began := time.Now(); errors.Is(err, syscall.EADDRINUSE) && time.Since(began) < 2*time.Second; err = proxy.Start() {
			time.Sleep(10 * time.Millisecond)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// shut resets every connection, and refuses new ones.
func (l *link) shut() {
	for _, proxy := range l.proxies {
		proxy.Stop()
	}
	l.set(weather{})
}

func (l *link) reset() error {
	l.shut()
	return l.open()
}

func (l *link) set(w weather) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.change()
	l.weather = w
	l.changed, l.change = context.WithCancel(context.Background())
}

func (l *link) now() (weather, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.weather, l.changed.Done()
}

// weatherToxic stays in the proxy's chain. Toxiproxy's own toxics must be added and removed instead, which drops data
// or blocks if a peer is not reading, and none of them hides a close.
type weatherToxic struct {
	link      *link
	direction stream.Direction
}

// Pipe carries one direction of one connection.
func (t *weatherToxic) Pipe(stub *toxics.ToxicStub) {
	defer func() {
		stub.Close()
		for range stub.Input { // lets the proxy's reader end
		}
	}()
	born, passed := time.Now(), 0
	for {
		chunk := <-stub.Input
		w, changed := t.link.now()
		if chunk != nil && (w.hold[t.direction] || w.drop[t.direction] || w.delay > 0 || born.Before(w.deadBefore)) {
			t.link.harmed.Add(1)
		}
		for w.hold[t.direction] {
			<-changed
			w, changed = t.link.now()
		}
		if born.Before(w.deadBefore) || w.drop[t.direction] {
			t.swallow(stub, born)
			return
		}
		if chunk == nil {
			return
		}
		if limit := w.cut[t.direction]; limit == 0 {
			passed = 0
		} else if passed += len(chunk.Data); passed > limit {
			chunk.Data = chunk.Data[:max(0, len(chunk.Data)-(passed-limit))]
			t.link.harmed.Add(1)
			_ = stub.WriteOutput(chunk, time.Second) // the connection ends either way
			return
		}
		if !t.pass(stub, chunk, w.delay) {
			return
		}
	}
}

func (t *weatherToxic) pass(stub *toxics.ToxicStub, chunk *stream.StreamChunk, delay time.Duration) bool {
	const slice = 4 << 10
	for data := chunk.Data; len(data) > 0; {
		size := len(data)
		if delay > 0 {
			size = min(size, slice)
			time.Sleep(delay)
		}
		// Once a write to its socket has failed, the proxy reads no more.
		if stub.WriteOutput(&stream.StreamChunk{Data: data[:size]}, time.Minute) != nil {
			return false
		}
		data = data[size:]
	}
	return true
}

// swallow takes all that comes, a close too, for as long as the weather says.
func (t *weatherToxic) swallow(stub *toxics.ToxicStub, born time.Time) {
	for input := stub.Input; ; {
		w, changed := t.link.now()
		if !born.Before(w.deadBefore) && !w.drop[t.direction] {
			return
		}
		select {
		case <-changed:
		case _, open := <-input:
			if !open {
				input = nil
			}
		}
	}
}
