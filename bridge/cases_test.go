package bridge_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"testing"
	"time"

	"github.com/crossmq/crossmq/adapters/envelope"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
)

func TestTimeHeldCountsInsideAnEnvelope(t *testing.T) {
	bubble(t, "of 10 s, 6 are left after 4, and none after 11", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		options := mq.Defaults()
		options.Envelope = "mq"
		out.peer.Envelope, out.peer.ReconnectInterval = envelope.MQ{Options: options}, 50*time.Millisecond
		out.SetDown(true)
		b := start(t, route("r", in.at("q"), out.at("x")))
		for _, held := range []time.Duration{7 * time.Second, 4 * time.Second} {
			in.publish("q", fmt.Sprintf(`{"headers":{"JMSExpiration":%d}}`, time.Now().Add(10*time.Second).UnixMilli()))
			time.Sleep(held)
		}
		out.SetDown(false)
		later()
		const expiryAt = 16 // in the MQMD, in tenths of a second
		expect(t, "sent", len(out.Messages("x")), 1)
		expect(t, "left", binary.BigEndian.Uint32(out.Messages("x")[0].Body.Data[expiryAt:]), 60)
		expect(t, "expired", b.Stats("r").Expired, 1)
	})
}

func TestARetainedMessageIsClearedThroughAHeaderlessEnvelope(t *testing.T) {
	bubble(t, "though the broker shows no flag on live messages", func(t *testing.T) {
		in, old, out := topics("in"), newBroker("old", bridge.Traits{Protocol: "mqtt", Topic: true, Headerless: true}), topics("out")
		old.peer.Envelope = envelope.MQ{}
		start(t, route("r", in.at("t"), old.at("t")), route("s", old.at("t"), out.at("t")))
		in.publish("t", `{"properties":{"JMS_MQTT_Retain":true},"bytes":""}`)
		expect(t, "payload", old.bodies("t"), "")
		expect(t, "retained", out.Messages("t")[0].Properties.Get(message.Retain).Bool(), true)
	})
}

func TestAnMQTTBrokerSeesTheExpiryOfAnEnvelope(t *testing.T) {
	bubble(t, "so that a retained one expires there", func(t *testing.T) {
		in, out := topics("in"), newBroker("out", bridge.Traits{Protocol: "mqtt", Topic: true})
		out.peer.Envelope = envelope.MQ{}
		start(t, route("r", in.at("t"), out.at("t")))
		in.publish("t", `{"headers":{"JMSExpiration":946688400000},"properties":{"JMS_MQTT_Retain":true},"text":"1"}`)
		expect(t, "expiry", out.Messages("t")[0].Headers.Get(message.Expiration).Text(), "946688400000")
	})
}

func TestAChangedTimeToLiveLeavesStoredMessagesAlone(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		in, out, disk := queues("in"), queues("out"), newDisk()
		out.SetDown(true)
		r, began := route("r", in.at("q"), out.at("x")), time.Now()
		r.Store, r.TTL = bridge.Yes, time.Hour
		first := startWith(t, &disk, r)
		in.publish("q", fmt.Sprintf(`{"headers":{"JMSExpiration":%d}}`, began.Add(time.Minute).UnixMilli()))
		expect(t, "stop", first.stop(), nil)
		out.SetDown(false)
		r.TTL = time.Second
		startWith(t, &disk, r)
		expect(t, "expiry", out.Messages("x")[0].Headers.Get(message.Expiration), message.LongValue(began.Add(time.Hour).UnixMilli()))
	})
}

func TestStrictOrderGivesUpOnOneMessage(t *testing.T) {
	bubble(t, "after its retries", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		out.on("2", -1, false, full, nil)
		r, tries := route("r", in.at("q"), out.at("x")), 0
		r.Order, r.DeadLetter = bridge.Strict, new(in.at("dead"))
		r.RetryExit = func(_ context.Context, _ string, _ *message.Message, attempt int, _ string) (bool, time.Duration, error) {
			tries = attempt
			expect(t, "meanwhile", out.bodies("x"), "1")
			return attempt < 3, time.Second, nil
		}
		in.count("q", 3)
		start(t, r)
		later()
		expect(t, "all", fmt.Sprint(out.bodies("x"), ", ", in.bodies("dead"), ", ", in.Settled("q"), tries), "1 3, 2, 3 3")
	})
}

