package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/crossmq/crossmq/message"
)

// Sizes of frames (2.3).
const (
	HeaderSize   = 8
	MinFrameSize = 512
	// TransferOverhead is the most that AppendTransfer adds to its payload.
	TransferOverhead = 48
	// ChunkSize is the most that a view into a smaller frame from a FrameReader keeps alive.
	ChunkSize = 128 << 10
)

// The places of the fields that are read, in each performative's list (2.7).
const (
	OpenContainer    = 0
	OpenMaxFrameSize = 2
	OpenChannelMax   = 3
	OpenIdleTimeout  = 4
	OpenOffers       = 7
	OpenDesires      = 8
	OpenProperties   = 9

	BeginNextOutgoingID = 1
	BeginIncomingWindow = 2
	BeginHandleMax      = 4

	AttachName          = 0
	AttachHandle        = 1
	AttachRole          = 2
	AttachSenderMode    = 3
	AttachReceiverMode  = 4
	AttachSource        = 5
	AttachTarget        = 6
	AttachIncomplete    = 8
	AttachDeliveryCount = 9
	AttachMaxSize       = 10
	AttachOffers        = 11
	AttachDesires       = 12
	AttachProperties    = 13

	FlowNextIncomingID = 0
	FlowIncomingWindow = 1
	FlowNextOutgoingID = 2
	FlowHandle         = 4
	FlowDeliveryCount  = 5
	FlowCredit         = 6
	FlowDrain          = 8
	FlowEcho           = 9
	FlowProperties     = 10

	TransferHandle       = 0
	TransferID           = 1
	TransferFormat       = 3
	TransferSettled      = 4
	TransferMore         = 5
	TransferReceiverMode = 6
	TransferState        = 7
	TransferResume       = 8
	TransferAborted      = 9

	DispositionRole    = 0
	DispositionFirst   = 1
	DispositionLast    = 2
	DispositionSettled = 3
	DispositionState   = 4

	DetachHandle = 0
	DetachClosed = 1
	DetachError  = 2
)

// The settle modes that are not the default (2.8.2, 2.8.3).
const (
	SendsSettled  = 1
	SettlesSecond = 1
)

// A connection asks to be its container's only one with this capability, and says with the property what becomes of
// another that is there already.
const (
	SoleConnection = "sole-connection-for-container"
	SolePolicy     = "sole-connection-enforcement-policy"
	CloseExisting  = 1
)

// Why bytes are no frame.
var (
	ErrFraming   = errors.New("not an AMQP 1.0 frame")
	ErrMalformed = errors.New("malformed frame")
)

// Frame is one frame, or a protocol header. Its slices and values are views into the bytes that were read.
type Frame struct {
	Bytes []byte
	// Kind is zero for a protocol header and for an empty frame.
	Kind    Descriptor
	Fields  [14]message.Value
	Payload []byte
}

// IsProtocolHeader reports whether b starts with a protocol header (2.2) in place of a frame.
func IsProtocolHeader(b []byte) bool { return len(b) >= HeaderSize && string(b[:4]) == "AMQP" }

// Uint returns a numeric field, or 0 if it is absent.
func (f *Frame) Uint(field int) uint32 { return uint32(f.Fields[field].Bits()) }

// UintOr returns a numeric field, or its default if it is absent.
func (f *Frame) UintOr(field int, absent uint32) uint32 {
	if f.Fields[field].Present() {
		return f.Uint(field)
	}
	return absent
}

// Channel returns the frame's channel.
func (f *Frame) Channel() uint16 { return binary.BigEndian.Uint16(f.Bytes[6:]) }

// SetChannel moves the frame that b starts with to a channel.
func SetChannel(b []byte, channel uint16) { binary.BigEndian.PutUint16(b[6:], channel) }

// Range returns the first and the last delivery of a disposition.
func (f *Frame) Range() (first, last uint32) {
	first = f.Uint(DispositionFirst)
	return first, f.UintOr(DispositionLast, first)
}

// Skipped returns how much credit a sender's flow has used up without sending (2.6.7), given the receiver's count.
func (f *Frame) Skipped(deliveryCount uint32) int {
	return max(int(int32(f.UintOr(FlowDeliveryCount, deliveryCount)-deliveryCount)), 0)
}

// Parse reads the one whole frame in b.
func (f *Frame) Parse(b []byte) error {
	f.Bytes, f.Kind, f.Payload = b, 0, nil
	if IsProtocolHeader(b) {
		return nil
	}
	if len(b) < HeaderSize || b[4] < 2 || 4*int(b[4]) > len(b) {
		return fmt.Errorf("%w: its %d bytes have a bad data offset", ErrFraming, len(b))
	}
	body := b[4*int(b[4]):]
	if len(body) == 0 {
		return nil
	}
	r := NewReader(body)
	f.Kind = r.Descriptor()
	if r.Fields(f.Fields[:]); r.Err() != nil {
		return fmt.Errorf("%w (%v): %w", ErrMalformed, f.Kind, r.Err())
	}
	if f.Kind == 0 {
		return fmt.Errorf("%w: its descriptor is unknown", ErrMalformed)
	}
	f.Payload = body[r.Offset():]
	return nil
}

