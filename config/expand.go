package config

import (
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/crossmq/crossmq/bridge"
)

var variable = regexp.MustCompile(`\$?\$\{[^}]*\}?`)

// expand replaces each ${NAME} with the environment's value, through escape if that is not nil.
// $${ stands for ${, and the variables of templates are left for the engine.
func expand(text string, escape func(string) string) (expanded string, err error) {
	expanded = variable.ReplaceAllStringFunc(text, func(ref string) string {
		if bridge.IsVariable(ref) {
			return ref
		}
		if strings.HasPrefix(ref, "$$") {
			return ref[1:]
		}
		name, closed := strings.CutSuffix(ref[len("${"):], "}")
		value, set := os.LookupEnv(name)
		switch {
		case !closed:
			err = fmt.Errorf("${ has no closing brace; write $${ for those two characters")
		case !set:
			err = fmt.Errorf("the environment variable %s is not set", name)
		case escape != nil:
			return escape(value)
		}
		return value
	})
	return expanded, err
}

// literal returns text in the form that expand gives back unchanged.
func literal(text string) string {
	return variable.ReplaceAllStringFunc(text, func(ref string) string {
		if bridge.IsVariable(ref) {
			return ref
		}
		return "$" + ref
	})
}
