package wire

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/crossmq/crossmq/message"
)

// coder moves fields to or from a payload, so that each layout is written down once.
type coder struct {
	data    []byte
	at      int
	writing bool
	problem string
}

func (c *coder) fail(problem string) {
	if c.problem == "" {
		c.problem = problem
	}
}

// take returns the next n bytes, or fails.
func (c *coder) take(n int) []byte {
	if n > len(c.data)-c.at {
		c.fail("a field is cut off")
	}
	if c.problem != "" {
		return nil
	}
	c.at += n
	return c.data[c.at-n : c.at : c.at]
}

func number[T ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~int | ~int32 | ~int64](c *coder, width int, v *T) {
	var all [8]byte
	if c.writing {
		binary.BigEndian.PutUint64(all[:], uint64(*v))
		c.data = append(c.data, all[8-width:]...)
		return
	}
	copy(all[8-width:], c.take(width))
	*v = T(binary.BigEndian.Uint64(all[:]))
}

func (c *coder) text(s *string, limit int) {
	length := min(len(*s), limit)
	number(c, 2, &length)
	switch {
	case c.writing:
		c.data = append(c.data, (*s)[:length]...)
	case length > limit:
		c.fail(fmt.Sprintf("a text takes %d bytes, and the limit is %d", length, limit))
	default:
		*s = strings.Clone(message.View(c.take(length)))
	}
}
