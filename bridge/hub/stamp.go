package hub

import (
	"strings"

	"github.com/crossmq/crossmq/message"
)

const (
	reservedPrefix = "JMS_CMQ_"
	// keyProperty is the one reserved name that steers nothing: it stands for the key, which any client may set.
	keyProperty = reservedPrefix + "Key"
)

// forbidden reports whether a property is one that only a trusted bridge may set.
func forbidden(name string) bool {
	switch len(name) {
	case len(message.UserID):
		if strings.EqualFold(name, message.UserID) {
			return true
		}
	case len("JMS_IBM_MQMD_UserIdentifier"):
		if strings.EqualFold(name, "JMS_IBM_MQMD_UserIdentifier") {
			return true
		}
	case len("Root.MQMD.UserIdentifier"):
		if strings.EqualFold(name, "Root.MQMD.UserIdentifier") {
			return true
		}
	}
	return len(name) >= len(reservedPrefix) && name[3] == '_' && strings.EqualFold(name[:len(reservedPrefix)], reservedPrefix) && name != keyProperty
}

// namesReplyQueue reports whether a property sets an MQMD's ReplyToQ in place of JMSReplyTo, or passes for
// JMSReplyTo among the headers of Kafka and MQTT.
func namesReplyQueue(name string) bool {
	const ibm, root = "JMS_IBM_MQMD_ReplyToQ", "Root.MQMD.ReplyToQ"
	return name == message.ReplyTo || len(name) == len(ibm) && strings.EqualFold(name, ibm) || len(name) == len(root) && strings.EqualFold(name, root)
}

// isTransmissionHeader reports whether a property is an MQXQH, which holds an MQMD of its own.
func isTransmissionHeader(f *message.Field) bool {
	return strings.HasPrefix(f.Name, "JMS_IBM_Header_") && strings.HasPrefix(f.Value.Str(), "MQXMIT")
}

// withoutUser returns an MQXQH, whose bytes are the last word in hexadecimal, with its UserIdentifier zeroed.
func withoutUser(header string) message.Value {
	const offset, length = 104 + 196, 12
	if start := strings.LastIndexByte(header, ' ') + 1 + 2*offset; start+2*length <= len(header) {
		header = header[:start] + strings.Repeat("00", length) + header[start+2*length:]
	}
	return message.StringValue(header)
}

// stamper is the memory for stamping. Publishers borrow one for each batch, so that idle ones hold none.
type stamper struct {
	slab    message.Slab
	scratch message.Fields
}

// stamp leaves m with user as its only user id, or with none if user is empty, and with no reserved property.
func (s *stamper) stamp(m *message.Message, user string) {
	stamped, clean := user == "", true
	for i := range m.Properties {
		switch f := &m.Properties[i]; {
		case isTransmissionHeader(f):
			clean = false
		case !forbidden(f.Name):
		case !stamped && f.Name == message.UserID && f.Value.Type() == message.String && f.Value.Str() == user:
			stamped = true
		default:
			clean = false
		}
	}
	if stamped && clean {
		return
	}
	fields := s.scratch[:0]
	for _, f := range m.Properties {
		if isTransmissionHeader(&f) {
			f.Value = withoutUser(f.Value.Str())
		}
		if clean || !forbidden(f.Name) {
			fields = append(fields, f)
		}
	}
	if user != "" {
		fields = append(fields, message.Field{Name: message.UserID, Value: message.StringValue(user)})
	}
	s.slab.Pin(len(m.Body.Data))
	m.Properties, m.Original = s.slab.Copy(fields), message.Original{}
	s.scratch = fields
}
