package main

import (
	"fmt"
	"slices"
	"testing"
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
		atBothEnds := func(what string, is func(scenario) bool) {
			want("as its source "+what, func(s scenario) bool { return s.from == p && is(s) })
			if p != kafkaApp { // no route can send to that listener
				want("as its target "+what, func(s scenario) bool { return s.to == p && is(s) })
			}
		}
		atBothEnds("on a disk that can fail", func(s scenario) bool { return s.store && s.modelled })
		atBothEnds("with certificates that can expire", func(s scenario) bool { return s.serverCanExpire(p) })
		for _, store := range []bool{false, true} {
			with := fmt.Sprint("with store ", store)
			atBothEnds(with, func(s scenario) bool { return s.store == store })
			want("over TLS "+with, func(s scenario) bool { return (s.from == p || s.to == p) && s.tls && s.store == store })
			want("on a clock that can jump "+with, func(s scenario) bool { return (s.from == p || s.to == p) && s.modelled && s.store == store })
			want("or its protocol's other broker, with an exit and dead letters "+with, func(s scenario) bool {
				return (alike(s.from, p) || alike(s.to, p)) && s.exit && s.dead && s.store == store
			})
		}
		if p.isApp() {
			atBothEnds("with tokens", func(s scenario) bool { return s.tokens })
		}
	}
}

func TestAFileMeetsDisksClocksAndExits(t *testing.T) {
	for _, store := range []bool{false, true} {
		if !slices.ContainsFunc(scenarios(), func(s scenario) bool { return s.to == folder && s.store == store && s.modelled && s.exit && s.dead }) {
			t.Errorf("no such scenario has store %t", store)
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
