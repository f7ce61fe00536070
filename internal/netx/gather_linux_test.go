package netx_test

import (
	"net"
	"testing"
	"time"

	"github.com/crossmq/crossmq/internal/netx"
)

// A pause of an hour would hang the test.
func TestOnlyAReaderThatHasCaughtUpPauses(t *testing.T) {
	conn, err := netx.Peer{}.DialGathering(t.Context(), serve(t, func(conn net.Conn) { _, _ = conn.Write(make([]byte, 100)) }))
	must(t, err)
	defer conn.Close()
	read := func(room int) {
		_, err := conn.Read(make([]byte, room))
		must(t, err)
	}
	read(10)
	netx.Pause(conn, time.Hour)

	read(1000)
	const pause = 20 * time.Millisecond
	start := time.Now()
	if netx.Pause(conn, pause); time.Since(start) < pause {
		t.Error("a reader that had taken everything did not pause")
	}
	netx.Pause(conn, time.Hour)
}
