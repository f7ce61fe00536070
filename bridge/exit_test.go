package bridge_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

type exit func(*bridge.Passage)

func (e exit) Apply(_ context.Context, _ string, batch []bridge.Passage) error {
	for i := range batch {
		batch[i].Verdict = bridge.Pass
		if e(&batch[i]); batch[i].Verdict > bridge.Reject {
			break
		}
	}
	return nil
}

func rewrite(change func(string) string) exit {
	return func(p *bridge.Passage) {
		m := p.Message.Edit()
		m.Body = message.Text(change(string(m.Body.Data)))
		p.Message = &m
	}
}

func suffix(s string) exit { return rewrite(func(body string) string { return body + s }) }

// verdictOn gives one body a verdict the first few times, and marks every other.
func verdictOn(body string, verdict bridge.Verdict, times int) exit {
	return func(p *bridge.Passage) {
		if string(p.Message.Body.Data) == body && times != 0 {
			p.Verdict = verdict
			times--
			return
		}
		suffix("*")(p)
	}
}

func TestMessageExits(t *testing.T) {
	for verdict, want := range map[bridge.Verdict]string{
		bridge.Drop: "1* 3*", bridge.Again: "1* 2* 3*", bridge.Stop: "1*",
		bridge.Reject: "1*", // and held: it may not bypass the exit on its way to dead_letter
	} {
		bubble(t, want, func(t *testing.T) {
			in, out := queues("in"), queues("out")
			in.count("q", 3)
			r, times := route("r", in.at("q"), out.at("x"), out.at("y")), -1
			if verdict == bridge.Again {
				times = 3
			}
			r.Exits, r.DeadLetter = verdictOn("2", verdict, times), new(out.at("dead"))
			b := start(t, r)
			later()
			expect(t, "targets", out.bodies("x")+", "+out.bodies("y")+", "+out.bodies("dead"), want+", "+want+", ")
			expect(t, "held", b.Stats("r").Held, want == "1*")
		})
	}
	for name, verdict := range map[string]bridge.Verdict{"again": bridge.Again, "stop": bridge.Stop} {
		bubble(t, "with order: key, hold back no earlier message: "+name, func(t *testing.T) {
			in, out := queues("in"), queues("out")
			in.count("q", 4)
			out.on("2*", 3, false, full, nil)
			r := route("r", in.at("q"), out.at("x"))
			r.Order, r.Exits = bridge.ByKey, verdictOn("3", verdict, -1)
			b := start(t, r)
			later()
			expect(t, "target", out.bodies("x"), "1* 2*")
			expect(t, "settled", in.Settled("q"), 2)
			expect(t, "state", b.status("r").State, bridge.Held)
		})
	}
	bubble(t, "with order: key, have nothing counted again behind a message that they hold back", func(t *testing.T) {
		in, out := topics("in"), queues("out")
		in.publish("q", `{"key":"a","text":"1"}`, `{"key":"b","text":"1"}`, `{"key":"c","text":"unselected"}`)
		out.on("1", -1, false, full, nil)
		r := route("r", in.at("q"), out.at("x"))
		r.Order, r.Selector = bridge.ByKey, bodyIs("1")
		r.Exits = exit(func(p *bridge.Passage) {
			if string(p.Message.Key) == "b" {
				p.Verdict = bridge.Again
			}
		})
		b := start(t, r)
		before := b.Stats("r").Unselected
		later()
		expect(t, "unselected", b.Stats("r").Unselected, before)
	})
	bubble(t, "see a message once, and may send it elsewhere", func(t *testing.T) {
		in, a, b := queues("in"), queues("a"), queues("b")
		var calls atomic.Int32
		r := route("r", in.at("q"), a.at("x"), b.at("y"))
		r.Exits = exit(func(p *bridge.Passage) { calls.Add(1); p.Address = "other" })
		in.count("q", 2)
		start(t, r)
		expect(t, "targets", a.bodies("other")+", "+b.bodies("other"), "1 2, 1 2")
		expect(t, "calls", calls.Load(), 2)
	})
}

