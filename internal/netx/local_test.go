package netx

import (
	"fmt"
	"net"
	"strings"
	"testing"
)

func TestLocalAddress(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	taken := listener.Addr().(*net.TCPAddr).Port
	dial := func(local string) (net.Conn, error) {
		var p Peer
		if err := p.Local.UnmarshalText([]byte(local)); err != nil {
			t.Fatal(err)
		}
		return p.Dial(t.Context(), listener.Addr().String())
	}
	for range 10 {
		conn, err := dial(fmt.Sprintf("127.0.0.1:%d-%d", taken-40, taken))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		if port := conn.LocalAddr().(*net.TCPAddr).Port; port < taken-40 || port >= taken {
			t.Errorf("port %d is not in the 40 below %d", port, taken)
		}
	}
	if _, err := dial(fmt.Sprint(":", taken)); err == nil || !strings.Contains(err.Error(), "no free port") {
		t.Errorf("a port in use: got %v", err)
	}
}

func FuzzLocalAddress(f *testing.F) {
	for _, seed := range []string{"", "::1", "[::1]:1-2", ":0", ":2-1", ":1-65536", "host:1", "1.2.3.4:", ":1-"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var l LocalAddress
		if l.UnmarshalText([]byte(text)) == nil && (l.last < l.first || l.first == 0 && !l.ip.IsValid()) {
			t.Errorf("%q gives %v", text, l)
		}
	})
}
