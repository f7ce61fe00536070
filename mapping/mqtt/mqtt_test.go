package mqtt_test

import (
	"bytes"
	"encoding/hex"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/google/go-cmp/cmp"

	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/mapping/mqtt"
	"github.com/crossmq/crossmq/message"
)

const now = 1_700_000_000_000

func encode(t testing.TB, m *message.Message, at int64) (content []byte, retain bool) {
	t.Helper()
	c, err := new(mqtt.Encoder).Encode(m, at)
	if err != nil {
		t.Fatal(err)
	}
	return slices.Concat(c.Properties, c.Payload), c.Retain
}

// pahoReads returns the properties and the payload as paho sees them.
func pahoReads(t testing.TB, content []byte) (packets.Properties, string) {
	t.Helper()
	var p packets.Properties
	b := bytes.NewBuffer(content)
	if err := p.Unpack(b, packets.PUBLISH); err != nil {
		t.Fatal(err)
	}
	return p, b.String()
}

func pahoWrites(t testing.TB, p packets.Properties, payload string) []byte {
	t.Helper()
	buffers, err := (&packets.Publish{Properties: &p, Payload: []byte(payload)}).Buffers()
	if err != nil {
		t.Fatal(err)
	}
	return slices.Concat(buffers...)[2:] // after the empty topic
}

func users(pairs ...string) (list []packets.User) {
	for pair := range slices.Chunk(pairs, 2) {
		list = append(list, packets.User{Key: pair[0], Value: pair[1]})
	}
	return list
}

func same(t testing.TB, got, want message.Message) {
	t.Helper()
	if g, w := messagetest.Canonical(&got), messagetest.Canonical(&want); g != w || got.Fault != nil {
		t.Fatalf("got  %s (fault %v)\nwant %s", g, got.Fault, w)
	}
}

func TestNativePlaces(t *testing.T) {
	type P = packets.Properties
	text := new(byte(1))
	for _, c := range []struct {
		json    string
		want    P
		payload string
	}{
		{`{"bytes":"00ff10","properties":{"region":"north"}}`, P{User: users("region", "north")}, "\x00\xff\x10"},
		{`{"text":"é"}`, P{PayloadFormat: text}, "é"},
		{`{"bytes":""}`, P{}, ""},
		{`{}`, P{User: users("cmq", "1;@body=none")}, ""},
		{`{"map":{"a":"b"}}`, P{PayloadFormat: text, User: users("cmq", "1;@body=map")}, `{"a":"b"}`},
		{`{"bytes":"","headers":{"content-type":"a/b","JMSReplyTo":"topic://r/1","JMSCorrelationID":"REQ-7"}}`,
			P{ContentType: "a/b", ResponseTopic: "r/1", CorrelationData: []byte("REQ-7")}, ""},
		{`{"bytes":"","headers":{"JMSCorrelationID":{"bytes":"0102fe"}}}`, P{CorrelationData: []byte{1, 2, 0xfe}}, ""},
		{`{"bytes":"","headers":{"JMSCorrelationID":{"bytes":"4142"}}}`,
			P{CorrelationData: []byte("AB"), User: users("cmq", "1;@correlation=bytes")}, ""},
		{`{"bytes":"","headers":{"JMSReplyTo":"queue://QM2/APP.REPLY"}}`,
			P{ResponseTopic: "APP.REPLY", User: users("cmq", "1;@reply=queue://QM2/APP.REPLY")}, ""},
		{`{"bytes":"","headers":{"JMSReplyTo":"topic://a/#"}}`, P{User: users("JMSReplyTo", "topic://a/#")}, ""},
		{`{"bytes":"","headers":{"JMSPriority":7},"key":"k","properties":{"line":{"int":4},"note":"a\nb"}}`,
			P{User: users("JMSPriority", "7", "JMS_CMQ_Key", "k", "line", "4", "note", "610a62", "cmq", "1;line=int;note=string/hex")}, ""},
		{`{"bytes":"","headers":{"JMSExpiration":1700000001250}}`, P{MessageExpiry: new(uint32(2)), User: users("JMSExpiration", "1700000001250")}, ""},
		{`{"bytes":"","headers":{"JMSExpiration":1700000000030}}`, P{MessageExpiry: new(uint32(1)), User: users("JMSExpiration", "1700000000030")}, ""},
		{`{"bytes":"","properties":{"JMS_MQTT_Retain":true}}`, P{}, ""},
	} {
		t.Run(c.json, func(t *testing.T) {
			m := messagetest.Parse(c.json)
			content, retain := encode(t, &m, now)
			got, payload := pahoReads(t, content)
			if diff := cmp.Diff(c.want, got); diff != "" || payload != c.payload {
				t.Errorf("payload %q, properties (-want +got):\n%s", payload, diff)
			}
			same(t, new(mqtt.Decoder).Decode(pahoWrites(t, c.want, c.payload), retain, now+500), m)
		})
	}
}

