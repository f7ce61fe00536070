package inspect_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/inspect"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/mapping/dump"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/rfh2"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func expectAll(t *testing.T, got string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in:\n%s", want, got)
		}
	}
}

func deadLetter() []byte {
	m := messagetest.Parse(`{"properties":{"n":{"int":4}},"text":"hi\u001b[2J"}`)
	dlh := rfh2.DLH{Reason: 2053, DestQName: "FULL.Q", Next: rfh2.Form{Encoding: 273, CCSID: 1208, Format: rfh2.FormatRFH2}}
	return must(mq.Append(must(dlh.Append(nil, rfh2.Form{Encoding: 785, CCSID: 500})), &m, mq.Options{Envelope: mq.RFH2}, time.Now()))
}

var deadLetterForm = rfh2.Form{Encoding: 785, CCSID: 500, Format: rfh2.FormatDLH}

func TestShow(t *testing.T) {
	var out strings.Builder
	if err := inspect.Show(&out, bytes.NewReader(deadLetter()), inspect.Options{Form: deadLetterForm}); err != nil {
		t.Fatal(err)
	}
	expectAll(t, out.String(), "2053 (MQRC_Q_FULL)", "MQRFH2 at offset 172", "<usr>", `{"int":4}`, `hi\x1b[2J`)

	out.Reset()
	if err := inspect.Show(&out, bytes.NewReader(deadLetter()[:220]), inspect.Options{Form: deadLetterForm}); err == nil {
		t.Error("a damaged message passes")
	}
	expectAll(t, out.String(), "FULL.Q", "Stopped: MQRFH2 StrucLength at offset 180", "52 46 48 20")

	out.Reset()
	err := inspect.Show(&out, strings.NewReader("A FDB 259\nX 0\nA FMT MQSTR\nT two"), inspect.Options{JSON: true})
	expectAll(t, out.String()+err.Error(), `{"error":"line 2`, `"Feedback":259`, `"text":"two\n","mq":[{"structure":"MQMD"`, "message 1: line 2")
}

func FuzzShow(f *testing.F) {
	f.Add(deadLetter(), rfh2.FormatDLH)
	f.Add([]byte("A FMT MQSTR\nT text"), "")
	f.Add([]byte("A FMT MQSTR\nA CCS 1208\nA PAN \x1bc\nX 1BC29B7F\nA FMT MQH\x1bc\nX 00"), "")
	f.Fuzz(func(t *testing.T, data []byte, format string) {
		var out bytes.Buffer
		form := rfh2.Form{Encoding: 785, CCSID: 500, Format: format}
		for _, asJSON := range []bool{false, true} {
			out.Reset()
			err := inspect.Show(&out, bytes.NewReader(data), inspect.Options{Form: form, JSON: asJSON})
			if shown := fmt.Sprint(&out, err); strings.ContainsFunc(shown, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
				t.Fatalf("%q has a control character", shown)
			}
		}
		for line := range bytes.Lines(out.Bytes()) {
			if !json.Valid(line) {
				t.Fatalf("%s is not JSON", line)
			}
		}
	})
}

func TestConvertRecords(t *testing.T) {
	objects := string(must(os.ReadFile("../examples/copybook/payments.jsonl")))
	run := func(s inspect.Stream, from, to bridge.CCSID, in string) (string, error) {
		var out strings.Builder
		s.FromCCSID, s.CCSID, s.Copybook, s.Redefines = from, to, "../examples/copybook/payment.cpy", map[string]string{"CARD": "BY-CARD"}
		_, err := inspect.Convert(&out, strings.NewReader(in), s)
		return out.String(), err
	}
	for size, s := range map[int]inspect.Stream{2 * 74: {}, 2 * 80: {Length: 80}, 4 + 69 + 4 + 59: {RDW: true}} {
		records := must(run(s, 0, 500, "\uFEFF"+strings.ReplaceAll(objects, "\n", "\r\n\r\n")))
		if back := must(run(s, 819, 0, must(run(s, 500, 819, records)))); len(records) != size || back != objects {
			t.Errorf("%d bytes return as %s", len(records), back)
		}
		first, err := run(s, 500, 0, records[:size-30])
		if err == nil || !strings.Contains(err.Error(), "record 2, which starts at byte") || strings.Count(first, "\n") != 1 {
			t.Errorf("a short file gives %s, %v", first, err)
		}
	}
}

func TestConvertRecordsOfText(t *testing.T) {
	var out strings.Builder
	s := inspect.Stream{Conversion: bridge.Conversion{FromCCSID: 37, CCSID: 1208}, RDW: true}
	if _, err := inspect.Convert(&out, strings.NewReader("\x00\x05\x00\x00\xc1\x00\x04\x00\x00"), s); err != nil || out.String() != "A\n\n" {
		t.Errorf("%q, %v", out.String(), err)
	}
}

func TestShowReadsUpToTheCut(t *testing.T) {
	m := messagetest.Parse(`{"properties":{"first":"one","second":"two"},"text":"hi"}`)
	whole := must(mq.Append(nil, &m, mq.Defaults(), time.Now()))
	show := func(length int) string {
		var out strings.Builder
		if inspect.Show(&out, bytes.NewReader(whole[:length]), inspect.Options{}) == nil {
			t.Errorf("%d bytes pass", length)
		}
		fields, _, _ := strings.Cut(out.String(), "Stopped")
		return fields
	}
	const withinPriority = 42
	if got := show(withinPriority); !strings.HasSuffix(got, "MQHRF2\n\n") {
		t.Errorf("the last whole field is Format, in:\n%s", got)
	}
	expectAll(t, show(bytes.Index(whole, []byte("two"))), "MQRFH2 at offset", "<mcd>", "<first>one</first><second>\n")
	for length := 4; length < len(whole)-len("hi"); length++ {
		show(length)
	}
}

func TestRewrittenFloatsAreReadBackByDefault(t *testing.T) {
	book := filepath.Join(t.TempDir(), "float.cpy")
	if err := os.WriteFile(book, []byte("01 F COMP-1."), 0o600); err != nil {
		t.Fatal(err)
	}
	data := "\x42\x64\x00\x00"
	for _, step := range [][2]bridge.CCSID{{37, 819}, {819, 0}} {
		var out strings.Builder
		c := bridge.Conversion{FromCCSID: step[0], CCSID: step[1], Records: bridge.Records{Copybook: book}}
		must(inspect.Convert(&out, strings.NewReader(data), inspect.Stream{Conversion: c}))
		data = out.String()
	}
	expectAll(t, data, `{"F":100}`)
}

func BenchmarkShowDump(b *testing.B) {
	const count = 1000
	m := messagetest.Parse(`{"properties":{"n":{"int":4},"city":"Zürich"},"bytes":"` + strings.Repeat("a5", 1<<10) + `"}`)
	text := bytes.Repeat(must(dump.Append(nil, must(mq.Append(nil, &m, mq.Defaults(), time.Now())))), count)
	for name, asJSON := range map[string]bool{"text": false, "json": true} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := inspect.Show(io.Discard, bytes.NewReader(text), inspect.Options{JSON: asJSON}); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*count), "ns/message")
		})
	}
}
