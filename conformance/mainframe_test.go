//go:build lab

package conformance

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/codec/copybook"
	"github.com/crossmq/crossmq/conformance/lab"
)

var unicodeText = codec.Charset{CCSID: codec.UTF8}

// uconvEach converts many texts in one run of ICU's uconv. One that it cannot convert comes back empty, or with %X.
func uconvEach(t *testing.T, texts []string, from, to, fromNewline, toNewline string) []string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "uconv", "--no-fallback", "--from-callback", "escape-unicode", "--to-callback", "skip", "-f", from, "-t", to)
	out := strings.Split(lab.Output(t, cmd, strings.Join(texts, fromNewline)), toNewline)
	if len(out) != len(texts) {
		t.Fatalf("uconv gave %d answers to %d texts", len(out), len(texts))
	}
	return out
}

func converter(t *testing.T, from, to codec.Charset) codec.Converter {
	t.Helper()
	c, err := codec.NewConverter(from, to, codec.Options{Newline: codec.Table})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func newlineOf(ccsid int) string {
	if codec.IsEBCDIC(ccsid) {
		return "\x25"
	}
	return "\n"
}

// writtenOtherwise holds the bytes behind the differences that docs/ccsids.md lists.
var writtenOtherwise = map[int]string{
	437: "1a1c7fe6", 850: "1a1c7f", 858: "1a1c7f", 874: "1a1c7f808182838485868788898a8b8c8d8e8f909192939495969798999a9b9c9d9e9fa0fcfdfeff",
	813: "a4a5aab4b7", 4909: "a5aab4b7", 916: "afb7fdfe", 1250: "80", 1251: "88", 1252: "808e9e", 1253: "80aa", 5349: "aa", 1254: "80",
	1255: "80a1aab8babfcad7d8", 5351: "a1aab8babfcad7d8", 9447: "ca", 1256: "808a8f989a9faac0ff", 5352: "8a8f989a9faac0ff",
	1257: "808d8e8f9d9eb4ff", 5353: "8d8e8f9d9eb4ff", 1258: "80",
}

func TestEveryCodePointIsWrittenAsICUDoes(t *testing.T) {
	t.Parallel()
	var all []string
	for r := range rune(unicode.MaxRune + 1) {
		if utf8.ValidRune(r) && r != '\n' {
			all = append(all, string(r))
		}
	}
	lower := slices.Index(all, "\U00010000")
	upper := strings.Join(all[lower:], "")
	for _, ccsid := range codec.CCSIDs() {
		if ccsid == codec.UTF8 || codec.IsUTF16(ccsid) || ccsid == notInICU {
			continue
		}
		chars := all
		if !codec.IsWide(ccsid) {
			// One question covers the upper planes, of which a single-byte page has nothing.
			chars = all[:lower]
			_, lacking, _ := codec.Convert(nil, []byte(upper), unicodeText, codec.Charset{CCSID: ccsid}, codec.Options{Substitute: true})
			if theirs := uconvEach(t, []string{upper}, "utf-8", icuName(ccsid), "\n", newlineOf(ccsid))[0]; theirs != "" || lacking != len(all)-lower {
				t.Errorf("CCSID %d lacks %d characters above U+FFFF, and ICU writes %x", ccsid, lacking, theirs)
			}
		}
		c := converter(t, unicodeText, codec.Charset{CCSID: ccsid})
		var ours, differing []byte
		for i, theirs := range uconvEach(t, chars, "utf-8", icuName(ccsid), "\n", newlineOf(ccsid)) {
			if ours, _, _ = c.Append(ours[:0], []byte(chars[i])); string(ours) != theirs {
				differing = append(append(differing, ours...), theirs...)
			}
		}
		slices.Sort(differing)
		if got := hex.EncodeToString(slices.Compact(differing)); got != writtenOtherwise[ccsid] {
			t.Errorf("CCSID %d and ICU write different characters as the bytes %q, want %q", ccsid, got, writtenOtherwise[ccsid])
		}
	}
}

func TestEveryAsianCodeIsReadAsICUDoes(t *testing.T) {
	t.Parallel()
	for _, ccsid := range slices.DeleteFunc(codec.CCSIDs(), func(ccsid int) bool { return !codec.IsWide(ccsid) }) {
		name, newline, page := "ibm-"+strconv.Itoa(ccsid), newlineOf(ccsid), codec.Charset{CCSID: ccsid}
		var codes []string
		for code := range 1 << 16 {
			switch pair := string([]byte{byte(code >> 8), byte(code)}); {
			case strings.Contains(pair, newline), codec.IsEBCDIC(ccsid) && strings.ContainsAny(pair, "\x0e\x0f"):
			case code < 256:
				codes = append(codes, pair[1:])
			case codec.IsEBCDIC(ccsid):
				codes = append(codes, "\x0e"+pair+"\x0f")
			default:
				codes = append(codes, pair, "\x8f"+pair)
			}
		}
		c, wrong := converter(t, page, unicodeText), 0
		var sound []string
		for i, theirs := range uconvEach(t, codes, name, "utf-8", newline, "\n") {
			ours, _, err := c.Append(nil, []byte(codes[i]))
			if refused := icuEscape.MatchString(theirs); refused != (err != nil) || !refused && string(ours) != theirs {
				if wrong++; wrong <= 3 {
					t.Errorf("CCSID %d reads %x as %+q (%v), and ICU as %+q", ccsid, codes[i], ours, err, theirs)
				}
			} else if !refused {
				sound = append(sound, theirs)
			}
		}
		// All the characters in one text, out of order, try the shifts and the pairs that have one code.
		random := rand.New(rand.NewPCG(1, uint64(ccsid)))
		random.Shuffle(len(sound), func(i, j int) { sound[i], sound[j] = sound[j], sound[i] })
		text := strings.Join(sound, "")
		theirs := uconvEach(t, []string{text}, "utf-8", name, "\n", newline)[0]
		ours, _, err := converter(t, unicodeText, page).Append(nil, []byte(text))
		back, _, backErr := c.Append(nil, []byte(theirs))
		if err != nil || backErr != nil || string(ours) != theirs || string(back) != uconvEach(t, []string{theirs}, name, "utf-8", newline, "\n")[0] || len(sound) < 7000 {
			t.Errorf("CCSID %d: a text of %d characters differs: %v, %v", ccsid, len(sound), err, backErr)
		}
	}
}

func TestNumbersAgreeWithIBM(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	whole := func(limit int64) func() string {
		return func() string { return strconv.FormatInt(random.Int64N(limit)-random.Int64N(limit), 10) }
	}
	// A short S/390 float holds any 21 bits, and IBM's class cuts off what crossmq would round.
	float := func(bits int) func() string {
		return func() string {
			return new(big.Float).SetFloat64(math.Ldexp(float64(random.Int64N(1<<bits)-1<<(bits-1)), random.IntN(120)-80)).Text('g', 200)
		}
	}
	kinds := []struct {
		name, clause string
		value        func() string
	}{
		{"short", "PIC S9(4) COMP-5", whole(math.MaxInt16)}, {"int", "PIC S9(9) COMP-5", whole(math.MaxInt32)},
		{"long", "PIC S9(18) COMP-5", whole(math.MaxInt64)}, {"decimal2", "PIC S9(3) COMP-3", whole(1e3)},
		{"decimal4", "PIC S9(7) COMP-3", whole(1e7)}, {"decimal8", "PIC S9(15) COMP-3", whole(1e15)},
		{"float", "COMP-1", float(21)}, {"double", "COMP-2", float(53)},
	}
	var questions, ours []string
	for _, kind := range kinds {
		layout, err := copybook.Parse([]byte("01 N "+kind.clause+"."), copybook.Options{})
		if err != nil {
			t.Fatal(err)
		}
		for _, encoding := range []codec.Encoding{273, 546, 785, 0x121, 0x312} {
			c, _ := layout.Codec(37, encoding)
			for range 100 {
				value := kind.value()
				record, _, err := c.AppendRecord(nil, []byte(`{"N":`+value+`}`))
				object, _, _ := c.AppendJSON(nil, record)
				if again, _, _ := c.AppendRecord(nil, object); err != nil || !bytes.Equal(again, record) {
					t.Fatalf("%s %s in %d: %x reads as %s, which is %x: %v", kind.name, value, encoding, record, object, again, err)
				}
				questions, ours = append(questions, fmt.Sprintf("%d %s %s", encoding, kind.name, value)), append(ours, hex.EncodeToString(record))
			}
		}
	}
	theirs, wrong := strings.Fields(lab.RunJava(t, strings.Join(questions, "\n"), "IbmNumbers")), map[string]bool{}
	if len(theirs) != len(ours) {
		t.Fatalf("%d answers to %d questions", len(theirs), len(ours))
	}
	for i, question := range questions {
		if kind := question[:strings.LastIndex(question, " ")]; ours[i] != theirs[i] && !wrong[kind] {
			wrong[kind] = true
			t.Errorf("%s: %s, and IBM writes %s", question, ours[i], theirs[i])
		}
	}
}

func TestRecordsAgreeWithGnuCOBOL(t *testing.T) {
	t.Parallel()
	const want = `{"TEXT-X":"a\"b","TEXT-A":"XYZ","TEXT-RIGHT":"r","EDITED":"$ 1,234.50CR","PLAIN":12.3,"TRAIL":-120,"LEAD":456,` +
		`"SEPARATE-SIGNS":{"TRAIL-SEP":-1.05,"LEAD-SEP":7},"THOUSANDS":42000,"TINY":-0.0012,"PACK-EVEN":9876,` +
		`"PACK-LONG":-1234567890123456789012.123456789,"HALF":-9999,"FLAG":"O","FULL-WORD":1234567.89,"DOUBLE-WORD":999999999999999999,` +
		`"NATIVE-HALF":65535,"SHORT-FLOAT":-118.625,"LONG-FLOAT":0.5,"AS-NUMBER":-7654321,"ROWS":[{"CELL":[1,2]},{"CELL":[3,4]}],` +
		`"ITEM-COUNT":2,"ITEM":[1,-2]}`
	for sign, letters := range map[string]bool{"ASCII": false, "EBCDIC": true} {
		program := filepath.Join(t.TempDir(), "every")
		// COMP-5 and floats are in the machine's order, so the other binary fields must be too.
		lab.Output(t, exec.CommandContext(t.Context(), "cobc", "-x", "-fbinary-size=2-4-8", "-fbinary-byteorder=native", "-fsign="+sign,
			"-I", "cobol", "-o", program, "cobol/every.cob"), "")
		record := lab.Output(t, exec.CommandContext(t.Context(), program), "")
		layout, err := copybook.Load("cobol/every.cpy", copybook.Options{Redefines: map[string]string{"AS-NUMBER": "IS-NUMBER"}, LetterSigns: letters})
		if err != nil {
			t.Fatal(err)
		}
		const littleEndianButForPacked = 0x212
		c, _ := layout.Codec(819, littleEndianButForPacked)
		if got, _, err := c.AppendJSON(nil, []byte(record)); string(got) != want {
			t.Errorf("%s signs: %x reads as %s, %v", sign, record, got, err)
		}
		if got, _, err := c.AppendRecord(nil, []byte(want)); string(got) != record {
			t.Errorf("%s signs: wrote\n%x, %v; GnuCOBOL wrote\n%x", sign, got, err, record)
		}
	}
}

// IBM's class cuts off the bits that a short S/390 float has no room for, so crossmq may write the next value up.
func TestShortFloatsRoundWhereIBMCuts(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(3, 4))
	var values []float64
	var questions []string
	for range 1000 {
		value := math.Ldexp(float64(1<<23+random.Int64N(1<<23)), random.IntN(200)-120)
		values, questions = append(values, value), append(questions, fmt.Sprint("785 float ", value))
	}
	answers := strings.Fields(lab.RunJava(t, strings.Join(questions, "\n"), "IbmNumbers"))
	for i, value := range values {
		theirs, _ := hex.DecodeString(answers[i])
		ours := make([]byte, 4)
		err := codec.Mainframe.PutFloat(ours, value)
		steps := codec.Mainframe.Int(ours) - codec.Mainframe.Int(theirs)
		nearer := math.Abs(codec.Mainframe.Float(ours)-value) <= value-codec.Mainframe.Float(theirs)
		if err != nil || steps < 0 || steps > 1 || !nearer {
			t.Errorf("%g: %x, %v, and IBM writes %x", value, ours, err, theirs)
		}
	}
}
