package rfh2

import (
	"fmt"
	"strings"
)

// MaxDepth is the most groups that may lie inside one another in a folder.
const MaxDepth = 64

// Reader reads the elements of a folder. It is not an XML parser: real folders have names that XML forbids, and use
// the prefix xsi without declaring it.
type Reader struct {
	folder Folder
	at     int
	name   string
	done   bool
	err    error
}

// Read returns a reader that has read the folder's opening tag.
func (f Folder) Read() Reader {
	r := Reader{folder: f}
	var root Element
	r.skipBlanks()
	empty := r.openingTag(&root)
	if r.name = root.Name; empty {
		r.finish()
	}
	return r
}

// Name returns the folder's name, or "" if it does not start with a tag.
func (r *Reader) Name() string { return r.name }

// Next reads the folder's next element into e. It returns false at the end and on an error.
func (r *Reader) Next(e *Element) bool {
	if r.done {
		return false
	}
	if r.closes(r.name) {
		r.finish()
	} else {
		r.element(e, 0)
	}
	return !r.done
}

// Err returns the error that ended the reading.
func (r *Reader) Err() error { return r.err }

func (r *Reader) finish() {
	if r.skipBlanks(); r.at < len(r.folder.Text) {
		r.fail("text follows the closing tag")
	}
	r.done = true
}

func (r *Reader) fail(problem string) {
	if r.err == nil {
		r.err = &Error{ReasonFolder, fmt.Sprintf("folder %.40q", r.name), r.folder.Offset + r.at, problem}
	}
	r.done = true
}

func (r *Reader) element(e *Element, depth int) {
	text, start := r.folder.Text, r.at
	*e = Element{Offset: r.folder.Offset + start}
	if empty := r.openingTag(e); !empty && !r.done {
		length := strings.IndexByte(text[r.at:], '<')
		if length >= 0 && strings.HasPrefix(text[r.at+length:], "</") {
			e.Value = unescape(text[r.at : r.at+length])
			r.at += length
		}
		for !r.done && !r.closes(e.Name) {
			if depth == MaxDepth {
				r.fail(fmt.Sprintf("groups lie more than %d deep", MaxDepth))
				return
			}
			var inner Element
			r.element(&inner, depth+1)
			e.Group, e.Required = true, e.Required || inner.Required
		}
	}
	e.Markup = text[start:r.at]
}

// closes skips blanks, and reads the closing tag of that name if a closing tag is next.
func (r *Reader) closes(name string) bool {
	if r.skipBlanks(); !r.skip("</") {
		return false
	}
	named := r.skip(name)
	if r.skipBlanks(); !named || !r.skip(">") {
		r.fail("a closing tag does not match its opening tag")
	}
	return true
}

// openingTag reads a tag with its attributes, and reports whether it closes itself.
func (r *Reader) openingTag(e *Element) (empty bool) {
	if !r.skip("<") {
		r.fail("a tag is missing")
		return false
	}
	if e.Name = r.word(); e.Name == "" {
		r.fail("a tag has no name")
	}
	for !r.done {
		if r.skipBlanks(); r.skip(">") {
			return false
		}
		if r.skip("/>") {
			return true
		}
		r.attribute(e)
	}
	return false
}

func (r *Reader) attribute(e *Element) {
	name := r.word()
	r.skipBlanks()
	assigned := r.skip("=")
	r.skipBlanks()
	rest, length := r.folder.Text[r.at:], -1
	if assigned && rest != "" && (rest[0] == '\'' || rest[0] == '"') {
		length = strings.IndexByte(rest[1:], rest[0])
	}
	if length < 0 {
		r.fail("a tag is not closed, or an attribute has no quoted value")
		return
	}
	r.at += length + 2
	switch value := rest[1 : 1+length]; name {
	case "dt":
		e.Type = value
	case "name":
		e.Key, e.Keyed = unescape(value), true
	case "xsi:nil":
		e.Nil = value == "true" || value == "1"
	case "sr":
		e.Required = true
	}
}

func (r *Reader) word() string {
	text, end := r.folder.Text, r.at
	for ; end < len(text); end++ {
		if c := text[end]; c <= '>' && (c <= ' ' || c >= '<' || c == '/') {
			break
		}
	}
	word := text[r.at:end]
	r.at = end
	return word
}

func (r *Reader) skip(s string) bool {
	found := strings.HasPrefix(r.folder.Text[r.at:], s)
	if found {
		r.at += len(s)
	}
	return found
}

func (r *Reader) skipBlanks() {
	for text := r.folder.Text; r.at < len(text) && text[r.at] <= ' '; {
		r.at++
	}
}
