// Package inspect shows what is in IBM MQ messages, and converts streams of text and records. It connects to nothing.
package inspect

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/mapping/dump"
	"github.com/crossmq/crossmq/rfh2"
)

// MaxMessage is the largest file that holds one message. A dump may be of any size.
const MaxMessage = 1 << 30

// Options say how to read and show messages.
type Options struct {
	// Form stands in for a missing MQMD. What it leaves zero is detected.
	Form rfh2.Form
	JSON bool
}

var dumpStart = regexp.MustCompile(`(?i)^\s*(\*[^\r\n]*[\r\n]\s*)*(\* (DMPMQMSG|QLOAD)|A[ \t]+[A-Z]{3}[ \t]|N[ \t]*[\r\n]|X [0-9A-F]{2}|S ")`)

// Show writes a view of a dump's messages, or of one message. It shows all that it can of a damaged message, goes on
// to the next, and in the end returns the first fault.
func Show(w io.Writer, r io.Reader, o Options) error {
	const sniffed = 64 << 10
	in, out, show := bufio.NewReaderSize(r, sniffed), bufio.NewWriterSize(w, sniffed), view(writeText)
	if o.JSON {
		show = writeJSON
	}
	head, _ := in.Peek(sniffed)
	// Without marks and NULs, the start of a dump in UTF-16 looks like that of any other.
	if o.Form.Format == "" && dumpStart.Match(bytes.ReplaceAll(bytes.TrimLeft(head, "\xff\xfe\uFEFF"), []byte{0}, nil)) {
		err := showDump(out, dump.NewReader(in), show, o.JSON)
		return cmp.Or(out.Flush(), err)
	}
	data, err := io.ReadAll(io.LimitReader(in, MaxMessage+1))
	if err != nil {
		return err
	}
	if len(data) > MaxMessage {
		return fmt.Errorf("the message is larger than %d bytes", MaxMessage)
	}
	f := examineFile(data, o.Form)
	show(out, &f)
	return cmp.Or(out.Flush(), f.err)
}

func examineFile(data []byte, given rfh2.Form) finding {
	if given.Format == "" && startsWithMD(data) {
		return examine(data)
	}
	found, _ := rfh2.Detect(data)
	return examineData(data, rfh2.Form{
		Format:   cmp.Or(given.Format, found.Format),
		CCSID:    cmp.Or(given.CCSID, found.CCSID, codec.UTF8),
		Encoding: cmp.Or(given.Encoding, found.Encoding, rfh2.BigEndian),
	})
}

func showDump(w *bufio.Writer, messages *dump.Reader, show view, json bool) (first error) {
	for n := 1; ; n++ {
		data, err := messages.Read()
		if errors.Is(err, io.EOF) {
			return first
		}
		if data == nil {
			return err
		}
		f := examine(data)
		if err != nil {
			f.message, f.err = nil, err
		}
		if first == nil && f.err != nil {
			first = fmt.Errorf("message %d: %w", n, f.err)
		}
		if !json {
			fmt.Fprintf(w, "=== Message %d\n\n", n)
		}
		show(w, &f)
		if _, err := w.Write(nil); err != nil { // that of an earlier write
			return err
		}
	}
}
