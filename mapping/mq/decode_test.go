package mq_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

const usual = `"JMSDeliveryMode":2,"JMSPriority":4`

func putContext(md *rfh2.MD) {
	md.MsgID, md.ReplyToQMgr, md.UserIdentifier = id("\xab"), "QM1", "app"
	md.PutApplType, md.PutApplName, md.PutDate, md.PutTime = 28, "billing", "20301231", "22132000"
}

func fromQueueManager() []byte {
	return described(java, header(java, utf8Text, "<mcd><Msd>jms_text</Msd></mcd>",
		"<jms><Dst>queue:///Q</Dst><Tms>1924985600004</Tms><Dlv>2</Dlv></jms>", "<usr><k>v</k></usr>")+"hello", putContext)
}

func TestQueueManagersMessageShowsWhatJMSShows(t *testing.T) {
	m := read(fromQueueManager(), withMD)
	sameMessage(t, m, `{"headers":{`+usual+`,"JMSMessageID":"ID:ab`+strings.Repeat("0", 46)+`","JMSDestination":"queue:///Q","JMSTimestamp":1924985600004},
		"properties":{"JMS_IBM_Format":"MQSTR","JMS_IBM_Character_Set":"UTF-8","JMS_IBM_Encoding":{"int":273},"JMSXUserID":"app","JMSXAppID":"billing",
		"JMSXDeliveryCount":{"int":1},"JMS_IBM_MsgType":{"int":8},"JMS_IBM_PutApplType":{"int":28},"JMS_IBM_PutDate":"20301231",
		"JMS_IBM_PutTime":"22132000","JMS_IBM_MQMD_ReplyToQMgr":"QM1","k":"v"},"text":"hello"}`)
	equal(t, string(rewritten(m, withMD)), string(fromQueueManager()))

	m.Headers = m.Headers.With(message.ReplyTo, message.StringValue("queue://QM2/R"))
	equal(t, split(rewritten(m, withMD)).md.ReplyToQMgr, "QM2")
}

func TestEveryMQMDFieldOnRequest(t *testing.T) {
	count := 0
	for _, f := range read(fromQueueManager(), mq.Options{MQMDProperties: true}).Properties {
		if strings.HasPrefix(f.Name, "JMS_IBM_MQMD_") {
			count++
		}
	}
	equal(t, count, 27)
}

