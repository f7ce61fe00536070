// Package copybook reads COBOL copybooks, and turns the records that they describe into JSON and back.
// A Layout and a Codec are safe for concurrent use. No error quotes a field's value.
package copybook

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/crossmq/crossmq/codec"
)

// Limits.
const (
	MaxSource = 4 << 20   // bytes of a copybook
	MaxRecord = 128 << 20 // bytes of a record
)

// Options say what a copybook leaves open. Names are in any letter case, and may be qualified with OF.
type Options struct {
	// Record names the level-01 entry to use, of a copybook that has several.
	Record string
	// Redefines gives, for an item that shares its bytes with others, the condition under which it is the one:
	// a level-88 name, or FIELD = VALUE with any further values.
	Redefines map[string]string
	// CCSIDs gives fields and groups a character set other than the record's.
	CCSIDs map[string]int
	// BlankIsNull reads a zoned or packed number of blanks or low values as null, and writes null as such.
	BlankIsNull bool
	// LetterSigns writes the sign in a zoned number in ASCII as converted EBCDIC has it ({, A to I, }, J to R).
	LetterSigns bool
	// Text applies to each field. NLToLF counts as Table, since it would not bring the same bytes back.
	Text codec.Options
}

// Layout is a copybook with its options.
type Layout struct {
	options    Options
	root       *item
	byName     map[string][]*item // in upper case, level 88 included
	varying    []*item            // the tables with DEPENDING ON
	fieldPages []int              // the CCSID of each item.page; 0 is the record's
	slots      int
	codecs     sync.Map
}

// item is a field or a group.
type item struct {
	entry
	kind          kind
	digits, scale int
	signed        bool
	// offset is that of the first occurrence, with every table at its longest. size is that of one occurrence.
	offset, size int
	align        int
	varies       bool // it is or holds a table with DEPENDING ON

	parent *item
	// areas holds the items within. Those of one area redefine its first.
	areas   []area
	members map[string]*item // by key
	area    int              // which of its parent's it is in
	key     string           // in JSON; "" for filler
	prefix  string           // the key, quoted, with a colon

	page  int
	count *reference // for DEPENDING ON
	when  *condition
	slot  int // from 1, if a walk must remember where the field was
}

type area struct {
	views []*item
	gap   int // the slack bytes before it
	size  int
}

func (it *item) errorf(format string, args ...any) error {
	return lineError(it.line, "%s: %w", cmp.Or(it.name, "FILLER"), fmt.Errorf(format, args...))
}

func (it *item) extent() int { return it.size * max(1, it.most) }

// Load reads a copybook from a file. An error names the file, the line and the clause.
func Load(path string, o Options) (*Layout, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	source, err := io.ReadAll(io.LimitReader(file, MaxSource+1))
	if err != nil {
		return nil, err
	}
	l, err := Parse(source, o)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return l, nil
}

// Parse reads a copybook in fixed or free form.
func Parse(source []byte, o Options) (*Layout, error) {
	if len(source) > MaxSource {
		return nil, fmt.Errorf("it is larger than %d bytes", MaxSource)
	}
	decoded, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(source))
	if err != nil {
		return nil, err
	}
	entries, err := readEntries(splitLines(decoded))
	if err != nil {
		return nil, err
	}
	if o.Text.Newline == codec.NLToLF {
		o.Text.Newline = codec.Table
	}
	l := &Layout{options: o, root: &item{}, byName: map[string][]*item{}, fieldPages: []int{0}}
	if err := l.build(entries); err != nil {
		return nil, err
	}
	if err := l.place(l.root, 0); err != nil {
		return nil, err
	}
	if err := l.resolve(); err != nil {
		return nil, err
	}
	return l, nil
}

// Size returns the length of the longest record.
func (l *Layout) Size() int { return l.root.size }

// IsText reports whether the whole record is characters of one set, so that converting it as text does no harm.
func (l *Layout) IsText() bool {
	for _, items := range l.byName {
		if slices.ContainsFunc(items, func(it *item) bool { return it.page != 0 || it.kind != group && it.kind != text && it.kind != zoned }) {
			return false
		}
	}
	return true
}

// build makes the tree of items.
func (l *Layout) build(entries []entry) error {
	last, wanted := l.root, true
	for _, e := range entries {
		if e.level == 1 && l.options.Record != "" {
			wanted, e.redefines = strings.EqualFold(e.name, l.options.Record), "" // the other records are left out
		}
		it := &item{entry: e, parent: last}
		switch {
		case !wanted:
			continue
		case e.level == renamesLevel && l.byName[strings.ToUpper(e.redefines)] == nil:
			return it.errorf("RENAMES: there is no field %s", e.redefines)
		case e.level == renamesLevel:
			continue
		case e.level != conditionLevel:
			for it.parent.level >= e.level {
				it.parent = it.parent.parent
			}
			if err := it.join(it.parent == l.root); err != nil {
				return err
			}
			last = it
		}
		l.byName[strings.ToUpper(e.name)] = append(l.byName[strings.ToUpper(e.name)], it)
	}
	if last == l.root {
		return fmt.Errorf("it has no record %s", l.options.Record)
	}
	if first := l.root.areas[0].views[0]; len(l.root.areas[0].views) == 1 && first.level == 1 && first.areas != nil && !first.occurs {
		l.root = first
	}
	return nil
}

