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

// Pause sleeps while the input of a connection from Gathering collects. Only its reader may call it.
// It returns at once if the reader may be behind, or if that cannot be told, as on any other connection.
func Pause(conn net.Conn, d time.Duration) {
	if g, ok := BeneathTLS(conn).(interface{ pause(time.Duration) }); ok {
		g.pause(d)
	}
}