func TestReadForms(t *testing.T) {
	noBody := named(utf8Text, "")
	for name, c := range map[string]struct {
		data                      []byte
		headers, properties, body string
	}{
		"the cut follows the length":  {jms("<a/>", "<usr><k>v</k></usr>"), "", `"k":"v"`, `"text":"<a/>"`},
		"a name that XML forbids":     {jms("", "<usr><net$amt>5</net$amt></usr>"), "", `"net$amt":"5"`, `"text":""`},
		"bytes stay bytes":            {described(java, header(java, noBody, "<usr><region>north</region></usr>")+"\x00\xff\x10"), "", `"region":"north"`, `"bytes":"00ff10"`},
		"text that is not UTF-8":      {jms("\xff", "<mcd><Msd>jms_text</Msd></mcd>"), "", `"JMS_IBM_Format":"MQSTR"`, `"bytes":"ff"`},
		"null text":                   {jms("", `<mcd><Msd>jms_text</Msd><msgbody xsi:nil="true"/></mcd>`), "", "", `"text":null`},
		"text despite a null mark":    {jms("x", `<mcd><Msd>jms_text</Msd><msgbody xsi:nil="true"/></mcd>`), "", "", `"text":"x"`},
		"data despite jms_none":       {described(java, header(java, noBody, "<mcd><Msd>jms_none</Msd></mcd>")+"a"), "", "", `"bytes":"61"`},
		"a broker's domain":           {jms("x", "<mcd><Msd>mrm</Msd><Set>s</Set><Type>t</Type><Fmt>f</Fmt></mcd>"), `,"JMSType":"mcd://mrm/s/t?format=f"`, "", `"text":"x"`},
		"a map as MQ 5 wrote it":      {jms("<map><qty dt='i4'>7</qty></map>", "<mcd><Msd>jms_map</Msd></mcd>"), "", "", `"map":{"qty":{"int":7}}`},
		"a publication's topic":       {jms("", "<mqps><Top>a/b</Top></mqps>"), `,"JMSDestination":"topic://a/b"`, `"JMS_IBM_Folder_1":"<mqps><Top>a/b</Top></mqps>"`, `"text":""`},
		"the ARM correlator has both": {jms("", "<mqext><Arm>c</Arm><Dlt>9</Dlt></mqext>"), `,"JMSDeliveryTime":9`, `"JMS_IBM_ArmCorrelator":"c","JMS_TOG_ARM_Correlator":"c"`, `"text":""`},
		"the MQMD's priority wins":    {jms("", "<jms><Pri>7</Pri></jms>"), "", "", `"text":""`},
		"every data type": {
			jms("", `<usr><a dt="int"> 1 </a><b dt='boolean'>1</b><c dt='bin.hex'>0aFF</c><d dt='r4'>1.5E0</d><e dt='I2'>-2</e><f dt='string'/><g xsi:nil='true'/></usr>`),
			"", `"a":1,"b":true,"c":{"bytes":"0aff"},"d":{"float":1.5},"e":{"short":-2},"f":"","g":null`, `"text":""`,
		},
		"an RFH2 in EBCDIC": {
			described(zOS, header(zOS, rfh2.Form{Encoding: 785, CCSID: 37, Format: "MQSTR"}, "<usr><k>é</k></usr>")+"\xba"), "",
			`"JMS_IBM_Character_Set":"IBM037","JMS_IBM_Encoding":{"int":785},"JMS_IBM_MQMD_Encoding":{"int":785},"JMS_IBM_MQMD_CodedCharSetId":{"int":500},"k":"é"`,
			`"text":{"bytes":"ba"},"ccsid":37,"encoding":785`,
		},
		"a record of text and packed numbers": {
			described(rfh2.Form{Encoding: 273, CCSID: 37}, "\xc1\xc2\x12\x34\x5c"), "",
			`"JMS_IBM_Character_Set":"IBM037","JMS_IBM_MQMD_Format":""`, `"bytes":"c1c212345c","ccsid":37`,
		},
		"a reply queue, an expiry and a group": {
			described(utf8Text, "", func(md *rfh2.MD) {
				md.ReplyToQ, md.ReplyToQMgr, md.Expiry, md.Report, md.BackoutCount = "APP.REPLY", "QM2", 13, 2304, 2
				md.GroupID, md.MsgSeqNumber, md.MsgFlags = id("g1"), 3, 24
			}),
			`,"JMSReplyTo":"queue://QM2/APP.REPLY","JMSExpiration":1925000001300`,
			`"JMSXGroupID":"ID:6731` + strings.Repeat("0", 44) + `","JMSXGroupSeq":{"int":3},"JMS_IBM_Last_Msg_In_Group":true,"JMSXDeliveryCount":{"int":3},
			"JMS_IBM_MsgType":{"int":8},"JMS_IBM_Report_COA":{"int":256},"JMS_IBM_Report_COD":{"int":2048},"JMS_IBM_MQMD_Format":"MQSTR"`, `"text":""`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			want := fmt.Sprintf(`{"headers":{%s%s},"properties":{%s},%s}`, usual, c.headers, c.properties, c.body)
			m := read(c.data, withMD)
			sameMessage(t, m, want)
			sameMessage(t, read(rewritten(m, withMD), withMD), want)
		})
	}
}

func TestPayloadWithoutAnRFH2IsBytes(t *testing.T) {
	m := read([]byte("\x07\x00\x00\x00"), withoutMD)
	sameMessage(t, m, `{"bytes":"07000000"}`)
	equal(t, string(must(mq.Append(nil, m, withoutMD, now))), "\x07\x00\x00\x00")
}

var cih = "\xc3\xc9\xc8\x40\x00\x00\x00\x01\x00\x00\x00\xa4" + strings.Repeat("\x00", 8) + "\xd4\xd8\xe2\xe3\xd9\x40\x40\x40" + strings.Repeat("\x07", 136)

// longChain returns an MQXQH, an MQDLH, two MQRFH2s, an MQRFH and an MQCIH, in mixed forms.
func longChain() []byte {
	little := rfh2.Form{Encoding: 546, CCSID: 819}
	xqh := rfh2.XQH{RemoteQName: "PAY.IN", MD: rfh2.MD{Next: named(zOS, rfh2.FormatDLH)}}
	dlh := rfh2.DLH{Reason: 2053, DestQName: "PAY.IN", DestQMgrName: "QM9", Next: java, PutDate: "20310102", PutTime: "03040506"}
	data := must(dlh.Append(must(xqh.Append(nil, little)), zOS))
	data = append(data, header(java, java, "<psc><Command>Publish</Command></psc>", "<jms><Uci dt='bin.hex'>01</Uci><Dlv>2</Dlv></jms>")...)
	data = append(data, header(java, named(little, rfh2.FormatRFH), "<usr><k>v</k><g><h>1</h></g></usr>", "<own>not <b>XML</own>")...)
	data = must(rfh2.AppendRFH(data, []rfh2.Pair{{Name: "a", Value: "b"}}, little, named(zOS, rfh2.FormatCICS)))
	return described(named(little, rfh2.FormatXQH), string(data)+cih+"\x4a\xd6\xd2\x5a")
}