// FrameReader cuts a stream into frames. Views into a frame stay good, unless it is released.
type FrameReader struct {
	From io.Reader
	// Limit is the largest frame, as the open frame told the peer.
	Limit int

	unread []byte
	chunk  int    // grows with use, so that a quiet connection holds little
	buffer []byte // that unread lies in
	held   int    // frames in buffer that were not released
}

// Release says that no view into the last frame is kept past the next call of Next, so that its memory may serve again.
func (r *FrameReader) Release() { r.held-- }

// Ready reports whether Next would return without reading.
func (r *FrameReader) Ready() bool { return len(r.unread) >= r.wanted() }

func (r *FrameReader) wanted() int {
	if len(r.unread) < HeaderSize || IsProtocolHeader(r.unread) {
		return HeaderSize
	}
	return int(min(binary.BigEndian.Uint32(r.unread), 1<<30))
}

// Next waits for a frame and parses it into f.
func (r *FrameReader) Next(f *Frame) error {
	const firstChunk = 1 << 10
	for {
		size := r.wanted()
		if size < HeaderSize || size > r.Limit {
			return fmt.Errorf("%w: it claims %d bytes, and the limit is %d", ErrFraming, size, r.Limit)
		}
		if len(r.unread) >= size {
			b := r.unread[:size:size]
			r.unread, r.held = r.unread[size:], r.held+1
			return f.Parse(b)
		}
		if cap(r.unread) < size {
			r.chunk = min(max(2*r.chunk, firstChunk), ChunkSize)
			if needed := max(r.chunk, size); r.held > 0 || cap(r.buffer) < needed {
				r.buffer, r.held = make([]byte, 0, needed), 0
			}
			r.unread = append(r.buffer, r.unread...)
		}
		n, err := r.From.Read(r.unread[len(r.unread):cap(r.unread)])
		r.unread = r.unread[:len(r.unread)+n]
		if n == 0 && err != nil {
			return err
		}
	}
}

// AppendFrame appends a frame on channel 0.
func AppendFrame(dst []byte, kind Descriptor, payload []byte, fields ...message.Value) []byte {
	start, frameType := len(dst), byte(0)
	if kind >= SASLMechanisms {
		frameType = 1
	}
	dst = append(kind.AppendList(append(dst, 0, 0, 0, 0, 2, frameType, 0, 0), fields...), payload...)
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start))
	return dst
}

// AppendTransfer appends one frame of a delivery, whose tag is its id.
func AppendTransfer(dst []byte, handle, id uint32, settled, more bool, payload []byte) []byte {
	const fields, size = 6, 1 + 5 + 5 + 6 + 1 + 1 + 1
	be := binary.BigEndian
	start := len(dst)
	dst = append(Transfer.Append(append(dst, 0, 0, 0, 0, 2, 0, 0, 0)), codeList8, size, fields)
	dst = be.AppendUint32(append(dst, wideCodes[message.UInt]), handle)
	dst = be.AppendUint32(append(dst, wideCodes[message.UInt]), id)
	dst = be.AppendUint32(append(dst, 0xa0, 4), id)
	dst = Append(Append(append(dst, codeUInt0), message.BoolValue(settled)), message.BoolValue(more))
	dst = append(dst, payload...)
	be.PutUint32(dst[start:], uint32(len(dst)-start))
	return dst
}

// Payload is an encoded message, or what is yet to be sent of one: Head and then Tail.
type Payload struct{ Head, Tail []byte }

// Len is the number of bytes.
func (p *Payload) Len() int { return len(p.Head) + len(p.Tail) }

// AppendFrame moves as much of the payload as fits a frame of that size to a transfer at the end of dst.
func (p *Payload) AppendFrame(dst []byte, handle, id uint32, settled bool, frameSize int) []byte {
	n := min(p.Len(), frameSize-TransferOverhead)
	start, ofHead := len(dst), min(n, len(p.Head))
	dst = append(AppendTransfer(dst, handle, id, settled, n < p.Len(), p.Head[:ofHead]), p.Tail[:n-ofHead]...)
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start))
	if p.Head, p.Tail = p.Head[ofHead:], p.Tail[n-ofHead:]; p.Len() == 0 {
		*p = Payload{}
	}
	return dst
}

// AppendSettlement appends a disposition that settles deliveries first to last. receiver is the role of its writer.
func AppendSettlement(dst []byte, receiver bool, first, last uint32, state message.Value) []byte {
	return AppendFrame(dst, Disposition, nil, message.BoolValue(receiver), UInt(first), UInt(last), message.BoolValue(true), state)
}

// Runs calls settle with the first and last id of each run of deliveries that one disposition can cover.
// id reports false for a delivery to leave out.
func Runs[T any](deliveries []T, id func(T) (uint32, bool), settle func(first, last uint32)) {
	var first, last uint32
	open := false
	for _, d := range deliveries {
		next, ok := id(d)
		if open && (!ok || next != last+1 || next == 0) { // some peers take no range that wraps
			settle(first, last)
			open = false
		}
		if !open {
			first = next
		}
		last, open = next, ok
	}
	if open {
		settle(first, last)
	}
}

// Allowance is what is left of a peer's grant of n from its count base, now that ours is at used (2.5.6, 2.6.7).
func Allowance(base, n, used uint32) uint32 {
	if inFlight := used - base; inFlight < n {
		return n - inFlight
	}
	return 0
}
