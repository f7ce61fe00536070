package mqtt

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"strings"

	"github.com/eclipse/paho.golang/packets"

	mapping "github.com/crossmq/crossmq/mapping/mqtt"
	"github.com/crossmq/crossmq/message"
)

const (
	maxRemaining = 1<<28 - 1 // the most bytes after a packet's length
	maxPacket    = 1 + 4 + maxRemaining
	readChunk    = 128 << 10
	idleChunk    = 512
	firstFailure = 0x80 // reason codes from here on are refusals
)

// packet is a view of one control packet, whose bytes never change.
type packet struct {
	first  byte
	padded bool // its length took more bytes than it needs
	body   []byte
}

func (p packet) kind() byte     { return p.first >> 4 }
func (p packet) qos() byte      { return p.first >> 1 & 3 }
func (p packet) retained() bool { return p.first&1 != 0 }

func (p packet) unexpected() error { return p.faulty(packets.DisconnectProtocolError) }
func (p packet) garbled() error    { return p.faulty(packets.DisconnectMalformedPacket) }

func (p packet) faulty(code byte) error {
	return object(code, "the peer sent a malformed or unexpected packet: type %d, %d bytes", p.kind(), len(p.body))
}

// checkHeader applies the rules for the flags and the length of a packet other than PUBLISH.
func (p packet) checkHeader(v5 bool) error {
	kind, flags := p.kind(), byte(0)
	if kind == packets.PUBREL || kind == packets.SUBSCRIBE || kind == packets.UNSUBSCRIBE {
		flags = 2
	}
	onlyID := !v5 && (kind >= packets.PUBACK && kind <= packets.PUBCOMP || kind == packets.UNSUBACK)
	switch {
	case p.first&15 != flags:
		return malformed("a packet of type %d has the flags %#x", kind, p.first&15)
	case onlyID && len(p.body) != 2, (kind == packets.PINGREQ || kind == packets.PINGRESP) && len(p.body) > 0:
		return malformed("a packet of type %d takes %d bytes", kind, len(p.body))
	default:
		return nil
	}
}

// publish takes a PUBLISH apart. id is 0 at QoS 0. The topic is empty if an alias stands for it.
func (p packet) publish() (topic []byte, id uint16, content []byte, err error) {
	if len(p.body) < 2 || p.qos() > 2 {
		return nil, 0, nil, p.garbled()
	}
	end := 2 + int(binary.BigEndian.Uint16(p.body))
	start := end + 2*int(min(p.qos(), 1))
	if start > len(p.body) {
		return nil, 0, nil, p.garbled()
	}
	if p.qos() > 0 {
		if id = binary.BigEndian.Uint16(p.body[end:]); id == 0 {
			return nil, 0, nil, p.garbled()
		}
	}
	return p.body[2:end], id, p.body[start:], nil
}

// packetSize adds the fixed header to the size of a body that is not empty.
func packetSize(body int) int { return 1 + (bits.Len(uint(body))+6)/7 + body }

// appendPublish writes a PUBLISH up to its payload, unless the whole would take more than limit bytes.
func appendPublish(dst []byte, qos byte, id uint16, topic string, content mapping.Content, limit int) ([]byte, *message.Fault) {
	remaining := 2 + len(topic) + 2*int(min(qos, 1)) + len(content.Properties) + len(content.Payload)
	size := packetSize(remaining)
	if limit = min(limit, maxPacket); size > limit {
		return dst, message.Faultf(message.ReasonTooBig, "the MQTT packet takes %d bytes, and the peer's limit is %d", size, limit)
	}
	first := packets.PUBLISH<<4 | qos<<1
	if content.Retain {
		first |= 1
	}
	dst = mapping.AppendString(binary.AppendUvarint(append(dst, first), uint64(remaining)), topic)
	if qos > 0 {
		dst = binary.BigEndian.AppendUint16(dst, id)
	}
	return append(dst, content.Properties...), nil
}

// ack is a PUBACK, PUBREC, PUBREL or PUBCOMP.
type ack struct {
	kind, reason byte
	id           uint16
}

