package mq

import (
	"slices"

	"github.com/crossmq/crossmq/mapping/carry"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

// The folders that this package takes apart. Any other is kept whole.
const (
	mcdFolder   = "mcd"
	jmsFolder   = "jms"
	mqextFolder = "mqext"
	usrFolder   = "usr"
	cmqFolder   = carry.HintName
)

// jmsFolders is in the order in which they are written.
var jmsFolders = [...]string{mcdFolder, jmsFolder, mqextFolder, usrFolder}

func isJMSFolder(name string) bool { return slices.Contains(jmsFolders[:], name) }

// The notes that this package adds to a hint.
const (
	// absentNote lists header fields that the message lacks, though its MQMD shows one.
	absentNote = "absent"
	// listedNote says that the cmq folder starts with all the provider properties of the message, and gives their
	// places among its properties.
	listedNote = "listed"

	noteSeparator = "+"
	noneListed    = "none"
)

// slot is an element of mcd, jms or mqext.
type slot uint8

// The slots, in the order in which they are written.
const (
	slotMsd slot = iota
	slotSet
	slotType
	slotFmt
	slotBody
	slotDst
	slotRto
	slotTms
	slotExp
	slotCid
	slotDlv
	slotPri
	slotGid
	slotSeq
	slotArm
	slotWrm
	slotDlt
	slotCount
)

var slotTable = [slotCount]struct {
	folder, name string
	typ          message.Type
	header       string // the header field that it holds, if any
}{
	slotMsd:  {mcdFolder, "Msd", message.String, ""},
	slotSet:  {mcdFolder, "Set", message.String, ""},
	slotType: {mcdFolder, "Type", message.String, message.JMSType},
	slotFmt:  {mcdFolder, "Fmt", message.String, ""},
	slotBody: {mcdFolder, "msgbody", message.String, ""},
	slotDst:  {jmsFolder, "Dst", message.String, message.Destination},
	slotRto:  {jmsFolder, "Rto", message.String, message.ReplyTo},
	slotTms:  {jmsFolder, "Tms", message.Long, message.SentTime},
	slotExp:  {jmsFolder, "Exp", message.Long, message.Expiration},
	slotCid:  {jmsFolder, "Cid", message.String, message.CorrelationID},
	slotDlv:  {jmsFolder, "Dlv", message.Long, message.DeliveryMode},
	slotPri:  {jmsFolder, "Pri", message.Long, message.Priority},
	slotGid:  {jmsFolder, "Gid", message.String, ""},
	slotSeq:  {jmsFolder, "Seq", message.Int, ""},
	slotArm:  {mqextFolder, "Arm", message.String, ""},
	slotWrm:  {mqextFolder, "Wrm", message.String, ""},
	slotDlt:  {mqextFolder, "Dlt", message.Long, message.DeliveryTime},
}

// slots holds the value of each slot, absent for most.
type slots [slotCount]message.Value

// slotOf returns the slot of an element of that folder.
func slotOf(folder string, e *rfh2.Element) (s slot, ok bool) {
	for s := range slotCount {
		if slotTable[s].name == e.Name && slotTable[s].folder == folder {
			return s, !e.Group
		}
	}
	return 0, false
}

// slotOfHeader returns the slot of a header field.
func slotOfHeader(name string) (s slot, ok bool) {
	for s := range slotCount {
		if slotTable[s].header == name {
			return s, true
		}
	}
	return 0, false
}

// isProperty reports whether an element of usr or cmq is a value of a known type.
func isProperty(e *rfh2.Element) bool { return !e.Group && typeOf(e.Type) != message.Absent }

// write adds the slots of one folder.
func (ss *slots) write(w *rfh2.Writer, folder string) {
	for s := range slotCount {
		if ss[s].Present() && slotTable[s].folder == folder {
			e := rfh2.Element{Name: slotTable[s].name}
			if setValue(&e, ss[s]); folder == jmsFolder {
				e.Type = "" // IBM's client writes none there
			}
			w.Element(&e)
		}
	}
}

func (ss *slots) content() content {
	return content{ss[slotMsd].Str(), ss[slotSet].Str(), ss[slotType].Str(), ss[slotFmt].Str()}
}

func (ss *slots) setContent(c content) {
	for s, text := range [...]string{slotMsd: c.domain, slotSet: c.set, slotType: c.typ, slotFmt: c.format} {
		if ss[s] = (message.Value{}); text != "" {
			ss[s] = message.StringValue(text)
		}
	}
}
