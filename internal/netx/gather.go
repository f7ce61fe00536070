package netx

import (
	"net"
	"time"
)

// Gathering gives an accepted TCP connection the reads of DialGathering. It returns any other connection as it is.
// secured says that TLS will read from it.
func Gathering(conn net.Conn, secured bool) net.Conn {
	switch tcp, ok := conn.(*net.TCPConn); {
	case !ok:
		return conn
	case secured:
		return gatherAhead(tcp)
	default:
		return gather(tcp)
	}
}

// Streamed tells a connection from Gathering that its reader has taken so many packets. If they prove to be part of a
// stream, the socket's next read waits for pause first. Only the reader may call it. Other connections never wait.
func Streamed(conn net.Conn, packets int, pause time.Duration) {
	if g, ok := BeneathTLS(conn).(interface{ streamed(int, time.Duration) }); ok {
		g.streamed(packets, pause)
	}
}
