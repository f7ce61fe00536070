package bridge_test

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/bridgetest"
	"github.com/crossmq/crossmq/message"
)

func TestSettlement(t *testing.T) {
	bubble(t, "the source waits for every target, and a healthy one gets no copies", func(t *testing.T) {
		in, a, b := queues("in"), queues("a"), queues("b")
		in.count("q", 3)
		b.SetDown(true)
		start(t, route("r", in.at("q"), a.at("x"), b.at("y")))
		later()
		expect(t, "settled while b is down", in.Settled("q"), 0)
		b.SetDown(false)
		later()
		expect(t, "a", a.bodies("x"), "1 2 3")
		expect(t, "b", b.bodies("y"), "1 2 3")
		expect(t, "settled", in.Settled("q"), 3)
	})
	bubble(t, "only the confirmed part of a batch is settled", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		in.count("q", 50)
		out.on("21", -1, false, bridge.Outcome{}, bridgetest.ErrDown)
		expect(t, "stop", start(t, route("r", in.at("q"), out.at("x"))).stop(), nil)
		expect(t, "settled", in.Settled("q"), 20)
		out.SetJudge(nil)
		start(t, route("r", in.at("q"), out.at("x")))
		expect(t, "after the restart", out.bodies("x"), in.bodies("q"))
	})
	bubble(t, "routes with one source share a consumer", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		in.count("q", 2)
		start(t, route("r1", in.at("q"), out.at("x")), route("r2", in.at("q"), out.at("y")))
		expect(t, "copies", out.bodies("x")+", "+out.bodies("y"), "1 2, 1 2")
		expect(t, "consumers", in.Opens(), 1)
	})
	bubble(t, "a stuck route stalls no other", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		in.Publish("stuck", message.Message{Body: message.Text("x")})
		in.count("q", 2)
		out.on("x", -1, false, full, nil)
		start(t, route("r1", in.at("stuck"), out.at("x")), route("r2", in.at("q"), out.at("y")))
		expect(t, "the other route", in.Settled("q"), 2)
	})
	bubble(t, "a drain does not wait for a target that is down", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		in.count("q", 5000)
		out.SetDown(true)
		b, began := start(t, route("r", in.at("q"), out.at("x"))), time.Now()
		expect(t, "stop", b.stop(), nil)
		expect(t, "time", time.Since(began), 0)
		expect(t, "settled", in.Settled("q"), 0)
	})
}

func TestBounds(t *testing.T) {
	for name, bound := range map[string]func(*bridge.Route){
		"messages": func(r *bridge.Route) { r.MaxInFlight = 10 },
		"bytes":    func(r *bridge.Route) { r.MaxInFlightBytes = 11 },
	} {
		bubble(t, name, func(t *testing.T) {
			in, fast, stalled := queues("in"), queues("fast"), queues("stalled")
			in.count("q", 500)
			stalled.SetDown(true)
			r := route("r", in.at("q"), fast.at("x"), stalled.at("x"))
			bound(&r)
			start(t, r)
			expect(t, "in flight", len(fast.Messages("x")), 10)
			stalled.SetDown(false)
			later()
			expect(t, "in the end", stalled.bodies("x"), in.bodies("q"))
		})
	}
}

func TestDefaultWindow(t *testing.T) {
	for delivery, want := range map[bridge.Delivery]int{bridge.AtLeastOnce: 2000, bridge.ExactlyOnce: 8192} {
		bubble(t, string(delivery), func(t *testing.T) {
			in, fast, stalled := logs("in"), logs("fast"), logs("stalled")
			in.count("q", 10_000)
			stalled.SetDown(true)
			r := route("r", in.at("q"), fast.at("x"), stalled.at("x"))
			r.Delivery = delivery
			start(t, r)
			expect(t, "in flight", len(fast.Messages("x")), want)
		})
	}
	bubble(t, "on credit", func(t *testing.T) {
		in, fast, stalled := newBroker("in", bridge.Traits{Credited: true}), queues("fast"), queues("stalled")
		in.count("q", 10_000)
		stalled.SetDown(true)
		start(t, route("r", in.at("q"), fast.at("x"), stalled.at("x")))
		expect(t, "in flight", len(fast.Messages("x")), 3072)
	})
}

func TestABatchLeavesHalfOfTheBytesToTheSource(t *testing.T) {
	bubble(t, "large messages", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		for range 8 {
			in.Publish("q", message.Message{Body: message.Binary(make([]byte, 1<<20))})
		}
		var doubted atomic.Bool
		out.SetJudge(func(*message.Message) (bool, bridge.Outcome, error) {
			if doubted.CompareAndSwap(false, true) {
				return true, bridge.Outcome{}, nil // so the first batch comes again, which shows its size
			}
			return true, bridge.Outcome{Status: bridge.Accepted}, nil
		})
		start(t, route("r", in.at("q"), out.at("x")))
		later()
		expect(t, "copies", len(out.Messages("x")), 8+4)
	})
}

