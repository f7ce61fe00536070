package wire

import (
	"errors"
	"fmt"
	"math"

	"github.com/crossmq/crossmq/message"
)

// AppendMessage appends the binary form of m without its data, which travels beside it.
func AppendMessage(dst []byte, m *message.Message) ([]byte, error) {
	bare := *m
	bare.Body.Data = nil
	return bare.AppendBinary(dst)
}

// CheckMessage refuses an edited message that breaks the model's rules, on which the mappings rely.
func CheckMessage(m *message.Message) error {
	for i, h := range m.Headers {
		if !message.ValidHeader(h.Name, h.Value) {
			return fmt.Errorf("%.60q is not a header field that can hold this %s", h.Name, h.Value.Type())
		}
		if m.Headers[:i].Get(h.Name).Present() {
			return fmt.Errorf("header field %s is there twice", h.Name)
		}
	}
	for i := range m.Properties {
		if err := checkValue(&m.Properties[i].Value); err != nil {
			return fmt.Errorf("property %.60q: %w", m.Properties[i].Name, err)
		}
	}
	return CheckBody(&m.Body)
}

// CheckBody is CheckMessage for the body alone.
func CheckBody(b *message.Body) error {
	var fits bool
	switch t := b.Value.Type(); b.Kind {
	case message.NoBody:
		fits = t == message.Absent && len(b.Data) == 0
	case message.MapBody:
		fits = t == message.Map && len(b.Data) == 0
	case message.StreamBody:
		fits = t == message.List && len(b.Data) == 0
	case message.ObjectBody:
		fits = t == message.Absent || len(b.Data) == 0
	default:
		fits = t == message.Absent
	}
	if !fits {
		return fmt.Errorf("a body of kind %s cannot have %d bytes of data and a value of type %s", b.Kind, len(b.Data), b.Value.Type())
	}
	if !b.Value.Present() {
		return nil
	}
	return checkValue(&b.Value)
}

func checkValue(v *message.Value) error {
	fits := true
	switch v.Type() {
	case message.String, message.Long, message.Bytes, message.Double:
		return nil
	case message.Absent:
		return errors.New("a value has no type")
	case message.Bool:
		fits = v.Bits() <= 1
	case message.Byte:
		fits = v.Bits() == uint64(int8(v.Bits()))
	case message.Short:
		fits = v.Bits() == uint64(int16(v.Bits()))
	case message.Int:
		fits = v.Bits() == uint64(int32(v.Bits()))
	case message.UByte:
		fits = v.Bits() <= math.MaxUint8
	case message.UShort:
		fits = v.Bits() <= math.MaxUint16
	case message.UInt, message.Float, message.Char:
		fits = v.Bits() <= math.MaxUint32
	}
	if !fits {
		return fmt.Errorf("a number is out of range for %s", v.Type())
	}
	items := v.Items()
	for i := range items {
		if v.Type() == message.Array && items[i].Type() != v.Element() {
			return fmt.Errorf("an array of %s holds a value of type %s", v.Element(), items[i].Type())
		}
		if err := checkValue(&items[i]); err != nil {
			return err
		}
	}
	return nil
}
