package bridge

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/message"
)

// Conversion changes the character set of bodies. The zero Conversion only turns text into UTF-8.
type Conversion struct {
	CCSID      CCSID         `yaml:"ccsid" help:"The character set that text is written in. Default: UTF-8, or as it is inside an envelope."`
	FromCCSID  CCSID         `yaml:"from_ccsid" help:"Says that bodies of bytes are text in this character set. Text keeps the label that it came with."`
	Newline    codec.Newline `yaml:"newline" enum:"nl_to_lf,swap,table" help:"How EBCDIC's two line ends are read and written: see [character sets](ccsids.md)."`
	Unmappable Unmappable    `yaml:"unmappable" enum:"error,substitute" help:"What becomes of a character that the target lacks: the message is undeliverable, or it gets a counted substitute."`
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
	case body.Kind == message.TextBody:
		body.CCSID = cmp.Or(body.CCSID, message.UTF8)
	case body.Kind == message.BytesBody && c.FromCCSID != 0:
		body.Kind, body.CCSID = message.TextBody, int32(c.FromCCSID)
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
	if to == body.CCSID && body.Kind == m.Body.Kind {
		return c.labelled(m, false), 0, nil
	}
	substituted, err := c.recode(&body, to)
	if err != nil {
		return nil, 0, conversionFault(err)
	}
	converted := m.Edit()
	converted.Body = body
	return c.labelled(&converted, false), substituted, nil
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
	body.CCSID = to
	if body.Data == nil {
		return 0, nil
	}
	options := codec.Options{Newline: c.Newline, Substitute: c.Unmappable == SubstituteUnmappable}
	body.Data, substituted, err = codec.Convert(make([]byte, 0, len(body.Data)), body.Data,
		from, codec.Charset{CCSID: int(to), Encoding: from.Encoding}, options)
	return substituted, err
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
