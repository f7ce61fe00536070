package carry

import (
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/crossmq/crossmq/message"
)

// The notes about a body, and the values of BodyNote that are not a kind's name.
const (
	BodyNote     = "body"
	ccsidNote    = "ccsid"
	encodingNote = "encoding"

	nullText    = "null-text"
	objectValue = "value"
)

// Payload returns a body as the payload of a protocol that knows only bytes, and notes what restores it.
// shown is the kind that the protocol itself will show. Map, stream and AMQP values travel in the JSON form.
// The payload is nil only when there is no body.
func (p *Packer) Payload(b message.Body, shown message.Kind) []byte {
	p.Charset(b)
	switch {
	case b.Kind == message.TextBody && b.Data == nil:
		p.Note(BodyNote, nullText)
	case b.Kind == message.ObjectBody && b.Value.Present():
		p.Note(BodyNote, objectValue)
	case b.Kind != shown:
		p.Note(BodyNote, b.Kind.String())
	}
	switch {
	case b.Kind == message.NoBody:
		return nil
	case b.Kind == message.ObjectBody && b.Value.Present():
		return []byte(message.ListValue(b.Value).Text())
	case b.Value.Present():
		return []byte(b.Value.Text())
	case b.Data == nil:
		return []byte{}
	default:
		return b.Data
	}
}

// Charset notes a body's CCSID and encoding, unless they are the defaults. Payload does so itself.
func (p *Packer) Charset(b message.Body) {
	if b.CCSID != 0 && !b.IsUTF8() {
		p.Note(ccsidNote, strconv.Itoa(int(b.CCSID)))
	}
	if b.Encoding != 0 {
		p.Note(encodingNote, strconv.Itoa(int(b.Encoding)))
	}
}

// Body reverses Packer.Payload. A payload that is not what the notes or the protocol claim is bytes.
func (n Notes) Body(payload []byte, shown message.Kind) message.Body {
	b := message.Body{Kind: shown, Data: payload}
	if n.hint != "" && shown != message.NoBody {
		b = notedBody(n.Get(BodyNote), b)
	}
	n.Charset(&b)
	if b.IsUTF8() && !utf8.Valid(b.Data) {
		b.Kind = message.BytesBody
	}
	return b
}

func notedBody(note string, arrived message.Body) message.Body {
	kind, named := message.ParseKind(note)
	text := message.View(arrived.Data)
	switch {
	case note == nullText && text == "":
		return message.Body{Kind: message.TextBody}
	case note == objectValue:
		inner, opened := strings.CutPrefix(strings.TrimSpace(text), "[")
		inner, closed := strings.CutSuffix(inner, "]")
		if v, err := message.ParseJSONValue(inner); opened && closed && err == nil {
			return message.Body{Kind: message.ObjectBody, Value: v}
		}
	case kind == message.MapBody || kind == message.StreamBody:
		t := message.Map
		if kind == message.StreamBody {
			t = message.List
		}
		if v, err := message.ParseValue(t, text); err == nil {
			return message.Body{Kind: kind, Value: v}
		}
	case kind != message.NoBody:
		return message.Body{Kind: kind, Data: message.BytesValue(arrived.Data).Data()}
	case named && text == "":
		return message.Body{}
	}
	return arrived
}

// Charset reverses Packer.Charset.
func (n Notes) Charset(b *message.Body) {
	if n.hint == "" {
		return
	}
	b.CCSID, b.Encoding = n.number(ccsidNote, b.CCSID), n.number(encodingNote, b.Encoding)
}

func (n Notes) number(key string, otherwise int32) int32 {
	if text := n.Get(key); text != "" {
		if number, err := strconv.ParseInt(text, 10, 32); err == nil {
			return int32(number)
		}
	}
	return otherwise
}
