package bridge_test

import (
	"log/slog"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/bridgetest"
	"github.com/crossmq/crossmq/message"
)

func logs(name string) broker {
	return newBroker(name, bridge.Traits{Topic: true, Positions: true, Commits: true})
}

func TestExactlyOnceThroughRandomFailures(t *testing.T) {
	for seed := range uint64(10) {
		bubble(t, strconv.FormatUint(seed, 10), func(t *testing.T) {
			in, out, disk := logs("in"), logs("out"), newDisk()
			in.count("q", 200)
			for i, b := range []broker{out, disk} {
				dice := rand.New(rand.NewPCG(seed, uint64(i)))
				b.SetJudge(func(*message.Message) (bool, bridge.Outcome, error) {
					if dice.IntN(10) == 0 {
						return dice.IntN(2) == 0, bridge.Outcome{}, bridgetest.ErrDown
					}
					return true, accepted, nil
				})
			}
			r := route("r", in.at("q"), out.at("x"))
			r.Delivery, r.MaxInFlight, r.Store = bridge.ExactlyOnce, 32, []bridge.Choice{bridge.No, bridge.Yes}[seed%2]
			for range 5 {
				b := startWith(t, &disk, r)
				time.Sleep(200 * time.Millisecond)
				expect(t, "stop", b.stop(), nil)
				in.Rewind("q")
			}
			startWith(t, &disk, r)
			later()
			expect(t, "target", out.bodies("x"), in.bodies("q"))
			expect(t, "settled", in.Settled("q"), 200)
		})
	}
}

func TestTheLogSaysWhyAReplayIsLeftOut(t *testing.T) {
	bubble(t, "once for each replay", func(t *testing.T) {
		var log strings.Builder
		in, out := logs("in"), logs("out")
		in.count("q", 3)
		r := route("r", in.at("q"), out.at("x"))
		r.Delivery = bridge.ExactlyOnce
		b, err := bridge.New(bridge.DefaultOptions(), nil, []bridge.Route{r}, slog.New(slog.NewTextHandler(&log, nil)))
		expect(t, "check", err, nil)
		stop := launch(t, b).stop
		for range 2 {
			later()
			in.Rewind("q")
		}
		later()
		expect(t, "stop", stop(), nil)
		expect(t, "lines", strings.Count(log.String(), "to replay them, stop the bridge, rename the route"), 2)
	})
}

func TestExactlyOnceDeadLetters(t *testing.T) {
	bubble(t, "are made once too", func(t *testing.T) {
		in, out, disk := logs("in"), logs("out"), newDisk()
		in.count("q", 3)
		out.on("3", -1, false, refused, nil)
		r := route("r", in.at("q"), out.at("x"))
		r.Delivery = bridge.ExactlyOnce
		startWith(t, &disk, r)
		in.Rewind("q")
		later()
		expect(t, "all", out.bodies("x")+", "+disk.bodies("dead-letters"), "1 2, 3")
	})
	bubble(t, "are not made of a message that the target has", func(t *testing.T) {
		in, out, disk := logs("in"), logs("out"), newDisk()
		in.count("q", 2)
		r := route("r", in.at("q"), out.at("x"))
		r.Delivery = bridge.ExactlyOnce
		b := startWith(t, &disk, r)
		r.Exits = exit(func(p *bridge.Passage) { p.Verdict = bridge.Reject })
		b.reload(t, &disk, edition(r, "2"))
		in.Rewind("q")
		in.publish("q", `{"text":"3"}`)
		later()
		expect(t, "all", out.bodies("x")+", "+disk.bodies("dead-letters"), "1 2, 3")
		expect(t, "repeats", b.Stats("r").Repeats, 2)
	})
}

func TestDeliveryByPersistence(t *testing.T) {
	bubble(t, "only persistent messages are sent again", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		out.SetJudge(func(*message.Message) (bool, bridge.Outcome, error) { return false, bridge.Outcome{}, nil })
		r := route("r", in.at("q"), out.at("x"))
		r.NonPersistentDelivery = bridge.AtMostOnce
		start(t, r)
		in.publish("q", `{"headers":{"JMSDeliveryMode":1},"text":"fleeting"}`, `{"text":"lasting"}`)
		out.SetJudge(nil)
		later()
		expect(t, "target", out.bodies("x"), "lasting")
	})
}

