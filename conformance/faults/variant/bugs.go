package variant

// Bug is a fault planted in the product, which a sound checker must notice.
type Bug struct {
	Change
	// Store and ExactlyOnce are what the route must be set to.
	Store, ExactlyOnce bool
	// Under Fault, a checker sees messages that are as Violation says.
	Fault, Violation string
}

// Bugs returns the planted bugs.
func Bugs() []Bug {
	return []Bug{{
		Change: Change{Name: "early-ack", Edits: []Edit{
			{"bridge/window.go", "w.settle(settled)", ""},
			{"bridge/window.go", "func (w *window) push(m held) {", "func (w *window) push(m held) { w.settle(1);"},
		}},
		Fault: "kill", Violation: "lost",
	}, SkippedSync(), {
		Change: Change{
			Name:  "reordered-resend",
			Edits: []Edit{{"bridge/target.go", "t.sink.Send(ctx, batch)", "sendNewestFirstAfterFailure(ctx, t.sink, batch)"}},
			Files: map[string]string{"bridge/planted_resend.go": reorderedResend},
		},
		Fault: "reset", Violation: "reordered",
	}, {
		Change: Change{Name: "forgotten-mark", Edits: []Edit{
			{"bridge/once.go", "committed: seq}", "committed: 0 * seq}"},
		}},
		Store: true, ExactlyOnce: true,
		Fault: "kill", Violation: "repeated",
	}, {
		Change: Change{
			Name:  "altered-byte",
			Edits: []Edit{{"bridge/window.go", "func (w *window) push(m held) {", "func (w *window) push(m held) { alterNowAndThen(m.Body.Data);"}},
			Files: map[string]string{"bridge/planted_byte.go": alteredByte},
		},
		Fault: "none", Violation: "altered",
	}}
}

// SkippedSync is the bug that only the model of a disk shows.
func SkippedSync() Bug {
	return Bug{
		Change: Change{Name: "skipped-sync", Edits: []Edit{
			{"internal/store/log.go", "withdrawn.sync(tail)", "func(...any) error { return nil }(withdrawn, tail)"},
		}},
		Store: true,
		Fault: "power-loss", Violation: "lost",
	}
}

const reorderedResend = `package bridge

import (
	"context"
	"slices"
	"sync/atomic"
)

var sendFailed atomic.Bool

func sendNewestFirstAfterFailure(ctx context.Context, sink Sink, batch []Outbound) error {
	if len(batch) > 1 && sendFailed.Swap(false) {
		slices.Reverse(batch)
		defer slices.Reverse(batch)
	}
	err := sink.Send(ctx, batch)
	if err != nil || slices.ContainsFunc(batch, func(o Outbound) bool { return o.Outcome.Status != Accepted }) {
		sendFailed.Store(true)
	}
	return err
}
`

const alteredByte = `package bridge

import "sync/atomic"

var bodiesSeen atomic.Int64

func alterNowAndThen(body []byte) {
	if len(body) > 0 && bodiesSeen.Add(1)%100 == 0 {
		body[len(body)-1] ^= 1
	}
}
`
