package bridge

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/message"
)

// Conversion changes the character set, the numbers or the form of bodies. The zero Conversion only turns text into UTF-8.
type Conversion struct {
	CCSID      CCSID         `yaml:"ccsid" help:"The character set that text is written in. Default: UTF-8, or as it is inside an envelope."`
	FromCCSID  CCSID         `yaml:"from_ccsid" help:"Says that bodies of bytes are text in this character set. Text keeps the label that it came with."`
	Newline    codec.Newline `yaml:"newline" enum:"nl_to_lf,swap,table" help:"How EBCDIC's two line ends are read and written: see [character sets](ccsids.md)."`
	Unmappable Unmappable    `yaml:"unmappable" enum:"error,substitute" help:"What becomes of a character that the target lacks: the message is undeliverable, or it gets a counted substitute."`
	Records
}

// Unmappable says what becomes of a character that cannot be converted.
type Unmappable string

// The choices.
const (
	FailUnmappable       Unmappable = "error"
	SubstituteUnmappable Unmappable = "substitute"
)

// CCSID is a character set that codec knows, written as a number or a name.
type CCSID int

// UnmarshalText reads a CCSID.
func (c *CCSID) UnmarshalText(text []byte) error {
	ccsid, ok := codec.ParseName(string(text))
	if !ok || !codec.Known(ccsid) {
		return fmt.Errorf("%.40q is not a supported CCSID", text)
	}
	*c = CCSID(ccsid)
	return nil
}

// Apply returns m as a target should get it, which is m itself if nothing changes, and the number of characters
// that were substituted. keepsCCSID is the target's trait.
func (c Conversion) Apply(m *message.Message, keepsCCSID bool) (*message.Message, int, *message.Fault) {
	body := m.Body
	switch {
	case c.layout != nil:
		return c.applyLayout(m)
	case body.Kind == message.BytesBody && (c.CCSID != 0 || c.Encoding != 0) && codec.IsPCF(m.Properties.Get(formatProperty).Text()):
		return c.applyPCF(m)
	case body.Kind == message.TextBody:
		body.CCSID = cmp.Or(body.CCSID, message.UTF8)
	case body.Kind == message.BytesBody && c.FromCCSID != 0:
		body.Kind, body.CCSID = message.TextBody, int32(c.FromCCSID)
		if c.FromEncoding != 0 && codec.IsUTF16(int(c.FromCCSID)) {
			body.Encoding = int32(c.FromEncoding)
		}
	case body.Kind == message.BytesBody && c.Encoding != 0:
		return nil, 0, message.Faultf(message.ReasonFormat, "the body is not PCF, so convert needs a copybook to find its numbers")
	case c.CCSID == 0 || body.Kind == message.NoBody:
		return m, 0, nil
	case body.Kind == message.MapBody || body.Kind == message.StreamBody:
		// These become text only inside an envelope, which follows the label.
		return c.labelled(m, keepsCCSID), 0, nil
	default:
		return nil, 0, message.Faultf(message.ReasonFormat,
			"the body is %s, not text, and convert has no from_ccsid that applies to it", body.Kind)
	}

	to := cmp.Or(int32(c.CCSID), message.UTF8)
	if c.CCSID == 0 && keepsCCSID {
		to = body.CCSID
	}
	if to == body.CCSID && body.Kind == m.Body.Kind && c.Encoding == 0 {
		return c.labelled(m, false), 0, nil
	}
	substituted, err := c.recode(&body, to)
	if err != nil {
		return nil, 0, conversionFault(err)
	}
	return c.labelled(withBody(m, body), false), substituted, nil
}

// TextOptions returns the settings for characters.
func (c Conversion) TextOptions() codec.Options {
	return codec.Options{Newline: c.Newline, Substitute: c.Unmappable == SubstituteUnmappable}
}

// Readable returns m with its text in UTF-8, or as it is if that cannot be.
func Readable(m *message.Message) *message.Message {
	if readable, _, fault := (Conversion{}).Apply(m, false); fault == nil {
		return readable
	}
	return m
}

func (c Conversion) recode(body *message.Body, to int32) (substituted int, err error) {
	from := codec.Charset{CCSID: int(body.CCSID), Encoding: int(body.Encoding)}
	body.CCSID, body.Encoding = to, cmp.Or(int32(c.Encoding), body.Encoding)
	if body.Data == nil {
		return 0, nil
	}
	body.Data, substituted, err = codec.Convert(make([]byte, 0, len(body.Data)), body.Data,
		from, codec.Charset{CCSID: int(to), Encoding: int(body.Encoding)}, c.TextOptions())
	return substituted, err
}

// withBody returns m with a converted body, and keeps the property that names its encoding on MQ in step.
func withBody(m *message.Message, body message.Body) *message.Message {
	converted := m.Edit()
	if converted.Body = body; body.Encoding != m.Body.Encoding && m.Properties.Get(encodingProperty).Present() {
		converted.Properties = m.Properties.With(encodingProperty, message.IntValue(cmp.Or(body.Encoding, int32(codec.BigEndian))))
	}
	return &converted
}

// labelled keeps the property that names the body's character set on MQ in step with the conversion.
func (c Conversion) labelled(m *message.Message, always bool) *message.Message {
	if c.CCSID == 0 {
		return m
	}
	old, label := m.Properties.Get(message.CharacterSet), message.StringValue(codec.JavaName(int(c.CCSID)))
	if old.Equal(label) || !old.Present() && !always {
		return m
	}
	edited := m.Edit()
	edited.Properties = m.Properties.With(message.CharacterSet, label)
	return &edited
}

func conversionFault(err error) *message.Fault {
	reason := message.ReasonNotConverted
	if e, ok := errors.AsType[*codec.Error](err); ok {
		reason = message.Reason(e.Reason())
	}
	return message.Faultf(reason, "body: %v", err)
}
