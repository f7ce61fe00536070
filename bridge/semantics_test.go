package bridge_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

func template(text string) bridge.Template {
	t, err := bridge.ParseTemplate(text)
	if err != nil {
		panic(err)
	}
	return t
}

func TestEdits(t *testing.T) {
	bubble(t, "rename, set, remove and key", func(t *testing.T) {
		in, out := newBroker("in", bridge.Traits{Protocol: "mqtt", Topic: true}), queues("out")
		r := route("r", in.at("plant/#"), out.at("x"))
		r.DeliveryMode = bridge.ForcePersistent
		r.Edits = bridge.Edits{
			Rename: []bridge.Renaming{{From: "line", To: "row"}}, Remove: []string{"card"},
			Set: []bridge.Assignment{
				{Name: "JMSCorrelationID", Template: template("${field:@key}")},
				{Name: "@key", Template: template("${field:JMSReplyTo}")},
				{Name: "JMSPriority", Template: template("${field:urgency|2}")},
				{Name: "site", Template: template("${1}/${field:line}")},
			},
		}
		r.Reports = false
		start(t, r)
		in.publish("plant/b2", `{"headers":{"JMSReplyTo":"queue://QM2/APP.REPLY"},"properties":{"line":{"int":4},"card":"1","JMS_IBM_MQMD_Persistence":0},"key":"ord-5"}`, `{"text":"a"}`)
		expect(t, "target", out.lines("x"),
			`{"headers":{"JMSCorrelationID":"ord-5","JMSDeliveryMode":2,"JMSPriority":2,"JMSReplyTo":"queue://QM2/APP.REPLY"},`+
				`"properties":{"row":{"int":4},"site":"b2/4"},"key":"queue://QM2/APP.REPLY"}`+"\n"+
				`{"headers":{"JMSDeliveryMode":2,"JMSPriority":2},"text":"a"}`)
	})
	bubble(t, "a forced header field beats the MQMD's property, even if it had that value", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		r := route("r", in.at("q"), out.at("x"))
		r.DeliveryMode = bridge.ForcePersistent
		start(t, r)
		in.publish("q", `{"headers":{"JMSDeliveryMode":2},"properties":{"JMS_IBM_MQMD_Persistence":0}}`)
		expect(t, "target", out.lines("x"), `{"headers":{"JMSDeliveryMode":2}}`)
	})
	bubble(t, "set replaces every value of a name that repeats", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		r := route("r", in.at("q"), out.at("x"))
		r.Edits.Set = []bridge.Assignment{{Name: "a", Template: template("new")}}
		start(t, r)
		in.publish("q", `{"properties":{"a":"x","b":1,"a":"y"}}`, `{"properties":{"a":"new","a":"y"}}`)
		expect(t, "target", out.lines("x"), `{"properties":{"b":1,"a":"new"}}`+"\n"+`{"properties":{"a":"new"}}`)
	})
	bubble(t, "a field cannot add a wildcard or leave the prefix", func(t *testing.T) {
		in, out := queues("in"), topics("out")
		r := route("r", in.at("q"), out.at("site/${field:site}/in"))
		r.DeadLetter = new(out.at("dead"))
		start(t, r)
		for _, site := range []string{"b2", "#", "+", "a/b", "..", "", "*", "$SYS", "a::b"} {
			in.publish("q", fmt.Sprintf(`{"properties":{"site":%q},"text":"m"}`, site))
		}
		in.publish("q", `{"text":"m"}`)
		expect(t, "delivered", out.bodies("site/#")+", "+out.bodies("site/b2/in"), "m, m")
		expect(t, "dead letters", len(out.Messages("dead")), 9)
	})
	bubble(t, "a fallback may be any text", func(t *testing.T) {
		in, out := queues("in"), topics("out")
		start(t, route("r", in.at("q"), out.at("site/${field:site|un/known}")))
		in.publish("q", `{"text":"1"}`)
		expect(t, "delivered", out.bodies("site/un/known"), "1")
	})
	if _, err := bridge.ParseTemplate("a/${field:}"); err == nil || !strings.Contains(err.Error(), "column 3") {
		t.Errorf("got %v", err)
	}
}

