package mq_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// addProviders puts provider properties anywhere in the message, some with values that their fields cannot take.
func addProviders(r *rand.Rand, m *message.Message) {
	for range r.IntN(4) {
		name := pick(r, "JMSXUserID", "JMSXAppID", "JMSXGroupID", "JMSXGroupSeq", "JMSXDeliveryCount", "JMS_IBM_Last_Msg_In_Group",
			"JMS_IBM_MsgType", "JMS_IBM_Report_COA", "JMS_IBM_Format", "JMS_IBM_PutApplType", "JMS_IBM_PutDate", "JMS_IBM_RMCorrelator",
			"JMS_IBM_MQMD_MsgId", "JMS_IBM_MQMD_CorrelId", "JMS_IBM_MQMD_Priority", "JMS_IBM_MQMD_Persistence", "JMS_IBM_MQMD_ReplyToQ",
			"JMS_IBM_MQMD_ReplyToQMgr", "JMS_IBM_MQMD_Version", "JMS_IBM_MQMD_CodedCharSetId", "JMS_IBM_MQMD_MsgFlags",
			"JMS_IBM_MQMD_ApplOriginData", "JMS_IBM_Header_1", "JMS_IBM_Folder_1", "JMS_IBM_ExceptionReason", "JMS_IBM_Required")
		v := pick(r, messagetest.Value(r, 1), message.IntValue(pick[int32](r, 1, 2, 256, 500)), message.StringValue(pick(r, "1", "20310102", "a-rather-long-name")))
		if !strings.Contains(v.Str(), "<") {
			m.Properties = slices.Insert(m.Properties, r.IntN(len(m.Properties)+1), message.Field{Name: name, Value: v})
		}
	}
}

func TestEveryMessageSurvives(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	for i := range 5000 {
		m := messagetest.Random(r)
		addProviders(r, &m)
		if r.IntN(4) == 0 {
			m.Headers = m.Headers.With(message.Expiration, message.LongValue(pick(r, 0, -1, 1, now.UnixMilli()+1250, 1<<63-1)))
		}
		if m.Body.Kind != message.TextBody && r.IntN(4) == 0 {
			m.Body.CCSID, m.Body.Encoding = pick[int32](r, 0, 1208, 930), pick[int32](r, 0, 273, 546)
		}
		o := pick(r, withMD, withMD, withoutMD, mq.Options{HeaderByteOrder: mq.LittleEndian, HeaderCCSID: 819})
		data, err := mq.Append([]byte("kept"), &m, o, now)
		if err != nil {
			t.Fatalf("%d: %s: %v", i, messagetest.Canonical(&m), err)
		}
		back, err := mq.Decode(data[4:], o, now.Add(time.Second))
		if got, want := messagetest.Canonical(&back), messagetest.Canonical(&m); got != want || err != nil {
			t.Fatalf("%d, %+v: %v\ngot  %s\nwant %s\n%q", i, o, err, got, want, data)
		}
	}
}

func randomMD(r *rand.Rand) func(md *rfh2.MD) {
	return func(md *rfh2.MD) {
		number := func(usual int32) int32 { return pick(r, usual, usual, 0, 1, 2, 24, -1, 200, r.Int32()) }
		binary := func() [24]byte { return pick(r, id(""), id("\x01\x02\xfe"), id("AMQ QM1 0123456789abcdef")) }
		name := func() string { return pick(r, "", "", "QM1", "a b", "\xe9") }
		*md = rfh2.MD{
			Version: pick[int32](r, 1, 2), Report: number(0), MsgType: number(8), Expiry: pick[int32](r, -1, 1, 600, 999999999), Feedback: number(0),
			Next: md.Next, Priority: number(4), Persistence: number(1), MsgID: binary(), CorrelID: binary(), BackoutCount: number(0),
			ReplyToQ: name(), ReplyToQMgr: name(), UserIdentifier: name(), AccountingToken: [32]byte{byte(r.IntN(2))},
			ApplIdentityData: pick(r, name(), "\x00\x01\x00"), PutApplType: number(0), PutApplName: name(),
			PutDate: pick(r, "", "20310102", "junk"), PutTime: pick(r, "", "03040506"), ApplOriginData: name(),
			Extension: rfh2.Extension{GroupID: binary(), MsgSeqNumber: number(1), Offset: number(0), MsgFlags: number(0), OriginalLength: number(-1)},
		}
	}
}

