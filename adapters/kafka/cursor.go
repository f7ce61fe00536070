package kafka

import (
	"encoding/binary"
	"math"
)

// cursor reads big-endian fields. Once one is missing it is short, and gives zeros.
type cursor struct {
	rest  []byte
	short bool
}

func (c *cursor) take(n int) []byte {
	if c.short = c.short || n < 0 || n > len(c.rest); c.short {
		return make([]byte, 8)
	}
	taken := c.rest[:n:n]
	c.rest = c.rest[n:]
	return taken
}

func (c *cursor) int16() int16 { return int16(binary.BigEndian.Uint16(c.take(2))) }
func (c *cursor) int32() int32 { return int32(binary.BigEndian.Uint32(c.take(4))) }
func (c *cursor) int64() int64 { return int64(binary.BigEndian.Uint64(c.take(8))) }

func (c *cursor) uvarint() int {
	n, width := binary.Uvarint(c.rest)
	if c.short = c.short || width <= 0 || n > math.MaxInt32; c.short {
		return 0
	}
	c.rest = c.rest[width:]
	return int(n)
}

// skipTags passes over the optional fields of Kafka's compact encoding.
func (c *cursor) skipTags() {
	for n := c.uvarint(); n > 0 && !c.short; n-- {
		c.uvarint()
		c.take(c.uvarint())
	}
}
