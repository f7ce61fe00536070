package rfh2_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/rfh2"
)

var (
	java = rfh2.Form{Encoding: 273, CCSID: 1208, Format: rfh2.FormatRFH2}
	text = rfh2.Form{Encoding: 273, CCSID: 1208, Format: rfh2.FormatString}
	// own lists the forms of a header: both byte orders, in ASCII and in EBCDIC.
	own = []rfh2.Form{{Encoding: 273, CCSID: 1208}, {Encoding: 546, CCSID: 1208}, {Encoding: 273, CCSID: 500}, {Encoding: 546, CCSID: 500}}
)

func named(f rfh2.Form, format string) rfh2.Form {
	f.Format = format
	return f
}

// join writes strings as they are and numbers as big-endian longs.
func join(parts ...any) (b []byte) {
	for _, part := range parts {
		if n, ok := part.(int); ok {
			b = binary.BigEndian.AppendUint32(b, uint32(n))
		} else {
			b = append(b, part.(string)...)
		}
	}
	return b
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func elements(text string) (all []rfh2.Element, err error) {
	r := rfh2.Folder{Text: text, Offset: 100}.Read()
	for e := (rfh2.Element{}); r.Next(&e); {
		e.Markup, e.Offset = "", 0
		all = append(all, e)
	}
	return all, r.Err()
}

func fullMD() rfh2.MD {
	return rfh2.MD{
		Version: 2, Report: 2304, MsgType: 1, Expiry: 600, Feedback: 259, Next: rfh2.Form{Encoding: 785, CCSID: 500, Format: "MQSTR"},
		Priority: 7, Persistence: 1, MsgID: [24]byte{1, 23: 2}, CorrelID: [24]byte{3, 23: 4}, BackoutCount: 5,
		ReplyToQ: "APP.REPLY", ReplyToQMgr: "QM2", UserIdentifier: "twelve-chars", AccountingToken: [32]byte{6, 31: 7},
		ApplIdentityData: "a\x00b", PutApplType: 28, PutApplName: "pay[é]", PutDate: "20310102", PutTime: "03040506", ApplOriginData: "o",
		Extension: rfh2.Extension{GroupID: [24]byte{8, 23: 9}, MsgSeqNumber: 3, Offset: 10, MsgFlags: 24, OriginalLength: 11},
	}
}

func TestDescriptorOffsets(t *testing.T) {
	md := fullMD()
	data := must(md.Append(nil, own[0]))
	for at, want := range map[int][]byte{
		0: join("MD  ", 2, 2304, 1, 600, 259, 785, 500, "MQSTR   ", 7, 1, "\x01"), 71: join("\x02\x03"), 95: join("\x04", 5, "APP.REPLY "),
		148: join("QM2 "), 196: join("twelve-chars\x06"), 239: join("\x07a\x00b "), 272: join(28, "pay"),
		304: join("2031010203040506o   \x08"), 347: join("\x09", 3, 10, 24, 11),
	} {
		if !bytes.HasPrefix(data[at:], want) || len(data) != rfh2.MD2Length {
			t.Errorf("at %d of %d: %q, want %q", at, len(data), data[at:at+len(want)], want)
		}
	}
	if data := must(md.Append(nil, own[3])); !bytes.HasPrefix(data, []byte("\xd4\xc4\x40\x40\x02\x00\x00\x00")) {
		t.Errorf("little-endian EBCDIC starts %x", data[:8])
	}
}

func TestDescriptorsReturnInEveryForm(t *testing.T) {
	extended, plain := fullMD(), fullMD()
	extended.Version, plain.Version, plain.Extension = 1, 1, rfh2.NewMD().Extension
	for _, form := range own {
		for length, md := range map[int]rfh2.MD{364: fullMD(), 324 + 72: extended, 324: plain} {
			data := must(md.Append([]byte("kept"), form))[4:]
			got, found, end, err := rfh2.ParseMD(append(data, "body"...))
			if got != md || found != form || end != length || err != nil {
				t.Errorf("%v, %d bytes: %+v, %v, %d, %v", form, length, got, found, end, err)
			}
		}
	}
}

func TestTextEndsAtNUL(t *testing.T) {
	md := fullMD()
	data := must(md.Append(nil, own[0]))
	copy(data[100:], "Q1 \x00junk")
	copy(data[320:], "\x00\x00\x00\x00")
	if got, _, _, err := rfh2.ParseMD(data); got.ReplyToQ != "Q1" || got.ApplOriginData != "" || err != nil {
		t.Errorf("%q, %q, %v", got.ReplyToQ, got.ApplOriginData, err)
	}
}

func TestChainInEveryForm(t *testing.T) {
	pairs := []rfh2.Pair{{"MQPSTopic", `a "b" é`}, {"empty", ""}, {"k", "v"}}
	for _, form := range own {
		xqh := rfh2.XQH{RemoteQName: "PAY.IN", RemoteQMgrName: "QM9", MD: fullMD()}
		xqh.MD.Version, xqh.MD.Extension, xqh.MD.Next = 1, rfh2.NewMD().Extension, named(own[1], rfh2.FormatDLH)
		dlh := rfh2.DLH{Reason: 2053, DestQName: "Q", DestQMgrName: "QM", Next: named(form, rfh2.FormatRFH), PutApplType: 7, PutDate: "20310102"}
		data := must(xqh.Append(nil, form))
		data = must(dlh.Append(data, own[1]))
		data = must(rfh2.AppendRFH(data, pairs, form, rfh2.Form{Encoding: 273, CCSID: -2, Format: "MQSTR"}))

		first := must(rfh2.ParseHeader(data, 0, named(form, rfh2.FormatXQH)))
		second := must(rfh2.ParseHeader(data, first.End(), first.Next))
		third := must(rfh2.ParseHeader(data, second.End(), second.Next))
		gotXQH, _ := first.XQH()
		gotDLH, _ := second.DLH()
		if gotXQH != xqh || gotDLH != dlh || !slices.Equal(must(third.Pairs()), pairs) || second.End() != 428+172 {
			t.Errorf("%v: %+v, %+v, %q", form, gotXQH, gotDLH, must(third.Pairs()))
		}
		if want := (rfh2.Form{Encoding: 273, CCSID: form.CCSID, Format: "MQSTR"}); third.Next != want || third.End() != len(data) || len(data)%4 != 0 {
			t.Errorf("%v: the body is %v at %d", form, third.Next, third.End())
		}
		for _, h := range []rfh2.Header{first, second, third} {
			if got := must(rfh2.ParseHeader(must(h.Append([]byte("kept"), text)), 4, h.Form)); got.Next != text {
				t.Errorf("%v relinked describes %v", h.Form, got.Next)
			}
		}
	}
}

func TestIMSHeaderPassesItsOwnLabelOn(t *testing.T) {
	data := join("IIH ", 1, 84, 0, 99, "MQIMSVS ", strings.Repeat("\x00", 56))
	h := must(rfh2.ParseHeader(data, 0, rfh2.Form{Encoding: 273, CCSID: 819, Format: rfh2.FormatIMS}))
	if want := (rfh2.Form{Encoding: 273, CCSID: 819, Format: "MQIMSVS"}); h.Next != want || !bytes.Equal(must(h.Append(nil, want)), data) {
		t.Errorf("it describes %v", h.Next)
	}
}

func TestWriterLayout(t *testing.T) {
	var w rfh2.Writer
	w.Begin(nil, java, text, 1208)
	w.Open("jms")
	w.Close()
	w.Open("usr")
	w.Element(&rfh2.Element{Name: "n", Type: "i4", Value: "7"})
	w.Close()
	w.Folder("<ab>123</ab>")
	want := join("RFH ", 2, 84, 273, 1208, "MQSTR   ", 0, 1208, 28, "<usr><n dt='i4'>7</n></usr> ", 12, "<ab>123</ab>")
	if got := must(w.End()); !bytes.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestRandomFoldersReturn(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	pieces := []string{"", " ", "é", "😀", "<", ">", "&", "&amp;", `"`, "'", "</usr>", "\r\n", "x"}
	random := func() string { return pieces[r.IntN(len(pieces))] + pieces[r.IntN(len(pieces))] }
	for range 500 {
		form := named(own[r.IntN(4)], rfh2.FormatRFH2)
		var w rfh2.Writer
		w.Begin(nil, form, text, []int{1208, 1200, 13488, 17584}[r.IntN(4)])
		w.Open("usr")
		var want []rfh2.Element
		for range 1 + r.IntN(4) {
			e := rfh2.Element{Name: "net$größe", Value: random(), Key: random(), Keyed: true, Nil: r.IntN(4) == 0, Required: r.IntN(4) == 0}
			w.Element(&e)
			want = append(want, e)
		}
		w.Close()
		data := must(w.End())
		found, _ := rfh2.Detect(data)
		folders := must(must(rfh2.ParseHeader(data, 0, found)).Folders(nil))
		if got := must(elements(folders[0].Text)); !reflect.DeepEqual(got, want) || found != form || len(data)%4 != 0 {
			t.Fatalf("%q in %v: %+v", data, found, got)
		}
	}
}

func TestFolderPadding(t *testing.T) {
	for ccsid, data := range map[int]string{1208: "<a/> \x00junk\x00\x00", 1200: "\xfe\xff\x00<\x00a\x00/\x00>\xfe\xff"} {
		h := must(rfh2.ParseHeader(join("RFH ", 2, 52, 273, 1208, "MQSTR   ", 0, ccsid, 12, data), 0, java))
		if got := must(h.Folders(nil)); len(got) != 1 || got[0] != (rfh2.Folder{Text: "<a/>", Offset: 40}) {
			t.Errorf("CCSID %d: %+v", ccsid, got)
		}
	}
}

func TestFolderGrammar(t *testing.T) {
	for folder, want := range map[string][]rfh2.Element{
		"<usr/>":                          nil,
		"<usr><net$amt>5</net$amt></usr>": {{Name: "net$amt", Value: "5"}},
		"<usr content='properties'>\n <a dt = \"i4\" copy='none'> 1 </a >\n <b/></usr>": {{Name: "a", Type: "i4", Value: " 1 "}, {Name: "b"}},
		`<usr><a xmlns:xsi="x/y>" xsi:nil="true" /></usr>`:                              {{Name: "a", Nil: true}},
		"<usr><a>&lt;&apos;&#65;&#x20AC;&#xd83d;&#xde00; R&D &bad; ></a></usr>":         {{Name: "a", Value: "<'A€😀 R&D &bad; >"}},
		"<mq><g> <h><i sr='required'>1</i></h> </g><j>2</j></mq>":                       {{Name: "g", Group: true, Required: true}, {Name: "j", Value: "2"}},
	} {
		if got, err := elements(folder); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %+v, %v", folder, got, err)
		}
	}
}

func TestErrorsNameFieldAndOffset(t *testing.T) {
	md := fullMD()
	good := must(md.Append(nil, own[0]))
	parseMD := func(data []byte) error { _, _, _, err := rfh2.ParseMD(data); return err }
	write := func(md rfh2.MD) error { _, err := md.Append(nil, own[2]); return err }
	folder := func(text string) error { _, err := elements(text); return err }
	header := func(format string, parts ...any) error {
		h, err := rfh2.ParseHeader(append(make([]byte, 100), join(parts...)...), 100, named(java, format))
		if err == nil {
			_, err = h.Folders(nil)
		}
		if err == nil {
			_, err = h.Pairs()
		}
		return err
	}
	rest := string(join(273, 1208, "MQSTR   ", 0, 1208))
	for _, c := range []struct {
		err    error
		reason int32
		want   string
	}{
		{parseMD(nil), 2026, "MQMD at offset 0: needs 324 bytes, but 0 are left"},
		{parseMD(good[:340]), 2026, "MQMD at offset 0: needs 364 bytes"},
		{parseMD(join("XX  ", string(good[4:]))), 2026, "MQMD StrucId at offset 0"},
		{parseMD(join("MD  ", 3, string(good[8:]))), 2026, "MQMD Version at offset 4: is 3"},
		{parseMD(join("MD  ", 1, string(good[8:32]), "MQHMDE  ", string(good[40:]))), 2248, "MQMDE at offset 324: needs 72"},
		{write(rfh2.MD{UserIdentifier: "thirteen-char"}), 2026, "MQMD UserIdentifier at offset 196: takes 13 bytes"},
		{write(rfh2.MD{ReplyToQ: "€"}), 2026, "MQMD ReplyToQ at offset 100: character U+20AC"},
		{header("MQDEAD", "DLH "), 2141, "MQDLH at offset 100"},
		{header("MQXMIT", "XQH "), 2260, "MQXQH at offset 100"},
		{header("MQHREF", "RMH ", 1, 8, rest), 2142, "MQ header StrucLength at offset 108"},
		{header("MQHRF2", "RFH ", 1, 36, rest), 2334, "MQRFH2 Version at offset 104"},
		{header("MQHRF2", "RFH ", 2, 1<<31-1, rest), 2334, "MQRFH2 StrucLength at offset 108: is 2147483647"},
		{header("MQHRF2", "RFH ", 2, 38, rest, "ab"), 2334, "MQRFH2 NameValueLength at offset 136"},
		{header("MQHRF2", "RFH ", 2, 44, rest, -4, "<a/>"), 2334, "MQRFH2 NameValueLength at offset 136: is -4"},
		{header("MQHRF2", "RFH ", 2, 44, rest, 4, "<\xff/>"), 2334, "MQRFH2 NameValueData at offset 140: byte 0xFF"},
		{header("MQHRF2", "RFH ", 2, 44, rest[:20], 9, 4, "<a/>"), 2334, "unknown source CCSID 9"},
		{header("MQHRF2", "RFH ", 2, 36+8*1025, rest, strings.Repeat("\x00\x00\x00\x04<a/>", 1025)), 2334, "limit of 1024 folders"},
		{header("MQHRF", "RFH ", 1, 40, rest[:20], `a b c "d`), 2335, "MQRFH NameValueString at offset 136"},
		{folder("<usr><a>1</b></usr>"), 2421, `folder "usr" at offset 111: a closing tag does not match`},
		{folder("<usr><a>1"), 2421, "at offset 108: a tag is missing"},
		{folder("<usr><a dt=i4>"), 2421, "no quoted value"},
		{folder("<usr></usr>x"), 2421, "text follows"},
		{folder(strings.Repeat("<g>", 100)), 2421, "more than 64 deep"},
	} {
		if e, ok := errors.AsType[*rfh2.Error](c.err); !ok || e.Reason != c.reason || !strings.Contains(e.Error(), c.want) {
			t.Errorf("got %v, want %d %s", c.err, c.reason, c.want)
		}
	}
}

func usualRFH2() []byte {
	var w rfh2.Writer
	w.Begin(nil, java, text, 1208)
	w.Folder("<mcd><Msd>jms_text</Msd></mcd>")
	w.Folder("<jms><Dst>queue:///ORDERS.IN</Dst><Tms>1925000000000</Tms><Cid>order-77</Cid><Dlv>2</Dlv></jms>")
	w.Folder("<usr><region>north</region><line dt='i4'>4</line><amount dt='r8'>12.5</amount><urgent dt='boolean'>1</urgent>" +
		"<account dt='i8'>1234567890</account><channel>web</channel><tenant>t9</tenant><trace>4bf92f3577b34da6</trace></usr>")
	return must(w.End())
}

func FuzzParse(f *testing.F) {
	md := fullMD()
	md.Next = java
	f.Add(append(must(md.Append(nil, own[0])), usualRFH2()...))
	md.Version, md.Next.Format = 1, rfh2.FormatRFH
	f.Add(must(rfh2.AppendRFH(must(md.Append(nil, own[3])), []rfh2.Pair{{"a", "b c"}}, java, text)))
	f.Fuzz(func(t *testing.T, data []byte) {
		md, _, at, err := rfh2.ParseMD(data)
		for form := md.Next; err == nil; {
			var h rfh2.Header
			if h, err = rfh2.ParseHeader(data, at, form); err != nil {
				break
			}
			if h.End() <= at || h.End() > len(data) {
				t.Fatalf("a header at %d ends at %d", at, h.End())
			}
			h.DLH()
			h.XQH()
			_, _ = h.Pairs()
			folders, _ := h.Folders(nil)
			for _, folder := range folders {
				_, _ = elements(folder.Text)
			}
			form, at = h.Next, h.End()
		}
		if _, ok := errors.AsType[*rfh2.Error](err); !ok {
			t.Fatalf("%T: %v", err, err)
		}
	})
}

func BenchmarkParseAndWrite(b *testing.B) {
	data := usualRFH2()
	var out []byte
	var folders []rfh2.Folder
	b.ReportAllocs()
	for b.Loop() {
		h := must(rfh2.ParseHeader(data, 0, java))
		folders = must(h.Folders(folders[:0]))
		var w rfh2.Writer
		w.Begin(out[:0], java, h.Next, 1208)
		for _, folder := range folders {
			r := folder.Read()
			w.Open(r.Name())
			var e rfh2.Element
			for r.Next(&e) {
				w.Element(&e)
			}
			w.Close()
		}
		out = must(w.End())
	}
	if !bytes.Equal(out, data) {
		b.Fatalf("wrote %q", out)
	}
}
