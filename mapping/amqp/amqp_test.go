package amqp

import (
	"bytes"
	"encoding/hex"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	goamqp "github.com/Azure/go-amqp"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/mapping/carry"
	"github.com/crossmq/crossmq/message"
)

const now = 1_800_000_000_000

var profiles = map[string]Profile{
	"plain":     {},
	"jms names": {JMSNames: true},
	"narrow":    {NoAnnotations: true, NeedsTo: true, TakesID: func(id message.Value) bool { return id.Type() == message.Bytes }},
}

func encode(t testing.TB, p Profile, m message.Message) []byte {
	t.Helper()
	data, err := NewEncoder(p).Append(nil, &m, Hop{Address: "Q", Now: now})
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func decode(data []byte) (m message.Message) {
	new(Decoder).Decode(&m, data, now)
	return m
}

func marshal(t testing.TB, m *goamqp.Message) []byte {
	t.Helper()
	data, err := m.MarshalBinary()
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// seen returns what go-amqp makes of a message that we wrote.
func seen(t *testing.T, p Profile, m message.Message) *goamqp.Message {
	t.Helper()
	var theirs goamqp.Message
	if err := theirs.UnmarshalBinary(encode(t, p, m)); err != nil {
		t.Fatal(err)
	}
	return &theirs
}

func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

func same(t *testing.T, got, want message.Message) {
	t.Helper()
	if g, w := messagetest.Canonical(&got), messagetest.Canonical(&want); g != w || got.Fault != nil {
		t.Fatalf("fault %v\n got %s\nwant %s", got.Fault, g, w)
	}
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestEveryMessageSurvives(t *testing.T) {
	for name, p := range profiles {
		t.Run(name, func(t *testing.T) {
			r, e, d := rand.New(rand.NewPCG(1, 2)), NewEncoder(p), new(Decoder)
			for range 10000 {
				want := messagetest.Random(r)
				data, err := e.Append(nil, &want, Hop{Address: "Q", Now: now})
				if err != nil {
					t.Fatal(err)
				}
				if !want.Headers.Get(message.DeliveryMode).Present() {
					want.Headers = want.Headers.With(message.DeliveryMode, message.LongValue(message.Persistent))
				}
				if p.NeedsTo && want.Headers.Get(message.Destination).Str() == "" {
					want.Headers = want.Headers.With(message.Destination, message.StringValue("Q"))
				}
				var got message.Message
				d.Decode(&got, data, now)
				same(t, got, want)
				if again := encode(t, p, got); !bytes.Equal(again, data) {
					t.Fatalf("untouched message changed\n got %x\nwant %x", again, data)
				}
			}
		})
	}
}

func TestFieldsHaveTheirNativePlaces(t *testing.T) {
	native := &goamqp.Message{
		Header: &goamqp.MessageHeader{Durable: true, Priority: 7, TTL: 6 * time.Second, DeliveryCount: 2},
		Annotations: goamqp.Annotations{
			typeAnnotation: int8(5), destinationAnnotation: int8(1), replyAnnotation: int8(0),
			deliveryTimeAnnotation: int64(5), "x-death": []any{map[string]any{"count": int64(1)}},
		},
		Properties: &goamqp.MessageProperties{
			MessageID: uint64(9), CorrelationID: []byte{10, 11}, UserID: []byte("app"), To: new("prices"), ReplyTo: new("R"),
			Subject: new("quote"), ContentType: new("text/xml"),
			AbsoluteExpiryTime: new(time.UnixMilli(now + 6000)), CreationTime: new(time.UnixMilli(now)),
			GroupID: new("g1"), GroupSequence: new(uint32(3)), ReplyToGroupID: new("g2"),
		},
		ApplicationProperties: map[string]any{"line": int32(4)},
		Value:                 "hello",
		Footer:                goamqp.Annotations{"x-sum": []byte{1}},
	}
	ours := messagetest.Parse(`{"headers":{"JMSDeliveryMode":2,"JMSPriority":7,"JMSExpiration":1800000006000,"JMSDeliveryTime":5,
		"JMSMessageID":{"ulong":9},"JMSCorrelationID":{"bytes":"0a0b"},"JMSDestination":"topic://prices","JMSReplyTo":"queue:///R",
		"JMSType":"quote","content-type":"text/xml","JMSTimestamp":1800000000000},
		"properties":{"line":{"int":4},"JMS_AMQP_MA_x-death":null,"JMSXDeliveryCount":{"int":3},"JMSXUserID":"app",
		"JMSXGroupID":"g1","JMSXGroupSeq":{"int":3},"JMS_AMQP_REPLY_TO_GROUP_ID":"g2",
		"JMS_AMQP_FT_x-sum":{"bytes":"01"}},"text":"hello"}`)
	ours.Properties = ours.Properties.With("JMS_AMQP_MA_x-death",
		message.ListValue(message.MapValue(message.StringValue("count"), message.LongValue(1))))

	same(t, decode(marshal(t, native)), ours)
	got := seen(t, Profile{User: "app"}, ours)
	equal(t, []any{got.Header, got.Annotations, got.Properties, got.ApplicationProperties, got.Value, got.Footer},
		[]any{native.Header, native.Annotations, native.Properties, native.ApplicationProperties, native.Value, native.Footer})

	other := seen(t, Profile{User: "bridge"}, decode(marshal(t, native)))
	equal(t, []any{other.Properties.UserID, other.ApplicationProperties[message.UserID]}, []any{[]byte(nil), "app"})
}

func TestOnlyADataSectionHasAContentEncoding(t *testing.T) {
	for _, c := range []struct {
		profile Profile
		body    message.Body
		native  bool
	}{{Profile{}, message.Binary([]byte("x")), true}, {Profile{TextAsData: true}, message.Text("x"), true}, {Profile{}, message.Text("x"), false}} {
		m := message.Message{Properties: message.Fields{{Name: ContentEncoding, Value: message.StringValue("gzip")}}, Body: c.body}
		got, want := seen(t, c.profile, m), []any{(*goamqp.MessageProperties)(nil), "gzip"}
		if c.native {
			want = []any{&goamqp.MessageProperties{ContentEncoding: new("gzip")}, nil}
		}
		equal(t, []any{got.Properties, got.ApplicationProperties[ContentEncoding]}, want)
		equal(t, decode(encode(t, c.profile, m)).Properties.Get(ContentEncoding).Str(), "gzip")
	}
}

func TestBodies(t *testing.T) {
	const textPlain = "0053 73 c0 13 07 404040404040 a3 0a 746578742f706c61696e"
	for _, c := range []struct{ name, sections, want string }{
		{"value section", "0053 77 a1 05 68656c6c6f", `"text":"hello"`},
		{"two data sections", "0053 75 a0 02 6162 0053 75 a0 02 6364", `"bytes":"61626364"`},
		{"two sequences", "0053 76 c0 03 01 5501 0053 76 c0 03 01 5502", `"stream":[1,2]`},
		{"symbolic descriptor", "00 a3 10 616d71703a646174613a62696e617279 a0 01 ff", `"bytes":"ff"`},
		{"binary value", "0053 77 a0 01 ff", `"properties":{"JMS_AMQP_BODY":"value"},"bytes":"ff"`},
		{"list value", "0053 77 45", `"properties":{"JMS_AMQP_BODY":"value"},"stream":[]`},
		{"char", "0053 77 73 000020ac", `"object":{"value":{"char":"€"}}`},
		{"string that is not UTF-8", "0053 77 a1 01 ff", `"bytes":"ff"`},
		{"textual data", textPlain + "0053 75 a0 01 61", `"properties":{"JMS_AMQP_BODY":"data"},"text":"a"`},
		{"textual data that is not UTF-8", textPlain + "0053 75 a0 01 ff", `"bytes":"ff"`},
	} {
		t.Run(c.name, func(t *testing.T) {
			got, want := decode(unhex(c.sections)), messagetest.Parse("{"+c.want+"}")
			again := decode(encode(t, Profile{}, got.Edit()))
			want.Headers = got.Headers
			same(t, got, want)
			same(t, again, want)
		})
	}
}

func TestNoBodyStaysApartFromEmptyAndNull(t *testing.T) {
	for _, p := range profiles {
		for _, body := range []message.Body{{}, {Kind: message.TextBody}, message.Text(""), message.Binary([]byte{})} {
			got := decode(encode(t, p, message.Message{Key: []byte("acct-2"), Body: body}))
			if got.Body.Kind != body.Kind || (got.Body.Data == nil) != (body.Data == nil) || string(got.Key) != "acct-2" {
				t.Errorf("%+v came back as %+v", body, got.Body)
			}
		}
	}
}

func TestTextInAnotherCharacterSetIsBytesToJMS(t *testing.T) {
	m := message.Message{Body: message.Body{Kind: message.TextBody, CCSID: 500, Data: unhex("4ad6d25a4f")}}
	theirs := seen(t, Profile{}, m)
	equal(t, []any{theirs.Annotations[typeAnnotation], theirs.GetData()}, []any{int8(3), m.Body.Data})
	equal(t, decode(encode(t, Profile{}, m)).Body.CCSID, int32(500))
}

func TestTextAsData(t *testing.T) {
	arrived := decode(marshal(t, &goamqp.Message{Value: "hi"}))
	equal(t, seen(t, Profile{TextAsData: true}, arrived).GetData(), []byte("hi"))
}

func TestTimeToLive(t *testing.T) {
	const day = 24 * time.Hour
	arrived := decode(marshal(t, &goamqp.Message{Header: &goamqp.MessageHeader{TTL: 10 * time.Second}, Value: "x"}))
	for _, m := range []message.Message{arrived, arrived.Edit()} {
		data, _ := NewEncoder(Profile{}).Append(nil, &m, Hop{Address: "Q", Now: now + 4000})
		var theirs goamqp.Message
		if err := theirs.UnmarshalBinary(data); err != nil || theirs.Header.TTL != 6*time.Second {
			t.Errorf("held for 4 of 10 s: %+v, %v", theirs.Header, err)
		}
	}
	long := message.Message{Headers: message.Fields{{Name: message.Expiration, Value: message.LongValue(now + (60 * day).Milliseconds())}}}
	equal(t, seen(t, Profile{}, long).Header.TTL, math.MaxUint32*time.Millisecond)
	unlimited := decode(marshal(t, &goamqp.Message{Header: &goamqp.MessageHeader{TTL: math.MaxUint32 * time.Millisecond}, Value: "x"}))
	equal(t, unlimited.Headers.Get(message.Expiration).Present(), false)
}

func TestUntouchedMessageKeepsItsBareBytes(t *testing.T) {
	bare := unhex("0053 74 c1 0d 02 a1 01 6e 81 0000000000000001 0053 75 a0 01 61 0053 75 a0 01 62")
	hop := marshal(t, &goamqp.Message{
		Header:              &goamqp.MessageHeader{Priority: 4, FirstAcquirer: true},
		DeliveryAnnotations: goamqp.Annotations{"x-hop": "1"},
		Annotations:         goamqp.Annotations{exchangeAnnotation: "", routingKeyAnnotation: "Q"},
	})
	equal(t, encode(t, Profile{}, decode(append(hop, bare...))), append(unhex("0053 70 c0 02 01 42"), bare...))
}

func TestRefusedAnnotationsTravelAsProperties(t *testing.T) {
	arrived := decode(marshal(t, &goamqp.Message{Annotations: goamqp.Annotations{"x-cc": []any{"other"}}, Value: "x"}))
	p := Profile{Reserved: []string{"x-cc"}}
	equal(t, seen(t, p, arrived).Annotations, goamqp.Annotations{typeAnnotation: int8(5)})
	same(t, decode(encode(t, p, arrived)), arrived)
}

// These are the sections that Qpid JMS writes for its five kinds of message.
func TestJMSMessagesComeBackFromFlatHeaders(t *testing.T) {
	flat := carry.Carrier{Holds: func(v message.Value) bool { return v.Type() == message.String }, Repeats: true, Binary: true, NamesHeaders: true}
	for jmsType, sent := range map[int8]*goamqp.Message{
		1: {Data: [][]byte{{0xac, 0xed, 0, 5, 0x70}}, Properties: &goamqp.MessageProperties{ContentType: new(javaObject)}},
		2: {Value: map[string]any{"n": int16(1), "b": []byte{1}}, Properties: &goamqp.MessageProperties{}},
		3: {Data: [][]byte{{0, 0xff}}, Properties: &goamqp.MessageProperties{ContentType: new("application/octet-stream")}},
		4: {Sequence: [][]any{{true, float32(1.5), "x"}}, Properties: &goamqp.MessageProperties{}},
		5: {Value: "é", Properties: &goamqp.MessageProperties{}},
	} {
		sent.Header = &goamqp.MessageHeader{Durable: true, Priority: 4}
		sent.Annotations = goamqp.Annotations{typeAnnotation: jmsType, destinationAnnotation: int8(0), replyAnnotation: int8(2)}
		sent.Properties.MessageID, sent.Properties.To, sent.Properties.ReplyTo = "ID:a:1:1:1-1", new("Q"), new("tmp-1")
		sent.ApplicationProperties = map[string]any{"line": int32(4), "rate": 0.5, "ok": true, "note": nil, "b": int8(-1)}
		m, packer := decode(marshal(t, sent)), carry.Packer{Carrier: flat}
		packer.Reset()
		for _, f := range m.Headers {
			packer.Header(f)
		}
		for _, f := range m.Properties {
			packer.Property(f)
		}
		payload := packer.Payload(m.Body, message.BytesBody)
		headers, err := packer.Fields()
		equal(t, err, nil)
		var back message.Message
		back.Body = flat.Unpack(&back, headers).Body(payload, message.BytesBody)
		if diff := cmp.Diff(sent, seen(t, Profile{}, back), cmpopts.IgnoreUnexported(goamqp.Message{})); diff != "" {
			t.Errorf("type %d: %s", jmsType, diff)
		}
	}
}

func TestJMSNames(t *testing.T) {
	m := messagetest.Parse(`{"headers":{"JMSDeliveryMode":2},"properties":{"x-req-id":"a","x_req_id":"b","9lives":"c"}}`)
	properties := seen(t, Profile{JMSNames: true}, m).ApplicationProperties
	delete(properties, "cmq")
	equal(t, properties, map[string]any{"x_req_id_2": "a", "x_req_id": "b", "_9lives": "c"})
}

func TestMalformedMessagesNameThePlace(t *testing.T) {
	for sections, want := range map[string]string{
		"0053 75 b0 7fffffff 00":          "data: offset 8: 2147483647 bytes are needed",
		"0053 77 40 0053 77 40":           "amqp-value: offset 7: the message already has",
		"0053 75 a1 00":                   "data: offset 5: the section holds a string",
		"0053 74 c1 03 02 41 41":          "application-properties: offset 7: a key is a boolean",
		"0053 73 c0 02 01 41 0053 77 40":  "message-id cannot be a boolean",
		"0053 77 f0 00000005 7fffffff 40": "more values than",
		"0053 10 45":                      "no message section",
		"68656c6c6f":                      "offset 0: a descriptor is expected",
	} {
		m := decode(unhex(sections))
		if m.Fault == nil || !strings.Contains(m.Fault.Text, want) || !bytes.Equal(m.Body.Data, unhex(sections)) {
			t.Errorf("%s: fault %v, want %q", sections, m.Fault, want)
		}
	}
}

func TestUnencodableBodyIsAFault(t *testing.T) {
	m := message.Message{Body: message.Body{Kind: message.StreamBody, Value: message.ListValue(message.StringValue("\xff"))}}
	if _, err := NewEncoder(Profile{}).Append(nil, &m, Hop{Address: "Q", Now: now}); err == nil || message.AsFault(err, 0).Reason != message.ReasonFormat {
		t.Errorf("got %v", err)
	}
}

// Whatever decodes must be sent on as a message that decodes, touched or not.
func TestAKeyTakesThePlaceThatTheBrokerLooksAt(t *testing.T) {
	const key = "01000000000000000000000000000000"
	for _, fields := range []string{`"JMSMessageID":{"ulong":7},`, ``} {
		want := messagetest.Parse(`{"headers":{` + fields + `"JMSDeliveryMode":2},"properties":{"dup":"own"},"text":"x"}`)
		for _, p := range []Profile{{KeyIsID: true}, {KeyProperty: "dup"}} {
			data, err := NewEncoder(p).Append(nil, &want, Hop{Key: [16]byte{1}})
			var seen goamqp.Message
			if err != nil || seen.UnmarshalBinary(data) != nil {
				t.Fatal(err)
			}
			if p.KeyIsID && seen.Properties.MessageID != key || !p.KeyIsID && seen.ApplicationProperties["dup"] != key {
				t.Errorf("%+v: the key is missing from %+v", p, seen)
			}
			if got := decode(data); messagetest.Canonical(&got) != messagetest.Canonical(&want) || got.Original.Data != nil {
				t.Errorf("%+v: got %s", p, messagetest.Canonical(&got))
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 50 {
		f.Add(encode(f, Profile{}, messagetest.Random(r)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m := decode(data)
		if m.Fault != nil {
			return
		}
		for _, m := range []message.Message{m, m.Edit()} {
			if again, err := NewEncoder(Profile{}).Append(nil, &m, Hop{Address: "Q", Now: now}); err == nil && decode(again).Fault != nil {
				t.Fatal(decode(again).Fault)
			}
		}
	})
}

func typical() message.Message {
	m := message.Message{Body: message.Binary(make([]byte, 1024))}
	for _, name := range strings.Fields("h0 h1 h2 h3 h4 h5 h6 h7") {
		m.Properties = append(m.Properties, message.Field{Name: name, Value: message.StringValue("0123456789abcdef")})
	}
	return m
}

func BenchmarkEncode(b *testing.B) {
	m, e := typical(), NewEncoder(Profile{})
	var data []byte
	for b.Loop() {
		data, _ = e.Append(data[:0], &m, Hop{Address: "Q", Now: now})
	}
}

func BenchmarkDecode(b *testing.B) {
	data := encode(b, Profile{}, typical())
	var d Decoder
	var m message.Message
	for b.Loop() {
		d.Decode(&m, data, now)
	}
}
