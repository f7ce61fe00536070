package rfh2

import "strings"

// Most headers start alike: StrucId, Version, StrucLength, the form of what follows, and Flags.
const (
	commonNextAt = 12
	commonLength = 32
)

var (
	cihLayout   = layout{"MQCIH", "CIH", 164, commonNextAt, ReasonHeader}
	iihLayout   = layout{"MQIIH", "IIH", 84, commonNextAt, ReasonHeader}
	otherLayout = layout{"MQ header", "", commonLength, commonNextAt, ReasonHeader}
)

func layoutOf(format string) *layout {
	switch format {
	case FormatRFH2:
		return &rfh2Layout
	case FormatRFH:
		return &rfhLayout
	case FormatMDE:
		return &mdeLayout
	case FormatDLH:
		return &dlhLayout
	case FormatXQH:
		return &xqhLayout
	case FormatCICS:
		return &cihLayout
	case FormatIMS:
		return &iihLayout
	}
	if strings.HasPrefix(format, "MQH") {
		return &otherLayout
	}
	return nil
}

// IsHeader reports whether a format names a header. Any other format ends the chain.
func IsHeader(format string) bool { return layoutOf(format) != nil }

// Header is one header of a chain.
type Header struct {
	// Form is the header's own, and Next that of what follows it, with an inherited CCSID made real.
	Form, Next Form
	// Offset is where Data, the whole header, starts in the message.
	Offset int
	Data   []byte
}

// ParseHeader reads the header of that form at data[at:].
func ParseHeader(data []byte, at int, form Form) (Header, error) {
	l := layoutOf(form.Format)
	if l == nil {
		return Header{}, &Error{ReasonHeader, "Format", at, "names no header"}
	}
	c := reader(l, data, at, form.CCSID)
	if c.err != nil {
		return Header{}, c.err
	}
	version, length := c.value(0), l.length
	if l == &rfh2Layout && version != 2 || l == &rfhLayout && version != 1 {
		c.fail("Version", at+4, "is %d, which is not that of format %s", version, form.Format)
	}
	if l.nextAt == commonNextAt {
		if length = c.value(0); length < l.length || length > len(data)-at {
			c.fail("StrucLength", at+8, "is %d, not from %d to the %d bytes that are left", length, l.length, len(data)-at)
		}
	}
	if c.err != nil {
		return Header{}, c.err
	}
	h := Header{Form: form, Offset: at, Data: data[at : at+length : at+length]}
	c.at = at + l.nextAt
	if c.form(&h.Next); !h.Labels() {
		h.Next.Encoding, h.Next.CCSID = form.Encoding, form.CCSID
	}
	h.Next = h.Next.Within(form)
	return h, nil
}

// Detect returns the form of the MQRFH or MQRFH2 at the start of data that has no MQMD to describe it.
func Detect(data []byte) (form Form, found bool) {
	start := layout{id: rfh2Layout.id, length: 8}
	c := reader(&start, data, 0, 0)
	if c.err != nil {
		return form, false
	}
	form = c.own()
	if form.Format = FormatRFH2; c.value(0) == 1 {
		form.Format = FormatRFH
	}
	return form, true
}

// End returns the offset of what follows the header.
func (h Header) End() int { return h.Offset + len(h.Data) }

// Labels reports whether the header can give what follows an encoding and a CCSID other than its own.
// Those of CICS and IMS cannot.
func (h Header) Labels() bool { return h.Form.Format != FormatCICS && h.Form.Format != FormatIMS }

// Append writes a header that ParseHeader returned, changed only so that it describes next.
func (h Header) Append(dst []byte, next Form) ([]byte, error) {
	h.Offset = len(dst)
	c := h.reader(append(dst, h.Data...), 0)
	c.at, c.writing = h.Offset+c.nextAt, true
	if h.Labels() {
		c.form(&next)
	} else {
		c.at += 8
		c.text("Format", &next.Format, formatLength)
	}
	return c.data, c.err
}

// reader returns a coder at that offset within the header, which lies at its own Offset in data.
func (h Header) reader(data []byte, at int) coder {
	c := reader(layoutOf(h.Form.Format), data, h.Offset, h.Form.CCSID)
	c.at = h.Offset + at
	return c
}

// fields returns a coder at that offset within Data, or false if the header has another format.
func (h Header) fields(format string, at int) (coder, bool) {
	if h.Form.Format != format {
		return coder{}, false
	}
	h.Offset = 0
	return h.reader(h.Data, at), true
}

func commonWriter(l *layout, dst []byte, version, length int, own, next Form) coder {
	c := writer(l, dst, length, own)
	c.value(version)
	c.value(length)
	c.form(&next)
	c.value(0) // Flags
	return c
}
