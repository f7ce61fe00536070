package message

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

var errTwice = errors.New("given twice")

// ParseJSON reads one message in the JSON form, which shares nothing with line. An error names the field and the column.
func ParseJSON(line []byte) (Message, error) {
	return parseWhole(View(line), (*jsonReader).message)
}

// ParseJSONValue reverses Value.String.
func ParseJSONValue(text string) (Value, error) { return parseTree(text, (*jsonReader).value) }

func parseTree(text string, parse func(*jsonReader) (Value, error)) (Value, error) {
	v, err := parseWhole(text, parse)
	if err == nil {
		err = v.checkTree(0)
	}
	return v, err
}

func parseWhole[T any](text string, parse func(*jsonReader) (T, error)) (T, error) {
	var zero T
	if !utf8.ValidString(text) {
		return zero, errors.New("the text is not UTF-8")
	}
	r := jsonReader{jsonScanner: jsonScanner{text: text}}
	result, err := parse(&r)
	if err == nil && r.peek() != "" {
		err = errors.New("more follows the end")
	}
	if err != nil {
		return zero, fmt.Errorf("column %d: %w", r.at+1, err)
	}
	return result, nil
}

// jsonReader reads token by token, since order and repeated names matter. It copies the strings that it keeps.
type jsonReader struct {
	jsonScanner
	depth        int
	textIsString bool
}

func (r *jsonReader) message() (Message, error) {
	var m Message
	single := make([]string, 0, 3)
	err := r.object(func(name string) (err error) {
		if slices.Contains(single, name) {
			return errTwice
		} else if name == "key" || name == "ccsid" || name == "encoding" {
			single = append(single, name)
		}
		switch name {
		case "headers":
			return r.object(func(name string) error { return r.header(&m, name) })
		case "properties":
			return r.object(func(name string) error { return r.property(&m, name) })
		case "key":
			m.Key, err = r.textOrBytes()
		case "ccsid":
			m.Body.CCSID, err = r.int32()
		case "encoding":
			m.Body.Encoding, err = r.int32()
		default:
			err = r.body(&m.Body, name)
		}
		return err
	})
	if err != nil {
		return m, err
	}
	if r.textIsString && len(m.Body.Data) > 0 && !m.Body.IsUTF8() {
		return m, fmt.Errorf(`"text": a string is UTF-8, not CCSID %d: give {"bytes": HEX}, or leave "ccsid" out and let a route convert it`, m.Body.CCSID)
	}
	return m, m.checkShape()
}

func (r *jsonReader) header(m *Message, name string) error {
	if strings.HasPrefix(name, "JMSX") || strings.HasPrefix(name, "JMS_") {
		return r.property(m, name)
	}
	if HeaderType(name) == Absent {
		return fmt.Errorf("not a header field (%s): put it under properties", strings.Join(HeaderNames(), ", "))
	}
	v, err := r.value()
	if err != nil || v.Type() == Null {
		return err
	}
	if n, ok := v.Int(); ok && HeaderType(name) == Long {
		v = LongValue(n)
	}
	if !ValidHeader(name, v) {
		return fmt.Errorf("cannot hold this %s", v.Type())
	}
	if m.Headers.Get(name).Present() {
		return errTwice
	}
	m.Headers = append(m.Headers, Field{strings.Clone(name), v})
	return nil
}

func (r *jsonReader) property(m *Message, name string) error {
	if len(m.Properties) == MaxFields {
		return fmt.Errorf("more than %d properties", MaxFields)
	}
	v, err := r.value()
	m.Properties = append(m.Properties, Field{strings.Clone(name), v})
	return err
}

func (r *jsonReader) body(b *Body, name string) (err error) {
	kind, _ := ParseKind(name)
	if kind == NoBody {
		return errors.New("unknown key: expected headers, properties, key, text, bytes, map, stream, object, ccsid or encoding")
	}
	if b.Kind != NoBody {
		return fmt.Errorf("the message already has a %s body", b.Kind)
	}
	b.Kind = kind
	switch kind {
	case TextBody:
		r.textIsString = strings.HasPrefix(r.peek(), `"`)
		b.Data, err = r.textOrBytes()
	case MapBody:
		b.Value, err = r.content(Map)
	case StreamBody:
		b.Value, err = r.content(List)
	default:
		err = r.opaqueBody(b)
	}
	return err
}

func (r *jsonReader) opaqueBody(b *Body) error {
	token, err := r.token()
	if err != nil {
		return err
	}
	if token.kind != objectToken || b.Kind != ObjectBody {
		b.Data, err = parseHex(token)
		return err
	}
	oneKey := errors.New(`expected one key, "value"`)
	err = r.members(func(name string) (err error) {
		if name != "value" || b.Value.Present() {
			return oneKey
		}
		b.Value, err = r.value()
		return err
	})
	if err == nil && !b.Value.Present() {
		err = oneKey
	}
	return err
}