func FuzzTemplate(f *testing.F) {
	f.Add("a/${address}/${2}${field:x|y}$")
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := bridge.ParseTemplate(text); err != nil && !strings.Contains(text, "${") {
			t.Fatalf("plain text is refused: %v", err)
		}
	})
}

func TestExpiry(t *testing.T) {
	for policy, want := range map[bridge.Policy]string{bridge.Discard: "2, ", bridge.DeadLetter: "2, 1", bridge.Forward: "1 2, "} {
		bubble(t, string(policy), func(t *testing.T) {
			in, out, disk := queues("in"), queues("out"), newDisk()
			out.SetDown(true)
			r := route("r", in.at("q"), out.at("x"))
			r.Store, r.DefaultTTL, r.Expired = bridge.Yes, 10*time.Second, policy
			b := startWith(t, &disk, r)
			in.publish("q", `{"text":"1"}`, fmt.Sprintf(`{"headers":{"JMSExpiration":%d},"text":"2"}`, time.Now().Add(time.Hour).UnixMilli()))
			later()
			out.SetDown(false)
			later()
			expect(t, "all", out.bodies("x")+", "+disk.bodies("dead-letters"), want)
			expect(t, "counted", b.Stats("r").Expired == 1, policy == bridge.Discard)
		})
	}
}

// lifeEnvelope carries only the life that a message has left, in seconds.
type lifeEnvelope struct{ bridge.Envelope }

func (lifeEnvelope) Describe(bare bridge.Traits) bridge.Traits { return bare }

func (lifeEnvelope) Enclose(m *message.Message, _ *bridge.Traits, now time.Time) (*message.Message, error) {
	at, _ := m.Headers.Get(message.Expiration).Int()
	return &message.Message{Body: message.Text(fmt.Sprint((at - now.UnixMilli()) / 1000))}, nil
}

func TestAnEnvelopeHasTheLifeThatIsLeft(t *testing.T) {
	bubble(t, "after a wait behind a dead letter", func(t *testing.T) {
		in, out, dead := queues("in"), queues("out"), queues("dead")
		out.peer.Envelope, out.peer.MaxMessageSize = lifeEnvelope{}, 100
		dead.peer.SendExits = exit(func(*bridge.Passage) { time.Sleep(40 * time.Second) })
		r := route("r", in.at("q"), out.at("x"))
		r.TTL, r.DeadLetter = 100*time.Second, new(dead.at("x"))
		in.publish("q", `{"text":"`+strings.Repeat("x", 200)+`"}`, `{"text":"2"}`)
		start(t, r)
		later()
		expect(t, "life", out.bodies("x"), "60")
	})
}

func TestEnvelopesAreNotMadeAnewForEachDeadLetterBeforeThem(t *testing.T) {
	for name, slow := range map[string]struct{ exit, dead time.Duration }{
		"with a slow send exit": {exit: 100 * time.Millisecond}, "with slow dead letters": {dead: 2 * time.Second},
	} {
		bubble(t, name, func(t *testing.T) {
			in, out, dead := queues("in"), queues("out"), queues("dead")
			var calls atomic.Int32
			out.peer.Envelope, out.peer.MaxMessageSize = lifeEnvelope{}, 100
			out.peer.SendExits = exit(func(*bridge.Passage) { calls.Add(1); time.Sleep(slow.exit) })
			dead.peer.SendExits = exit(func(*bridge.Passage) { time.Sleep(slow.dead) })
			r := route("r", in.at("q"), out.at("x"))
			r.TTL, r.DeadLetter = time.Hour, new(dead.at("x"))
			for range 20 {
				in.publish("q", `{"text":"`+strings.Repeat("x", 200)+`"}`, `{"text":"2"}`)
			}
			start(t, r)
			later()
			if expect(t, "delivered", len(out.Messages("x")), 20); calls.Load() > 40 {
				t.Errorf("20 messages passed the send exit %d times", calls.Load())
			}
		})
	}
}

