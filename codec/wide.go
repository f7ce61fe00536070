package codec

import (
	"bufio"
	"compress/gzip"
	"embed"
	"encoding/binary"
	"strconv"
	"sync"
)

// The bytes around a run of double-byte characters in EBCDIC.
const (
	ShiftOut = 0x0E
	ShiftIn  = 0x0F
)

// thirdPlane starts a character of three bytes in EUC. Its code is the other two, without the top bit.
const thirdPlane = 0x8F

// A table file is a gzip of three varints for each mapping: the steps from the last code and from the last
// character, then any second character, shifted left over the two bits that say which ways the mapping holds.
//
//go:embed tables/*.gz
var tableFiles embed.FS

// wideTable is a page whose codes have 16 bits. Those below 256 are single bytes. It is loaded on first use.
type wideTable struct {
	ccsid int
	once  sync.Once

	decode   *[1 << 16]rune
	seconds  map[uint16]rune // of the codes that stand for two characters; their first is in decode, plus paired
	leads    [256]bool
	hasPairs bool
	encoder
}

const paired = 1 << 24

func wide(s scheme, name string, ccsids ...int) page {
	return page{ccsids, s, &wideTable{ccsid: ccsids[0]}, []string{name}}
}

func (p *page) wide() *wideTable {
	w, _ := p.table.(*wideTable)
	return w
}

func (w *wideTable) DecodeByte(b byte) rune { return w.load().decode[b] }

func (w *wideTable) load() *wideTable {
	if w != nil {
		w.once.Do(w.read)
	}
	return w
}

func (w *wideTable) read() {
	const decodes, encodes = 1, 2
	file, err := tableFiles.Open("tables/" + strconv.Itoa(w.ccsid) + ".gz")
	if err != nil {
		panic(err) // the files are part of the program
	}
	unpacked, err := gzip.NewReader(file)
	if err != nil {
		panic(err)
	}
	w.decode, w.seconds, w.rare = new([1 << 16]rune), map[uint16]rune{}, map[[2]rune]uint16{}
	for code := range w.decode {
		w.decode[code] = noChar
	}
	in := bufio.NewReader(unpacked)
	next := func() rune {
		n, _ := binary.ReadVarint(in)
		return rune(n)
	}
	for code, r := uint16(0), rune(0); ; {
		code, r = code+uint16(next()), r+next()
		last := next()
		if last == 0 {
			break
		}
		second := last >> 2
		if last&encodes != 0 {
			w.add([2]rune{r, second}, code)
		}
		if last&decodes == 0 {
			continue
		}
		if w.decode[code], w.leads[code>>8] = r, code > 0xFF; second != 0 {
			w.decode[code], w.seconds[code], w.hasPairs = r+paired, second, true
		}
	}
	// A character that may start a pair needs a look at the next, so it must not take the quick way.
	for code := range w.seconds {
		if r := w.decode[code] - paired; w.codes[r] != 0 {
			w.rare[[2]rune{r}], w.codes[r] = w.codes[r], 0
		}
	}
}

func (c *Converter) readWide(src []byte) (chars [2]rune, size int) {
	w, b, shifts := c.fromWide, src[0], c.from == ebcdicBytes
	var code uint16
	switch {
	case shifts && (b == ShiftOut || b == ShiftIn):
		c.srcShifted = b == ShiftOut
		return [2]rune{shiftOnly}, 1
	case !c.srcShifted && c.chars[b] != noChar:
		return [2]rune{c.chars[b]}, 1
	case len(src) < 2, shifts && !c.srcShifted, src[1] < 0x40, b < 0x40:
		return [2]rune{noChar}, 1
	case shifts || w.leads[b]:
		code, size = binary.BigEndian.Uint16(src), 2
	case b == thirdPlane && len(src) > 2 && src[1] > 0xA0 && src[2] > 0xA0:
		code, size = binary.BigEndian.Uint16(src[1:])&^0x8000, 3
	default:
		return [2]rune{noChar}, 1
	}
	if chars[0] = w.decode[code]; chars[0] >= paired {
		chars = [2]rune{chars[0] - paired, w.seconds[code]}
	}
	return chars, size
}

func (c *Converter) writeCode(dst []byte, code uint16) []byte {
	switch {
	case code <= 0xFF:
		return append(c.shift(dst, false), byte(code))
	case c.to == ebcdicBytes:
		dst = c.shift(dst, true)
	case code < 0x8000:
		dst, code = append(dst, thirdPlane), code|0x8000
	}
	return binary.BigEndian.AppendUint16(dst, code)
}

// shift puts the target in the state for double bytes, or for single ones.
func (c *Converter) shift(dst []byte, double bool) []byte {
	switch was := c.dstShifted; {
	case was == double:
		return dst
	case double:
		dst = append(dst, ShiftOut)
	default:
		dst = append(dst, ShiftIn)
	}
	c.dstShifted = double
	return dst
}
