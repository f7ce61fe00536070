package copybook

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// writer walks a JSON object and writes its record.
type writer struct {
	walk
	scanner
	out  []byte
	base int // where the record starts in out
	// given is a stack with, for each area of the groups that are open, what the JSON has for it.
	given []member
	// shared lists the items that were written to bytes which others share. Their rules are checked at the end,
	// since a rule may look at a later field.
	shared []sharedView
}

type member struct {
	view *item
	node int32
}

type sharedView struct {
	view   *item
	at     int
	passed []int
}

var writers = sync.Pool{New: func() any { return new(writer) }}

// AppendRecord appends the record that a JSON object describes, and counts the characters that it substituted.
// The object has every named field and no other, in any order. On failure it returns dst as it was.
func (c *Codec) AppendRecord(dst, object []byte) (out []byte, substituted int, err error) {
	w := writers.Get().(*writer)
	defer func() {
		w.text, w.out = nil, nil
		writers.Put(w)
	}()
	w.walk, w.out, w.base, w.given, w.shared = c.newWalk(), dst, len(dst), w.given[:0], w.shared[:0]
	if err := w.scan(object); err != nil {
		return dst, 0, err
	}
	if err := w.group(c.root, 0); err != nil {
		return dst, 0, err
	}
	for _, s := range w.shared {
		w.passed = s.passed
		chosen, err := w.choose(&s.view.parent.areas[s.view.area], w.out[w.base:], s.at)
		if err == nil && chosen != s.view {
			err = fieldError(s.view, s.at, fmt.Errorf("by the rules for REDEFINES, this record has %s here", chosen.name))
		}
		if err != nil {
			return dst, 0, err
		}
	}
	return w.out, w.substituted, nil
}

func (w *writer) offset() int { return len(w.out) - w.base }

func (w *writer) fail(it *item, format string, args ...any) *Error {
	return fieldError(it, w.offset(), fmt.Errorf(format, args...))
}

// sort finds the item for each member of an object.
func (w *writer) sort(g *item, object int32, given []member) *Error {
	next := 0 // the area that comes next if the members are in order
	for i := object + 1; i < w.nodes[object].next; i = w.nodes[i+1].next {
		key, err := w.content(&w.nodes[i])
		if err != nil {
			return w.fail(g, "%w", err)
		}
		var view *item
		if next < len(g.areas) && g.areas[next].views != nil {
			view = g.areas[next].views[0]
		}
		if view == nil || view.key != string(key) || len(key) == 0 {
			view = g.members[string(key)]
		}
		switch {
		case view == nil:
			return w.fail(g, "%s", g.unknown(string(key), w.nodes[i].start))
		case given[view.area].view == view:
			return w.fail(g, "the JSON has %s twice", view.key)
		case given[view.area].view != nil:
			return w.fail(g, "the JSON has both %s and %s, which are the same bytes", given[view.area].view.key, view.key)
		}
		given[view.area], next = member{view, i + 1}, view.area+1
	}
	return nil
}

func (it *item) unknown(key string, at int32) string {
	for known := range it.members {
		if strings.EqualFold(known, strings.ReplaceAll(key, "_", "-")) {
			return fmt.Sprintf("the JSON must spell %s as the copybook does", known)
		}
	}
	return fmt.Sprintf("it has no field for the name at offset %d of the JSON", at)
}

func (w *writer) group(g *item, object int32) *Error {
	if w.nodes[object].kind != '{' {
		return w.fail(g, "expected an object")
	}
	bottom := len(w.given)
	w.given = append(w.given, make([]member, len(g.areas))...)
	if err := w.sort(g, object, w.given[bottom:]); err != nil {
		return err
	}
	p := &w.pages[g.page]
	for i := range g.areas {
		a, m := &g.areas[i], w.given[bottom+i]
		if a.gap > 0 {
			w.out = p.appendBlanks(w.out, a.gap)
		}
		start := w.offset()
		var err *Error
		switch {
		case a.views == nil:
		case m.view == nil && a.views[0].key != "":
			err = w.fail(a.views[0], "it is missing from the JSON")
		case m.view == nil:
			err = w.filler(a.views[0])
		case m.view.occurs:
			err = w.table(m.view, m.node)
		default:
			err = w.one(m.view, m.node)
		}
		if err != nil {
			return err
		}
		if len(a.views) < 2 || m.view == nil {
			continue
		}
		if slices.ContainsFunc(a.views, func(view *item) bool { return view.when != nil }) {
			w.shared = append(w.shared, sharedView{m.view, start, slices.Clone(w.passed)})
		}
		if m.view.level > 1 {
			w.out = p.appendBlanks(w.out, start+a.size-w.offset())
		}
	}
	w.given = w.given[:bottom]
	return nil
}

func (w *writer) filler(it *item) *Error {
	count, err := w.occurrences(it, w.out[w.base:], w.offset())
	if !it.occurs {
		count = 1
	}
	w.out = w.pageOf(it).appendBlanks(w.out, count*it.size)
	return err
}

func (w *writer) table(t *item, array int32) *Error {
	if w.nodes[array].kind != '[' {
		return w.fail(t, "expected an array")
	}
	count, err := w.occurrences(t, w.out[w.base:], w.offset())
	if err != nil {
		return err
	}
	given := 0
	for i := array + 1; i < w.nodes[array].next; i = w.nodes[i].next {
		given++
	}
	switch {
	case given != count && t.count != nil:
		return w.fail(t, "the array has %d elements, which is not what %s says", given, t.count.field.name)
	case given != count:
		return w.fail(t, "the array has %d elements, and the table %d", given, count)
	}
	for index, i := 0, array+1; index < count; index, i = index+1, w.nodes[i].next {
		if err := w.one(t, i); err != nil {
			return err.in(index)
		}
	}
	return nil
}

func (w *writer) one(it *item, index int32) *Error {
	if it.kind == group {
		return w.group(it, index)
	}
	n, at, substituted := &w.nodes[index], w.offset(), 0
	value, err := w.content(n)
	switch {
	case err != nil:
	case it.kind < zoned && n.kind == '"':
		w.out, substituted, err = w.pageOf(it).appendField(w.out, value, it)
	case it.kind < zoned:
		err = errors.New("expected a string")
	// Many programs keep decimals in strings, away from their own floats.
	case n.kind == 0 || n.kind == 'n' || n.kind == '"' && len(value) > 0 && numberLength(value) == len(value):
		w.out = slices.Grow(w.out, it.size)[:len(w.out)+it.size]
		err = w.putNumber(w.out[w.base+at:], value, it)
	default:
		err = errNoNumber
	}
	if err != nil {
		return fieldError(it, at, err)
	}
	if w.substituted += substituted; it.slot != 0 {
		w.passed[it.slot] = w.offset()
	}
	return nil
}
