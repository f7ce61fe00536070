package main

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2/stream"
	"github.com/Shopify/toxiproxy/v2/toxics"
)

func TestWeather(t *testing.T) {
	toxics.Register("weather", new(weatherToxic))
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	defer listener.Close()
	l, err := newLink(map[string]string{"127.0.0.1:0": listener.Addr().String()})
	must(err)
	defer l.shut()
	send := func(conn net.Conn, text string) {
		_, err := io.WriteString(conn, text)
		must(err)
	}
	expect := func(conn net.Conn, want string) {
		t.Helper()
		got := make([]byte, len(want))
		must(conn.SetReadDeadline(time.Now().Add(30 * time.Second)))
		if _, err := io.ReadFull(conn, got); string(got) != want {
			t.Fatalf("read %q, want %q: %v", got, want, err)
		}
	}
	nothing := func(conn net.Conn, within time.Duration, closed bool) {
		t.Helper()
		must(conn.SetReadDeadline(time.Now().Add(within)))
		if n, err := conn.Read(make([]byte, 1)); n > 0 || errors.Is(err, os.ErrDeadlineExceeded) == closed {
			t.Fatalf("read %d bytes: %v", n, err)
		}
	}
	connect := func() (client, server net.Conn) {
		client, err := entrance{addr: l.proxies[0].Listen}.connection(t.Context())
		must(err)
		server, err = listener.Accept()
		must(err)
		t.Cleanup(func() { _ = server.Close() })
		send(client, "up")
		expect(server, "up")
		send(server, "down")
		expect(client, "down")
		return client, server
	}

	client, server := connect()
	if l.harmed.Load() != 0 {
		t.Fatal("fair weather counts as harm")
	}
	l.set(weather{hold: [2]bool{stream.Upstream: true}})
	send(client, "held")
	send(server, "passed")
	expect(client, "passed")
	nothing(server, 100*time.Millisecond, false)
	l.set(weather{cut: [2]int{stream.Downstream: 3}})
	expect(server, "held")
	send(server, "cut here")
	if expect(client, "cut"); l.harmed.Load() == 0 {
		t.Fatal("the cut is not counted")
	}
	nothing(client, 30*time.Second, true)

	l.set(weather{})
	client, server = connect()
	l.set(weather{deadBefore: time.Now()})
	send(client, "lost")
	must(client.Close())
	connect()
	nothing(server, 100*time.Millisecond, false)
	l.set(weather{})
	nothing(server, 30*time.Second, true)
}
