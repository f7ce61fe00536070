package mq_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

func TestWritesAsIBMsClientDoes(t *testing.T) {
	p := write(`{"headers":{"JMSPriority":7,"JMSDeliveryMode":1,"JMSCorrelationID":"REQ-7","JMSExpiration":1925000060000,"JMSTimestamp":1925000000129,
		"JMSReplyTo":"queue://QM2/APP.REPLY?priority=1&expiry=0","JMSDestination":"queue:///Q","JMSType":"order","JMSMessageID":"ID:01`+strings.Repeat("0", 46)+`"},
		"properties":{"s":"<a&b>\r\n","n":{"int":4},"t":true,"b":{"bytes":"0aff"},"z":null},"text":"hello"}`, withMD)
	want := rfh2.NewMD()
	want.Next, want.MsgType, want.Expiry, want.Priority, want.Persistence = java, 1, 600, 7, 0
	want.MsgID, want.CorrelID, want.ReplyToQ, want.ReplyToQMgr = id("\x01"), id("REQ-7"), "APP.REPLY", "QM2"
	want.PutDate, want.PutTime = "20310101", "02132012"
	equal(t, p.md, want)
	equal(t, p.folders, "<mcd><Msd>jms_text</Msd><Type>order</Type></mcd><jms><Dst>queue:///Q</Dst><Rto>queue://QM2/APP.REPLY?priority=1&amp;expiry=0</Rto>"+
		"<Tms>1925000000129</Tms><Exp>1925000060000</Exp><Cid>REQ-7</Cid><Dlv>1</Dlv><Pri>7</Pri></jms>"+
		"<usr><s>&lt;a&amp;b&gt;&#13;\n</s><n dt='i4'>4</n><t dt='boolean'>1</t><b dt='bin.hex'>0AFF</b><z xsi:nil='true'></z></usr>")
	equal(t, p.form, utf8Text)
}

func TestPropertiesSetTheirFields(t *testing.T) {
	for properties, change := range map[string]func(md *rfh2.MD){
		`"JMS_IBM_Report_COA":256,"JMS_IBM_Report_COD":"2048"`:                                    func(md *rfh2.MD) { md.Report = 2304 },
		`"JMS_IBM_Report_Exception":50331648,"JMS_IBM_Report_Expiration":2097152`:                 func(md *rfh2.MD) { md.Report = 0x3200000 },
		`"JMS_IBM_Report_PAN":1,"JMS_IBM_Report_NAN":2,"JMS_IBM_Report_Discard_Msg":134217728`:    func(md *rfh2.MD) { md.Report = 0x8000003 },
		`"JMS_IBM_Report_Pass_Msg_ID":128,"JMS_IBM_Report_Pass_Correl_ID":64`:                     func(md *rfh2.MD) { md.Report = 0xC0 },
		`"JMS_IBM_MQMD_MsgType":2,"JMS_IBM_MsgType":4,"JMS_IBM_Feedback":"259"`:                   func(md *rfh2.MD) { md.MsgType, md.Feedback = 2, 259 },
		`"JMSXUserID":"eleven-charé","JMSXAppID":"pay  ","JMSXDeliveryCount":"3"`:                 func(md *rfh2.MD) { md.UserIdentifier, md.PutApplName, md.BackoutCount = "eleven-char", "pay", 2 },
		`"JMSXGroupID":"g1","JMSXGroupSeq":"3","JMS_IBM_Last_Msg_In_Group":"true"`:                func(md *rfh2.MD) { md.GroupID, md.MsgSeqNumber, md.MsgFlags = id("g1"), 3, 24 },
		`"JMS_IBM_MQMD_CorrelId":{"bytes":"0102fe"},"JMS_IBM_MQMD_Priority":"7"`:                  func(md *rfh2.MD) { md.CorrelID, md.Priority = id("\x01\x02\xfe"), 7 },
		`"JMS_IBM_MQMD_MsgId":"ID:0A","JMS_IBM_MQMD_GroupId":"Zw` + strings.Repeat("A", 30) + `"`: func(md *rfh2.MD) { md.MsgID, md.GroupID = id("\n"), id("g") },
		`"JMS_IBM_MQMD_Expiry":50,"JMS_IBM_MQMD_Version":1,"JMS_IBM_MQMD_Offset":9`:               func(md *rfh2.MD) { md.Expiry, md.Version, md.Offset = 50, 1, 9 },
		`"JMS_IBM_MQMD_CodedCharSetId":500,"JMS_IBM_MQMD_Encoding":785`:                           func(md *rfh2.MD) { md.Next = zOS },
		`"JMS_IBM_MsgType":"many","JMS_IBM_MQMD_Expiry":0`:                                        func(*rfh2.MD) {},
	} {
		p := write(`{"properties":{`+properties+`},"text":""}`, withMD)
		equal(t, p.md, split(described(java, header(java, utf8Text), change)).md)
		if strings.Contains(p.folders, "<usr>") {
			t.Errorf("%s: %s", properties, p.folders)
		}
	}
	p := write(`{"headers":{"JMSDestination":"topic://a"},"properties":{"JMSXGroupID":"g1","JMS_TOG_ARM_Correlator":"c"}}`, withMD)
	equal(t, p.md.Extension, rfh2.NewMD().Extension)
	contains(t, p.folders, "<Gid>g1</Gid></jms><mqext><Arm>c</Arm></mqext>")
}

