package kafka

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// fetched is one partition's part of a fetch response.
type fetched struct {
	partition int32
	code      int16
	extent    extent
	aborted   []abortedTransaction
	batches   []byte // the last may be cut short
	// fork is set, in place of batches, if the leader lacks the last record that we read. Its log is ours up to there.
	fork *mark
}

type abortedTransaction struct{ producer, firstOffset int64 }

// span is a stretch of one partition, from one offset up to another.
type span struct {
	partition int32
	stream    string
	from, to  int64
	term      int32 // of the record before to
	// batches holds its committed records. The first may begin before from.
	batches []batch
}

func (s *span) end() mark { return mark{s.partition, s.term, s.to} }

// span returns what was fetched from an offset on, less aborted transactions and control records. It ends before
// a batch that cannot be trusted even to say which offsets it holds, and the error says why.
func (f *fetched) span(from int64) (span, error) {
	s := span{partition: f.partition, from: from, to: from}
	slices.SortFunc(f.aborted, func(a, b abortedTransaction) int { return cmp.Compare(a.firstOffset, b.firstOffset) })
	ahead, aborting := f.aborted, map[int64]bool{}
	for rest := f.batches; ; {
		b, err := cutBatch(rest)
		if b == nil {
			return s, err
		}
		rest = rest[len(b):]
		for ; len(ahead) > 0 && ahead[0].firstOffset <= b.last(); ahead = ahead[1:] {
			aborting[ahead[0].producer] = true
		}
		switch producer := b.int64(producerIDAt); {
		case b.is(control):
			delete(aborting, producer)
		case b.is(transactional) && aborting[producer], b.last() < from:
		case len(f.aborted) > 0:
			s.batches = append(s.batches, bytes.Clone(b)) // so that a few messages do not keep much that was aborted in memory
		default:
			s.batches = append(s.batches, b)
		}
		if b.last() >= s.to {
			s.to, s.term = b.last()+1, b.term()
		}
	}
}

// cutBatch returns the batch that data begins with, or nil if it is not all there.
func cutBatch(data []byte) (batch, error) {
	if len(data) <= magicAt {
		return nil, nil
	}
	size := leaderEpochAt + int64(batch(data).int32(lengthAt))
	switch {
	case data[magicAt] != batchMagic:
		return nil, fmt.Errorf("the batch has message format %d, and only format %d is read", data[magicAt], batchMagic)
	case size < batchHeaderLen:
		return nil, fmt.Errorf("the batch claims a length of %d bytes", size)
	case size > int64(len(data)):
		return nil, nil
	}
	b := batch(data[:size:size])
	if b.checksum() != uint32(b.int32(checksumAt)) {
		return nil, errors.New("the batch fails its CRC check")
	}
	return b, nil
}
