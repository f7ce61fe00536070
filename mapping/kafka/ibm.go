package kafka

import (
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/crossmq/crossmq/mapping/carry"
	"github.com/crossmq/crossmq/message"
)

// IBM's Kafka Connect connectors write JMS properties as text, and know the types of these by their names.

// ibmForm is how such a property is written.
type ibmForm uint8

const (
	ibmText ibmForm = iota
	ibmInt
	ibmLong
	ibmBool
	ibmID          // hexadecimal, after "ID:" or not
	ibmCorrelation // "ID:" and hexadecimal, or the application's text
	ibmBase64
)

const (
	idPrefix = "ID:"
	// literalNote says that the message has a string under one of these names, which is to stay a string.
	literalNote = "literal"
)

func formOf(name string) ibmForm {
	if !strings.HasPrefix(name, "JMS") {
		return ibmText
	}
	if field, ok := strings.CutPrefix(name, "JMS_IBM_MQMD_"); ok {
		return descriptorForm(field)
	}
	switch name {
	case message.DeliveryCount, message.GroupSeq,
		"JMS_IBM_MsgType", "JMS_IBM_Feedback", "JMS_IBM_PutApplType", "JMS_IBM_Encoding", "JMS_IBM_ExceptionReason",
		"JMS_IBM_Report_Exception", "JMS_IBM_Report_Expiration", "JMS_IBM_Report_COA", "JMS_IBM_Report_COD",
		"JMS_IBM_Report_PAN", "JMS_IBM_Report_NAN", "JMS_IBM_Report_Pass_Msg_ID", "JMS_IBM_Report_Pass_Correl_ID",
		"JMS_IBM_Report_Discard_Msg":
		return ibmInt
	case "JMS_IBM_ExceptionTimestamp", "JMSXRcvTimestamp":
		return ibmLong
	case "JMS_IBM_Last_Msg_In_Group":
		return ibmBool
	default:
		return ibmText
	}
}

func descriptorForm(field string) ibmForm {
	switch field {
	case "Report", "MsgType", "Expiry", "Feedback", "Encoding", "CodedCharSetId", "Priority", "Persistence",
		"BackoutCount", "PutApplType", "MsgSeqNumber", "Offset", "MsgFlags", "OriginalLength":
		return ibmInt
	case "MsgId":
		return ibmID
	case "CorrelId":
		return ibmCorrelation
	case "GroupId", "AccountingToken":
		return ibmBase64
	default:
		return ibmText
	}
}

// typed returns the value that a string property stands for. ok is false if it is no more than it seems.
func typed(f *message.Field) (v message.Value, ok bool) {
	form := formOf(f.Name)
	if form == ibmText || f.Value.Type() != message.String {
		return v, false
	}
	var raw []byte
	var err error
	switch text := f.Value.Str(); form {
	case ibmInt:
		v, err = message.ParseValue(message.Int, text)
	case ibmLong:
		v, err = message.ParseValue(message.Long, text)
	case ibmBool:
		v, err = message.ParseValue(message.Bool, text)
	case ibmBase64:
		raw, err = base64.StdEncoding.DecodeString(text)
		v = message.BytesValue(raw)
	default:
		digits, prefixed := strings.CutPrefix(text, idPrefix)
		raw, err = hex.DecodeString(digits)
		if form == ibmCorrelation && (!prefixed || err != nil) {
			return message.BytesValue(f.Value.Data()), true
		}
		v = message.BytesValue(raw)
	}
	return v, err == nil
}

// written reverses typed, and returns any other value as it is.
func written(f message.Field) message.Value {
	switch form, t := formOf(f.Name), f.Value.Type(); {
	case form == ibmInt && t == message.Int, form == ibmLong && t == message.Long, form == ibmBool && t == message.Bool:
		return message.StringValue(f.Value.Text())
	case (form == ibmID || form == ibmCorrelation) && t == message.Bytes:
		return message.StringValue(idPrefix + hex.EncodeToString(f.Value.Data()))
	case form == ibmBase64 && t == message.Bytes:
		return message.StringValue(base64.StdEncoding.EncodeToString(f.Value.Data()))
	default:
		return f.Value
	}
}

func packProperties(p *carry.Packer, properties message.Fields) {
	literal := slices.ContainsFunc(properties, func(f message.Field) bool {
		_, ok := typed(&f)
		return ok
	})
	if literal {
		p.Note(literalNote, "1")
	}
	for _, f := range properties {
		if !literal {
			f.Value = written(f)
		}
		p.Property(f)
	}
}

func typeIBMProperties(properties message.Fields, notes carry.Notes) {
	checked := false
	for i := range properties {
		if v, ok := typed(&properties[i]); ok {
			if !checked && notes.Get(literalNote) != "" {
				return
			}
			properties[i].Value, checked = v, true
		}
	}
}
