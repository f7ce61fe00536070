package mq

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/mapping/carry"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

// Decode reads a message in the MQ form. now turns the life that it has left into an expiry time. The message shares
// data, which must not change afterwards. Every error is a *message.Fault.
func Decode(data []byte, o Options, now time.Time) (message.Message, error) {
	d := decoders.Get().(*decoder)
	defer decoders.Put(d)
	d.m = message.Message{Headers: d.m.Headers[:0], Properties: d.m.Properties[:0]}
	if err := d.decode(data, &o, now); err != nil {
		return message.Message{}, fault(err)
	}
	m := d.m
	headers, properties := len(m.Headers), len(d.front)+len(m.Properties)
	if properties > message.MaxFields {
		return message.Message{}, tooManyProperties()
	}
	all := append(append(append(make(message.Fields, 0, headers+properties), m.Headers...), d.front...), m.Properties...)
	m.Headers, m.Properties = all[:headers:headers], all[headers:]
	m.Original = message.Original{Format: o.format(), Data: data}
	return m, nil
}

var decoders = sync.Pool{New: func() any { return new(decoder) }}

// decoder holds one message's parts on their way in, and reuses its memory for the next.
type decoder struct {
	m message.Message
	reflection
	// front holds the properties that precede m's: kept headers, kept folders, then provider properties.
	front    message.Fields
	folders  []rfh2.Folder
	slots    slots
	usr, cmq message.Fields
	required []string
	topic    string // from the mqps folder
}

func tooManyProperties() error {
	return message.Faultf(rfh2.ReasonRFH, "the message has more than %d properties", message.MaxFields)
}

func (d *decoder) decode(data []byte, o *Options, now time.Time) error {
	d.front, d.folders, d.usr, d.cmq, d.required = d.front[:0], d.folders[:0], d.usr[:0], d.cmq[:0], d.required[:0]
	d.slots, d.topic = slots{}, ""
	d.usual, d.hasMD, d.all = o.headerForm(), o.hasMD(), o.MQMDProperties
	form, at, err := d.readMD(data, o.HeaderCCSID)
	if err == nil {
		form, at, err = d.readChain(data, at, form)
	}
	if err == nil {
		err = d.readFolders()
	}
	if err != nil {
		return err
	}
	m := &d.m
	d.cmq = append(d.cmq, d.usr...)
	notes := carrier.Unpack(m, d.cmq)
	d.real.body = withDefaults(form)
	if m.Body, err = d.readBody(data, at, notes, o.Newline); err != nil {
		return err
	}
	d.readHeaders(now)
	d.readProviders(notes)
	if len(d.required) > 0 && !m.Properties.Get(requiredName).Present() {
		m.Properties = append(m.Properties, message.Field{Name: requiredName, Value: message.StringValue(strings.Join(d.required, " "))})
	}
	// What a folder says of a dead letter is newer than its MQDLH.
	d.front = slices.DeleteFunc(d.front, func(f message.Field) bool {
		return strings.HasPrefix(f.Name, message.ExceptionPrefix) && m.Properties.Get(f.Name).Present()
	})
	return nil
}

// readMD returns the form and the offset of what follows the MQMD, or the start of an envelope that has none.
func (d *decoder) readMD(data []byte, ccsid HeaderCCSID) (next rfh2.Form, at int, err error) {
	if !d.hasMD {
		if next, found := rfh2.Detect(data); found {
			return next, 0, nil
		}
		return rfh2.Form{CCSID: codec.UTF8}, 0, nil
	}
	md := &d.real.md
	var own rfh2.Form
	if *md, own, at, err = rfh2.ParseMDIn(data, int32(ccsid)); err != nil {
		return next, 0, err
	}
	if !validExpiry(md.Expiry) {
		return next, 0, message.Faultf(reasonExpiry, "MQMD Expiry at offset 16: is %d, neither above 0 nor -1", md.Expiry)
	}
	md.Next = md.Next.Within(own)
	return md.Next, at, nil
}

