//go:build lab

package conformance

import (
	"bytes"
	"encoding/binary"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/porttest"
)

// faultProxy forwards TCP on loopback, and stalls or cuts it on demand. Stalling
// after a count of bytes puts a fault in mid-flow, however fast the machine is.
type faultProxy struct {
	t        *testing.T
	listener net.Listener

	mu      sync.Mutex
	resumed *sync.Cond
	conns   []net.Conn
	budget  int           // bytes left before the stall
	stalled chan struct{} // closed when the budget is spent; nil if there is none
	frozen  bool
}

func newFaultProxy(t *testing.T, broker string) *faultProxy {
	listener, err := net.Listen("tcp", porttest.Addr(t)) // a test may close it, and listen there again
	mustSucceed(t, err)
	p := &faultProxy{t: t, listener: listener}
	p.resumed = sync.NewCond(&p.mu)
	var accepting, forwarding sync.WaitGroup
	accepting.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", broker)
			if err != nil {
				client.Close()
				continue
			}
			p.mu.Lock()
			p.conns = append(p.conns, client, server)
			p.mu.Unlock()
			forwarding.Go(func() { p.forward(server, client, nil, nil) })
			forwarding.Go(func() { p.forward(client, server, advertised(broker), advertised(p.addr())) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		accepting.Wait()
		p.cut()
		forwarding.Wait()
	})
	return p
}

// advertised is an address as Kafka tells it to clients, which would go around
// the proxy if it were not replaced.
func advertised(addr string) []byte {
	parsed := netip.MustParseAddrPort(addr)
	return binary.BigEndian.AppendUint32([]byte(parsed.Addr().String()), uint32(parsed.Port()))
}

func (p *faultProxy) addr() string { return p.listener.Addr().String() }

func (p *faultProxy) forward(to, from net.Conn, old, replacement []byte) {
	defer func() { _ = to.(*net.TCPConn).CloseWrite() }() // fails only if already cut
	for buf := make([]byte, 32<<10); ; {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		p.spend(n)
		chunk := buf[:n]
		if old != nil {
			chunk = bytes.ReplaceAll(chunk, old, replacement)
		}
		if _, err := to.Write(chunk); err != nil {
			return
		}
	}
}

// spend counts n bytes, and blocks while the proxy is stalled.
func (p *faultProxy) spend(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.budget -= n; p.stalled != nil && p.budget < 0 {
		close(p.stalled)
		p.stalled, p.frozen = nil, true
	}
	for p.frozen {
		p.resumed.Wait()
	}
}

// stallAfter stops all traffic once n more bytes have passed, in both
// directions together. The function that it returns blocks until then.
func (p *faultProxy) stallAfter(n int) (wait func()) {
	stalled := make(chan struct{})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.budget, p.stalled = n, stalled
	return func() {
		p.t.Helper()
		select {
		case <-stalled:
		case <-time.After(lab.Patience):
			p.t.Fatalf("fewer than %d bytes went through the proxy", n)
		}
	}
}

func (p *faultProxy) resume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.frozen = false
	p.resumed.Broadcast()
}

// cut closes every connection, losing what is stalled. New connections pass.
func (p *faultProxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		conn.Close()
	}
	p.conns, p.frozen = nil, false
	p.resumed.Broadcast()
}
