package kafka

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/metadata"
	"github.com/twmb/franz-go/pkg/kmsg"

	mapping "github.com/crossmq/crossmq/mapping/kafka"
	"github.com/crossmq/crossmq/message"
)

func batchOf(t testing.TB, c codec, offset int64, texts ...string) batch {
	return encodeBatch(t, c, offset, bodies(texts...))
}

func encodeBatch(t testing.TB, c codec, offset int64, messages []message.Message) batch {
	var encoder mapping.Encoder
	var records []mapping.Record
	var chosen []int
	for i := range messages {
		r, err := encoder.Encode(&messages[i], 1000)
		must(t, err)
		records, chosen = append(records, r), append(chosen, i)
	}
	z, err := newCompressor(c)
	must(t, err)
	var request outgoing
	must(t, (&batchWriter{compressor: z}).append(&request, &author{}, 0, records, chosen))
	b := bytes.Join(request.since(0), nil)
	binary.BigEndian.PutUint64(b, uint64(offset))
	return b
}

// sealed gives a batch that was tampered with its right length and checksum.
func sealed(b batch) batch {
	binary.BigEndian.PutUint32(b[lengthAt:], uint32(len(b)-leaderEpochAt))
	binary.BigEndian.PutUint32(b[checksumAt:], b.checksum())
	return b
}

func unpackAll(data []byte, from int64) (messages []message.Message, to int64, err error) {
	s, err := (&fetched{batches: data}).span(from)
	u := unpacker{topic: "t", maxCount: 7, maxBytes: fetchBytes}
	for u.begin(delivery{spans: []span{s}}); len(u.spans) > 0; {
		messages = append(messages, u.unpack()...)
	}
	return messages, s.to, err
}

func TestEmptyAndCutBatches(t *testing.T) {
	emptied := func(c codec, offset int64) batch { // as compaction leaves one
		b := batchOf(t, c, offset, "x", "x")[:batchHeaderLen]
		binary.BigEndian.PutUint32(b[countAt:], 0)
		return sealed(b)
	}
	data := slices.Concat(batchOf(t, lz4Codec, 0, "0", "1"), emptied(uncompressed, 2), emptied(gzipCodec, 4), batchOf(t, zstdCodec, 6, "6"), emptied(uncompressed, 7))
	next := batchOf(t, uncompressed, 9, "cut")
	for cut := range next {
		got, to, err := unpackAll(slices.Concat(data, next[:cut]), 1)
		if err != nil || to != 9 || len(got) != 2 || string(got[0].Body.Data)+string(got[1].Body.Data) != "16" {
			t.Fatalf("cut at %d: %d messages up to %d, %v", cut, len(got), to, err)
		}
	}
}

func TestBrokersTimeStandsForTheRecords(t *testing.T) {
	b := batchOf(t, uncompressed, 0, "a")
	b[attributesAt+1] |= appendTime
	binary.BigEndian.PutUint64(b[latestTimeAt:], 77)
	if got, _, _ := unpackAll(sealed(b), 0); !got[0].Headers.Get(message.SentTime).Equal(message.LongValue(77)) {
		t.Errorf("got %v", got[0].Headers)
	}
}

func TestUndecodableBatchIsAFault(t *testing.T) {
	withBody := func(c codec, body []byte) batch {
		b := append(batchOf(t, uncompressed, 0, "x")[:batchHeaderLen], body...)
		b[attributesAt+1] = byte(c)
		return b
	}
	zipped, err := newCompressor(gzipCodec)
	must(t, err)
	claim, err := zipped.compress(nil, binary.AppendVarint(nil, maxInflated+1))
	must(t, err)
	one := batchOf(t, uncompressed, 0, "x")
	for want, b := range map[string]batch{
		"compression 7 is unknown": withBody(7, []byte("?")),
		"gzip: invalid header":     withBody(gzipCodec, []byte("this is not gzip")),
		"claims to hold":           withBody(snappyCodec, []byte{0xff, 0xff, 0xff, 0x07, 0}),
		"zstd frame of 13 bytes":   withBody(zstdCodec, []byte("\x28\xb5\x2f\xfd\xa0\x00\x00\x00\x07\x09\x00\x00x")),
		"and the limit is":         withBody(gzipCodec, claim),
		"does not fit it":          withBody(uncompressed, []byte{100, 0}),
		"length is missing":        withBody(uncompressed, nil),
		"more records than":        slices.Concat(one, one[batchHeaderLen:]),
	} {
		got, _, err := unpackAll(slices.Concat(sealed(b), batchOf(t, gzipCodec, 1, "next")), 0)
		must(t, err)
		bad, next := got[len(got)-2], got[len(got)-1]
		if bad.Fault == nil || !strings.Contains(bad.Fault.Text, want) || !strings.Contains(bad.Fault.Text, "partition 0, offset 0") ||
			!bytes.Equal(bad.Body.Data, b) || string(next.Body.Data) != "next" {
			t.Errorf("got %v, want %q", bad.Fault, want)
		}
	}
}

