package selector

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/crossmq/crossmq/message"
)

type tokenKind uint8

const (
	end  tokenKind = iota
	word           // an operator, or a keyword in upper case
	identifier
	text
	number
)

type token struct {
	kind   tokenKind
	text   string
	offset int
}

type scanner struct {
	text  string
	next  int
	token token
	err   *Error
}

var (
	keywords  = []string{"NULL", "TRUE", "FALSE", "NOT", "AND", "OR", "BETWEEN", "LIKE", "IN", "IS", "ESCAPE"}
	operators = []string{"<>", "<=", ">=", "=", "<", ">", "+", "-", "*", "/", "(", ")", ","}
	numeral   = regexp.MustCompile(`^(?i:0x[0-9a-f]+l?|\d+l|(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?[fd]?)`)
)

// fail records the first error, and ends the input so that the parser unwinds.
func (s *scanner) fail(at token, cause string) {
	if s.err == nil {
		s.err = &Error{utf8.RuneCountInString(s.text[:at.offset]) + 1, cause}
	}
	s.next, s.token = len(s.text), token{offset: len(s.text)}
}

func (s *scanner) advance() {
	rest := strings.TrimLeftFunc(s.text[s.next:], unicode.IsSpace)
	s.next = len(s.text) - len(rest)
	s.token = token{offset: s.next}
	first, _ := utf8.DecodeRuneInString(rest)
	switch {
	case rest == "":
	case first == '\'':
		s.quoted(text, "'")
	case first == '"': // a name that is no Java identifier, as Qpid allows
		s.quoted(identifier, `"`)
	case startsName(first):
		name := rest[:len(rest)-len(strings.TrimLeftFunc(rest, continuesName))]
		if s.take(identifier, name); len(name) <= len("BETWEEN") && slices.Contains(keywords, strings.ToUpper(name)) {
			s.token.kind, s.token.text = word, strings.ToUpper(name)
		}
	case numeral.MatchString(rest):
		s.take(number, numeral.FindString(rest))
	default:
		i := slices.IndexFunc(operators, func(op string) bool { return strings.HasPrefix(rest, op) })
		if i < 0 {
			s.fail(s.token, "unexpected "+strconv.QuoteRune(first)+"; the comparisons are = <> < <= > >=")
			return
		}
		s.take(word, operators[i])
	}
}

func startsName(r rune) bool { return unicode.In(r, unicode.L, unicode.Sc, unicode.Pc, unicode.Nl) }

func continuesName(r rune) bool {
	return startsName(r) || unicode.In(r, unicode.Nd, unicode.Mn, unicode.Mc)
}

func (s *scanner) take(kind tokenKind, text string) {
	s.token.kind, s.token.text = kind, text
	s.next += len(text)
}

// quoted reads text between quotes, in which two quotes stand for one.
func (s *scanner) quoted(kind tokenKind, quote string) {
	for at := s.next + 1; ; at++ {
		n := strings.Index(s.text[at:], quote)
		if n < 0 {
			s.fail(s.token, "the quote is never closed")
			return
		}
		if at += n + 1; !strings.HasPrefix(s.text[at:], quote) {
			s.token.kind, s.token.text = kind, strings.ReplaceAll(s.text[s.next+1:at-1], quote+quote, quote)
			s.next = at
			return
		}
	}
}

// parseNumber reads a Java literal, with its sign.
func parseNumber(literal string) (message.Value, bool) {
	literal = strings.ToLower(literal)
	if strings.Contains(literal, "x") || !strings.ContainsAny(literal, ".efd") {
		digits, long := strings.CutSuffix(literal, "l")
		n, err := strconv.ParseInt(digits, 0, 64)
		if !long && n == int64(int32(n)) {
			return message.IntValue(int32(n)), err == nil
		}
		return message.LongValue(n), err == nil
	}
	if digits, single := strings.CutSuffix(literal, "f"); single {
		f, err := strconv.ParseFloat(digits, 32)
		return message.FloatValue(float32(f)), err == nil
	}
	f, err := strconv.ParseFloat(strings.TrimSuffix(literal, "d"), 64)
	return message.DoubleValue(f), err == nil
}
