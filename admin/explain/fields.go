package explain

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

// part is a part of a message.
type part uint8

const (
	header part = iota
	property
	key
	body
)

// field is one row of a forecast.
type field struct {
	message.Value
	name  string
	kind  string // the value's type, or the body's kind and character set
	part  part
	index int // within the part
	nth   int // among those of its name
}

func fieldsOf(m *message.Message) (all []field) {
	for p, fields := range []message.Fields{header: m.Headers, property: m.Properties} {
		seen := map[string]int{}
		for i, f := range fields {
			all = append(all, field{f.Value, f.Name, f.Value.Type().String(), part(p), i, seen[f.Name]})
			seen[f.Name]++
		}
	}
	if m.Key != nil {
		all = append(all, field{Value: message.TextOrBytes(m.Key), name: bridge.KeyField, kind: "key", part: key})
	}
	if b := m.Body; b.Kind != message.NoBody {
		x := field{Value: b.Value, name: "@body", kind: b.Kind.String(), part: body}
		if ccsid := cmp.Or(b.CCSID, message.UTF8); ccsid != message.UTF8 {
			x.kind += fmt.Sprint(" in CCSID ", ccsid)
		}
		if b.IsUTF8() && b.Data != nil {
			x.Value = message.TextOrBytes(b.Data)
		} else if !x.Present() {
			x.Value = message.BytesValue(b.Data)
		}
		all = append(all, x)
	}
	return all
}

// in returns the same field of another message, which is absent if that has none.
func (x field) in(others []field) field {
	if i := slices.IndexFunc(others, func(o field) bool { return o.name == x.name && o.nth == x.nth }); i >= 0 {
		return others[i]
	}
	return field{}
}

func (x field) removedFrom(m *message.Message) *message.Message {
	rest := m.Edit()
	switch x.part {
	case header:
		rest.Headers = slices.Delete(slices.Clone(m.Headers), x.index, x.index+1)
	case property:
		rest.Properties = slices.Delete(slices.Clone(m.Properties), x.index, x.index+1)
	case key:
		rest.Key = nil
	case body:
		rest.Body = message.Body{}
	}
	return &rest
}

func (x field) show() string {
	if x.part == body {
		return x.kind + " " + short(x.Value)
	}
	return short(x.Value)
}

func short(v message.Value) string {
	const longest = 64
	text := v.String()
	if cut := fmt.Sprintf("%.*s", longest, text); cut != text {
		return cut + "..."
	}
	return text
}
