package carry

import (
	"cmp"
	"encoding/hex"
	"net/url"
	"slices"
	"strings"

	"github.com/crossmq/crossmq/message"
)

// A hint is hintVersion, then items after semicolons: a note, @KEY=VALUE, or an entry,
// NAME=[header:|property:]TYPE[/hex|/id][,REAL NAME]. Names and values are percent-encoded.
const hintVersion = "1"

var (
	roleMarks = [...]string{asHeader: "header:", asProperty: "property:"}
	formMarks = [...]string{hexForm: "/hex", idForm: "/id"}
)

// form is how a value's text is written.
type form uint8

const (
	plainForm form = iota
	hexForm
	idForm // "ID:" and hexadecimal, as JMS shows a binary id
)

// entry restores one field.
type entry struct {
	wire, name string
	usage
	used int // in the first of the entries with one wire name: how many of them were matched
}

// usage is how a field's value is to be read.
type usage struct {
	role role
	typ  message.Type
	form form
}

func (e *entry) appendTo(hint []byte) []byte {
	hint = append(appendEscaped(append(hint, ';'), e.wire), '=')
	hint = append(append(append(hint, roleMarks[e.role]...), e.typ.String()...), formMarks[e.form]...)
	if e.name != e.wire {
		hint = appendEscaped(append(hint, ','), e.name)
	}
	return hint
}

func appendEscaped(dst []byte, s string) []byte {
	for i := range len(s) {
		if c := s[i]; c <= ' ' || c > '~' || strings.IndexByte("%;=,@", c) >= 0 {
			dst = hex.AppendEncode(append(dst, '%'), []byte{c})
		} else {
			dst = append(dst, c)
		}
	}
	return dst
}

func isHint(f message.Field) bool {
	return f.Name == HintName && f.Value.Type() == message.String && strings.HasPrefix(f.Value.Str(), hintVersion+";")
}

// parseEntries appends the well-formed entries of a hint, sorted for next.
func parseEntries(entries []entry, hint string) []entry {
	for item := range strings.SplitSeq(hint, ";") {
		if e, ok := parseEntry(item); ok && len(entries) < MaxFields {
			entries = append(entries, e)
		}
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(a.wire, b.wire) })
	return entries
}

func parseEntry(item string) (e entry, ok bool) {
	wire, rest, found := strings.Cut(item, "=")
	if !found || strings.HasPrefix(wire, "@") {
		return e, false
	}
	typeName, name, renamed := strings.Cut(rest, ",")
	if !renamed {
		name = wire
	}
	for r := asHeader; r <= asProperty; r++ {
		if bare, marked := strings.CutPrefix(typeName, roleMarks[r]); marked {
			typeName, e.role = bare, r
		}
	}
	for f := hexForm; f <= idForm; f++ {
		if bare, marked := strings.CutSuffix(typeName, formMarks[f]); marked {
			typeName, e.form = bare, f
		}
	}
	var wireErr, nameErr error
	e.wire, wireErr = url.PathUnescape(wire)
	e.name, nameErr = url.PathUnescape(name)
	e.typ = message.ParseType(typeName)
	return e, wireErr == nil && nameErr == nil && e.typ != message.Absent && (!renamed || standsIn(e.wire))
}

// next returns the first entry for that wire name that has not been matched yet.
func next(entries []entry, wire string) *entry {
	first, found := slices.BinarySearchFunc(entries, wire, func(e entry, wire string) int { return cmp.Compare(e.wire, wire) })
	if !found {
		return nil
	}
	i := first + entries[first].used
	if i == len(entries) || entries[i].wire != wire {
		return nil
	}
	entries[first].used++
	return &entries[i]
}

// restore returns v with the entry's type, or unchanged if it does not fit.
func (e *entry) restore(v message.Value) message.Value {
	if v.Type() != message.String && v.Type() != message.Bytes {
		return v
	}
	text := v.Str()
	if e.form != plainForm {
		raw, err := hex.DecodeString(strings.TrimPrefix(text, "ID:"))
		if err != nil {
			return v
		}
		text = message.View(raw)
	}
	if restored, err := message.ParseValue(e.typ, text); err == nil {
		return restored
	}
	return v
}

// Notes holds what a hint says about the message as a whole.
type Notes struct{ hint string }

// Get returns the value that Packer.Note recorded under key, or "".
func (n Notes) Get(key string) string {
	for item := range strings.SplitSeq(n.hint, ";") {
		if k, v, _ := strings.Cut(item, "="); strings.HasPrefix(k, "@") && k[1:] == key {
			v, _ = url.PathUnescape(v)
			return v
		}
	}
	return ""
}
