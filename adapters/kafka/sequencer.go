package kafka

import (
	"container/list"
	"math"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	// maxSequencers is how many pairs of producer and partition a listener remembers. The longest idle one goes first.
	maxSequencers = 100_000
	// remembered is how many answered batches of each pair are known again: all that a producer may have in flight.
	remembered = 5
)

type streamKey struct {
	login     string
	producer  int64
	topic     string
	partition int32
}

// producers holds what a listener knows of idempotent producers. The zero value is ready, and safe for concurrent use.
type producers struct {
	mu     sync.Mutex
	byKey  map[streamKey]*list.Element
	recent list.List // of *sequencer
}

func (p *producers) find(key streamKey) *sequencer {
	p.mu.Lock()
	defer p.mu.Unlock()
	if e := p.byKey[key]; e != nil {
		p.recent.MoveToFront(e)
		return e.Value.(*sequencer)
	}
	if p.byKey == nil {
		p.byKey = map[streamKey]*list.Element{}
	} else if len(p.byKey) >= maxSequencers {
		delete(p.byKey, p.recent.Remove(p.recent.Back()).(*sequencer).key)
	}
	s := &sequencer{key: key}
	p.byKey[key] = p.recent.PushFront(s)
	return s
}

// noteRefusal adds no producer, so one that may not publish cannot crowd out others.
func (p *producers) noteRefusal(key streamKey) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if e := p.byKey[key]; e != nil {
		s := e.Value.(*sequencer)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.refused = true
	}
}

// sequencer lets one producer's batches for one partition through once each, in order, over any number of connections.
type sequencer struct {
	key streamKey

	mu      sync.Mutex
	started bool
	// tried says that a batch was sent back before the start. next is then its sequence.
	tried   bool
	epoch   int16
	next    int32
	batches []*receipt
	// refused says that a batch of this epoch was refused. Some clients then use its numbers for other records.
	refused bool
}

// admit decides about a batch that came on the connection of t, and may have a verdict already. It returns the receipt
// that answers it, and the first of its messages to publish. If instead there is an obstacle, that batch is still
// under way from another connection: wait for it and ask again, since nothing may overtake it if it is lost.
func (s *sequencer) admit(r *receipt, epoch int16, t *tally) (answer *receipt, from int, obstacle *receipt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	lost := -1
	for i, b := range s.batches {
		switch owner := b.tally.Load(); {
		case owner == t:
		case owner != nil:
			return nil, 0, b
		case b.lost && lost < 0:
			lost = i
		case b.code != 0:
			s.refused = true
		}
	}
	switch {
	case !s.started && r.first != 0 && (!s.tried || follows(r.first, s.next)):
		// We have forgotten the producer, and this need not be its oldest batch. It goes back to that one on any
		// retriable error. Those that speak of sequences are fatal to some clients.
		s.tried, s.next = true, r.first
		return &receipt{verdict: refuse(kerr.NotEnoughReplicas, "the listener does not know this producer: send again, from the oldest batch")}, r.count, nil
	case !s.started:
		s.started, s.epoch, s.next = true, epoch, r.first
	case epoch < s.epoch:
		return &receipt{verdict: refuse(kerr.InvalidProducerEpoch, "epoch %d is older than %d", epoch, s.epoch)}, r.count, nil
	case epoch > s.epoch:
		s.epoch, s.next, s.batches, s.refused, lost = epoch, 0, nil, false, -1
	}
	if r.code != 0 {
		s.refused = true
		return r, r.count, nil
	}
	same := slices.IndexFunc(s.batches, func(b *receipt) bool {
		return b.first == r.first && b.count == r.count && (b.checksum == r.checksum || !s.refused)
	})
	switch {
	case same >= 0 && (lost < 0 || same < lost):
		return s.batches[same], r.count, nil
	case same >= 0 && same == lost:
		earlier := s.batches[same]
		r.settled, r.verdict, s.batches[same] = earlier.settled, earlier.verdict, r
	case lost < 0 && r.first == s.next:
		s.next = (r.first + int32(r.count)) & math.MaxInt32
		s.remember(r)
	default:
		expected := s.next
		if lost >= 0 {
			expected = s.batches[lost].first
		}
		return &receipt{verdict: refuse(kerr.OutOfOrderSequenceNumber, "sequence %d comes in place of %d", r.first, expected)}, r.count, nil
	}
	from = r.settled
	t.expect(r)
	return r, from, nil
}

// follows allows for sequences that have wrapped round.
func follows(sequence, other int32) bool { return (other-sequence)&math.MaxInt32 > math.MaxInt32/2 }

func (s *sequencer) remember(r *receipt) {
	s.batches = append(s.batches, r)
	for len(s.batches) > remembered && s.batches[0].tally.Load() == nil && !s.batches[0].lost {
		s.refused = s.refused || s.batches[0].code != 0
		s.batches = slices.Delete(s.batches, 0, 1)
	}
}
