package message

import (
	"math"
	"strings"
)

// The header fields, with the types that they hold.
const (
	MessageID     = "JMSMessageID"     // String, Bytes, ULong or UUID
	CorrelationID = "JMSCorrelationID" // as MessageID
	Destination   = "JMSDestination"   // String: see Place
	ReplyTo       = "JMSReplyTo"       // String: see Place
	JMSType       = "JMSType"          // String
	DeliveryMode  = "JMSDeliveryMode"  // Long: NonPersistent or Persistent. Absent is treated as persistent
	Priority      = "JMSPriority"      // Long: 0 to 255. Absent is treated as 4
	SentTime      = "JMSTimestamp"     // Long: Unix milliseconds
	Expiration    = "JMSExpiration"    // Long: Unix milliseconds. Absent or 0 is never
	DeliveryTime  = "JMSDeliveryTime"  // Long: Unix milliseconds
	ContentType   = "content-type"     // String
)

// HeaderNames lists the header fields.
func HeaderNames() []string {
	return []string{
		MessageID, CorrelationID, Destination, ReplyTo, JMSType, DeliveryMode, Priority,
		SentTime, Expiration, DeliveryTime, ContentType,
	}
}

// The values of DeliveryMode.
const (
	NonPersistent = 1
	Persistent    = 2
)

// Properties that more than one package knows.
const (
	UserID        = "JMSXUserID"            // String
	GroupID       = "JMSXGroupID"           // String
	GroupSeq      = "JMSXGroupSeq"          // Int
	DeliveryCount = "JMSXDeliveryCount"     // Int: 1 on the first delivery
	CharacterSet  = "JMS_IBM_Character_Set" // String: the character set that the body has on MQ
	Retain        = "JMS_MQTT_Retain"       // Bool
)

// HeaderType returns the usual type of a header field, or Absent for any other name.
func HeaderType(name string) Type {
	switch name {
	case MessageID, CorrelationID, Destination, ReplyTo, JMSType, ContentType:
		return String
	case DeliveryMode, Priority, SentTime, Expiration, DeliveryTime:
		return Long
	default:
		return Absent
	}
}

// ValidHeader reports whether name is a header field that can hold v.
func ValidHeader(name string, v Value) bool {
	n, _ := v.Int()
	switch name {
	case MessageID, CorrelationID:
		return v.Type() == String || v.Type() == Bytes || v.Type() == ULong || v.Type() == UUID
	case DeliveryMode:
		return v.Type() == Long && (n == NonPersistent || n == Persistent)
	case Priority:
		return v.Type() == Long && n >= 0 && n <= math.MaxUint8
	default:
		return v.Present() && v.Type() == HeaderType(name)
	}
}

// Remaining returns the life that the message has left at now (Unix milliseconds), in units of that many milliseconds.
// It rounds up and stays within 1 and limit, so that it never reads as "unlimited" and never wraps.
func (m *Message) Remaining(now, unit, limit int64) (units int64, expires bool) {
	at, _ := m.Headers.Get(Expiration).Int()
	if at == 0 {
		return 0, false
	}
	if at <= now {
		return 1, true
	}
	return min((at-now-1)/unit+1, limit), true
}

// PlaceKind is the kind of a JMS destination, spelled as its URI scheme.
type PlaceKind string

// The kinds of place. A bare name has none.
const (
	Queue          PlaceKind = "queue"
	Topic          PlaceKind = "topic"
	TemporaryQueue PlaceKind = "temp-queue"
	TemporaryTopic PlaceKind = "temp-topic"
)

// Place is a destination or reply address: queue://MANAGER/NAME, queue:///NAME, topic://NAME,
// temp-queue://NAME, temp-topic://NAME or a bare NAME.
type Place struct {
	Kind    PlaceKind
	Manager string
	Name    string // with IBM's ?key=value options, if any
}

// ParsePlace reads a place. Its String gives uri back exactly.
func ParsePlace(uri string) Place {
	scheme, rest, found := strings.Cut(uri, "://")
	if !found {
		return Place{Name: uri}
	}
	switch kind := PlaceKind(scheme); kind {
	case Queue:
		if manager, name, ok := strings.Cut(rest, "/"); ok {
			return Place{kind, manager, name}
		}
	case Topic, TemporaryQueue, TemporaryTopic:
		return Place{Kind: kind, Name: rest}
	}
	return Place{Name: uri}
}

// ParseAddress is ParsePlace for a source's or target's address, where queue://NAME is a bare NAME.
func ParseAddress(address string) Place {
	p := ParsePlace(address)
	if p.Kind == "" {
		p.Name = strings.TrimPrefix(p.Name, "queue://")
	}
	return p
}

// IsTopic reports whether the place is a topic, temporary or not.
func (p Place) IsTopic() bool { return p.Kind == Topic || p.Kind == TemporaryTopic }

func (p Place) String() string {
	switch p.Kind {
	case "":
		return p.Name
	case Queue:
		return "queue://" + p.Manager + "/" + p.Name
	default:
		return string(p.Kind) + "://" + p.Name
	}
}
