package message

import "slices"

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
		n += len(fs[i].Name) + fs[i].Value.size()
	}
	return n
}

// Slab hands out many short lists from few allocations. The zero Slab is ready; it serves one goroutine.
type Slab struct{ free Fields }

// Copy returns a lasting copy of fs, so that a decoder can build each message's fields in one scratch list.
func (s *Slab) Copy(fs Fields) Fields {
	const chunk = 512
	n := len(fs)
	if n == 0 {
		return nil
	}
	if n > len(s.free) {
		s.free = make(Fields, max(n, chunk))
	}
	kept := s.free[:n:n]
	s.free = s.free[n:]
	copy(kept, fs)
	return kept
}
