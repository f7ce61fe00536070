package host

import (
	"bytes"
	"cmp"
	"errors"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/exits/internal/wire"
	"github.com/crossmq/crossmq/message"
)

// drafts hold a message between the exits of a chain. They are reused, so only its last version costs the collector.
type drafts struct{ fields, data []byte }

func draft(buf *[]byte, b []byte) []byte {
	const largestKept = 8 << 10
	if len(b) == 0 || len(b) > largestKept {
		return bytes.Clone(b)
	}
	*buf = append((*buf)[:0], b...)
	return *buf
}

// takeEdit applies and checks what a message exit has changed.
func (t *task) takeEdit(r *wire.Result, s *store) error {
	newFields, newData := r.Message != nil, r.Data != nil || r.NullData
	if !newFields && !newData {
		return nil
	}
	t.newFields, t.newData = t.newFields || newFields, t.newData || newData
	if t.atLastExit {
		return t.finishEdit(r, s)
	}
	if newFields {
		t.Message = draft(&t.drafts.fields, r.Message)
	}
	if newData {
		t.Data = draft(&t.drafts.data, r.Data)
	}
	return t.parse(&s.draft)
}

// finish makes the message of a task that was changed, unless the last exit's result has.
func (t *task) finish(kind wire.Kind, s *store) error {
	if kind == wire.Message {
		return t.finishEdit(&wire.Result{}, s)
	}
	if t.edited = s.edit(t.source); kind == wire.Receive {
		return unwrapBody(t.edited, t.Data)
	}
	wrapBody(t.edited, t.Data)
	return nil
}

// addToTrail shows a tap the message as an exit has left it.
func (t *task) addToTrail(kind wire.Kind, e *Exit) {
	if t.verdict != bridge.Undecided {
		return
	}
	seen, own := *t, store{messages: make([]message.Message, 1)}
	own.fields.Expect(1) // or each line that waits for a tap's reader would hold a whole chunk
	if (t.newFields || t.newData) && t.edited == nil && seen.finish(kind, &own) != nil {
		return // what stands between two receive exits need not be a message
	}
	t.trail.Add("after exit "+e.name, new(*cmp.Or(seen.edited, t.source)))
}

// finishEdit makes the lasting message, from the parts in r and the drafts of the others.
func (t *task) finishEdit(r *wire.Result, s *store) error {
	if r.Data != nil || r.NullData {
		t.Data = s.Copy(r.Data)
	} else if t.newData {
		t.Data = bytes.Clone(t.Data)
	}
	t.edited = s.edit(t.source)
	switch {
	case r.Message != nil:
		t.Message = s.Copy(r.Message)
	case t.newFields:
		t.Message = bytes.Clone(t.Message)
	default:
		t.edited.Body.Data = t.Data
		return wire.CheckBody(&t.edited.Body)
	}
	if err := t.parse(&s.draft); err != nil {
		return err
	}
	s.fields.Pin(len(t.Message))
	m := &s.draft
	t.edited.Headers, t.edited.Properties, t.edited.Key, t.edited.Body = s.fields.Copy(m.Headers), s.fields.Copy(m.Properties), m.Key, m.Body
	return nil
}

// parse overwrites m with the task's message as it stands, and checks it.
func (t *task) parse(m *message.Message) error {
	if err := m.ReuseBinary(t.Message); err != nil {
		return err
	}
	if m.Body.Data != nil {
		return errors.New("its data is inside it, and belongs beside it")
	}
	m.Body.Data = t.Data
	return wire.CheckMessage(m)
}

// store is the memory that edits are kept in, taken in few allocations.
type store struct {
	wire.Copier // of the answer at hand
	fields      message.Slab
	messages    []message.Message
	draft       message.Message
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