func TestEveryMessageSurvives(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	var encoder mqtt.Encoder
	var decoder mqtt.Decoder
	for range 20000 {
		m := messagetest.Random(r)
		if r.IntN(4) == 0 {
			m.Headers = m.Headers.With(message.Expiration, message.LongValue(r.Int64N(2)*(now+r.Int64N(1e13))))
		}
		if r.IntN(4) == 0 {
			m.Properties = m.Properties.With(message.Retain, message.BoolValue(r.IntN(2) == 0))
		}
		encoder.NoRetain = r.IntN(4) == 0
		c, err := encoder.Encode(&m, now)
		if err != nil {
			t.Fatal(err)
		}
		got := decoder.Decode(slices.Concat(c.Properties, c.Payload), c.Retain, now)
		same(t, got, m)
		if got.Original.Format != mqtt.Format {
			t.Fatalf("some broker would refuse %s", messagetest.Canonical(&m))
		}
	}
}

func TestForeignMessageLeavesAsItCame(t *testing.T) {
	sent := packets.Properties{
		PayloadFormat: new(byte(0)), MessageExpiry: new(uint32(10)), ContentType: "a/b", ResponseTopic: "r", CorrelationData: []byte{0},
		SubscriptionIdentifier: new(300), TopicAlias: new(uint16(2)),
		User: users("a", "1", "JMSPriority", "07", "a", "2", "cmq", "1;gone=int", "content-type", "c/d"),
	}
	m := new(mqtt.Decoder).Decode(pahoWrites(t, sent, "x"), true, now)
	content, retain := encode(t, &m, now+4000)
	sent.SubscriptionIdentifier, sent.TopicAlias, sent.MessageExpiry = nil, nil, new(uint32(6))
	got, payload := pahoReads(t, content)
	if diff := cmp.Diff(sent, got); diff != "" || payload != "x" || !retain {
		t.Errorf("payload %q, retain %v, properties (-want +got):\n%s", payload, retain, diff)
	}
}

func TestForeignMessages(t *testing.T) {
	type P = packets.Properties
	for name, c := range map[string]struct {
		properties    P
		payload, want string
		repeatable    bool
	}{
		"expiry":          {P{MessageExpiry: new(uint32(10))}, "", `{"headers":{"JMSExpiration":1700000010000},"bytes":""}`, true},
		"its last second": {P{MessageExpiry: new(uint32(0))}, "", `{"headers":{"JMSExpiration":1700000001000},"bytes":""}`, true},
		"stale notes": {P{ResponseTopic: "new", CorrelationData: []byte("x"), User: users("cmq", "1;@reply=queue:///OLD;@correlation=uuid;@body=map")},
			"y", `{"headers":{"JMSReplyTo":"topic://new","JMSCorrelationID":"x"},"bytes":"79"}`, true},
		"false text":        {P{PayloadFormat: new(byte(1))}, "\xff", `{"bytes":"ff"}`, false},
		"control character": {P{User: users("a", "\n")}, "", `{"properties":{"a":"\n"},"bytes":""}`, false},
	} {
		t.Run(name, func(t *testing.T) {
			m := new(mqtt.Decoder).Decode(pahoWrites(t, c.properties, c.payload), false, now)
			same(t, m, messagetest.Parse(c.want))
			if (m.Original.Data != nil) != c.repeatable {
				t.Errorf("original %q", m.Original.Data)
			}
		})
	}
}

