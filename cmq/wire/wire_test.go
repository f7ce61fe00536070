package wire

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
)

// tape is a connection that reads back what was written to it.
type tape struct {
	net.Conn
	data bytes.Buffer
}

func (t *tape) Read(p []byte) (int, error)      { return t.data.Read(p) }
func (t *tape) Write(p []byte) (int, error)     { return t.data.Write(p) }
func (t *tape) SetReadDeadline(time.Time) error { return nil }

func ends(c Compression) (*tape, *Reader, *Writer) {
	conn, terms := new(tape), DefaultTerms()
	terms.Compression = c
	r, w := NewReader(conn), NewWriter(conn)
	r.Begin(context.Background(), terms, nil)
	w.Begin(context.Background(), terms, nil)
	return conn, r, w
}

// randomRecords has runs of messages that differ only in their bodies, some of which need segments.
func randomRecords(r *rand.Rand, n int) (records []Record) {
	next := Record{Address: "a"}
	for range n {
		m := messagetest.Random(r)
		if next.Message != nil && r.IntN(3) > 0 {
			m = *next.Message
		}
		if flat(&m.Body) && m.Body.CCSID == 0 {
			sizes := []int{0, 1, 50, 50, 50, 50, 50, 50, 1000, largeBody - 1, largeBody, MaxPayload - 500 + r.IntN(500), 3 * MaxPayload}
			m.Body.Data = bytes.Repeat([]byte{'a' + byte(r.IntN(26))}, sizes[r.IntN(len(sizes))])
		}
		next.Message, next.Number, next.Position.Seq = &m, next.Number+1, 0
		switch r.IntN(10) {
		case 0:
			next.Number += 5
		case 1:
			next.Address = strings.Repeat("b", r.IntN(3))
		case 2:
			next.Failures, next.Held = r.IntN(2), r.IntN(2) == 0
		case 3, 4:
			next.Position = message.Position{Stream: strings.Repeat("s", r.IntN(3)), Seq: r.Uint64() | 1}
		}
		records = append(records, next)
	}
	return records
}

func packed(t testing.TB, records []Record, c Compression) (*tape, *Reader) {
	conn, reader, writer := ends(c)
	p := Packer{Address: "a", MaxMessageSize: 1 << 20, Lend: true}
	for i := range records {
		if _, fault := p.Add(&records[i]); fault != nil {
			t.Fatal(fault)
		}
	}
	for some := range slices.Chunk(p.Chunks, 50) {
		var frames []Frame
		for _, chunk := range some {
			frames = append(frames, chunk.Frame)
		}
		if err := writer.Write(frames...); err != nil {
			t.Fatal(err)
		}
	}
	return conn, reader
}

func TestEveryFieldSurvivesPacking(t *testing.T) {
	for _, c := range []Compression{NoCompression, Zlib, Zstd} {
		records := randomRecords(rand.New(rand.NewPCG(uint64(c), 1)), 700)
		_, reader := packed(t, records, c)
		u := Unpacker{Address: "a", MaxMessageSize: 1 << 20}
		for len(records) > 0 {
			f, err := reader.Next()
			if err != nil {
				t.Fatal(err)
			}
			run, err := u.Add(f)
			if err != nil {
				t.Fatal(err)
			}
			for ; len(run.Messages) > 0; run.Skip(1) {
				got, want, failures := run.Messages[0], records[0], 0
				if run.Failures != nil {
					failures = run.Failures[0]
				}
				if run.First != want.Number || run.Held != want.Held || failures != want.Failures || got.Address != want.Address ||
					got.Position.Seq != want.Position.Seq || got.Position.Seq != 0 && got.Position != want.Position || got.Fault != nil {
					t.Fatalf("message %d: got %d, %q, %v, %v", want.Number, run.First, got.Address, got.Position, got.Fault)
				}
				got.Address = want.Message.Address
				if got, want := messagetest.Canonical(&got), messagetest.Canonical(want.Message); got != want {
					t.Fatalf("got  %.600s\nwant %.600s", got, want)
				}
				records = records[1:]
			}
		}
	}
}

