package mq

import (
	"cmp"
	"fmt"
	"unicode/utf8"

	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

// domains gives the Msd of each kind of body.
var domains = [...]string{
	message.NoBody: "jms_none", message.TextBody: "jms_text", message.BytesBody: "jms_bytes",
	message.MapBody: "jms_map", message.StreamBody: "jms_stream", message.ObjectBody: "jms_object",
}

// isText reports whether the body travels as characters.
func isText(b *message.Body) bool { return b.Kind == message.TextBody || b.Value.Present() }

// plainKind returns the kind of a body that no JMS domain describes.
func plainKind(form rfh2.Form, data []byte) message.Kind {
	if form.Format == rfh2.FormatString && canBeText(form, data) {
		return message.TextBody
	}
	return message.BytesBody
}

func canBeText(form rfh2.Form, data []byte) bool { return form.CCSID != codec.UTF8 || utf8.Valid(data) }

// appendEntries writes a map or a stream as IBM's JMS client does, unless it holds something that JMS cannot.
func appendEntries(dst []byte, b *message.Body) (out []byte, ok bool) {
	if b.Kind != message.MapBody && b.Kind != message.StreamBody {
		return dst, false
	}
	dst = append(append(append(dst, '<'), b.Kind.String()...), '>')
	for items := b.Value.Items(); len(items) > 0; items = items[1:] {
		e := rfh2.Element{Name: "elt", Keyed: b.Kind == message.MapBody}
		if e.Keyed {
			if !holdsString(items[0]) {
				return dst, false
			}
			e.Key, items = items[0].Str(), items[1:]
		}
		v := items[0]
		javaChar := v.Type() == message.Char && v.Bits() >= ' ' && v.Bits() <= 0xFFFF && utf8.ValidRune(rune(v.Bits()))
		if !javaChar && !holds(v) {
			return dst, false
		}
		setValue(&e, v)
		dst = e.Append(dst)
	}
	return append(append(append(dst, "</"...), b.Kind.String()...), '>'), true
}

// parseEntries reads the UTF-8 text of a map or a stream, which starts at that offset.
func parseEntries(kind message.Kind, text []byte, offset int) (message.Body, error) {
	var items []message.Value
	var e rfh2.Element
	if len(text) > 0 {
		r := rfh2.Folder{Text: message.View(text), Offset: offset}.Read()
		for r.Next(&e) {
			if kind == message.MapBody {
				if !e.Keyed {
					e.Key = e.Name // as MQ 5 wrote maps
				}
				items = append(items, message.StringValue(e.Key))
			}
			v, err := valueOf(&e, typeOf(e.Type))
			if err != nil || e.Group {
				return message.Body{}, message.Faultf(message.ReasonFormat, "%s body: the entry at offset %d is not a value of its dt", kind, e.Offset)
			}
			items = append(items, v)
		}
		if r.Err() != nil {
			return message.Body{}, message.Faultf(message.ReasonFormat, "%s body: %v", kind, r.Err())
		}
		if r.Name() != kind.String() {
			return message.Body{}, message.Faultf(message.ReasonFormat, "%s body at offset %d: it does not start with <%[1]s>", kind, offset)
		}
	}
	if kind == message.MapBody {
		return message.Body{Kind: kind, Value: message.MapValue(items...)}, nil
	}
	return message.Body{Kind: kind, Value: message.ListValue(items...)}, nil
}

// appendText appends text in the character set of another form.
func appendText(dst, text []byte, from, to rfh2.Form, newline codec.Newline) ([]byte, error) {
	sameOrder := codec.LittleEndian(int(from.Encoding)) == codec.LittleEndian(int(to.Encoding))
	if len(text) == 0 || from.CCSID == to.CCSID && (sameOrder || !codec.IsUTF16(int(to.CCSID))) {
		return append(dst, text...), nil
	}
	dst, _, err := codec.Convert(dst, text, charset(from), charset(to), codec.Options{Newline: newline})
	if err != nil {
		return dst, fmt.Errorf("body: %w", err)
	}
	return dst, nil
}

// toUTF8 returns text in UTF-8, which it does not copy if it is so already.
func toUTF8(text []byte, from rfh2.Form, newline codec.Newline) ([]byte, error) {
	if from.CCSID == codec.UTF8 && utf8.Valid(text) {
		return text, nil
	}
	text, _, err := codec.Convert(nil, text, charset(from), codec.Charset{CCSID: codec.UTF8}, codec.Options{Newline: newline})
	if err != nil {
		return nil, fmt.Errorf("body: %w", err)
	}
	return text, nil
}

func charset(f rfh2.Form) codec.Charset {
	return codec.Charset{CCSID: int(f.CCSID), Encoding: int(f.Encoding)}
}

// label gives a body the CCSID and encoding of its form, with the defaults as zero.
func label(b *message.Body, form rfh2.Form) {
	b.CCSID, b.Encoding = 0, 0
	if form.CCSID != codec.UTF8 && !b.Value.Present() {
		b.CCSID = form.CCSID
	}
	if form.Encoding != rfh2.BigEndian && !b.Value.Present() {
		b.Encoding = form.Encoding
	}
}

// withDefaults makes an undefined encoding the usual one.
func withDefaults(form rfh2.Form) rfh2.Form {
	form.Encoding = cmp.Or(form.Encoding, rfh2.BigEndian)
	return form
}
