package selector

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/crossmq/crossmq/message"
)

// class is what is known of an expression's type before a message is seen.
type class uint8

const (
	anything class = iota // an identifier
	logical
	numeric
	textual
)

var classNames = [...]string{logical: "a condition", numeric: "a number", textual: "a string"}

// node is a compiled expression. A logical one has a condition, and any other an operand.
type node struct {
	at        token
	class     class
	condition condition
	operand   operand
}

func (n *node) isProperty() bool { return n.operand.property != "" }
func (n *node) isLiteral() bool  { return n.operand.constant.Present() }

type parser struct {
	scanner
	depth    int
	portable bool
}

// What every broker reads as we do. Artemis gives the other names meanings of its own.
var (
	portableName   = regexp.MustCompile(`^[A-Za-z_$][\w$]*$`)
	reservedName   = regexp.MustCompile(`^(JMS|_?AMQ|_HQ|(?i:xpath|xquery)$)`)
	portableNumber = regexp.MustCompile(`^(?i:[+-]?(0|[1-9]\d*)(l|(\.\d*)?(e[+-]?\d+)?))$`)
)

// portableIf records what a broker's agreement depends on. docs/selectors.md lists the differences.
func (p *parser) portableIf(agrees bool) { p.portable = p.portable && agrees }

func (p *parser) accept(words ...string) (op token, ok bool) {
	if op = p.token; op.kind != word || !slices.Contains(words, op.text) {
		return op, false
	}
	p.advance()
	return op, true
}

func (p *parser) skip(w string) bool {
	_, ok := p.accept(w)
	return ok
}

func (p *parser) expect(w string) {
	if !p.skip(w) {
		p.fail(p.token, "expected "+w)
	}
}

func (p *parser) stringLiteral() token {
	t := p.token
	if t.kind != text {
		p.fail(t, "expected a string in single quotes")
	}
	p.advance()
	return t
}

func (p *parser) require(n node, c class) {
	if n.class != anything && n.class != c {
		p.fail(n.at, "expected "+classNames[c]+", found "+classNames[n.class])
	}
}

func (p *parser) asCondition(n node) condition {
	if p.require(n, logical); n.condition != nil {
		return n.condition
	}
	return isTrue(n.operand)
}

func (p *parser) asOperand(n node, c class) operand {
	if c != anything {
		p.require(n, c)
	}
	if n.condition != nil {
		return operand{compute: n.condition.value}
	}
	return n.operand
}

func (p *parser) nested(parse func() node) node {
	if p.depth++; p.depth > MaxDepth {
		p.fail(p.token, fmt.Sprintf("expressions nest deeper than %d", MaxDepth))
	}
	defer func() { p.depth-- }()
	return parse()
}

func (p *parser) or() node  { return p.junction("OR", yes, p.and) }
func (p *parser) and() node { return p.junction("AND", no, p.not) }

func (p *parser) junction(op string, decisive truth, term func() node) node {
	first := term()
	if p.token.kind != word || p.token.text != op {
		return first
	}
	terms := []condition{p.asCondition(first)}
	for p.skip(op) {
		terms = append(terms, p.asCondition(term()))
	}
	return node{at: first.at, class: logical, condition: junction(terms, decisive)}
}

func (p *parser) not() node {
	if op, ok := p.accept("NOT"); ok {
		p.portable = false // brokers differ on what is false and what is unknown
		return node{at: op, class: logical, condition: p.asCondition(p.nested(p.not)).not()}
	}
	return p.comparison()
}

func (p *parser) comparison() node {
	left := p.sum()
	result := node{at: left.at, class: logical}
	if op, ok := p.accept("=", "<>", "<", "<=", ">", ">="); ok {
		right, c := p.sum(), numeric
		if op.text == "=" || op.text == "<>" {
			c = max(left.class, right.class)
		}
		p.portableIf(op.text != "<>" && right.isLiteral() && left.isProperty())
		result.condition = compare(op.text, p.asOperand(left, c), p.asOperand(right, c))
		return result
	}
	if p.skip("IS") {
		negated := p.skip("NOT")
		p.expect("NULL")
		p.portableIf(left.isProperty())
		result.condition = isNull(p.asOperand(left, anything), negated)
		return result
	}
	negated := p.skip("NOT")
	switch {
	case p.skip("BETWEEN"):
		result.condition = p.between(p.asOperand(left, numeric), negated)
	case p.skip("IN"):
		p.portableIf(!negated)
		result.condition = onText(p.asOperand(left, textual), p.list(), negated)
	case p.skip("LIKE"):
		result.condition = onText(p.asOperand(left, textual), p.pattern(), negated)
	case negated:
		p.fail(p.token, "expected BETWEEN, IN or LIKE")
		return left
	default:
		return left
	}
	p.portableIf(left.isProperty())
	return result
}

