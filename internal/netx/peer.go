// Package netx is what connectors and listeners need from the network: who the peer is, TLS, and cheap reads.
package netx

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"
)

// DialTimeout bounds connecting and the TLS handshake.
const DialTimeout = 10 * time.Second

// Peer is a broker to connect to, as the configuration resolved it.
type Peer struct {
	// Scheme is the URL's, in lower case.
	Scheme string
	// Hosts holds at least one host:port. Only Kafka takes several.
	Hosts []string
	// Path is the URL's, such as a WebSocket's.
	Path           string
	User, Password string
	// TLS is nil for a plain connection.
	TLS   *tls.Config
	Local LocalAddress
}

// Dial connects to host:port, through TLS if the peer uses it.
func (p Peer) Dial(ctx context.Context, address string) (net.Conn, error) {
	return p.dial(ctx, address, func(conn *net.TCPConn) net.Conn { return conn })
}

// DialLight is Dial for short questions and answers. On Linux they then wake no other thread, which at a low rate is
// much of their cost. One goroutine may read at a time.
func (p Peer) DialLight(ctx context.Context, address string) (net.Conn, error) {
	return p.dial(ctx, address, light)
}

// DialGathering is DialLight for a peer that sends many small packets. On Linux, reads from a busy stream wait up to
// 200 µs for more to arrive.
func (p Peer) DialGathering(ctx context.Context, address string) (net.Conn, error) {
	return p.dial(ctx, address, gather)
}

func (p Peer) dial(ctx context.Context, address string, wrap func(*net.TCPConn) net.Conn) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, DialTimeout)
	defer cancel()
	tcp, err := p.Local.dial(ctx, address)
	if err != nil {
		return nil, err
	}
	Unpace(tcp)
	conn := wrap(tcp.(*net.TCPConn))
	if p.TLS == nil {
		return conn, nil
	}
	config := p.TLS.Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(address)
	}
	secured := tls.Client(conn, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("TLS with %s: %w", address, err)
	}
	return secured, nil
}
