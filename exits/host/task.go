package host

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/exits/internal/wire"
	"github.com/crossmq/crossmq/message"
)

// stoppedByExit is MQFB_STOPPED_BY_MSG_EXIT.
const stoppedByExit message.Reason = 268

// task is the way of one message, transmission or connection through a chain.
type task struct {
	// Item is what the next exit gets.
	wire.Item
	// source is the message that the task began with, and edited its latest version, if there is one.
	source, edited *message.Message
	changed        bool // a send or receive exit changed Data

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
		t.refuse(bridge.Stop, stoppedByExit, fmt.Errorf("exit %s: a %s exit cannot suppress itself", e.name, u.kind))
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
			if t.Data, t.changed = s.Copy(r.Data), true; t.Data == nil {
				t.Data = []byte{}
			}
		}
	case wire.Message:
		if err := t.takeEdit(r, s); err != nil {
			t.refuse(bridge.Reject, stoppedByExit, fmt.Errorf("exit %s made an invalid message: %w", e.name, err))
		}
	}
	t.checkSize()
}

func (t *task) takeRefusal(exit string, kind wire.Kind, r *wire.Result) {
	verdicts := [...]bridge.Verdict{wire.Drop: bridge.Drop, wire.Reject: bridge.Reject, wire.Again: bridge.Again, wire.Stop: bridge.Stop}
	verdict, reason, text := verdicts[r.Action], stoppedByExit, cmp.Or(quote(r.Text), "it gave no reason")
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

func (t *task) takeEdit(r *wire.Result, s *store) error {
	newData := r.Data != nil || r.NullData
	if !newData && r.Message == nil {
		return nil
	}
	if t.edited == nil {
		t.edited = s.edit(t.source)
	}
	if newData {
		t.Data = s.Copy(r.Data)
	}
	if r.Message == nil {
		t.edited.Body.Data = t.Data
		return wire.CheckBody(&t.edited.Body)
	}
	t.Message = s.Copy(r.Message)
	m, err := message.ParseBinary(t.Message, &s.fields)
	if err != nil {
		return err
	}
	if m.Body.Data != nil {
		return errors.New("its data is inside it, and belongs beside it")
	}
	m.Body.Data = t.Data
	t.edited.Headers, t.edited.Properties, t.edited.Key, t.edited.Body = m.Headers, m.Properties, m.Key, m.Body
	return wire.CheckMessage(&m)
}

// store is the memory that a process's edits are kept in, taken in few allocations.
type store struct {
	wire.Copier // of the answer at hand
	fields      message.Slab
	messages    []message.Message
	passed      int // bytes since the chunks were last let go
}

// account lets go of half-used chunks once they may be keeping large messages alive.
func (s *store) account(bytes int) {
	s.Copier = wire.Copier{}
	if s.passed += bytes; s.passed > 4<<20 {
		*s = store{}
	}
}

func (s *store) edit(m *message.Message) *message.Message {
	if len(s.messages) == 0 {
		s.messages = make([]message.Message, 64)
	}
	edited := &s.messages[0]
	*edited, s.messages = m.Edit(), s.messages[1:]
	return edited
}

// quote makes an exit's text fit for a log and a dead letter.
func quote(text string) string {
	const longest = 1000
	return strings.ToValidUTF8(text[:min(len(text), longest)], "?")
}