// readChain gathers the folders of every MQRFH2, keeps the other headers, and returns the body's form and offset.
func (d *decoder) readChain(data []byte, at int, form rfh2.Form) (rfh2.Form, int, error) {
	var others []rfh2.Header
	before := -1 // how many of the others precede the first MQRFH2
	for count := 0; rfh2.IsHeader(form.Format); count++ {
		if count == MaxHeaders {
			return form, at, message.Faultf(message.ReasonHeader, "the header at offset %d is past the limit of %d", at, MaxHeaders)
		}
		h, err := rfh2.ParseHeader(data, at, form)
		if err == nil {
			d.folders, err = h.Folders(d.folders)
		}
		if err != nil {
			return form, at, err
		}
		if form.Format != rfh2.FormatRFH2 {
			others = append(others, h)
		} else if before < 0 {
			before = len(others)
		}
		form, at = h.Next, h.End()
	}
	if d.bare = before < 0; d.bare {
		// Leave a place for one, after the headers that a queue manager expects first.
		for before = 0; before < len(others) && leads(others[before].Form.Format); {
			before++
		}
	}
	for i, h := range others {
		text, err := headerText(h)
		if err != nil {
			return form, at, err
		}
		if i >= before {
			i++
		}
		d.front = appendException(append(d.front, numbered(headerPrefix, i+1, text)), h)
	}
	return form, at, nil
}

func leads(format string) bool {
	return format == rfh2.FormatXQH || format == rfh2.FormatDLH || format == rfh2.FormatMDE
}

// readFolders takes the JMS folders apart. It keeps what is left of them, and then the other folders, as properties.
func (d *decoder) readFolders() error {
	var left [len(jmsFolders)][]byte
	var others []string
	for _, folder := range d.folders {
		r := folder.Read()
		known := slices.Index(jmsFolders[:], r.Name())
		if known < 0 && r.Name() != cmqFolder {
			if r.Name() == "" {
				return r.Err()
			}
			d.readTopic(&r)
			others = append(others, folder.Text)
			continue
		}
		var e rfh2.Element
		for r.Next(&e) {
			taken, err := d.readElement(r.Name(), &e)
			if err != nil {
				return err
			}
			if !taken && known >= 0 {
				left[known] = append(left[known], e.Markup...)
			}
		}
		if r.Err() != nil {
			return r.Err()
		}
	}
	for i, name := range slices.Backward(jmsFolders[:]) {
		if len(left[i]) > 0 {
			others = slices.Insert(others, 0, "<"+name+">"+string(left[i])+"</"+name+">")
		}
	}
	for i, text := range others {
		d.front = append(d.front, numbered(folderPrefix, i+1, text))
	}
	return nil
}

// readTopic finds the topic that a queue manager gave a publication.
func (d *decoder) readTopic(r *rfh2.Reader) {
	var e rfh2.Element
	for r.Name() == "mqps" && r.Next(&e) {
		if e.Name == "Top" {
			d.topic = cmp.Or(d.topic, e.Value)
		}
	}
}

func (d *decoder) readElement(folder string, e *rfh2.Element) (taken bool, err error) {
	if folder != usrFolder && folder != cmqFolder {
		s, ok := slotOf(folder, e)
		if ok && !d.slots[s].Present() {
			d.slots[s], err = valueOf(e, slotTable[s].typ)
		}
		return ok, err
	}
	if !isProperty(e) {
		return false, nil
	}
	list := &d.usr
	if folder == cmqFolder {
		list = &d.cmq
	}
	if len(*list) > 2*message.MaxFields { // leaves room for fields that turn out not to be properties
		return false, tooManyProperties()
	}
	if e.Required {
		d.required = append(d.required, e.Name)
	}
	v, err := valueOf(e, typeOf(e.Type))
	*list = append(*list, message.Field{Name: e.Name, Value: v})
	return true, err
}

