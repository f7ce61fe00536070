package netx_test

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/crossmq/crossmq/internal/netx"
)

func TestLoopbackIsNotPaced(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err := netx.Peer{}.Dial(t.Context(), listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		t.Fatal(err)
	}
	var control string
	_ = raw.Control(func(fd uintptr) { control, err = unix.GetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION) })
	if control != "reno" {
		t.Errorf("the congestion control is %q (%v)", control, err)
	}
}