func (r *jsonReader) textOrBytes() ([]byte, error) {
	v, err := r.value()
	switch {
	case err != nil || v.Type() == Null:
		return nil, err
	case v.Type() == String || v.Type() == Bytes:
		return v.Data(), nil
	default:
		return nil, fmt.Errorf("expected a string or bytes, found %s", v.Type())
	}
}

func (r *jsonReader) int32() (int32, error) {
	v, err := r.content(Int)
	return int32(v.Bits()), err
}

func (r *jsonReader) value() (Value, error) {
	token, err := r.token()
	if err != nil {
		return Value{}, err
	}
	switch token.kind {
	case nullToken:
		return NullValue(), nil
	case boolToken:
		return ParseValue(Bool, token.text)
	case stringToken:
		return StringValue(strings.Clone(token.text)), nil
	case numberToken:
		if strings.ContainsAny(token.text, ".eE") {
			return ParseValue(Double, token.text)
		}
		return ParseValue(Long, token.text)
	case arrayToken:
		return r.nested(func() (Value, error) { return r.list(List) })
	default:
		return r.nested(func() (Value, error) { return r.typed(r.content) })
	}
}

// nested bounds the recursion. The exact limit is checked on the result.
func (r *jsonReader) nested(read func() (Value, error)) (Value, error) {
	const wrappers = 2 // around the innermost value: {"string": {"bytes": ...}}
	if r.depth++; r.depth > MaxDepth+wrappers {
		return Value{}, fmt.Errorf("values nest deeper than %d", MaxDepth)
	}
	defer func() { r.depth-- }()
	return read()
}

// typed reads the rest of a one-key object whose key names a type.
func (r *jsonReader) typed(content func(Type) (Value, error)) (Value, error) {
	var v Value
	oneKey := errors.New(`expected one key that names a type, as in {"int": 4} or {"map": {...}}`)
	err := r.members(func(name string) (err error) {
		t := ParseType(name)
		if t == Absent || v.Present() {
			return oneKey
		}
		v, err = content(t)
		return err
	})
	if err == nil && !v.Present() {
		err = oneKey
	}
	return v, err
}

// content reads what stands after a type's name.
func (r *jsonReader) content(t Type) (Value, error) {
	if t == String || t == Symbol {
		b, err := r.textOrBytes()
		return FromData(t, b), err
	}
	token, err := r.token()
	switch {
	case err != nil:
		return Value{}, err
	case t == Bytes:
		b, err := parseHex(token)
		return BytesValue(b), err
	case t == Map && token.kind == objectToken:
		return r.pairs()
	case t == Array && token.kind == objectToken:
		return r.typed(r.array)
	case t.Compound() && t != Array && token.kind == arrayToken:
		return r.list(t)
	case !t.Compound() && (token.kind == stringToken || token.kind == numberToken || token.kind == boolToken):
		return ParseValue(t, token.text)
	default:
		return Value{}, errors.New("not a valid " + t.String())
	}
}

func (r *jsonReader) pairs() (Value, error) {
	var pairs []Value
	err := r.members(func(name string) error {
		v, err := r.value()
		pairs = append(pairs, StringValue(strings.Clone(name)), v)
		return err
	})
	return MapValue(pairs...), err
}

func (r *jsonReader) array(element Type) (Value, error) {
	list, err := r.content(List)
	for i, item := range list.Items() {
		if item.Type() != element {
			return Value{}, fmt.Errorf("element %d is a %s", i, item.Type())
		}
	}
	return ArrayValue(element, list.Items()...), err
}

// list reads the rest of a JSON array as a List, a Map or a Described.
func (r *jsonReader) list(t Type) (Value, error) {
	var items []Value
	if err := r.each("]", func() error {
		v, err := r.value()
		items = append(items, v)
		return err
	}); err != nil {
		return Value{}, err
	}
	if t == Map && len(items)%2 != 0 || t == Described && len(items) != 2 {
		return Value{}, fmt.Errorf("a %s cannot have %d elements", t, len(items))
	}
	return compound(t, items), nil
}

func (r *jsonReader) object(member func(name string) error) error {
	token, err := r.token()
	if err != nil {
		return err
	}
	if token.kind != objectToken {
		return errors.New("expected an object")
	}
	return r.members(member)
}

// members reads the rest of an object. member reads each value.
func (r *jsonReader) members(member func(name string) error) error {
	return r.each("}", func() error {
		name, err := r.name()
		if err != nil {
			return err
		}
		if err := member(name); err != nil {
			return fmt.Errorf("%.80q: %w", name, err)
		}
		return nil
	})
}

func parseHex(t token) ([]byte, error) {
	b, err := hex.DecodeString(t.text)
	if t.kind != stringToken || err != nil {
		return nil, errors.New("expected a string of hexadecimal digit pairs")
	}
	return b, nil
}