func (p *parser) between(x operand, negated bool) condition {
	bound := func() operand {
		n := p.sum()
		p.portableIf(n.isLiteral())
		return p.asOperand(n, numeric)
	}
	low := bound()
	p.expect("AND")
	high := bound()
	if negated {
		return junction([]condition{compare("<", x, low), compare(">", x, high)}, yes)
	}
	return junction([]condition{compare(">=", x, low), compare("<=", x, high)}, no)
}

func (p *parser) list() func(string) bool {
	members := map[string]bool{}
	p.expect("(")
	for more := true; more; more = p.skip(",") {
		members[p.stringLiteral().text] = true
	}
	p.expect(")")
	return func(s string) bool { return members[s] }
}

// pattern compiles what follows LIKE. A regular expression takes linear time, whatever the pattern.
func (p *parser) pattern() func(string) bool {
	pattern, escape := p.stringLiteral(), rune(-1)
	if p.skip("ESCAPE") {
		t := p.stringLiteral()
		if escape, _ = utf8.DecodeRuneInString(t.text); utf8.RuneCountInString(t.text) != 1 {
			p.fail(t, "ESCAPE takes one character")
		}
		p.portableIf(escape > ' ' && escape < utf8.RuneSelf && escape != '\'')
	}
	var expression strings.Builder
	escaped := false
	for _, r := range pattern.text {
		if escaped && r != '%' && r != '_' && r != escape { // nothing to escape, so it stands for itself
			expression.WriteString(regexp.QuoteMeta(string(escape)))
		}
		switch {
		case !escaped && r == escape:
			escaped = true
			continue
		case !escaped && r == '%':
			expression.WriteString(".*")
		case !escaped && r == '_':
			expression.WriteString(".")
		default:
			expression.WriteString(regexp.QuoteMeta(string(r)))
		}
		escaped = false
	}
	compiled, err := regexp.Compile(`(?s)^` + expression.String() + `$`)
	if escaped || err != nil {
		p.fail(pattern, "the pattern ends in its escape character, or is too large")
		return nil
	}
	if prefix, ok := strings.CutSuffix(pattern.text, "%"); ok && escape < 0 && !strings.ContainsAny(prefix, "%_") {
		return func(s string) bool { return strings.HasPrefix(s, prefix) }
	}
	return compiled.MatchString
}

func (p *parser) sum() node     { return p.arithmetic(p.product, "+", "-") }
func (p *parser) product() node { return p.arithmetic(p.unary, "*", "/") }

func (p *parser) arithmetic(term func() node, operators ...string) node {
	first := term()
	var steps []step
	for op, ok := p.accept(operators...); ok; op, ok = p.accept(operators...) {
		steps = append(steps, step{op.text[0], p.asOperand(term(), numeric)})
	}
	if steps == nil {
		return first
	}
	p.portable = false
	return node{at: first.at, class: numeric, operand: calculate(p.asOperand(first, numeric), steps)}
}

func (p *parser) unary() node {
	op, ok := p.accept("+", "-")
	switch {
	case !ok:
		return p.primary()
	case p.token.kind == number:
		p.token.text = op.text + p.token.text // the least long has no positive twin
		return p.primary()
	}
	p.portable = false
	factor := message.IntValue(1)
	if op.text == "-" {
		factor = message.IntValue(-1)
	}
	return node{at: op, class: numeric, operand: calculate(p.asOperand(p.nested(p.unary), numeric), []step{{'*', operand{constant: factor}}})}
}

func (p *parser) primary() node {
	n := node{at: p.token}
	switch t := p.token; {
	case t.kind == identifier:
		n.operand = lookUp(t.text)
		p.portableIf(portableName.MatchString(t.text) && !reservedName.MatchString(t.text) && p.text[t.offset] != '"')
	case t.kind == text:
		n.class, n.operand.constant = textual, message.StringValue(t.text)
	case t.kind == number:
		var ok bool
		if n.operand.constant, ok = parseNumber(t.text); !ok {
			p.fail(t, "the number is malformed or out of range")
		}
		n.class = numeric
		p.portableIf(portableNumber.MatchString(t.text) && n.operand.constant.Bits() != math.Float64bits(math.Copysign(0, -1)))
	case t.kind == word && (t.text == "TRUE" || t.text == "FALSE"):
		n.class, n.operand.constant = logical, message.BoolValue(t.text == "TRUE")
	case p.skip("("):
		n = p.nested(p.or)
		p.expect(")")
		return n
	default:
		p.fail(t, "expected a name, a number, a string or (")
	}
	p.advance()
	return n
}
