package kafka

import (
	"encoding/binary"
	"hash/crc32"

	mapping "github.com/crossmq/crossmq/mapping/kafka"
)

// The offsets of the fields in a record batch's header.
const (
	lengthAt       = 8 // after the first record's offset; it counts the bytes that follow it
	leaderEpochAt  = 12
	magicAt        = 16
	checksumAt     = 17 // covers the bytes that follow it
	attributesAt   = 21
	lastDeltaAt    = 23
	firstTimeAt    = 27
	latestTimeAt   = 35
	producerIDAt   = 43
	epochAt        = 51
	sequenceAt     = 53
	countAt        = 57
	batchHeaderLen = 61
)

const batchMagic = 2

// A batch's attributes.
const (
	codecMask     = 0x07
	appendTime    = 0x08 // the broker's time stands for that of each record
	transactional = 0x10
	control       = 0x20 // the end of a transaction
)

// batch is a whole record batch, at least batchHeaderLen long.
type batch []byte

func (b batch) int32(at int) int32 { return int32(binary.BigEndian.Uint32(b[at:])) }
func (b batch) int64(at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }

func (b batch) first() int64           { return b.int64(0) }
func (b batch) last() int64            { return b.first() + int64(b.int32(lastDeltaAt)) }
func (b batch) is(attribute byte) bool { return b[attributesAt+1]&attribute != 0 }
func (b batch) codec() codec           { return codec(b[attributesAt+1] & codecMask) }

// term is the batch's leader epoch, counted from 1 so that 0 says that it is not known. Terms never fall along a log,
// and a record that takes the offset of a lost one has a later term than that had.
func (b batch) term() int32 { return termOf(b.int32(leaderEpochAt)) }

func termOf(leaderEpoch int32) int32 { return max(0, leaderEpoch+1) }

// seq is the Position.Seq of one of the batch's records. It rises even where a new leader has used offsets again,
// unless that one lacked 2^32 records or more. It must never change: marks hold it.
func (b batch) seq(offset int64) uint64 {
	return uint64(max(0, b.int32(leaderEpochAt)))<<32 + uint64(offset) + 1
}

func (b batch) checksum() uint32 { return checksumOf(b[attributesAt:]) }

func checksumOf(pieces ...[]byte) (sum uint32) {
	for _, piece := range pieces {
		sum = crc32.Update(sum, crc32.MakeTable(crc32.Castagnoli), piece)
	}
	return sum
}

// identity is what a broker knows an idempotent producer by.
type identity struct {
	id    int64
	epoch int16
}

// recordOverhead is the most that a record takes in a batch beyond its Size.
const recordOverhead = 5 + 1 + 10 + 5

// batchWriter encodes batches, reusing its memory.
type batchWriter struct {
	compressor
	compressed []byte
}

// append adds a batch of the chosen records, at least one. The same arguments give the same batch.
func (w *batchWriter) append(to *outgoing, from *author, sequence int32, records []mapping.Record, chosen []int) error {
	start := len(to.own)
	dst := append(to.own, make([]byte, batchHeaderLen)...)
	first := records[chosen[0]].Timestamp
	latest := first
	for n, i := range chosen {
		r := &records[i]
		latest = max(latest, r.Timestamp)
		dst = binary.AppendVarint(dst, int64(1+mapping.VarintSize(r.Timestamp-first)+mapping.VarintSize(int64(n))+r.Size()))
		dst = append(dst, 0) // attributes
		dst = binary.AppendVarint(dst, r.Timestamp-first)
		dst = binary.AppendVarint(dst, int64(n))
		if len(r.Value) < worthLending || w.codec != uncompressed {
			dst = r.Append(dst)
			continue
		}
		var at int
		dst, at = r.AppendAround(dst)
		to.loans = append(to.loans, loan{at, r.Value})
	}
	if w.codec != uncompressed {
		compressed, err := w.compress(w.compressed, dst[start+batchHeaderLen:])
		if err != nil {
			return err
		}
		dst, w.compressed = append(dst[:start+batchHeaderLen], compressed...), reusable(compressed)
	}
	to.own = dst
	b, order := batch(dst[start:]), binary.BigEndian
	order.PutUint32(b[lengthAt:], uint32(to.sizeSince(start)-leaderEpochAt))
	order.PutUint32(b[leaderEpochAt:], ^uint32(0))
	b[magicAt] = batchMagic
	order.PutUint16(b[attributesAt:], uint16(w.codec))
	if from.transactionalID != "" {
		b[attributesAt+1] |= transactional
	}
	order.PutUint32(b[lastDeltaAt:], uint32(len(chosen)-1))
	order.PutUint64(b[firstTimeAt:], uint64(first))
	order.PutUint64(b[latestTimeAt:], uint64(latest))
	order.PutUint64(b[producerIDAt:], uint64(from.id))
	order.PutUint16(b[epochAt:], uint16(from.epoch))
	order.PutUint32(b[sequenceAt:], uint32(sequence))
	order.PutUint32(b[countAt:], uint32(len(chosen)))
	order.PutUint32(b[checksumAt:], checksumOf(to.since(start+attributesAt)...))
	return nil
}
