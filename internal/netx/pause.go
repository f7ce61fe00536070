package netx

import (
	"net"
	"time"
)

// Pause sleeps while a connection's input collects, which costs least on one from Gathering. Only its reader may call it.
func Pause(conn net.Conn, d time.Duration) {
	if g, ok := conn.(interface{ pause(time.Duration) }); ok {
		g.pause(d)
	} else {
		time.Sleep(d)
	}
}
