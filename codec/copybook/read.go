package copybook

import (
	"bytes"
	"fmt"

	"github.com/crossmq/crossmq/codec"
)

// reader walks a record and writes its JSON form.
type reader struct {
	walk
	record, out []byte
	at          int
	// If there is a target, each field is also written to recoded in the target's form.
	target  *Codec
	recoded []byte
}

// AppendJSON appends a record as one JSON object, and counts the characters that it substituted. A record may be
// padded with blanks or low values; one whose length varies also with anything, up to the longest.
// On failure it returns dst as it was and an *Error.
func (c *Codec) AppendJSON(dst, record []byte) (out []byte, substituted int, err error) {
	r := reader{walk: c.newWalk(), record: record, out: dst}
	if err := r.all(); err != nil {
		return dst, 0, err
	}
	return r.out, r.substituted, nil
}

// Recode returns a record in the form of another codec of the same layout.
func (c *Codec) Recode(record []byte, target *Codec) (out []byte, substituted int, err error) {
	r := reader{walk: c.newWalk(), record: record, target: target, recoded: bytes.Clone(record)}
	if err := r.all(); err != nil {
		return nil, 0, err
	}
	return r.recoded, r.substituted, nil
}

func (r *reader) all() *Error {
	if err := r.group(r.root); err != nil {
		return err
	}
	if extra := r.record[r.at:]; len(r.record) != r.Size() && !r.isNull(extra, r.root) {
		return fieldError(r.root, r.at, fmt.Errorf("the copybook ends here, and the record has %d bytes", len(r.record)))
	}
	return r.skip(r.root, len(r.record)-r.at)
}

func (r *reader) short(it *item, size int) *Error {
	return fieldError(it, r.at, fmt.Errorf("it needs %d bytes, and the record ends after %d", size, len(r.record)-r.at))
}

// skip passes bytes that belong to no field.
func (r *reader) skip(in *item, n int) *Error {
	if r.at+n > len(r.record) {
		return r.short(in, n)
	}
	if r.target != nil && r.pages[in.page].isBlank(r.record[r.at:r.at+n]) {
		r.target.pages[in.page].appendBlanks(r.recoded[:r.at], n)
	}
	r.at += n
	return nil
}

func (r *reader) group(g *item) (err *Error) {
	start, separator := len(r.out), byte('{')
	for i := range g.areas {
		a := &g.areas[i]
		if a.gap > 0 {
			if err := r.skip(g, a.gap); err != nil {
				return err
			}
		}
		if a.views == nil {
			continue
		}
		view, begin := a.views[0], r.at
		if len(a.views) > 1 {
			if view, err = r.choose(a, r.record, r.at); err != nil {
				return err
			}
		}
		before := len(r.out)
		r.out = append(append(r.out, separator), view.prefix...)
		if view.occurs {
			err = r.table(view)
		} else {
			err = r.one(view)
		}
		if err == nil && len(a.views) > 1 && view.level > 1 {
			err = r.skip(view, begin+a.size-r.at)
		}
		if err != nil {
			return err
		}
		if view.key == "" {
			r.out = r.out[:before]
		} else {
			separator = ','
		}
	}
	if len(r.out) == start {
		r.out = append(r.out, '{')
	}
	r.out = append(r.out, '}')
	return nil
}

func (r *reader) table(t *item) *Error {
	count, err := r.occurrences(t, r.record, r.at)
	if err != nil {
		return err
	}
	r.out = append(r.out, '[')
	for i := range count {
		if i > 0 {
			r.out = append(r.out, ',')
		}
		if err := r.one(t); err != nil {
			return err.in(i)
		}
	}
	r.out = append(r.out, ']')
	return nil
}

func (r *reader) one(it *item) *Error {
	if it.kind == group {
		return r.group(it)
	}
	end := r.at + it.size
	if end > len(r.record) {
		return r.short(it, it.size)
	}
	b := r.record[r.at:end]
	var substituted int
	var err error
	switch {
	case r.target != nil:
		substituted, err = r.recode(r.recoded[r.at:end:end], b, it)
	case it.key == "":
	case it.kind >= zoned:
		r.out, err = r.appendNumber(r.out, b, it)
	default:
		r.out, substituted, err = r.pageOf(it).appendQuoted(r.out, b, it)
	}
	if err != nil {
		return fieldError(it, r.at, err)
	}
	if r.at, r.substituted = end, r.substituted+substituted; it.slot != 0 {
		r.passed[it.slot] = end
	}
	return nil
}

// recode rewrites one field. dst starts as a copy of it.
func (r *reader) recode(dst, b []byte, f *item) (substituted int, err error) {
	from, to := r.pageOf(f), r.target.pageOf(f)
	switch {
	case f.kind < zoned && from.ccsid == to.ccsid && bytes.Equal(from.blank, to.blank):
		return 0, nil
	case f.kind < zoned:
		value, lost, err := from.appendUTF8(nil, b, f)
		if err != nil {
			return 0, err
		}
		field, more, err := to.appendField(nil, value, f)
		copy(dst, field)
		return lost + more, err
	case f.kind == float:
		return 0, codec.ConvertFloat(dst, b, r.encoding, r.target.encoding)
	case f.kind == binary:
		r.target.encoding.PutUint(dst, r.encoding.Uint(b))
		return 0, nil
	case r.isNull(b, f) && (r.options.BlankIsNull || f.key == ""):
		if b[0] != 0 {
			to.appendBlanks(dst[:0], len(dst))
		}
		return 0, nil
	}
	value, err := r.appendNumber(nil, b, f)
	switch {
	case err != nil || f.kind == zoned && from.ebcdic == to.ebcdic:
		return 0, err
	case f.kind == zoned:
		return 0, r.target.putNumber(dst, value, f)
	}
	digits := make([]byte, 2*len(b)-1)
	sign, err := r.encoding.Unpack(digits, b)
	r.target.encoding.Pack(dst, digits, sign)
	return 0, err
}