// flattened returns the message as a protocol with only text in its headers would bring it back, had it no hint.
func flattened(m *message.Message) *message.Message {
	flat := m.Edit()
	flat.Properties = slices.Clone(m.Properties)
	for i, f := range flat.Properties {
		if f.Value.Type() != message.Bytes {
			flat.Properties[i].Value = message.StringValue(f.Value.Text())
		}
	}
	if b := m.Body; b.Kind == message.TextBody && !b.IsUTF8() {
		text, _, _ := codec.Convert(nil, b.Data, codec.Charset{CCSID: int(b.CCSID), Encoding: int(b.Encoding)}, codec.Charset{CCSID: 1208}, codec.Options{})
		flat.Body = message.Text(string(text))
	}
	return &flat
}

func TestEveryDescriptorSurvives(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 8))
	for i := range 2000 {
		form := pick(r, utf8Text, zOSText, named(zOSText, ""), named(utf8Text, "MQADMIN"), rfh2.Form{Encoding: 546, CCSID: 1200, Format: "MQSTR"})
		data := described(form, "\x4a\x5a", randomMD(r))
		if r.IntN(2) == 0 {
			own := pick(r, java, zOS, rfh2.Form{Encoding: 546, CCSID: 819, Format: rfh2.FormatRFH2})
			folder := pick(r, "<usr><k>v</k></usr>", "<jms><Rto>queue://QM7/R</Rto><Cid>text</Cid><Dlv>1</Dlv><Gid>g1</Gid><Tms>5</Tms></jms>")
			data = described(own, header(own, form, folder)+"\x4a\x5a", randomMD(r))
		}
		o := mq.Options{MQMDProperties: r.IntN(4) == 0}
		m, want := read(data, o), split(data)
		if same := must(mq.Append(nil, m, o, now)); !bytes.Equal(same, data) {
			t.Fatalf("%d: an untouched message changed", i)
		}
		for _, m := range []*message.Message{m, flattened(m)} {
			if got := split(rewritten(m, o)); got.md != want.md || got.form != want.form || got.body != want.body {
				t.Fatalf("%d: %s\ngot  %+v %v %x\nwant %+v %v", i, messagetest.Canonical(m), got.md, got.form, got.body, want.md, want.form)
			}
		}
		if again := read(rewritten(m, o), o); messagetest.Canonical(again) != messagetest.Canonical(m) {
			t.Fatalf("%d:\ngot  %s\nwant %s", i, messagetest.Canonical(again), messagetest.Canonical(m))
		}
	}
}

// FuzzDecode checks that whatever decodes can be written again with the same body, or is refused with a reason.
func FuzzDecode(f *testing.F) {
	r := rand.New(rand.NewPCG(9, 10))
	for range 20 {
		m := messagetest.Random(r)
		addProviders(r, &m)
		f.Add(must(mq.Append(nil, &m, withMD, now)), true)
		f.Add(must(mq.Append(nil, &m, withoutMD, now)), false)
	}
	f.Add(longChain(), true)
	f.Fuzz(func(t *testing.T, data []byte, hasMD bool) {
		o := withoutMD
		if hasMD {
			o = withMD
		}
		m, err := mq.Decode(data, o, now)
		if err == nil {
			m = m.Edit()
			data, err = mq.Append(nil, &m, o, now)
		}
		if err != nil {
			if f, ok := err.(*message.Fault); !ok || f.Reason == 0 { //nolint:errorlint // it must not be wrapped
				t.Fatalf("%#v", err)
			}
			return
		}
		back, err := mq.Decode(data, o, now)
		if err != nil || !bytes.Equal(back.Body.Data, m.Body.Data) || !back.Body.Value.Equal(m.Body.Value) {
			t.Fatalf("%v\ngot  %s\nwant %s", err, messagetest.Canonical(&back), messagetest.Canonical(&m))
		}
	})
}

func BenchmarkMapping(b *testing.B) {
	plain := messagetest.Parse(`{"headers":{"JMSMessageID":"ID:7f3a:1:1:1-9","JMSDestination":"queue:///ORDERS.IN","JMSDeliveryMode":2,
		"JMSPriority":4,"JMSTimestamp":1925000000000},"properties":{"region":"north","line":{"int":4},"amount":12.5,"urgent":true,
		"account":1234567890,"channel":"web","tenant":"t9","trace":"4bf92f3577b34da6"},"text":"` + strings.Repeat("x", 1024) + `"}`)
	for name, m := range map[string]message.Message{"jms": plain, "queue-manager": read(fromQueueManager(), withMD).Edit()} {
		data := must(mq.Append(nil, &m, withMD, now))
		b.Run(name+"/append", func(b *testing.B) {
			b.ReportAllocs()
			var out []byte
			for b.Loop() {
				out = must(mq.Append(out[:0], &m, withMD, now))
			}
		})
		b.Run(name+"/decode", func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				must(mq.Decode(data, withMD, now))
			}
		})
	}
}
