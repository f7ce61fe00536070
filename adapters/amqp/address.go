package amqp

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/crossmq/crossmq/message"
)

// The limits of a name: its bytes, and the words of a pattern.
const (
	maxNameSize     = 1024
	maxPatternWords = 64
)

// node is a queue or a topic.
type node struct {
	name             string
	topic, temporary bool
}

// parseNode reads a message.Place, or queue://NAME. A bare name is a queue's.
func parseNode(address string) (node, error) {
	p := message.ParsePlace(address)
	n := node{p.Name, p.IsTopic(), p.Kind == message.TemporaryQueue || p.Kind == message.TemporaryTopic}
	if name, ok := strings.CutPrefix(address, "queue://"); ok {
		n.name = strings.TrimPrefix(name, "/")
	}
	switch {
	case n.name == "":
		return n, errors.New("the address names no queue or topic")
	case len(n.name) > maxNameSize:
		return n, fmt.Errorf("the address has %d bytes, more than the limit of %d", len(n.name), maxNameSize)
	case !utf8.ValidString(n.name) || strings.ContainsFunc(n.name, unicode.IsControl):
		return n, fmt.Errorf("address %.200q holds a control character or is not UTF-8", address)
	case n.hasWildcards() && strings.Count(n.name, ".") >= maxPatternWords:
		return n, fmt.Errorf("address %.200q has wildcards and more than %d words", address, maxPatternWords)
	}
	return n, nil
}

// addressOf returns the address for a reply address. A queue manager means nothing here.
func addressOf(p message.Place) string {
	if p.Kind == "" || p.Kind == message.Queue {
		if !strings.Contains(p.Name, "://") {
			return p.Name
		}
		p = message.Place{Kind: message.Queue, Name: p.Name}
	}
	return p.String()
}

// capability is how JMS brokers are told the kind of a node.
func (n node) capability() string {
	kind := "queue"
	if n.topic {
		kind = "topic"
	}
	if n.temporary {
		return "temporary-" + kind
	}
	return kind
}

// hasWildcards follows RabbitMQ and Artemis: of the words between dots, * is any one, and # any number.
func (n node) hasWildcards() bool {
	for word := range strings.SplitSeq(n.name, ".") {
		if n.topic && (word == "*" || word == "#") {
			return true
		}
	}
	return false
}

// overlap reports whether some topic matches both patterns.
func overlap(pattern, other string) bool {
	a, b := strings.Split(pattern, "."), strings.Split(other, ".")
	// reached[j] says that a[:i] and b[:j] can stand for the same words.
	reached := make([]bool, len(b)+1)
	reached[0] = true
	for i := 0; ; i++ {
		next := make([]bool, len(b)+1)
		for j := range reached {
			if !reached[j] {
				continue
			}
			moreA, moreB := i < len(a), j < len(b)
			if moreA && a[i] == "#" || moreB && b[j] == "#" {
				next[j] = true
				if moreB {
					reached[j+1] = true
				}
			} else if moreA && moreB && (a[i] == b[j] || a[i] == "*" || b[j] == "*") {
				next[j+1] = true
			}
		}
		if i == len(a) {
			return reached[len(b)]
		}
		reached = next
	}
}
