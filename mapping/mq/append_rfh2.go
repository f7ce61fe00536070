package mq

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/mapping/carry"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

func (e *encoder) appendRFH2(dst []byte, own, next rfh2.Form) ([]byte, error) {
	fields, err := e.pack()
	if err != nil {
		return nil, err
	}
	var hint message.Fields
	if last := len(fields) - 1; last >= 0 && fields[last].Name == carry.HintName {
		fields, hint = fields[:last], fields[last:]
	}
	var w rfh2.Writer
	w.Begin(dst, own, next, codec.UTF8)
	for _, name := range jmsFolders {
		if w.Open(name); name == usrFolder {
			writeFields(&w, fields[e.inCMQ:], e.properties.Get(requiredName).Str())
		} else {
			e.slots.write(&w, name)
		}
		for _, f := range e.folders {
			if f.name == name {
				w.Markup(f.text)
			}
		}
		w.Close()
	}
	for _, f := range e.folders {
		if !isJMSFolder(f.name) {
			w.Folder(f.text)
		}
	}
	w.Open(cmqFolder)
	writeFields(&w, fields[:e.inCMQ], "")
	writeFields(&w, hint, "")
	w.Close()
	return w.End()
}

func writeFields(w *rfh2.Writer, fields message.Fields, required string) {
	var marked []string
	if required != "" {
		marked = slices.Sorted(strings.FieldsSeq(required))
	}
	for i := range fields {
		element := rfh2.Element{Name: fields[i].Name}
		_, element.Required = slices.BinarySearch(marked, element.Name)
		setValue(&element, fields[i].Value)
		w.Element(&element)
	}
}

// pack fills the slots, and returns the fields of the cmq folder, then those of usr, then the hint if there is one.
func (e *encoder) pack() (message.Fields, error) {
	m, d, p := &e.m, &e.real, &e.packer
	e.inCMQ = 0
	if absent := e.noteAbsent(); absent && e.providers > 0 || !e.reflects() {
		e.listProviders()
	}
	e.slots[slotGid], e.slots[slotSeq], e.slots[slotArm], e.slots[slotWrm] = d.groupID, d.groupSeq, d.arm, d.rm
	for _, f := range m.Headers {
		if f.Name != message.ContentType && !e.place(f) {
			p.Header(f)
			e.inCMQ++
		}
	}
	for i := range e.properties {
		if f := &e.properties[i]; e.providers == 0 || !isProvider(f.Name) {
			p.Property(*f)
		}
	}
	if v := m.Headers.Get(message.ContentType); v.Present() {
		p.Header(message.Field{Name: message.ContentType, Value: v})
	}
	p.Key(m.Key)
	e.noteLabel()
	return p.Fields()
}

// place puts a header field in its slot, and reports whether a reader gets it from there or from the MQMD.
func (e *encoder) place(f message.Field) bool {
	md, hasMD := &e.real.md, e.o.hasMD()
	n, _ := f.Value.Int()
	s, hasSlot := slotOfHeader(f.Name)
	switch {
	case f.Name == message.MessageID:
		return hasMD && showsID(&md.MsgID, f.Value)
	case !hasSlot, s == slotExp && n == 0, slotTable[s].typ == message.String && !holdsString(f.Value):
		return false
	case s == slotPri && hasMD && int64(md.Priority) != min(n, highestPriority):
		return false
	case s == slotPri && hasMD && n == defaultPriority, s == slotCid && hasMD && showsID(&md.CorrelID, f.Value):
		return true
	case s == slotType:
		c, ok := parseContent(f.Value.Str())
		if ok && !e.m.Body.Value.Present() && !e.slots[slotBody].Present() && c.kind(e.real.body, e.payload) == e.m.Body.Kind {
			e.slots.setContent(c)
			return true
		}
	}
	e.slots[s] = f.Value
	return true
}

// noteAbsent notes the header fields that a reader of the MQMD would make up.
func (e *encoder) noteAbsent() bool {
	var room [100]byte
	names := room[:0]
	for _, name := range mdHeaders {
		if e.o.hasMD() && !e.m.Headers.Get(name).Present() && e.real.header(name).Present() {
			names = append(append(names, noteSeparator...), name...)
		}
	}
	if len(names) > 0 {
		e.packer.Note(absentNote, message.View(names[len(noteSeparator):]))
	}
	return len(names) > 0
}

// reflects reports whether Decode arrives at the message's provider properties by itself, first and in their order.
func (e *encoder) reflects() bool {
	if e.providers == 0 {
		// Text is meant to gain the properties that label it.
		return isText(&e.m.Body) || e.real.body.CCSID == codec.UTF8 && e.real.body.Encoding == rfh2.BigEndian
	}
	e.usual, e.hasMD, e.text = e.o.headerForm(), e.o.hasMD(), isText(&e.m.Body)
	e.derived.body.CCSID, e.derived.body.Encoding = e.real.body.CCSID, e.real.body.Encoding
	md := e.real.md
	if !e.hasMD {
		e.real.md = e.derived.md
	}
	e.scratch = e.reflect(e.scratch[:0], nil)
	e.real.md = md
	return e.scratch.Equal(e.properties[:e.providers])
}

func (e *encoder) listProviders() {
	var places []string
	for i, f := range e.properties {
		if isProvider(f.Name) {
			e.packer.Property(f)
			places = append(places, strconv.Itoa(i))
		}
	}
	e.inCMQ = len(places)
	e.packer.Note(listedNote, cmp.Or(strings.Join(places, noteSeparator), noneListed))
}

// noteLabel notes a CCSID or an encoding that Decode would give as zero.
func (e *encoder) noteLabel() {
	b := &e.m.Body
	if b.CCSID == 0 && b.Encoding == 0 {
		return
	}
	read, noted := *b, message.Body{}
	label(&read, e.real.body)
	if read.CCSID == 0 && b.Kind != message.TextBody {
		noted.CCSID = b.CCSID
	}
	if read.Encoding == 0 && (b.Kind != message.TextBody || b.Encoding == rfh2.BigEndian) {
		noted.Encoding = b.Encoding
	}
	e.packer.Charset(noted)
}
