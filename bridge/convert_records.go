package bridge

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/codec/copybook"
	"github.com/crossmq/crossmq/message"
)

const formatProperty, encodingProperty = "JMS_IBM_Format", "JMS_IBM_Encoding"

// Records holds the settings of a Conversion for bodies that have numbers in them.
type Records struct {
	Encoding     Encoding          `yaml:"encoding" help:"The MQ encoding that numbers are written in: 273, 546 or 785. It applies to records, PCF and UTF-16. Default: as it is; for to: record, 785 in EBCDIC and else 273."`
	FromEncoding Encoding          `yaml:"from_encoding" help:"The encoding of records, PCF and bytes in UTF-16, in place of any that they come with. Default for those with none: 785 in EBCDIC, else 273."`
	Copybook     string            `yaml:"copybook" path:"" help:"The COBOL [copybook](mainframe.md) that describes each body."`
	To           string            `yaml:"to" enum:"json,record" help:"Turns records into JSON, or JSON into records. Without it a record stays one, in the ccsid and encoding given."`
	Record       string            `yaml:"record" help:"The level-01 entry to use, of a copybook that has several."`
	Redefines    map[string]string `yaml:"redefines" help:"For an item that shares its bytes, when it is the one: a level-88 name, or FIELD = 'VALUE'."`
	FieldCCSIDs  map[string]CCSID  `yaml:"field_ccsids" help:"The character set of each field or group that is not in the record's."`
	BlankNumbers string            `yaml:"blank_numbers" enum:"error,as_null" help:"What a zoned or packed number of blanks or low values is: an error (the default), or JSON's null."`
	ASCIISigns   string            `yaml:"ascii_signs" enum:"zone,letter" help:"How the sign of a zoned number is written in ASCII: p to y for minus (the default), or the letters that converted EBCDIC has."`

	layout  *copybook.Layout
	allText bool
	chosen  []Assignment // by the route, whose labels stay
}

// Encoding is an MQ encoding that codec supports.
type Encoding codec.Encoding

// UnmarshalText reads an encoding's number.
func (e *Encoding) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(string(text))
	if err != nil {
		return fmt.Errorf("%.40q is not the number of an encoding, such as 273, 546 or 785", text)
	}
	*e = Encoding(n)
	return codec.Encoding(n).Check()
}

// Load checks the settings and reads the copybook. It must come before Apply, if there is one.
func (c *Conversion) Load() (err error) {
	switch {
	case c.Copybook == "" && (c.To != "" || c.Record != "" || c.BlankNumbers != "" || c.ASCIISigns != "" || len(c.Redefines)+len(c.FieldCCSIDs) > 0):
		return errors.New("the settings for records need a copybook")
	case c.Copybook == "":
		return nil
	case c.To == "" && c.CCSID == 0 && c.Encoding == 0:
		return errors.New("a copybook needs to: json, to: record, or a ccsid or encoding to rewrite records in")
	case c.To == "record" && c.CCSID == 0:
		return errors.New("to: record needs the ccsid of the records")
	case c.To == "json" && (c.CCSID != 0 && c.CCSID != codec.UTF8 || c.Encoding != 0):
		return errors.New("to: json writes UTF-8: from_ccsid and from_encoding describe the records")
	}
	o := copybook.Options{
		Record: c.Record, Redefines: c.Redefines, CCSIDs: map[string]int{},
		BlankIsNull: c.BlankNumbers == "as_null", LetterSigns: c.ASCIISigns == "letter", Text: c.TextOptions(),
	}
	for name, ccsid := range c.FieldCCSIDs {
		o.CCSIDs[name] = int(ccsid)
	}
	if c.layout, err = copybook.Load(c.Copybook, o); err != nil {
		return err
	}
	c.allText = c.layout.IsText()
	known := c.CCSID
	if c.To == "json" {
		known = c.FromCCSID
	}
	if known != 0 {
		_, err = c.layout.Codec(int(known), 0)
	}
	return err
}

// Layout returns the copybook that Load read, or nil.
func (c *Conversion) Layout() *copybook.Layout { return c.layout }

// source returns the form of a body's bytes.
func (c Conversion) source(body *message.Body) codec.Charset {
	ccsid := cmp.Or(int32(c.FromCCSID), body.CCSID)
	if body.Kind == message.TextBody {
		ccsid = cmp.Or(body.CCSID, message.UTF8)
	}
	return codec.Charset{CCSID: int(ccsid), Encoding: cmp.Or(int(c.FromEncoding), int(body.Encoding))}
}

// inherited reports whether the route sets none of these labels. One that it sets describes the body that leaves.
func (c Conversion) inherited(names ...string) bool {
	return !slices.ContainsFunc(c.chosen, func(a Assignment) bool { return slices.Contains(names, a.Name) })
}

// encodingOnMQ returns the encoding that a record's properties give it, or 0. An envelope names a character set
// but leaves out 273, which in EBCDIC differs from the default by its floats.
func (c Conversion) encodingOnMQ(m *message.Message) int {
	if named := m.Properties.Get(encodingProperty); named.Present() && c.inherited(encodingProperty) {
		encoding, _ := strconv.Atoi(named.Text())
		return encoding
	}
	if m.Properties.Get(message.CharacterSet).Present() && c.inherited(message.CharacterSet) && codec.IsEBCDIC(int(m.Body.CCSID)) {
		return int(codec.BigEndian)
	}
	return 0
}

