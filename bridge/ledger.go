package bridge

import (
	"encoding/binary"

	"github.com/crossmq/crossmq/message"
)

// Ledger is a small table that survives restarts.
type Ledger interface {
	Each(visit func(key string, value []byte) error) error
	// Write stores the entries, or deletes those whose value is nil. It returns when they are safe, and keeps no value.
	Write(entries map[string][]byte) error
}

// asker is what an answer needs to find its way.
type asker struct{ replyTo, id, correlation message.Value }

func (a *asker) values() [3]*message.Value {
	return [...]*message.Value{&a.replyTo, &a.id, &a.correlation}
}

// append adds each value's type and text.
func (a *asker) append(dst []byte) []byte {
	for _, v := range a.values() {
		text := v.Str()
		if v.Type() == message.ULong {
			text = v.Text()
		}
		dst = appendCounted(append(dst, byte(v.Type())), text)
	}
	return dst
}

// cutAsker reverses append, and returns what follows.
func cutAsker(packed string) (a asker, rest string, ok bool) {
	for _, v := range a.values() {
		if packed == "" {
			return a, "", false
		}
		size, width := binary.Uvarint(message.StringValue(packed[1:]).Data())
		if width <= 0 || size > uint64(len(packed)-1-width) {
			return a, "", false
		}
		t, text := message.Type(packed[0]), message.StringValue(packed[1+width:][:size])
		switch packed = packed[1+width+int(size):]; t {
		case message.Absent:
		case message.ULong:
			*v, _ = message.ParseValue(t, text.Str())
		default:
			*v = message.FromData(t, text.Data())
		}
	}
	return a, packed, true
}

// record is a request as the ledger has it. An entry there is a page of records that came together, and are mostly
// answered and forgotten together.
type record struct {
	request
	asker []byte
}

const (
	pageSize   = 64
	recordHead = len(token{}) + 8
)

func (r record) append(page []byte) []byte {
	state := uint64(r.deadline) << 1
	if r.answered {
		state |= 1
	}
	return append(binary.BigEndian.AppendUint64(append(page, r.token[:]...), state), r.asker...)
}

// decodePage returns records that point into value.
func decodePage(key string, value []byte) (records []record, ok bool) {
	for len(key) == 8 && len(value) >= recordHead {
		state, packed := binary.BigEndian.Uint64(value[len(token{}):]), value[recordHead:]
		_, rest, ok := cutAsker(message.View(packed))
		if !ok {
			return nil, false
		}
		r := request{token(value), state&1 != 0, int64(state >> 1), binary.BigEndian.Uint64([]byte(key))}
		size := len(packed) - len(rest)
		records, value = append(records, record{r, packed[:size]}), packed[size:]
	}
	return records, len(value) == 0
}
