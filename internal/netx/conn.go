package netx

import (
	"net"
	"time"
)

// BeneathTLS returns the connection that TLS runs on, or else conn itself. Closing that never blocks.
func BeneathTLS(conn net.Conn) net.Conn {
	if secured, ok := conn.(interface{ NetConn() net.Conn }); ok {
		return secured.NetConn()
	}
	return conn
}

// SetKeepAlive makes TCP probe a connection that has been idle for so long. Other sockets stay as they are.
func SetKeepAlive(conn net.Conn, idle time.Duration) {
	if tcp, ok := BeneathTLS(conn).(*net.TCPConn); ok {
		_ = tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: idle, Interval: idle}) // heartbeats remain
	}
}

// Unpace keeps the kernel from pacing what is written to a peer on this host. Where BBR is the system's congestion
// control, it spreads packets out with a timer for each, though loopback has no queue to spare.
func Unpace(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		if peer, ok := tcp.RemoteAddr().(*net.TCPAddr); ok && peer.IP.IsLoopback() {
			unpace(tcp)
		}
	}
}
