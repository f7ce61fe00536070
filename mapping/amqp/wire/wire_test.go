package wire

import (
	"bytes"
	"encoding/hex"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/message"
)

func read(data []byte) (message.Value, error) {
	r := NewReader(data)
	v := r.Value()
	return v, r.Err()
}

func unhex(s string) []byte {
	b, _ := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	return b
}

func TestValuesSurviveAndCutOnesFail(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 20000 {
		want := messagetest.Value(r, 3)
		data := Append(nil, want)
		if got, err := read(data); err != nil || !got.Equal(want) || !Encodable(want) {
			t.Fatalf("%x: got %s, %v; want %s", data, got.Text(), err, want.Text())
		}
		if _, err := read(data[:r.IntN(len(data))]); err == nil {
			t.Fatalf("a part of %x was read as a value", data)
		}
	}
}

func TestEncodingsThatWeDoNotWrite(t *testing.T) {
	yes, described := message.BoolValue(true), message.DescribedValue(ULong(7), message.IntValue(-1))
	for encoded, want := range map[string]message.Value{
		"56 01":                     yes,
		"c0 02 01 41":               message.ListValue(yes),
		"c1 03 02 41 41":            message.MapValue(yes, yes),
		"e0 02 02 41":               message.ArrayValue(message.Bool, yes, yes),
		"e0 07 02 00 5307 54 ff ff": message.ArrayValue(message.Described, described, described),
		"e0 05 01 e0 02 01 41":      message.ArrayValue(message.Array, message.ArrayValue(message.Bool, yes)),
	} {
		got, err := read(unhex(encoded))
		again, _ := read(Append(nil, got))
		if err != nil || !got.Equal(want) || !again.Equal(want) {
			t.Errorf("%s: got %s, then %s, %v", encoded, got.Text(), again.Text(), err)
		}
	}
}

func TestLimits(t *testing.T) {
	for encoded, want := range map[string]string{
		strings.Repeat("00 44", 65) + "40": "nested more than 64",
		"d0 00000004 ffffffff":             "cannot hold",
		"f0 00000005 ffffffff 40":          "more values",
		"c0 03 01 41 41":                   "should have ended",
		"01":                               "offset 0: 0x01 is not a type code",
	} {
		if _, err := read(unhex(encoded)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", encoded, err, want)
		}
	}
}

func TestFramesAreCutFromAnyReads(t *testing.T) {
	stream := []byte("AMQP\x00\x01\x00\x00")
	for id := range uint32(300) {
		stream = AppendTransfer(stream, 1, id, false, false, bytes.Repeat([]byte{byte(id)}, 1000))
	}
	for _, from := range []io.Reader{bytes.NewReader(stream), iotest.OneByteReader(bytes.NewReader(stream))} {
		r, frames := FrameReader{From: from, Limit: 2048}, make([]Frame, 301)
		for i := range frames {
			if err := r.Next(&frames[i]); err != nil {
				t.Fatal(err)
			}
		}
		for id, f := range frames[1:] {
			if f.Kind != Transfer || f.Uint(TransferID) != uint32(id) || bytes.Count(f.Payload, []byte{byte(id)}) != 1000 {
				t.Fatalf("frame %d is %v %d", id, f.Kind, f.Uint(TransferID))
			}
		}
	}
	r := FrameReader{From: strings.NewReader("HTTP/1.1 400 Bad Request"), Limit: 2048}
	if err := r.Next(new(Frame)); err == nil || !strings.Contains(err.Error(), "not an AMQP 1.0 frame") {
		t.Errorf("got %v", err)
	}
}

func TestAllowanceWraps(t *testing.T) {
	if got := [...]uint32{Allowance(1<<32-2, 10, 3), Allowance(0, 2, 5)}; got != [...]uint32{5, 0} {
		t.Errorf("got %v", got)
	}
}

func FuzzValue(f *testing.F) {
	r := rand.New(rand.NewPCG(2, 2))
	for range 50 {
		f.Add(Append(nil, messagetest.Value(r, 3)))
	}
	f.Add(unhex("e0 07 02 00 5307 54 ff ff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if v, err := read(data); err == nil && Encodable(v) {
			if again, err := read(Append(nil, v)); err == nil && !again.Equal(v) {
				t.Fatalf("%s became %s", v.Text(), again.Text())
			}
		}
	})
}

func FuzzFrames(f *testing.F) {
	f.Add(AppendSettlement(AppendTransfer(nil, 0, 1, false, true, []byte("x")), true, 1, 2, Accepted.List()))
	f.Fuzz(func(t *testing.T, stream []byte) {
		r, total := FrameReader{From: bytes.NewReader(stream), Limit: 1024}, 0
		for frame := new(Frame); r.Next(frame) == nil; total += len(frame.Bytes) {
			if !bytes.HasPrefix(stream[total:], frame.Bytes) {
				t.Fatalf("the frame at %d is not what was sent", total)
			}
		}
	})
}

func TestAPayloadIsCutIntoTheSameFramesWhereverItsHeadEnds(t *testing.T) {
	const room = 100
	whole := bytes.Repeat([]byte("0123456"), 40)
	var want []byte
	for at := 0; at < len(whole); at += room {
		want = AppendTransfer(want, 1, 2, false, at+room < len(whole), whole[at:min(at+room, len(whole))])
	}
	for head := range len(whole) + 1 {
		var got []byte
		for p := (Payload{whole[:head], whole[head:]}); p.Len() > 0; {
			got = p.AppendFrame(got, 1, 2, false, room+TransferOverhead)
		}
		if !bytes.Equal(got, want) {
			t.Fatalf("with a head of %d bytes: %x", head, got)
		}
	}
}

func TestStagedMessagesOfAnySizeStayWholeWhenTheirMemoryServesAgain(t *testing.T) {
	var staging Staging
	var sent, joined [][]byte
	for i, size := range []int{PartSize + 1, 10, 0, 2*PartSize + 70_000, PartSize} {
		whole, staged := bytes.Repeat([]byte{byte(i), 1, 2, 3, 4, 5, 6}, size/7+1)[:size], staging.Get()
		for at := 0; at < size; at += 65_000 {
			staged.Add(whole[at:min(at+65_000, size)])
		}
		if staged.Len() != size {
			t.Errorf("%d bytes count as %d", size, staged.Len())
		}
		sent, joined = append(sent, whole), append(joined, staged.Join())
		staging.Put(staged)
	}
	for i := range sent {
		if !bytes.Equal(joined[i], sent[i]) {
			t.Errorf("the message of %d bytes has changed", len(sent[i]))
		}
	}
}