func TestASendExitThatSaidStopIsNotAskedAgain(t *testing.T) {
	for _, order := range []bridge.Order{bridge.Pipelined, bridge.ByKey} {
		bubble(t, string(order), func(t *testing.T) {
			in, out := queues("in"), queues("out")
			in.count("q", 3)
			out.on("1*", 3, false, full, nil)
			out.peer.SendExits = verdictOn("2", bridge.Stop, 1)
			r := route("r", in.at("q"), out.at("x"))
			r.Order = order
			b := start(t, r)
			later()
			expect(t, "target", out.bodies("x"), "1*")
			expect(t, "state", b.status("r").State, bridge.Held)
			b.reload(t, nil, edition(r, "2"))
			later()
			expect(t, "after a restart", out.bodies("x"), "1* 2* 3*")
		})
	}
}

func TestDeadLettersAndExits(t *testing.T) {
	bubble(t, "a dead letter has passed the message exits and its own send exits", func(t *testing.T) {
		in, out, dead := queues("in"), queues("out"), queues("dead")
		in.peer.ReceiveExits, out.peer.SendExits, dead.peer.SendExits = suffix("r"), suffix("s"), suffix("d")
		out.on("2rms", -1, false, refused, nil)
		in.count("q", 2)
		r := route("r", in.at("q"), out.at("x"))
		r.Exits, r.DeadLetter = suffix("m"), new(dead.at("x"))
		start(t, r)
		expect(t, "all", out.bodies("x")+", "+dead.bodies("x"), "1rms, 2rmd")
	})
	bubble(t, "replay resumes at the stage where the message stopped", func(t *testing.T) {
		in, a, b, disk := queues("in"), queues("a"), queues("b"), newDisk()
		in.peer.ReceiveExits = verdictOn("1", bridge.Reject, 1)
		b.on("3**", 1, false, refused, nil)
		r := route("r", in.at("q"), a.at("x"), b.at("x"))
		r.Exits = verdictOn("2*", bridge.Reject, 1)
		in.count("q", 3)
		running := startWith(t, &disk, r)
		expect(t, "before", a.bodies("x")+", "+b.bodies("x"), "3**, ")
		for _, letter := range disk.Messages("dead-letters") {
			queue, replayed, err := running.Replay(&letter, "", "")
			expect(t, "error", err, nil)
			expect(t, "properties", len(replayed.Properties), 0)
			disk.Publish(queue, replayed)
		}
		synctest.Wait()
		expect(t, "after", a.bodies("x")+", "+b.bodies("x"), "3** 1** 2**, 1** 2** 3**")
	})
}

// halting is a target that tries nothing of a batch after a message that it does not accept.
type halting struct{ bridge.Endpoint }

func (h halting) OpenSink(ctx context.Context, p bridge.Publication) (bridge.Sink, error) {
	p.ExactlyOnce = true
	return h.Endpoint.OpenSink(ctx, p)
}

func TestRetryExit(t *testing.T) {
	bubble(t, "decides whether and when", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		in.count("q", 3)
		out.on("2", -1, false, full, nil)
		var causes []string
		r := route("r", in.at("q"), out.at("x"))
		r.Order, r.DeadLetter = bridge.Strict, new(in.at("dead"))
		r.RetryExit = func(_ context.Context, _ string, m *message.Message, attempt int, _ string) (bool, time.Duration, error) {
			causes = append(causes, string(m.Body.Data))
			return attempt < 3, 40 * time.Second, nil
		}
		start(t, r)
		later()
		expect(t, "after a minute", out.bodies("#"), "1")
		later()
		expect(t, "all", out.bodies("x")+", "+in.bodies("dead")+", "+strings.Join(causes, ""), "1 3, 2, 222")
	})
	bubble(t, "with order: key, does not give up the keys behind a refused one", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		out.peer.Endpoint = halting{out.Broker}
		out.SetJudge(func(m *message.Message) (bool, bridge.Outcome, error) {
			if m.Key[0] < 'd' {
				return false, full, nil
			}
			return true, accepted, nil
		})
		for _, key := range strings.Fields("a b c d e") {
			in.Publish("q", message.Message{Key: []byte(key), Body: message.Text(key)})
		}
		r := route("r", in.at("q"), out.at("x"))
		r.Order, r.DeadLetter = bridge.ByKey, new(in.at("dead"))
		r.RetryExit = func(_ context.Context, _ string, _ *message.Message, attempt int, _ string) (bool, time.Duration, error) {
			return attempt < 3, time.Second, nil
		}
		start(t, r)
		later()
		expect(t, "delivered and dead", out.bodies("x")+", "+in.bodies("dead"), "d e, a b c")
	})
	bubble(t, "with order: key, has only the refused key wait", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		out.on("a1", 1, false, full, nil)
		r := route("r", in.at("q"), out.at("x"))
		r.Order = bridge.ByKey
		r.RetryExit = func(context.Context, string, *message.Message, int, string) (bool, time.Duration, error) {
			return true, 90 * time.Second, nil
		}
		start(t, r)
		for _, body := range strings.Fields("a1 a2 b1 b2") {
			in.publish("q", `{"key":"`+body[:1]+`","text":"`+body+`"}`)
		}
		later()
		expect(t, "while a waits", out.bodies("x"), "b1 b2")
		later()
		expect(t, "in the end", out.bodies("x"), "b1 b2 a1 a2")
	})
}

