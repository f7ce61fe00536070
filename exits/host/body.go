package host

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/crossmq/crossmq/exits/internal/wire"
	"github.com/crossmq/crossmq/message"
)

// BodyProperty says what a body was before send exits made bytes of it: its kind, then as needed ";ccsid=N",
// ";encoding=N", ";null", or ";value" for a value in the binary form. Plain bytes need none.
// A body that passes send exits again gets a further label in front, ended by "/".
const BodyProperty = "JMS_CMQ_Body"

// bodyBytes returns what send and receive exits see of a body.
func bodyBytes(b message.Body) ([]byte, error) {
	if !b.Value.Present() {
		return b.Data, nil
	}
	m := message.Message{Body: message.Body{Kind: b.Kind, Value: b.Value}}
	return m.AppendBinary(nil)
}

func wrapBody(m *message.Message, data []byte) {
	b, label := m.Body, m.Body.Kind.String()
	if b.CCSID != 0 {
		label += ";ccsid=" + strconv.Itoa(int(b.CCSID))
	}
	if b.Encoding != 0 {
		label += ";encoding=" + strconv.Itoa(int(b.Encoding))
	}
	if b.Value.Present() {
		label += ";value"
	} else if b.Kind == message.TextBody && b.Data == nil {
		label += ";null"
	}
	if earlier := m.Properties.Get(BodyProperty); earlier.Present() {
		label += "/" + earlier.Text()
	}
	if m.Body = message.Binary(data); label != message.BytesBody.String() {
		m.Properties = m.Properties.With(BodyProperty, message.StringValue(label))
	}
}

func unwrapBody(m *message.Message, data []byte) (err error) {
	labels := m.Properties.Get(BodyProperty)
	if !labels.Present() {
		m.Body = message.Binary(data)
		return nil
	}
	label, earlier, more := strings.Cut(labels.Text(), "/")
	if more {
		m.Properties = m.Properties.With(BodyProperty, message.StringValue(earlier))
	} else {
		m.Properties = m.Properties.Without(BodyProperty)
	}
	if m.Body, err = labelledBody(label, data); err == nil {
		err = wire.CheckBody(&m.Body)
	}
	if err != nil {
		return fmt.Errorf("%s does not describe what the receive exits made: %w", BodyProperty, err)
	}
	return nil
}

func labelledBody(label string, data []byte) (message.Body, error) {
	name, parameters, _ := strings.Cut(label, ";")
	kind, known := message.ParseKind(name)
	if !known {
		return message.Body{}, errors.New("unknown kind of body")
	}
	b, null, value := message.Body{Kind: kind, Data: data}, kind == message.NoBody, false
	for parameter := range strings.SplitSeq(parameters, ";") {
		key, digits, _ := strings.Cut(parameter, "=")
		switch n, err := strconv.ParseInt(digits, 10, 32); {
		case parameter == "":
		case parameter == "null":
			null = true
		case parameter == "value":
			value = true
		case key == "ccsid" && err == nil:
			b.CCSID = int32(n)
		case key == "encoding" && err == nil:
			b.Encoding = int32(n)
		default:
			return b, errors.New("a parameter is unknown, or not a number")
		}
	}
	switch {
	case null && len(data) > 0:
		return b, fmt.Errorf("%d bytes where there should be none", len(data))
	case null:
		b.Data = nil
	case value:
		m, err := message.ParseBinary(data, nil)
		b.Data, b.Value = nil, m.Body.Value
		return b, err
	}
	return b, nil
}
