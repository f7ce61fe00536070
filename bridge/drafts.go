package bridge

import (
	"slices"

	"github.com/crossmq/crossmq/message"
)

// drafts is the memory in which a lane rewrites requests and answers. Collecting those copies cost more than making
// them, so a lane that is done with one batch before the next calls reuse. Until it does, each copy is allocated.
type drafts struct {
	messages reusable[message.Message]
	fields   reusable[message.Field]
}

// reuse ends the life of every draft.
func (d *drafts) reuse() {
	d.messages.reuse()
	d.fields.reuse()
}

// of returns m with these changes to its header fields and properties.
func (d *drafts) of(m *message.Message, headers, properties message.Fields) *message.Message {
	draft := &d.messages.take(1)[0]
	*draft = m.Edit()
	draft.Headers, draft.Properties = d.replaced(m.Headers, headers), d.replaced(m.Properties, properties)
	return draft
}

// replaced returns fields with these changes at the end, where an absent value removes. It copies them once at most.
func (d *drafts) replaced(fields, changes message.Fields) message.Fields {
	changed := func(name string) bool {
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
			added++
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
