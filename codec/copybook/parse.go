package copybook

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// entry is a data description entry as it is written.
type entry struct {
	name        string // "" for FILLER
	line, level int
	picture     string
	usage       usage
	sign        signClause
	redefines   string
	occurs      bool
	least, most int
	depending   []string // a name and its qualifiers
	synced      bool
	justified   bool
	blankZero   bool
	values      []valueRange
}

type usage uint8

const (
	noUsage usage = iota
	display
	comp
	comp1
	comp2
	comp3
	comp5
	national
	dbcs
)

var usages = map[string]usage{
	"DISPLAY": display, "COMP": comp, "COMP-4": comp, "BINARY": comp, "COMP-1": comp1, "COMP-2": comp2,
	"COMP-3": comp3, "PACKED-DECIMAL": comp3, "COMP-5": comp5, "NATIONAL": national, "DISPLAY-1": dbcs,
}

func usageOf(word string) usage { return usages[strings.Replace(word, "COMPUTATIONAL", "COMP", 1)] }

type signClause struct{ given, leading, separate bool }

// valueRange is a literal, or two with THRU between them.
type valueRange struct{ low, high token }

// The levels that describe no storage.
const renamesLevel, conditionLevel = 66, 88

var (
	// dataName is compiled at its first use, since its tables of letters would weigh on every idle process.
	dataName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\pL\pN_:#@$-]*\pL[\pL\pN_:#@$-]*$`) })
	number   = regexp.MustCompile(`^[+-]?(\d+|\d*\.\d+)([Ee][+-]?\d{1,3})?$`)
	// numbers also matches 1,5: a list, or a number with a decimal comma. Only a rule needs to know, and refuses it.
	numbers = regexp.MustCompile(`^[+-]?[.,]?\d[\d.,+-]*([Ee][+-]?\d{1,3})?$`)
	// reserved matches the words that start a clause, supported or not, and so are no names.
	reserved = regexp.MustCompile(`^(PIC|PICTURE|USAGE|SIGN|LEADING|TRAILING|REDEFINES|RENAMES|OCCURS|DEPENDING|ASCENDING|DESCENDING|` +
		`INDEXED|SYNC|SYNCHRONI[SZ]ED|JUST|JUSTIFIED|BLANK|VALUES?|EXTERNAL|GLOBAL|VOLATILE|IS|INDEX|(\w+-)?POINTER|OBJECT|GROUP-USAGE|` +
		`DYNAMIC|BASED|UTF-8|COMP(UTATIONAL)?(-[0-9XN])?|BINARY(-CHAR|-SHORT|-LONG|-DOUBLE)?|FLOAT-(SHORT|LONG)|PACKED-DECIMAL|DISPLAY(-1)?|NATIONAL)$`)
	figurative = regexp.MustCompile(`^(ZERO(E?S)?|(SPACE|LOW-VALUE|HIGH-VALUE|QUOTE|NULL)S?)$`)
)

// parser reads entries. After its first error it sees only the end of the text.
type parser struct {
	tokens []token
	last   token
	err    error
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		p.err, p.tokens = lineError(p.last.line, format, args...), nil
	}
}

func (p *parser) peek() string {
	if len(p.tokens) == 0 {
		return ""
	}
	return p.tokens[0].word()
}

func (p *parser) next() token {
	if len(p.tokens) == 0 {
		p.fail("the text ends inside an entry: a period is missing")
		return token{}
	}
	p.last, p.tokens = p.tokens[0], p.tokens[1:]
	return p.last
}

// accept takes the next token if it is one of the words.
func (p *parser) accept(words ...string) bool {
	found := slices.Contains(words, p.peek())
	if found {
		p.next()
	}
	return found
}

func (p *parser) atName() bool {
	return dataName().MatchString(p.peek()) && !reserved.MatchString(p.peek())
}

// name reads a name with its qualifiers.
func (p *parser) name(clause string) (path []string) {
	for len(path) == 0 || p.accept("OF", "IN") {
		if !p.atName() {
			p.fail("%s needs a name", clause)
		}
		path = append(path, p.next().text)
	}
	return path
}

func parseEntries(lines []sourceLine) ([]entry, error) {
	tokens, err := tokenize(lines)
	p := parser{tokens: tokens, err: err}
	var entries []entry
	for len(p.tokens) > 0 {
		if !p.accept(".") {
			entries = append(entries, p.entry())
		}
	}
	if p.err == nil && entries == nil {
		return nil, errors.New("it describes no field")
	}
	return entries, p.err
}

