package codec

import (
	"errors"
	"io"
)

// Copy is Convert for a text of any size. An *Error's Offset counts from the start of the stream, and what precedes
// the fault may have been written in part.
func Copy(w io.Writer, r io.Reader, from, to Charset, o Options) (substituted int, err error) {
	// lookahead holds the two longest characters, since some pairs have one code.
	const chunk, lookahead = 256 << 10, 8
	c, err := NewConverter(from, to, o)
	if err != nil {
		return 0, err
	}
	in, out := make([]byte, 0, chunk), []byte(nil)
	for done, ended := 0, false; !ended; {
		n, err := r.Read(in[len(in):chunk])
		if in, ended = in[:len(in)+n], errors.Is(err, io.EOF); err != nil && !ended {
			return c.substituted, err
		}
		at, stop := 0, len(in)
		if !ended {
			if stop -= lookahead; stop <= 0 {
				continue
			}
		}
		if done == 0 {
			at = c.skipMark(in)
		}
		if out, at, err = c.convert(out[:0], in, at, stop); err != nil {
			if e, ok := errors.AsType[*Error](err); ok {
				e.Offset += done
			}
			return c.substituted, err
		}
		if ended {
			out = c.shift(out, false)
		}
		if _, err := w.Write(out); err != nil {
			return c.substituted, err
		}
		in, done = in[:copy(in, in[at:])], done+at
	}
	return c.substituted, nil
}
