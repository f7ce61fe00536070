package message

import (
	"cmp"
	"slices"
)

// Field is a named value.
type Field struct {
	Name  string
	Value Value
}

// Fields is an ordered list of fields. Messages share lists, so its methods never change one in place.
type Fields []Field

// Get returns the first value of that name, or the absent value.
func (fs Fields) Get(name string) Value {
	if i := fs.index(name); i >= 0 {
		return fs[i].Value
	}
	return Value{}
}

// Equal reports whether two lists have the same fields in the same order.
func (fs Fields) Equal(other Fields) bool {
	return slices.EqualFunc(fs, other, func(a, b Field) bool { return a.Name == b.Name && a.Value.Equal(b.Value) })
}

// With returns a copy in which the first field of that name has the value, adding the field if there is none.
func (fs Fields) With(name string, v Value) Fields {
	i := fs.index(name)
	if i < 0 {
		return append(slices.Clip(fs), Field{name, v})
	}
	changed := slices.Clone(fs)
	changed[i].Value = v
	return changed
}

// Without returns the list less every field of that name.
func (fs Fields) Without(name string) Fields {
	if fs.index(name) < 0 {
		return fs
	}
	return slices.DeleteFunc(slices.Clone(fs), func(f Field) bool { return f.Name == name })
}

func (fs Fields) index(name string) int {
	for i := range fs {
		if fs[i].Name == name {
			return i
		}
	}
	return -1
}

func (fs Fields) size() int {
	n := 0
	for i := range fs {
		n += len(fs[i].Name) + sizeOf(fs[i].Value)
	}
	return n
}

// Slab hands out many short lists from few allocations. The zero Slab is ready; it serves one goroutine.
type Slab struct {
	free     Fields
	pinned   int
	expected int // 0 if it was not told
}

// Expect starts afresh, for about n fields. A slab that is one of many then holds no more than its batch needs.
func (s *Slab) Expect(n int) { *s = Slab{expected: n} }

// Pin says that the next lists point into that many bytes. Lists of one allocation keep one another's bytes alive,
// so the slab starts another before that comes to much.
func (s *Slab) Pin(bytes int) {
	const most = 1 << 20
	if s.pinned += bytes; s.pinned > most {
		s.Expect(s.expected)
	}
}

// Copy returns a lasting copy of fs, so that a decoder can build each message's fields in one scratch list.
func (s *Slab) Copy(fs Fields) Fields {
	kept := s.take(nil, len(fs))
	copy(kept, fs)
	return kept
}

// take returns n fields to overwrite: in spare if they fit, else from the slab, which may be nil.
func (s *Slab) take(spare Fields, n int) Fields {
	const chunk = 512
	switch {
	case n <= cap(spare):
		return spare[:n]
	case s == nil:
		return make(Fields, n)
	case n > len(s.free):
		s.free, s.pinned = make(Fields, max(n, min(cmp.Or(s.expected, chunk), chunk))), 0
	}
	kept := s.free[:n:n]
	s.free = s.free[n:]
	return kept
}
