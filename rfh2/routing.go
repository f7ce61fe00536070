package rfh2

var (
	dlhLayout = layout{"MQDLH", "DLH", 172, 108, ReasonDLH}
	xqhLayout = layout{"MQXQH", "XQH", 104 + MD1Length, 104 + 24, ReasonXQH}
)

// DLH is an MQDLH, which says why a message is on a dead-letter queue. Its Put fields say who put it there.
type DLH struct {
	Reason       int32
	DestQName    string
	DestQMgrName string
	Next         Form
	PutApplType  int32
	PutApplName  string
	PutDate      string
	PutTime      string
}

// DLH returns the header's fields, if it is an MQDLH.
func (h Header) DLH() (d DLH, ok bool) {
	c, ok := h.fields(FormatDLH, 4)
	if ok {
		d.move(&c)
	}
	return d, ok
}

// Append writes the header in the form own.
func (d *DLH) Append(dst []byte, own Form) ([]byte, error) {
	c := writer(&dlhLayout, dst, dlhLayout.length, own)
	d.move(&c)
	return c.data, c.err
}

func (d *DLH) move(c *coder) {
	c.value(1) // Version
	c.long(&d.Reason)
	c.text("DestQName", &d.DestQName, 48)
	c.text("DestQMgrName", &d.DestQMgrName, 48)
	c.form(&d.Next)
	c.long(&d.PutApplType)
	c.text("PutApplName", &d.PutApplName, 28)
	c.text("PutDate", &d.PutDate, 8)
	c.text("PutTime", &d.PutTime, 8)
}

// XQH is an MQXQH, which precedes a message on a transmission queue.
type XQH struct {
	RemoteQName    string
	RemoteQMgrName string
	// MD is the message's own descriptor. It is of version 1: an MQMDE behind the header is a header of its own.
	MD MD
}

// XQH returns the header's fields, if it is an MQXQH.
func (h Header) XQH() (x XQH, ok bool) {
	c, ok := h.fields(FormatXQH, 4)
	if ok {
		x.MD = NewMD()
		x.move(&c)
	}
	return x, ok
}

// Append writes the header in the form own.
func (x XQH) Append(dst []byte, own Form) ([]byte, error) {
	c := writer(&xqhLayout, dst, xqhLayout.length, own)
	x.MD.Version = 1
	x.move(&c)
	return c.data, c.err
}

func (x *XQH) move(c *coder) {
	c.value(1) // Version
	c.text("RemoteQName", &x.RemoteQName, 48)
	c.text("RemoteQMgrName", &x.RemoteQMgrName, 48)
	id := mdLayout.id
	c.text("MsgDesc", &id, 4)
	x.MD.move(c)
}
