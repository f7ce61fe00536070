package message_test

import (
	"encoding/json"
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
		`{"key":"a","key":"b"}`:                 `"key": given twice`,
		`{"ccsid":37,"ccsid":500}`:              `"ccsid": given twice`,
		`{"text":"a","bytes":"00"}`:             "already has a text body",
		`{"text": "é","ccsid":37}`:              "a string is UTF-8, not CCSID 37",
		`{"ccsid":1200,"text":"a"}`:             "a string is UTF-8, not CCSID 1200",
		`{"object":{}}`:                         `expected one key, "value"`,
		`{"object":{"value":1,"value":2}}`:      `expected one key, "value"`,
		`{"bytes":"0"}`:                         "hexadecimal",
		`{"headers":{"region":"n"}}`:            "put it under properties",
		`{"headers":{"JMSDeliveryMode":3}}`:     `"JMSDeliveryMode": cannot hold`,
		`{"properties":{"n":{"byte":128}}}`:     `"n": "byte": not a valid byte`,
		`{"properties":{"n":{"a":1}}}`:          "names a type",
		`{"properties":{"n":1e999}}`:            "not a valid double",
		`{"text":"\ud83d!"}`:                    "half of a surrogate pair",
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
	for _, v := range []string{`01`, `-`, `1.`, `.5`, `1e`, `+1`, `-0.0E+1`, `[1,]`, `[,1]`, `[1 2]`, `{"int":1,}`, `{"int" 1}`, `nul`, `truer`, `"\x"`, "\"\t\""} {
		f.Add([]byte(`{"stream":[` + v + `]}`))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		m, err := message.ParseJSON(line)
		if err != nil {
			return
		}
		if !json.Valid(line) {
			t.Fatalf("%q was taken for JSON", line)
		}
		back, err := message.ParseJSON(m.AppendJSON(nil))
		if err != nil || messagetest.Canonical(&back) != messagetest.Canonical(&m) {
			t.Fatalf("%s came back as %s, %v", m.AppendJSON(nil), back.AppendJSON(nil), err)
		}
	})
}

// FuzzJSONString wants what encoding/json makes of a string, unless that is a character which the text does not have.
func FuzzJSONString(f *testing.F) {
	for _, seed := range []string{``, `é`, `\"\\\/\b\f\n\r\t`, `\u00e9\uD83D\ude00\u0000`, `\ud83d\u0041`, `\ude00`, `\u12`, `\u+123`, `a\`, "\n", `\ufffd`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, inner string) {
		var want string
		if strings.Contains(strings.NewReplacer(`\\`, "", `\"`, "").Replace(inner), `"`) {
			inner = ""
		}
		wantErr := json.Unmarshal([]byte(`"`+inner+`"`), &want)
		m, err := message.ParseJSON([]byte(`{ "text" : "` + inner + `" }`))
		if err == nil && (wantErr != nil || string(m.Body.Data) != want) || err != nil && wantErr == nil && !strings.Contains(want, "\uFFFD") {
			t.Fatalf("%q: got %q, %v; want %q, %v", inner, m.Body.Data, err, want, wantErr)
		}
	})
}

func TestAMessageSharesNothingWithItsLine(t *testing.T) {
	r := rand.New(rand.NewPCG(4, 4))
	for range 500 {
		m := messagetest.Random(r)
		line := m.AppendJSON(nil)
		want := string(line)
		back, err := message.ParseJSON(line)
		if clear(line); err != nil || string(back.AppendJSON(nil)) != want {
			t.Fatalf("%s became %s, %v", want, back.AppendJSON(nil), err)
		}
	}
}

func BenchmarkJSON(b *testing.B) {
	m := message.Message{Body: message.Text(strings.Repeat("0123456789abcdef", 64))}
	for _, name := range strings.Fields("region branch account currency channel product desk book") {
		m.Properties = m.Properties.With(name, message.StringValue("north-west"))
	}
	line := m.AppendJSON(nil)
	b.Run("read", func(b *testing.B) {
		for b.Loop() {
			if _, err := message.ParseJSON(line); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("write", func(b *testing.B) {
		for b.Loop() {
			line = m.AppendJSON(line[:0])
		}
	})
}

func TestJSONNestsAsDeepAsTheBinaryFormAndNoDeeper(t *testing.T) {
	for depth := message.MaxDepth; depth <= message.MaxDepth+3; depth++ {
		list := strings.Repeat("[", depth) + strings.Repeat("]", depth)
		_, asBody := message.ParseJSON([]byte(`{"stream":` + list + `}`))
		_, asProperty := message.ParseJSON([]byte(`{"properties":{"p":` + list + `}}`))
		_, asText := message.ParseValue(message.List, list)
		for i, err := range []error{asBody, asProperty, asText} {
			if (err == nil) != (depth == message.MaxDepth) {
				t.Errorf("depth %d, form %d: %v", depth, i, err)
			}
		}
	}
}
