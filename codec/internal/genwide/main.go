// Command genwide writes the tables of the multi-byte pages. It asks ICU's uconv for every byte sequence and every
// code point. codec/wide.go describes the format.
package main

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"unicode/utf8"
)

const (
	decodes = 1 << iota
	encodes
	shiftOut, shiftIn, thirdPlane = 0x0E, 0x0F, 0x8F
)

type mapping struct {
	code  int
	chars [2]rune
}

type page struct {
	name     string
	newline  byte
	shifts   bool
	mappings map[mapping]int
}

func main() {
	for _, ccsid := range os.Args[1:] {
		p := page{name: "ibm-" + ccsid, mappings: map[mapping]int{}}
		p.newline = uconv([]byte("\n"), "utf-8", p.name)[0]
		p.shifts = p.newline != '\n'
		p.mappings[mapping{int(p.newline), [2]rune{'\n'}}] = decodes | encodes
		p.askCharacters(p.askCodes())
		if err := os.WriteFile("tables/"+ccsid+".gz", p.table(), 0o600); err != nil {
			log.Fatal(err)
		}
	}
}

// askCodes learns what each code reads as, and returns the pairs of characters among that.
func (p *page) askCodes() (pairs [][2]rune) {
	var codes []int
	var input []byte
	for code := range 1 << 16 {
		lead, trail := byte(code>>8), byte(code)
		switch {
		case code == int(p.newline), p.shifts && (code == shiftOut || code == shiftIn), lead > 0 && (lead < 0x20 || trail < 0x40):
			continue
		case lead == 0:
			input = append(input, trail)
		case p.shifts:
			input = append(input, shiftOut, lead, trail, shiftIn)
		case lead < 0x80:
			input = append(input, thirdPlane, lead|0x80, trail)
		default:
			input = append(input, lead, trail)
		}
		codes, input = append(codes, code), append(input, p.newline)
	}
	for i, line := range lines(uconv(input, p.name, "utf-8", "--from-callback", "escape-unicode"), '\n', len(codes)) {
		chars := []rune(string(line))
		// Only the pages with shifts have codes for two characters. Elsewhere those are two codes.
		if len(chars) != 1 && (len(chars) != 2 || !p.shifts) {
			continue
		}
		m := mapping{code: codes[i]}
		if copy(m.chars[:], chars) == 2 {
			pairs = append(pairs, m.chars)
		}
		p.mappings[m] |= decodes
	}
	return pairs
}

// askCharacters learns what those pairs and all single characters are written as.
func (p *page) askCharacters(all [][2]rune) {
	for r := range rune(utf8.MaxRune + 1) {
		if utf8.ValidRune(r) && r != '\n' {
			all = append(all, [2]rune{r})
		}
	}
	var input []byte
	for _, chars := range all {
		if input = utf8.AppendRune(input, chars[0]); chars[1] != 0 {
			input = utf8.AppendRune(input, chars[1])
		}
		input = append(input, '\n')
	}
	for i, line := range lines(uconv(input, "utf-8", p.name, "--to-callback", "skip"), p.newline, len(all)) {
		if p.shifts && len(line) == 4 {
			line = line[1:3]
		}
		switch len(line) {
		case 0:
		case 1:
			p.mappings[mapping{int(line[0]), all[i]}] |= encodes
		case 2:
			p.mappings[mapping{int(binary.BigEndian.Uint16(line)), all[i]}] |= encodes
		case 3:
			p.mappings[mapping{int(binary.BigEndian.Uint16(line[1:]) &^ 0x8000), all[i]}] |= encodes
		default:
			log.Fatalf("%s: %U is written as %x", p.name, all[i], line)
		}
	}
}

func (p *page) table() []byte {
	var all []mapping
	for m := range p.mappings {
		all = append(all, m)
	}
	slices.SortFunc(all, func(a, b mapping) int { return cmp.Or(a.code-b.code, slices.Compare(a.chars[:], b.chars[:])) })
	var raw []byte
	var last mapping
	for _, m := range all {
		for _, n := range []int{m.code - last.code, int(m.chars[0] - last.chars[0]), int(m.chars[1])<<2 | p.mappings[m]} {
			raw = binary.AppendVarint(raw, int64(n))
		}
		last = m
	}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	if _, err := w.Write(raw); err != nil || w.Close() != nil {
		log.Fatal("cannot compress: ", err)
	}
	return packed.Bytes()
}

func lines(text []byte, newline byte, want int) [][]byte {
	all := bytes.Split(text, []byte{newline})
	if len(all) != want+1 {
		log.Fatalf("%d answers to %d questions", len(all)-1, want)
	}
	return all[:want]
}

func uconv(input []byte, from, to string, flags ...string) []byte {
	cmd := exec.CommandContext(context.Background(), "uconv", append(flags, "--no-fallback", "-f", from, "-t", to)...)
	cmd.Stdin = bytes.NewReader(input)
	out, err := cmd.Output()
	if err != nil {
		log.Fatal(fmt.Errorf("uconv from %s to %s: %w", from, to, err))
	}
	return out
}
