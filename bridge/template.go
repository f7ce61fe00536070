package bridge

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/crossmq/crossmq/message"
)

// KeyField is the name by which templates and edits know a message's key.
const KeyField = "@key"

// Template is text with variables that a message fills in:
//
//	${address}               the address that it came from
//	${1} to ${9}             what the source's wildcards matched, in order
//	${field:NAME}            a header field or a property; @key is the key
//	${field:NAME|FALLBACK}   the same, or FALLBACK if it has none
//	$${                      the two characters ${
type Template struct {
	text  string
	parts []part
}

// part is literal text, or one variable.
type part struct {
	literal  string // for a field, the fallback
	address  bool
	wildcard int
	field    string
	optional bool
}

var templateVariable = regexp.MustCompile(`^\$\{(?:(address)|([1-9])|field:([^|}]+)(\|[^}]*)?)\}`)

// IsVariable reports whether a ${...} reference belongs to templates, and not to the environment.
func IsVariable(reference string) bool {
	return templateVariable.MatchString(reference) || strings.HasPrefix(reference, "${field:")
}

// ParseTemplate reads a template. An error names the column.
func ParseTemplate(text string) (Template, error) {
	t := Template{text: text}
	for rest := text; rest != ""; {
		literal, _, _ := strings.Cut(rest, "${")
		if before, escaped := strings.CutSuffix(literal, "$"); escaped && literal != rest {
			t.parts, rest = append(t.parts, part{literal: before + "${"}), rest[len(literal)+len("${"):]
			continue
		}
		if literal != "" {
			t.parts, rest = append(t.parts, part{literal: literal}), rest[len(literal):]
			continue
		}
		match := templateVariable.FindStringSubmatch(rest)
		if match == nil {
			return t, fmt.Errorf("column %d: expected ${address}, ${1} to ${9}, ${field:NAME} or ${field:NAME|FALLBACK}", len(text)-len(rest)+1)
		}
		p := part{address: match[1] != "", field: match[3]}
		p.wildcard, _ = strconv.Atoi(match[2])
		p.literal, p.optional = strings.CutPrefix(match[4], "|")
		t.parts, rest = append(t.parts, p), rest[len(match[0]):]
	}
	return t, nil
}

func (p *part) variable() bool { return p.address || p.wildcard > 0 || p.field != "" }

func (t *Template) has(kind func(*part) bool) bool {
	for i := range t.parts {
		if kind(&t.parts[i]) {
			return true
		}
	}
	return false
}

// check reports a wildcard that the source does not have.
func (t *Template) check(from *Port) error {
	have := 0
	if from.traits.Overlaps != nil {
		have = len(from.wildcardMatches(from.Address))
	}
	if t.has(func(p *part) bool { return p.wildcard > have }) {
		return fmt.Errorf("%s names more wildcards than the %d of %s", t.text, have, from)
	}
	return nil
}

// sample returns the text with a plain word for each variable.
func (t *Template) sample() string {
	var text strings.Builder
	for _, p := range t.parts {
		if p.variable() {
			p.literal = "any"
		}
		text.WriteString(p.literal)
	}
	return text.String()
}

// value returns the template as a message fills it, or the absent value if a field is missing.
// A field that stands alone keeps its type.
func (t *Template) value(m *message.Message, from *Port) message.Value {
	if len(t.parts) == 1 && t.parts[0].field != "" {
		return t.parts[0].lookUp(m)
	}
	text, fault := t.fill(m, from, m.Address, func(string) bool { return true })
	if fault != nil {
		return message.Value{}
	}
	return message.StringValue(text)
}

// fill returns the text for a message. fits says which values of fields may stand in it.
func (t *Template) fill(m *message.Message, from *Port, origin string, fits func(string) bool) (string, *message.Fault) {
	if len(t.parts) == 1 && t.parts[0].address {
		return origin, nil
	}
	var text strings.Builder
	for i := range t.parts {
		switch p := &t.parts[i]; {
		case p.address:
			text.WriteString(origin)
		case p.wildcard > 0:
			if matches := from.wildcardMatches(m.Address); p.wildcard <= len(matches) {
				text.WriteString(matches[p.wildcard-1])
			}
		case p.field == "":
			text.WriteString(p.literal)
		default:
			v := p.lookUp(m)
			if !v.Present() {
				return "", message.Faultf(message.ReasonUnknownAddress, "the message has no field %s for %s", p.field, t.text)
			}
			if configured := p.optional && v.Text() == p.literal; !configured && !fits(v.Text()) {
				return "", message.Faultf(message.ReasonUnknownAddress,
					"field %s cannot stand in an address: it must be letters, digits, '_', '-' and single dots between them", p.field)
			}
			text.WriteString(v.Text())
		}
	}
	return text.String(), nil
}

func (p *part) lookUp(m *message.Message) message.Value {
	v := field(m, p.field)
	switch {
	case v.Present() && v.Type() != message.Null:
		return v
	case p.optional:
		return message.StringValue(p.literal)
	default:
		return message.Value{}
	}
}

// plainWord reports whether text can neither add a wildcard to an address nor leave its prefix, in any protocol.
func plainWord(text string) bool {
	for word := range strings.SplitSeq(text, ".") {
		if word == "" || strings.ContainsFunc(word, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '_' && r != '-' }) {
			return false
		}
	}
	return true
}

// wildcardMatches returns what each wildcard of the port stands for in an address that it matches.
// MQTT's levels lie between slashes, and those of the other protocols between dots.
func (p *Port) wildcardMatches(address string) (matches []string) {
	pattern, separator, one := p.Address, "/", "+"
	if p.traits.Protocol != mqttProtocol {
		pattern, address, separator, one = message.ParsePlace(pattern).Name, message.ParsePlace(address).Name, ".", "*"
	} else if shared := strings.SplitN(pattern, "/", 3); len(shared) == 3 && shared[0] == "$share" {
		if address == pattern {
			address = shared[2]
		}
		pattern = shared[2]
	}
	wanted, levels := strings.Split(pattern, separator), strings.Split(address, separator)
	for i, want := range wanted {
		n := min(1, len(levels))
		if want == "#" {
			n = max(0, len(levels)-(len(wanted)-i-1))
		}
		if want == one || want == "#" {
			matches = append(matches, strings.Join(levels[:n], separator))
		}
		levels = levels[n:]
	}
	return matches
}
