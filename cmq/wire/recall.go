package wire

import (
	"bytes"
	"slices"
	"time"

	"github.com/crossmq/crossmq/mapping/carry"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
)

// lastHead spares the decoding of headers that come again, as they are or with another id.
type lastHead struct {
	head  []byte
	known *message.Message // what head decodes to, once it has come twice
	anyID bool             // known holds for any id, in its header idAt
	idAt  int
	tried bool // to show that
}

// recall decodes a message that has the known headers.
func (h *lastHead) recall(data []byte) (m message.Message, ok bool) {
	if h.known == nil || !mq.HasHead(data, h.head) {
		return m, false
	}
	m = *h.known
	if h.anyID {
		m.Headers = slices.Clone(m.Headers)
		m.Headers[h.idAt].Value = mq.ID(data)
		ok = m.Headers[h.idAt].Value.Present()
	} else {
		ok = *mq.MsgID(data) == *mq.MsgID(h.head)
	}
	m.Body.Data, m.Original.Data = data[len(h.head):], data
	return m, ok && flat(&m.Body)
}

// remember learns headers that come twice in a row, if they mean the same with any body and at any time.
func (h *lastHead) remember(data []byte, m *message.Message, now time.Time) {
	size := len(data) - len(m.Body.Data)
	if size <= 0 || size > maxModelHead || m.Body.Value.Present() || expires(m) {
		return
	}
	if size != len(h.head) || !mq.HasHead(data, h.head) {
		*h = lastHead{head: append(h.head[:0], data[:size]...)}
		return
	}
	sameID := *mq.MsgID(data) == *mq.MsgID(h.head)
	if !sameID && h.tried {
		return
	}
	bare, err := mq.Decode(bytes.Clone(h.head), mq.Options{}, now)
	// A note may say how to read the body.
	if h.tried = h.tried || !sameID; err != nil || !flat(&bare.Body) || bytes.Contains(h.head, []byte(carry.BodyNote)) {
		return
	}
	if at := slices.IndexFunc(bare.Headers, isID); sameID || at >= 0 && onlyIDsDiffer(&bare, m, at) {
		h.known, h.anyID, h.idAt = &bare, !sameID, at
	}
}

// onlyIDsDiffer reports whether two messages, whose forms differ in the MsgId, show that in one header and nowhere else.
func onlyIDsDiffer(a, b *message.Message, at int) bool {
	if len(a.Headers) != len(b.Headers) {
		return false
	}
	shows := func(m *message.Message) bool {
		return isID(m.Headers[at]) && m.Headers[at].Value.Equal(mq.ID(m.Original.Data))
	}
	return shows(a) && shows(b) && a.Headers[:at].Equal(b.Headers[:at]) &&
		a.Headers[at+1:].Equal(b.Headers[at+1:]) && a.Properties.Equal(b.Properties)
}