func TestHeldRouteAsksItsExitAgain(t *testing.T) {
	bubble(t, "and goes on in order", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		in.count("q", 3)
		r := route("r", in.at("q"), out.at("x"))
		r.Exits = verdictOn("2", bridge.Reject, 2)
		start(t, r)
		expect(t, "before", out.bodies("x"), "1*")
		later()
		expect(t, "after", out.bodies("x"), "1* 2* 3*")
	})
	for name, n := range map[string]int{"last": 2, "followed": 3} {
		bubble(t, "before a listener, if the message is "+name, func(t *testing.T) {
			in, out := queues("in"), attended()
			in.count("q", n)
			r := route("r", in.at("q"), out.at("x"))
			r.Exits = verdictOn("2", bridge.Reject, 2)
			b := start(t, r)
			expect(t, "before", out.bodies("x"), "1*")
			later()
			expect(t, "after", out.bodies("x"), strings.Join([]string{"1*", "2*", "3*"}[:n], " "))
			expect(t, "settled", in.Settled("q"), n)
			expect(t, "state", b.status("r").State, bridge.Running)
		})
	}
	bubble(t, "and holds the key that the route sets", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		in.count("q", 3)
		r := route("r", in.at("q"), out.at("x"))
		r.Order, r.Exits = bridge.ByKey, verdictOn("2", bridge.Reject, 2)
		r.Edits.Set = []bridge.Assignment{{Name: "@key", Template: template("account")}}
		start(t, r)
		later()
		expect(t, "target", out.bodies("x"), "1* 2* 3*")
	})
}

func TestMessagesCannotNameARoutesOwnQueue(t *testing.T) {
	bubble(t, "as a target or for dead letters", func(t *testing.T) {
		in, disk := topics("in"), newDisk()
		r := route("r", in.at("#"), disk.at("${address}"))
		r.DeadLetter = new(disk.at("${address}.dead"))
		startWith(t, &disk, r)
		in.publish("route/masked/out", `{"text":"1"}`)
		expect(t, "stored", disk.bodies("route/#")+", "+disk.bodies("dead-letters"), ", 1")
		expectCause(t, disk.Messages("dead-letters")[0], message.ReasonNotAuthorized, "routes' own")
	})
}

func TestReplayOfWhatWasNeverAdmitted(t *testing.T) {
	bubble(t, "an oversize message passes its receive exits once", func(t *testing.T) {
		in, out, disk := queues("in"), queues("out"), newDisk()
		in.peer.ReceiveExits, in.peer.MaxMessageSize = suffix("rr"), 2
		in.count("q", 1)
		r := route("r", in.at("q"), out.at("x"))
		expect(t, "stop", startWith(t, &disk, r).stop(), nil)
		in.peer.MaxMessageSize = 100
		queue, replayed, err := startWith(t, &disk, r).Replay(&disk.Messages("dead-letters")[0], "", "")
		expect(t, "error", err, nil)
		disk.Publish(queue, replayed)
		later()
		expect(t, "target", out.bodies("x"), "1rr")
	})
	bubble(t, "a protocol's bytes become a body only when the operator names a route", func(t *testing.T) {
		in, out, disk := queues("in"), queues("out"), newDisk()
		in.Publish("q", message.Message{Body: message.Binary([]byte("frame")), Fault: message.Faultf(message.ReasonHeader, "offset 4")})
		b := startWith(t, &disk, route("r", in.at("q"), out.at("x")))
		letter := &disk.Messages("dead-letters")[0]
		if _, _, err := b.Replay(letter, "", ""); err == nil || !strings.Contains(err.Error(), "could not decode") {
			t.Errorf("got %v", err)
		}
		queue, replayed, err := b.Replay(letter, "r", "")
		expect(t, "error", err, nil)
		disk.Publish(queue, replayed)
		later()
		expect(t, "target", out.bodies("x"), "frame")
	})
}

