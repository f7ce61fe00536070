// Package netx is what every connector needs from the network: who the peer is, TLS, and cheap writes.
package netx

import (
	"context"
	"crypto/tls"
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
	TLS *tls.Config
}

// Dial connects to host:port, through TLS if the peer uses it.
func (p Peer) Dial(ctx context.Context, address string) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: DialTimeout}
	if p.TLS == nil {
		return dialer.DialContext(ctx, "tcp", address)
	}
	return (&tls.Dialer{NetDialer: dialer, Config: p.TLS}).DialContext(ctx, "tcp", address)
}
