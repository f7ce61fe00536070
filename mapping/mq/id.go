package mq

import (
	"bytes"

	"github.com/crossmq/crossmq/message"
)

// This file serves those who reuse the headers of one message for the next, whose id is its own.
// Each form and head starts with an MQMD.

const idStart, idEnd = 48, 72

// HasHead reports whether form starts with head, apart from the MsgId.
func HasHead(form, head []byte) bool {
	return len(head) >= idEnd && len(form) >= len(head) &&
		bytes.Equal(form[idEnd:len(head)], head[idEnd:]) && bytes.Equal(form[:idStart], head[:idStart])
}

// ID returns the MsgId as a JMSMessageID, which is absent if that is zeros.
func ID(form []byte) (v message.Value) {
	if id := MsgID(form); *id != [24]byte{} {
		return idText(id)
	}
	return v
}

// PlainID returns a JMSMessageID as a MsgId, and whether Append writes it there and nowhere else.
func PlainID(v message.Value) (id [24]byte, plain bool) {
	id = binaryID(v)
	return id, showsID(&id, v)
}

// MsgID returns the place of the MsgId in form.
func MsgID(form []byte) *[24]byte { return (*[24]byte)(form[idStart:]) }
