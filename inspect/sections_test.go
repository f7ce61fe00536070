package inspect

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
)

func sectionText(m *message.Message) string {
	var text []byte
	for _, s := range Sections(m) {
		text = s.AppendText(text)
	}
	return string(text)
}

func TestSectionsDecodeHeadersWhereverTheyAre(t *testing.T) {
	plain := message.Message{
		Properties: message.Fields{{Name: "region", Value: message.StringValue("north")}},
		Body:       message.Body{Kind: message.TextBody, CCSID: 37, Data: []byte{0xC8, 0x89}},
	}
	form, err := mq.Append(nil, &plain, mq.Options{HeaderCCSID: 500}, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	decoded, err := mq.Decode(form, mq.Options{HeaderCCSID: 500}, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	for want, m := range map[string]*message.Message{
		"MQMD, as an mq envelope would have it\n": &plain,
		"CCSID 37\nHi\n": &decoded,
		"Body: bytes":    {Body: message.Binary(form)},
	} {
		text := sectionText(m)
		for _, want := range []string{want, "MQMT_DATAGRAM", "<region>north</region>"} {
			if !strings.Contains(text, want) {
				t.Errorf("%s\nlacks %s", text, want)
			}
		}
	}
}

func TestSectionsOfAHugeMessageAreSmall(t *testing.T) {
	for _, body := range []message.Body{message.Text(strings.Repeat("€", 1<<20)), message.Binary(make([]byte, 1<<20))} {
		m := message.Message{Body: body}
		for n := range 5000 {
			m.Properties = append(m.Properties, message.Field{Name: fmt.Sprint("p", n), Value: message.StringValue("v")})
		}
		if text := sectionText(&m); len(text) > 40<<10 || !strings.Contains(text, "4800 more") || !strings.HasSuffix(text, "more bytes)\n") {
			t.Errorf("got %d bytes, ending %q", len(text), text[len(text)-40:])
		}
	}
}

func TestSectionsHoldNoControls(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		m := messagetest.Random(r)
		if text := sectionText(&m); strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) && r != '\n' && r != '\t' }) {
			t.Fatalf("%q", text)
		}
	}
}

func TestAPropertyNamedLikeAnMQFieldKeepsItsValue(t *testing.T) {
	for property, want := range map[string]string{
		`"Expiry": 1798000000000`:          " 1798000000000\n",
		`"JMS_IBM_Feedback": 4294967555`:   " 4294967555\n",
		`"Reason": 2053`:                   " 2053\n",
		`"JMS_IBM_Feedback": {"int": 259}`: " 259 (MQFB_COA)\n",
		`"JMS_IBM_ExceptionReason": 2053`:  " 2053 (MQRC_Q_FULL)\n",
		`"MsgType": {"timestamp": 1}`:      ` {"timestamp":1}` + "\n",
	} {
		m := messagetest.Parse(`{"properties": {` + property + `}}`)
		if text := string(Sections(&m)[0].AppendText(nil)); !strings.HasSuffix(text, want) {
			t.Errorf("%s is shown as %q", property, text)
		}
	}
}

func TestBytesThatAreNotUTF8AreSpelledOut(t *testing.T) {
	m := message.Message{Body: message.Text("caf\xe9 \uFFFD é\x1b")}
	if text := sectionText(&m); !strings.HasSuffix(text, "caf\\xe9 \uFFFD é\\x1b\n") {
		t.Errorf("got %q", text[strings.Index(text, "Body"):])
	}
}
