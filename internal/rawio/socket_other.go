//go:build !linux

package rawio

import "net"

// New returns the stream of conn.
func New(conn net.Conn) Stream { return ordinary{conn} }

// TakeTurns takes over a socket on which one goroutine writes and reads in turn.
func TakeTurns(conn *net.UnixConn) (Turns, error) { return Turns{ordinary{conn}, conn}, nil }
