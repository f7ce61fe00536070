// Package carry takes the fields for which a protocol has no native place across it, in its list of properties.
//
// Each field goes under its own name in a readable form. One extra field, the hint, is added only when needed and
// records what restores names, types and the body's kind:
//
//	cmq: 1;@body=text;line=int;x_req_id=string,x-req-id
//
// A hint is untrusted and may be stale: an entry that does not fit its field leaves that field as it arrived.
package carry

import "github.com/crossmq/crossmq/message"

// The names that this package gives to fields.
const (
	HintName = "cmq"
	KeyName  = "JMS_CMQ_Key"
)

// Carrier describes a protocol's list of properties.
type Carrier struct {
	// Holds reports whether v comes back from the protocol as it is, type included.
	Holds func(v message.Value) bool
	// Legal reports whether the protocol takes the name. Nil takes all. It must take ASCII identifiers
	// that start with an underscore.
	Legal func(name string) bool
	// Repeats says that a name may occur more than once.
	Repeats bool
	// Binary says that a value may be any bytes, so that nothing needs to be written in hexadecimal.
	Binary bool
	// NamesHeaders says that the protocol has few header fields of its own, so that a property named like one is one.
	NamesHeaders bool
	// RawIDs writes a binary id like any other bytes, and not as JMS shows it.
	RawIDs bool
}

// role says where in a message a carried field belongs.
type role uint8

const (
	byName role = iota
	asHeader
	asProperty
)

// lifts reports whether a field of that name leaves the properties when no hint says otherwise.
func (c *Carrier) lifts(name string) bool {
	return name == KeyName || c.NamesHeaders && message.HeaderType(name) != message.Absent
}
