package access

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// userVariable stands for the user's name in a rule.
const userVariable = "%u"

// Rules say which addresses a user may use.
type Rules struct {
	Publish   []string `yaml:"publish" help:"The addresses that may be published to, or named as a reply address, with the listener's wildcards. %u is the user's name."`
	Subscribe []string `yaml:"subscribe" help:"The addresses that may be subscribed to. A subscription must lie wholly within one of them."`
}

func (r Rules) given() bool { return r.Publish != nil || r.Subscribe != nil }

func (r Rules) check(w Wildcards) error {
	for _, rule := range slices.Concat(r.Publish, r.Subscribe) {
		if err := w.Check(rule); err != nil {
			return fmt.Errorf("rule %q: %w", rule, err)
		}
	}
	return nil
}

// Identity is who a client is, and what it may do. The zero Identity may do nothing.
type Identity struct {
	// Name is what messages are stamped with. It is empty for an anonymous client.
	Name string
	// Login is the name that the client proved. It differs from Name under a fixed identity.
	Login string
	// Trusted says that the client is a bridge, whose messages keep their user ids and reserved properties.
	Trusted bool
	// Expires is when the client's token runs out, or zero.
	Expires time.Time

	unrestricted bool
	rules        Rules
	wildcards    Wildcards
}

// MayPublish reports whether the client may publish to an address.
func (id *Identity) MayPublish(address string) bool { return id.may(id.rules.Publish, address) }

// MaySubscribe reports whether one rule covers all that a filter matches.
func (id *Identity) MaySubscribe(filter string) bool { return id.may(id.rules.Subscribe, filter) }

func (id *Identity) may(rules []string, address string) bool {
	return id.unrestricted || slices.ContainsFunc(rules, func(rule string) bool { return id.wildcards.Covers(rule, address) })
}

// personal fills in the user's name. A name that would reach beyond its own level gets nothing from such a rule.
func personal(rules []string, name string, w Wildcards) []string {
	plain := name != "" && !strings.ContainsAny(name, w.Separator+w.One+w.Rest) && !w.Hides(name)
	var filled []string
	for _, rule := range rules {
		if plain || !strings.Contains(rule, userVariable) {
			filled = append(filled, strings.ReplaceAll(rule, userVariable, name))
		}
	}
	return filled
}