func TestRandomBatchesRoundTrip(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	var data []byte
	var want, got []string
	for range 40 {
		var texts []string
		for range 1 + r.IntN(20) {
			texts = append(texts, strings.Repeat(strconv.Itoa(r.IntN(10)), r.IntN(1<<r.IntN(20))))
		}
		data, want = append(data, batchOf(t, codec(r.IntN(5)), int64(len(want)), texts...)...), append(want, texts...)
	}
	messages, _, err := unpackAll(data, 3)
	must(t, err)
	for _, m := range messages {
		got = append(got, string(m.Body.Data))
	}
	same(t, got, want[3:])
}

func TestEveryFormOfLZ4Frame(t *testing.T) {
	want := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want[:100_000]) // so that some blocks are stored as they are
	for _, option := range []lz4.Option{
		lz4.BlockSizeOption(lz4.Block64Kb), lz4.BlockChecksumOption(true), lz4.ChecksumOption(false), lz4.SizeOption(uint64(len(want))),
	} {
		var frame bytes.Buffer
		w := lz4.NewWriter(&frame)
		must(t, w.Apply(option))
		_, err := w.Write(want)
		must(t, errors.Join(err, w.Close()))
		var r blockReader
		must(t, r.openLZ4(frame.Bytes()))
		if got, err := io.ReadAll(&r); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%v: %d bytes, %v", option, len(got), err)
		}
	}
}

func TestDecompressionKeepsOneStepAhead(t *testing.T) {
	u := unpacker{maxCount: maxReceived, maxBytes: 1 << 20}
	b := encodeBatch(t, zstdCodec, 0, slices.Repeat(bodies(strings.Repeat("0", 100<<10)), 400))
	u.begin(delivery{spans: []span{{batches: []batch{b}}}})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got := u.unpack()
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; len(got) != 11 || allocated > 10<<20 {
		t.Errorf("%d messages of a 40 MiB batch took %d bytes", len(got), allocated)
	}
}

// checkDamaged reads a batch of any content, which must give either what it claims or a fault.
func checkDamaged(t *testing.T, data []byte) {
	if len(data) < batchHeaderLen {
		return
	}
	b := sealed(bytes.Clone(data))
	got, to, err := unpackAll(b, noOffset)
	faulty := slices.ContainsFunc(got, func(m message.Message) bool { return m.Fault != nil })
	if err == nil && b.first() >= 0 && to > b.first() && !b.is(control) && !faulty && len(got) != int(max(0, b.int32(countAt))) {
		t.Fatalf("%d messages and no fault from %x", len(got), data)
	}
}

func TestDamagedBatchesAreNeverSkipped(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for c := range zstdCodec + 1 {
		whole := batchOf(t, c, 5, "a", strings.Repeat("b", 200), "")
		for range 150 {
			b := bytes.Clone(whole)
			b[r.IntN(len(b))] = byte(r.Uint32())
			checkDamaged(t, b[:len(b)-r.IntN(2)*r.IntN(20)])
		}
	}
}

func FuzzBatch(f *testing.F) {
	for c := range zstdCodec + 1 {
		f.Add([]byte(batchOf(f, c, 0, "a", strings.Repeat("b", 200))))
	}
	f.Fuzz(checkDamaged)
}