func TestLikeMessagesShareTheirHeaders(t *testing.T) {
	var records []Record
	for n := range uint64(100) {
		records = append(records, Record{Number: n + 1, Address: "a", Message: &message.Message{Body: message.Text("0123456789")}})
	}
	if conn, _ := packed(t, records, NoCompression); conn.data.Len() > 100*15+1000 {
		t.Errorf("they take %d bytes", conn.data.Len())
	}
}

func TestAFormThatArrivedIsPassedOnByteForByte(t *testing.T) {
	m := messagetest.Random(rand.New(rand.NewPCG(1, 1)))
	form, _ := mq.Append(nil, &m, mq.Options{HeaderByteOrder: mq.LittleEndian}, time.Now())
	m, _ = mq.Decode(form, mq.Options{}, time.Now())
	if conn, _ := packed(t, []Record{{Number: 1, Message: &m}}, NoCompression); len(form) == 0 || !bytes.HasSuffix(conn.data.Bytes(), form) {
		t.Error("it was encoded anew")
	}
}

func TestRememberedHeadersDecodeAsFreshOnes(t *testing.T) {
	r, now := rand.New(rand.NewPCG(7, 8)), time.Now()
	var u Unpacker
	u.MaxMessageSize = 1 << 20
	recalled := 0
	for range 1000 {
		m := messagetest.Random(r)
		form, _ := mq.Append(nil, &m, mq.Options{}, now)
		first, _ := mq.Decode(form, mq.Options{}, now)
		if first.Body.Value.Present() {
			continue
		}
		head := form[:len(form)-len(first.Body.Data)]
		for _, body := range []string{"a", "b", "", "\xff", "<map></map>", `{"long":1}`} {
			var got message.Message
			data := slices.Concat(head, []byte(body))
			if _, ok := u.last.recall(data); ok {
				recalled++
			}
			u.decode(&got, data, now)
			if want, err := mq.Decode(data, mq.Options{}, now); err == nil && messagetest.Canonical(&got) != messagetest.Canonical(&want) {
				t.Fatalf("got  %s\nwant %s", messagetest.Canonical(&got), messagetest.Canonical(&want))
			}
		}
	}
	if recalled < 100 {
		t.Errorf("only %d were recalled", recalled)
	}
}

func TestEveryFlippedBitIsNoticed(t *testing.T) {
	whole := Make(TypeSettle, 1, &Settle{First: 1, Last: 2, Verdict: Accept}).Append(nil)
	for bit := range 8 * len(whole) {
		conn, reader, _ := ends(NoCompression)
		conn.data.Write(whole)
		conn.data.Bytes()[bit/8] ^= 1 << (bit % 8)
		if _, err := reader.Next(); err == nil {
			t.Errorf("bit %d", bit)
		}
	}
}

func TestACompressedPayloadCannotOutgrowTheLimit(t *testing.T) {
	for _, c := range []Compression{Zlib, Zstd} {
		for _, size := range []int{MaxPayload + 1, 20 << 20} {
			conn, reader, _ := ends(c)
			conn.data.Write(Frame{Type: TypeData, Flags: compressed, Payload: c.shrink(make([]byte, size), nil)}.Append(nil))
			if _, err := reader.Next(); !errors.Is(err, &Error{Code: BadFrame}) {
				t.Errorf("compression %d, %d bytes: %v", c, size, err)
			}
		}
	}
}

