package bridge

import (
	"slices"
	"strings"

	"github.com/crossmq/crossmq/message"
)

// drafts is the memory in which a lane rewrites requests and answers. Collecting those copies costs more than making
// them, so a lane that is done with one batch before the next calls reuse. Until it does, each copy is allocated.
type drafts struct {
	messages reusable[message.Message]
	fields   reusable[message.Field]
	// The last draft is at most growth larger than its model.
	last, model *message.Message
	growth      int
}

// reuse ends the life of every draft.
func (d *drafts) reuse() {
	d.messages.reuse()
	d.fields.reuse()
	d.last, d.model = nil, nil
}

// of returns m with these changes to its header fields and properties.
func (d *drafts) of(m *message.Message, headers, properties message.Fields) *message.Message {
	draft := &d.messages.take(1)[0]
	*draft, d.last, d.model, d.growth = m.Edit(), draft, m, 0
	draft.Headers, draft.Properties = d.replaced(m.Headers, headers), d.replaced(m.Properties, properties)
	return draft
}

// sizeOf returns m's Size, or something larger that is still within the limit, to save counting a draft's fields again.
func (d *drafts) sizeOf(m *message.Message, source held, limit ByteSize) int {
	switch most := source.size + d.growth; {
	case m == source.Message:
		return source.size
	case m == d.last && d.model == source.Message && ByteSize(most) <= limit:
		return most
	default:
		return m.Size()
	}
}

// replaced returns fields with these changes at the end, where an absent value removes. Their names start with JMS.
func (d *drafts) replaced(fields, changes message.Fields) message.Fields {
	changed := func(name string) bool {
		if !strings.HasPrefix(name, "JMS") {
			return false
		}
		for i := range changes {
			if changes[i].Name == name {
				return true
			}
		}
		return false
	}
	added := 0
	for i := range changes {
		if changes[i].Value.Present() {
			const scalar = 8
			added, d.growth = added+1, d.growth+len(changes[i].Name)+scalar+len(changes[i].Value.Str())
		}
	}
	if added == 0 && !slices.ContainsFunc(fields, func(f message.Field) bool { return changed(f.Name) }) {
		return fields
	}
	result := d.fields.take(len(fields) + added)[:0]
	for i := range fields {
		if !changed(fields[i].Name) {
			result = append(result, fields[i])
		}
	}
	for i := range changes {
		if changes[i].Value.Present() {
			result = append(result, changes[i])
		}
	}
	return slices.Clip(result)
}

// reusable hands out parts of one list, which grows to what a batch has needed.
type reusable[T any] struct {
	list         []T
	used, wanted int
}

func (r *reusable[T]) take(n int) []T {
	if r.wanted += n; r.used+n > len(r.list) {
		return make([]T, n)
	}
	r.used += n
	return r.list[r.used-n : r.used : r.used]
}

func (r *reusable[T]) reuse() {
	const most = 1 << 15
	if clear(r.list[:r.used]); len(r.list) < min(r.wanted, most) {
		r.list = make([]T, min(r.wanted+r.wanted/8, most))
	}
	r.used, r.wanted = 0, 0
}
