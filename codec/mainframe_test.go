package codec_test

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/crossmq/crossmq/codec"
)

// The bytes are ICU's.
func TestAsianText(t *testing.T) {
	for _, c := range []struct {
		ccsid       int
		text, bytes string
	}{
		{939, "A日本b", "c1 0e 4562 4566 0f 82"}, {930, "日", "0e 4562 0f"}, {1399, "か゚か", "0e ecb5 4486 0f"},
		{943, "A日ｱ", "41 93fa b1"}, {954, "日ｱ丂", "c6fc 8eb1 8fb0a1"}, {970, "한", "c7d1"}, {950, "中", "a4a4"}, {1386, "中", "d6d0"},
	} {
		page := cs{CCSID: c.ccsid}
		if got := convert(t, c.text, utf8CS, page, table); got != unhex(c.bytes) {
			t.Errorf("%s to %d: %x", c.text, c.ccsid, got)
		}
		if got := convert(t, unhex(c.bytes), page, utf8CS, table); got != c.text {
			t.Errorf("%s from %d: %s", c.bytes, c.ccsid, got)
		}
	}
	if _, _, err := codec.Convert(nil, []byte(unhex("c1 0e 4562 45")), cs{CCSID: 939}, utf8CS, table); err == nil || !strings.Contains(err.Error(), "offset 4") {
		t.Errorf("half a character: %v", err)
	}
}

func TestCopyEqualsConvertHoweverTheInputIsCut(t *testing.T) {
	text := "\uFEFF" + strings.Repeat("ab日本か゚𠮟é\n", 9)
	for _, pair := range [][2]int{{1208, 1399}, {1399, 1208}, {1200, 1390}, {1390, 1399}, {1399, 1202}} {
		from, to := cs{CCSID: pair[0]}, cs{CCSID: pair[1]}
		o := codec.Options{Substitute: true}
		src := convert(t, text, utf8CS, from, o)
		var out bytes.Buffer
		if _, err := codec.Copy(&out, iotest.OneByteReader(strings.NewReader(src)), from, to, o); err != nil || out.String() != convert(t, src, from, to, o) {
			t.Errorf("%v: %x, %v", pair, out.Bytes(), err)
		}
	}
	_, err := codec.Copy(new(bytes.Buffer), strings.NewReader(strings.Repeat("a", 300_000)+"€"), utf8CS, cs{CCSID: 37}, table)
	if err == nil || !strings.Contains(err.Error(), "offset 300000") {
		t.Errorf("a late fault: %v", err)
	}
}

func TestS390Floats(t *testing.T) {
	for text, want := range map[string]string{
		"1": "41100000", "-118.625": "c276a000", "100": "42640000", "0.1": "401999999999999a", "0": "00000000",
		"0.99999999": "41100000", "1.00000048": "41100001", "1.000000476837158203125": "41100000", "1e-90": "00000000",
	} {
		b := make([]byte, len(want)/2)
		if err := codec.Mainframe.ParseFloat(b, text); err != nil || string(b) != unhex(want) {
			t.Errorf("%s: %x, %v", text, b, err)
		}
	}
	short, long := make([]byte, 4), make([]byte, 8)
	for _, err := range []error{
		codec.Mainframe.PutFloat(long, 1e76), codec.ConvertFloat(short, []byte(unhex("7fffffff")), 785, 273), codec.BigEndian.ParseFloat(short, "1e39"),
	} {
		if !errors.Is(err, codec.ErrOverflow) {
			t.Errorf("got %v, want an overflow", err)
		}
	}
	if err := codec.Mainframe.PutFloat(long, math.NaN()); !errors.Is(err, codec.ErrNotFinite) {
		t.Errorf("NaN: %v", err)
	}
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 2000 {
		b, back := make([]byte, 4<<(i%2)), make([]byte, 4<<(i%2))
		codec.Mainframe.PutUint(b, random.Uint64())
		b[1] |= 0x10 << (i / 2 % 4) // normalized
		text, _ := codec.Mainframe.AppendFloat(nil, b)
		if err := codec.Mainframe.ParseFloat(back, string(text)); err != nil || !bytes.Equal(back, b) {
			t.Fatalf("%x reads as %s, which is %x, %v", b, text, back, err)
		}
	}
}

const (
	pcfLittle = "07000000 24000000 03000000 63000000 01000000 01000000 00000000 00000000 03000000" +
		"04000000 18000000 e0070000 00000000 03000000 51c3a900" + "17000000 18000000 01000000 00000000 0807060504030201" +
		"09000000 14000000 02000000 02000000 01020000"
	pcfMainframe = "00000007 00000024 00000003 00000063 00000001 00000001 00000000 00000000 00000003" +
		"00000004 00000018 000007e0 00000000 00000002 d8510000" + "00000017 00000018 00000001 00000000 0102030405060708" +
		"00000009 00000014 00000002 00000002 01020000"
)

func TestPCF(t *testing.T) {
	little, mainframe := cs{CCSID: 1208, Encoding: 546}, cs{CCSID: 500, Encoding: 785}
	src := []byte(unhex(pcfLittle))
	out, _, err := codec.ConvertPCF(src, little, mainframe, table)
	if back, _, _ := codec.ConvertPCF(out, mainframe, little, table); err != nil || string(out) != unhex(pcfMainframe) || !bytes.Equal(back, src) {
		t.Errorf("%x, %v, and back %x", out, err, back)
	}
	for n := range src {
		if _, _, err := codec.ConvertPCF(src[:n], little, mainframe, table); err == nil {
			t.Errorf("%d bytes pass for a whole message", n)
		}
	}
}

func FuzzPCF(f *testing.F) {
	f.Add([]byte(unhex(pcfLittle)))
	f.Fuzz(func(t *testing.T, src []byte) {
		out, _, err := codec.ConvertPCF(src, cs{Encoding: 546}, cs{Encoding: 273}, table)
		if back, _, _ := codec.ConvertPCF(out, cs{Encoding: 273}, cs{Encoding: 546}, table); err == nil && !bytes.Equal(back, src) {
			t.Fatalf("%x returns as %x", src, back)
		}
	})
}
