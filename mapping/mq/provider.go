package mq

import (
	"strings"

	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

// provider is a property that stands for part of a descriptor, and is not written to the usr folder.
type provider struct {
	name string
	access
	// shown says when Decode adds the property even though Append would derive its value. Nil is never.
	shown func(r *reflection) bool
}

const (
	ibmFormat    = "JMS_IBM_Format"
	ibmEncoding  = "JMS_IBM_Encoding"
	mqmdPrefix   = "JMS_IBM_MQMD_"
	mqmdFormat   = mqmdPrefix + "Format"
	mqmdReplyToQ = mqmdPrefix + "ReplyToQ"

	// providersWithoutMD is how many of the providers, from the first, need no MQMD.
	providersWithoutMD = 8
)

// providers is in the order in which Decode adds properties and Append applies them, so that a later one wins.
var providers = [...]provider{
	{ibmFormat, text(8, func(d *descriptor) *string { return &d.body.Format }), withContext},
	{message.CharacterSet, access{getCharacterSet, setCharacterSet}, func(r *reflection) bool { return r.labels(r.real.body.CCSID != codec.UTF8) }},
	{ibmEncoding, checked(number(func(d *descriptor) *int32 { return &d.body.Encoding }), func(n int32) bool { return n != 0 }),
		func(r *reflection) bool { return r.labels(r.real.body.Encoding != rfh2.BigEndian) }},
	{message.GroupID, access{getGroupID, setGroupID}, nil},
	{message.GroupSeq, access{getGroupSeq, setGroupSeq}, func(r *reflection) bool { return !r.complete }},
	{"JMS_IBM_ArmCorrelator", folderText(func(d *descriptor) *message.Value { return &d.arm }), always},
	{"JMS_TOG_ARM_Correlator", folderText(func(d *descriptor) *message.Value { return &d.arm }), always},
	{"JMS_IBM_RMCorrelator", folderText(func(d *descriptor) *message.Value { return &d.rm }), nil},

	{"JMS_IBM_Last_Msg_In_Group", access{getLastInGroup, setLastInGroup}, nil},
	{message.UserID, unlessBlank(userIdentifier), withContext},
	{"JMSXAppID", unlessBlank(putApplName), withContext},
	{message.DeliveryCount, access{getDeliveryCount, setDeliveryCount}, withContext},
	{"JMS_IBM_MsgType", msgType, withContext},
	{"JMS_IBM_Feedback", feedback, nil},
	{"JMS_IBM_PutApplType", putApplType, withContext},
	{"JMS_IBM_PutDate", unlessBlank(putDate), withContext},
	{"JMS_IBM_PutTime", unlessBlank(putClock), withContext},
	report("Exception", 0x07000000),
	report("Expiration", 0x00E00000),
	report("COA", 0x700),
	report("COD", 0x3800),
	report("PAN", 1),
	report("NAN", 2),
	report("Pass_Msg_ID", 0x80),
	report("Pass_Correl_ID", 0x40),
	report("Discard_Msg", 0x08000000),

	{mqmdPrefix + "Version", checked(number(func(d *descriptor) *int32 { return &d.md.Version }), func(n int32) bool { return n == 1 || n == 2 }), nil},
	mqmd("Report", number(func(d *descriptor) *int32 { return &d.md.Report })),
	mqmd("MsgType", msgType),
	mqmd("Expiry", checked(number(func(d *descriptor) *int32 { return &d.md.Expiry }), validExpiry)),
	mqmd("Feedback", feedback),
	{mqmdPrefix + "Encoding", number(func(d *descriptor) *int32 { return &d.md.Next.Encoding }),
		func(r *reflection) bool { return r.unusualRFH2(r.real.md.Next.Encoding != r.usual.Encoding) }},
	{mqmdPrefix + "CodedCharSetId", number(func(d *descriptor) *int32 { return &d.md.Next.CCSID }),
		func(r *reflection) bool { return r.unusualRFH2(r.real.md.Next.CCSID != r.usual.CCSID) }},
	{mqmdFormat, text(8, func(d *descriptor) *string { return &d.md.Next.Format }), func(r *reflection) bool { return r.all || r.bare }},
	mqmd("Priority", number(func(d *descriptor) *int32 { return &d.md.Priority })),
	mqmd("Persistence", number(func(d *descriptor) *int32 { return &d.md.Persistence })),
	mqmd("MsgId", binary(func(d *descriptor) []byte { return d.md.MsgID[:] })),
	mqmd("CorrelId", binary(func(d *descriptor) []byte { return d.md.CorrelID[:] })),
	mqmd("BackoutCount", number(func(d *descriptor) *int32 { return &d.md.BackoutCount })),
	{mqmdReplyToQ, text(queueNameLength, func(d *descriptor) *string { return &d.md.ReplyToQ }), func(r *reflection) bool {
		manager := r.derived.md.ReplyToQMgr // see descriptor.apply
		return r.all || manager != "" && manager != r.real.md.ReplyToQMgr
	}},
	mqmd("ReplyToQMgr", text(queueNameLength, func(d *descriptor) *string { return &d.md.ReplyToQMgr })),
	mqmd("UserIdentifier", userIdentifier),
	mqmd("AccountingToken", binary(func(d *descriptor) []byte { return d.md.AccountingToken[:] })),
	mqmd("ApplIdentityData", opaqueText(32, func(d *descriptor) *string { return &d.md.ApplIdentityData })),
	mqmd("PutApplType", putApplType),
	mqmd("PutApplName", putApplName),
	mqmd("PutDate", putDate),
	mqmd("PutTime", putClock),
	mqmd("ApplOriginData", opaqueText(4, func(d *descriptor) *string { return &d.md.ApplOriginData })),
	mqmd("GroupId", binary(func(d *descriptor) []byte { return d.md.GroupID[:] })),
	mqmd("MsgSeqNumber", number(func(d *descriptor) *int32 { return &d.md.MsgSeqNumber })),
	mqmd("Offset", number(func(d *descriptor) *int32 { return &d.md.Offset })),
	mqmd("MsgFlags", number(func(d *descriptor) *int32 { return &d.md.MsgFlags })),
	mqmd("OriginalLength", number(func(d *descriptor) *int32 { return &d.md.OriginalLength })),
}

// The fields that have two names.
var (
	msgType        = number(func(d *descriptor) *int32 { return &d.md.MsgType })
	feedback       = number(func(d *descriptor) *int32 { return &d.md.Feedback })
	putApplType    = number(func(d *descriptor) *int32 { return &d.md.PutApplType })
	userIdentifier = text(12, func(d *descriptor) *string { return &d.md.UserIdentifier })
	putApplName    = text(28, func(d *descriptor) *string { return &d.md.PutApplName })
	putDate        = text(8, func(d *descriptor) *string { return &d.md.PutDate })
	putClock       = text(8, func(d *descriptor) *string { return &d.md.PutTime })
)

var providerNames = func() map[string]int {
	names := map[string]int{}
	for i := range providers {
		names[providers[i].name] = i
	}
	return names
}()

func providerIndex(name string) (i int, ok bool) {
	if strings.HasPrefix(name, "JMS") {
		i, ok = providerNames[name]
	}
	return i, ok
}

func isProvider(name string) bool {
	_, ok := providerIndex(name)
	return ok
}

func mqmd(field string, a access) provider {
	return provider{mqmdPrefix + field, a, func(r *reflection) bool { return r.all }}
}

func report(option string, mask int32) provider {
	return provider{name: "JMS_IBM_Report_" + option, access: access{
		func(d *descriptor) message.Value { return message.IntValue(d.md.Report & mask) },
		func(d *descriptor, v message.Value) fit {
			n, ok := int32Of(v)
			if !ok || n&^mask != 0 {
				return unusable
			}
			d.md.Report = d.md.Report&^mask | n
			return held
		},
	}}
}
