package mq

import (
	"encoding/base64"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

// access reads and sets one part of a descriptor. get may return the absent value, or bytes that share the descriptor.
type access struct {
	get func(d *descriptor) message.Value
	set func(d *descriptor, v message.Value) fit
}

type fit uint8

const (
	held fit = iota
	cut
	unusable
)

// int32Of reads a whole number of any type, or the decimal text in which Kafka and MQTT carry one.
func int32Of(v message.Value) (int32, bool) {
	if n, ok := v.Int(); ok {
		return int32(n), n >= math.MinInt32 && n <= math.MaxInt32
	}
	n, err := strconv.ParseInt(strings.TrimSpace(v.Str()), 10, 32)
	return int32(n), err == nil
}

func number(field func(d *descriptor) *int32) access {
	return access{
		func(d *descriptor) message.Value { return message.IntValue(*field(d)) },
		func(d *descriptor, v message.Value) fit {
			n, ok := int32Of(v)
			if !ok {
				return unusable
			}
			*field(d) = n
			return held
		},
	}
}

func checked(a access, valid func(n int32) bool) access {
	return access{a.get, func(d *descriptor, v message.Value) fit {
		if n, _ := int32Of(v); !valid(n) {
			return unusable
		}
		return a.set(d, v)
	}}
}

func hasData(v message.Value) bool {
	return v.Type() == message.String || v.Type() == message.Symbol || v.Type() == message.Bytes
}

// opaqueText is a text field that may hold any bytes.
func opaqueText(length int, field func(d *descriptor) *string) access {
	return access{
		func(d *descriptor) message.Value { return message.TextOrBytes(message.StringValue(*field(d)).Data()) },
		func(d *descriptor, v message.Value) fit {
			if !hasData(v) {
				return unusable
			}
			s, result := strings.TrimRight(v.Str(), " "), held
			if len(s) > length {
				end := length
				for end > 0 && v.Type() != message.Bytes && !utf8.RuneStart(s[end]) {
					end--
				}
				s, result = strings.TrimRight(s[:end], " "), cut
			}
			if *field(d) = s; strings.TrimLeft(s, "\x00") == "" {
				*field(d) = ""
			}
			return result
		},
	}
}

func text(length int, field func(d *descriptor) *string) access {
	a := opaqueText(length, field)
	return access{a.get, func(d *descriptor, v message.Value) fit {
		if strings.Contains(v.Str(), "\x00") {
			return unusable
		}
		return a.set(d, v)
	}}
}

func unlessBlank(a access) access {
	return access{func(d *descriptor) message.Value {
		if v := a.get(d); v.Str() != "" {
			return v
		}
		return message.Value{}
	}, a.set}
}

// binary is a field of bytes. It also takes the texts in which IBM's Kafka connectors write one.
func binary(field func(d *descriptor) []byte) access {
	return access{
		func(d *descriptor) message.Value { return message.BytesValue(field(d)) },
		func(d *descriptor, v message.Value) fit {
			if !hasData(v) {
				return unusable
			}
			dst, raw := field(d), v.Data()
			clear(dst)
			if v.Type() != message.Bytes {
				digits, prefixed := strings.CutPrefix(v.Str(), "ID:")
				if (prefixed || len(digits) == 2*len(dst)) && len(digits) <= 2*len(dst) && decodeHex(dst, digits) {
					return held
				}
				if decoded, err := base64.StdEncoding.DecodeString(v.Str()); err == nil && len(decoded) == len(dst) {
					raw = decoded
				}
			}
			if copy(dst, raw) < len(raw) {
				return cut
			}
			return held
		},
	}
}

func folderText(field func(d *descriptor) *message.Value) access {
	return access{
		func(d *descriptor) message.Value { return *field(d) },
		func(d *descriptor, v message.Value) fit {
			if !holdsString(v) {
				return unusable
			}
			*field(d) = v
			return held
		},
	}
}

func getCharacterSet(d *descriptor) message.Value {
	return message.StringValue(codec.JavaName(int(d.body.CCSID)))
}

func setCharacterSet(d *descriptor, v message.Value) fit {
	ccsid, ok := codec.ParseName(v.Str())
	if !ok {
		n, numeric := int32Of(v)
		if ccsid = int(n); !numeric || n == 0 {
			return unusable
		}
	}
	d.body.CCSID = int32(ccsid)
	return held
}

func getGroupID(d *descriptor) message.Value {
	if !d.groupID.Present() && d.inGroup() {
		return idText(&d.md.GroupID)
	}
	return d.groupID
}

func setGroupID(d *descriptor, v message.Value) fit {
	if !holdsString(v) {
		return unusable
	}
	if d.groupID = v; !d.topic {
		d.md.GroupID = binaryID(v)
		d.md.MsgFlags |= rfh2.InGroup
	}
	return held
}

func getGroupSeq(d *descriptor) message.Value {
	if !d.groupSeq.Present() && d.inGroup() {
		return message.IntValue(d.md.MsgSeqNumber)
	}
	return d.groupSeq
}

func setGroupSeq(d *descriptor, v message.Value) fit {
	n, ok := int32Of(v)
	if !ok {
		return unusable
	}
	if d.groupSeq = message.IntValue(n); !d.topic {
		d.md.MsgSeqNumber = n
		d.md.MsgFlags |= rfh2.InGroup
	}
	return held
}

func getLastInGroup(d *descriptor) message.Value {
	return message.BoolValue(d.md.MsgFlags&rfh2.LastInGroup != 0)
}

func setLastInGroup(d *descriptor, v message.Value) fit {
	last, err := strconv.ParseBool(v.Text())
	if err != nil {
		return unusable
	}
	if d.md.MsgFlags &^= rfh2.LastInGroup; last {
		d.md.MsgFlags |= rfh2.LastInGroup
	}
	return held
}

func getDeliveryCount(d *descriptor) (v message.Value) {
	if count := d.md.BackoutCount + 1; count > 0 {
		return message.IntValue(count)
	}
	return v
}

func setDeliveryCount(d *descriptor, v message.Value) fit {
	n, ok := int32Of(v)
	if !ok || n < 1 {
		return unusable
	}
	d.md.BackoutCount = n - 1
	return held
}
