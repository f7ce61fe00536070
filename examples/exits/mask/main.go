// Command mask is a message exit that hides the fields named in its data string, such as "card_number, cvv", in any
// letter case: in properties, and at any depth in map, stream and JSON bodies. It rejects a message with any other
// body that mentions one of the names, since it cannot tell where the value stands.
package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/exits"
	"github.com/crossmq/crossmq/message"
)

const hidden = "****"

func main() { exits.Serve(newExit()) }

func newExit() exits.Exit {
	var k masker
	return exits.Exit{Start: k.start, Message: k.message}
}

type masker struct{ names []string }

func (k *masker) start(data string) error {
	k.names = strings.FieldsFunc(strings.ToLower(data), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(k.names) == 0 {
		return errors.New("data must name the fields to mask")
	}
	return nil
}

func (k *masker) hides(name string) bool {
	return slices.ContainsFunc(k.names, func(hide string) bool { return strings.EqualFold(hide, name) })
}

func (k *masker) message(m *exits.Message) error {
	for i, p := range m.Properties {
		m.Properties[i].Value = k.value(p.Name, p.Value)
	}
	m.Body.Value = k.value("", m.Body.Value)

	text, own, utf8 := m.Body.Data, codec.Charset{CCSID: int(m.Body.CCSID), Encoding: int(m.Body.Encoding)}, codec.Charset{CCSID: codec.UTF8}
	foreign := len(text) > 0 && cmp.Or(own.CCSID, codec.UTF8) != codec.UTF8
	var err error
	if foreign {
		if text, _, err = codec.Convert(nil, text, own, utf8, codec.Options{}); err != nil {
			return err
		}
	}
	masked, isJSON := k.json(text)
	switch {
	case !isJSON && k.mentioned(text):
		return exits.Reject(0, "the body mentions a masked field, but is not JSON")
	case !isJSON || bytes.Equal(masked, text):
	case foreign:
		m.Body.Data, _, err = codec.Convert(nil, masked, utf8, own, codec.Options{})
	default:
		m.Body.Data = masked
	}
	return err
}

func (k *masker) mentioned(text []byte) bool {
	lower := strings.ToLower(string(text))
	return slices.ContainsFunc(k.names, func(name string) bool { return strings.Contains(lower, name) })
}

func (k *masker) value(name string, v message.Value) message.Value {
	if k.hides(name) {
		return message.StringValue(hidden)
	}
	items := v.Items() // an exit owns its message, so these change in place
	for i := range items {
		key := ""
		if v.Type() == message.Map && i%2 == 1 {
			key = items[i-1].Str()
		}
		items[i] = k.value(key, items[i])
	}
	return v
}

// json replaces the values of the named members, and leaves every other byte as it is.
func (k *masker) json(text []byte) (masked []byte, ok bool) {
	doc := bytes.TrimPrefix(text, []byte("\uFEFF"))
	if !json.Valid(doc) {
		return nil, false
	}
	masked = append(masked, text[:len(text)-len(doc)]...)
	tokens, copied := json.NewDecoder(bytes.NewReader(doc)), 0
	tokens.UseNumber()
	for {
		token, err := tokens.Token()
		if err != nil {
			return append(masked, doc[copied:]...), errors.Is(err, io.EOF)
		}
		name, _ := token.(string)
		if !k.hides(name) || !bytes.HasPrefix(bytes.TrimSpace(doc[tokens.InputOffset():]), []byte(":")) {
			continue
		}
		var value json.RawMessage
		if tokens.Decode(&value) != nil {
			return nil, false
		}
		end := int(tokens.InputOffset())
		masked, copied = append(append(masked, doc[copied:end-len(value)]...), `"`+hidden+`"`...), end
	}
}