func (p packet) ack() (ack, error) {
	if p.kind() < packets.PUBACK || p.kind() > packets.PUBCOMP {
		return ack{}, p.unexpected()
	}
	if len(p.body) < 2 {
		return ack{}, p.garbled()
	}
	a := ack{kind: p.kind(), id: binary.BigEndian.Uint16(p.body)}
	if len(p.body) > 2 {
		a.reason = p.body[2]
	}
	return a, nil
}

// appendAck writes the short form, which means success in both versions.
func appendAck(dst []byte, kind byte, id uint16) []byte {
	first := kind << 4
	if kind == packets.PUBREL {
		first |= 2
	}
	return binary.BigEndian.AppendUint16(append(dst, first, 2), id)
}

// reason is an MQTT 5 reason code. A refusal means the same in every kind of packet.
type reason byte

func (r reason) Error() string {
	code := byte(r)
	for _, text := range []string{(&packets.Disconnect{ReasonCode: code}).Reason(), (&packets.Connack{ReasonCode: code}).Reason()} {
		if name, _, found := strings.Cut(text, " - "); found {
			return fmt.Sprintf("%s (0x%02x)", strings.ToLower(name), code)
		}
	}
	return fmt.Sprintf("reason 0x%02x", code)
}

var errTooLarge = errors.New("the packet is too large")

// trustedLength is the most that one packet vouches for the length of the next.
const trustedLength = 2 << 20

// packetReader cuts a stream into packets. It never reuses the bytes, so messages can keep views of them.
type packetReader struct {
	from   io.Reader
	check  func(packet) error // if set, sees each packet but PUBLISH, and ends the stream at one that it refuses
	limit  int                // if set, the longest packet
	share  int                // if set, the most that is worth reading at once
	recent int                // about twice the size of a read
	last   int                // the size of the last packet, up to trustedLength
	unread []byte             // its spare capacity takes the next read
	batch  []packet
}

// next waits for a packet, and returns all that are complete, in a slice that is valid until the next call.
func (r *packetReader) next() ([]packet, error) {
	clear(r.batch)
	r.batch = r.batch[:0]
	for {
		missing, err := r.cut()
		if len(r.batch) > 0 {
			return r.batch, nil
		}
		if err != nil {
			return nil, err
		}
		if have := len(r.unread); have == cap(r.unread) {
			// Grow with what has arrived, not with what the length claims.
			more := max(r.chunk(), min(missing, 3*max(have, r.last)))
			if have+missing >= readChunk/4 { // the next is probably as large, and what is read of it would have to move
				more = min(more, missing+idleChunk)
			}
			r.unread = append(make([]byte, 0, have+more), r.unread...)
		}
		room := r.unread[len(r.unread):cap(r.unread)]
		n, err := r.from.Read(room[:min(len(room), max(missing, cmp.Or(r.share, len(room))))])
		if n == 0 && err != nil {
			return nil, err
		}
		r.unread, r.recent = r.unread[:len(r.unread)+n], r.recent/2+n
	}
}

// chunk is the size of a new buffer. It follows the traffic, since a reader may be one of many.
func (r *packetReader) chunk() int {
	return min(max(idleChunk, 4*r.recent), cmp.Or(r.limit, readChunk), cmp.Or(r.share, readChunk), readChunk)
}

// rest gives up a large buffer that is empty.
func (r *packetReader) rest() {
	if len(r.unread) == 0 {
		r.unread, r.batch, r.recent = nil, nil, 0
	}
}

// cut moves the complete packets to the batch, and returns how many bytes the next one is known to lack.
func (r *packetReader) cut() (missing int, err error) {
	for len(r.unread) > 1 {
		n, size, err := mapping.Length(r.unread[1:])
		if size == 0 {
			return 0, err
		}
		end := 1 + size + n
		if r.limit > 0 && end > r.limit {
			return 0, fmt.Errorf("%w: it takes %d bytes, and the limit is %d", errTooLarge, end, r.limit)
		}
		if end > len(r.unread) {
			return end - len(r.unread), nil
		}
		p := packet{r.unread[0], size > 1 && r.unread[size] == 0, r.unread[1+size : end : end]}
		if r.check != nil && p.kind() != packets.PUBLISH {
			if err := r.check(p); err != nil {
				return 0, err
			}
		}
		r.batch, r.unread, r.last = append(r.batch, p), r.unread[end:], min(end, trustedLength)
	}
	return 0, nil
}
