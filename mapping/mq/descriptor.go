package mq

import (
	"cmp"
	"encoding/hex"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

// descriptor is everything in the MQ form that provider properties stand for.
type descriptor struct {
	md   rfh2.MD
	body rfh2.Form
	// These four are in folders, and may be absent.
	groupID, groupSeq, arm, rm message.Value
	// topic says that the destination is one. Groups do not reach the MQMD of a publication.
	topic bool
}

const (
	defaultPriority = 4
	highestPriority = 9
	longestExpiry   = 999999999
	queueNameLength = 48
)

// mdHeaders lists the header fields, other than the expiry, that the MQMD has a place for.
var mdHeaders = [...]string{
	message.MessageID, message.CorrelationID, message.ReplyTo, message.DeliveryMode, message.Priority, message.SentTime,
}

// fromHeaders makes d what the header fields and the body call for. It leaves the expiry unlimited.
func (d *descriptor) fromHeaders(m *message.Message) {
	*d = descriptor{md: rfh2.NewMD(), body: bodyForm(&m.Body)}
	md := &d.md
	md.Next, md.Priority, md.Persistence = rfh2.Form{}, defaultPriority, 1
	for i := range m.Headers {
		v := m.Headers[i].Value
		n, _ := v.Int()
		switch m.Headers[i].Name {
		case message.MessageID:
			md.MsgID = binaryID(v)
		case message.CorrelationID:
			md.CorrelID = binaryID(v)
		case message.Destination:
			d.topic = message.ParsePlace(v.Str()).IsTopic()
		case message.ReplyTo:
			if md.ReplyToQMgr, md.ReplyToQ = replyQueue(v.Str()); md.ReplyToQ != "" {
				md.MsgType = rfh2.Request
			}
		case message.DeliveryMode:
			md.Persistence = int32(n - 1)
		case message.Priority:
			md.Priority = int32(min(n, highestPriority))
		case message.SentTime:
			md.PutDate, md.PutTime = putStamp(n)
		}
	}
}

// applied says how well a message's provider properties fitted their fields.
type applied struct {
	cut      bool   // one was too long, or was given twice
	unusable string // the name of one whose value is of no use to its field
}

// apply sets the fields that m's provider properties stand for.
func (d *descriptor) apply(m *message.Message) (a applied) {
	type given struct{ provider, property int }
	var room [16]given
	list, seen := room[:0], uint64(0)
	for i := range m.Properties {
		if p, ok := providerIndex(m.Properties[i].Name); ok && seen&(1<<p) == 0 {
			list, seen = append(list, given{p, i}), seen|1<<p
		} else if ok {
			a.cut = true
		}
	}
	if len(list) == 0 {
		return a
	}
	slices.SortFunc(list, func(a, b given) int { return a.provider - b.provider })
	replyManager := d.md.ReplyToQMgr
	for _, g := range list {
		switch f := &m.Properties[g.property]; providers[g.provider].set(d, f.Value) {
		case cut:
			a.cut = true
		case unusable:
			a.unusable = f.Name
		}
	}
	// A queue manager fills in ReplyToQMgr even with no queue. That must not misdirect a reply address set later.
	if replyManager != "" && !m.Properties.Get(mqmdReplyToQ).Present() {
		d.md.ReplyToQMgr = replyManager
	}
	if format := d.md.Next.Format; format != "" && !rfh2.IsHeader(format) && !m.Properties.Get(ibmFormat).Present() {
		d.body.Format = format
	}
	d.keepLabel(&m.Body)
	return a
}

// keepLabel restores the label of a body that is never converted.
func (d *descriptor) keepLabel(b *message.Body) {
	if !isText(b) {
		d.body.CCSID, d.body.Encoding = cmp.Or(b.CCSID, d.body.CCSID), cmp.Or(b.Encoding, d.body.Encoding)
	}
}

// header returns one of the mdHeaders as the MQMD alone shows it, or the absent value.
func (d *descriptor) header(name string) (v message.Value) {
	md := &d.md
	switch {
	case name == message.MessageID && md.MsgID != [24]byte{}:
		return idText(&md.MsgID)
	case name == message.CorrelationID && md.CorrelID != [24]byte{}:
		return idText(&md.CorrelID)
	case name == message.ReplyTo && md.ReplyToQ != "":
		uri := message.Place{Kind: message.Queue, Manager: md.ReplyToQMgr, Name: md.ReplyToQ}.String()
		return message.StringValue(strings.ToValidUTF8(uri, "\uFFFD"))
	case name == message.DeliveryMode && (md.Persistence == 0 || md.Persistence == 1):
		return message.LongValue(int64(md.Persistence) + 1)
	case name == message.Priority && md.Priority >= 0 && md.Priority <= math.MaxUint8:
		return message.LongValue(int64(md.Priority))
	case name == message.SentTime:
		return putTime(md.PutDate, md.PutTime)
	}
	return v
}

func (d *descriptor) inGroup() bool { return d.md.MsgFlags&(rfh2.InGroup|rfh2.LastInGroup) != 0 }

// expiry returns the MQMD's Expiry for a message that has an expiry time.
func expiry(m *message.Message, now time.Time) (tenths int32, expires bool) {
	left, expires := m.Remaining(now.UnixMilli(), 100, math.MaxInt32+1)
	if left > math.MaxInt32 {
		return rfh2.Unlimited, expires
	}
	return int32(min(left, longestExpiry)), expires
}

func validExpiry(tenths int32) bool { return tenths > 0 || tenths == rfh2.Unlimited }

func bodyForm(b *message.Body) rfh2.Form {
	form := rfh2.Form{Encoding: rfh2.BigEndian, CCSID: codec.UTF8}
	if isText(b) {
		form.Format = rfh2.FormatString
	}
	if !b.Value.Present() {
		form.CCSID, form.Encoding = cmp.Or(b.CCSID, form.CCSID), cmp.Or(b.Encoding, form.Encoding)
	}
	return form
}

// binaryID returns an id of any type as the 24 bytes of an MQMD field, padded with zeros or cut.
func binaryID(v message.Value) (id [24]byte) {
	switch digits, prefixed := strings.CutPrefix(v.Str(), "ID:"); {
	case v.Type() == message.ULong:
		strconv.AppendUint(id[:0], v.Bits(), 10)
	case v.Type() == message.String && prefixed && decodeHex(id[:], digits):
	default:
		copy(id[:], v.Str())
	}
	return id
}

// decodeHex fills dst from the start with as much as it holds, if all of digits is hexadecimal.
func decodeHex(dst []byte, digits string) bool {
	var room [32]byte
	raw, err := hex.AppendDecode(room[:0], message.StringValue(digits).Data())
	if err == nil {
		copy(dst, raw)
	}
	return err == nil
}

func idText(id *[24]byte) message.Value {
	return message.StringValue(message.View(hex.AppendEncode(append(make([]byte, 0, 51), "ID:"...), id[:])))
}

// showsID reports whether a reader of the field gets v.
func showsID(id *[24]byte, v message.Value) bool {
	var room [51]byte
	return v.Type() == message.String && *id != [24]byte{} &&
		string(hex.AppendEncode(append(room[:0], "ID:"...), id[:])) == v.Str()
}

// replyQueue returns the names of a reply address, or none unless it is a queue that the MQMD can hold.
func replyQueue(uri string) (manager, queue string) {
	place := message.ParsePlace(uri)
	queue, _, _ = strings.Cut(place.Name, "?")
	fits := func(name string) bool { return len(name) <= queueNameLength && printable(name) }
	if place.IsTopic() || !fits(queue) || !fits(place.Manager) {
		return "", ""
	}
	return place.Manager, queue
}

// printable reports whether s is ASCII with no blank or control character.
func printable(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' })
}

// putStamp returns a time as PutDate and PutTime, which are blank if the year does not have four digits.
func putStamp(unixMilli int64) (date, clock string) {
	t := time.UnixMilli(unixMilli).UTC()
	year, month, day := t.Date()
	if year < 1000 || year > 9999 {
		return "", ""
	}
	hour, minute, second := t.Clock()
	var n int64
	for _, part := range [...]int{year, int(month), day, hour, minute, second, t.Nanosecond() / 1e7} {
		n = n*100 + int64(part)
	}
	digits := strconv.FormatInt(n, 10)
	return digits[:8], digits[8:]
}

// putTime reverses putStamp.
func putTime(date, clock string) (v message.Value) {
	if len(date) != 8 || len(clock) != 8 {
		return v
	}
	t, err := time.Parse("20060102150405.00", date+clock[:6]+"."+clock[6:])
	if err != nil {
		return v
	}
	return message.LongValue(t.UnixMilli())
}
