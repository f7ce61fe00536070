package access

import (
	"fmt"
	"strings"
)

// Wildcards is a protocol's way to write a set of addresses. Routes, subscriptions and rules all use it.
type Wildcards struct {
	// Separator divides an address into levels.
	Separator string
	// One, as a whole level, matches any one level. Rest, as the whole last level, matches any number, even none.
	One, Rest string
	// Hidden starts the addresses that a wildcard in the first level does not match. It may be empty.
	Hidden string
}

// Slashes returns MQTT's wildcards: a/+/c and a/#.
func Slashes() Wildcards { return Wildcards{Separator: "/", One: "+", Rest: "#", Hidden: "$"} }

// Dots returns the wildcards of most JMS brokers: a.*.c and a.#.
func Dots() Wildcards { return Wildcards{Separator: ".", One: "*", Rest: "#"} }

// Wild reports whether the address has a wildcard.
func (w Wildcards) Wild(address string) bool {
	for level := range strings.SplitSeq(address, w.Separator) {
		if level == w.One || level == w.Rest {
			return true
		}
	}
	return false
}

// Check says why a pattern is not well formed.
func (w Wildcards) Check(pattern string) error {
	if strings.Contains(w.Separator+pattern, w.Separator+w.Rest+w.Separator) {
		return fmt.Errorf("%s can only be the last level", w.Rest)
	}
	return nil
}

// Hides reports whether a wildcard in the first level passes the address by.
func (w Wildcards) Hides(address string) bool {
	return w.Hidden != "" && strings.HasPrefix(address, w.Hidden)
}

// Covers reports whether pattern matches every address that other matches. For a plain address that is a match.
func (w Wildcards) Covers(pattern, other string) bool {
	if w.Hides(pattern) != w.Hides(other) {
		return false
	}
	for {
		level, rest, more := strings.Cut(pattern, w.Separator)
		if level == w.Rest {
			return true
		}
		otherLevel, otherRest, otherMore := strings.Cut(other, w.Separator)
		switch {
		case otherLevel == w.Rest, level != otherLevel && level != w.One:
			return false
		case !more || !otherMore:
			return more == otherMore || rest == w.Rest
		}
		pattern, other = rest, otherRest
	}
}

// Overlaps reports whether some address matches both patterns.
func (w Wildcards) Overlaps(a, b string) bool {
	if w.Hides(a) != w.Hides(b) {
		return false
	}
	for {
		levelA, restA, moreA := strings.Cut(a, w.Separator)
		levelB, restB, moreB := strings.Cut(b, w.Separator)
		switch {
		case levelA == w.Rest || levelB == w.Rest:
			return true
		case levelA != levelB && levelA != w.One && levelB != w.One:
			return false
		case !moreA || !moreB:
			return moreA == moreB || restA == w.Rest || restB == w.Rest
		}
		a, b = restA, restB
	}
}
