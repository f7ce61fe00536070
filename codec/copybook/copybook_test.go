package copybook_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/codec/copybook"
)

type options = copybook.Options

func rules(item, rule string) options { return options{Redefines: map[string]string{item: rule}} }

func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

func codecOf(t testing.TB, source string, o options, ccsid int, encoding codec.Encoding) *copybook.Codec {
	t.Helper()
	layout, err := copybook.Parse([]byte(source), o)
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	c, err := layout.Codec(ccsid, encoding)
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	return c
}

func expectError(t *testing.T, input string, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want %s", input, err, want)
	}
}

const variant = "01 R. 05 T PIC X. 88 IS-N VALUE 'N' 'M'. 05 A PIC X(3). 05 N REDEFINES A PIC S999 COMP-3."

func TestRecordsBothWays(t *testing.T) {
	for _, c := range []struct {
		source       string
		o            options
		record, json string
	}{
		{"01 R. 05 a PIC X(2). 05 B PIC S9(3)V99 COMP-3.", options{}, "c1c2 12345c", `{"a":"AB","B":123.45}`},
		{"05 A PIC X(6). 05 PIC X. 05 B PIC S9.", options{}, "7f 15 25 00 e0 40 40 d0", `{"A":"\"` + "\u0085" + `\u000a\u0000\\","B":-0}`},
		{"01 R. 05 A PIC XX. 05 B PIC X(3).", options{CCSIDs: map[string]int{"a of r": 819}}, "3432 d7c1e8", `{"A":"42","B":"PAY"}`},
		{"01 R. 05 N PIC N(2). 05 G PIC G(2) DISPLAY-1. 05 M PIC X(6).", options{}, "65e5 0020 4562 4040 c1 0e45620f 40", `{"N":"日","G":"日","M":"A日"}`},
		{"01 R. 05 A PIC 99. 05 B PIC 9 COMP-3.", options{BlankIsNull: true}, "4040 40", `{"A":null,"B":null}`},
		{"01 R. 05 A PIC S9(18) COMP-5. 05 F COMP-2.", options{}, "8000000000000000 401999999999999a", `{"A":-9223372036854775808,"F":0.1}`},
		{"01 R. 05 T OCCURS 2. 10 A PIC 9(9) COMP SYNC. 10 B PIC X.", options{}, "00000001 c1404040 00000002 c2404040", `{"T":[{"A":1,"B":"A"},{"A":2,"B":"B"}]}`},
		{"01 R. 05 K PIC X. 05 T OCCURS 2. 10 G. 15 A PIC 9(9) COMP SYNC.", options{}, "c1404040 00000001 00000002", `{"K":"A","T":[{"G":{"A":1}},{"G":{"A":2}}]}`},
		{"01 R. 05 K PIC X. 05 G. 10 A PIC 99 COMP SYNC. 05 B REDEFINES G PIC 99.", rules("B", "K = 'B'"), "c240 f1f2", `{"K":"B","B":12}`},
		{variant, rules("n", "is-n"), "d4 123d40", `{"T":"M","N":-123}`},
		{variant, rules("N", "T = 'N', X'd4'"), "c1 c1c2c3", `{"T":"A","A":"ABC"}`},
		{"01 R. 05 A PIC X. 05 FILLER REDEFINES A. 10 N PIC 9. 05 T PIC 9.", rules("N", "T = 1 THRU 3"), "f7 f2", `{"FILLER":{"N":7},"T":2}`},
		{"01 HEAD. 05 T PIC X. 05 D PIC 999. 01 LINE-ITEM. 05 T PIC X. 05 V PIC X.", rules("LINE-ITEM", "T OF HEAD = 'L'"), "d3c1", `{"LINE-ITEM":{"T":"L","V":"A"}}`},
		{"01 A PIC X. 01 B. 05 C PIC 9.", options{Record: "b"}, "f1", `{"C":1}`},
		{"01 A PIC X. 01 B REDEFINES A. 05 C PIC 9.", options{Record: "B"}, "f1", `{"C":1}`},
		{
			"01 R. 05 M PIC 9. 05 N PIC 9. 05 A PIC X OCCURS 3 DEPENDING M. 05 G OCCURS 0 TO 2 DEPENDING ON N. 10 K PIC 9. 10 V PIC X OCCURS 5 DEPENDING K. 05 Z PIC X.",
			options{}, "f1f2 c1 f0 f2c2c3 e9", `{"M":1,"N":2,"A":["A"],"G":[{"K":0,"V":[]},{"K":2,"V":["B","C"]}],"Z":"Z"}`,
		},
	} {
		records := codecOf(t, c.source, c.o, 939, 0)
		if got, _, err := records.AppendJSON([]byte("> "), unhex(c.record)); string(got) != "> "+c.json {
			t.Errorf("%s: read %s, %v", c.source, got, err)
		}
		if got, _, err := records.AppendRecord([]byte{1}, []byte(c.json)); !bytes.Equal(got, unhex("01"+c.record)) {
			t.Errorf("%s: wrote %x, %v", c.source, got, err)
		}
	}
}