// FuzzPayload gives each input a right checksum, so that it reaches the parsers.
func FuzzPayload(f *testing.F) {
	_, reader := packed(f, randomRecords(rand.New(rand.NewPCG(2, 2)), 60), NoCompression)
	for frame, err := reader.Next(); err == nil; frame, err = reader.Next() {
		f.Add(frame.Payload[:min(len(frame.Payload), 3000)], []byte("rest"), byte(0))
	}
	f.Add(Make(TypeHello, 0, &Hello{Terms: DefaultTerms(), User: "u"}).Payload, []byte{}, byte(0))
	f.Add(Zstd.shrink([]byte("text"), nil), []byte{}, byte(2))
	f.Fuzz(func(t *testing.T, payload, segment []byte, how byte) {
		conn, reader, _ := ends(Compression(how % 3))
		conn.data.Write(Frame{Type: TypeData, Flags: min(how%3, compressed), Payload: payload}.Append(nil))
		conn.data.Write(Frame{Type: TypeSegment, Payload: segment}.Append(nil))
		conn.data.Write(payload)
		u := Unpacker{MaxMessageSize: 1 << 20}
		for frame, err := reader.Next(); err == nil; frame, err = reader.Next() {
			_, err := u.Add(frame)
			errs := []error{err}
			for _, p := range []Payload{new(Hello), new(Open), new(Opened), new(Settle), new(Credit), new(Error)} {
				errs = append(errs, frame.Parse(p))
			}
			for _, err := range errs {
				if err != nil && !errors.Is(err, &Error{Code: BadFrame}) {
					t.Fatal(err)
				}
			}
		}
	})
}

func TestASmallFramePinsNoLargeOne(t *testing.T) {
	_, reader, writer := ends(NoCompression)
	var kept [][]byte
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	for large := make([]byte, MaxPayload); len(kept) < 200; {
		err := writer.Write(Frame{Type: TypeSegment, Payload: large}, Frame{Type: TypeData, Payload: large[:500]})
		_, largeErr := reader.Next()
		small, smallErr := reader.Next()
		if err := errors.Join(err, largeErr, smallErr); err != nil {
			t.Fatal(err)
		}
		kept = append(kept, small.Payload)
	}
	runtime.GC()
	runtime.ReadMemStats(&after)
	if grown := int64(after.HeapAlloc) - int64(before.HeapAlloc); grown > 4<<20 {
		t.Errorf("%d frames of 500 bytes hold %d bytes", len(kept), grown)
	}
	runtime.KeepAlive(kept)
}

func TestMessagesOutlastLaterSegmentsOverTwoHops(t *testing.T) {
	records := randomRecords(rand.New(rand.NewPCG(7, 7)), 400)
	relayed := slices.Clone(records)
	for range 2 { // the second lends the forms that arrived
		_, reader := packed(t, relayed, NoCompression)
		u := Unpacker{Address: "a", MaxMessageSize: 1 << 20}
		for n := 0; n < len(relayed); {
			f, readErr := reader.Next()
			run, err := u.Add(f)
			if err := errors.Join(readErr, err); err != nil {
				t.Fatal(err)
			}
			for i := range run.Messages {
				relayed[n].Message, n = &run.Messages[i], n+1
			}
		}
		for i, r := range relayed {
			if r.Message.Address = records[i].Message.Address; messagetest.Canonical(r.Message) != messagetest.Canonical(records[i].Message) {
				t.Fatalf("message %d has changed", r.Number)
			}
		}
	}
}

func TestRoomForAMessageFollowsWhatHasArrivedOfIt(t *testing.T) {
	for _, before := range []int{0, 100 << 20} {
		u := Unpacker{MaxMessageSize: 200 << 20, joined: before}
		claim := binary.BigEndian.AppendUint32([]byte{0, 0, 0, 0, 0, 0, 0, 1, 0}, 200<<20)
		if _, err := u.Add(Frame{Type: TypeData, Payload: claim}); err != nil {
			t.Fatal(err)
		}
		for _, size := range []int{1, 1, 100, 5000, MaxPayload, 1, MaxPayload} {
			if _, err := u.Add(Frame{Type: TypeSegment, Payload: make([]byte, size)}); err != nil || cap(u.partial) > 32*len(u.partial) {
				t.Fatalf("%d bytes have room for %d: %v", len(u.partial), cap(u.partial), err)
			}
		}
	}
}
