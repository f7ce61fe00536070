package inspect

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

// What Sections shows of a large message.
const (
	mostRows  = 200 // of all its MQ headers together, and again of its JMS fields
	mostValue = 2 << 10
	mostText  = 16 << 10
	mostBytes = 2 << 10
)

// Section is one part of a message, for people to read. Characters that would act on a display are spelled out.
type Section struct {
	Title string      `json:"title"`
	Rows  [][2]string `json:"rows,omitempty"`
	Text  string      `json:"text,omitempty"`
	// Derived marks an MQ header that the message does not have, but that an envelope would give it.
	Derived bool `json:"derived,omitempty"`
}

// Sections returns a message's MQ headers, its JMS fields and, last, its body. It cuts what is long, and says so.
func Sections(m *message.Message) []Section {
	f, derived := mqForm(m)
	var headers []Section
	room := mostRows
	for _, s := range f.structures {
		rows := s.rows()
		headers = append(headers, Section{Title: harmless(s.name, ""), Rows: shown(rows, len(rows), room), Derived: derived})
		room = max(0, room-len(rows))
	}
	if f.err != nil && !derived {
		headers = append(headers, Section{Title: "Unreadable MQ header", Text: harmless(f.err.Error(), "")})
	}
	var jms []Section
	if fields := slices.Concat(m.Headers, m.Properties); len(fields) > 0 || m.Key != nil {
		if m.Key != nil {
			fields = slices.Insert(fields, 0, message.Field{Name: "(key)", Value: message.TextOrBytes(m.Key)})
		}
		jms = []Section{{Title: "JMS fields", Rows: shown(jmsRows(fields[:min(len(fields), mostRows)]), len(fields), mostRows)}}
	}
	if derived {
		return slices.Concat(jms, headers, []Section{bodySection(m)})
	}
	return slices.Concat(headers, jms, []Section{bodySection(m)})
}

// mqForm reads the headers that a message came with, or has in its body, or else would be given.
func mqForm(m *message.Message) (f finding, derived bool) {
	data := m.Body.Data
	if format := mq.Envelope(m.Original.Format); format == mq.MQ || format == mq.RFH2 {
		data = m.Original.Data
	}
	if form, ok := rfh2.Detect(data); ok && !startsWithMD(data) {
		f.walk(data, 0, form)
		return f, false
	}
	if derived = !startsWithMD(data); derived {
		bare := m.Edit()
		if len(bare.Body.Data) > mostText {
			bare.Body.Data = []byte{}
		}
		data, _ = mq.Append(nil, &bare, mq.Options{}, time.Now()) // a message that has no MQ form shows none
	}
	return examineHeaders(data), derived
}

func startsWithMD(data []byte) bool {
	return bytes.HasPrefix(data, []byte("MD  ")) || bytes.HasPrefix(data, []byte("\xD4\xC4\x40\x40"))
}

// shown returns as many rows as there is room for, of a total.
func shown(rows [][2]string, total, room int) [][2]string {
	rows = rows[:min(len(rows), room)]
	for i, row := range rows {
		rows[i] = [2]string{harmless(clip(row[0], mostValue), ""), harmless(clip(row[1], mostValue), "")}
	}
	if total > len(rows) {
		rows = append(rows, [2]string{"…", fmt.Sprintf("%d more", total-len(rows))})
	}
	return rows
}

func clip(text string, most int) string {
	if len(text) <= most {
		return text
	}
	for range utf8.UTFMax - 1 {
		if !utf8.RuneStart(text[most]) {
			most--
		}
	}
	return fmt.Sprintf("%s… (%d more bytes)", text[:most], len(text)-most)
}

func bodySection(m *message.Message) Section {
	body := bridge.Readable(m).Body
	s := Section{Title: "Body: " + body.Kind.String()}
	switch {
	case body.Kind == message.NoBody:
		return Section{Title: "No body"}
	case body.Value.Present():
		s.Text = harmless(clip(body.Value.String(), mostText), "")
		return s
	case body.IsUTF8() || body.CCSID == 0 && looksLikeText(body.Data):
		s.Text = harmless(strings.ReplaceAll(clip(message.View(body.Data), mostText), "\r\n", "\n"), "\n\t")
	default:
		var text strings.Builder
		writeHex(&text, body.Data[:min(len(body.Data), mostBytes)], rfh2.Form{CCSID: cmp.Or(body.CCSID, codec.UTF8)})
		s.Text = text.String()
		if more := len(body.Data) - mostBytes; more > 0 {
			s.Text += fmt.Sprintf("… (%d more bytes)", more)
		}
	}
	if s.Title += ", " + bridge.ByteSize(len(m.Body.Data)).String(); m.Body.CCSID != 0 {
		s.Title += fmt.Sprintf(", CCSID %d", m.Body.CCSID)
	}
	return s
}

// looksLikeText is for bytes of no stated character set, which is how most Kafka and MQTT clients send JSON.
func looksLikeText(data []byte) bool {
	return utf8.Valid(data) && !bytes.ContainsFunc(data, func(r rune) bool { return r < ' ' && !strings.ContainsRune("\t\r\n", r) })
}

// AppendText writes a section for a terminal.
func (s Section) AppendText(dst []byte) []byte {
	if dst = append(dst, s.Title...); s.Derived {
		dst = append(dst, ", as an mq envelope would have it"...)
	}
	dst = appendRows(append(dst, '\n'), s.Rows)
	if s.Text != "" {
		dst = append(append(dst, strings.TrimSuffix(s.Text, "\n")...), '\n')
	}
	return dst
}
