package bridge_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

func TestAnEnvelopesEncodingHoldsInEBCDIC(t *testing.T) {
	c := bridge.Conversion{Records: bridge.Records{Copybook: filepath.Join(t.TempDir(), "r.cpy"), To: "json"}}
	if err := errors.Join(os.WriteFile(c.Copybook, []byte("01 R. 05 F COMP-1."), 0o600), c.Load()); err != nil {
		t.Fatal(err)
	}
	for encoding, data := range map[int32]string{273: "\x3f\xc0\x00\x00", 546: "\x00\x00\xc0\x3f", 785: "\x41\x18\x00\x00"} {
		for _, putApplType := range []int32{0, 8} {
			md := rfh2.NewMD()
			md.Next, md.PutApplType = rfh2.Form{Encoding: encoding, CCSID: 37}, putApplType
			head, _ := md.Append(nil, rfh2.Form{})
			in, _ := mq.Decode(append(head, data...), mq.Options{}, time.Time{})
			out, _, fault := c.Apply(&in, false)
			if fault != nil {
				t.Fatal(fault)
			}
			expect(t, fmt.Sprint("encoding ", encoding), string(out.Body.Data), `{"F":1.5}`)
		}
	}
}

func TestARecordIsReadInTheEncodingThatItsPropertyNames(t *testing.T) {
	c := bridge.Conversion{FromCCSID: 819, Records: bridge.Records{Copybook: filepath.Join(t.TempDir(), "r.cpy"), To: "json"}}
	if err := errors.Join(os.WriteFile(c.Copybook, []byte("01 R. 05 N PIC S9(4) COMP."), 0o600), c.Load()); err != nil {
		t.Fatal(err)
	}
	for _, label := range []message.Value{message.IntValue(546), message.StringValue("546")} {
		in := message.Message{Body: message.Body{Kind: message.BytesBody, Data: []byte{1, 0}}, Properties: message.Fields{{Name: "JMS_IBM_Encoding", Value: label}}}
		out, _, fault := c.Apply(&in, false)
		if fault != nil {
			t.Fatal(fault)
		}
		expect(t, label.Type().String(), string(out.Body.Data), `{"N":1}`)
	}
}

func TestTheRoutesOwnLabelsDoNotDescribeTheRecordThatArrives(t *testing.T) {
	book := filepath.Join(t.TempDir(), "r.cpy")
	must(t, os.WriteFile(book, []byte("01 R. 05 N PIC S9(4) COMP. 05 F COMP-1."), 0o600))
	for name, value := range map[string]string{"JMS_IBM_Encoding": "546", "JMS_IBM_Character_Set": "IBM037"} {
		bubble(t, name, func(t *testing.T) {
			in, out := queues("in"), queues("out")
			r := route("r", in.at("q"), out.at("x"))
			r.Convert.Records, r.Edits.Set = bridge.Records{Copybook: book, Encoding: 546}, []bridge.Assignment{{Name: name, Template: template(value)}}
			start(t, r)
			in.publish("q", `{"bytes":"000141180000","ccsid":37}`)
			expect(t, "record", fmt.Sprintf("%x", out.bodies("x")), "01000000c03f")
		})
	}
}

func TestConversionOfNumbers(t *testing.T) {
	type to = bridge.Conversion
	type records = bridge.Records
	book := filepath.Join(t.TempDir(), "r.cpy")
	if err := os.WriteFile(book, []byte("01 R. 05 A PIC XX. 05 N PIC S999V99 COMP-3."), 0o600); err != nil {
		t.Fatal(err)
	}
	const object, pcf = `{"text":"{\"A\":\"AB\",\"N\":123.45}"}`, `{"properties":{"JMS_IBM_Format":"MQPCF"},"bytes":"`
	toJSON, zeros := to{Records: records{Copybook: book, To: "json"}}, strings.Repeat("0", 56)
	for _, c := range []struct {
		conversion to
		in, want   string
	}{
		{toJSON, `{"bytes":"c1c212345c","ccsid":37}`, object},
		{toJSON, `{"text":{"bytes":"c1c25c3412"},"ccsid":37,"encoding":546}`, object},
		{toJSON, `{"key":"tombstone"}`, `{"key":"tombstone"}`},
		{toJSON, `{"bytes":"c1c212345c"}`, "from_ccsid"},
		{toJSON, `{"bytes":"c1c2123455","ccsid":37}`, "N at offset 2"},
		{to{CCSID: 37, Records: records{Copybook: book, To: "record"}}, object, `{"bytes":"c1c212345c","ccsid":37,"encoding":785}`},
		{to{FromCCSID: 37, Records: records{Copybook: book, Encoding: 546}}, `{"bytes":"c1c212345c"}`, `{"bytes":"c1c25c3412","ccsid":37,"encoding":546}`},
		{to{Records: records{Encoding: 546}}, pcf + "0000000700000024" + zeros + `"}`, pcf + "0700000024000000" + zeros + `","encoding":546}`},
		{to{CCSID: 1200, Records: records{Encoding: 546}}, `{"text":"a"}`, `{"text":{"bytes":"6100"},"ccsid":1200,"encoding":546}`},
		{to{Records: records{Encoding: 546}}, `{"bytes":"00"}`, "needs a copybook"},
		{to{Records: records{To: "json"}}, `{}`, "need a copybook"},
		{to{Records: records{Copybook: book, To: "record"}}, `{}`, "needs the ccsid"},
	} {
		in, got := messagetest.Parse(c.in), ""
		if err := c.conversion.Load(); err != nil {
			got = err.Error()
		} else if out, _, fault := c.conversion.Apply(&in, false); fault != nil {
			got = fault.Text
		} else {
			got = messagetest.Canonical(out)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", c.in, got, c.want)
		}
	}
}
