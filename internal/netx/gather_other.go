//go:build !linux

package netx

import "net"

func light(conn *net.TCPConn) net.Conn       { return conn }
func gather(conn *net.TCPConn) net.Conn      { return conn }
func gatherAhead(conn *net.TCPConn) net.Conn { return conn }
func unpace(*net.TCPConn)                    {}
