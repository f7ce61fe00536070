package codec_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/crossmq/crossmq/codec"
)

type cs = codec.Charset

var (
	utf8CS = cs{CCSID: codec.UTF8}
	table  = codec.Options{Newline: codec.Table}
)

func unhex(s string) string {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		panic(err)
	}
	return string(b)
}

func convert(t *testing.T, src string, from, to cs, o codec.Options) string {
	t.Helper()
	out, _, err := codec.Convert([]byte("kept"), []byte(src), from, to, o)
	if err != nil || !bytes.HasPrefix(out, []byte("kept")) {
		t.Fatalf("%x from %v to %v: %q, %v", src, from, to, out, err)
	}
	return string(out[len("kept"):])
}

func TestKnownBytesBothWays(t *testing.T) {
	for _, c := range []struct {
		text    string
		to      cs
		newline codec.Newline
		want    string
	}{
		{"[OK]!", cs{CCSID: 500}, 0, "4a d6 d2 5a 4f"},
		{"[OK]!", cs{CCSID: 37}, 0, "ba d6 d2 bb 5a"},
		{"[OK]!", cs{CCSID: 1047}, 0, "ad d6 d2 bd 5a"},
		{"[]!^", cs{CCSID: 273}, 0, "63 fc 4f 5f"},
		{"€", cs{CCSID: 1140}, 0, "9f"},
		{"€", cs{CCSID: 1142}, 0, "5a"},
		{"€\u0081", cs{CCSID: 5348}, 0, "80 81"},
		{"A\nB", cs{CCSID: 278}, codec.NLToLF, "c1 25 c2"},
		{"A\nB\u0085", cs{CCSID: 278}, codec.Swap, "c1 15 c2 25"},
		{"A\nB\u0085", cs{CCSID: 278}, codec.Table, "c1 25 c2 15"},
		{"a😀", cs{CCSID: 1200}, 0, "0061 d83d de00"},
		{"a😀", cs{CCSID: 17584, Encoding: 546}, 0, "6100 3dd8 00de"},
		{"a", cs{CCSID: 1201, Encoding: 546}, 0, "0061"},
		{"a", cs{CCSID: 1202}, 0, "6100"},
	} {
		o := codec.Options{Newline: c.newline}
		if got := convert(t, c.text, utf8CS, c.to, o); got != unhex(c.want) {
			t.Errorf("%q to %v: %x, want %s", c.text, c.to, got, c.want)
		}
		if got := convert(t, unhex(c.want), c.to, utf8CS, o); got != c.text {
			t.Errorf("%s from %v: %q, want %q", c.want, c.to, got, c.text)
		}
	}
}

func TestOneWayConversions(t *testing.T) {
	for name, c := range map[string]struct {
		src      string
		from, to cs
		want     string
	}{
		"NL and LF both read as LF":    {"\x15\x25", cs{CCSID: 37}, cs{CCSID: 819}, "\n\n"},
		"NL stays NL within EBCDIC":    {"\x15\x25\xba", cs{CCSID: 37}, cs{CCSID: 500}, "\x15\x25\x4a"},
		"UTF-16's mark is dropped":     {unhex("fffe 3c00 6100 2f00 3e00"), cs{CCSID: 1200, Encoding: 546}, utf8CS, "<a/>"},
		"the mark beats the Encoding":  {unhex("fffe 6100"), cs{CCSID: 1200, Encoding: 273}, utf8CS, "a"},
		"UTF-8's mark is dropped":      {"\uFEFFA", utf8CS, cs{CCSID: 37}, "\xc1"},
		"UTF-8 to UTF-8 is left alone": {"\uFEFFA", utf8CS, utf8CS, "\uFEFFA"},
	} {
		if got := convert(t, c.src, c.from, c.to, codec.Options{}); got != c.want {
			t.Errorf("%s: %x, want %x", name, got, c.want)
		}
	}
}

func TestFailuresNameCauseAndPlace(t *testing.T) {
	for _, c := range []struct {
		src         string
		from, to    int
		reason      int32
		text        string
		substituted string
	}{
		{"é€", 1208, 37, 2119, "character U+20AC '€' at offset 2 is not in CCSID 37", "\x51\x3f"},
		{"123456789\x9f", 1252, 819, 2119, "character U+0178 'Ÿ' at offset 9 is not in CCSID 819", "123456789\x1a"},
		{"a\xff", 1208, 1208, 2119, "byte 0xFF at offset 1 starts no character in CCSID 1208", "a\uFFFD"},
		{"a\x80", 367, 1208, 2119, "byte 0x80 at offset 1 starts no character in CCSID 367", "a\uFFFD"},
		{"\x00a\x00", 1200, 1208, 2119, "byte 0x00 at offset 2 starts no character in CCSID 1200", "a\uFFFD"},
		{"\xd8\x3d\x00a", 1200, 1208, 2119, "byte 0xD8 at offset 0 starts no character in CCSID 1200", "\uFFFDa"},
		{"", 4711, 1208, 2111, "unknown source CCSID 4711", ""},
		{"", 1208, 0, 2115, "unknown target CCSID 0", ""},
	} {
		from, to := cs{CCSID: c.from}, cs{CCSID: c.to}
		out, _, err := codec.Convert([]byte("kept"), []byte(c.src), from, to, codec.Options{})
		e, ok := errors.AsType[*codec.Error](err)
		if !ok || e.Reason() != c.reason || e.Error() != c.text || string(out) != "kept" {
			t.Errorf("got %q, %v; want %s", out, err, c.text)
		}
		out, n, err := codec.Convert(nil, []byte(c.src), from, to, codec.Options{Substitute: true})
		if c.substituted != "" && (string(out) != c.substituted || n != 1 || err != nil) {
			t.Errorf("substituting in %x: %x, %d, %v", c.src, out, n, err)
		}
	}
}

