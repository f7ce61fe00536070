package mq

import (
	"time"

	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

func (o *Options) keepsAll() bool {
	return o.PropertyControl != NoProperties && o.PropertyControl != Compatible
}

// canResend reports whether m is still as it arrived, in this envelope, and no setting asks for another MQMD.
func (o *Options) canResend(m *message.Message) bool {
	return m.Original.Format == o.format() && !o.ClearMsgID && o.HeaderCCSID == 0 && o.HeaderByteOrder == ""
}

// resend appends the bytes that arrived. Only a message that has waited a second or more has its Expiry lowered.
func resend(dst []byte, m *message.Message, now time.Time) []byte {
	const second = 10
	out := append(dst, m.Original.Data...)
	if left, expires := expiry(m, now); expires && left > 0 && m.Original.Format == string(MQ) {
		if md, own, _, err := rfh2.ParseMD(m.Original.Data); err == nil && md.Expiry-second >= left {
			rfh2.SetExpiry(out[len(dst):], own, left)
		}
	}
	return out
}

// hasRFH2 reports whether a message that Decode has read has an MQRFH2.
func hasRFH2(original message.Original) bool {
	form, _ := rfh2.Detect(original.Data)
	at := 0
	if original.Format == string(MQ) {
		var md rfh2.MD
		md, _, at, _ = rfh2.ParseMD(original.Data)
		form = md.Next
	}
	for form.Format != rfh2.FormatRFH2 {
		h, err := rfh2.ParseHeader(original.Data, at, form)
		if err != nil {
			return false
		}
		form, at = h.Next, h.End()
	}
	return true
}