func TestSourceForms(t *testing.T) {
	card := func(lines ...string) (text string) {
		for _, line := range lines {
			text += fmt.Sprintf("%-72sPAY00010\r\n", line)
		}
		return text
	}
	for _, source := range []string{
		"\uFEFF01 r. *> it's free\r\n\t05 AMOUNT pic is s9(3) usage is computational-3, value zero.\r\n\x1a",
		"       01 R.\n      * don't\n       EJECT\n           05 AMOUNT PIC S999\n      /\n              COMP-3.",
		"       01 R.\n" + strings.Repeat(" ", 52) + "05 AMOUNT PIC S9(3) COMP-3.",
		"01 R.*> it's tight\n05 AMOUNT PIC S999 COMP-3 VALUE 1,5.\n88 A VALUES 1,2,-3.\n88 B VALUE 'A','*>',X'00'.",
		"       01 R.\n*>     05 OLD PIC X.\n       05 AMOUNT PIC S999 COMP-3.",
		card("000100 01  R.", "CHG001     05  AMO", "000300-        UNT PIC S9(3) COMP-3.", "000400     88 X VALUE 'long. text", "000500-    'goes on'."),
	} {
		if got, _, err := codecOf(t, source, options{}, 37, 0).AppendJSON(nil, unhex("123d")); string(got) != `{"AMOUNT":-123}` {
			t.Errorf("%q: %s, %v", source, got, err)
		}
	}
}

func TestBadCopybooksNameLineAndClause(t *testing.T) {
	for source, want := range map[string]string{
		"01 R.\n05 A USAGE POINTER.":                  `line 2: the clause "POINTER" is not supported`,
		"000100 01 R.\n000200 05 A PIC 9 COMP-X.":     `line 2: the clause "COMP-X"`,
		"       05 A PIC X.\n*NEW*  05 B PIC X.":      "line 2: it is a comment in free form",
		"01 R.\nCOPY OTHER.":                          "line 2: COPY is not supported",
		"01 R.\n05 A PIC X\n05 B PIC X.":              "line 3: level 05 stands inside an entry",
		"01 R.\n05 A PIC X(0).":                       "line 2: A: PICTURE",
		"01 R.\n05 A PIC X COMP-3.":                   "line 2: A: its USAGE",
		"01 R.\n05 A PIC X OCCURS 2 DEPENDING N.":     "line 2: A: DEPENDING ON: there is no field N",
		"01 R.\n05 A PIC X.\n05 B REDEFINES C PIC X.": "line 3: B: REDEFINES",
		"01 R.\n05 A PIC X.\n05 A PIC X.":             "line 3: A: its group has another",
		"01 A PIC X.\n01 B PIC X.":                    "line 2: B: this is a second record",
		"01 R OCCURS 99999.\n05 A PIC X(99999).":      "line 1: R: the record grows past",
		"01 R.\n05 A PIC 9 SIGN LEADING.":             "line 2: A: SIGN",
		"000100 01 R.\n000200D 05 A PIC X.":           "line 2: column 7",
		"* nothing":                                   "describes no field",
	} {
		_, err := copybook.Parse([]byte(source), options{})
		expectError(t, source, err, want)
	}
}

