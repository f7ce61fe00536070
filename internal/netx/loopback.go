package netx

import "net"

// Unpace keeps the kernel from pacing what is written to a peer on this host. Where BBR is the system's congestion
// control, it spreads packets out with a timer for each, though loopback has no queue to spare.
func Unpace(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		if peer, ok := tcp.RemoteAddr().(*net.TCPAddr); ok && peer.IP.IsLoopback() {
			unpace(tcp)
		}
	}
}
