package message_test

import (
	"bytes"
	"encoding/hex"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/message"
)

func binaryOf(t testing.TB, m *message.Message) []byte {
	t.Helper()
	b, err := m.AppendBinary(nil)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func fromHex(t testing.TB, s string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.Join(strings.Fields(s), ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func checkParsesAs(t *testing.T, b []byte, slab *message.Slab, want *message.Message) {
	t.Helper()
	got, err := message.ParseBinary(b, slab)
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(got.AppendJSON(nil), want.AppendJSON(nil)) || got.Address != want.Address || got.Partition != want.Partition ||
		(got.Key == nil) != (want.Key == nil) || (got.Body.Data == nil) != (want.Body.Data == nil) {
		t.Fatalf("got  %s\nwant %s", got.AppendJSON(nil), want.AppendJSON(nil))
	}
}

// Disk queues hold these bytes: every release must read them.
func TestBinaryGolden(t *testing.T) {
	golden := fromHex(t, `0801
		1211 0a0b4a4d535072696f72697479 1006 180e
		1a07 0a0161 1005 1801
		1a09 0a0161 1014 2202c3a9
		1a05 0a016e 1001
		1a0d 0a0176 1018 1804 2a04 1002 1802
		2200 2803 3025 389106 4200
		4a0d 1017 2a05 1014 22016b 2a02 1013
		520151 58ffffffffffffffffff01`)
	m := message.Message{
		Headers: message.Fields{{Name: message.Priority, Value: message.LongValue(7)}},
		Properties: message.Fields{
			{Name: "a", Value: message.IntValue(-1)},
			{Name: "a", Value: message.StringValue("é")},
			{Name: "n", Value: message.NullValue()},
			{Name: "v", Value: message.ArrayValue(message.Bool, message.BoolValue(true))},
		},
		Key: []byte{},
		Body: message.Body{
			Kind: message.MapBody, CCSID: 37, Encoding: 785, Data: []byte{},
			Value: message.MapValue(message.StringValue("k"), message.BytesValue(nil)),
		},
		Address: "Q", Partition: -1,
	}
	checkParsesAs(t, golden, nil, &m)
	if got := binaryOf(t, &m); !bytes.Equal(got, golden) {
		t.Errorf("got %x", got)
	}
}

func TestBinaryRoundTrip(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	var slab message.Slab
	var reused message.Message
	unknown := fromHex(t, "6001 6a026869 7501020304 790102030405060708 a2060100")
	for range 3000 {
		m := messagetest.Random(r)
		m.Address, m.Partition = strings.Repeat("q", r.IntN(3)), r.Int32N(3)
		long := message.StringValue(strings.Repeat("x", r.IntN(1<<r.IntN(16))))
		m.Properties = m.Properties.With("long", message.ListValue(long))
		b := binaryOf(t, &m)
		checkParsesAs(t, b, &slab, &m)
		checkParsesAs(t, append(b, unknown...), nil, &m)
		if err := reused.ReuseBinary(b); err != nil || !bytes.Equal(binaryOf(t, &reused), b) {
			t.Fatalf("reusing a message gave %s, %v", reused.AppendJSON(nil), err)
		}
	}
}

func TestBinaryRefusesDamage(t *testing.T) {
	for input, want := range map[string]string{
		"":                          "version 0",
		"0802":                      "version 2",
		"0801 4205 01":              "offset 2",
		"0801 42ffffffffffffff7f":   "offset 2",
		"0801 0000":                 "offset 2",
		"0801 1a02 0a05 5203616263": "offset 4",
		"0801 2806":                 "unknown kind",
		"0801 1a02 101a":            "unknown type 26",
		"0801 1a05 1012 220100":     "uuid value of 1 bytes",
		"0801 1a04 1017 2a00":       "map value of 1 items",
		"0801 1a02 1019":            "described value of 0 items",
		"0801 1a04 1005 2a00":       "int value of 1 items",
		"0801 1a04 1018 187e":       "an array of unknown type",
	} {
		if _, err := message.ParseBinary(fromHex(t, input), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", input, err, want)
		}
	}
}

func TestBinaryLimits(t *testing.T) {
	m := message.Message{Properties: make(message.Fields, message.MaxFields), Body: message.Body{Kind: message.StreamBody}}
	for i := range m.Properties {
		m.Properties[i].Value = message.NullValue()
	}
	m.Body.Value = message.ListValue()
	nested := []byte{0x10, byte(message.List)}
	for range message.MaxDepth {
		nested = protowire.AppendBytes([]byte{0x10, byte(message.List), 0x2a}, nested)
	}
	for range message.MaxDepth - 1 {
		m.Body.Value = message.ListValue(m.Body.Value)
	}
	full := binaryOf(t, &m)
	checkParsesAs(t, full, nil, &m)

	deep, wide := m, m
	deep.Body.Value = message.ListValue(m.Body.Value)
	wide.Properties = m.Properties.With("more", message.NullValue())
	for _, over := range []message.Message{deep, wide} {
		if b, err := over.AppendBinary([]byte("kept")); err == nil || string(b) != "kept" {
			t.Errorf("wrote %d bytes past a limit, error %v", len(b), err)
		}
	}
	for _, over := range [][]byte{protowire.AppendBytes([]byte{8, 1, 0x4a}, nested), append(full, 0x1a, 0)} {
		if _, err := message.ParseBinary(over, nil); err == nil {
			t.Error("read past a limit")
		}
	}
}

func typicalMessage() message.Message {
	m := message.Message{Body: message.Binary(make([]byte, 1024)), Address: "PAYMENTS.IN"}
	for i := range 4 {
		m.Properties = m.Properties.With("text"+strconv.Itoa(i), message.StringValue("north-west")).
			With("number"+strconv.Itoa(i), message.LongValue(int64(i)<<20))
	}
	return m
}

func TestBinaryDoesNotAllocate(t *testing.T) {
	m := typicalMessage()
	b := binaryOf(t, &m)
	var slab message.Slab
	if n := testing.AllocsPerRun(1000, func() {
		b, _ = m.AppendBinary(b[:0])
		_, _ = message.ParseBinary(b, &slab)
	}); n != 0 {
		t.Errorf("%v allocations a message", n)
	}
}

func FuzzParseBinary(f *testing.F) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 30 {
		m := messagetest.Random(r)
		f.Add(binaryOf(f, &m))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		if m, err := message.ParseBinary(b, nil); err == nil {
			checkParsesAs(t, binaryOf(t, &m), nil, &m)
		}
	})
}

func BenchmarkAppendBinary(b *testing.B) {
	m := typicalMessage()
	var buf []byte
	for b.Loop() {
		buf, _ = m.AppendBinary(buf[:0])
	}
}

func BenchmarkParseBinary(b *testing.B) {
	m := typicalMessage()
	buf := binaryOf(b, &m)
	var slab message.Slab
	for b.Loop() {
		if _, err := message.ParseBinary(buf, &slab); err != nil {
			b.Fatal(err)
		}
	}
}