func TestOrderByKey(t *testing.T) {
	for name, outcome := range map[string]bridge.Outcome{"refused": full, "held": refused} {
		bubble(t, name, func(t *testing.T) {
			in, out := queues("in"), queues("out")
			out.on("a2", -1, false, outcome, nil)
			r := route("r", in.at("q"), out.at("x"))
			r.Order = bridge.ByKey
			unit := map[string]string{"refused": `"key":%q`, "held": `"properties":{"JMS_BEA_UnitOfOrder":%q}`}[name]
			b := start(t, r)
			for _, body := range strings.Fields("a1 b1 a2 a3 b2 b3") {
				in.publish("q", fmt.Sprintf(`{`+unit+`,"text":%q}`, body[:1], body))
			}
			later()
			expect(t, "while a is blocked", out.bodies("x"), "a1 b1 b2 b3")
			expect(t, "settled", in.Settled("q"), 2)
			expect(t, "held", b.Stats("r").Held, name == "held")
			out.SetJudge(nil)
			later()
			expect(t, "in the end", out.bodies("x"), "a1 b1 b2 b3 a2 a3")
			expect(t, "settled", in.Settled("q"), 6)
			expect(t, "held", b.Stats("r").Held, false)
		})
	}
}

type bodyIs string

func (s bodyIs) Match(m *message.Message) bool { return string(m.Body.Data) == string(s) }
func (s bodyIs) Portable() (string, bool)      { return "body = " + string(s), true }

func TestUnmatched(t *testing.T) {
	selecting := func(in, out broker, body string) bridge.Route {
		r := route("r"+body, in.at("q"), out.at(body))
		r.Selector = bodyIs(body)
		return r
	}
	if _, err := build("n", selecting(queues("in"), queues("out"), "1")); err == nil || !strings.Contains(err.Error(), "set unmatched") {
		t.Errorf("a queue that cannot filter: got %v", err)
	}
	bubble(t, "is skipped on a topic", func(t *testing.T) {
		in, out := topics("in"), queues("out")
		in.count("q", 3)
		b := start(t, selecting(in, out, "2"))
		expect(t, "target", out.bodies("#"), "2")
		expect(t, "counted", b.Stats("r2").Unselected, 2)
	})
	bubble(t, "goes to its address", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		in.count("q", 3)
		first := selecting(in, out, "1")
		first.Unmatched = new(out.at("rest"))
		start(t, first, selecting(in, out, "3"))
		expect(t, "all", out.bodies("1")+out.bodies("rest")+out.bodies("3"), "123")
	})
	bubble(t, "is not destroyed when a broker's filter lets it through", func(t *testing.T) {
		in, out := newBroker("in", bridge.Traits{Filters: true}), queues("out")
		in.count("q", 2)
		start(t, selecting(in, out, "1"))
		expect(t, "settled", in.Settled("q"), 1)
	})
}

// scriptedLedger keeps nothing, and leaves the outcome of a write to the test.
type scriptedLedger func() error

func (l scriptedLedger) open() (bridge.Ledger, error)        { return l, nil }
func (scriptedLedger) Each(func(string, []byte) error) error { return nil }
func (l scriptedLedger) Write(map[string][]byte) error       { return l() }