func TestOrder(t *testing.T) {
	for _, c := range []struct {
		name       string
		change     func(*bridge.Route)
		stored     bool
		outcome    bridge.Outcome
		err        error
		want       string
		wantCounts bridge.Stats
	}{
		{name: "a doubt repeats the suffix", want: "1 3 2 3", wantCounts: bridge.Stats{Delivered: 3}},
		{name: "a lost answer repeats the suffix", stored: true, err: bridgetest.ErrDown, want: "1 2 2 3", wantCounts: bridge.Stats{Delivered: 3}},
		{name: "overtaking is counted", outcome: full, want: "1 3 2", wantCounts: bridge.Stats{Delivered: 3, Overtaking: 1}},
		{
			name: "strict rules it out", change: func(r *bridge.Route) { r.Order = bridge.Strict },
			outcome: full, want: "1 2 3", wantCounts: bridge.Stats{Delivered: 3},
		},
		{
			name: "at most once repeats nothing", change: func(r *bridge.Route) { r.Delivery = bridge.AtMostOnce },
			stored: true, want: "1 2 3", wantCounts: bridge.Stats{Delivered: 2, Dropped: 1},
		},
	} {
		bubble(t, c.name, func(t *testing.T) {
			in, out := queues("in"), queues("out")
			in.count("q", 3)
			out.on("2", 1, c.stored, c.outcome, c.err)
			r := route("r", in.at("q"), out.at("x"))
			if c.change != nil {
				c.change(&r)
			}
			b := start(t, r)
			later()
			expect(t, "target", out.bodies("x"), c.want)
			counts := b.Stats("r")
			counts.Retries = 0
			expect(t, "counts", counts, c.wantCounts)
			expect(t, "settled", in.Settled("q"), 3)
		})
	}
}

func TestRandomFailuresLeaveNoGap(t *testing.T) {
	for seed := range uint64(20) {
		bubble(t, strconv.FormatUint(seed, 10), func(t *testing.T) {
			const total = 300
			in, out := queues("in"), queues("out")
			in.count("q", total)
			dice := rand.New(rand.NewPCG(seed, 1))
			out.SetJudge(func(*message.Message) (bool, bridge.Outcome, error) {
				if dice.IntN(10) == 0 {
					return dice.IntN(2) == 0, bridge.Outcome{}, bridgetest.ErrDown
				}
				return true, accepted, nil
			})
			r := route("r", in.at("q"), out.at("x"))
			r.MaxInFlight = 32
			start(t, r)
			for range 10 {
				time.Sleep(130 * time.Millisecond)
				in.SetDown(false)
			}
			later()
			last := 0
			for body := range strings.FieldsSeq(out.bodies("x")) {
				n, _ := strconv.Atoi(body)
				if n > last+1 {
					t.Fatalf("%d follows %d", n, last)
				}
				last = n
			}
			expect(t, "last", last, total)
			expect(t, "settled", in.Settled("q"), total)
		})
	}
}

func TestAFullTargetIsBackPressure(t *testing.T) {
	bubble(t, "30 times", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		r := route("r", in.at("q"), out.at("x"))
		r.DeadLetter = new(out.at("dead"))
		b := start(t, r)
		for range 30 {
			out.on("1", -1, false, full, nil)
			in.count("q", 1)
			later()
			out.SetJudge(nil)
			later()
		}
		expect(t, "delivered", b.Stats("r").Delivered, 30)
		expect(t, "dead letters", b.Stats("r").DeadLetters, 0)
	})
}

func TestReconnectAttempts(t *testing.T) {
	for attempts, opens := range map[int]int{0: 1, 3: 4} {
		bubble(t, strconv.Itoa(attempts), func(t *testing.T) {
			in := queues("in")
			in.peer.ReconnectAttempts = attempts
			in.SetDown(true)
			b := start(t, route("r", in.at("q"), queues("out").at("x")))
			later()
			expect(t, "opens", in.Opens(), opens)
			expect(t, "error", errors.Is(b.stop(), bridgetest.ErrDown), true)
		})
	}
	bubble(t, "for ever, at the interval", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		in.count("q", 1)
		in.SetDown(true)
		start(t, route("r", in.at("q"), out.at("x")))
		time.Sleep(time.Hour)
		in.SetDown(false)
		time.Sleep(in.peer.ReconnectInterval + time.Millisecond)
		expect(t, "target", out.bodies("x"), "1")
	})
}
