package copybook

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/crossmq/crossmq/codec"
)

// reference leads from a table, or from an item that shares its bytes, to the field that governs it.
type reference struct {
	field *item
	// fixed says that the field lies at that distance. Otherwise it is where the walk last passed it.
	fixed    bool
	distance int
}

type condition struct {
	reference
	values []valueRange
}

// resolve binds the names in DEPENDING ON and in the options.
func (l *Layout) resolve() error {
	for _, table := range l.varying {
		field, err := l.find(table.depending)
		if err == nil && (field.kind < zoned || field.kind == float || field.scale != 0 || field.offset+field.size > table.offset) {
			err = fmt.Errorf("%s is not a whole number that stands before the table", field.name)
		}
		if err == nil {
			table.count, err = l.refer(table, field)
		}
		if err != nil {
			return table.errorf("DEPENDING ON: %w", err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(l.options.Redefines)) {
		if err := l.addRule(name, l.options.Redefines[name]); err != nil {
			return fmt.Errorf("the rule for %s: %w", name, err)
		}
	}
	if records := l.root.areas[0].views; len(records) > 1 && records[1].level == 1 && records[1].redefines == "" &&
		!slices.ContainsFunc(records, func(it *item) bool { return it.when != nil }) {
		return records[1].errorf("this is a second record: name the one to use, or give rules that choose")
	}
	for name, ccsid := range l.options.CCSIDs {
		it, err := l.findText(name)
		if err == nil && (!codec.Known(ccsid) || it.level == conditionLevel) {
			err = errors.New("expected a field and a supported CCSID")
		}
		if err != nil {
			return fmt.Errorf("the CCSID of %s: %w", name, err)
		}
		it.page, l.fieldPages = len(l.fieldPages), append(l.fieldPages, ccsid)
	}
	l.root.handDownPage()
	return nil
}

func (it *item) handDownPage() {
	for _, a := range it.areas {
		for _, view := range a.views {
			if view.page == 0 {
				view.page = it.page
			}
			view.handDownPage()
		}
	}
}

// find returns the one item that has a name and lies within the qualifiers that follow it.
func (l *Layout) find(path []string) (found *item, err error) {
	for _, it := range l.byName[strings.ToUpper(path[0])] {
		qualifiers := path[1:]
		for p := it.parent; p != nil && len(qualifiers) > 0; p = p.parent {
			if strings.EqualFold(p.name, qualifiers[0]) {
				qualifiers = qualifiers[1:]
			}
		}
		if len(qualifiers) > 0 {
			continue
		}
		if found != nil {
			return nil, fmt.Errorf("lines %d and %d both have %s: write %[3]s OF GROUP", found.line, it.line, path[0])
		}
		found = it
	}
	if found == nil {
		return nil, fmt.Errorf("there is no field %s", strings.Join(path, " OF "))
	}
	return found, nil
}

func parserOf(text string) *parser {
	tokens, err := tokenize([]sourceLine{{text, 1}})
	return &parser{tokens: tokens, err: err}
}

func (l *Layout) findText(name string) (*item, error) {
	p := parserOf(name)
	path := p.name("")
	if p.err != nil || len(p.tokens) > 0 {
		return nil, errors.New("expected NAME, or NAME OF GROUP")
	}
	return l.find(path)
}

// table returns the innermost table that holds the item.
func (it *item) table() *item {
	for it = it.parent; it != nil && !it.occurs; {
		it = it.parent
	}
	return it
}

func (it *item) within(outer *item) bool {
	for it != nil && it != outer {
		it = it.parent
	}
	return it == outer
}

func (l *Layout) refer(from, field *item) (*reference, error) {
	if field.occurs || !from.within(field.table()) {
		return nil, fmt.Errorf("%s is in a table, so it has several values", field.name)
	}
	low, high := min(from.offset, field.offset), max(from.offset, field.offset)
	between := func(t *item) bool { return t != from && t.offset >= low && t.offset < high && !from.within(t) }
	if field.table() == from.table() && !slices.ContainsFunc(l.varying, between) {
		return &reference{field, true, field.offset - from.offset}, nil
	}
	if field.offset+field.size > from.offset || field.areas != nil {
		return nil, fmt.Errorf("%s must be a single field that stands before %s", field.name, from.name)
	}
	if field.slot == 0 {
		l.slots++
		field.slot = l.slots
	}
	return &reference{field: field}, nil
}

func (l *Layout) addRule(name, rule string) error {
	view, err := l.findText(name)
	if err != nil {
		return err
	}
	// A FILLER group goes by the name of a field within it.
	for len(view.parent.areas) > view.area && len(view.parent.areas[view.area].views) == 1 && view.parent.key != "" && view.parent.name == "" {
		view = view.parent
	}
	if view.level == conditionLevel || len(view.parent.areas[view.area].views) == 1 || view.when != nil {
		return errors.New("it takes no part in a REDEFINES, or has a rule already")
	}
	subject, list, compares := strings.Cut(rule, "=")
	field, err := l.findText(subject)
	if err != nil {
		return fmt.Errorf("%w; a rule is FIELD = 'VALUE', or a level-88 name", err)
	}
	values := field.values
	if compares {
		p := parserOf(list)
		if values = p.values(true); p.err != nil || len(p.tokens) > 0 {
			return errors.New("after = come numbers or quoted texts, with blanks between them")
		}
	}
	if compares == (field.level == conditionLevel) {
		return errors.New("a rule is FIELD = 'VALUE', or a level-88 name")
	}
	if !compares {
		field = field.parent
	}
	ref, err := l.refer(view, field)
	if err != nil {
		return err
	}
	view.when = &condition{*ref, values}
	_, err = l.bindCondition(view.when, nil)
	return err
}

// matcher is a condition's values in the form that records have them.
type matcher struct {
	texts   [][2][]byte
	numbers [][2]*big.Rat
}

// bindCondition prepares the values for records of a codec. With a nil codec it only checks them.
func (l *Layout) bindCondition(when *condition, c *Codec) (m matcher, err error) {
	f := when.field
	for _, r := range when.values {
		var texts [2][]byte
		var numbers [2]*big.Rat
		for i, t := range [2]token{r.low, r.high} {
			word := t.word()
			zero := strings.HasPrefix(word, "ZERO")
			switch numeric := f.kind >= zoned; {
			case f.varies || f.size == 0 || strings.HasPrefix(word, "ALL ") || strings.HasPrefix(word, "NULL") || strings.HasPrefix(word, "QUOTE"):
				return m, fmt.Errorf("%s cannot be compared with %s", f.name, t.text)
			case numeric && zero:
				numbers[i] = new(big.Rat)
			case numeric && t.hex && len(strings.TrimLeft(t.text, "0")) > 1: // one digit means the same in both bases
				return m, fmt.Errorf("%s is a number: write X'%s' in decimal", f.name, t.text)
			case numeric && !number.MatchString(t.text):
				return m, fmt.Errorf("%s is a number, and %q is not", f.name, t.text)
			case numeric:
				numbers[i], _ = new(big.Rat).SetString(t.text)
			case !t.literal && strings.Contains(t.text, ","):
				return m, fmt.Errorf("%q needs a blank after each comma", t.text)
			case c != nil:
				if texts[i], err = c.literal(f, t); err != nil {
					return m, fmt.Errorf("a value in the rule on %s: %w", f.name, err)
				}
			}
		}
		if f.kind >= zoned {
			m.numbers = append(m.numbers, numbers)
		} else {
			m.texts = append(m.texts, texts)
		}
	}
	return m, nil
}

// literal returns the bytes of a text field that holds the literal.
func (c *Codec) literal(f *item, t token) (b []byte, err error) {
	value := []byte(t.text)
	switch word := strings.TrimSuffix(t.word(), "S"); {
	case word == "LOW-VALUE":
		return make([]byte, f.size), nil
	case word == "HIGH-VALUE":
		return bytes.Repeat([]byte{0xFF}, f.size), nil
	case word == "SPACE":
		value = nil
	case strings.HasPrefix(word, "ZERO"):
		value = bytes.Repeat([]byte("0"), f.size/len(c.pageOf(f).blank))
	case t.hex:
		if b, err = hex.DecodeString(t.text); err != nil || len(b) != f.size {
			return nil, fmt.Errorf("the literal X'%s' is not %d bytes in hexadecimal", t.text, f.size)
		}
		return b, nil
	}
	b, _, err = c.pageOf(f).appendField(nil, bytes.TrimRight(value, " "), f)
	return b, err
}

// matches reports whether the field in b meets the condition.
func (c *Codec) matches(when *condition, b []byte) (bool, error) {
	m := c.matchers[when]
	if m.numbers == nil {
		return slices.ContainsFunc(m.texts, func(r [2][]byte) bool { return bytes.Compare(r[0], b) <= 0 && bytes.Compare(b, r[1]) <= 0 }), nil
	}
	digits, err := c.appendNumber(nil, b, when.field)
	n, ok := new(big.Rat).SetString(string(digits))
	return ok && slices.ContainsFunc(m.numbers, func(r [2]*big.Rat) bool { return r[0].Cmp(n) <= 0 && n.Cmp(r[1]) <= 0 }), err
}