func TestRequestAndReply(t *testing.T) {
	answer := func(service broker, from int, convention string) {
		for _, request := range service.Messages("svc")[from:] {
			service.Publish(message.ParsePlace(request.Headers.Get(message.ReplyTo).Str()).Name, message.Message{
				Headers: message.Fields{{Name: message.CorrelationID, Value: request.Headers.Get(convention)}}, Body: request.Body,
			})
		}
		synctest.Wait()
	}
	asking := func(askers, service broker) bridge.Route {
		r := route("r", askers.at("q"), service.at("svc"))
		r.Replies, r.DeadLetter = "answers", new(service.at("dead"))
		return r
	}
	for convention, want := range map[string]string{message.MessageID: `{"ulong":7}`, message.CorrelationID: `{"bytes":"0a0b"}`} {
		bubble(t, "two askers with the same ids, by "+convention, func(t *testing.T) {
			askers, service := queues("askers"), topics("service")
			start(t, asking(askers, service))
			for _, who := range []string{"a", "b"} {
				askers.publish("q", fmt.Sprintf(
					`{"headers":{"JMSMessageID":{"ulong":7},"JMSCorrelationID":{"bytes":"0a0b"},"JMSReplyTo":"queue:///%s"},"text":%[1]q}`, who))
			}
			answer(service, 0, convention)
			for _, who := range []string{"a", "b"} {
				expect(t, who, askers.lines(who), fmt.Sprintf(`{"headers":{"JMSCorrelationID":%s,"JMSDestination":"queue:///%s"},"text":%[2]q}`, want, who))
			}
		})
	}
	for name, outcome := range map[string]bridge.Outcome{"rejected": refused, "refused": full} {
		bubble(t, "an asker that is gone does not hold up the others: "+name, func(t *testing.T) {
			askers, service := queues("askers"), topics("service")
			start(t, asking(askers, service))
			for range 500 {
				askers.publish("q", `{"headers":{"JMSReplyTo":"a"},"text":"gone"}`)
			}
			askers.publish("q", `{"headers":{"JMSReplyTo":"b"},"text":"here"}`)
			askers.on("gone", -1, false, outcome, nil)
			answer(service, 0, message.CorrelationID)
			time.Sleep(5 * time.Second)
			expect(t, "answer", askers.bodies("b"), "here")
			expect(t, "dead letters", len(service.Messages("dead")), 500)
		})
	}
	bubble(t, "an answer at a listener expires with its request", func(t *testing.T) {
		askers, service := unattended(), topics("service")
		r := asking(askers, service)
		r.ReplyTimeout = 30 * time.Second
		b := start(t, r)
		askers.publish("q", `{"headers":{"JMSReplyTo":"a"},"text":"gone"}`)
		answer(service, 0, message.CorrelationID)
		later()
		expect(t, "expired and settled", fmt.Sprint(b.Stats("r.replies").Expired, service.Settled("answers")), "1 1")
	})
	bubble(t, "pending requests are bounded and expire", func(t *testing.T) {
		askers, service := queues("askers"), topics("service")
		r := asking(askers, service)
		r.MaxPending, r.ReplyTimeout = 2, 100*time.Second
		start(t, r)
		for i := range 5 {
			askers.publish("q", fmt.Sprintf(`{"headers":{"JMSReplyTo":"a"},"text":"%d"}`, i))
		}
		expect(t, "asked", service.bodies("svc"), "0 1")
		answer(service, 0, message.CorrelationID)
		later()
		expect(t, "asked", service.bodies("svc"), "0 1 2 3")
		later()
		answer(service, 2, message.CorrelationID)
		expect(t, "answers and dead letters", askers.bodies("a")+", "+service.bodies("dead"), "0 1 4, 2 3")
	})
	bubble(t, "with order: key, requests leave while others wait for room", func(t *testing.T) {
		askers, service := queues("askers"), topics("service")
		r := asking(askers, service)
		r.MaxPending, r.Order = 2, bridge.ByKey
		for i := range 4 {
			askers.publish("q", fmt.Sprintf(`{"headers":{"JMSReplyTo":"a"},"text":"%d"}`, i))
		}
		start(t, r)
		expect(t, "asked", service.bodies("svc"), "0 1")
		answer(service, 0, message.CorrelationID)
		time.Sleep(2 * time.Second)
		answer(service, 2, message.CorrelationID)
		expect(t, "answers", askers.bodies("a"), "0 1 2 3")
	})
	bubble(t, "with order: key, the timeout starts when a request leaves", func(t *testing.T) {
		askers, service := queues("askers"), topics("service")
		r := asking(askers, service)
		r.ReplyTimeout, r.Order = 30*time.Second, bridge.ByKey
		service.on("0", -1, false, full, nil)
		start(t, r)
		askers.publish("q", `{"headers":{"JMSReplyTo":"a"},"text":"0"}`, `{"headers":{"JMSReplyTo":"a"},"text":"1"}`)
		later()
		service.SetJudge(nil)
		time.Sleep(10 * time.Second)
		answer(service, 0, message.CorrelationID)
		expect(t, "answers", askers.bodies("a"), "0 1")
	})
	bubble(t, "the timeout does not run out while a request waits behind a dead letter", func(t *testing.T) {
		askers, service, dead := queues("askers"), topics("service"), queues("dead")
		r := asking(askers, service)
		r.ReplyTimeout, r.DeadLetter = 30*time.Second, new(dead.at("x"))
		askers.publish("q", `{"headers":{"JMSReplyTo":"q"},"text":"0"}`, `{"headers":{"JMSReplyTo":"a"},"text":"1"}`)
		dead.SetDown(true)
		start(t, r)
		later()
		dead.SetDown(false)
		time.Sleep(10 * time.Second)
		answer(service, 0, message.CorrelationID)
		expect(t, "answers and dead letters", askers.bodies("a")+", "+dead.bodies("x"), "1, 0")
	})
	bubble(t, "the requests that waited are recorded anew together", func(t *testing.T) {
		askers, service, dead := queues("askers"), topics("service"), queues("dead")
		r := asking(askers, service)
		r.ReplyTimeout, r.DeadLetter = 30*time.Second, new(dead.at("x"))
		var writes atomic.Int32
		r.Ledger = scriptedLedger(func() error { writes.Add(1); return nil }).open
		askers.publish("q", `{"headers":{"JMSReplyTo":"q"}}`)
		for range 100 {
			askers.publish("q", `{"headers":{"JMSReplyTo":"a"}}`)
		}
		dead.SetDown(true)
		start(t, r)
		later()
		dead.SetDown(false)
		later()
		expect(t, "requests and writes", fmt.Sprint(len(service.Messages("svc")), writes.Load()), "100 2")
	})
	bubble(t, "a request waits until it can be recorded", func(t *testing.T) {
		askers, service := queues("askers"), topics("service")
		var freed atomic.Bool
		r := asking(askers, service)
		r.ReplyTimeout, r.Ledger = 30*time.Second, scriptedLedger(func() error {
			if !freed.Load() {
				return syscall.ENOSPC
			}
			return nil
		}).open
		b := start(t, r)
		askers.publish("q", `{"headers":{"JMSReplyTo":"a"},"text":"1"}`)
		later()
		expect(t, "on a full disk", service.bodies("#")+string(b.status("r").State), string(bridge.TargetDown))
		freed.Store(true)
		time.Sleep(10 * time.Second)
		answer(service, 0, message.CorrelationID)
		expect(t, "afterwards", askers.bodies("a")+" "+string(b.status("r").State), "1 running")
	})
	bubble(t, "requests and answers wait until the pending ones can be read", func(t *testing.T) {
		askers, service := queues("askers"), topics("service")
		var mended atomic.Bool
		r := asking(askers, service)
		r.Ledger = func() (bridge.Ledger, error) {
			if !mended.Load() {
				return nil, syscall.EMFILE
			}
			return scriptedLedger(func() error { return nil }), nil
		}
		b := start(t, r)
		states := func() string { return fmt.Sprintf("%s, %s", b.status("r").State, b.status("r.replies").State) }
		askers.publish("q", `{"text":"1"}`, `{"headers":{"JMSReplyTo":"a"},"text":"2"}`)
		service.publish("answers", `{"text":"stray"}`)
		later()
		expect(t, "sent meanwhile", service.bodies("svc")+", "+service.bodies("dead"), "1, ")
		expect(t, "states meanwhile", states(), fmt.Sprintf("%s, %[1]s", bridge.TargetDown))
		mended.Store(true)
		later()
		expect(t, "sent", service.bodies("svc")+", "+service.bodies("dead"), "1 2, stray")
		expect(t, "states", states(), "running, running")
	})
	bubble(t, "failed applies to answers, and MQMD properties do not undo the rewriting", func(t *testing.T) {
		askers, service := queues("askers"), topics("service")
		r := asking(askers, service)
		r.DeadLetter, r.Failed = nil, bridge.Log
		start(t, r)
		service.publish("answers", `{"text":"stray"}`)
		askers.publish("q", `{"headers":{"JMSReplyTo":"a"},"properties":{"JMS_IBM_MQMD_ReplyToQ":"a","JMS_IBM_MQMD_MsgId":{"bytes":"01"}},"text":"0"}`)
		expect(t, "the request's properties", len(service.Messages("svc")[0].Properties), 0)
		answer(service, 0, message.CorrelationID)
		expect(t, "answers", askers.bodies("a"), "0")
	})
	bubble(t, "the tokens count towards max_message_size", func(t *testing.T) {
		askers, service := queues("askers"), topics("service")
		r := asking(askers, service)
		r.DeadLetter, service.peer.MaxMessageSize = new(askers.at("dead")), 100
		start(t, r)
		askers.publish("q", `{"headers":{"JMSReplyTo":"a"},"text":"1"}`, `{"text":"2"}`)
		expect(t, "sent and dead", service.bodies("svc")+", "+askers.bodies("dead"), "2, 1")
	})
	bubble(t, "an asker cannot have answers sent into a route, or outside reply_to", func(t *testing.T) {
		askers, service := queues("askers"), topics("service")
		open, narrow := asking(askers, service), route("narrow", askers.at("q2"), service.at("svc"))
		narrow.Replies, narrow.ReplyTo, narrow.DeadLetter = "answers2", []string{"app.*"}, open.DeadLetter
		start(t, open, narrow)
		askers.publish("q", `{"headers":{"JMSReplyTo":"queue:///q2"},"text":"1"}`)
		askers.publish("q2", `{"headers":{"JMSReplyTo":"other"},"text":"2"}`, `{"headers":{"JMSReplyTo":"app.x"},"text":"3"}`)
		expect(t, "asked and dead", service.bodies("svc")+", "+service.bodies("dead"), "3, 1 2")
	})
}

