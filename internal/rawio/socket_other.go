//go:build !linux

package rawio

import "net"

// New returns the stream of conn.
func New(conn net.Conn) Stream { return ordinary{conn} }
