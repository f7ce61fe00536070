package inspect

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

// finding is all that could be read of one message.
type finding struct {
	structures []structure
	// rest is the body, or what follows the last sound header. Offsets count from the start of the message.
	rest     []byte
	restAt   int
	restForm rfh2.Form
	message  *message.Message // nil if it cannot be decoded
	err      error
}

// structure is an MQMD or a header.
type structure struct {
	name   string
	offset int
	fields []field
}

// field's value is an int32, a string, hexBytes or a []string.
type field struct {
	name  string
	value any
}

type hexBytes string

var (
	headerNames = map[string]string{
		rfh2.FormatRFH2: "MQRFH2", rfh2.FormatRFH: "MQRFH", rfh2.FormatMDE: "MQMDE", rfh2.FormatDLH: "MQDLH",
		rfh2.FormatXQH: "MQXQH", rfh2.FormatCICS: "MQCIH", rfh2.FormatIMS: "MQIIH",
	}
	ibmSpelling = strings.NewReplacer("CCSID", "CodedCharSetId", "ID", "Id")
)

// fieldsOf lists the fields of one of rfh2's structs, with those of the structs within it.
func fieldsOf(s any) (fields []field) {
	v := reflect.ValueOf(s)
	for i := range v.NumField() {
		name, value := ibmSpelling.Replace(v.Type().Field(i).Name), v.Field(i)
		switch value.Kind() {
		case reflect.Struct:
			fields = append(fields, fieldsOf(value.Interface())...)
		case reflect.Array:
			fields = append(fields, field{name, hexBytes(fmt.Sprintf("%x", value.Interface()))})
		default:
			fields = append(fields, field{name, value.Interface()})
		}
	}
	return fields
}

// examine reads a message that starts with an MQMD.
func examine(data []byte) finding {
	f := examineHeaders(data)
	if f.structures == nil {
		f.addCut("MQMD", data, 0, func(data []byte) []field {
			if md, _, _, err := rfh2.ParseMD(data); err == nil {
				return fieldsOf(md)
			}
			return nil
		})
		return f
	}
	f.decode(data, mq.MQ)
	return f
}

// examineHeaders reads an MQMD and the headers behind it.
func examineHeaders(data []byte) (f finding) {
	md, own, at, err := rfh2.ParseMD(data)
	if err != nil {
		return finding{rest: data, err: err}
	}
	f.structures = []structure{{"MQMD", 0, fieldsOf(md)}}
	f.walk(data, at, md.Next.Within(own))
	return f
}

// examineData reads a message that has no MQMD, and is of that form.
func examineData(data []byte, form rfh2.Form) (f finding) {
	if f.walk(data, 0, form); f.err != nil {
		return f
	}
	if found, ok := rfh2.Detect(data); ok && found.Format == form.Format {
		f.decode(data, mq.RFH2)
		return f
	}
	md := rfh2.NewMD()
	md.Next, md.Priority, md.Persistence = form, 4, 1 // JMS's defaults
	whole, err := md.Append(nil, rfh2.Form{Encoding: rfh2.BigEndian, CCSID: codec.UTF8})
	if f.err = err; err == nil {
		f.decode(append(whole, data...), mq.MQ)
	}
	if f.message != nil {
		f.message.Properties = slices.DeleteFunc(f.message.Properties, func(p message.Field) bool { return strings.HasPrefix(p.Name, "JMS_IBM_MQMD_") })
	}
	return f
}

func (f *finding) decode(data []byte, envelope mq.Envelope) {
	if f.err != nil {
		return
	}
	m, err := mq.Decode(data, mq.Options{Envelope: envelope}, time.Now())
	if f.err = err; err == nil {
		f.message = &m
	}
}

func (f *finding) walk(data []byte, at int, form rfh2.Form) {
	for f.err == nil && rfh2.IsHeader(form.Format) && len(f.structures) <= mq.MaxHeaders {
		s := structure{name: cmp.Or(headerNames[form.Format], form.Format), offset: at}
		var h rfh2.Header
		if h, f.err = rfh2.ParseHeader(data, at, form); f.err != nil {
			f.addCut(s.name, data, at, func(data []byte) (fields []field) {
				if h, err := rfh2.ParseHeader(data, at, form); err == nil {
					fields, _ = headerFields(h) // the fault is known
				}
				return fields
			})
			break
		}
		s.fields, f.err = headerFields(h)
		if f.structures = append(f.structures, s); f.err == nil {
			at, form = h.End(), h.Next
		}
	}
	f.rest, f.restAt, f.restForm = data[at:], at, form
}

func headerFields(h rfh2.Header) ([]field, error) {
	if dlh, ok := h.DLH(); ok {
		return fieldsOf(dlh), nil
	}
	if xqh, ok := h.XQH(); ok {
		return fieldsOf(xqh), nil
	}
	fields := append([]field{{"StrucLength", int32(len(h.Data))}}, fieldsOf(h.Next)...)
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