func TestChainAndFoldersSurviveAnEdit(t *testing.T) {
	m, want := read(longChain(), withMD), split(longChain())
	equal(t, m.Properties.Get("JMS_IBM_ExceptionReason"), message.IntValue(2053))
	equal(t, m.Properties.Get("JMS_IBM_ExceptionProblemDestination").Str(), "queue://QM9/PAY.IN")
	equal(t, m.Properties.Get("JMS_IBM_ExceptionTimestamp"), message.LongValue(1925089445060))
	viaRFH2 := read(rewritten(m, withoutMD), withoutMD)
	for _, m := range []*message.Message{m, flattened(m), viaRFH2} {
		got := split(rewritten(m, withMD))
		equal(t, got.formats(), "MQXMIT MQDEAD MQHRF2 MQHRF MQCICS MQSTR")
		for i, j := range map[int]int{0: 0, 1: 1, 3: 4, 4: 5} {
			equal(t, string(got.chain[i].Data), string(want.chain[j].Data))
		}
		equal(t, got.body, want.body)
		contains(t, got.folders, "<jms><Dlv>2</Dlv><Uci dt='bin.hex'>01</Uci></jms><usr><k>v</k><g><h>1</h></g></usr>"+
			"<psc><Command>Publish</Command></psc><own>not <b>XML</own>")
	}

	m.Properties = m.Properties.With(message.CharacterSet, message.StringValue("UTF-8"))
	edited := m.Edit()
	_, err := mq.Append(nil, &edited, withMD, now)
	isFault(t, err, 2119, "MQCICS header is in CCSID 500")
}

func TestTextOfAnyFormatStaysInTheCCSIDOfItsCIH(t *testing.T) {
	m := read(described(named(zOS, rfh2.FormatCICS), cih+"\xc1", putContext), withMD).Edit()
	m.Body = message.Text("{}")
	m.Properties = m.Properties.With("JMS_IBM_Format", message.StringValue("PAYMENT")).With(message.CharacterSet, message.StringValue("UTF-8"))
	_, err := mq.Append(nil, &m, withMD, now)
	isFault(t, err, 2119, "MQCICS header is in CCSID 500")
}

func TestRFH2ComesOnlyWhenNeeded(t *testing.T) {
	data := described(named(zOS, rfh2.FormatCICS), cih+"\xc1", putContext)
	m := flattened(read(data, withMD))
	equal(t, string(rewritten(m, withMD)), string(data))
	m.Properties = m.Properties.With("tenant", message.StringValue("t9"))
	equal(t, split(rewritten(m, withMD)).formats(), "MQHRF2 MQCICS MQSTR")
}

func TestQueueManagersChangesBeatTheHint(t *testing.T) {
	p := write(`{"properties":{"k":"v","JMSXDeliveryCount":{"int":1},"JMSXUserID":"a-rather-long-name"},"text":"x"}`, withMD)
	m := read(described(java, string(p.chain[0].Data)+p.body, putContext, func(md *rfh2.MD) { md.BackoutCount, md.Priority = 2, 6 }), withMD)
	equal(t, m.Properties.Get(message.DeliveryCount), message.IntValue(3))
	equal(t, m.Properties.Get(message.UserID).Str(), "app")
	equal(t, m.Properties.Get("JMSXAppID").Str(), "billing")
	equal(t, m.Headers.Get(message.Priority), message.LongValue(6))
}

func TestMalformedMessages(t *testing.T) {
	mapBody := func(form rfh2.Form, text string) []byte {
		return described(java, header(java, form, "<mcd><Msd>jms_map</Msd></mcd>")+text)
	}
	for _, c := range []struct {
		data   []byte
		reason message.Reason
		text   string
	}{
		{[]byte("hello"), 2026, "MQMD at offset 0"},
		{described(utf8Text, "", func(md *rfh2.MD) { md.Expiry = 0 }), 2013, "MQMD Expiry at offset 16"},
		{jms("", "<usr/>")[:400], 2334, "MQRFH2 StrucLength at offset 372"},
		{jms("", "<usr><a>1</usr>"), 2421, `folder "usr" at offset 415`},
		{jms("", "junk"), 2421, "at offset 404"},
		{jms("", "<usr><a dt='i1'>128</a></usr>"), 2335, `element "a" at offset 409: not a valid byte`},
		{jms("", "<jms><Tms>soon</Tms></jms>"), 2335, `element "Tms" at offset 409`},
		{jms("", "<usr>"+strings.Repeat("<a/>", message.MaxFields+1)+"</usr>"), 2334, "more than 65535 properties"},
		{described(java, strings.Repeat(header(java, java), 65)), 2142, "past the limit of 64"},
		{mapBody(utf8Text, "<map><elt name='a' dt='i4'>x</elt></map>"), 2110, "map body: the entry at offset 441"},
		{mapBody(utf8Text, "<map><elt>"), 2110, "map body"},
		{mapBody(utf8Text, "<stream></stream>"), 2110, "does not start with <map>"},
		{mapBody(rfh2.Form{CCSID: 4711}, "x"), 2111, "body: unknown source CCSID 4711"},
	} {
		_, err := mq.Decode(c.data, withMD, now)
		isFault(t, err, c.reason, c.text)
	}
}
