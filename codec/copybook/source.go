package copybook

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
)

// token is a word, a literal or the period that ends an entry.
type token struct {
	text    string // a literal's is without its quotes
	line    int
	literal bool
	hex     bool // X'...'
}

func (t token) word() string {
	if t.literal {
		return "'" // no keyword
	}
	return strings.ToUpper(t.text)
}

// sourceLine is the program text of a line, with that of its continuations.
type sourceLine struct {
	text   string
	number int
}

func lineError(line int, format string, args ...any) error {
	return fmt.Errorf("line %d: %w", line, fmt.Errorf(format, args...))
}

var (
	lineEnd     = regexp.MustCompile("\r\n|[\r\n\u0085]")
	levelNumber = regexp.MustCompile(`^\s*\d\d?(\s|$)`)
	// listing matches the lines that only shape a compiler's listing, or name the source form.
	listing = regexp.MustCompile(`(?i)^\s*((EJECT|SKIP[123])\s*\.?|>>\s*SOURCE\s.*)\s*$`)
)

// The columns of the fixed form, from 0.
const indicatorColumn, textEnd, cardEnd = 6, 72, 80

func splitLines(text string) []string {
	return lineEnd.Split(strings.ReplaceAll(strings.TrimRight(text, "\x1a"), "\u00a0", " "), -1)
}

// readEntries tries the free form first, in which sequence numbers and continuations are errors.
func readEntries(lines []string) ([]entry, error) {
	free, freeErr := parseEntries(freeForm(lines))
	var fixed []entry
	text, err := fixedForm(lines)
	if err == nil {
		fixed, err = parseEntries(text)
	}
	switch {
	case freeErr != nil && (err == nil || looksFixed(lines)):
		return fixed, err
	case freeErr != nil || err != nil:
		return free, freeErr
	}
	// Only a star in the sequence area, as in the change mark *NEW*, is sound in both forms with different meanings.
	for _, line := range text {
		if start := strings.TrimSpace(lines[line.number-1]); start[0] == '*' && !strings.HasPrefix(start, "*>") {
			return nil, lineError(line.number, "it is a comment in free form, and program text in fixed form: "+
				"start a comment with *> or in column 7, or else blank columns 1 to 6")
		}
	}
	return free, nil
}

func freeForm(lines []string) (out []sourceLine) {
	for i, line := range lines {
		if text := strings.TrimSpace(line); !strings.HasPrefix(text, "*") && !listing.MatchString(text) {
			out = append(out, sourceLine{text, i + 1})
		}
	}
	return out
}

// card returns a line's columns, with tabs expanded and at least 72 of them.
func card(line string) []rune {
	var columns []rune
	for _, r := range strings.TrimRight(line, " \t") {
		if r != '\t' {
			columns = append(columns, r)
			continue
		}
		columns = append(columns, []rune(strings.Repeat(" ", 8-len(columns)%8))...)
	}
	return append(columns, []rune(strings.Repeat(" ", max(0, textEnd-len(columns))))...)
}

// looksFixed only chooses which of two errors to report.
func looksFixed(lines []string) bool {
	for _, line := range lines {
		if c := card(line); levelNumber.MatchString(string(c[:indicatorColumn])) || !strings.ContainsRune(" */-Dd", c[indicatorColumn]) {
			return false
		}
	}
	return true
}

func fixedForm(lines []string) ([]sourceLine, error) {
	var out []sourceLine
	var open []byte // the text of the last of out
	var quote byte  // of a literal that it leaves open
	for i, line := range lines {
		c := card(line)
		indicator, text := c[indicatorColumn], string(c[indicatorColumn+1:textEnd])
		trimmed := strings.TrimSpace(text)
		switch {
		case indicator == '*' || indicator == '/' || indicator == ' ' && (trimmed == "" || trimmed[0] == '*' || listing.MatchString(text)):
			continue
		case len(c) > cardEnd && !strings.Contains(text, "*>"):
			return nil, lineError(i+1, "it goes on past column %d, and program text ends at column %d", cardEnd, textEnd)
		case indicator == ' ':
			if out != nil {
				out[len(out)-1].text = string(open)
			}
			out, open, quote = append(out, sourceLine{number: i + 1}), open[:0], 0
		case indicator != '-' || out == nil:
			return nil, lineError(i+1, "column 7 holds %q, which is not supported there", indicator)
		case quote != 0:
			text = strings.TrimPrefix(strings.TrimLeft(text, " "), string(quote))
		default:
			open, text = bytes.TrimRight(open, " "), strings.TrimLeft(text, " ")
		}
		open, quote = append(open, text...), openQuote(text, quote)
	}
	if out != nil {
		out[len(out)-1].text = string(open)
	}
	return out, nil
}

// openQuote returns the quote of the literal that is open after text, given the one that was open before it.
func openQuote(text string, quote byte) byte {
	for _, b := range []byte(text) {
		if b == quote {
			quote = 0
		} else if quote == 0 && (b == '\'' || b == '"') {
			quote = b
		}
	}
	return quote
}

// lexeme matches a comment, a literal with its prefix, or a word. Compilers let the blank be missing in 'A','B'.
var lexeme = regexp.MustCompile(`\*>.*|[,;]?([A-Za-z]{0,2})('(?:[^']|'')*'|"(?:[^"]|"")*")|\S*?\*>.*|\S+`)

func tokenize(lines []sourceLine) (tokens []token, err error) {
	for _, line := range lines {
		for _, match := range lexeme.FindAllStringSubmatch(line.text, -1) {
			word, _, _ := strings.Cut(match[0], "*>")
			switch quoted := match[2]; {
			case quoted != "":
				text := strings.ReplaceAll(quoted[1:len(quoted)-1], quoted[:1]+quoted[:1], quoted[:1])
				tokens = append(tokens, token{text, line.number, true, strings.EqualFold(match[1], "X")})
			case strings.ContainsAny(word, `'"`):
				return nil, lineError(line.number, "a literal has no closing quote, or no blank before it")
			default:
				word, ends := strings.CutSuffix(word, ".")
				if !ends {
					word = strings.TrimRight(word, ",;")
				}
				if word != "" {
					tokens = append(tokens, token{text: word, line: line.number})
				}
				if ends {
					tokens = append(tokens, token{text: ".", line: line.number})
				}
			}
		}
	}
	return tokens, nil
}