func TestPayloadOnly(t *testing.T) {
	for json, want := range map[string]string{
		`{"text":"é","key":"k"}`: "é", `{"map":{"a":1}}`: `{"a":1}`, `{"stream":[1,"b"]}`: `[1,"b"]`, `{}`: "",
	} {
		m := messagetest.Parse(json)
		c, err := (&mqtt.Encoder{PayloadOnly: true}).Encode(&m, now)
		if err != nil || len(c.Properties) > 0 || string(c.Payload) != want {
			t.Errorf("%s: %+v, %v", json, c, err)
		}
	}
	got := (&mqtt.Decoder{PayloadOnly: true}).Decode([]byte("on"), true, now)
	same(t, got, messagetest.Parse(`{"properties":{"JMS_MQTT_Retain":true},"bytes":"6f6e"}`))
}

func TestMalformedContentIsAFault(t *testing.T) {
	for input, want := range map[string]string{
		"":                   "property length",
		"05 01":              "property length",
		"ffffffff7f":         "property length",
		"04 0101 0100":       "offset 2 of the properties: property 1 occurs twice",
		"02 1100":            "property 17 does not belong",
		"03 020000":          "property 2 runs past",
		"02 0b80":            "property 11 runs past",
		"04 26ffff61":        "property 38 runs past",
		"07 26000161 0001ff": "not UTF-8",
	} {
		content, _ := hex.DecodeString(strings.ReplaceAll(input, " ", ""))
		m := new(mqtt.Decoder).Decode(content, false, now)
		if m.Fault == nil || !strings.Contains(m.Fault.Text, want) || !bytes.Equal(m.Body.Data, content) {
			t.Errorf("%s: fault %v, body %x", input, m.Fault, m.Body.Data)
		}
	}
}

func TestLimits(t *testing.T) {
	for _, n := range []int{message.MaxFields, message.MaxFields + 1, 2 * message.MaxFields} {
		m := new(mqtt.Decoder).Decode(pahoWrites(t, packets.Properties{User: make([]packets.User, n)}, ""), false, now)
		if (m.Fault != nil) != (n > message.MaxFields) {
			t.Errorf("%d user properties: fault %v", n, m.Fault)
		}
	}
	for _, name := range []string{"long", message.CorrelationID, message.ContentType} {
		fields := message.Fields{{Name: name, Value: message.StringValue(strings.Repeat("x", mqtt.MaxString+1))}}
		m := message.Message{Headers: fields}
		if name == "long" {
			m = message.Message{Properties: fields}
		}
		if _, err := new(mqtt.Encoder).Encode(&m, now); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// FuzzDecode also checks that what was decoded can be written, edited or not, in a form that every broker takes.
func FuzzDecode(f *testing.F) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 30 {
		m := messagetest.Random(r)
		content, _ := encode(f, &m, now)
		f.Add(content)
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		m := new(mqtt.Decoder).Decode(content, false, now)
		for _, m := range []message.Message{m, m.Edit()} {
			c, err := new(mqtt.Encoder).Encode(&m, now)
			if err != nil {
				continue
			}
			if back := new(mqtt.Decoder).Decode(slices.Concat(c.Properties, c.Payload), c.Retain, now); back.Original.Data == nil {
				t.Fatalf("wrote %x: fault %v", c.Properties, back.Fault)
			}
		}
	})
}

func BenchmarkMapping(b *testing.B) {
	m := message.Message{Body: message.Text(strings.Repeat("x", 1024))}
	for i := range 8 {
		m.Properties = m.Properties.With("property"+strconv.Itoa(i), message.StringValue("value-"+strconv.Itoa(i)))
	}
	content, _ := encode(b, &m, now)
	b.Run("encode", func(b *testing.B) {
		b.ReportAllocs()
		var encoder mqtt.Encoder
		for b.Loop() {
			_, _ = encoder.Encode(&m, now)
		}
	})
	b.Run("decode", func(b *testing.B) {
		b.ReportAllocs()
		var decoder mqtt.Decoder
		for b.Loop() {
			decoder.Decode(content, false, now)
		}
	})
}