func TestReports(t *testing.T) {
	send := func(in broker, options string) {
		in.publish("q", `{"headers":{"JMSMessageID":"m","JMSCorrelationID":"c","JMSReplyTo":"queue:///acks"},"properties":{`+options+
			`},"text":"x`+strings.Repeat("é", 60)+`"}`)
	}
	summary := func(in broker) (text string) {
		for _, m := range in.Messages("acks") {
			text += fmt.Sprintf("%s/%s/%d ", m.Properties.Get("JMS_IBM_Feedback").Text(), m.Headers.Get(message.CorrelationID).Str(), len(m.Body.Data))
		}
		return text
	}
	bubble(t, "arrival is reported by one hop, and delivery is passed on", func(t *testing.T) {
		a, b, c := queues("a"), queues("b"), queues("c")
		start(t, route("r", a.at("q"), b.at("q"), b.at("copy")), route("s", b.at("q"), c.at("q")))
		send(a, `"JMS_IBM_Report_COA":{"int":256},"JMS_IBM_Report_COD":{"int":2048}`)
		send(a, `"JMS_IBM_Report_COA":"768","JMS_IBM_Report_Pass_Correl_ID":64`)
		send(a, `"JMS_IBM_Report_COA":1792`)
		send(a, `"JMS_IBM_Report_COA":256,"JMS_IBM_MsgType":4`)
		expect(t, "reports", summary(a)+summary(b), "259/m/0 259/c/99 259/m/121 ")
		expect(t, "passed on", c.Messages("q")[0].Properties.Get("JMS_IBM_Report_COD"), message.IntValue(2048))
	})
	bubble(t, "only the first copy of a message causes a COA or a COD", func(t *testing.T) {
		a, b, c := queues("a"), queues("b"), newBroker("c", bridge.Traits{KeepsCCSID: true})
		passing := route("passing", a.at("q"), b.at("never"))
		passing.Selector = bodyIs("other")
		start(t, passing, route("r", a.at("q"), b.at("1"), c.at("2")), route("s", a.at("q"), b.at("3")))
		send(a, `"JMS_IBM_Report_COA":256,"JMS_IBM_Report_COD":2048`)
		expect(t, "reports", summary(a), "259/m/0 ")
		for want, m := range map[int32][]message.Message{256: b.Messages("1"), 2304: append(c.Messages("2"), b.Messages("3")...)} {
			for _, m := range m {
				expect(t, m.Address, m.Properties.Get("JMS_CMQ_Reported"), message.IntValue(want))
			}
		}
	})
	bubble(t, "the MQMD's own fields count", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		r := route("r", in.at("q"), out.at("x"))
		r.TTL = time.Hour
		start(t, r)
		send(in, fmt.Sprint(`"JMS_IBM_MQMD_Report":`, 0x100|0x40|0x4000|0x8000000))
		send(in, `"JMS_IBM_Report_COA":256,"JMS_IBM_MQMD_MsgType":4`)
		in.publish("q", fmt.Sprintf(`{"headers":{"JMSMessageID":"late","JMSReplyTo":"acks","JMSExpiration":1},"properties":{"JMS_IBM_MQMD_Report":%d}}`, 0x200000|0x4000))
		expect(t, "reports", summary(in), "259/c/0 258/late/0 ")
		expect(t, "delivered, without what had expired before ttl applied", len(out.Messages("x")), 2)
		for i, life := range []time.Duration{time.Hour, time.Minute} {
			report := in.Messages("acks")[i]
			expect(t, "life", report.Headers.Get(message.Expiration), message.LongValue(time.Now().Add(life).UnixMilli()))
			expect(t, "discard", report.Properties.Get("JMS_IBM_Report_Discard_Msg").Present(), i == 0)
		}
	})
	bubble(t, "reply_to holds for unmatched messages", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		r := route("r", in.at("q"), out.at("x"))
		r.Selector, r.Unmatched, r.ReplyTo = bodyIs("other"), new(out.at("rest")), []string{"app.*"}
		start(t, r)
		send(in, `"JMS_IBM_Report_COA":256`)
		expect(t, "messages and reports", fmt.Sprint(len(out.Messages("rest")), summary(in)), "1")
	})
	bubble(t, "exception and expiration", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		r := route("r", in.at("q"), out.at("x"))
		r.Convert.CCSID, r.DeadLetter, r.TTL = 367, new(in.at("dead")), time.Second
		start(t, r)
		send(in, `"JMS_IBM_Report_Exception":16777216`)
		send(in, `"JMS_IBM_Report_Exception":16777216,"JMS_IBM_Report_Discard_Msg":134217728`)
		out.SetDown(true)
		in.publish("q", `{"headers":{"JMSMessageID":"late","JMSReplyTo":"acks"},"properties":{"JMS_IBM_Report_Expiration":2097152}}`)
		later()
		out.SetDown(false)
		later()
		expect(t, "reports", summary(in), "2119/m/0 2119/m/0 258/late/0 ")
		expect(t, "dead letters", len(in.Messages("dead")), 1)
	})
	bubble(t, "a route from a file passes the request on untouched", func(t *testing.T) {
		in, out := newBroker("in", bridge.Traits{Protocol: "file"}), queues("out")
		r := route("r", in.at("q"), out.at("x"))
		r.DeadLetter = new(out.at("dead"))
		start(t, r)
		send(in, `"JMS_IBM_Report_COA":256`)
		expect(t, "all that left", out.lines("#"), in.lines("q"))
	})
	bubble(t, "a listener's client who takes no reports does not hold the route", func(t *testing.T) {
		in, out := unattended(), queues("out")
		r := route("r", in.at("q"), out.at("x"))
		r.DeadLetter = new(out.at("dead"))
		start(t, r)
		for range 100 {
			send(in, `"JMS_IBM_Report_COA":256`)
		}
		later()
		expect(t, "delivered, dead and settled", fmt.Sprint(len(out.Messages("x")), len(out.Messages("dead")), in.Settled("q")), "100 100 100")
	})
	bubble(t, "a report with nowhere to go is a dead letter", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		in.SetJudge(func(*message.Message) (bool, bridge.Outcome, error) { return false, full, nil })
		r := route("r", in.at("q"), out.at("x"))
		r.DeadLetter = new(out.at("dead"))
		start(t, r)
		send(in, `"JMS_IBM_Report_COA":256`)
		later()
		expect(t, "dead letter", out.Messages("dead")[0].Properties.Get("JMS_IBM_Feedback"), message.IntValue(259))
		expect(t, "settled", in.Settled("q"), 1)
	})
}