func TestBadDataNamesFieldAndOffset(t *testing.T) {
	c := codecOf(t, "01 R. 05 A PIC X. 05 N PIC 9. 05 P PIC 9V9 COMP-3 OCCURS 1 TO 2 DEPENDING N.", options{}, 37, 0)
	for record, want := range map[string]string{
		"c1 f2 012f 0a2f": "P(2) at offset 4: it has a bad digit", "c1 f1 0123": "P(1) at offset 2: it has a bad sign",
		"c1 f1 112f": "too large", "c1 f1 012d": "negative", "c1 f1 4040": "blank", "c1 f3": "N at offset 1: it is not from 1 to 2",
		"c1 f1 01": "P(1) at offset 2: it needs 2 bytes", "c1 f1 012f c1": "the record has 5 bytes", "c1 31": "N at offset 1",
	} {
		_, _, err := c.AppendJSON(nil, unhex(record))
		expectError(t, record, err, want)
	}
	for object, want := range map[string]string{
		`{"A":"ab","N":1,"P":[1]}`: "A at offset 0: the text takes 2 bytes", `{"A":"€","N":1,"P":[1]}`: "not in CCSID 37",
		`{"A":"","N":1,"P":[10]}`: "P(1) at offset 2: it is too large", `{"A":"","N":1,"P":[1.25]}`: "decimal places",
		`{"A":"","N":1,"P":[1e99999999999]}`: "too large", `{"A":"","N":1,"P":[-1]}`: "negative", `{"A":"","N":1,"P":[null]}`: "null",
		`{"A":"","N":2,"P":[1]}`: "not what N says", `{"A":"","P":[1]}`: "N at offset 1: it is missing", `{"a":""}`: "spell A",
		`{"A":"","A":""}`: "has A twice", "": "is empty", " \n": "is empty", `{"B":1}`: "no field", `{"A":1}`: "expected a string", `{"A":"",}`: "malformed", `{} x`: "offset 3",
		`{"A":"\ud800"}`: "malformed", `{"A":"","N":"null"}`: "expected a number",
	} {
		_, _, err := c.AppendRecord(nil, []byte(object))
		expectError(t, object, err, want)
	}
	if got, _, err := c.AppendRecord(nil, []byte(` {"P": ["0.50", 12E-1], "N": 2.0, "\u0041": "e\u0301"}`+"\r")); !bytes.Equal(got, unhex("51 f2 005f 012f")) {
		t.Errorf("other spellings: %x, %v", got, err)
	}
	_, _, err := codecOf(t, variant, rules("N", "IS-N"), 37, 0).AppendRecord(nil, []byte(`{"T":"A","N":1}`))
	expectError(t, "a view against the rule", err, "this record has A here")
	_, _, err = codecOf(t, variant, options{}, 37, 0).AppendRecord(nil, []byte(`{"T":"A","A":"","N":1}`))
	expectError(t, "two views of one area", err, "both A and N, which are the same bytes")
}

func TestRecode(t *testing.T) {
	from := codecOf(t, "01 R. 05 A PIC XX. 05 FILLER PIC X. 05 Z PIC S99. 05 P PIC S9(4) COMP-3. 05 B PIC 9(4) COMP. 05 F COMP-1.", options{}, 37, 785)
	to, _ := from.Codec(819, 546)
	record := unhex("c140 60 f1d2 01234d 0102 c276a000")
	out, _, err := from.Recode(record, to)
	if back, _, _ := to.Recode(out, from); !bytes.Equal(out, unhex("4120 2d 3172 4d2301 0201 0040edc2")) || !bytes.Equal(back, record) {
		t.Errorf("%x, %v, and back %x", out, err, back)
	}
}

