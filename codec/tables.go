package codec

import (
	"encoding/binary"
	"slices"
	"sync"
	"unicode/utf8"
)

const (
	undefined = utf8.RuneError // in a byteTable
	noChar    = -1
	shiftOnly = -2
	sub       = 0x1A
)

// tables serve one pair of pages under one newline rule.
type tables struct {
	fromCCSID, toCCSID int
	from, to           scheme
	fromWide, toWide   *wideTable
	direct             directTable
	chars              [256]rune   // of the source's single bytes
	utf8               [256]uint32 // each of chars in UTF-8, with its length in the top byte; or notUTF8
	encoder                        // of a target that is not Unicode
	substitute         rune
}

// encoder gives the code of each character.
type encoder struct {
	// codes is indexed by character. Where it holds zero or ends, rare may have the character, alone or in a pair.
	codes []uint16
	rare  map[[2]rune]uint16
}

func (e *encoder) add(chars [2]rune, code uint16) {
	r := int(chars[0])
	if code == 0 || r > 0xFFFF || chars[1] != 0 {
		e.rare[chars] = code
		return
	}
	if r >= len(e.codes) {
		e.codes = append(e.codes, make([]uint16, r+1-len(e.codes))...)
	}
	e.codes[r] = code
}

// allTables keeps each set of tables from its first use on.
var allTables sync.Map

func tablesFor(fromCCSID, toCCSID int, newline Newline) (*tables, error) {
	key := [...]int{fromCCSID, toCCSID, int(newline)}
	cached, _ := allTables.Load(key)
	if t, ok := cached.(*tables); ok {
		return t, nil
	}
	from, to := pageOf(fromCCSID), pageOf(toCCSID)
	if from == nil {
		return nil, &Error{Cause: UnknownSource, CCSID: fromCCSID}
	}
	if to == nil {
		return nil, &Error{Cause: UnknownTarget, CCSID: toCCSID}
	}
	t := newTables(from, to, newline)
	t.fromCCSID, t.toCCSID = fromCCSID, toCCSID
	allTables.Store(key, t)
	return t, nil
}

func newTables(from, to *page, newline Newline) *tables {
	if from.scheme == to.scheme {
		newline = Table
	}
	t := &tables{from: from.scheme, to: to.scheme, fromWide: from.wide().load(), toWide: to.wide().load(), substitute: utf8.RuneError}
	if from.table != nil {
		t.chars = from.characters(newline)
		if from.scheme == ebcdicBytes && newline == NLToLF {
			t.chars[ebcdicNL] = '\n'
		}
	}
	for b, r := range t.chars {
		t.utf8[b] = notUTF8
		if r != noChar && r <= 0xFFFF {
			var char [4]byte
			char[3] = byte(utf8.EncodeRune(char[:], r))
			t.utf8[b] = binary.LittleEndian.Uint32(char[:])
		}
	}
	if to.table != nil {
		t.substitute, t.encoder = sub, to.encoder(newline)
	}
	for b := range t.direct {
		t.direct[b] = indirect
		c := Converter{tables: t}
		if out, _, err := c.step(nil, []byte{byte(b)}); err == nil && len(out) == 1 && !t.startsPair(byte(b)) {
			t.direct[b] = uint16(out[0])
		}
	}
	return t
}

// startsPair reports whether the target may join the character of a source byte with the next.
func (t *tables) startsPair(b byte) bool {
	_, rare := t.rare[[2]rune{t.chars[b]}]
	return rare && t.chars[b] != 0
}

func (p *page) characters(newline Newline) (chars [256]rune) {
	for b := range chars {
		if chars[b] = p.table.DecodeByte(byte(b)); chars[b] == undefined {
			chars[b] = noChar
		}
	}
	if p.scheme == ebcdicBytes && newline == Swap {
		chars[ebcdicNL], chars[ebcdicLF] = '\n', nextLine
	}
	return chars
}

func (p *page) encoder(newline Newline) encoder {
	if w := p.wide(); w != nil {
		e := w.encoder
		if p.scheme == ebcdicBytes && newline == Swap {
			e.codes = slices.Clone(e.codes)
			e.codes['\n'], e.codes[nextLine] = ebcdicNL, ebcdicLF
		}
		return e
	}
	e := encoder{rare: map[[2]rune]uint16{}}
	for b, r := range p.characters(newline) {
		if r != noChar {
			e.add([2]rune{r}, uint16(b))
		}
	}
	return e
}
