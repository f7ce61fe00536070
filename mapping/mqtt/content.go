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
	subscriptionID  = 11
	topicAlias      = 35
	userProperty    = 38
)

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

// ErrLength is a Variable Byte Integer that goes on past four bytes.
var ErrLength = errors.New("a length takes more than four bytes")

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

// readProperty reads the property that starts b, which is not empty.
func readProperty(b []byte) (p property, err error) {
	p.id = b[0]
	start, width := 1, 0
	switch p.id {
	case payloadFormat:
		width = 1
	case topicAlias:
		width = 2
	case expiryInterval:
		width = 4
	case subscriptionID:
		if _, width, _ = Length(b[start:]); width == 0 {
			width = len(b)
		}
	case userProperty:
		start, width = prefixed(b, start)
		if start+width <= len(b) {
			p.name = message.View(b[start : start+width])
		}
		start, width = prefixed(b, start+width)
	case contentType, responseTopic, correlationData:
		start, width = prefixed(b, start)
	default:
		return p, fmt.Errorf("property %d does not belong in a PUBLISH", p.id)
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