// fortyFields returns a copybook, and a record of it in JSON.
func fortyFields(random *rand.Rand) (source string, object []byte) {
	var members []string
	for i := range 8 {
		source += fmt.Sprintf("05 NAME-%d PIC X(20). 05 CODE-%[1]d PIC X(4). 05 AMOUNT-%[1]d PIC S9(9)V99 COMP-3. 05 DATE-%[1]d PIC S9(8). 05 COUNT-%[1]d PIC S9(9) COMP.\n", i)
		members = append(members, fmt.Sprintf(`"NAME-%d":"Customer %d","CODE-%[1]d":"EUR","AMOUNT-%[1]d":%[3]d.%02d,"DATE-%[1]d":%[5]d,"COUNT-%[1]d":%[6]d`,
			i, random.IntN(1e5), random.IntN(2e6)-1e6, random.IntN(100), random.IntN(2e8-1)-1e8+1, random.IntN(2e5)-1e5))
	}
	return source, []byte("{" + strings.Join(members, ",") + "}")
}

func TestRandomRecordsReturn(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 100 {
		source, object := fortyFields(random)
		c := codecOf(t, source, options{LetterSigns: i%3 == 0}, []int{500, 1208}[i%2], []codec.Encoding{273, 546}[i/2%2])
		record, _, err := c.AppendRecord(nil, object)
		if back, _, _ := c.AppendJSON(nil, record); !bytes.Equal(back, object) {
			t.Fatalf("%s returns as %s, %v", object, back, err)
		}
	}
}

// FuzzCopybook checks that whatever is read is sound JSON, and that whatever is written can be read.
func FuzzCopybook(f *testing.F) {
	f.Add(variant, "IS-N", unhex("d4123d40"))
	f.Add("01 R. 05 K PIC 9. 05 N OCCURS 2 DEPENDING K. 10 F COMP-1. 10 V PIC SV9P.", "", []byte(`{"K":1,"N":[{"F":1e3,"V":0}]}`))
	f.Add("000100 01 R. 05 N PIC S9V9 SIGN LEADING SEPARATE.\n000200 05 G PIC G SYNC.", "", []byte(`{"N":"1.5","G":"\u65e5"}`))
	f.Fuzz(func(t *testing.T, source, rule string, data []byte) {
		var o options
		if rule != "" {
			o = rules("N", rule)
		}
		layout, err := copybook.Parse([]byte(source), o)
		if err != nil || layout.Size() > 1<<16 {
			return
		}
		c, err := layout.Codec(939, 0)
		if err != nil {
			return
		}
		if object, _, err := c.AppendJSON(nil, data); err == nil && !json.Valid(object) {
			t.Fatalf("%x reads as %s", data, object)
		}
		if record, _, err := c.AppendRecord(nil, data); err == nil && len(record) > layout.Size() {
			t.Fatalf("%s is written as %x", data, record)
		}
	})
}

func BenchmarkFortyFields(b *testing.B) {
	source, object := fortyFields(rand.New(rand.NewPCG(1, 2)))
	c := codecOf(b, source, options{}, 37, 0)
	record, _, err := c.AppendRecord(nil, object)
	if err != nil {
		b.Fatal(err)
	}
	var out []byte
	b.Run("to-JSON", func(b *testing.B) {
		for b.Loop() {
			out, _, _ = c.AppendJSON(out[:0], record)
		}
	})
	b.Run("to-record", func(b *testing.B) {
		for b.Loop() {
			out, _, _ = c.AppendRecord(out[:0], object)
		}
	})
}

func TestRulesRefuseAnAmbiguousComma(t *testing.T) {
	for _, picture := range []string{"999", "XXX"} {
		_, err := copybook.Parse([]byte("01 R. 05 T PIC "+picture+". 88 C VALUE 1,2. 05 A PIC X. 05 B REDEFINES A PIC 9."), rules("B", "C"))
		expectError(t, picture, err, `"1,2"`)
	}
}

func TestRulesDoNotTakeHexadecimalForDecimal(t *testing.T) {
	const source = "01 R. 05 T PIC 9(4) COMP. 05 A PIC X. 05 B REDEFINES A PIC 9."
	_, err := copybook.Parse([]byte(source), rules("B", "T = X'0010'"))
	expectError(t, source, err, "in decimal")
	codecOf(t, source, rules("B", "T = X'0001'"), 37, 0)
}