func TestLoopsAcrossServerLists(t *testing.T) {
	for want, kind := range map[string]func(string) broker{"take back": queues, "share only some servers": topics} {
		list, one, far := kind("a:1 b:1"), kind("b:1"), kind("c:1")
		if _, err := build("n", route("r", list.at("q"), far.at("q")), route("s", far.at("q"), one.at("q"))); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if _, err := build("n", route("r", list.at("q"), far.at("q")), route("s", far.at("q"), kind("b:11").at("q"))); err != nil {
			t.Error(err)
		}
	}
}

func TestCheckFindsWhatCannotWork(t *testing.T) {
	in, out, alias := queues("in"), queues("out"), queues("out")
	for want, change := range map[string]func(r, other *bridge.Route){
		"its own dead letters": func(r, _ *bridge.Route) { r.Replies, r.DeadLetter = "answers", new(out.at("answers")) },
		"is also read as":      func(r, other *bridge.Route) { r.Replies, other.From = "answers", alias.at("answers") },
		"goes round for ever":  func(r, other *bridge.Route) { r.DeadLetter, other.To = &other.From, []bridge.Port{r.From} },
		"get the name c": func(r, _ *bridge.Route) {
			r.Edits.Rename = []bridge.Renaming{{From: "a", To: "c"}, {From: "b", To: "c"}}
		},
		"a is also set": func(r, _ *bridge.Route) {
			r.Edits = bridge.Edits{Set: []bridge.Assignment{{Name: "a"}}, Remove: []string{"a"}}
		},
		"cannot hold": func(r, _ *bridge.Route) {
			r.Edits.Set = []bridge.Assignment{{Name: "JMSPriority", Template: template("high")}}
		},
	} {
		r, other := route("r", in.at("q"), out.at("x")), route("other", in.at("q2"), out.at("y"))
		change(&r, &other)
		b, err := build("n", r, other)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(b.Warnings)
		}
		if !strings.Contains(got, want) {
			t.Errorf("got %s, want %q", got, want)
		}
	}
}

func TestRenameLosesNothing(t *testing.T) {
	bubble(t, "when names are swapped or repeat", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		r := route("r", in.at("q"), out.at("x"))
		r.Edits.Rename = []bridge.Renaming{{From: "a", To: "b"}, {From: "b", To: "a"}}
		start(t, r)
		in.publish("q", `{"properties":{"a":1,"b":2,"a":3}}`)
		expect(t, "target", out.lines("x"), `{"properties":{"b":1,"b":3,"a":2}}`)
	})
}
