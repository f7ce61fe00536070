package message_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/message"
)

func TestJSONKeepsEveryMessage(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 3000 {
		m := messagetest.Random(r)
		line := m.AppendJSON(nil)
		back, err := message.ParseJSON(line)
		if err != nil || string(back.AppendJSON(nil)) != string(line) {
			t.Fatalf("%s\ncame back as %s, %v", line, back.AppendJSON(nil), err)
		}
		for i, p := range m.Properties {
			if p.Value.Type() != back.Properties[i].Value.Type() {
				t.Fatalf("%s: property %d changed type", line, i)
			}
		}
	}
}

func TestTextKeepsEveryValue(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	for range 3000 {
		v := messagetest.Value(r, 3)
		back, err := message.ParseValue(v.Type(), v.Text())
		if err != nil || back.String() != v.String() {
			t.Fatalf("%s came back as %s, %v", v, back, err)
		}
	}
}

func TestJSONTypes(t *testing.T) {
	m := messagetest.Parse(`{"headers": {"JMSCorrelationID": {"bytes": "0A0b"}, "JMSPriority": {"int": 7}, "JMSXGroupID": "g"},
		"properties": {"n": 4, "f": 4.0, "line": {"int": 4}, "note": null}, "key": "", "text": ""}`)
	want := message.Fields{
		{Name: message.GroupID, Value: message.StringValue("g")},
		{Name: "n", Value: message.LongValue(4)},
		{Name: "f", Value: message.DoubleValue(4)},
		{Name: "line", Value: message.IntValue(4)},
		{Name: "note", Value: message.NullValue()},
	}
	for i, f := range want {
		if got := m.Properties[i]; got.Name != f.Name || !got.Value.Equal(f.Value) {
			t.Errorf("property %d is %v, want %v", i, got, f)
		}
	}
	if !m.Headers.Get(message.CorrelationID).Equal(message.BytesValue([]byte{10, 11})) || !m.Headers.Get(message.Priority).Equal(message.LongValue(7)) {
		t.Errorf("headers are %v", m.Headers)
	}
	if m.Key == nil || m.Body.Data == nil {
		t.Error("an empty key or text became null")
	}
}

func TestJSONErrorsNameTheCause(t *testing.T) {
	for line, want := range map[string]string{
		`{bad`:                                  "column",
		`{"text":"a"`:                           "end",
		`{"text":"a"} {}`:                       "more follows",
		`[]`:                                    "expected an object",
		`{"txt":"a"}`:                           `"txt": unknown key`,
		`{"text":"a","bytes":"00"}`:             "already has a text body",
		`{"bytes":"0"}`:                         "hexadecimal",
		`{"headers":{"region":"n"}}`:            "put it under properties",
		`{"headers":{"JMSDeliveryMode":3}}`:     `"JMSDeliveryMode": cannot hold`,
		`{"properties":{"n":{"byte":128}}}`:     `"n": "byte": not a valid byte`,
		`{"properties":{"n":{"a":1}}}`:          "names a type",
		`{"properties":{"n":1e999}}`:            "not a valid double",
		"{\"text\":\"\xff\"}":                   "not UTF-8",
		`{"stream":` + strings.Repeat("[", 1e5): "nest deeper",
	} {
		if _, err := message.ParseJSON([]byte(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", line, err, want)
		}
	}
}

func FuzzJSON(f *testing.F) {
	r := rand.New(rand.NewPCG(3, 3))
	for range 20 {
		m := messagetest.Random(r)
		f.Add(m.AppendJSON(nil))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		m, err := message.ParseJSON(line)
		if err != nil {
			return
		}
		back, err := message.ParseJSON(m.AppendJSON(nil))
		if err != nil || messagetest.Canonical(&back) != messagetest.Canonical(&m) {
			t.Fatalf("%s came back as %s, %v", m.AppendJSON(nil), back.AppendJSON(nil), err)
		}
	})
}
