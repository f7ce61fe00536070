package carry

import (
	"encoding/hex"
	"hash/maphash"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/crossmq/crossmq/message"
)

// Packer builds one message's list of properties at a time, reusing its memory. It serves one goroutine.
// Call Reset, add what has no native place, then call Fields.
type Packer struct {
	Carrier

	fields   message.Fields
	usages   []usage  // beside fields
	names    []string // that the fields came with; empty unless one was renamed
	hint     []byte
	lastHint string
	slots    []int32 // of hasRepeats: each is 0, or one more than a field's index
}

// Reset starts the next message.
func (p *Packer) Reset() {
	p.fields, p.usages, p.names, p.hint = p.fields[:0], p.usages[:0], p.names[:0], append(p.hint[:0], hintVersion...)
}

// Header adds a header field.
func (p *Packer) Header(f message.Field) { p.add(f.Name, f.Value, asHeader) }

// Property adds a property.
func (p *Packer) Property(f message.Field) { p.add(f.Name, f.Value, asProperty) }

// Key adds the key, unless it is nil.
func (p *Packer) Key(key []byte) {
	if key != nil {
		p.add(KeyName, message.TextOrBytes(key), asHeader)
	}
}

// Note records a fact about the whole message in the hint. key is a plain word.
func (p *Packer) Note(key, value string) {
	p.hint = appendEscaped(append(append(append(p.hint, ";@"...), key...), '='), value)
}

func (p *Packer) add(name string, v message.Value, r role) {
	if p.lifts(name) == (r == asHeader) {
		r = byName
	}
	// Each pointer is written once, in place: during a collection, those writes are most of what a field costs.
	n := len(p.fields)
	if n == cap(p.fields) {
		p.fields = slices.Grow(p.fields, 1)
	}
	p.fields, p.usages = p.fields[:n+1], append(p.usages, usage{role: r, typ: v.Type()})
	p.fields[n].Name, p.fields[n].Value = name, v
}

// name returns the one that a field came with.
func (p *Packer) name(i int) string {
	if len(p.names) > 0 {
		return p.names[i]
	}
	return p.fields[i].Name
}

// Fields returns the list, with names and values that the carrier takes and the hint last if one is needed.
// The slice is valid until Reset. A value that the carrier cannot hold in any form is a *message.Fault.
func (p *Packer) Fields() (message.Fields, error) {
	repeated := p.nameFields()
	unwritten := 0
	for i := range p.fields {
		retyped, err := p.fit(&p.fields[i], p.name(i), &p.usages[i])
		if err != nil {
			return nil, err
		}
		if !retyped && p.usages[i].role == byName && p.fields[i].Name == p.name(i) {
			continue
		}
		// Entries are matched to repeated names in order, so none before this one can be left out.
		if !repeated {
			unwritten = i
		}
		for ; unwritten <= i; unwritten++ {
			e := entry{wire: p.fields[unwritten].Name, name: p.name(unwritten), usage: p.usages[unwritten]}
			p.hint = e.appendTo(p.hint)
		}
	}
	if len(p.hint) == len(hintVersion) {
		return p.fields, nil
	}
	if string(p.hint) != p.lastHint {
		p.lastHint = string(p.hint)
	}
	hint := message.StringValue(p.lastHint)
	if !p.Holds(hint) {
		return nil, message.Faultf(message.ReasonHeader, "the types of %d fields take %d bytes, more than the target holds in one header",
			len(p.fields), len(p.hint))
	}
	p.fields = append(p.fields, message.Field{Name: HintName, Value: hint})
	return p.fields, nil
}

// fit gives the field a value that the carrier holds, and reports whether its type needs restoring.
func (p *Packer) fit(f *message.Field, name string, u *usage) (retyped bool, err error) {
	v, lifted := f.Value, u.role == asHeader || u.role == byName && p.lifts(name)
	binaryID := lifted && v.Type() == message.Bytes && name != KeyName && p.NamesHeaders && !p.RawIDs
	switch {
	case binaryID:
		f.Value, u.form = message.StringValue("ID:"+hex.EncodeToString(v.Data())), idForm
	case p.Holds(v):
		return false, nil
	default:
		f.Value = message.StringValue(v.Text())
		if !p.Binary && (v.Type() == message.Bytes || !p.Holds(f.Value)) {
			f.Value, u.form = message.StringValue(hex.EncodeToString(f.Value.Data())), hexForm
		}
	}
	if !p.Binary && !p.Holds(f.Value) {
		return false, message.Faultf(message.ReasonHeader, "field %.80q has %d bytes, and as written that is more than the target holds in one header",
			name, len(v.Text()))
	}
	implied := lifted && u.form == plainForm && v.Type() == message.HeaderType(name)
	return !implied, nil
}

// nameFields renames what the carrier would refuse or mistake. It reports whether names are left that repeat.
func (p *Packer) nameFields() (repeated bool) {
	repeats := p.hasRepeats()
	if (p.Repeats || !repeats) && !p.anyMisnamed() {
		return repeats
	}
	// uses counts the fields that were given a name or a variant of it; names that need no change are reserved first.
	uses := map[string]int{HintName: 1}
	kept := map[string]bool{}
	for _, f := range p.fields {
		if p.names = append(p.names, f.Name); !p.misnamed(f.Name) {
			uses[f.Name] = 1
		}
	}
	for i, f := range p.fields {
		if !p.misnamed(f.Name) && (p.Repeats || !kept[f.Name]) {
			kept[f.Name] = true
			continue
		}
		base := p.identifier(f.Name)
		name := base
		for uses[name] > 0 {
			uses[base]++
			name = base + "_" + strconv.Itoa(uses[base])
		}
		uses[name] = 1
		p.fields[i].Name = name
	}
	return repeats && p.Repeats
}

func (p *Packer) misnamed(name string) bool {
	return name == HintName || p.Legal != nil && !p.Legal(name)
}

func (p *Packer) anyMisnamed() bool {
	for i := range p.fields {
		if p.misnamed(p.fields[i].Name) {
			return true
		}
	}
	return false
}

// identifier returns a legal name that looks like name.
func (p *Packer) identifier(name string) string {
	const longest = 200
	id := strings.Map(identifierRune, name[:min(len(name), longest)])
	if p.Legal != nil && !p.Legal(id) || !standsIn(id) {
		return "_" + id
	}
	return id
}

func identifierRune(r rune) rune {
	if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
		return r
	}
	return '_'
}

// standsIn reports whether a name may stand for another. Those that providers act on, such as the user id, may not:
// a listener would vet the one name, and a reader that ignores the hint would believe the other.
func standsIn(wire string) bool {
	const reserved = "JMS"
	return !strings.EqualFold(wire[:min(len(wire), len(reserved))], reserved) && strings.Map(identifierRune, wire) == wire
}

var nameSeed = maphash.MakeSeed()

// hasRepeats looks each name up in a table that is at most half full. Unlike a map, it is cheap to use again.
func (p *Packer) hasRepeats() bool {
	size := uint64(2) << bits.Len(uint(len(p.fields)))
	p.slots = append(p.slots[:0], make([]int32, size)...)
	for i := range p.fields {
		name := p.fields[i].Name
		at := maphash.String(nameSeed, name) & (size - 1)
		for ; p.slots[at] != 0; at = (at + 1) & (size - 1) {
			if p.fields[p.slots[at]-1].Name == name {
				return true
			}
		}
		p.slots[at] = int32(i + 1)
	}
	return false
}