func TestAKeyFromAMissingCorrelationID(t *testing.T) {
	for text, want := range map[string]string{"${field:JMSCorrelationID}": "", "${field:JMSCorrelationID|none}": "none"} {
		bubble(t, text, func(t *testing.T) {
			in, out := queues("in"), queues("out")
			options := mq.Defaults()
			options.Envelope = "mq"
			in.peer.Envelope = envelope.MQ{Options: options}
			r := route("r", in.at("q"), out.at("x"))
			r.Edits.Set = []bridge.Assignment{{Name: bridge.KeyField, Template: template(text)}}
			zeros, err := mq.Append(nil, &message.Message{Body: message.Text("a")}, options, time.Now()) // CorrelId is 24 zero bytes
			expect(t, "error", err, nil)
			in.Publish("q", message.Message{Body: message.Binary(zeros)})
			start(t, r)
			key := out.Messages("x")[0].Key
			expect(t, "key", fmt.Sprint(string(key), key == nil), fmt.Sprint(want, want == ""))
		})
	}
}

func TestReportOptions(t *testing.T) {
	bubble(t, "the message id is passed, and PAN and NAN go through", func(t *testing.T) {
		in, out := queues("in"), queues("out")
		start(t, route("r", in.at("q"), out.at("x")))
		in.publish("q", `{"headers":{"JMSMessageID":"m","JMSReplyTo":"acks"},"properties":{"JMS_IBM_Report_COA":256,`+
			`"JMS_IBM_Report_Pass_Msg_ID":128,"JMS_IBM_Report_PAN":1,"JMS_IBM_Report_NAN":2}}`)
		expect(t, "reports", len(in.Messages("acks")), 1)
		expect(t, "id", in.Messages("acks")[0].Headers.Get(message.MessageID).Str(), "m")
		sent := out.Messages("x")[0].Properties
		expect(t, "passed on", sent.Get("JMS_IBM_Report_PAN").Text()+sent.Get("JMS_IBM_Report_NAN").Text(), "12")
	})
}

func TestForcedDeliveryMode(t *testing.T) {
	for mode, want := range map[bridge.DeliveryMode]string{bridge.AsSent: "12", bridge.ForcePersistent: "22", bridge.ForceNonPersistent: "11"} {
		bubble(t, string(mode), func(t *testing.T) {
			in, out := queues("in"), queues("out")
			r := route("r", in.at("q"), out.at("x"))
			r.DeliveryMode = mode
			start(t, r)
			in.publish("q", `{"headers":{"JMSDeliveryMode":1}}`, `{"headers":{"JMSDeliveryMode":2}}`)
			got := ""
			for _, m := range out.Messages("x") {
				got += m.Headers.Get(message.DeliveryMode).Text()
			}
			expect(t, "modes", got, want)
		})
	}
}

func TestPoliciesForAFailedMessage(t *testing.T) {
	for policy, want := range map[bridge.Policy]string{bridge.DeadLetter: ", €, 0", bridge.Discard: ", , 1", bridge.Log: ", , 1", bridge.Forward: "€, , 0"} {
		bubble(t, string(policy), func(t *testing.T) {
			in, out, disk := queues("in"), queues("out"), newDisk()
			r := route("r", in.at("q"), out.at("x"))
			r.Failed, r.Convert.CCSID = policy, 37
			b := startWith(t, &disk, r)
			in.publish("q", `{"text":"€"}`)
			expect(t, "all", fmt.Sprint(out.bodies("x"), ", ", disk.bodies("dead-letters"), ", ", b.Stats("r").Discarded), want)
		})
	}
}

func TestAFractionOfAMillisecondRoundsUp(t *testing.T) {
	expiry := time.UnixMilli(10_000)
	m := message.Message{Headers: message.Fields{{Name: message.Expiration, Value: message.LongValue(expiry.UnixMilli())}}}
	left, _ := m.Remaining(expiry.Add(-1500700*time.Microsecond).UnixMilli(), 1, 1<<32)
	expect(t, "milliseconds", left, 1501)
}
