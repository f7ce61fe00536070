package copybook

import (
	"errors"
	"fmt"
	"strconv"
)

// walk is what reading and writing a record have in common.
type walk struct {
	*Codec
	passed      []int // by slot: where the field ended, or 0
	substituted int
}

func (c *Codec) newWalk() walk {
	if c.slots == 0 {
		return walk{Codec: c}
	}
	return walk{Codec: c, passed: make([]int, c.slots+1)}
}

// locate returns the bytes of the field that governs the item at an offset, and their own offset.
func (w *walk) locate(r *reference, record []byte, at int) ([]byte, int, *Error) {
	if at += r.distance; !r.fixed {
		at = w.passed[r.field.slot] - r.field.size
	}
	if at < 0 || at+r.field.size > len(record) {
		return nil, 0, fieldError(r.field, max(at, 0), errors.New("it is needed to read the record, and is not in it"))
	}
	return record[at : at+r.field.size], at, nil
}

// occurrences returns the count of the table at an offset.
func (w *walk) occurrences(table *item, record []byte, at int) (int, *Error) {
	if table.count == nil {
		return table.most, nil
	}
	b, at, fault := w.locate(table.count, record, at)
	if fault != nil {
		return 0, fault
	}
	var buffer [MaxDigits + 1]byte
	digits, err := w.appendNumber(buffer[:0], b, table.count.field)
	if err != nil {
		return 0, fieldError(table.count.field, at, err)
	}
	n, err := strconv.Atoi(string(digits))
	if err != nil || n < table.least || n > table.most {
		return 0, fieldError(table.count.field, at, fmt.Errorf("it is not from %d to %d, as %s needs", table.least, table.most, table.name))
	}
	return n, nil
}

// choose returns the view of the area at an offset: the first whose rule holds, or else the first item if it has none.
func (w *walk) choose(a *area, record []byte, at int) (*item, *Error) {
	for _, view := range a.views {
		if view.when == nil {
			continue
		}
		b, fieldAt, fault := w.locate(&view.when.reference, record, at)
		if fault != nil {
			return nil, fault
		}
		if ok, err := w.matches(view.when, b); err != nil {
			return nil, fieldError(view.when.field, fieldAt, err)
		} else if ok {
			return view, nil
		}
	}
	if first := a.views[0]; first.when != nil {
		return nil, fieldError(first, at, fmt.Errorf("%s meets the rule of none of the items that share these bytes", first.when.field.name))
	}
	return a.views[0], nil
}
