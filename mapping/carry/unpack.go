package carry

import (
	"slices"

	"github.com/crossmq/crossmq/message"
)

// MaxFields bounds a protocol's list. It leaves room for the header fields, the key and the hint beside a message's properties.
const MaxFields = message.MaxFields + 16

// Unpack restores the protocol's list of properties into m, whose native fields are already set: it appends to
// m.Headers and m.Properties and may set m.Key. A carried header that m already has stays a property.
// fields may be the part of m.Properties' array just past its length.
func (c *Carrier) Unpack(m *message.Message, fields message.Fields) Notes {
	var notes Notes
	var room [16]entry
	entries := room[:0]
	hintAt := slices.IndexFunc(fields, isHint)
	if hintAt >= 0 {
		notes.hint = fields[hintAt].Value.Str()
		entries = parseEntries(entries, notes.hint)
	}
	for i := range fields {
		if i == hintAt {
			continue
		}
		f, r := &fields[i], byName
		var restored message.Field
		if len(entries) > 0 {
			if e := next(entries, f.Name); e != nil {
				restored = message.Field{Name: e.name, Value: e.restore(f.Value)}
				f, r = &restored, e.role
			}
		}
		switch n, lifted := len(m.Properties), r == asHeader || r == byName && c.lifts(f.Name); {
		case lifted && lift(m, *f):
		case n < cap(m.Properties) && f == &m.Properties[:n+1][n]: // it is in its place, and a copy is dear during a collection
			m.Properties = m.Properties[:n+1]
		default:
			m.Properties = append(m.Properties, *f)
		}
	}
	return notes
}

// lift makes f the key or a header field, if it can be one.
func lift(m *message.Message, f message.Field) bool {
	t := f.Value.Type()
	if f.Name == KeyName {
		if m.Key != nil || t != message.String && t != message.Bytes {
			return false
		}
		m.Key = f.Value.Data()
		return true
	}
	if t == message.String && message.HeaderType(f.Name) == message.Long {
		f.Value, _ = message.ParseValue(message.Long, f.Value.Str())
	}
	if !message.ValidHeader(f.Name, f.Value) || m.Headers.Get(f.Name).Present() {
		return false
	}
	m.Headers = append(m.Headers, f)
	return true
}