func TestResponseIsDecodedOnlyAsFarAsItGoes(t *testing.T) {
	for version := range int16(9) {
		body := (&kmsg.MetadataResponse{
			Version: version, Brokers: []kmsg.MetadataResponseBroker{{NodeID: 1, Host: "h", Port: 9}},
			Topics: []kmsg.MetadataResponseTopic{{Topic: new("t"), Partitions: []kmsg.MetadataResponseTopicPartition{{Leader: -1, ISR: []int32{1, 2}}}}},
		}).AppendTo(nil)
		var got metadata.Response
		must(t, decodeResponse(body, version, &got))
		if p := got.Topics[0].Partitions[0]; got.Brokers[0].Port != 9 || got.Topics[0].Name != "t" || p.LeaderID != -1 || !slices.Equal(p.IsrNodes, []int32{1, 2}) {
			t.Errorf("version %d: %+v", version, got)
		}
		for cut := range body {
			if decodeResponse(body[:cut], version, &metadata.Response{}) == nil {
				t.Errorf("version %d: no error when cut at %d", version, cut)
			}
		}
	}
	var got metadata.Response
	if err := decodeResponse([]byte{0x7f, 0xff, 0xff, 0xff}, 0, &got); err == nil || cap(got.Brokers) > 1 {
		t.Errorf("a claim of 2 billion brokers made room for %d, with %v", cap(got.Brokers), err)
	}
}

func FuzzResponses(f *testing.F) {
	f.Add([]byte(batchOf(f, uncompressed, 0, "a")))
	f.Add((&kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "t", Partitions: []int32{1}}}}).AppendTo(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		if s, _ := (&fetched{batches: data}).span(2); s.to < s.from {
			t.Fatalf("the position went back to %d", s.to)
		}
		ours, _ := parseAssignment("t", data)
		var joined joingroup.Response
		_ = decodeResponse(data, 5, &joined)
		if len(ours.partitions)+len(subscribedTopics(data))+len(joined.Members) > len(data) {
			t.Fatal("more items than bytes")
		}
	})
}

// BenchmarkRelay is the work on each message between the bytes of a fetch and those of a produce request.
func BenchmarkRelay(b *testing.B) {
	const count = 900
	m := message.Message{Key: []byte("0123456789abcdef"), Body: message.Binary(make([]byte, 1024))}
	for _, n := range numbers(0, 8, 1) {
		m.Properties = m.Properties.With("header-"+n, message.StringValue("a value "+n))
	}
	part := fetched{batches: encodeBatch(b, uncompressed, 0, slices.Repeat([]message.Message{m}, count))}
	u := unpacker{maxCount: maxReceived, maxBytes: fetchBytes}
	var encoder mapping.Encoder
	var writer batchWriter
	var request outgoing
	records, chosen := make([]mapping.Record, count), make([]int, count)
	b.ReportAllocs()
	for b.Loop() {
		s, err := part.span(0)
		u.begin(delivery{spans: []span{s}})
		messages := u.unpack()
		for i := 0; i < count && err == nil; i++ {
			chosen[i] = i
			records[i], err = encoder.Encode(&messages[i], 0)
		}
		must(b, err)
		request.cut(0)
		must(b, writer.append(&request, &author{}, 0, records, chosen))
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*count), "ns/message")
}

func TestZstdWindowIsNotTakenOnTrust(t *testing.T) {
	want := numbers(0, 400, 1000)
	plain := batchOf(t, uncompressed, 0, want...)
	frames := bytes.NewBuffer(bytes.Clone(plain[:batchHeaderLen]))
	for part := range slices.Chunk(plain[batchHeaderLen:], 300_000) {
		w, err := zstd.NewWriter(frames, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
		must(t, err)
		start := frames.Len()
		_, err = w.Write(part)
		must(t, errors.Join(err, w.Flush(), w.Close()))
		frames.Bytes()[start+5] = 17 << 3 // 128 MiB, as at level 22
	}
	b := batch(frames.Bytes())
	b[attributesAt+1] = byte(zstdCodec)
	arrived := bytes.Clone(sealed(b))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got, _, err := unpackAll(b, 0)
	runtime.ReadMemStats(&after)
	must(t, err)
	if allocated := after.TotalAlloc - before.TotalAlloc; len(got) != len(want) || string(got[399].Body.Data) != want[399] || allocated > 10<<20 {
		t.Errorf("%d messages took %d bytes", len(got), allocated)
	}
	if !bytes.Equal(b, arrived) {
		t.Error("the batch was changed")
	}
}
