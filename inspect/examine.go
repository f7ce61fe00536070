package inspect

import (
	"cmp"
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

var headerNames = map[string]string{
	rfh2.FormatRFH2: "MQRFH2", rfh2.FormatRFH: "MQRFH", rfh2.FormatMDE: "MQMDE", rfh2.FormatDLH: "MQDLH",
	rfh2.FormatXQH: "MQXQH", rfh2.FormatCICS: "MQCIH", rfh2.FormatIMS: "MQIIH",
}

// examine reads a message that starts with an MQMD.
func examine(data []byte) finding {
	f := examineHeaders(data)
	if f.structures == nil {
		f.addCut("MQMD", data, 0, func(data []byte) []field {
			if md, _, _, err := rfh2.ParseMD(data); err == nil {
				return mdFields(md)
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
	f.structures = []structure{{"MQMD", 0, mdFields(md)}}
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
