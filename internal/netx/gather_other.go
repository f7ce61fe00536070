//go:build !linux

package netx

import "net"

func gather(conn *net.TCPConn) net.Conn { return conn }
