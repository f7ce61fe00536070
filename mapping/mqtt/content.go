// Package mqtt maps messages to and from the content of an MQTT PUBLISH packet, and knows the rules for topics.
// docs/mapping-mqtt.md has the table.
package mqtt

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/crossmq/crossmq/mapping/carry"
	"github.com/crossmq/crossmq/message"
)

// Format labels a message's Original: an MQTT 5 PUBLISH from its property length to its end.
const Format = "mqtt5"

// The properties of a PUBLISH (MQTT 5, 3.3.2.3).
const (
	payloadFormat   = 1
	expiryInterval  = 2
	contentType     = 3
	responseTopic   = 8
	correlationData = 9
	SubscriptionID  = 11
	topicAlias      = 35
	userProperty    = 38
)

// The properties of a client's other packets.
const (
	SessionExpiry  = 17
	AuthMethod     = 21
	AuthData       = 22
	ProblemInfo    = 23
	WillDelay      = 24
	ResponseInfo   = 25
	ReasonString   = 31
	ReceiveMaximum = 33
	AliasMaximum   = 34
	MaxPacketSize  = 39
)

// PropertySet has a bit for each property that a packet may hold.
type PropertySet uint64

// What each packet may hold.
const (
	inMessage PropertySet = 1<<payloadFormat | 1<<expiryInterval | 1<<contentType | 1<<responseTopic | 1<<correlationData | 1<<userProperty
	inPublish             = inMessage | 1<<SubscriptionID | 1<<topicAlias

	InWill                    = inMessage | 1<<WillDelay
	InUnsubscribe PropertySet = 1 << userProperty
	InSubscribe               = InUnsubscribe | 1<<SubscriptionID
	InAck                     = InUnsubscribe | 1<<ReasonString
	InDisconnect              = InAck | 1<<SessionExpiry
	InConnect                 = InUnsubscribe | 1<<SessionExpiry | 1<<AuthMethod | 1<<AuthData | 1<<ProblemInfo | 1<<ResponseInfo |
		1<<ReceiveMaximum | 1<<AliasMaximum | 1<<MaxPacketSize
)

// ReadProperties reads the properties that start b, after their length, and returns what follows them.
// It gives visit each one's identifier, its value if that is a number, and its whole encoding.
func ReadProperties(b []byte, allowed PropertySet, visit func(id byte, number uint32, encoded []byte)) (rest []byte, err error) {
	if Padded(b) {
		return nil, ErrPadded
	}
	properties, rest, err := split(b)
	var seen PropertySet
	for len(properties) > 0 {
		p, err := readProperty(properties, allowed)
		if err == nil {
			err = p.check()
		}
		if err != nil {
			return nil, err
		}
		if seen>>p.id&1 != 0 && p.id != userProperty {
			return nil, fmt.Errorf("property %d %w", p.id, ErrRepeated)
		}
		seen |= 1 << p.id
		visit(p.id, p.number(), properties[:p.size])
		properties = properties[p.size:]
	}
	return rest, err
}

// The notes that restore a header field from its native place.
const (
	replyNote       = "reply"       // the whole JMSReplyTo, unless it is topic:// and the response topic
	correlationNote = "correlation" // the type, unless it is the one that correlationType guesses
)

var userProperties = carry.Carrier{
	Holds:        func(v message.Value) bool { return v.Type() == message.String && Legal(v.Str()) },
	Legal:        Legal,
	Repeats:      true,
	NamesHeaders: true,
}

// correlationType takes correlation data for text if it reads as text.
func correlationType(data string) message.Type {
	if Legal(data) {
		return message.String
	}
	return message.Bytes
}

// What makes a packet malformed.
var (
	ErrLength = errors.New("a length takes more than four bytes")
	ErrPadded = errors.New("a length or identifier takes more bytes than it needs")
	ErrString = errors.New("a string is not UTF-8, or has a null character")
)

// What is a protocol error in a packet that is well formed.
var (
	ErrWildcard = errors.New("the response topic has a wildcard")
	ErrRepeated = errors.New("occurs twice")
)

// Padded reports whether the Variable Byte Integer that starts b is longer than MQTT 5 allows (MQTT-1.5.5-1).
func Padded(b []byte) bool {
	_, size, _ := Length(b)
	return size > 1 && b[size-1] == 0
}

// Length reads the Variable Byte Integer that starts b. Its size is 0 if b ends before it does.
func Length(b []byte) (n, size int, err error) {
	const longest = 4
	value, size := binary.Uvarint(b[:min(len(b), longest)])
	if size == 0 && len(b) >= longest {
		return 0, 0, ErrLength
	}
	return int(value), size, nil
}

// split parts an MQTT 5 content into its properties and its payload.
func split(content []byte) (properties, payload []byte, err error) {
	n, size, _ := Length(content)
	if size == 0 || n > len(content)-size {
		return nil, nil, errors.New("the property length runs past the end of the packet")
	}
	return content[size : size+n], content[size+n:], nil
}

// property is a view of one encoded property.
type property struct {
	id          byte
	name, value string // without their lengths; only a user property has a name
	size        int
}

func (p property) number() (n uint32) {
	if p.id == SubscriptionID {
		value, _, _ := Length([]byte(p.value))
		return uint32(value)
	}
	for i := range min(len(p.value), 4) {
		n = n<<8 | uint32(p.value[i])
	}
	return n
}

// check says why a property that could be read is malformed.
func (p property) check() error {
	switch p.id {
	case SubscriptionID:
		if Padded([]byte(p.value)) {
			return ErrPadded
		}
	case contentType, responseTopic, AuthMethod, ReasonString, userProperty:
		if !WellFormed(p.name) || !WellFormed(p.value) {
			return fmt.Errorf("property %d: %w", p.id, ErrString)
		}
	}
	return nil
}

// readProperty reads the property that starts b, which is not empty.
func readProperty(b []byte, allowed PropertySet) (p property, err error) {
	if p.id = b[0]; allowed>>p.id&1 == 0 {
		return p, fmt.Errorf("property %d does not belong in this packet", p.id)
	}
	start, width := 1, 0
	switch p.id {
	case payloadFormat, ProblemInfo, ResponseInfo:
		width = 1
	case topicAlias, ReceiveMaximum, AliasMaximum:
		width = 2
	case expiryInterval, SessionExpiry, WillDelay, MaxPacketSize:
		width = 4
	case SubscriptionID:
		if _, width, _ = Length(b[start:]); width == 0 {
			width = len(b)
		}
	case userProperty:
		start, width = prefixed(b, start)
		if start+width <= len(b) {
			p.name = message.View(b[start : start+width])
		}
		start, width = prefixed(b, start+width)
	default:
		start, width = prefixed(b, start)
	}
	if p.size = start + width; p.size > len(b) {
		return p, fmt.Errorf("property %d runs past the end of the properties", p.id)
	}
	p.value = message.View(b[start:p.size])
	return p, nil
}

// prefixed locates the data whose two-byte length is at b[at]. The caller checks that it ends within b.
func prefixed(b []byte, at int) (start, width int) {
	if at+2 > len(b) {
		return at + 2, 0
	}
	return at + 2, int(binary.BigEndian.Uint16(b[at:]))
}

// AppendString appends s, of at most MaxString bytes, after its length.
func AppendString(dst []byte, s string) []byte {
	return append(binary.BigEndian.AppendUint16(dst, uint16(len(s))), s...)
}
