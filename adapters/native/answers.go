package native

import (
	"context"
	"errors"

	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/cmq/wire"
	"github.com/crossmq/crossmq/internal/chans"
)

// This file is the way back of an inflow: the hub's results become answers, and advance the channel.

func (in *inflow) speak(s *session) (closed bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.granted != nil {
		s.out.Add(wire.Make(wire.TypeOpened, in.id, in.granted))
		in.granted = nil
	}
	in.collect()
	// A direct sender needs answers only to move its window.
	if !in.has(wire.Direct) || 4*in.unsaid >= in.window || 4*in.unsaidBytes >= wire.WindowBytes {
		for i := range in.answers {
			s.out.Add(wire.Make(wire.TypeSettle, in.id, &in.answers[i]))
		}
		in.answers, in.unsaid, in.unsaidBytes = in.answers[:0], 0, 0
	}
	if !in.over || s.conn.Context().Err() != nil {
		return false
	}
	cause := context.Cause(in.ctx)
	switch {
	case errors.Is(cause, context.Canceled):
		cause = nil
	case in.published > 0 && errors.Is(cause, &wire.Error{Code: wire.Halted}):
		cause = errUndecided
	}
	s.out.Add(closeFrame(in.id, cause))
	return true
}

// collect turns the hub's results into answers. The lock is held.
func (in *inflow) collect() {
	if in.published == 0 {
		return
	}
	in.results = in.publisher.Results(in.results[:0])
	for _, result := range in.results {
		if result.Status == hub.Unknown {
			in.session.conn.End(errUndecided)
			in.published = 0
			break
		}
		for left := result.N; left > 0; {
			first := &in.spans[0]
			n := min(left, first.n)
			in.answer(first.first, n, result)
			if first.first, first.n, left = first.first+uint64(n), first.n-n, left-n; first.n == 0 {
				in.bytes, in.unsaidBytes, in.spans = in.bytes-first.bytes, in.unsaidBytes+first.bytes, in.spans[1:]
			}
		}
	}
	in.record()
}

func (in *inflow) answer(first uint64, n int, result hub.Result) {
	s := wire.Settle{First: first, Last: first + uint64(n) - 1, Verdict: wire.Accept}
	switch {
	case result.Status == hub.Accepted:
	case !in.has(wire.Direct):
		if s.Verdict, s.Fault = wire.Reject, *result.Fault; in.refused == 0 {
			in.seenBefore = in.answered
		}
		in.refused = s.Last
	case !in.warned:
		in.warned = true
		in.session.conn.Log().Warn("direct messages are refused and dropped; this is logged once for each conversation", "error", result.Fault)
	}
	in.answered, in.pending, in.published, in.unsaid = s.Last, in.pending-n, in.published-n, in.unsaid+n
	if last := len(in.answers) - 1; last >= 0 && s.Verdict == wire.Accept && in.answers[last].Verdict == wire.Accept {
		in.answers[last].Last = s.Last
	} else {
		in.answers = append(in.answers, s)
	}
}

// record advances the channel, but not past a refusal that the client may have missed: it would take it for accepted.
func (in *inflow) record() {
	upTo := in.answered
	if in.refused != 0 {
		upTo = in.seenBefore
	}
	if in.claim == nil || upTo <= in.recorded {
		return
	}
	in.recorded = upTo
	chans.Signal(in.advance)
	if err := in.claim.record(upTo); err != nil && !in.warned {
		in.warned = true
		in.session.conn.Log().Warn("a channel's number cannot be stored, so its sender may send more again", "error", err)
	}
}
