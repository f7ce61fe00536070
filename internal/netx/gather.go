package netx

import (
	"net"
	"time"
)

// Gathering gives an accepted TCP connection the reads of DialGathering. It returns any other connection as it is.
func Gathering(conn net.Conn) net.Conn {
	if tcp, ok := conn.(*net.TCPConn); ok {
		return gather(tcp)
	}
	return conn
}

// Pause sleeps while a connection's input collects, which costs least on one from Gathering. Only its reader may call it.
func Pause(conn net.Conn, d time.Duration) {
	if g, ok := conn.(interface{ pause(time.Duration) }); ok {
		g.pause(d)
	} else {
		time.Sleep(d)
	}
}
