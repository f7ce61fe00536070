package codec

import (
	"fmt"
	"slices"
	"strings"
)

// Newline says how EBCDIC's two line ends, NL (0x15) and LF (0x25), meet the line feed of other character sets.
// It plays no part between two EBCDIC pages.
type Newline uint8

// The newline rules.
const (
	// NLToLF, IBM MQ's default, reads both as a line feed and writes a line feed as 0x25.
	NLToLF Newline = iota
	// Swap, the rule of z/OS Unix, pairs 0x15 with the line feed and 0x25 with U+0085.
	Swap
	// Table pairs 0x25 with the line feed and 0x15 with U+0085.
	Table
)

var newlineNames = [...]string{NLToLF: "nl_to_lf", Swap: "swap", Table: "table"}

const (
	ebcdicNL = 0x15
	ebcdicLF = 0x25
	nextLine = '\u0085'
)

func (n Newline) String() string { return newlineNames[n] }

// MarshalText returns the rule's name.
func (n Newline) MarshalText() ([]byte, error) { return []byte(n.String()), nil }

// UnmarshalText reads a rule's name, in any letter case.
func (n *Newline) UnmarshalText(text []byte) error {
	i := slices.Index(newlineNames[:], strings.ToLower(string(text)))
	if i < 0 {
		return fmt.Errorf("unknown newline rule %.40q: use one of %s", text, strings.Join(newlineNames[:], ", "))
	}
	*n = Newline(i)
	return nil
}
