package bridge_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/message"
)

func expectCause(t *testing.T, letter message.Message, reason message.Reason, words ...string) {
	t.Helper()
	expect(t, "reason", letter.Properties.Get("JMS_IBM_ExceptionReason"), message.IntValue(int32(reason)))
	for _, word := range words {
		if text := letter.Properties.Get("JMS_IBM_ExceptionMessage").Str(); !strings.Contains(text, word) {
			t.Errorf("%q does not say %q", text, word)
		}
	}
}

func TestDeadLetters(t *testing.T) {
	bubble(t, "a rejected message goes once, with its cause", func(t *testing.T) {
		in, out, dead := topics("in"), queues("out"), queues("dead")
		in.count("q", 3)
		out.on("2", -1, false, refused, nil)
		r := route("r", in.at("q"), out.at("x"))
		r.DeadLetter, r.Order = new(dead.at("${address}.dead")), bridge.Strict
		dead.SetDown(true)
		start(t, r)
		expect(t, "settled while dead_letter is down", in.Settled("q"), 1)
		dead.SetDown(false)
		later()
		expect(t, "target and dead letters", out.bodies("x")+", "+dead.bodies("q.dead"), "1 3, 2")
		expect(t, "settled", in.Settled("q"), 3)
		letter := dead.Messages("q.dead")[0]
		expectCause(t, letter, message.ReasonHeader, "field x")
		expect(t, "destination", letter.Properties.Get("JMS_IBM_ExceptionProblemDestination").Str(), "out:x")
		expect(t, "subscription", letter.Properties.Get("JMS_IBM_ExceptionProblemSubscription").Str(), "r.in.q")
		expect(t, "time", letter.Properties.Get("JMS_IBM_ExceptionTimestamp").Type(), message.Long)
	})
	bubble(t, "one on disk keeps the address that it carries, for its replay", func(t *testing.T) {
		in, out, disk := newBroker("in", bridge.Traits{Topic: true, Escape: strings.NewReplacer("/", ".").Replace}), queues("out"), newDisk()
		out.on("1", 1, false, refused, nil)
		r := route("r", in.at("all"), out.at("${address}"))
		r.DeadLetter = new(disk.at("dead/${address}"))
		b := startWith(t, &disk, r)
		in.publish("all", `{"properties":{"JMS_CMQ_Address":"fw/v1"},"text":"1"}`)
		queue, replayed, err := b.Replay(&disk.Messages("dead/fw/v1")[0], "", "")
		must(t, err)
		disk.Publish(queue, replayed)
		later()
		expect(t, "target", out.lines("fw/v1"), `{"text":"1"}`)
	})
	bubble(t, "one that expired has no expiry left in either form", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		r := route("r", in.at("q"), out.at("x"))
		r.DeadLetter, r.Expired = new(out.at("dead")), bridge.DeadLetter
		start(t, r)
		in.publish("q", `{"headers":{"JMSExpiration":1},"properties":{"JMS_IBM_MQMD_Expiry":{"int":3}}}`)
		letter := out.Messages("dead")[0]
		expect(t, "expiry", letter.Headers.Get(message.Expiration).Text()+letter.Properties.Get("JMS_IBM_MQMD_Expiry").Text(), "")
	})
	bubble(t, "an undecodable message goes unchanged", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		in.Publish("q", message.Message{Body: message.Text(`{"n":1}`)},
			message.Message{Body: message.Binary([]byte("{bad")), Fault: message.Faultf(message.ReasonHeader, "offset 4")},
			message.Message{Body: message.Text(`{"n":3}`)})
		r := route("r", in.at("q"), out.at("x"))
		r.DeadLetter = new(out.at("dead"))
		start(t, r)
		expect(t, "all", out.bodies("x")+", "+out.bodies("dead"), `{"n":1} {"n":3}, {bad`)
		expectCause(t, out.Messages("dead")[0], message.ReasonHeader, "offset 4")
	})
	bubble(t, "a message that grows past the limit goes unconverted, with both sizes", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		out.peer.MaxMessageSize = 4 << 20
		accents := message.Body{Kind: message.TextBody, CCSID: 500, Data: bytes.Repeat([]byte{0x51}, 3<<20)}
		in.Publish("q", message.Message{Body: accents}, message.Message{Body: message.Text("next")})
		r := route("r", in.at("q"), out.at("x"))
		r.DeadLetter = new(out.at("dead"))
		start(t, r)
		expect(t, "target", out.bodies("x"), "next")
		letter := out.Messages("dead")[0]
		expectCause(t, letter, message.ReasonTooBig, "3145728", "6291456", "4194304")
		expect(t, "unconverted", bytes.Equal(letter.Body.Data, accents.Data), true)
	})
	bubble(t, "a source's limit holds, and a body of just that size passes", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		in.peer.MaxMessageSize = 20
		in.Publish("q", messagetest.Parse(`{"properties":{"a":1},"text":"12345678901234567890"}`), messagetest.Parse(`{"text":"123456789012345678901"}`))
		r := route("r", in.at("q"), out.at("x"))
		r.DeadLetter = new(in.at("dead"))
		start(t, r)
		expect(t, "delivered", len(out.Messages("x")), 1)
		expectCause(t, in.Messages("dead")[0], message.ReasonTooBig, "21 bytes")
	})
	bubble(t, "a field that dead_letter cannot take either goes inside the body", func(t *testing.T) {
		const line = `{"properties":{"bad":1},"text":"a"}`
		in, out := queues("in"), queues("out")
		in.Publish("q", messagetest.Parse(line))
		out.SetJudge(func(m *message.Message) (bool, bridge.Outcome, error) {
			if m.Properties.Get("bad").Present() {
				return false, refused, nil
			}
			return true, accepted, nil
		})
		r := route("r", in.at("q"), out.at("x"))
		r.DeadLetter = new(out.at("dead"))
		start(t, r)
		expect(t, "dead letter", out.bodies("dead"), line)
	})
	bubble(t, "without dead_letter the route holds, until the target is mended", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		in.count("q", 3)
		out.on("2", -1, false, refused, nil)
		r := route("r", in.at("q"), out.at("x"))
		r.Order = bridge.Strict
		b := start(t, r)
		later()
		expect(t, "counts", b.Stats("r"), bridge.Stats{Delivered: 1, Held: true})
		expect(t, "settled", in.Settled("q"), 1)
		out.SetJudge(nil)
		later()
		expect(t, "target", out.bodies("x"), "1 2 3")
		expect(t, "held", b.Stats("r").Held, false)
	})
}
