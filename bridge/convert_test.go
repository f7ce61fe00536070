package bridge_test

import (
	"strings"
	"testing"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/internal/messagetest"
)

func TestConversion(t *testing.T) {
	type to = bridge.Conversion
	const ebcdic = `{"text":{"bytes":"4ad6d25a4f"},"ccsid":500}`
	for _, c := range []struct {
		conversion  to
		keeps       bool
		in, want    string
		substituted int
	}{
		{conversion: to{CCSID: 500}, in: `{"text":"[OK]!"}`, want: ebcdic},
		{conversion: to{CCSID: 500, FromCCSID: 1208}, in: `{"bytes":"5b4f4b5d21"}`, want: ebcdic},
		{conversion: to{FromCCSID: 500}, in: `{"bytes":"4ad6d25a4f"}`, want: `{"text":"[OK]!"}`},
		{conversion: to{FromCCSID: 37}, in: ebcdic, want: `{"text":"[OK]!"}`},
		{in: ebcdic, want: `{"text":"[OK]!"}`},
		{in: ebcdic, keeps: true, want: ebcdic},
		{in: `{"bytes":"c1c212345c","ccsid":37}`, want: `{"bytes":"c1c212345c","ccsid":37}`},
		{in: `{"text":{"bytes":"fffe3c0061002f003e00"},"ccsid":1200,"encoding":546}`, want: `{"text":"<a/>","encoding":546}`},
		{conversion: to{FromCCSID: 1200, Records: bridge.Records{FromEncoding: 546}}, in: `{"bytes":"41004200"}`, want: `{"text":"AB","encoding":546}`},
		{conversion: to{CCSID: 500}, in: `{"key":"k"}`, want: `{"key":"k"}`},
		{conversion: to{CCSID: 500}, in: `{"text":null}`, want: `{"text":null,"ccsid":500}`},
		{conversion: to{CCSID: 500}, in: `{"text":""}`, want: `{"text":{"bytes":""},"ccsid":500}`},
		{conversion: to{CCSID: 278, Newline: codec.Swap}, in: `{"text":"A\nB"}`, want: `{"text":{"bytes":"c115c2"},"ccsid":278}`},
		{
			conversion: to{CCSID: 1208}, in: `{"properties":{"JMS_IBM_Character_Set":"IBM500"},"text":"a"}`,
			want: `{"properties":{"JMS_IBM_Character_Set":"UTF-8"},"text":"a"}`,
		},
		{
			conversion: to{CCSID: 37, Unmappable: bridge.SubstituteUnmappable}, in: `{"text":"€"}`,
			want: `{"text":{"bytes":"3f"},"ccsid":37}`, substituted: 1,
		},
		{conversion: to{CCSID: 37}, in: `{"text":"a€"}`, want: "offset 1"},
		{conversion: to{CCSID: 37}, in: `{"bytes":"00"}`, want: "from_ccsid"},
		{in: `{"text":{"bytes":"00"},"ccsid":4711}`, want: "4711"},
	} {
		in := messagetest.Parse(c.in)
		out, substituted, fault := c.conversion.Apply(&in, c.keeps)
		if fault != nil {
			if c.want[0] == '{' || !strings.Contains(fault.Text, c.want) {
				t.Errorf("%s: got %v, want %s", c.in, fault, c.want)
			}
			continue
		}
		expect(t, c.in, messagetest.Canonical(out), c.want)
		expect(t, "substituted", substituted, c.substituted)
		expect(t, "the shared message", messagetest.Canonical(&in), c.in)
	}
}
