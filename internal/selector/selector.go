// Package selector compiles and evaluates JMS message selectors (Jakarta Messaging 3.1, section 3.8).
package selector

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/crossmq/crossmq/message"
)

// Limits on a selector.
const (
	MaxLength = 64 << 10
	MaxDepth  = 100
)

// Selector is a compiled selector. It is safe for concurrent use.
type Selector struct {
	text      string
	condition condition
	portable  bool
}

// Error is a fault in a selector's text.
type Error struct {
	Column int // in characters, from 1
	Cause  string
}

func (e *Error) Error() string { return fmt.Sprintf("column %d: %s", e.Column, e.Cause) }

// Compile reads a selector. An empty one selects every message. An error is an *Error.
func Compile(text string) (*Selector, error) {
	if len(text) > MaxLength {
		return nil, &Error{1, fmt.Sprintf("the selector is longer than %d bytes", MaxLength)}
	}
	if strings.TrimSpace(text) == "" {
		return &Selector{text: "TRUE", condition: func(*message.Message) truth { return yes }, portable: true}, nil
	}
	rareSpace := func(r rune) bool { return unicode.IsSpace(r) && !strings.ContainsRune(" \t\n\r\f", r) }
	p := parser{scanner: scanner{text: text}, portable: !strings.ContainsFunc(text, rareSpace)}
	p.advance()
	root := p.or()
	if p.token.kind != end {
		p.fail(p.token, "expected an operator or the end")
	}
	condition := p.asCondition(root)
	if p.err != nil {
		return nil, p.err
	}
	return &Selector{text, condition, p.portable}, nil
}

// Match reports whether the selector is true for m, which unknown is not.
func (s *Selector) Match(m *message.Message) bool { return s.condition(m) == yes }

// Portable returns the text, and whether a broker would choose the same messages by it. Brokers show header fields
// and provider properties each in their own way, and depart from Java's arithmetic.
func (s *Selector) Portable() (text string, ok bool) { return s.text, s.portable }
