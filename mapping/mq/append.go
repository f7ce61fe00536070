package mq

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/crossmq/crossmq/mapping/carry"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

// Append writes m in the MQ form at the end of dst. now turns its expiry time into the life that it has left.
// On failure it returns dst as it was and a *message.Fault.
func Append(dst []byte, m *message.Message, o Options, now time.Time) ([]byte, error) {
	if o.keepsAll() && o.canResend(m) {
		return resend(dst, m, now), nil
	}
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	e.m, e.o = *m, o
	out, err := e.append(dst, now)
	if err != nil {
		return dst, fault(err)
	}
	return out, nil
}

var encoders = sync.Pool{New: func() any { return &encoder{packer: carry.Packer{Carrier: carrier}} }}

// encoder holds one message's parts on their way out, and reuses its memory for the next.
type encoder struct {
	m message.Message
	o Options
	reflection
	applied
	kept
	before     int            // how many kept headers precede the MQRFH2
	properties message.Fields // all but the kept ones
	providers  int            // how many of those are provider properties
	scratch    message.Fields

	payload []byte
	entries []byte // the memory of a map's or a stream's payload
	slots   slots
	packer  carry.Packer
	inCMQ   int // how many of the packer's fields, from the first, go in the cmq folder
}

func (e *encoder) append(dst []byte, now time.Time) ([]byte, error) {
	m, d := &e.m, &e.real
	e.packer.Reset()
	e.slots = slots{}
	e.sortProperties()
	if err := e.describe(now); err != nil {
		return nil, err
	}
	e.setPayload()
	if e.bare = !e.needsRFH2(); e.bare {
		if err := e.dropRFH2(); err != nil {
			return nil, err
		}
	}
	if e.o.canResend(m) && e.bare != hasRFH2(m.Original) {
		return resend(dst, m, now), nil
	}

	start := len(dst)
	dst, err := e.appendHeaders(dst)
	if err != nil {
		return nil, err
	}
	bodyAt := len(dst)
	if !isText(&m.Body) {
		dst = append(dst, e.payload...)
	} else if dst, err = appendText(dst, e.payload, bodyForm(&m.Body), d.body, e.o.Newline); err != nil {
		return nil, err
	}
	if rfh2.IsHeader(d.body.Format) {
		// The sender built headers in the body, as JMS programs do for CICS. Every reader will take them for such.
		if _, err = Decode(dst[start:], e.o, now); err == nil {
			err = vetBuiltHeaders(dst[bodyAt:], d.body)
		}
	}
	return dst, err
}

// vetBuiltHeaders refuses headers in a body that would give the message a reply address, a user id or another
// provider's property: a listener has authorised its fields, but not its body.
func vetBuiltHeaders(body []byte, form rfh2.Form) error {
	var d decoder
	if _, _, err := d.readChain(body, 0, form); err != nil {
		return err
	}
	if err := d.readFolders(); err != nil {
		return err
	}
	if d.slots[slotRto].Present() {
		d.cmq = append(d.cmq, message.Field{Name: message.ReplyTo})
	}
	for _, f := range append(d.cmq, d.usr...) {
		if name := strings.ToLower(f.Name); name == carry.HintName || strings.HasPrefix(name, "jms") || strings.HasPrefix(name, "root.") {
			return message.Faultf(rfh2.ReasonRFH, "an MQRFH2 inside the body sets %.80q, which only the message's own fields may", f.Name)
		}
	}
	return nil
}

// sortProperties parts the kept headers and folders from the other properties.
func (e *encoder) sortProperties() {
	e.headers, e.folders, e.properties, e.providers = e.headers[:0], e.folders[:0], e.properties[:0], 0
	// With no MQMD, nothing could describe a header that precedes the MQRFH2.
	chained := e.o.hasMD() || !e.m.Properties.Get(headerPrefix+"1").Present()
	for i := range e.m.Properties {
		f := &e.m.Properties[i]
		if isProvider(f.Name) {
			e.providers++
		} else if e.take(f, chained) {
			continue
		}
		e.properties = append(e.properties, *f)
	}
	e.before = e.sort()
	e.scratch = e.scratch[:0]
	for _, h := range e.headers {
		e.scratch = appendException(e.scratch, h.Header)
	}
	for _, shown := range e.scratch {
		if e.properties.Get(shown.Name).Text() == shown.Value.Text() {
			e.properties = e.properties.Without(shown.Name)
		}
	}
}

// describe derives the descriptor.
func (e *encoder) describe(now time.Time) error {
	m, d := &e.m, &e.real
	if e.o.ClearMsgID {
		m.Headers = m.Headers.Without(message.MessageID)
	}
	d.fromHeaders(m)
	e.applied = applied{}
	if e.providers > 0 {
		e.derived = *d
		e.applied = d.apply(m)
	}
	if e.o.ClearMsgID {
		d.md.MsgID = [24]byte{}
	}
	if tenths, expires := expiry(m, now); expires {
		d.md.Expiry = tenths
	}
	if e.unusable != "" && isText(&m.Body) {
		if name := m.Properties.Get(message.CharacterSet); name.Present() && setCharacterSet(d, name) == unusable {
			return message.Faultf(message.ReasonTargetCCSID, "%s names no known character set", message.CharacterSet)
		}
	}
	return nil
}