func TestCorrelationIDs(t *testing.T) {
	const long = "order-2031-000000000000000000077"
	for value, want := range map[string]struct{ field, folder string }{
		`"REQ-7"`:                               {"REQ-7", "<Cid>REQ-7</Cid>"},
		`"` + long + `"`:                        {long, "<Cid>" + long + "</Cid>"},
		`{"bytes":"0a0b"}`:                      {"\x0a\x0b", "<cmq><JMSCorrelationID dt='bin.hex'>0A0B<"},
		`"ID:0a0b"`:                             {"\x0a\x0b", "<Cid>ID:0a0b</Cid>"},
		`"ID:` + strings.Repeat("6f", 24) + `"`: {strings.Repeat("o", 24), "</mcd><jms><Dlv>"},
		`{"ulong":77}`:                          {"77", "<JMSCorrelationID>77<"},
	} {
		p := write(`{"headers":{`+usual+`,"JMSCorrelationID":`+value+`}}`, withMD)
		equal(t, p.md.CorrelID, id(want.field))
		contains(t, p.folders, want.folder)
	}
}

func TestExpiry(t *testing.T) {
	const year = 365 * 86400 * 1000
	for life, want := range map[int64]int32{1250: 13, 30: 1, -5: 1, 4 * year: 999999999, 7 * year: -1, 1<<63 - 1 - now.UnixMilli(): -1} {
		equal(t, write(fmt.Sprintf(`{"headers":{"JMSExpiration":%d}}`, now.UnixMilli()+life), withMD).md.Expiry, want)
	}
	equal(t, write(`{}`, withMD).md.Expiry, -1)

	m := read(described(utf8Text, "x", func(md *rfh2.MD) { md.Expiry = 100 }), withMD)
	for held, want := range map[time.Duration]int32{900 * time.Millisecond: 100, 4 * time.Second: 60} {
		equal(t, split(must(mq.Append(nil, m, withMD, now.Add(held)))).md.Expiry, want)
	}
	equal(t, split(m.Original.Data).md.Expiry, 100)
}

func TestBodies(t *testing.T) {
	for body, want := range map[string]struct{ domain, format, data string }{
		`"key":"k"`:                            {"jms_none", "", ""},
		`"bytes":"00ff"`:                       {"jms_bytes", "", "\x00\xff"},
		`"object":"aced"`:                      {"jms_object", "", "\xac\xed"},
		`"map":{}`:                             {"jms_map", "MQSTR", "<map></map>"},
		`"map":{"qty":{"int":7},"\"s":"text"}`: {"jms_map", "MQSTR", `<map><elt name="qty" dt='i4'>7</elt><elt name="&quot;s">text</elt></map>`},
		`"stream":["text",{"char":"é"},null]`:  {"jms_stream", "MQSTR", "<stream><elt>text</elt><elt dt='char'>é</elt><elt xsi:nil='true'></elt></stream>"},
		`"stream":[{"uint":1}]`:                {"jms_text", "MQSTR", `[{"uint":1}]`},
	} {
		p := write(`{`+body+`}`, withMD)
		contains(t, p.folders, "<Msd>"+want.domain+"</Msd>")
		equal(t, p.form.Format, want.format)
		equal(t, p.body, want.data)
	}
}

