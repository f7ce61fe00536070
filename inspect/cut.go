package inspect

import (
	"bytes"
	"slices"
)

// fieldsBeforeCut returns the fields of a structure that lie before the end of data. It reads the structure twice,
// with different bytes in place of the missing ones: what comes out the same owes nothing to them.
func fieldsBeforeCut(data []byte, read func(data []byte) []field) []field {
	const mostMissing = 64 << 10
	fields := read(slices.Concat(data, make([]byte, mostMissing)))
	others := read(slices.Concat(data, bytes.Repeat([]byte{'A'}, mostMissing)))
	for i, f := range fields {
		// Zeros end a text, so a list shows its last one as far as it goes.
		if _, list := f.value.([]string); !list && (i >= len(others) || f != others[i]) {
			return fields[:i]
		}
	}
	return fields
}

// addCut adds what is there of a structure that could not be read whole.
func (f *finding) addCut(name string, data []byte, at int, read func(data []byte) []field) {
	if fields := fieldsBeforeCut(data, read); len(fields) > 0 {
		f.structures = append(f.structures, structure{name, at, fields})
	}
}
