package kafka_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/mapping/kafka"
	"github.com/crossmq/crossmq/message"
)

const now = 1_700_000_000_000

// written encodes m and has franz-go read the result.
func written(t *testing.T, e *kafka.Encoder, m message.Message) (timestamp int64, record kmsg.Record) {
	t.Helper()
	r, err := e.Encode(&m, now)
	if err != nil {
		t.Fatal(err)
	}
	wire := r.Append(make([]byte, 4)) // length, attributes and two deltas
	if err := record.ReadFrom(wire); err != nil || len(wire) != 4+r.Size() {
		t.Fatalf("%d bytes for a size of %d: %v", len(wire)-4, r.Size(), err)
	}
	return r.Timestamp, record
}

// read decodes a record that franz-go wrote.
func read(d *kafka.Decoder, timestamp int64, record kmsg.Record) (m message.Message) {
	d.Decode(&m, timestamp, record.AppendTo(nil)[4:])
	return m
}

func show(r kmsg.Record) string {
	text := func(b []byte) string {
		if b == nil {
			return "null"
		}
		return fmt.Sprintf("%q", b)
	}
	shown := text(r.Key) + " " + text(r.Value)
	for _, h := range r.Headers {
		shown += " " + h.Key + "=" + text(h.Value)
	}
	return shown
}

func headers(pairs ...string) (r kmsg.Record) {
	for i := 0; i < len(pairs); i += 2 {
		r.Headers = append(r.Headers, kmsg.Header{Key: pairs[i], Value: []byte(pairs[i+1])})
	}
	return r
}

func TestEveryMessageCrosses(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	known := []string{"JMSXGroupSeq", "JMS_IBM_Last_Msg_In_Group", "JMS_IBM_MQMD_MsgId", "JMS_IBM_MQMD_CorrelId", "JMS_IBM_MQMD_GroupId", "JMSTimestamp"}
	var e kafka.Encoder
	var d kafka.Decoder
	for range 10_000 {
		m := messagetest.Random(r)
		for range r.IntN(3) {
			m.Properties = append(m.Properties, message.Field{Name: known[r.IntN(len(known))], Value: messagetest.Value(r, 0)})
		}
		e.Reset()
		timestamp, record := written(t, &e, m)
		got := read(&d, timestamp, record)
		if !m.Headers.Get(message.SentTime).Present() {
			m.Headers = m.Headers.With(message.SentTime, message.LongValue(now))
		}
		if got, want := messagetest.Canonical(&got), messagetest.Canonical(&m); got != want {
			t.Fatalf("through %s\n got %s\nwant %s", show(record), got, want)
		}
		if again, same := written(t, &e, got); again != timestamp || show(same) != show(record) {
			t.Fatalf("a second hop changed %s to %s", show(record), show(same))
		}
	}
}

func TestWrittenForms(t *testing.T) {
	for _, c := range []struct {
		encoder  kafka.Encoder
		in, want string
	}{
		{in: `{"properties":{"region":"north"},"bytes":"00ff10"}`, want: `null "\x00\xff\x10" region="north"`},
		{in: `{"key":"acct-1","bytes":""}`, want: `"acct-1" ""`},
		{in: `{"key":"acct-2"}`, want: `"acct-2" null`},
		{kafka.Encoder{EmptyDeletes: true}, `{"key":"acct-1","text":""}`, `"acct-1" null`},
		{in: `{"properties":{"line":{"int":4},"note":null},"text":"a"}`, want: `null "a" line="4" note=null cmq="1;@body=text;line=int"`},
		{in: `{"headers":{"JMSCorrelationID":"REQ-7","JMSPriority":7}}`, want: `null null JMSCorrelationID="REQ-7" JMSPriority="7"`},
		{
			in:   `{"properties":{"JMS_IBM_MQMD_CorrelId":{"bytes":"0102fe00"},"JMS_IBM_MQMD_GroupId":{"bytes":"0102fe"},"JMS_IBM_MQMD_MsgFlags":{"int":0}}}`,
			want: `null null JMS_IBM_MQMD_CorrelId="ID:0102fe00" JMS_IBM_MQMD_GroupId="AQL+" JMS_IBM_MQMD_MsgFlags="0"`,
		},
	} {
		if _, record := written(t, &c.encoder, messagetest.Parse(c.in)); show(record) != c.want {
			t.Errorf("%s\n got %s\nwant %s", c.in, show(record), c.want)
		}
	}
}

