package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2/stream"
	"github.com/Shopify/toxiproxy/v2/toxics"
)

func dealt(seed uint64, z size) (names []string, messages uint64) {
	for _, a := range deal(seed, scenarios(), allFaults(), z.faultCount, z.messageCount) {
		for _, f := range a.faults {
			names = append(names, f.name)
		}
		messages += a.messages
	}
	return names, messages
}

func TestEachRunHasEveryFault(t *testing.T) {
	for _, z := range []size{sizes()["short"], sizes()["full"]} {
		for seed := range uint64(20) {
			names, messages := dealt(seed, z)
			if again, _ := dealt(seed, z); !slices.Equal(names, again) {
				t.Fatalf("seed %d deals differently each time", seed)
			}
			if len(names) != z.faultCount || messages < z.messageCount {
				t.Fatalf("seed %d deals %d faults and %d messages", seed, len(names), messages)
			}
			for _, f := range allFaults() {
				if !slices.Contains(names, f.name) {
					t.Fatalf("seed %d deals no %s", seed, f.name)
				}
			}
		}
	}
}

func TestAFullRunHasEveryFaultInEveryScenario(t *testing.T) {
	full, kinds := sizes()["full"], allFaults()
	for seed := range uint64(20) {
		for _, a := range deal(seed, scenarios(), kinds, full.faultCount, full.messageCount) {
			times := map[*fault]int{}
			for _, f := range a.faults {
				times[f]++
			}
			for _, f := range kinds {
				if f.weight > 0 && f.suits(a.scenario) && times[f] < f.turns(a.scenario) {
					t.Fatalf("seed %d deals %s %d times to %s", seed, f.name, times[f], a.name())
				}
			}
		}
	}
}

// alike reports whether one connector or listener serves both peers.
func alike(a, b peer) bool {
	amqp := []peer{artemis, rabbitmq}
	return a == b || slices.Contains(amqp, a) && slices.Contains(amqp, b)
}

func TestEveryPeerMeetsEachKindOfFault(t *testing.T) {
	for _, p := range []peer{kafka, artemis, rabbitmq, mosquitto, farBridge, amqpApp, mqttApp, kafkaApp, cmqApp} {
		want := func(what string, is func(scenario) bool) {
			if !slices.ContainsFunc(scenarios(), is) {
				t.Errorf("no scenario has %s %s", p, what)
			}
		}
		atEachEnd := func(what string, is func(scenario) bool) {
			want("as its source "+what, func(s scenario) bool { return s.from == p && is(s) })
			if p != kafkaApp { // no route can send to that listener
				want("as its target "+what, func(s scenario) bool { return s.to == p && is(s) })
			}
		}
		atEachEnd("on a disk that can fail", func(s scenario) bool { return s.store && s.modelled })
		atEachEnd("with certificates that can expire", func(s scenario) bool { return s.serverCanExpire(p) })
		for _, store := range []bool{false, true} {
			with := fmt.Sprint("with store ", store)
			atEachEnd(with, func(s scenario) bool { return s.store == store })
			want("over TLS "+with, func(s scenario) bool { return (s.from == p || s.to == p) && s.tls && s.store == store })
			want("on a clock that can jump "+with, func(s scenario) bool { return (s.from == p || s.to == p) && s.modelled && s.store == store })
			want("or its protocol's other broker, with an exit and dead letters "+with, func(s scenario) bool {
				return (alike(s.from, p) || alike(s.to, p)) && s.exit && s.dead && s.store == store
			})
		}
		if p.isApp() {
			want("with tokens", func(s scenario) bool { return s.has(p) && s.tokens })
		}
	}
}

func TestScenariosHaveTheirOwnNames(t *testing.T) {
	named := map[string]bool{}
	for _, s := range scenarios() {
		if named[s.name()] {
			t.Errorf("two scenarios would share the folder %s", s.name())
		}
		named[s.name()] = true
	}
}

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
