package dump_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/mapping/dump"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/rfh2"
)

const sample = "\uFEFF* DMPMQMSG\rA VER 1\r\nA FMT MQSTR\r\nA COI 0a0B\r\nA RTQ\r\nA AID me\r\n\r\nX 4869 <Hi>\r\nS \" ~\"a~~\"\r\nT  b\r\nN\r\nX \r\n"

func TestEveryKindOfLine(t *testing.T) {
	r := dump.NewReader(strings.NewReader(sample))
	first, err := r.Read()
	md, _, end, _ := rfh2.ParseMD(first)
	if err != nil || md.Version != 1 || md.Next.Format != "MQSTR" || md.CorrelID != [24]byte{10, 11} || md.ApplIdentityData != "me" || string(first[end:]) != "Hi \"a~ b\n" {
		t.Errorf("%+v, %q, %v", md, first[end:], err)
	}
	second, err := r.Read()
	if md, _, end, _ = rfh2.ParseMD(second); err != nil || md != rfh2.NewMD() || end != len(second) {
		t.Errorf("%+v, %v", md, err)
	}
	if _, err := r.Read(); !errors.Is(err, io.EOF) {
		t.Errorf("at the end: %v", err)
	}
}

func TestABadMessageNamesItsLineAndSparesTheNext(t *testing.T) {
	for _, bad := range []string{"A XYZ 1\nX 00", "A PRI high\nX 00", "A FMT TOO-LONG-BY-FAR\nX 00", "X 123", "X 12 34", "S \"a", "hello", "A PRI 1"} {
		r := dump.NewReader(strings.NewReader("N\n" + bad + "\nN\nT next"))
		_, err := r.Read()
		if e, ok := errors.AsType[*dump.Error](err); !ok || e.Line != 2 || string(e.Text) != "N\n"+bad+"\n" {
			t.Errorf("%q: %v", bad, err)
		}
		if next, err := r.Read(); err != nil || !bytes.HasSuffix(next, []byte("next\n")) {
			t.Errorf("after %q: %q, %v", bad, next, err)
		}
	}
}

func TestRandomMessagesReturn(t *testing.T) {
	random, written := rand.New(rand.NewPCG(1, 2)), 0
	for range 300 {
		m := messagetest.Random(random)
		form, err := mq.Append(nil, &m, mq.Defaults(), time.UnixMilli(0))
		if err != nil {
			continue
		}
		text, err := dump.Append(nil, form)
		if err != nil {
			continue
		}
		if back, err := dump.NewReader(bytes.NewReader(text)).Read(); err != nil || !bytes.Equal(back, form) {
			t.Fatalf("%x returns as %x, %v", form, back, err)
		}
		written++
	}
	if written < 200 {
		t.Errorf("only %d could be written", written)
	}
}

func FuzzReader(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, text string) {
		r := dump.NewReader(strings.NewReader(text))
		for range len(text) + 1 {
			if message, _ := r.Read(); message == nil {
				return
			}
		}
		t.Fatal("there are more messages than bytes")
	})
}
