package codec

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
)

// pcfShape describes one type of PCF parameter. Its fields are 32-bit words, counted from Type, which is 0.
type pcfShape struct {
	words int // before the data
	// The words that hold a CCSID, a count of elements and an element's length; 0 if there is none.
	ccsid, count, length int
	// integer is the size of an element that is a number.
	integer int
}

var pcfShapes = map[int64]pcfShape{
	3:  {words: 4},                                // MQCFIN
	4:  {words: 5, ccsid: 3, length: 4},           // MQCFST
	5:  {words: 4, count: 3, integer: 4},          // MQCFIL
	6:  {words: 6, ccsid: 3, count: 4, length: 5}, // MQCFSL
	9:  {words: 4, length: 3},                     // MQCFBS
	13: {words: 5},                                // MQCFIF
	14: {words: 6, ccsid: 4, length: 5},           // MQCFSF
	15: {words: 5, length: 4},                     // MQCFBF
	20: {words: 4},                                // MQCFGR, whose members follow it
	23: {words: 4, integer: 8},                    // MQCFIN64
	25: {words: 4, count: 3, integer: 8},          // MQCFIL64
}

// IsPCF reports whether an MQ format is one of PCF's.
func IsPCF(format string) bool {
	return format == "MQADMIN" || format == "MQPCF" || format == "MQEVENT"
}

type pcfConverter struct {
	from, to    Charset
	options     Options
	out         []byte
	substituted int
}

// ConvertPCF returns a message of programmable command format in another encoding and, unless to.CCSID is zero,
// with its strings in another character set.
func ConvertPCF(src []byte, from, to Charset, o Options) (out []byte, substituted int, err error) {
	const headerWords, groupType = 9, 20
	c := pcfConverter{from: from, to: to, options: o, out: make([]byte, 0, len(src))}
	if len(src) < 4*headerWords || c.word(src, 1) != 4*headerWords {
		return nil, 0, fmt.Errorf("MQCFH at offset 0: it is not %d bytes long in encoding %d", 4*headerWords, from.Encoding)
	}
	c.integers(src[:4*headerWords], 4)
	missing := c.word(src, headerWords-1)
	for at := 4 * headerWords; at < len(src); missing-- {
		size, err := c.parameter(src[at:])
		if err != nil {
			return nil, 0, fmt.Errorf("PCF parameter at offset %d: %w", at, err)
		}
		if c.word(src[at:], 0) == groupType {
			missing += c.word(src[at:], 3)
		}
		at += size
	}
	if missing > 0 {
		return nil, 0, fmt.Errorf("PCF parameter at offset %d: the message ends, with %d still to come", len(src), missing)
	}
	return c.out, c.substituted, nil
}

func (c *pcfConverter) word(b []byte, i int) int64 {
	return Encoding(c.from.Encoding).Int(b[4*i : 4*i+4])
}

func (c *pcfConverter) integers(b []byte, size int) {
	for ; len(b) > 0; b = b[size:] {
		c.out = append(c.out, b[:size]...)
		Encoding(c.to.Encoding).PutUint(c.out[len(c.out)-size:], Encoding(c.from.Encoding).Uint(b[:size]))
	}
}

func (c *pcfConverter) parameter(src []byte) (size int, err error) {
	if len(src) < 8 {
		return 0, errors.New("it is cut short")
	}
	shape, known := pcfShapes[c.word(src, 0)]
	if !known {
		return 0, fmt.Errorf("its Type, %d, is unknown", c.word(src, 0))
	}
	if size = int(c.word(src, 1)); size < 4*shape.words || size > len(src) {
		return 0, fmt.Errorf("StrucLength is %d, and %d bytes are left", size, len(src))
	}
	start, data := len(c.out), src[4*shape.words:size]
	c.integers(src[:4*shape.words], 4)
	count, length := int64(1), int64(shape.integer)
	if shape.count != 0 {
		count = c.word(src, shape.count)
	}
	if shape.length != 0 {
		length = c.word(src, shape.length)
	}
	if count < 0 || length < 0 || count*length > int64(len(data)) {
		return 0, fmt.Errorf("%d values of %d bytes do not fit its StrucLength", count, length)
	}
	values := data[:count*length]
	if shape.integer != 0 {
		c.integers(values, shape.integer)
		data = data[len(values):]
	}
	if shape.ccsid == 0 || c.to.CCSID == 0 {
		c.out = append(c.out, data...)
		return size, nil
	}
	set := func(i, n int) { Encoding(c.to.Encoding).PutUint(c.out[start+4*i:start+4*i+4], uint64(n)) }
	own := int(c.word(src, shape.ccsid))
	longest, err := c.strings(values, int(length), Charset{cmp.Or(own, c.from.CCSID), c.from.Encoding})
	if own != 0 {
		set(shape.ccsid, c.to.CCSID)
	}
	set(shape.length, longest)
	c.out = append(c.out, make([]byte, (start-len(c.out))&3)...)
	set(1, len(c.out)-start)
	return size, err
}

// strings converts strings of one length, and pads them with blanks to the longest, whose length it returns.
func (c *pcfConverter) strings(values []byte, length int, from Charset) (longest int, err error) {
	blank, _, err := Convert(nil, []byte(" "), Charset{CCSID: UTF8}, c.to, Options{})
	if err != nil {
		return 0, err
	}
	var texts [][]byte
	for ; len(values) > 0; values = values[length:] {
		text, substituted, err := Convert(nil, values[:length], from, c.to, c.options)
		if err != nil {
			return 0, err
		}
		texts, longest, c.substituted = append(texts, text), max(longest, len(text)), c.substituted+substituted
	}
	for _, text := range texts {
		c.out = append(append(c.out, text...), bytes.Repeat(blank, (longest-len(text))/len(blank))...)
	}
	return longest, nil
}
