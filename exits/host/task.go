package host

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/exits/internal/wire"
	"github.com/crossmq/crossmq/message"
)

// task is the way of one message, transmission or connection through a chain.
type task struct {
	// Item is what the next exit gets.
	wire.Item
	// source is the message that the task began with, and edited what it ends with, if that differs.
	source, edited     *message.Message
	newFields, newData bool // an exit has changed Message, Data
	atLastExit         bool
	drafts             drafts
	trail              *bridge.Trail

	verdict bridge.Verdict // Undecided until an exit refuses it
	fault   *message.Fault
	left    bool // later exits do not see it
	address string
	after   time.Duration
}

func (t *task) halts() bool { return t.verdict == bridge.Again || t.verdict == bridge.Stop }

// refuse takes the task out of the chain. The first refusal stands, unless a later one halts the batch.
func (t *task) refuse(verdict bridge.Verdict, reason message.Reason, why error) {
	if t.left = true; t.verdict == bridge.Undecided || verdict == bridge.Again || verdict == bridge.Stop {
		t.verdict, t.fault = verdict, &message.Fault{Reason: reason, Text: why.Error()}
	}
}

// checkSize refuses a task that does not fit a frame.
func (t *task) checkSize() {
	const limit = wire.MaxFrame - 1<<20
	if size := len(t.Message) + len(t.Data); size > limit {
		t.refuse(bridge.Reject, message.ReasonTooBig, fmt.Errorf("%d bytes are too many for an exit, which takes %d", size, limit))
	}
}

// take applies an exit's result.
func (t *task) take(e *Exit, u use, r *wire.Result, s *store) {
	if r.SuppressExit && u.kind == wire.Message {
		e.suppressed.Store(u, true)
		e.log.Warn("the exit asked not to be called again for this route", "route", u.route)
	} else if r.SuppressExit {
		t.refuse(bridge.Stop, message.ReasonExit, fmt.Errorf("exit %s: a %s exit cannot suppress itself", e.name, u.kind))
		return
	}
	if r.Action != wire.Pass {
		t.takeRefusal(e.name, u.kind, r)
		return
	}
	t.left = r.Chain == wire.SuppressChain
	t.address, t.after = cmp.Or(r.Address, t.address), max(t.after, time.Duration(r.After))
	switch u.kind {
	case wire.Security:
		t.Connection.Identity = cmp.Or(r.Identity, t.Connection.Identity)
	case wire.Send, wire.Receive:
		if r.Data != nil || r.NullData {
			if t.Data, t.newData = s.Copy(r.Data), true; t.Data == nil {
				t.Data = []byte{}
			}
		}
	case wire.Message:
		if err := t.takeEdit(r, s); err != nil {
			t.refuse(bridge.Reject, message.ReasonExit, fmt.Errorf("exit %s made an invalid message: %w", e.name, err))
		}
	}
	t.checkSize()
}

func (t *task) takeRefusal(exit string, kind wire.Kind, r *wire.Result) {
	verdicts := [...]bridge.Verdict{wire.Drop: bridge.Drop, wire.Reject: bridge.Reject, wire.Again: bridge.Again, wire.Stop: bridge.Stop}
	verdict, reason, text := verdicts[r.Action], message.ReasonExit, cmp.Or(quote(r.Text), "it gave no reason")
	switch {
	case verdict == bridge.Drop && (kind == wire.Send || kind == wire.Receive):
		verdict, text = bridge.Stop, fmt.Sprintf("a %s exit cannot drop", kind)
	case r.Feedback < 0 || r.Feedback > wire.MaxFeedback:
		text += fmt.Sprintf(" (its feedback code %d is out of range)", r.Feedback)
	case r.Feedback > 0:
		reason = message.Reason(r.Feedback)
	}
	t.refuse(verdict, reason, fmt.Errorf("exit %s: %s", exit, text))
	t.left = r.Chain != wire.ContinueChain || t.halts()
}

// quote makes an exit's text fit for a log and a dead letter.
func quote(text string) string {
	const longest = 1000
	return strings.ToValidUTF8(text[:min(len(text), longest)], "?")
}