func TestOnlyARecentTimeIsTheRecords(t *testing.T) {
	const hour = 3_600_000
	for sent, native := range map[int64]bool{now - 23*hour: true, now + 1000: true, now - 25*hour: false, now + hour: false, 0: false, -1: false} {
		timestamp, record := written(t, &kafka.Encoder{}, messagetest.Parse(fmt.Sprintf(`{"headers":{"JMSTimestamp":%d}}`, sent)))
		want := fmt.Sprintf(`%d null null JMSTimestamp="%d"`, now, sent)
		if native {
			want = fmt.Sprint(sent, " null null")
		}
		if got := fmt.Sprint(timestamp, " ", show(record)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestReadForms(t *testing.T) {
	keyed := headers("channel", "web", "JMSCorrelationID", "other")
	keyed.Key = []byte("ord-5")
	for _, c := range []struct {
		in   kmsg.Record
		want string
	}{
		{keyed, `{"headers":{"JMSCorrelationID":"other"},"properties":{"channel":"web"},"key":"ord-5"}`},
		{headers("raw", "\xff", "JMSPriority", "high"), `{"properties":{"raw":{"bytes":"ff"},"JMSPriority":"high"}}`},
		{
			headers("JMSXDeliveryCount", "1", "JMS_IBM_Format", "MQSTR   ", "JMS_IBM_Last_Msg_In_Group", "1", "JMS_IBM_Report_COA", "256",
				"JMS_IBM_MsgType", "eight", "JMS_IBM_MQMD_Priority", "7", "JMS_IBM_MQMD_MsgId", "ID:414d51", "JMS_IBM_MQMD_MsgId", "414D",
				"JMS_IBM_MQMD_CorrelId", "ab", "JMS_IBM_MQMD_AccountingToken", "AQL+"),
			`{"properties":{"JMSXDeliveryCount":{"int":1},"JMS_IBM_Format":"MQSTR   ","JMS_IBM_Last_Msg_In_Group":true,"JMS_IBM_Report_COA":{"int":256},` +
				`"JMS_IBM_MsgType":"eight","JMS_IBM_MQMD_Priority":{"int":7},"JMS_IBM_MQMD_MsgId":{"bytes":"414d51"},"JMS_IBM_MQMD_MsgId":{"bytes":"414d"},` +
				`"JMS_IBM_MQMD_CorrelId":{"bytes":"6162"},"JMS_IBM_MQMD_AccountingToken":{"bytes":"0102fe"}}}`,
		},
	} {
		m := read(&kafka.Decoder{}, kafka.NoTimestamp, c.in)
		if got := messagetest.Canonical(&m); got != c.want || m.Original.Data == nil {
			t.Errorf("%s\n got %s\nwant %s", show(c.in), got, c.want)
		}
	}
}

func TestMalformedRecordIsAFault(t *testing.T) {
	for content, want := range map[string]string{
		"\x7f":                 "key at byte 0",
		"\x01\x10a":            "value at byte 1",
		"\x01\x01\x01":         "header count at byte 2",
		"\x01\x01\x02\x01\x01": "header 1 at byte 3",
		"\x01\x01\x00?":        "goes on at byte 3",
		string(binary.AppendVarint([]byte{1, 1}, 1<<40)):                                 "the limit is 65535",
		string(binary.AppendVarint([]byte{1, 1}, 65536)) + strings.Repeat("\x00", 2<<16): "has 65536 headers",
	} {
		var m message.Message
		new(kafka.Decoder).Decode(&m, 0, []byte(content))
		if m.Fault == nil || !strings.Contains(m.Fault.Text, want) || string(m.Body.Data) != content {
			t.Errorf("got %v, want %q", m.Fault, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	seed := headers("JMSTimestamp", "5", "JMSXGroupSeq", "1", "a", "[1]", "cmq", "1;@body=text;a=list")
	f.Add(int64(7), seed.AppendTo(nil)[4:])
	f.Fuzz(func(t *testing.T, timestamp int64, content []byte) {
		var m message.Message
		if new(kafka.Decoder).Decode(&m, timestamp, content); m.Fault != nil {
			if !bytes.Equal(m.Body.Data, content) {
				t.Fatal("the bytes were lost")
			}
			return
		}
		r, err := new(kafka.Encoder).Encode(&m, now)
		var again message.Message
		new(kafka.Decoder).Decode(&again, r.Timestamp, r.Append(nil))
		if err != nil || r.Timestamp != timestamp || messagetest.Canonical(&again) != messagetest.Canonical(&m) {
			t.Fatalf("%s became %s, %v", m.AppendJSON(nil), again.AppendJSON(nil), err)
		}
	})
}