func (c Conversion) applyLayout(m *message.Message) (*message.Message, int, *message.Fault) {
	from := c.source(&m.Body)
	if from.Encoding == 0 && c.To != "record" && !codec.IsUTF16(from.CCSID) {
		from.Encoding = c.encodingOnMQ(m)
	}
	var body message.Body
	var substituted int
	var err error
	switch kind := m.Body.Kind; {
	case kind == message.NoBody:
		return m, 0, nil
	case kind != message.TextBody && kind != message.BytesBody:
		return nil, 0, message.Faultf(message.ReasonFormat, "the body is %s, and a copybook describes bytes or text", kind)
	case c.To == "record":
		body, substituted, err = c.toRecord(m.Body.Data, from)
	case from.CCSID == 0:
		return nil, 0, message.Faultf(message.ReasonSourceCCSID, "the record has no CCSID: set from_ccsid")
	default:
		body, substituted, err = c.fromRecord(m.Body, from)
	}
	if err != nil {
		return nil, 0, conversionFault(err)
	}
	c.CCSID = CCSID(cmp.Or(body.CCSID, message.UTF8))
	converted := withBody(m, body)
	if c.To == "record" {
		c.unlabelText(converted)
	}
	return c.labelled(converted, false), substituted, nil
}

// unlabelText takes off a record what described its JSON. A queue manager converts MQSTR as text, packed numbers and all.
func (c Conversion) unlabelText(m *message.Message) {
	if strings.Contains(strings.ToLower(m.Headers.Get(message.ContentType).Text()), "json") && c.inherited(message.ContentType) {
		m.Headers = m.Headers.Without(message.ContentType)
	}
	formats := []string{formatProperty, mqmdPrefix + "Format"}
	for _, name := range formats {
		if strings.TrimSpace(m.Properties.Get(name).Text()) == "MQSTR" && !c.allText && c.inherited(formats...) {
			m.Properties = m.Properties.With(name, message.StringValue(""))
		}
	}
}

func (c Conversion) toRecord(object []byte, from codec.Charset) (body message.Body, substituted int, err error) {
	if from.CCSID != 0 && from.CCSID != codec.UTF8 {
		if object, _, err = codec.Convert(nil, object, from, codec.Charset{CCSID: codec.UTF8}, codec.Options{}); err != nil {
			return body, 0, err
		}
	}
	records, err := c.layout.Codec(int(c.CCSID), codec.Encoding(c.Encoding))
	if err != nil {
		return body, 0, err
	}
	body = message.Body{Kind: message.BytesBody, CCSID: int32(c.CCSID), Encoding: int32(records.Encoding())}
	body.Data, substituted, err = records.AppendRecord(make([]byte, 0, min(c.layout.Size(), len(object))), object)
	return body, substituted, err
}

func (c Conversion) fromRecord(in message.Body, from codec.Charset) (body message.Body, substituted int, err error) {
	records, err := c.layout.Codec(from.CCSID, codec.Encoding(from.Encoding))
	if err != nil {
		return body, 0, err
	}
	if c.To == "json" {
		body.Kind = message.TextBody
		body.Data, substituted, err = toJSON(records, in.Data)
		return body, substituted, err
	}
	ccsid := cmp.Or(int(c.CCSID), from.CCSID)
	target, err := c.layout.Codec(ccsid, cmp.Or(codec.Encoding(c.Encoding), records.Encoding()))
	if err != nil {
		return body, 0, err
	}
	body = message.Body{Kind: message.BytesBody, CCSID: int32(ccsid), Encoding: int32(target.Encoding())}
	body.Data, substituted, err = records.Recode(in.Data, target)
	return body, substituted, err
}

type scratch [64 << 10]byte

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// toJSON writes in scratch memory and copies the result, which costs less than a guess at its size.
func toJSON(records *copybook.Codec, record []byte) (object []byte, substituted int, err error) {
	const growth = 4 // names take more room than most fields
	if growth*len(record) > len(scratch{}) {
		return records.AppendJSON(make([]byte, 0, len(record)), record)
	}
	room := scratches.Get().(*scratch)
	defer scratches.Put(room)
	object, substituted, err = records.AppendJSON(room[:0], record)
	return bytes.Clone(object), substituted, err
}

func (c Conversion) applyPCF(m *message.Message) (*message.Message, int, *message.Fault) {
	from := c.source(&m.Body)
	from.CCSID = cmp.Or(from.CCSID, codec.UTF8)
	to := codec.Charset{CCSID: int(c.CCSID), Encoding: cmp.Or(int(c.Encoding), from.Encoding)}
	data, substituted, err := codec.ConvertPCF(m.Body.Data, from, to, c.TextOptions())
	if err != nil {
		return nil, 0, conversionFault(err)
	}
	body := message.Body{Kind: message.BytesBody, CCSID: cmp.Or(int32(c.CCSID), m.Body.CCSID), Encoding: int32(to.Encoding), Data: data}
	return c.labelled(withBody(m, body), false), substituted, nil
}
