package mqtt

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Limits on strings and topics. Mosquitto drops a client that uses more levels.
const (
	MaxString = math.MaxUint16
	MaxLevels = 200
)

const sharePrefix = "$share/"

// WellFormed reports whether MQTT can hold s as a string at all.
func WellFormed(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

// IsTopic reports whether a well-formed string has the form of a topic name. CheckTopic is stricter.
func IsTopic(s string) bool { return s != "" && !strings.ContainsAny(s, "+#") }

// Legal reports whether every broker takes s as a string. MQTT 5 (1.5.4) lets a broker drop a client that sends
// a control character or a non-character, and Mosquitto does.
func Legal(s string) bool {
	if len(s) > MaxString {
		return false
	}
	for i := range len(s) {
		if s[i]-' ' > '~'-' ' {
			return utf8.ValidString(s[i:]) && !strings.ContainsFunc(s[i:], disallowed)
		}
	}
	return true
}

func disallowed(r rune) bool {
	return unicode.IsControl(r) || r >= 0xfdd0 && r <= 0xfdef || r&0xfffe == 0xfffe
}

// CheckTopic says why a client cannot publish to a topic.
func CheckTopic(topic string) error {
	switch {
	case strings.ContainsAny(topic, "+#"):
		return errors.New("a topic to publish to cannot hold the wildcards + and #")
	case strings.HasPrefix(topic, sharePrefix) || strings.HasPrefix(topic, "$SYS/"):
		return errors.New("topics under $share/ and $SYS/ belong to the broker")
	default:
		return checkName(topic)
	}
}

func checkName(name string) error {
	switch {
	case name == "":
		return errors.New("a topic cannot be empty")
	case len(name) > MaxString:
		return fmt.Errorf("the topic takes %d bytes, and the limit is %d", len(name), MaxString)
	case !Legal(name):
		return errors.New("a topic must be UTF-8 without control characters")
	case strings.Count(name, "/") >= MaxLevels:
		return fmt.Errorf("the topic has more than %d levels", MaxLevels)
	default:
		return nil
	}
}

// Filter is a topic filter without a shared subscription's prefix. A topic is a filter that matches itself alone.
type Filter string

// ParseFilter checks an address to subscribe to. group is "" unless it has the form $share/GROUP/FILTER.
func ParseFilter(address string) (filter Filter, group string, err error) {
	if err := checkName(address); err != nil {
		return "", "", err
	}
	return SplitFilter(address)
}

// SplitFilter is ParseFilter with MQTT's grammar alone, and none of the limits that brokers add.
func SplitFilter(address string) (filter Filter, group string, err error) {
	if address == "" {
		return "", "", errors.New("a filter cannot be empty")
	}
	if rest, shared := strings.CutPrefix(address, sharePrefix); shared {
		group, address, _ = strings.Cut(rest, "/")
		if group == "" || address == "" || strings.ContainsAny(group, "+#") {
			return "", "", errors.New("a shared subscription is $share/GROUP/FILTER, with no wildcard in GROUP")
		}
	}
	levels := strings.Split(address, "/")
	for i, level := range levels {
		if strings.ContainsAny(level, "+#") && level != "+" && (level != "#" || i < len(levels)-1) {
			return "", "", fmt.Errorf("level %d: + must be a whole level, and # the whole last level", i+1)
		}
	}
	return Filter(address), group, nil
}

// Overlaps reports whether some topic matches both filters.
func (f Filter) Overlaps(other Filter) bool {
	a, b := string(f), string(other)
	if strings.HasPrefix(a, "$") != strings.HasPrefix(b, "$") {
		return false // 4.7.2: a wildcard does not match a leading $
	}
	for {
		levelA, restA, moreA := strings.Cut(a, "/")
		levelB, restB, moreB := strings.Cut(b, "/")
		switch {
		case levelA == "#" || levelB == "#":
			return true
		case levelA != levelB && levelA != "+" && levelB != "+":
			return false
		case !moreA || !moreB:
			return moreA == moreB || restA == "#" || restB == "#" // a/# matches a
		}
		a, b = restA, restB
	}
}