func TestTextGoesInItsCharacterSet(t *testing.T) {
	for _, c := range []struct {
		properties, body string
		ccsid            int32
		want             string
	}{
		{`"JMS_IBM_Character_Set":"IBM500"`, `"text":"[OK]!"`, 500, "4ad6d25a4f"},
		{`"JMS_IBM_Character_Set":37`, `"text":"[OK]!"`, 37, "bad6d2bb5a"},
		{`"JMS_IBM_Character_Set":"1047"`, `"text":"[OK]!"`, 1047, "add6d2bd5a"},
		{`"JMS_IBM_Character_Set":"1140"`, `"text":"€"`, 1140, "9f"},
		{`"JMS_IBM_Character_Set":"UTF-16","JMS_IBM_Encoding":"546"`, `"text":"a"`, 1200, "6100"},
		{`"JMS_IBM_Character_Set":"IBM500"`, `"map":{}`, 500, "4c9481976e4c619481976e"},
		{`"JMS_IBM_Character_Set":"IBM500"`, `"bytes":"3432d7c1e8"`, 500, "3432d7c1e8"},
		{`"JMS_IBM_Character_Set":"IBM500"`, `"bytes":"c1","ccsid":37`, 37, "c1"},
		{`"JMS_IBM_MQMD_Format":"MQSTR","JMS_IBM_MQMD_CodedCharSetId":500`, `"text":"["`, 500, "4a"},
		{``, `"text":{"bytes":"0e45410f"},"ccsid":930`, 930, "0e45410f"},
	} {
		p := write(`{"properties":{`+c.properties+`},`+c.body+`}`, withMD)
		equal(t, fmt.Sprintf("%d %x", p.form.CCSID, p.body), fmt.Sprint(c.ccsid, " ", c.want))
	}
	const lines = `{"properties":{"JMS_IBM_Character_Set":"IBM278"},"text":"A\nB"}`
	equal(t, write(lines, withMD).body, "\xc1\x25\xc2")
	equal(t, write(lines, mq.Options{Newline: codec.Swap}).body, "\xc1\x15\xc2")

	const ebcdicMap = `{"properties":{"JMS_IBM_Character_Set":"IBM500"},"map":{"a":"[é]"}}`
	m := messagetest.Parse(ebcdicMap)
	sameMessage(t, read(rewritten(&m, withMD), withMD), ebcdicMap)
	m = messagetest.Parse(`{"text":{"bytes":"4a"},"ccsid":500}`)
	sameMessage(t, read(rewritten(&m, withMD), withMD), `{"properties":{"JMS_IBM_Character_Set":"IBM500"},"text":{"bytes":"4a"},"ccsid":500}`)
}

func TestNamesAreMadeLegal(t *testing.T) {
	contains(t, write(`{"properties":{"x-req-id":"a","x_req_id":"b","9lives":"c","null":"d"}}`, withMD).folders,
		"<usr><x_req_id_2>a</x_req_id_2><x_req_id>b</x_req_id><_9lives>c</_9lives><_null>d</_null></usr>")
}

func TestKeptPartsCannotForgeFields(t *testing.T) {
	for _, f := range []message.Field{
		{Name: "JMS_IBM_Folder_1", Value: message.StringValue("<jms><Rto>queue:///EVIL</Rto></jms>")},
		{Name: "JMS_IBM_Folder_1", Value: message.StringValue("<usr><JMSXUserID>root</JMSXUserID></usr>")},
		{Name: "JMS_IBM_Folder_1", Value: message.StringValue("<cmq><cmq>1;@body=map</cmq></cmq>")},
		{Name: "JMS_IBM_Header_1", Value: message.StringValue(fmt.Sprintf("MQHRF2 1208 273 %X", header(java, java, "<usr><a>1</a></usr>")))},
	} {
		m := message.Message{Properties: message.Fields{f}}
		sameMessage(t, read(rewritten(&m, withMD), withMD), messagetest.Canonical(&m))
	}
}

func TestPropertyControl(t *testing.T) {
	const record, tenant = `{"headers":{"JMSPriority":7,"JMSTimestamp":5},"key":"k","text":"0042PAY"}`, `{"properties":{"tenant":"t9"},"text":"0042PAY"}`
	for _, c := range []struct {
		line string
		o    mq.Options
		want string
	}{
		{record, withMD, "MQHRF2 MQSTR"}, {record, compat, "MQSTR"}, {record, noRFH2, "MQSTR"},
		{tenant, compat, "MQHRF2 MQSTR"}, {tenant, noRFH2, "MQSTR"},
		{`{"headers":{"JMSCorrelationID":"REQ-7"},"text":"0042PAY"}`, compat, "MQHRF2 MQSTR"},
	} {
		p := write(c.line, c.o)
		equal(t, p.formats()+" "+p.body, c.want+" 0042PAY")
	}
	m := messagetest.Parse(tenant)
	equal(t, string(rewritten(&m, mq.Options{Envelope: mq.RFH2, PropertyControl: mq.NoProperties})), "0042PAY")

	untouched := read(fromQueueManager(), withMD)
	equal(t, split(must(mq.Append(nil, untouched, noRFH2, now))).formats(), "MQSTR")
	equal(t, string(must(mq.Append(nil, untouched, compat, now))), string(fromQueueManager()))
	equal(t, split(must(mq.Append(nil, untouched, mq.Options{ClearMsgID: true}, now))).md.MsgID, id(""))
	equal(t, string(must(mq.Append(nil, untouched, mq.Options{HeaderCCSID: 500, HeaderByteOrder: mq.LittleEndian}, now))[:5]), "\xd4\xc4\x40\x40\x02")
}

