// Package mq maps a message to and from IBM MQ's form: an MQMD, chained headers with an MQRFH2 among them, and a body.
//
// Append derives the MQMD from the JMS header fields and the JMS_IBM_* and JMSX* properties. Decode reverses it: it
// derives an MQMD from what the folders say, and adds a property for each field in which the real one differs.
// docs/mapping-mq.md has the tables. Both are safe for concurrent use.
package mq

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

// Options are an endpoint's settings for the MQ form. Append and Decode read an empty Envelope as MQ.
type Options struct {
	Envelope        Envelope        `yaml:"envelope" enum:"none,mq,rfh2" help:"Puts the whole message in the payload, as [IBM MQ](mapping-mq.md) does: mq is an MQMD, headers and the body; rfh2 has no MQMD."`
	PropertyControl PropertyControl `yaml:"property_control" enum:"all,compat,none" help:"When an envelope has an MQRFH2: always, only for a message with JMS fields that the MQMD cannot hold, or never. The last two need accept_loss."`
	ClearMsgID      bool            `yaml:"clear_msg_id" help:"Leaves an envelope's MsgId zero, so that a queue manager assigns a new one. Needs accept_loss."`
	MQMDProperties  bool            `yaml:"mqmd_properties" help:"Shows every field of an envelope's MQMD as a JMS_IBM_MQMD_* property, not only those that nothing else shows."`
	HeaderCCSID     HeaderCCSID     `yaml:"header_ccsid" help:"The character set in which the MQMD and the fixed part of the MQRFH2 are written, 1208 if unset. On reading, it is taken for that of the MQMD, and stands in for a CCSID of 0."`
	HeaderByteOrder ByteOrder       `yaml:"header_byte_order" enum:"big,little" help:"The byte order in which the MQMD and the MQRFH2 are written, big if unset."`
	Newline         codec.Newline   `yaml:"newline" enum:"nl_to_lf,swap,table" help:"The [newline rule](ccsids.md) for text that an envelope converts to its JMS_IBM_Character_Set."`
}

// Defaults returns the settings of an endpoint that has none.
func Defaults() Options { return Options{Envelope: NoEnvelope, PropertyControl: AllProperties} }

// Envelope is a form of payload. It is also the Format of a decoded message's Original.
type Envelope string

// The envelopes.
const (
	NoEnvelope Envelope = "none"
	MQ         Envelope = "mq"
	RFH2       Envelope = "rfh2"
)

// PropertyControl is IBM MQ's PROPCTL. Empty means AllProperties.
type PropertyControl string

// The values of PropertyControl.
const (
	AllProperties PropertyControl = "all"
	Compatible    PropertyControl = "compat"
	NoProperties  PropertyControl = "none"
)

// ByteOrder is that of a header's numbers.
type ByteOrder string

// The byte orders.
const (
	BigEndian    ByteOrder = "big"
	LittleEndian ByteOrder = "little"
)

// HeaderCCSID is a character set that MQ headers can be in.
type HeaderCCSID int32

// UnmarshalText reads a CCSID or a character set's name.
func (c *HeaderCCSID) UnmarshalText(text []byte) error {
	ccsid, _ := codec.ParseName(string(text))
	if !HeaderCCSID(ccsid).valid() {
		return fmt.Errorf("%.40q is not UTF-8 or a known single-byte character set", text)
	}
	*c = HeaderCCSID(ccsid)
	return nil
}

func (c HeaderCCSID) valid() bool { return codec.Known(int(c)) && !codec.IsUTF16(int(c)) }

// Loses lists what Append may leave out of a message under these options.
func (o Options) Loses() []string {
	var lost []string
	switch {
	case o.Envelope == NoEnvelope:
		return nil
	case o.PropertyControl == NoProperties && o.hasMD():
		lost = append(lost, "properties, folders, the key, the body's JMS class and every header field that the MQMD cannot hold, "+
			"such as a correlation id past 24 bytes (property_control: none writes no MQRFH2)")
	case o.PropertyControl == NoProperties:
		lost = append(lost, "every header field and property, the key, and the body's class and CCSID (property_control: none writes no MQRFH2)")
	case o.PropertyControl == Compatible && o.hasMD():
		lost = append(lost, "folders, the key, the content type and ids that the MQMD cannot hold, "+
			"on a message with no JMS properties (property_control: compat)")
	case o.PropertyControl == Compatible:
		lost = append(lost, "every field of a message with no JMS properties (property_control: compat)")
	}
	if o.ClearMsgID {
		lost = append(lost, message.MessageID+" (clear_msg_id)")
	}
	return lost
}

func (o *Options) hasMD() bool { return o.Envelope != RFH2 }

func (o *Options) format() string {
	if o.hasMD() {
		return string(MQ)
	}
	return string(RFH2)
}

// headerForm is the form of the headers that Append makes.
func (o *Options) headerForm() rfh2.Form {
	form := rfh2.Form{Encoding: rfh2.BigEndian, CCSID: cmp.Or(int32(o.HeaderCCSID), codec.UTF8), Format: rfh2.FormatRFH2}
	if o.HeaderByteOrder == LittleEndian {
		form.Encoding = rfh2.LittleEndian
	}
	return form
}

// The reasons that only this package gives.
const (
	reasonExpiry      message.Reason = 2013
	reasonUnsupported message.Reason = 2490 // MQRC_UNSUPPORTED_PROPERTY
)

// fault returns err as a *message.Fault, with the reason that its cause gives.
func fault(err error) error {
	reason := message.ReasonHeader
	if e, ok := errors.AsType[*rfh2.Error](err); ok {
		reason = message.Reason(e.Reason)
	} else if e, ok := errors.AsType[*codec.Error](err); ok {
		reason = message.Reason(e.Reason())
	}
	return message.AsFault(err, reason)
}