func (p *parser) entry() (e entry) {
	word := p.next().word()
	e.line = p.last.line
	e.level, _ = strconv.Atoi(word)
	switch {
	case word == "COPY" || word == "REPLACE" || word == "EXEC":
		p.fail("%s is not supported: put the text that it stands for in its place", word)
	case e.level == 77:
		e.level = 1
	case len(word) > 2 || e.level < 1 || e.level > 49 && e.level != renamesLevel && e.level != conditionLevel:
		p.fail("expected a level number (1 to 49, 66, 77 or 88), not %.40q", p.last.text)
	}
	if !p.accept("FILLER") && p.atName() {
		e.name = p.next().text
	}
	seen := map[string]bool{}
	for p.err == nil && !p.accept(".") {
		clause := p.clause(&e)
		if seen[clause] {
			p.fail("%s is given twice", clause)
		}
		if seen[clause] = true; e.level == conditionLevel && clause != "VALUE" || (e.level == renamesLevel) != (clause == "RENAMES") {
			p.fail("%s does not belong at level %d", clause, e.level)
		}
	}
	return e
}

// clause reads one clause and returns its name.
func (p *parser) clause(e *entry) string {
	p.accept("IS")
	switch word := p.next().word(); word {
	case "PIC", "PICTURE":
		p.accept("IS")
		e.picture = p.next().word()
		return "PICTURE"
	case "SIGN", "LEADING", "TRAILING":
		if word == "SIGN" {
			p.accept("IS")
			if word = p.next().word(); word != "LEADING" && word != "TRAILING" {
				p.fail("SIGN needs LEADING or TRAILING")
			}
		}
		e.sign = signClause{true, word == "LEADING", p.accept("SEPARATE")}
		p.accept("CHARACTER")
		return "SIGN"
	case "REDEFINES":
		e.redefines = p.name(word)[0]
		return word
	case "RENAMES":
		if e.redefines = p.name(word)[0]; p.accept("THRU", "THROUGH") {
			p.name(word)
		}
		return word
	case "OCCURS":
		p.occurs(e)
		return word
	case "SYNC", "SYNCHRONIZED", "SYNCHRONISED":
		e.synced = true
		p.accept("LEFT", "RIGHT")
		return "SYNC"
	case "JUST", "JUSTIFIED":
		e.justified = true
		p.accept("RIGHT")
		return "JUSTIFIED"
	case "BLANK":
		p.accept("WHEN")
		if e.blankZero = p.accept("ZERO", "ZEROS", "ZEROES"); !e.blankZero {
			p.fail("BLANK needs WHEN ZERO")
		}
		return word
	case "VALUE", "VALUES":
		p.accept("IS", "ARE")
		if e.values = p.values(e.level == conditionLevel); p.accept("WHEN") {
			for p.accept("SET", "TO", "FALSE", "IS") {
			}
			p.literal()
		}
		return "VALUE"
	case "EXTERNAL", "GLOBAL", "VOLATILE": // these say where a program keeps the record, not what is in it
		return word
	default:
		if word == "USAGE" {
			p.accept("IS")
			word = p.next().word()
		}
		if e.usage = usageOf(word); levelNumber.MatchString(word) {
			p.fail("level %s stands inside an entry: a period is missing before it", word)
		} else if e.usage == noUsage {
			p.fail("the clause %.40q is not supported", p.last.text)
		}
		return "USAGE"
	}
}

func (p *parser) count() int {
	n, err := strconv.Atoi(p.next().word())
	if err != nil || n < 0 || n > MaxRecord {
		p.fail("OCCURS needs a number from 0 to %d, not %.40q", MaxRecord, p.last.text)
	}
	return n
}

func (p *parser) occurs(e *entry) {
	e.occurs, e.most = true, p.count()
	ranged := p.accept("TO")
	if ranged {
		e.least, e.most = e.most, p.count()
	}
	p.accept("TIMES")
	for {
		switch {
		case p.accept("DEPENDING"):
			p.accept("ON")
			e.depending = p.name("DEPENDING ON")
		case p.accept("ASCENDING", "DESCENDING", "INDEXED"):
			for p.accept("KEY", "IS", "BY") {
			}
			for p.name("OCCURS"); p.atName(); {
				p.name("OCCURS")
			}
		case e.most == 0 || e.least > e.most:
			p.fail("OCCURS needs a highest count that is above zero and the lowest")
			return
		case ranged && e.depending == nil:
			p.fail("OCCURS with TO needs DEPENDING ON")
			return
		default:
			return
		}
	}
}

func (p *parser) atLiteral() bool {
	word := p.peek()
	return word == "'" || word == "ALL" || numbers.MatchString(word) || figurative.MatchString(word)
}

func (p *parser) literal() token {
	if !p.atLiteral() {
		p.fail("VALUE needs a literal")
	}
	all := p.accept("ALL")
	t := p.next()
	if all && t.literal {
		return token{text: fmt.Sprintf("ALL %q", t.text), line: t.line}
	}
	return t
}

func (p *parser) values(many bool) (all []valueRange) {
	for len(all) == 0 || many && p.atLiteral() {
		low := p.literal()
		r := valueRange{low, low}
		if many && p.accept("THRU", "THROUGH") {
			r.high = p.literal()
		}
		all = append(all, r)
	}
	return all
}
