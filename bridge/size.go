package bridge

import (
	"errors"

	"github.com/dustin/go-humanize"

	"github.com/crossmq/crossmq/message"
)

// ByteSize is a number of bytes, written as 4096, 64KiB or 100MB.
type ByteSize int64

// UnmarshalText reads a size.
func (s *ByteSize) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil || int64(n) <= 0 {
		return errors.New("expected a size above zero, such as 4096, 64KiB or 100MB")
	}
	*s = ByteSize(n)
	return nil
}

func (s ByteSize) String() string { return humanize.IBytes(uint64(s)) }

// checkSize returns a fault if a message of that Size is too large for the peer.
// The body and the other fields count apart, so that a body of just the limit may have headers.
func (p *Peer) checkSize(m *message.Message, size int) *message.Fault {
	largest := max(len(m.Body.Data), size-len(m.Body.Data))
	if int64(largest) <= int64(p.MaxMessageSize) {
		return nil
	}
	return message.Faultf(message.ReasonTooBig, "the message is %d bytes, and max_message_size of %s is %d", largest, p.Name, p.MaxMessageSize)
}
