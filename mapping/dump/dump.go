// Package dump reads and writes the text files of IBM's dmpmqmsg and qload. A message is in the MQ form: an MQMD
// and the data after it.
package dump

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"

	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/rfh2"
)

type form uint8

const (
	number form = iota
	text
	hexadecimal
)

// field is one attribute of a dump, and its place in an MQMD.
type field struct {
	key          string
	form         form
	offset, size int
}

// fields is in the order of a dump. The last two are other spellings of AIX and AOX, and are only read.
var fields = [...]field{
	{"VER", number, 4, 4}, {"RPT", number, 8, 4}, {"MST", number, 12, 4}, {"EXP", number, 16, 4}, {"FDB", number, 20, 4},
	{"ENC", number, 24, 4}, {"CCS", number, 28, 4}, {"FMT", text, 32, 8}, {"PRI", number, 40, 4}, {"PER", number, 44, 4},
	{"MSI", hexadecimal, 48, 24}, {"COI", hexadecimal, 72, 24}, {"BOC", number, 96, 4}, {"RTQ", text, 100, 48},
	{"RTM", text, 148, 48}, {"USR", text, 196, 12}, {"ACC", hexadecimal, 208, 32}, {"AIX", hexadecimal, 240, 32},
	{"PAT", number, 272, 4}, {"PAN", text, 276, 28}, {"PTD", text, 304, 8}, {"PTT", text, 312, 8}, {"AOX", hexadecimal, 320, 4},
	{"GRP", hexadecimal, 324, 24}, {"MSQ", number, 348, 4}, {"OFF", number, 352, 4}, {"MSF", number, 356, 4}, {"ORL", number, 360, 4},
	{"AID", text, 240, 32}, {"AOD", text, 320, 4},
}

// plain is the form of the descriptors that the fields lie in.
var plain = rfh2.Form{Encoding: rfh2.BigEndian, CCSID: codec.UTF8}

// Append writes a message, with a blank line after it. On failure it returns dst as it was.
func Append(dst, message []byte) ([]byte, error) {
	md, own, end, err := rfh2.ParseMD(message)
	if err != nil {
		return dst, err
	}
	if own.CCSID != codec.UTF8 {
		md.Next = md.Next.Within(own)
	}
	if md.Extension != rfh2.NewMD().Extension {
		md.Version = 2
	}
	descriptor, err := md.Append(make([]byte, 0, rfh2.MD2Length), plain)
	if err != nil {
		return dst, err
	}
	out := dst
	for _, f := range fields[:len(fields)-2] {
		if f.offset >= len(descriptor) {
			break
		}
		out = append(append(append(out, "A "...), f.key...), ' ')
		switch value := descriptor[f.offset:][:f.size]; {
		case f.form == number:
			out = strconv.AppendInt(out, int64(int32(binary.BigEndian.Uint32(value))), 10)
		case f.form == hexadecimal:
			out = appendHex(out, value)
		case bytes.ContainsAny(value, "\r\n"):
			return dst, fmt.Errorf("the MQMD's field at offset %d holds a line end, which a dump cannot", f.offset)
		default:
			out = append(out, value...)
		}
		out = append(out, '\n')
	}
	const perLine = 25
	for data, first := message[end:], true; first || len(data) > 0; first = false {
		n := min(perLine, len(data))
		out, data = append(appendHex(append(out, "X "...), data[:n]), '\n'), data[n:]
	}
	return append(out, '\n'), nil
}

func appendHex(dst, data []byte) []byte {
	const digits = "0123456789ABCDEF"
	for _, b := range data {
		dst = append(dst, digits[b>>4], digits[b&0xF])
	}
	return dst
}

// set puts a value, as a dump has it, in a descriptor.
func (f *field) set(descriptor, value []byte) error {
	place := descriptor[f.offset:][:f.size]
	switch f.form {
	case number:
		n, err := strconv.ParseInt(string(bytes.TrimSpace(value)), 10, 32)
		if err != nil {
			return fmt.Errorf("%s is not a 32-bit number", f.key)
		}
		binary.BigEndian.PutUint32(place, uint32(n))
	case hexadecimal:
		b, err := hex.AppendDecode(nil, bytes.TrimSpace(value))
		if err != nil || len(b) > f.size {
			return fmt.Errorf("%s is not up to %d bytes in hexadecimal", f.key, f.size)
		}
		clear(place[copy(place, b):])
	default:
		if value = bytes.TrimRight(value, " \t"); len(value) > f.size {
			return fmt.Errorf("%s is longer than %d bytes", f.key, f.size)
		}
		for i := copy(place, value); i < len(place); i++ {
			place[i] = ' '
		}
	}
	return nil
}
