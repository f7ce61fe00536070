package mq_test

import (
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

var (
	now       = time.UnixMilli(1925000000000)
	withMD    = mq.Options{Envelope: mq.MQ}
	withoutMD = mq.Options{Envelope: mq.RFH2}
	noRFH2    = mq.Options{Envelope: mq.MQ, PropertyControl: mq.NoProperties}
	compat    = mq.Options{Envelope: mq.MQ, PropertyControl: mq.Compatible}

	java     = rfh2.Form{Encoding: 273, CCSID: 1208, Format: rfh2.FormatRFH2}
	zOS      = rfh2.Form{Encoding: 785, CCSID: 500, Format: rfh2.FormatRFH2}
	utf8Text = rfh2.Form{Encoding: 273, CCSID: 1208, Format: rfh2.FormatString}
	zOSText  = rfh2.Form{Encoding: 785, CCSID: 500, Format: rfh2.FormatString}
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func named(f rfh2.Form, format string) rfh2.Form {
	f.Format = format
	return f
}

// header returns an MQRFH2 with those folders.
func header(own, next rfh2.Form, folders ...string) string {
	var w rfh2.Writer
	w.Begin(nil, own, next, 1208)
	for _, folder := range folders {
		w.Folder(folder)
	}
	return string(must(w.End()))
}

// described returns data behind an MQMD with the usual values, after any changes.
func described(next rfh2.Form, data string, changes ...func(md *rfh2.MD)) []byte {
	md := rfh2.NewMD()
	md.Next, md.Priority, md.Persistence = next, 4, 1
	for _, change := range changes {
		change(&md)
	}
	return append(must(md.Append(nil, java)), data...)
}

// jms returns an MQMD and an MQRFH2 with those folders, before text.
func jms(text string, folders ...string) []byte {
	return described(java, header(java, utf8Text, folders...)+text)
}

// parts is a message in the MQ form, taken apart without the mapping.
type parts struct {
	md      rfh2.MD
	chain   []rfh2.Header
	folders string
	form    rfh2.Form
	body    string
}

func split(data []byte) (p parts) {
	var at int
	var err error
	if p.md, _, at, err = rfh2.ParseMD(data); err != nil {
		panic(err)
	}
	for p.form = p.md.Next; rfh2.IsHeader(p.form.Format); {
		h := must(rfh2.ParseHeader(data, at, p.form))
		for _, f := range must(h.Folders(nil)) {
			p.folders += f.Text
		}
		p.chain, p.form, at = append(p.chain, h), h.Next, h.End()
	}
	p.body = string(data[at:])
	return p
}

func (p parts) formats() (list string) {
	for _, h := range p.chain {
		list += h.Form.Format + " "
	}
	return list + p.form.Format
}

func write(line string, o mq.Options) parts {
	m := messagetest.Parse(line)
	return split(must(mq.Append(nil, &m, o, now)))
}

func read(data []byte, o mq.Options) *message.Message {
	m := must(mq.Decode(data, o, now))
	return &m
}

// rewritten returns the message encoded anew, as after an edit.
func rewritten(m *message.Message, o mq.Options) []byte {
	edited := m.Edit()
	return must(mq.Append(nil, &edited, o, now))
}

func sameMessage(t *testing.T, got *message.Message, line string) {
	t.Helper()
	want := messagetest.Parse(line)
	if got, want := messagetest.Canonical(got), messagetest.Canonical(&want); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func contains(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got  %s\nwant %s in it", got, want)
	}
}

func isFault(t *testing.T, err error, reason message.Reason, text string) {
	t.Helper()
	if f, ok := err.(*message.Fault); !ok || f.Reason != reason || !strings.Contains(f.Text, text) { //nolint:errorlint // it must not be wrapped
		t.Errorf("got %#v, want a fault %d with %q", err, reason, text)
	}
}

func id(s string) (id [24]byte) {
	copy(id[:], s)
	return id
}