func TestAgreesWithXText(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for charset, theirs := range map[cs]encoding.Encoding{
		{CCSID: 37}: charmap.CodePage037, {CCSID: 1047}: charmap.CodePage1047, {CCSID: 1140}: charmap.CodePage1140,
		{CCSID: 819}: charmap.ISO8859_1, {CCSID: 437}: charmap.CodePage437, {CCSID: 1256}: charmap.Windows1256,
		{CCSID: 1200}:                unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		{CCSID: 1200, Encoding: 546}: unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
	} {
		for range 300 {
			src := make([]byte, 2*r.IntN(40))
			for i := range src {
				src[i] = byte(r.IntN(0xD8)) // no surrogates
			}
			want, err := theirs.NewDecoder().Bytes(src)
			if got := convert(t, string(src), charset, utf8CS, table); err != nil || got != string(want) {
				t.Fatalf("%x from %v: %q, want %q (%v)", src, charset, got, want, err)
			}
			if back := convert(t, string(want), utf8CS, charset, table); back != string(src) {
				t.Fatalf("%q to %v: %x, want %x", want, charset, back, src)
			}
		}
	}
}

func TestEveryDefinedByteReturns(t *testing.T) {
	for _, ccsid := range codec.CCSIDs() {
		defined, page := 0, cs{CCSID: ccsid}
		for b := range 256 {
			src := string([]byte{byte(b)})
			if text, _, err := codec.Convert(nil, []byte(src), page, utf8CS, table); err == nil {
				defined++
				if back := convert(t, string(text), utf8CS, page, table); back != src && !codec.IsWide(ccsid) { // which have shifts, and two codes for some characters
					t.Errorf("CCSID %d: %x returns as %x", ccsid, src, back)
				}
			}
		}
		if defined < 128 && !codec.IsUTF16(ccsid) {
			t.Errorf("CCSID %d has %d characters", ccsid, defined)
		}
	}
}

func TestNames(t *testing.T) {
	for _, ccsid := range append(codec.CCSIDs(), 4711) {
		if got, ok := codec.ParseName(codec.JavaName(ccsid)); !ok || got != ccsid {
			t.Errorf("%d is named %s, which reads as %d", ccsid, codec.JavaName(ccsid), got)
		}
	}
	for name, want := range map[string]int{
		"utf8": 1208, "Cp037": 37, "ibm-500": 500, "IBM01140": 1140, "ISO8859_15": 923, "Latin1": 819, "8859_1": 819,
		"WINDOWS-1252": 1252, " 273 ": 273, "": 0, "0": 0, "-37": 0, "klingon": 0, "70000": 0,
	} {
		if got, ok := codec.ParseName(name); got != want || ok != (want != 0) {
			t.Errorf("%q: %d, %t", name, got, ok)
		}
	}
	var n codec.Newline
	if err := n.UnmarshalText([]byte("SWAP")); err != nil || n != codec.Swap {
		t.Errorf("SWAP: %v, %v", n, err)
	}
	if err := n.UnmarshalText([]byte("crlf")); err == nil || !strings.Contains(err.Error(), "nl_to_lf, swap, table") {
		t.Errorf("crlf: %v", err)
	}
}

// FuzzConvert checks that a direct conversion equals one by way of UTF-8, which takes other paths.
func FuzzConvert(f *testing.F) {
	f.Add([]byte("plain text, é€😀 and more plain text"), uint8(40), uint8(8))
	all := codec.CCSIDs()
	f.Fuzz(func(t *testing.T, src []byte, i, j uint8) {
		from, to := cs{CCSID: all[int(i)%len(all)]}, cs{CCSID: all[int(j)%len(all)]}
		text, _, err := codec.Convert(nil, src, from, utf8CS, table)
		if err != nil || bytes.HasPrefix(text, []byte("\uFEFF")) {
			return
		}
		o := codec.Options{Newline: codec.Table, Substitute: true}
		direct, indirect := convert(t, string(src), from, to, o), convert(t, string(text), utf8CS, to, o)
		if !utf8.Valid(text) || direct != indirect {
			t.Fatalf("%v to %v: %x directly, %x by way of %q", from, to, direct, indirect, text)
		}
	})
}

func BenchmarkConvert(b *testing.B) {
	for name, line := range map[string]string{"plain": "PAY 0042 to account 7, 12.50 EUR", "accents": "PAY 0042 to accöunt 7, 12.50 EUR"} {
		for _, pair := range [][2]int{{500, 1208}, {1208, 500}, {819, 37}, {1200, 1208}} {
			from, to := cs{CCSID: pair[0]}, cs{CCSID: pair[1]}
			src, _, _ := codec.Convert(nil, []byte(strings.Repeat(line, 32)), utf8CS, from, codec.Options{})
			b.Run(name+"/"+strconv.Itoa(pair[0])+"-to-"+strconv.Itoa(pair[1]), func(b *testing.B) {
				b.SetBytes(int64(len(src)))
				b.ReportAllocs()
				var out []byte
				for b.Loop() {
					out, _, _ = codec.Convert(out[:0], src, from, to, codec.Options{})
				}
			})
		}
	}
}
