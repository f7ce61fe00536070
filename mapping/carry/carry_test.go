package carry_test

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/mapping/carry"
	"github.com/crossmq/crossmq/message"
)

var (
	textual = carry.Carrier{
		Holds: func(v message.Value) bool {
			return v.Type() == message.String && utf8.ValidString(v.Str()) && !strings.Contains(v.Str(), "\x00") && len(v.Str()) < 5000
		},
		Repeats: true, NamesHeaders: true,
	}
	typed = carry.Carrier{
		Holds: func(v message.Value) bool { return !v.Type().Compound() },
		Legal: regexp.MustCompile(`^[A-Za-z_]\w*$`).MatchString,
	}
)

func pack(c carry.Carrier, m *message.Message) (message.Fields, []byte, error) {
	p := carry.Packer{Carrier: c}
	p.Reset()
	for _, f := range m.Headers {
		p.Header(f)
	}
	p.Key(m.Key)
	for _, f := range m.Properties {
		p.Property(f)
	}
	payload := p.Payload(m.Body, message.BytesBody)
	fields, err := p.Fields()
	return fields, payload, err
}

func unpack(c carry.Carrier, fields message.Fields, payload []byte) *message.Message {
	var m message.Message
	m.Body = c.Unpack(&m, fields).Body(payload, message.BytesBody)
	return &m
}

func TestEveryMessageCrosses(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		m := messagetest.Random(r)
		for _, c := range []carry.Carrier{textual, typed} {
			fields, payload, err := pack(c, &m)
			if err != nil {
				t.Fatal(err)
			}
			seen := map[string]bool{}
			for _, f := range fields {
				if !c.Holds(f.Value) || c.Legal != nil && !c.Legal(f.Name) || seen[f.Name] && !c.Repeats {
					t.Fatalf("the carrier cannot take %v of %v", f, fields)
				}
				seen[f.Name] = true
			}
			if got, want := messagetest.Canonical(unpack(c, fields, payload)), messagetest.Canonical(&m); got != want {
				t.Fatalf("through %v\n got %s\nwant %s", fields, got, want)
			}
		}
	}
}

func TestWireForms(t *testing.T) {
	for _, c := range []struct {
		carrier  carry.Carrier
		in, want string
	}{
		{textual, `{"headers":{"JMSPriority":7},"properties":{"a":"1","a":"2"},"bytes":""}`, `{"JMSPriority":"7","a":"1","a":"2"}`},
		{
			textual, `{"headers":{"JMSCorrelationID":{"bytes":"0a0b"}},"properties":{"line":{"int":4}},"text":""}`,
			`{"JMSCorrelationID":"ID:0a0b","line":"4","cmq":"1;@body=text;JMSCorrelationID=bytes/id;line=int"}`,
		},
		{
			typed, `{"properties":{"x-req-id":1,"x_req_id":2,"9lives":3},"bytes":""}`,
			`{"x_req_id_2":1,"x_req_id":2,"_9lives":3,"cmq":"1;x_req_id_2=long,x-req-id;_9lives=long,9lives"}`,
		},
		{ // a name that is made legal must not become one that a provider acts on
			typed, `{"properties":{"JMS-IBM-MQMD-UserIdentifier":"mqm"},"bytes":""}`,
			`{"_JMS_IBM_MQMD_UserIdentifier":"mqm","cmq":"1;_JMS_IBM_MQMD_UserIdentifier=string,JMS-IBM-MQMD-UserIdentifier"}`,
		},
	} {
		m := messagetest.Parse(c.in)
		fields, _, err := pack(c.carrier, &m)
		if got := string((&message.Message{Properties: fields}).AppendJSON(nil)); err != nil || got != `{"properties":`+c.want+`}` {
			t.Errorf("%s\n got %s, %v\nwant %s", c.in, got, err, c.want)
		}
	}
}

func TestARepeatedNameIsFoundAmongAnyNumber(t *testing.T) {
	for count := 1; count < 300; count++ {
		var m message.Message
		for i := range count {
			m.Properties = append(m.Properties, message.Field{Name: "p" + strconv.Itoa(i), Value: message.StringValue("v")})
		}
		if fields, _, err := pack(typed, &m); err != nil || !slices.EqualFunc(fields[:count], m.Properties, func(a, b message.Field) bool { return a.Name == b.Name }) {
			t.Fatalf("%d different names became %v, %v", count, fields, err)
		}
		twin := m.Properties[count/2]
		m.Properties = append(m.Properties, twin)
		if fields, _, err := pack(typed, &m); err != nil || fields[count].Name != twin.Name+"_2" {
			t.Fatalf("%s twice among %d became %v, %v", twin.Name, count, fields, err)
		}
	}
}

func TestStaleHintLeavesFieldsAsTheyArrived(t *testing.T) {
	wire := messagetest.Parse(`{"properties":{"line":"four","n":"5","cmq":"1;@body=map;line=int;gone=int;n=int;%zz=;x=nonsense"}}`)
	want := `{"properties":{"line":"four","n":{"int":5}},"bytes":"7b"}`
	if got := messagetest.Canonical(unpack(textual, wire.Properties, []byte("{"))); got != want {
		t.Errorf("got %s", got)
	}
}

// A message that a listener finds clean goes on in the bytes that arrived, to readers that ignore the hint.
func TestHintCannotHideAProvidersName(t *testing.T) {
	for _, name := range []string{"JMSXUserID", "jmsxuserid", "JMS_IBM_MQMD_ReplyToQ", "Root.MQMD.UserIdentifier"} {
		wire := messagetest.Parse(`{"properties":{"` + name + `":"root","cmq":"1;` + name + `=string,harmless"}}`)
		if got := unpack(textual, wire.Properties, nil).Properties[0].Name; got != name {
			t.Errorf("%s is read as %s", name, got)
		}
	}
}

func TestOversizeValueIsAFault(t *testing.T) {
	m := message.Message{Properties: message.Fields{{Name: "big", Value: message.StringValue(strings.Repeat("x", 6000))}}}
	if _, _, err := pack(textual, &m); err == nil || !strings.Contains(err.Error(), `"big"`) {
		t.Errorf("got %v", err)
	}
}

func FuzzHint(f *testing.F) {
	f.Add("1;@body=stream;a=header:bytes/id,JMSMessageID;a=list", "ID:00", []byte("[1]"))
	f.Fuzz(func(t *testing.T, hint, value string, payload []byte) {
		v := message.StringValue(value)
		m := unpack(textual, message.Fields{{Name: "a", Value: v}, {Name: "a", Value: v}, {Name: "cmq", Value: message.StringValue(hint)}}, payload)
		if len(m.Headers)+len(m.Properties) < 2 && m.Key == nil {
			t.Fatalf("a field was lost: %s", m.AppendJSON(nil))
		}
	})
}

func TestTheDeepestObjectCrosses(t *testing.T) {
	m := message.Message{Body: message.Body{Kind: message.ObjectBody, Value: message.NullValue()}}
	for range message.MaxDepth {
		m.Body.Value = message.ListValue(m.Body.Value)
	}
	fields, payload, err := pack(textual, &m)
	if got := unpack(textual, fields, payload).Body; err != nil || got.Kind != m.Body.Kind || !got.Value.Equal(m.Body.Value) {
		t.Errorf("it came as a body of kind %s, %v", got.Kind, err)
	}
}