// setPayload chooses the body's bytes, before conversion, and its domain.
func (e *encoder) setPayload() {
	b := &e.m.Body
	kind := b.Kind
	if e.payload = b.Data; b.Value.Present() {
		var ok bool
		e.entries, ok = appendEntries(e.entries[:0], b)
		if e.payload = e.entries; !ok {
			e.payload, kind = e.packer.Payload(message.Body{Kind: b.Kind, Value: b.Value}, message.TextBody), message.TextBody
		}
	} else if kind == message.TextBody && b.Data == nil {
		e.slots[slotBody] = message.NullValue()
	}
	e.slots[slotMsd] = message.StringValue(domains[kind])
}

// needsRFH2 applies the property control. A message that came without an MQRFH2 gets one only if it has to.
func (e *encoder) needsRFH2() bool {
	switch {
	case e.o.PropertyControl == NoProperties:
		return false
	case e.o.PropertyControl == Compatible:
		return e.hasJMSFields()
	case e.providers == 0 || !e.o.hasMD() || e.real.md.Next.Format == rfh2.FormatRFH2 || !e.m.Properties.Get(mqmdFormat).Present():
		return true
	default:
		return e.hasJMSFields() || e.m.Key != nil || len(e.folders) > 0 || e.cut || slices.ContainsFunc(e.m.Headers, e.beyondMD)
	}
}

// hasJMSFields reports whether the message has something for mcd, jms, usr or mqext that the MQMD cannot show.
func (e *encoder) hasJMSFields() bool {
	d, b := &e.real, &e.m.Body
	return len(e.properties) > e.providers || e.unusable != "" ||
		b.Kind != plainKind(d.body, nil) && (b.Kind != message.BytesBody || plainKind(d.body, b.Data) != b.Kind) ||
		e.slots[slotBody].Present() || d.arm.Present() || d.rm.Present() ||
		d.groupID.Present() && !d.groupID.Equal(idText(&d.md.GroupID)) ||
		slices.ContainsFunc(e.folders, func(f keptFolder) bool { return isJMSFolder(f.name) }) ||
		slices.ContainsFunc(e.m.Headers, func(f message.Field) bool {
			s, ok := slotOfHeader(f.Name)
			return ok && slotTable[s].typ == f.Value.Type() && s != slotTms && e.beyondMD(f)
		})
}

func (e *encoder) beyondMD(f message.Field) bool {
	return f.Name != message.Expiration && !f.Value.Equal(e.real.header(f.Name))
}

// dropRFH2 checks that the message may do without an MQRFH2.
func (e *encoder) dropRFH2() error {
	if e.unusable != "" && e.o.hasMD() {
		return message.Faultf(rfh2.ReasonMD, "property %s has a value that its MQMD field cannot take", e.unusable)
	}
	if names := e.properties.Get(requiredName).Str(); names != "" {
		return message.Faultf(reasonUnsupported, "property %.80q is marked as required, but property_control is %s", names, e.o.PropertyControl)
	}
	for _, f := range e.folders {
		if f.required {
			return message.Faultf(reasonUnsupported, "folder %.40q holds a required property, but property_control is %s", f.name, e.o.PropertyControl)
		}
	}
	// What JMS_IBM_MQMD_* says of the first header holds for the body when there is none.
	if d := &e.real; len(e.headers) == 0 && !rfh2.IsHeader(d.md.Next.Format) {
		if d.md.Next.CCSID > 0 && !e.properties.Get(message.CharacterSet).Present() {
			d.body.CCSID = d.md.Next.CCSID
		}
		if !e.properties.Get(ibmEncoding).Present() {
			d.body.Encoding = cmp.Or(d.md.Next.Encoding, d.body.Encoding)
		}
		d.keepLabel(&e.m.Body)
	}
	return nil
}

// appendHeaders writes the MQMD and the chain.
func (e *encoder) appendHeaders(dst []byte) (out []byte, err error) {
	own := e.rfh2Form()
	// formAt returns the form of what stands where kept header i would.
	formAt := func(i int, afterRFH2 bool) rfh2.Form {
		switch {
		case i == e.before && !e.bare && !afterRFH2:
			return own
		case i < len(e.headers):
			return e.headers[i].Form
		default:
			return e.real.body
		}
	}
	if e.real.md.Next = formAt(0, false); e.o.hasMD() {
		dst, err = e.real.md.Append(dst, e.o.headerForm())
	}
	for i := 0; i <= len(e.headers) && err == nil; i++ {
		if i == e.before && !e.bare {
			dst, err = e.appendRFH2(dst, own, formAt(i, true))
		}
		if i == len(e.headers) || err != nil {
			break
		}
		h, next := e.headers[i], formAt(i+1, false)
		textFollows := next.Format == rfh2.FormatString || isText(&e.m.Body) && !rfh2.IsHeader(next.Format)
		if !h.Labels() && textFollows && next.CCSID != h.Form.CCSID {
			return nil, message.Faultf(message.ReasonNotConverted, "the %s header is in CCSID %d, and cannot describe text in CCSID %d",
				h.Form.Format, h.Form.CCSID, next.CCSID)
		}
		dst, err = h.Append(dst, next)
	}
	return dst, err
}

// rfh2Form returns the form in which the MQRFH2 is written.
func (e *encoder) rfh2Form() rfh2.Form {
	form, asked := e.o.headerForm(), e.real.md.Next
	if e.before > 0 {
		if previous := e.headers[e.before-1]; !previous.Labels() {
			form.Encoding, form.CCSID = previous.Form.Encoding, previous.Form.CCSID
		}
	} else if e.o.hasMD() {
		if asked.CCSID != 0 && HeaderCCSID(asked.CCSID).valid() && printable(e.real.body.Format) {
			form.CCSID = asked.CCSID
		}
		form.Encoding = cmp.Or(asked.Encoding, form.Encoding)
	}
	return form
}
