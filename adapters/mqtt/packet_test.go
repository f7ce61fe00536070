package mqtt

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"
)

func readAll(from io.Reader) (all []packet, r *packetReader) {
	r = &packetReader{from: from}
	for {
		batch, err := r.next()
		if err != nil {
			return all, r
		}
		all = append(all, batch...)
	}
}

func TestPacketsSurviveAnyCut(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 8))
	var stream []byte
	var bodies [][]byte
	for i := range 200 {
		body := bytes.Repeat([]byte{byte(i)}, r.IntN(1<<r.IntN(20)))
		stream, bodies = append(binary.AppendUvarint(append(stream, byte(i)), uint64(len(body))), body...), append(bodies, body)
	}
	for _, cut := range []func(io.Reader) io.Reader{iotest.HalfReader, iotest.OneByteReader, iotest.DataErrReader} {
		got, _ := readAll(cut(bytes.NewReader(stream)))
		if len(got) != len(bodies) {
			t.Fatalf("%d packets", len(got))
		}
		for i, p := range got {
			if p.first != byte(i) || !bytes.Equal(p.body, bodies[i]) {
				t.Fatalf("packet %d differs", i)
			}
		}
	}
}

func TestClaimedLengthAllocatesNothing(t *testing.T) {
	if _, r := readAll(strings.NewReader("\x30\xff\xff\xff\x7fabc")); cap(r.unread) > readChunk {
		t.Errorf("a buffer of %d bytes", cap(r.unread))
	}
}

func FuzzPackets(f *testing.F) {
	f.Add([]byte("\x32\x07\x00\x01a\x00\x07\x00x\x40\x03\x00\x01\x10\x20\x06\x01\x00\x03\x21\x00\x14"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		all, _ := readAll(bytes.NewReader(stream))
		for _, p := range all {
			if topic, _, content, err := p.publish(); err == nil && !bytes.HasSuffix(p.body, content) {
				t.Errorf("topic %q, content %q", topic, content)
			}
			if _, err := p.ack(); err == nil || len(p.body) >= 2 {
				_ = new(welcome).read(p)
			}
		}
	})
}
