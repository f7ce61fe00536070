package copybook

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// node is one JSON value, or one key. Those within an object or array follow it.
type node struct {
	start, end int32 // in the text; a string's are within its quotes
	next       int32 // the node after all that are within this one
	kind       byte  // { [ " or, for a number, 0; else the first letter of the literal
	escaped    bool
}

// maxDepth is an array and an object for each level of a copybook.
const maxDepth = 2 * 50

// scanner takes JSON text apart in one pass, without copying. It is several times as fast as encoding/json.
type scanner struct {
	text  []byte
	at    int
	nodes []node
}

func (s *scanner) scan(text []byte) error {
	s.text, s.at, s.nodes = bytes.TrimPrefix(text, []byte("\uFEFF")), 0, s.nodes[:0]
	if len(text) > 1<<30 {
		return fmt.Errorf("the JSON is longer than %d bytes", 1<<30)
	}
	if s.peek(); s.at == len(s.text) {
		return errors.New("the JSON is empty")
	}
	if !s.value(0) || s.peek() != 0 || s.at < len(s.text) {
		return fmt.Errorf("the JSON is malformed, or nested too deep, at offset %d", s.at)
	}
	return nil
}

// peek passes white space and returns the next byte, or 0.
func (s *scanner) peek() byte {
	for ; s.at < len(s.text); s.at++ {
		if b := s.text[s.at]; b > ' ' || b != ' ' && b != '\t' && b != '\n' && b != '\r' {
			return b
		}
	}
	return 0
}

func (s *scanner) accept(b byte) bool {
	found := s.peek() == b
	if found {
		s.at++
	}
	return found
}

func (s *scanner) add(kind byte, start, end int, escaped bool) {
	s.nodes = append(s.nodes, node{int32(start), int32(end), int32(len(s.nodes) + 1), kind, escaped})
}

func (s *scanner) value(depth int) bool {
	switch kind := s.peek(); kind {
	case '"':
		return s.string()
	case '{', '[':
		index, closer := len(s.nodes), kind+2
		s.add(kind, s.at, s.at, false)
		s.at++
		for first := true; !s.accept(closer); first = false {
			if depth == maxDepth || !first && !s.accept(',') {
				return false
			}
			if kind == '{' && (s.peek() != '"' || !s.string() || !s.accept(':')) || !s.value(depth+1) {
				return false
			}
		}
		s.nodes[index].next = int32(len(s.nodes))
		return true
	case 'n', 't', 'f':
		for _, word := range [...]string{"null", "true", "false"} {
			if end := s.at + len(word); end <= len(s.text) && string(s.text[s.at:end]) == word {
				s.add(kind, s.at, end, false)
				s.at = end
				return true
			}
		}
		return false
	default:
		n := numberLength(s.text[s.at:])
		s.add(0, s.at, s.at+n, false)
		s.at += n
		return n > 0
	}
}

func (s *scanner) string() bool {
	text, escaped := s.text, false
	for i := s.at + 1; i < len(text); i++ {
		switch b := text[i]; {
		case b > '"' && b != '\\':
		case b == '"':
			s.add('"', s.at+1, i, escaped)
			s.at = i + 1
			return true
		case b == '\\':
			escaped = true
			i++
		case b < ' ':
			s.at = i
			return false
		}
	}
	return false
}

// numberLength returns the length of the number that text starts with, or 0. It allows leading zeros.
func numberLength(text []byte) int {
	const longest = 400
	digits := func(i int) (end int, ok bool) {
		for end = i; end < len(text) && text[end]-'0' <= 9; {
			end++
		}
		return end, end > i
	}
	i := 0
	if len(text) > 0 && text[0] == '-' {
		i++
	}
	i, ok := digits(i)
	if ok && i < len(text) && text[i] == '.' {
		i, ok = digits(i + 1)
	}
	if ok && i < len(text) && text[i]|0x20 == 'e' {
		if i++; i < len(text) && (text[i] == '+' || text[i] == '-') {
			i++
		}
		i, ok = digits(i)
	}
	if !ok || i > longest {
		return 0
	}
	return i
}

// content returns the text of a node, with a string's escapes undone.
func (s *scanner) content(n *node) ([]byte, error) {
	if !n.escaped {
		return s.text[n.start:n.end], nil
	}
	quoted := s.text[n.start-1 : n.end+1]
	var value string
	// encoding/json puts U+FFFD for what is no character, which would pass for one.
	replacements := bytes.Count(quoted, []byte("\uFFFD")) + bytes.Count(bytes.ToLower(quoted), []byte(`\ufffd`))
	if json.Unmarshal(quoted, &value) != nil || !utf8.Valid(quoted) || strings.Count(value, "\uFFFD") > replacements {
		return nil, fmt.Errorf("the string at offset %d of the JSON is malformed", n.start-1)
	}
	return []byte(value), nil
}