func TestOverrun(t *testing.T) {
	for policy, want := range map[bridge.Overrun]string{bridge.KeepOldest: "1 1 2 3", bridge.KeepNewest: "1 7 8 9"} {
		bubble(t, string(policy), func(t *testing.T) {
			in, out := topics("in"), queues("out")
			out.SetDown(true)
			r := route("r", in.at("q"), out.at("x"))
			r.Delivery, r.Overrun, r.MaxInFlight = bridge.AtMostOnce, policy, 4
			in.count("q", 1)
			b := start(t, r)
			in.count("q", 9)
			later()
			out.SetDown(false)
			later()
			expect(t, "target", out.bodies("x"), want)
			expect(t, "dropped", b.Stats("r").Dropped, 6)
		})
	}
}

func TestStore(t *testing.T) {
	bubble(t, "each target has its own queue", func(t *testing.T) {
		in, a, b, disk := queues("in"), queues("a"), queues("b"), newDisk()
		b.SetDown(true)
		in.count("q", 3)
		r := route("r", in.at("q"), a.at("${address}"), b.at("x"))
		r.Store = bridge.Yes
		startWith(t, &disk, r)
		expect(t, "settled", in.Settled("q"), 3)
		expect(t, "delivered", len(a.Messages("#")), 3)
		b.SetDown(false)
		later()
		expect(t, "b", b.bodies("x"), "1 2 3")
	})
	bubble(t, "a source that drops its backlog stores by default, and warns otherwise", func(t *testing.T) {
		in, disk := newBroker("in", bridge.Traits{DropsBacklog: true, Warnings: []string{"raise the limit"}}), newDisk()
		r := route("r", in.at("q"), queues("out").at("x"))
		with, without := startWith(t, &disk, r), start(t, r)
		expect(t, "store", with.Routes()[0].Store, bridge.Yes)
		expect(t, "warnings", len(with.Warnings)*10+len(without.Warnings), 1)
	})
	bubble(t, "a stored message keeps its policy", func(t *testing.T) {
		in, out, disk := queues("in"), queues("out"), newDisk()
		out.SetDown(true)
		in.count("q", 1)
		r := route("r", in.at("q"), out.at("x"))
		r.Store, r.DeadLetter = bridge.Yes, new(out.at("dead.then"))
		expect(t, "stop", startWith(t, &disk, r).stop(), nil)
		out.SetDown(false)
		out.SetJudge(func(m *message.Message) (bool, bridge.Outcome, error) {
			if len(m.Properties) == 0 {
				return false, refused, nil
			}
			return true, accepted, nil
		})
		r.DeadLetter = new(out.at("dead.now"))
		startWith(t, &disk, r)
		in.publish("q", `{"text":"2"}`)
		expect(t, "dead letters", out.bodies("dead.then")+", "+out.bodies("dead.now"), "1, 2")
	})
}

func TestCheckRefusesWhatCannotBeExactlyOnce(t *testing.T) {
	disk := newDisk()
	for want, c := range map[string]struct {
		from, to broker
		disk     *broker
	}{
		"recognize a repeat": {logs("in"), queues("out"), &disk},
		"needs a data_dir":   {queues("in"), logs("out"), nil},
		"has no headers":     {newBroker("in", bridge.Traits{Headerless: true}), logs("out"), &disk},
	} {
		r := route("r", c.from.at("q"), c.to.at("x"))
		r.Delivery = bridge.ExactlyOnce
		if _, err := buildWith(c.disk, "n", r); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestExactlyOnceAsTimePasses(t *testing.T) {
	bubble(t, "a message that was delivered does not expire when it comes again", func(t *testing.T) {
		in, out, disk := logs("in"), logs("out"), newDisk()
		r := route("r", in.at("q"), out.at("x"))
		r.Delivery, r.Expired = bridge.ExactlyOnce, bridge.DeadLetter
		startWith(t, &disk, r)
		in.publish("q", `{"headers":{"JMSExpiration":`+strconv.FormatInt(time.Now().UnixMilli()+1000, 10)+`},"text":"1"}`)
		later()
		in.Rewind("q")
		later()
		expect(t, "all", out.bodies("x")+", "+disk.bodies("dead-letters"), "1, ")
	})
	bubble(t, "a stored message keeps the promise that its route has dropped", func(t *testing.T) {
		in, out, disk := logs("in"), logs("out"), newDisk()
		in.count("q", 3)
		out.SetDown(true)
		r := route("r", in.at("q"), out.at("x"))
		r.Delivery, r.Store = bridge.ExactlyOnce, bridge.Yes
		expect(t, "stop", startWith(t, &disk, r).stop(), nil)
		out.SetDown(false)
		out.on("2", 1, true, bridge.Outcome{}, bridgetest.ErrDown)
		r.Delivery = bridge.AtLeastOnce
		startWith(t, &disk, r)
		later()
		expect(t, "target", out.bodies("x"), "1 2 3")
	})
}
