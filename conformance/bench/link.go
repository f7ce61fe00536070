package main

import (
	"bytes"
	"encoding/binary"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
)

// linkDelay is added in each direction.
const linkDelay = 10 * time.Millisecond

// link returns a URL that leads to a server by way of a delay, until the trial ends. It hangs up while it is not up.
// Kafka tells clients its own address, which the link replaces; so it cannot carry Kafka over TLS.
func (t *trial) link(url string, delay time.Duration, up func() bool) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	far, near := lab.Addr(url), listener.Addr().String()
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			var server net.Conn
			if up() {
				server, err = net.Dial("tcp", far)
			}
			if server == nil || err != nil {
				client.Close()
				continue
			}
			running.Go(func() { carry(server, client, delay, bytes.Clone) })
			running.Go(func() {
				old, new := kafkaAddress(far), kafkaAddress(near)
				carry(client, server, delay, func(data []byte) []byte { return bytes.ReplaceAll(data, old, new) })
			})
		}
	})
	t.undo = append(t.undo, func() error {
		defer running.Wait()
		return listener.Close()
	})
	return strings.Replace(url, far, near, 1), nil
}

// kafkaAddress is HOST:PORT as it stands in Kafka's answers.
func kafkaAddress(addr string) []byte {
	parsed := netip.MustParseAddrPort(addr)
	return binary.BigEndian.AppendUint32([]byte(parsed.Addr().String()), uint32(parsed.Port()))
}

// carry passes on a copy of all that it reads, after delay, until either side fails.
func carry(to, from net.Conn, delay time.Duration, copyOf func([]byte) []byte) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	underWay := make(chan chunk, 1024)
	go func() {
		defer close(underWay)
		for buffer := make([]byte, 64<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			underWay <- chunk{copyOf(buffer[:n]), time.Now().Add(delay)}
		}
	}()
	defer to.Close()
	for c := range underWay {
		time.Sleep(time.Until(c.due))
		if _, err := to.Write(c.data); err != nil {
			from.Close()
		}
	}
}
