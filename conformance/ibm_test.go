//go:build lab

package conformance

import (
	"encoding/hex"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

// The JSON that IbmHeaders.java reads and writes.
type (
	ibmMessage struct {
		Data     string      `json:"data"`
		Encoding int32       `json:"encoding"`
		CCSID    int32       `json:"ccsid"`
		Headers  []ibmHeader `json:"headers"`
		Body     string      `json:"body"`
	}
	ibmHeader struct {
		Type     string       `json:"type"`
		Encoding int32        `json:"encoding"`
		CCSID    int32        `json:"ccsid"`
		Fields   ibmFields    `json:"fields"`
		Elements []ibmElement `json:"elements"`
	}
	ibmFields  map[string]string
	ibmElement struct {
		Folder string `json:"folder"`
		Name   string `json:"name"`
		Type   string `json:"type"`
		Value  string `json:"value"`
	}
)

func askIBM[T any](t *testing.T, command string, questions []T) []T {
	t.Helper()
	var lines strings.Builder
	for _, q := range questions {
		if err := json.NewEncoder(&lines).Encode(q); err != nil {
			t.Fatal(err)
		}
	}
	answers := make([]T, len(questions))
	decoder := json.NewDecoder(strings.NewReader(lab.RunJava(t, lines.String(), "IbmHeaders", command)))
	for i := range answers {
		if err := decoder.Decode(&answers[i]); err != nil {
			t.Fatalf("answer %d: %v", i, err)
		}
	}
	return answers
}

var (
	ibmNow   = time.UnixMilli(1925000000000)
	ibmForms = []rfh2.Form{{Encoding: 273, CCSID: 1208}, {Encoding: 546, CCSID: 819}, {Encoding: 785, CCSID: 500}, {Encoding: 546, CCSID: 37}}

	// ibmMD holds every field but the three that describe what follows; ibmExtension those of version 2.
	ibmMD = ibmFields{
		"Report": "2304", "MsgType": "1", "Expiry": "600", "Feedback": "259", "Priority": "7", "Persistence": "1",
		"MsgId": strings.Repeat("a1", 24), "CorrelId": "0102fe" + strings.Repeat("0", 42), "BackoutCount": "2",
		"ReplyToQ": "APP.REPLY", "ReplyToQMgr": "QM2", "UserIdentifier": "twelve-chars", "AccountingToken": strings.Repeat("0f", 32),
		"ApplIdentityData": "who", "PutApplType": "28", "PutApplName": "pay[1]!", "PutDate": "20310101", "PutTime": "02132012", "ApplOriginData": "org",
	}
	ibmExtension = ibmFields{"GroupId": strings.Repeat("b2", 24), "MsgSeqNumber": "3", "Offset": "10", "MsgFlags": "24", "OriginalLength": "11"}

	ibmElements = []ibmElement{
		{"mcd", "Msd", "String", "jms_text"}, {"mcd", "Type", "String", "order"},
		{"jms", "Dst", "String", "queue:///Q?a=1&b=2"}, {"jms", "Rto", "String", "queue://QM2/APP.REPLY"},
		{"jms", "Tms", "String", "1925000000129"}, {"jms", "Exp", "String", "1925000060000"}, {"jms", "Dlv", "String", "2"},
		{"jms", "Pri", "String", "7"}, {"jms", "Gid", "String", "ID:" + strings.Repeat("b2", 24)}, {"jms", "Seq", "String", "3"},
		{"usr", "text", "String", `<é€> & "q" 'a'`}, {"usr", "größe", "String", "x"}, {"usr", "net$amt", "String", "5"},
		{"usr", "yes", "Boolean", "true"}, {"usr", "i1", "Byte", "-128"}, {"usr", "i2", "Short", "-2"}, {"usr", "i4", "Integer", "4"},
		{"usr", "i8", "Long", "9223372036854775807"}, {"usr", "r4", "Float", "1.5"}, {"usr", "r8", "Double", "1.0E300"},
		{"usr", "raw", "byte[]", "00ff"},
	}
	// ibmModel is the message of ibmMD, ibmExtension and ibmElements, with a body in CCSID 500.
	ibmModel = `{"headers":{"JMSMessageID":"ID:` + ibmMD["MsgId"] + `","JMSCorrelationID":"ID:` + ibmMD["CorrelId"] + `","JMSType":"order",
		"JMSDestination":"queue:///Q?a=1&b=2","JMSReplyTo":"queue://QM2/APP.REPLY","JMSTimestamp":1925000000129,"JMSExpiration":1925000060000,
		"JMSDeliveryMode":2,"JMSPriority":7},"properties":{"JMS_IBM_Format":"MQSTR","JMS_IBM_Character_Set":"IBM500","JMS_IBM_Encoding":{"int":785},
		"JMSXGroupID":"ID:` + ibmExtension["GroupId"] + `","JMSXGroupSeq":{"int":3},"JMS_IBM_Last_Msg_In_Group":true,"JMSXUserID":"twelve-chars",
		"JMSXAppID":"pay[1]!","JMSXDeliveryCount":{"int":3},"JMS_IBM_MsgType":{"int":1},"JMS_IBM_Feedback":{"int":259},"JMS_IBM_PutApplType":{"int":28},
		"JMS_IBM_PutDate":"20310101","JMS_IBM_PutTime":"02132012","JMS_IBM_Report_COA":{"int":256},"JMS_IBM_Report_COD":{"int":2048},
		"JMS_IBM_MQMD_AccountingToken":{"bytes":"` + ibmMD["AccountingToken"] + `"},"JMS_IBM_MQMD_ApplIdentityData":"who",
		"JMS_IBM_MQMD_ApplOriginData":"org","JMS_IBM_MQMD_Offset":{"int":10},"JMS_IBM_MQMD_OriginalLength":{"int":11},
		"text":"<é€> & \"q\" 'a'","größe":"x","net$amt":"5","yes":true,"i1":{"byte":-128},"i2":{"short":-2},"i4":{"int":4},"i8":9223372036854775807,
		"r4":{"float":1.5},"r8":1e300,"raw":{"bytes":"00ff"}},"text":{"bytes":"4ad6d25a4f"},"ccsid":500,"encoding":785}`
	ibmBodyForm = rfh2.Form{Encoding: 785, CCSID: 500}
)

// ibmHeaderOf returns a header of the form own that describes format in the form next.
func ibmHeaderOf(typ string, own, next rfh2.Form, format string, fields ...ibmFields) ibmHeader {
	h := ibmHeader{Type: typ, Encoding: own.Encoding, CCSID: own.CCSID, Fields: ibmFields{
		"Encoding": strconv.Itoa(int(next.Encoding)), "CodedCharSetId": strconv.Itoa(int(next.CCSID)), "Format": format,
	}}
	for _, more := range fields {
		maps.Copy(h.Fields, more)
	}
	return h
}

func (h ibmHeader) with(elements ...ibmElement) ibmHeader {
	h.Elements = elements
	return h
}

func ibmOptions(form rfh2.Form) mq.Options {
	o := mq.Options{HeaderCCSID: mq.HeaderCCSID(form.CCSID)}
	if form.Encoding == rfh2.LittleEndian {
		o.HeaderByteOrder = mq.LittleEndian
	}
	return o
}

func ibmAppend(t *testing.T, m message.Message, form rfh2.Form) ibmMessage {
	t.Helper()
	data, err := mq.Append(nil, &m, ibmOptions(form), ibmNow)
	if err != nil {
		t.Fatal(err)
	}
	return ibmMessage{Data: hex.EncodeToString(data), Encoding: form.Encoding, CCSID: form.CCSID}
}

func ibmDecode(t *testing.T, written ibmMessage, form rfh2.Form) message.Message {
	t.Helper()
	data, _ := hex.DecodeString(written.Data)
	m, err := mq.Decode(data, ibmOptions(form), ibmNow)
	if err != nil {
		t.Fatalf("%v: %v\n%q", form, err, data)
	}
	return m.Edit()
}

// ibmCheck compares what IBM's classes read with the fields and elements that are expected.
func ibmCheck(t *testing.T, got ibmMessage, want []ibmHeader, body string) {
	t.Helper()
	if len(got.Headers) != len(want) || got.Body != body {
		t.Fatalf("read %+v and body %s, want %d headers and %s", got.Headers, got.Body, len(want), body)
	}
	for i, h := range got.Headers {
		maps.DeleteFunc(h.Fields, func(name, _ string) bool { _, expected := want[i].Fields[name]; return !expected })
		if diff := cmp.Diff(want[i].Fields, h.Fields) + cmp.Diff(append([]ibmElement{}, want[i].Elements...), h.Elements); diff != "" {
			t.Errorf("%d/%d, %s: %s", got.Encoding, got.CCSID, want[i].Type, diff)
		}
	}
}

func TestIBMReadsWhatWeWrite(t *testing.T) {
	m := messagetest.Parse(ibmModel)
	m.Body = message.Text("[OK]!")
	more := []ibmElement{{"usr", "none", "null", ""}, {"usr", "lines", "String", "a\r\n\tb😀"}, {"usr", "huge", "Double", "-Infinity"}}
	m.Properties = append(m.Properties, messagetest.Parse(`{"properties":{"none":null,"lines":"a\r\n\tb😀","huge":{"double":"-Infinity"}}}`).Properties...)
	var written []ibmMessage
	for _, form := range ibmForms {
		written = append(written, ibmAppend(t, m, form))
	}
	for i, got := range askIBM(t, "read", written) {
		form := ibmOptions(ibmForms[i])
		own := rfh2.Form{Encoding: rfh2.BigEndian, CCSID: int32(form.HeaderCCSID)}
		if form.HeaderByteOrder == mq.LittleEndian {
			own.Encoding = rfh2.LittleEndian
		}
		ibmCheck(t, got, []ibmHeader{
			ibmHeaderOf("MQMD", own, own, "MQHRF2", ibmMD, ibmExtension),
			ibmHeaderOf("MQRFH2", own, ibmBodyForm, "MQSTR").with(slices.Concat(ibmElements, more)...),
		}, "4ad6d25a4f")
	}
}

func TestIBMReadsAnyMessageOfOurs(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	var written []ibmMessage
	var least []int
	for i := range 400 {
		m := messagetest.Random(r)
		written, least = append(written, ibmAppend(t, m, ibmForms[i%len(ibmForms)])), append(least, 1+len(m.Properties))
	}
	for i, got := range askIBM(t, "read", written) {
		if len(got.Headers) != 2 || len(got.Headers[1].Elements) < least[i] || !strings.HasSuffix(got.Data, got.Body) {
			t.Errorf("%s: read %+v", got.Data, got.Headers)
		}
	}
}

func TestWeReadWhatIBMWrites(t *testing.T) {
	var asked []ibmMessage
	for _, form := range ibmForms {
		own := form
		own.Encoding = map[bool]int32{true: 546, false: 273}[form.Encoding == 546]
		for _, nameValueCCSID := range []string{"1208", "1200"} {
			asked = append(asked, ibmMessage{Encoding: own.Encoding, CCSID: own.CCSID, Body: "4ad6d25a4f", Headers: []ibmHeader{
				ibmHeaderOf("MQMD", own, own, "MQHRF2", ibmMD, ibmExtension),
				ibmHeaderOf("MQRFH2", own, ibmBodyForm, "MQSTR", ibmFields{"NameValueCCSID": nameValueCCSID}).with(ibmElements...),
			}})
		}
	}
	want := messagetest.Parse(ibmModel)
	for _, written := range askIBM(t, "write", asked) {
		got := ibmDecode(t, written, rfh2.Form{Encoding: written.Encoding, CCSID: written.CCSID})
		if got, want := messagetest.Canonical(&got), messagetest.Canonical(&want); got != want {
			t.Errorf("%d/%d:\ngot  %s\nwant %s", written.Encoding, written.CCSID, got, want)
		}
	}
}

// IBM's classes write a long chain, crossmq takes it apart and builds it anew, and IBM's classes find every field.
func TestIBMsChainSurvivesRewriting(t *testing.T) {
	// IBM's MQRFH class does not read quoted values, so these have no blanks.
	pairs := []ibmElement{{"", "MQPSTopic", "String", "a/b"}, {"", "k", "String", "v"}}
	var asked []ibmMessage
	for i, own := range ibmForms {
		other, third := ibmForms[(i+1)%len(ibmForms)], ibmForms[(i+2)%len(ibmForms)]
		asked = append(asked, ibmMessage{Encoding: own.Encoding, CCSID: own.CCSID, Body: "00ff", Headers: []ibmHeader{
			ibmHeaderOf("MQMD", own, other, "MQXMIT", ibmMD, ibmExtension),
			ibmHeaderOf("MQXQH", other, third, "MQHMDE", ibmMD, ibmFields{"RemoteQName": "PAY.IN", "RemoteQMgrName": "QM9"}),
			ibmHeaderOf("MQMDE", third, own, "MQDEAD", ibmExtension),
			ibmHeaderOf("MQDLH", own, other, "MQHRF", ibmFields{"Reason": "2053", "DestQName": "PAY.IN", "DestQMgrName": "QM9", "PutApplName": "mca"}),
			ibmHeaderOf("MQRFH", other, third, "MQCICS").with(pairs...),
			{Type: "MQCIH", Encoding: third.Encoding, CCSID: third.CCSID, Fields: ibmFields{"Format": "PAYREC", "TransactionId": "PAY1"}},
		}}, ibmMessage{Encoding: own.Encoding, CCSID: own.CCSID, Body: "00ff", Headers: []ibmHeader{
			ibmHeaderOf("MQMD1", own, own, "MQIMS", ibmMD),
			{Type: "MQIIH", Encoding: own.Encoding, CCSID: own.CCSID, Fields: ibmFields{"Format": "MQIMSVS", "LTermOverride": "TERM1"}},
		}})
	}
	var rewritten []ibmMessage
	for _, written := range askIBM(t, "write", asked) {
		form := rfh2.Form{Encoding: written.Encoding, CCSID: written.CCSID}
		m := ibmDecode(t, written, form)
		if hex.EncodeToString(m.Body.Data) != "00ff" {
			t.Errorf("%v: the body is %x", form, m.Body.Data)
		}
		if len(written.Headers) > 2 && m.Properties.Get("JMS_IBM_ExceptionProblemDestination").Str() != "queue://QM9/PAY.IN" {
			t.Errorf("%v: the MQDLH is not shown in %s", form, messagetest.Canonical(&m))
		}
		rewritten = append(rewritten, ibmAppend(t, m, form))
	}
	for i, got := range askIBM(t, "read", rewritten) {
		ibmCheck(t, got, asked[i].Headers, "00ff")
	}
}

func TestIBMReadsEachHeaderThatWeBuild(t *testing.T) {
	var written []ibmMessage
	var want [][]ibmHeader
	for _, own := range ibmForms {
		as := func(format string) rfh2.Form {
			return rfh2.Form{Encoding: own.Encoding, CCSID: own.CCSID, Format: format}
		}
		md := rfh2.NewMD()
		md.Version, md.MsgSeqNumber, md.Next = 1, 3, as("MQXMIT")
		xqh := rfh2.XQH{RemoteQName: "PAY.IN", RemoteQMgrName: "QM9", MD: rfh2.MD{Priority: 7, Next: as("MQDEAD")}}
		dlh := rfh2.DLH{Reason: 2053, DestQName: "Q", DestQMgrName: "QM", Next: as("MQHRF"), PutApplType: 7, PutApplName: "mca", PutDate: "20310102", PutTime: "03040506"}
		check := func(data []byte, err error) []byte {
			if err != nil {
				t.Fatal(err)
			}
			return data
		}
		data := check(dlh.Append(check(xqh.Append(check(md.Append(nil, own)), own)), own))
		var w rfh2.Writer
		w.Begin(check(rfh2.AppendRFH(data, []rfh2.Pair{{Name: "topic", Value: "a/b"}}, own, as("MQHRF2"))), own, as("MQSTR"), 1200)
		w.Folder("<usr><k>é€</k></usr>")
		written = append(written, ibmMessage{Data: hex.EncodeToString(check(w.End())) + "c1", Encoding: own.Encoding, CCSID: own.CCSID})
		want = append(want, []ibmHeader{
			ibmHeaderOf("MQMD", own, own, "MQHMDE", ibmFields{"Version": "1"}),
			ibmHeaderOf("MQMDE", own, own, "MQXMIT", ibmFields{"MsgSeqNumber": "3", "OriginalLength": "-1"}),
			ibmHeaderOf("MQXQH", own, own, "MQDEAD", ibmFields{"RemoteQName": "PAY.IN", "RemoteQMgrName": "QM9", "Priority": "7"}),
			ibmHeaderOf("MQDLH", own, own, "MQHRF", ibmFields{
				"Reason": "2053", "DestQName": "Q", "DestQMgrName": "QM", "PutApplType": "7", "PutApplName": "mca", "PutDate": "20310102", "PutTime": "03040506",
			}),
			ibmHeaderOf("MQRFH", own, own, "MQHRF2").with(ibmElement{"", "topic", "String", "a/b"}),
			ibmHeaderOf("MQRFH2", own, own, "MQSTR").with(ibmElement{"usr", "k", "String", "é€"}),
		})
	}
	for i, got := range askIBM(t, "read", written) {
		ibmCheck(t, got, want[i], "c1")
	}
}
