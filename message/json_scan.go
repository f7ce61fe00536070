package message

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// token is a scalar, or the start of an object or an array.
type token struct {
	kind tokenKind
	text string // a string's is unescaped; it may share the scanner's text
}

type tokenKind uint8

const (
	nullToken tokenKind = iota
	boolToken
	numberToken
	stringToken
	arrayToken
	objectToken
)

// jsonScanner cuts JSON text into tokens, several times as fast as a json.Decoder.
type jsonScanner struct {
	text string
	at   int
}

// peek passes white space, and returns the rest of the text.
func (s *jsonScanner) peek() string {
	for ; s.at < len(s.text); s.at++ {
		if c := s.text[s.at]; c != ' ' && c != '\t' && c != '\n' && c != '\r' {
			break
		}
	}
	return s.text[s.at:]
}

// accept takes the word if it comes next.
func (s *jsonScanner) accept(word string) bool {
	found := strings.HasPrefix(s.peek(), word)
	if found {
		s.at += len(word)
	}
	return found
}

func (s *jsonScanner) expected(what string) error {
	if s.at == len(s.text) {
		return errors.New("the JSON ends too soon")
	}
	return errors.New("expected " + what)
}

// each reads the rest of an object or an array, up to closer. read takes one element.
func (s *jsonScanner) each(closer string, read func() error) error {
	for first := true; !s.accept(closer); first = false {
		if !first && !s.accept(",") {
			return s.expected("a comma or " + closer)
		}
		if err := read(); err != nil {
			return err
		}
	}
	return nil
}

// name reads a member's name and its colon.
func (s *jsonScanner) name() (string, error) {
	if !s.accept(`"`) {
		return "", s.expected("a name in double quotes")
	}
	name, err := s.string()
	if err == nil && !s.accept(":") {
		err = s.expected("a colon")
	}
	return name, err
}

func (s *jsonScanner) token() (token, error) {
	switch {
	case s.accept(`"`):
		text, err := s.string()
		return token{stringToken, text}, err
	case s.accept("{"):
		return token{kind: objectToken}, nil
	case s.accept("["):
		return token{kind: arrayToken}, nil
	case s.accept("null"):
		return token{kind: nullToken}, nil
	case s.accept("true"):
		return token{boolToken, "true"}, nil
	case s.accept("false"):
		return token{boolToken, "false"}, nil
	}
	rest := s.peek()
	number := rest[:len(rest)-len(strings.TrimLeft(rest, "0123456789+-.eE"))]
	if !json.Valid(StringValue(number).Data()) {
		return token{}, s.expected("a JSON value")
	}
	s.at += len(number)
	return token{numberToken, number}, nil
}

// string reads what follows an opening quote.
func (s *jsonScanner) string() (string, error) {
	var unescaped []byte
	for {
		rest := s.text[s.at:]
		plain := rest[:plainLength(rest)]
		switch s.at += len(plain); {
		case len(plain) == len(rest) || rest[len(plain)] < ' ':
			return "", s.expected("a closing quote, or an escape for this control character")
		case rest[len(plain)] == '\\':
			char, err := s.escape()
			if err != nil {
				return "", err
			}
			unescaped = utf8.AppendRune(append(unescaped, plain...), char)
		case unescaped == nil:
			s.at++
			return plain, nil
		default:
			s.at++
			return View(append(unescaped, plain...)), nil
		}
	}
}

// plainLength returns how much of the start of s stands in a JSON string as it is.
func plainLength(s string) int {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c == '"' || c == '\\' {
			return i
		}
	}
	return len(s)
}

// escape reads a backslash with what follows it.
func (s *jsonScanner) escape() (rune, error) {
	rest := s.text[s.at:]
	if len(rest) > 1 {
		if i := strings.IndexByte(`"\/bfnrt`, rest[1]); i >= 0 {
			s.at += 2
			return rune("\"\\/\b\f\n\r\t"[i]), nil
		}
	}
	char, size := codeUnit(rest), unitEscapeSize
	if char < 0 {
		return 0, errors.New("the backslash starts no escape")
	}
	if utf16.IsSurrogate(char) {
		if char, size = utf16.DecodeRune(char, codeUnit(rest[size:])), 2*size; char == utf8.RuneError {
			return 0, errors.New("the escape is half of a surrogate pair, and so no character")
		}
	}
	s.at += size
	return char, nil
}

const unitEscapeSize = len(`\u0000`)

// codeUnit returns the number in the \u escape that starts s, or -1.
func codeUnit(s string) rune {
	if len(s) >= unitEscapeSize && s[:2] == `\u` {
		if n, err := strconv.ParseUint(s[2:unitEscapeSize], 16, 16); err == nil {
			return rune(n)
		}
	}
	return -1
}