func (d *decoder) readBody(data []byte, at int, notes carry.Notes, newline codec.Newline) (b message.Body, err error) {
	form := d.real.body
	b.Data = data[at:len(data):len(data)]
	switch b.Kind = d.slots.content().kind(form, b.Data); {
	case b.Kind == message.MapBody || b.Kind == message.StreamBody:
		if b.Data, err = toUTF8(b.Data, form, newline); err == nil {
			b, err = parseEntries(b.Kind, b.Data, at)
		}
	case b.Kind == message.NoBody, b.Kind == message.TextBody && len(b.Data) == 0 && d.slots[slotBody].Type() == message.Null:
		b.Data = nil
	case b.Kind == message.TextBody && notes.Get(carry.BodyNote) != "":
		// It is a value in the JSON form, unless the note is stale.
		if text, err := toUTF8(b.Data, form, newline); err == nil {
			if noted := notes.Body(text, message.TextBody); noted.Value.Present() {
				b = noted
			}
		}
	}
	label(&b, form)
	var noted message.Body
	notes.Charset(&noted)
	if b.Kind != message.TextBody {
		b.CCSID = cmp.Or(b.CCSID, noted.CCSID)
	}
	if b.Kind != message.TextBody || noted.Encoding == rfh2.BigEndian {
		b.Encoding = cmp.Or(b.Encoding, noted.Encoding)
	}
	return b, err
}

// addHeader sets a header field, unless the message has it or it is no valid one.
func (d *decoder) addHeader(name string, v message.Value) {
	if v.Present() && message.ValidHeader(name, v) && !d.m.Headers.Get(name).Present() {
		d.m.Headers = append(d.m.Headers, message.Field{Name: name, Value: v})
	}
}

// readHeaders sets the header fields that the folders hold, and the expiry.
func (d *decoder) readHeaders(now time.Time) {
	ss, md := &d.slots, &d.real.md
	if uri := ss.content().uri(); uri != "" {
		ss[slotType] = message.StringValue(uri)
	}
	if n, _ := ss[slotPri].Int(); d.hasMD && md.Priority >= 0 && int64(md.Priority) != min(n, highestPriority) {
		ss[slotPri] = message.Value{}
	}
	if n, _ := ss[slotExp].Int(); n == 0 {
		if ss[slotExp] = (message.Value{}); d.hasMD && md.Expiry > 0 {
			ss[slotExp] = message.LongValue(now.UnixMilli() + int64(md.Expiry)*100)
		}
	}
	if !ss[slotDst].Present() && d.topic != "" {
		ss[slotDst] = message.StringValue(message.Place{Kind: message.Topic, Name: d.topic}.String())
	}
	for s := range slotCount {
		if ss[s].Type() == message.Null {
			ss[s] = message.Value{}
		}
		d.addHeader(slotTable[s].header, ss[s])
	}
}

// readProviders sets the header fields that only the MQMD holds, and adds the provider properties.
func (d *decoder) readProviders(notes carry.Notes) {
	absent, listed := notes.Get(absentNote), notes.Get(listedNote)
	if listed != "" {
		d.placeListed(listed)
	}
	d.derive(absent)
	fresh := d.same()
	if absent != "" && !fresh {
		d.derive("") // a queue manager has had the message since
	}
	d.complete, d.text = fresh && listed != "", isText(&d.m.Body)
	d.front = d.reflect(d.front, d.m.Properties)
}

// derive finds the descriptor that Append would write for the message as it stands.
func (d *decoder) derive(absent string) {
	m, found := &d.m, &d.real
	for _, name := range mdHeaders {
		if d.hasMD && !m.Headers.Get(name).Present() && !strings.Contains(absent, name) {
			d.addHeader(name, found.header(name))
		}
	}
	d.derived.fromHeaders(m)
	d.derived.apply(m)
	if !d.hasMD {
		found.md = d.derived.md
		found.md.Next = d.usual
	}
	found.groupID, found.groupSeq, found.arm, found.rm = d.slots[slotGid], d.slots[slotSeq], d.slots[slotArm], d.slots[slotWrm]
	found.topic = d.derived.topic
}

// placeListed moves the provider properties, which come first, to the places that a note gives.
func (d *decoder) placeListed(places string) {
	all, count := d.m.Properties, 0
	for count < len(all) && isProvider(all[count].Name) {
		count++
	}
	listed, others, merged := all[:count], all[count:], d.usr[:0]
	for place := range strings.SplitSeq(places, noteSeparator) {
		at, err := strconv.Atoi(place)
		if err != nil || len(listed) == 0 {
			break
		}
		n := min(max(at, len(merged))-len(merged), len(others))
		merged = append(append(merged, others[:n]...), listed[0])
		listed, others = listed[1:], others[n:]
	}
	d.usr = append(append(merged, listed...), others...)
	copy(all, d.usr)
}