func TestReplayOnAnotherRoute(t *testing.T) {
	bubble(t, "passes its edits, and is not lost to its selector", func(t *testing.T) {
		in, out, disk := topics("in"), queues("out"), newDisk()
		out.SetJudge(func(*message.Message) (bool, bridge.Outcome, error) { return false, refused, nil })
		other := route("other", in.at("p"), out.at("y"))
		other.Selector, other.Edits.Remove = bodyIs("1"), []string{"card"}
		b := startWith(t, &disk, route("r", in.at("q"), out.at("x")), other)
		in.publish("q", `{"properties":{"card":1},"text":"1"}`, `{"text":"2"}`)
		out.SetJudge(nil)
		letters := disk.Messages("dead-letters")
		if _, _, err := b.Replay(&letters[1], "other", ""); err == nil || !strings.Contains(err.Error(), "selector") {
			t.Errorf("got %v", err)
		}
		queue, replayed, err := b.Replay(&letters[0], "other", "")
		expect(t, "error", err, nil)
		disk.Publish(queue, replayed)
		later()
		expect(t, "target", out.lines("y"), `{"text":"1"}`)
	})
	bubble(t, "returns to the dead letters if the selector declines it once it is opened", func(t *testing.T) {
		in, out, disk := topics("in"), queues("out"), newDisk()
		in.peer.ReceiveExits = verdictOn("1", bridge.Reject, 1)
		other := route("other", in.at("p"), out.at("y"), out.at("z"))
		other.Selector, other.Failed = bodyIs("2*"), bridge.Discard
		b := startWith(t, &disk, route("r", in.at("q"), out.at("x")), other)
		in.publish("q", `{"text":"1"}`)
		for _, name := range []string{"other", "r"} {
			letters := disk.Messages("dead-letters")
			queue, replayed, err := b.Replay(&letters[len(letters)-1], name, "")
			must(t, err)
			disk.Publish(queue, replayed)
			later()
		}
		expect(t, "all", out.bodies("#")+", "+disk.bodies("dead-letters"), "1*, 1 1*")
	})
}

func TestAReplayedMessageOutlivesItsTarget(t *testing.T) {
	bubble(t, "as a dead letter, which no other target is owed", func(t *testing.T) {
		in, kept, gone, disk := logs("in"), logs("kept"), logs("gone"), newDisk()
		gone.on("1", 1, false, refused, nil)
		kept.on("2", 1, false, refused, nil)
		r := route("r", in.at("q"), kept.at("x"), gone.at("x"))
		r.Delivery = bridge.ExactlyOnce
		b := startWith(t, &disk, r)
		in.publish("q", `{"text":"1"}`)
		in.publish("q", `{"text":"2"}`)
		gone.SetDown(true)
		for _, letter := range disk.Messages("dead-letters") {
			queue, replayed, err := b.Replay(&letter, "", "")
			must(t, err)
			disk.Publish(queue, replayed)
		}
		later()
		r.To, r.Failed = []bridge.Port{kept.at("x"), kept.at("y")}, bridge.Discard
		b.reload(t, &disk, r)
		expect(t, "all", kept.bodies("#")+", "+disk.bodies("dead-letters"), "1 2, 1 2 1")
		letters := disk.Messages("dead-letters")
		if _, _, err := b.Replay(&letters[len(letters)-1], "", ""); err == nil || !strings.Contains(err.Error(), "no target gone:x") {
			t.Errorf("got %v", err)
		}
	})
}