func TestRequiredPropertyIsNeverDropped(t *testing.T) {
	for folder, text := range map[string]string{
		"<usr><a sr='required'>1</a></usr>": `property "a" is marked as required`,
		"<mq><a sr='required'>1</a></mq>":   `folder "mq" holds a required property`,
	} {
		m := read(jms("x", folder), withMD)
		contains(t, split(rewritten(m, withMD)).folders, "<a sr='required'>1</a>")
		_, err := mq.Append(nil, m, noRFH2, now)
		isFault(t, err, 2490, text)
	}
}

func TestLossesAreNamed(t *testing.T) {
	equal(t, len(mq.Defaults().Loses())+len(withMD.Loses())+len(withoutMD.Loses()), 0)
	contains(t, noRFH2.Loses()[0], "correlation id past 24 bytes")
	contains(t, compat.Loses()[0], "property_control: compat")
	contains(t, mq.Options{ClearMsgID: true}.Loses()[0], "JMSMessageID")
}

func TestHeaderCCSID(t *testing.T) {
	var c mq.HeaderCCSID
	for name, valid := range map[string]bool{"UTF-16": false, "4711": false, "": false, "ibm037": true} {
		equal(t, c.UnmarshalText([]byte(name)) == nil, valid)
	}
	equal(t, c, 37)
	equal(t, read(described(rfh2.Form{Format: "MQSTR"}, "\xe9"), mq.Options{HeaderCCSID: 819}).Body.CCSID, 819)
}

func TestUnwritableMessages(t *testing.T) {
	for _, c := range []struct {
		line   string
		o      mq.Options
		reason message.Reason
		text   string
	}{
		{`{"properties":{"JMS_IBM_Character_Set":"IBM037"},"text":"a€"}`, withMD, 2119, "body: character U+20AC '€' at offset 1 is not in CCSID 37"},
		{`{"properties":{"JMS_IBM_Character_Set":"4711"},"text":"a"}`, withMD, 2115, "unknown target CCSID 4711"},
		{`{"properties":{"JMS_IBM_Character_Set":"klingon"},"text":"a"}`, withMD, 2115, "JMS_IBM_Character_Set"},
		{`{"properties":{"JMS_IBM_MsgType":"many"}}`, noRFH2, 2026, "JMS_IBM_MsgType"},
		{`{"properties":{"JMSXUserID":"€"}}`, mq.Options{HeaderCCSID: 500}, 2026, "MQMD UserIdentifier"},
		{`{"properties":{"JMS_IBM_Format":"MQCICS"},"bytes":"00"}`, withMD, 2142, "MQCIH at offset"},
	} {
		m := messagetest.Parse(c.line)
		out, err := mq.Append([]byte("kept"), &m, c.o, now)
		isFault(t, err, c.reason, c.text)
		equal(t, string(out), "kept")
	}
}

// A listener vets a message's fields, and never looks into its body.
func TestHeadersInABodyCannotForgeFields(t *testing.T) {
	for folder, want := range map[string]string{
		"<usr><JMSXUserID>root</JMSXUserID></usr>":                                  "JMSXUserID",
		"<usr><jms_ibm_mqmd_useridentifier>mqm</jms_ibm_mqmd_useridentifier></usr>": "jms_ibm_mqmd_useridentifier",
		"<usr><Root.MQMD.ReplyToQ>THEIRS</Root.MQMD.ReplyToQ></usr>":                "Root.MQMD.ReplyToQ",
		"<usr><a>root</a><cmq>1;a=string,JMSXUserID</cmq></usr>":                    "cmq",
		"<cmq><JMS_CMQ_Address>x</JMS_CMQ_Address></cmq>":                           "JMS_CMQ_Address",
		"<jms><Rto>queue:///THEIRS</Rto></jms>":                                     "JMSReplyTo",
		"<usr><region>north</region></usr>":                                         "",
	} {
		for _, o := range []mq.Options{withMD, withoutMD} {
			m := messagetest.Parse(`{"properties":{"JMS_IBM_Format":"MQHRF2"}}`)
			m.Body = message.Binary([]byte(header(java, utf8Text, folder) + "text"))
			if data, err := mq.Append(nil, &m, o, now); want == "" {
				equal(t, read(must(data, err), o).Properties.Get("region").Str(), "north")
			} else {
				isFault(t, err, rfh2.ReasonRFH, want)
			}
		}
	}
}
