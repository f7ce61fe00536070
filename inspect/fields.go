package inspect

import (
	"encoding/hex"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/crossmq/crossmq/rfh2"
)

// field's value is an int32, a string, hexBytes or a []string.
type field struct {
	name  string
	value any
}

type hexBytes string

// member is a field of one of rfh2's structs, or of a struct within it.
type member struct {
	name  string // as IBM spells it
	index []int
}

func membersOf(t reflect.Type) (members []member) {
	ibmSpelling := strings.NewReplacer("CCSID", "CodedCharSetId", "ID", "Id")
	for f := range t.Fields() {
		if f.Type.Kind() != reflect.Struct {
			members = append(members, member{ibmSpelling.Replace(f.Name), f.Index})
			continue
		}
		for _, inner := range membersOf(f.Type) {
			members = append(members, member{inner.name, slices.Concat(f.Index, inner.index)})
		}
	}
	return members
}

// lister returns a function that lists the fields of a T.
func lister[T any]() func(T) []field {
	layout := sync.OnceValue(func() []member { return membersOf(reflect.TypeFor[T]()) })
	return func(s T) []field {
		v, members := reflect.ValueOf(&s).Elem(), layout()
		fields := make([]field, len(members))
		for i, m := range members {
			if value := v.FieldByIndex(m.index); value.Kind() == reflect.Array {
				fields[i] = field{m.name, hexBytes(hex.EncodeToString(value.Bytes()))}
			} else {
				fields[i] = field{m.name, value.Interface()}
			}
		}
		return fields
	}
}

var mdFields, dlhFields, xqhFields, formFields = lister[rfh2.MD](), lister[rfh2.DLH](), lister[rfh2.XQH](), lister[rfh2.Form]()

func headerFields(h rfh2.Header) ([]field, error) {
	if dlh, ok := h.DLH(); ok {
		return dlhFields(dlh), nil
	}
	if xqh, ok := h.XQH(); ok {
		return xqhFields(xqh), nil
	}
	fields := append([]field{{"StrucLength", int32(len(h.Data))}}, formFields(h.Next)...)
	var texts []string
	switch h.Form.Format {
	case rfh2.FormatRFH:
		pairs, err := h.Pairs()
		for _, p := range pairs {
			texts = append(texts, p.Name+"="+p.Value)
		}
		return append(fields, field{"NameValues", texts}), err
	case rfh2.FormatRFH2:
		folders, err := h.Folders(nil)
		for _, folder := range folders {
			r := folder.Read()
			for e := new(rfh2.Element); r.Next(e); {
			}
			if texts = append(texts, folder.Text); err == nil {
				err = r.Err()
			}
		}
		return append(fields, field{"Folders", texts}), err
	default:
		return append(fields, field{"Data", hexBytes(hex.EncodeToString(h.Data))}), nil
	}
}
