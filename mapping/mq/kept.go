package mq

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

// The properties that hold the parts of an MQ message for which JMS has no place.
const (
	// headerPrefix and a header's place in the chain, from 1, name "FORMAT CCSID ENCODING HEX". The MQRFH2 has the
	// first place that is left free.
	headerPrefix = "JMS_IBM_Header_"
	// folderPrefix and a number from 1 name the text of a folder, or of what is left of one that was taken apart.
	folderPrefix = "JMS_IBM_Folder_"
	// requiredName lists, between blanks, the properties that are marked as required.
	requiredName = "JMS_IBM_Required"
)

// MaxHeaders is the most headers that may follow an MQMD.
const MaxHeaders = 64

type keptHeader struct {
	number int
	rfh2.Header
}

type keptFolder struct {
	number   int
	name     string
	text     string // only the elements, if it is a JMS folder
	required bool
}

// kept holds what Append finds in those properties.
type kept struct {
	headers []keptHeader
	folders []keptFolder
}

// take keeps f if it is a well-formed header or folder. Anything else is an ordinary property.
func (k *kept) take(f *message.Field, headers bool) bool {
	if !strings.HasPrefix(f.Name, "JMS_IBM_") || f.Value.Type() != message.String {
		return false
	}
	if n := numberAfter(headerPrefix, f.Name); n > 0 && headers && len(k.headers) < MaxHeaders {
		h, ok := parseHeader(f.Value.Str())
		if ok {
			k.headers = append(k.headers, keptHeader{n, h})
		}
		return ok
	}
	if n := numberAfter(folderPrefix, f.Name); n > 0 && len(k.folders) < rfh2.MaxFolders {
		folder, ok := parseFolder(f.Value.Str())
		if folder.number = n; ok {
			k.folders = append(k.folders, folder)
		}
		return ok
	}
	return false
}

// sort puts everything in order, and returns how many headers precede the MQRFH2.
func (k *kept) sort() (before int) {
	slices.SortStableFunc(k.headers, func(a, b keptHeader) int { return a.number - b.number })
	slices.SortStableFunc(k.folders, func(a, b keptFolder) int { return a.number - b.number })
	for before < len(k.headers) && k.headers[before].number == before+1 {
		before++
	}
	return before
}

func numberAfter(prefix, name string) int {
	digits, found := strings.CutPrefix(name, prefix)
	if !found {
		return 0
	}
	n, _ := strconv.ParseUint(digits, 10, 16)
	return int(n)
}

func numbered(prefix string, n int, text string) message.Field {
	return message.Field{Name: prefix + strconv.Itoa(n), Value: message.StringValue(text)}
}

// headerText leaves out what the header says of the next one, which is written anew each time.
func headerText(h rfh2.Header) (string, error) {
	data, err := h.Append(nil, rfh2.Form{})
	return fmt.Sprintf("%s %d %d %X", h.Form.Format, h.Form.CCSID, h.Form.Encoding, data), err
}

func parseHeader(text string) (h rfh2.Header, ok bool) {
	var words [3]string // from the right, since a format may hold blanks
	for i := range words {
		at := strings.LastIndexByte(text, ' ')
		if at < 0 {
			return h, false
		}
		text, words[i] = text[:at], text[at+1:]
	}
	data, err := hex.DecodeString(words[0])
	encoding, hasEncoding := int32Of(message.StringValue(words[1]))
	ccsid, hasCCSID := int32Of(message.StringValue(words[2]))
	if err != nil || !hasEncoding || !hasCCSID || text == rfh2.FormatRFH2 {
		return h, false
	}
	h, err = rfh2.ParseHeader(data, 0, rfh2.Form{Encoding: encoding, CCSID: ccsid, Format: text})
	return h, err == nil && h.End() == len(data)
}

// parseFolder refuses text that would set a header field or a property behind the message's back.
func parseFolder(text string) (k keptFolder, ok bool) {
	r := rfh2.Folder{Text: text}.Read()
	k = keptFolder{name: r.Name(), text: text}
	var e rfh2.Element
	var elements []byte
	for r.Next(&e) {
		k.required = k.required || e.Required
		if _, hasSlot := slotOf(k.name, &e); hasSlot || k.name == usrFolder && isProperty(&e) {
			return k, false
		}
		elements = append(elements, e.Markup...)
	}
	if isJMSFolder(k.name) {
		k.text = message.View(elements)
		return k, r.Err() == nil && k.text != "" && utf8.ValidString(text)
	}
	return k, k.name != "" && k.name != cmqFolder && utf8.ValidString(text)
}

// appendException adds the properties that show an MQDLH as WebSphere shows a dead letter.
func appendException(fields message.Fields, h rfh2.Header) message.Fields {
	dlh, ok := h.DLH()
	if !ok || fields.Get(message.ExceptionPrefix+"Reason").Present() {
		return fields
	}
	place := message.Place{Kind: message.Queue, Manager: dlh.DestQMgrName, Name: dlh.DestQName}
	fields = append(fields,
		message.Field{Name: message.ExceptionPrefix + "Reason", Value: message.IntValue(dlh.Reason)},
		message.Field{Name: message.ExceptionPrefix + "ProblemDestination", Value: message.StringValue(strings.ToValidUTF8(place.String(), "\uFFFD"))})
	if at := putTime(dlh.PutDate, dlh.PutTime); at.Present() {
		fields = append(fields, message.Field{Name: message.ExceptionPrefix + "Timestamp", Value: at})
	}
	return fields
}