// join adds the item to its parent, whose clauses it inherits.
func (it *item) join(top bool) error {
	p := it.parent
	switch {
	case p.picture != "":
		return it.errorf("it lies within %s, which has a PICTURE", cmp.Or(p.name, "FILLER"))
	case p.usage != noUsage && it.usage != noUsage && it.usage != p.usage:
		return it.errorf("its USAGE differs from that of its group")
	}
	it.usage, it.synced = cmp.Or(it.usage, p.usage), it.synced || p.synced
	it.area = len(p.areas) - 1
	sharesRecord := top && it.level == 1 && it.area >= 0
	switch {
	case sharesRecord && p.areas[0].views[0].level != 1:
		return it.errorf("level 01 follows fields that belong to no record")
	case it.redefines == "" && !sharesRecord:
		p.areas, it.area = append(p.areas, area{}), it.area+1
	case sharesRecord:
	case it.area < 0 || !p.areas[it.area].has(it.redefines):
		return it.errorf("REDEFINES: %s is not the item before it at its level", it.redefines)
	}
	p.areas[it.area].views = append(p.areas[it.area].views, it)
	return nil
}

func (a *area) has(name string) bool {
	for _, view := range a.views {
		if strings.EqualFold(view.name, name) {
			return true
		}
	}
	return false
}

// place gives an item, and all within it, an offset and a size. The offset is moved on to any SYNC boundary.
func (l *Layout) place(it *item, offset int) error {
	it.offset, it.align = offset, 1
	if it.areas == nil {
		if err := l.placeField(it); err != nil {
			return it.errorf("%w", err)
		}
	} else if err := l.placeGroup(it); err != nil {
		return err
	}
	if it.depending != nil {
		it.varies, l.varying = true, append(l.varying, it)
	}
	if it.size > MaxRecord || it.offset+it.extent() > MaxRecord {
		return it.errorf("the record grows past %d bytes", MaxRecord)
	}
	return nil
}

func (l *Layout) placeField(it *item) error {
	ownSign := it.sign.given
	for p := it.parent; !it.sign.given && p != nil; p = p.parent {
		it.sign = p.sign
	}
	if err := it.classify(); err != nil {
		return err
	}
	switch {
	case ownSign && (it.kind != zoned || !it.signed):
		return errors.New("SIGN needs a PICTURE with S, and USAGE DISPLAY")
	case it.justified && it.kind >= zoned:
		return errors.New("JUSTIFIED does not apply to a number")
	case !it.synced || it.kind < binary:
		return nil
	case len(l.varying) > 0:
		return errors.New("SYNC after a table with DEPENDING ON is not supported")
	}
	if it.align = it.size; it.kind == binary {
		it.align = min(it.size, 4) // as IBM's compilers do
	}
	it.offset += -it.offset & (it.align - 1)
	return nil
}

func (l *Layout) placeGroup(it *item) error {
	if it.justified || it.blankZero {
		return it.errorf("JUSTIFIED and BLANK WHEN ZERO do not apply to a group")
	}
	end := it.offset
	it.members = map[string]*item{}
	for i := range it.areas {
		a := &it.areas[i]
		for n, view := range a.views {
			if err := l.place(view, end+a.gap); err != nil {
				return err
			}
			if i == 0 && n == 0 && it.redefines == "" {
				it.offset, end = view.offset, view.offset // slack bytes follow the field before them, outside this group
			} else if n == 0 {
				a.gap = view.offset - end
			} else if view.offset != end+a.gap {
				return view.errorf("SYNC would move it off the item that it redefines")
			}
			if view.varies && len(a.views) > 1 && view.level > 1 {
				return view.errorf("REDEFINES does not go with DEPENDING ON")
			}
			a.size, it.align, it.varies = max(a.size, view.extent()), max(it.align, view.align), it.varies || view.varies
			if err := it.addMember(view); err != nil {
				return err
			}
		}
		end += a.gap + a.size
	}
	it.size = end - it.offset
	if slack := -it.size & (it.align - 1); it.occurs && slack > 0 {
		it.areas, it.size = append(it.areas, area{gap: slack}), it.size+slack
	}
	return nil
}

func (it *item) addMember(member *item) error {
	if member.key = member.name; member.key == "" && len(member.members) > 0 {
		// A FILLER group that has named fields needs a name to hold them.
		if member.key = "FILLER"; it.members[member.key] != nil {
			member.key += "-" + strconv.Itoa(member.line)
		}
	}
	if member.key == "" {
		return nil
	}
	if it.members[member.key] != nil {
		return member.errorf("its group has another item of that name")
	}
	it.members[member.key], member.prefix = member, `"`+member.key+`":`
	return nil
}
