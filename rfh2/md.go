package rfh2

import "github.com/crossmq/crossmq/codec"

// The lengths of the two versions of the MQMD, and of the MQMDE.
const (
	MD1Length = 324
	MD2Length = 364
	mdeLength = 72
)

var (
	mdLayout  = layout{"MQMD", "MD", MD1Length, 24, ReasonMD}
	mdeLayout = layout{"MQMDE", "MDE", mdeLength, commonNextAt, ReasonMDE}
)

// MD is an MQMD, the message descriptor. Its text fields have no padding.
type MD struct {
	Version          int32
	Report           int32
	MsgType          int32
	Expiry           int32 // the life that is left in tenths of a second, or Unlimited
	Feedback         int32
	Next             Form
	Priority         int32
	Persistence      int32
	MsgID            [24]byte
	CorrelID         [24]byte
	BackoutCount     int32
	ReplyToQ         string
	ReplyToQMgr      string
	UserIdentifier   string
	AccountingToken  [32]byte
	ApplIdentityData string
	PutApplType      int32
	PutApplName      string
	PutDate          string // YYYYMMDD, UTC
	PutTime          string // HHMMSS and hundredths
	ApplOriginData   string
	Extension
}

// Extension holds the fields that version 2 added. Beside a version 1 descriptor they travel in an MQMDE.
type Extension struct {
	GroupID        [24]byte
	MsgSeqNumber   int32
	Offset         int32
	MsgFlags       int32
	OriginalLength int32
}

// Values of the descriptor's fields.
const (
	Unlimited = -1 // Expiry

	Request  = 1 // MsgType
	Datagram = 8

	InGroup     = 8 // MsgFlags
	LastInGroup = 16
)

// NewMD returns a version 2 descriptor with IBM's initial values.
func NewMD() MD {
	return MD{
		Version: 2, MsgType: Datagram, Expiry: Unlimited, Next: Form{Encoding: BigEndian}, Priority: -1, Persistence: 2,
		Extension: Extension{MsgSeqNumber: 1, OriginalLength: -1},
	}
}

// ParseMD reads the descriptor at the start of data, with the MQMDE that may follow one of version 1. It also returns
// the form that the descriptor itself was found to have, and the offset of what md.Next describes.
func ParseMD(data []byte) (md MD, own Form, end int, err error) { return ParseMDIn(data, 0) }

// ParseMDIn is ParseMD for a descriptor that is known to be in that CCSID, unless its bytes are of the other family.
func ParseMDIn(data []byte, ccsid int32) (md MD, own Form, end int, err error) {
	c := reader(&mdLayout, data, 0, ccsid)
	if c.err != nil {
		return md, own, 0, c.err
	}
	if c.ebcdic != 0 && c.ebcdic != int(ccsid) {
		// A descriptor does not name its own page. That of the data is the best guess.
		c.at = mdLayout.nextAt + 4
		c = reader(&mdLayout, data, 0, int32(c.value(0)))
	}
	md = NewMD()
	if md.move(&c); md.Version != 1 && md.Version != 2 {
		c.fail("Version", 4, "is %d, not 1 or 2", md.Version)
	} else if md.Version == 2 && len(data) < MD2Length {
		c.fail("", 0, "needs %d bytes, but %d are left", MD2Length, len(data))
	}
	if own = c.own(); ccsid != 0 && c.ebcdic == 0 && !codec.IsEBCDIC(int(ccsid)) {
		own.CCSID = ccsid
	}
	switch {
	case c.err != nil:
		return md, own, 0, c.err
	case md.Version == 2:
		md.Extension.move(&c)
	case md.Next.Format == FormatMDE:
		h, err := ParseHeader(data, c.at, md.Next.Within(own))
		if err != nil {
			return md, own, 0, err
		}
		c, md.Next = h.reader(data, commonLength), h.Next
		md.Extension.move(&c)
		c.at = h.End()
	}
	return md, own, c.at, nil
}

// Append writes the descriptor in the form own. One of version 1 is followed by an MQMDE if its Extension needs one.
func (md *MD) Append(dst []byte, own Form) ([]byte, error) {
	if md.Version != 1 {
		c := writer(&mdLayout, dst, MD2Length, own)
		md.move(&c)
		md.Extension.move(&c)
		return c.data, c.err
	}
	c, first, extended := writer(&mdLayout, dst, MD1Length, own), *md, md.Extension != NewMD().Extension
	if extended {
		first.Next = Form{own.Encoding, own.CCSID, FormatMDE}
	}
	if first.move(&c); extended && c.err == nil {
		c = commonWriter(&mdeLayout, c.data, 2, mdeLength, own, md.Next)
		md.Extension.move(&c)
	}
	return c.data, c.err
}

// SetExpiry changes the Expiry of the descriptor at the start of data, which has the form own.
func SetExpiry(data []byte, own Form, expiry int32) {
	const at = 16
	c := coder{data: data, at: at, writing: true, little: codec.LittleEndian(int(own.Encoding))}
	c.long(&expiry)
}

// move moves the fields of version 1 that follow the StrucId.
func (md *MD) move(c *coder) {
	c.long(&md.Version)
	c.long(&md.Report)
	c.long(&md.MsgType)
	c.long(&md.Expiry)
	c.long(&md.Feedback)
	c.form(&md.Next)
	c.long(&md.Priority)
	c.long(&md.Persistence)
	c.bytes(md.MsgID[:])
	c.bytes(md.CorrelID[:])
	c.long(&md.BackoutCount)
	c.text("ReplyToQ", &md.ReplyToQ, 48)
	c.text("ReplyToQMgr", &md.ReplyToQMgr, 48)
	c.text("UserIdentifier", &md.UserIdentifier, 12)
	c.bytes(md.AccountingToken[:])
	c.opaqueText("ApplIdentityData", &md.ApplIdentityData, 32)
	c.long(&md.PutApplType)
	c.text("PutApplName", &md.PutApplName, 28)
	c.text("PutDate", &md.PutDate, 8)
	c.text("PutTime", &md.PutTime, 8)
	c.opaqueText("ApplOriginData", &md.ApplOriginData, 4)
}

func (e *Extension) move(c *coder) {
	c.bytes(e.GroupID[:])
	c.long(&e.MsgSeqNumber)
	c.long(&e.Offset)
	c.long(&e.MsgFlags)
	c.long(&e.OriginalLength)
}
