package config

import (
	"encoding"
	"encoding/json"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/crossmq/crossmq/bridge"
)

// schema is a JSON Schema of draft 7, which is the one that editors know best.
type schema map[string]any

// Schema returns the JSON Schema of the configuration file. It judges each setting alone:
// whether they fit together is for Load to say.
func Schema() ([]byte, error) {
	c := newCatalogue()
	definitions := schema{"route": objectOf(c.route).with("required", []string{"from", "to"}), "exit": objectOf(c.exit)}
	definitions["endpoint"] = c.endpointSchema(definitions)
	top := propertiesOf(c.bridge)
	for section, entry := range map[string]string{"endpoints": "endpoint", "exits": "exit", "routes": "route"} {
		top[section] = mapOf(definition(entry)).
			with("propertyNames", schema{"pattern": validName.String()}).
			with("description", top[section].(schema)["description"])
	}
	return json.MarshalIndent(mapOf(false).
		with("properties", top).
		with("$schema", "http://json-schema.org/draft-07/schema#").
		with("title", "crossmq configuration").
		with("type", "object").
		with("required", []string{"name", "routes"}).
		with("definitions", definitions), "", "  ")
}

func (s schema) with(keyword string, value any) schema {
	s[keyword] = value
	return s
}

func definition(name string) schema { return schema{"$ref": "#/definitions/" + name} }

// variableScheme matches a URL whose protocol only the environment knows.
const variableScheme = `^[^:]*\$\{`

// endpointSchema chooses an endpoint's settings by its URL. It adds a definition for each kind of endpoint.
func (c catalogue) endpointSchema(definitions schema) schema {
	text := func(pattern string) schema { return schema{"type": "string", "pattern": pattern} }
	list := func(pattern string) schema { return schema{"type": "array", "items": []schema{text(pattern)}} }
	var cases []schema
	for _, kind := range []struct {
		name, key string
		url       func(pattern string) schema
		common    []description
	}{
		{"connector", "connect", text, c.connector},
		{"servers", "connect", list, slices.Concat(c.connector, c.list)},
		{"listener", "listen", text, c.listener},
	} {
		when := func(pattern string, then schema) {
			has := schema{"required": []string{kind.key}, "properties": schema{kind.key: kind.url(pattern)}}
			cases = append(cases, schema{"if": has, "then": then})
		}
		var every []schema
		for _, p := range protocols {
			own := p.connect.describe()
			if kind.key == "listen" {
				own = p.listen.describe()
			}
			if own == nil {
				continue
			}
			name := strings.ToLower(p.title) + "-" + kind.name
			definitions[name] = objectOf(slices.Concat(kind.common, own, c.endpoint))
			when(schemePattern(func(s scheme) bool { return s.protocol == p }), definition(name))
			every = append(every, definition(name))
		}
		when(variableScheme, schema{"anyOf": every})
	}
	urls := slices.DeleteFunc(slices.Concat(c.connector, c.listener), func(d description) bool { return d.name != "connect" && d.name != "listen" })
	return schema{
		"type": "object", "properties": propertiesOf(urls), "allOf": cases,
		"oneOf": []schema{{"required": []string{"connect"}}, {"required": []string{"listen"}}},
	}
}

func schemePattern(wanted func(scheme) bool) string {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(schemes)), func(name string) bool { return !wanted(schemes[name]) })
	return `^\s*(` + anyCase(names...) + `)://`
}

// anyCase returns a pattern for the words in any letter case, which JSON Schema has no flag for.
func anyCase(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		for _, r := range word {
			if lower, upper := strings.ToLower(string(r)), strings.ToUpper(string(r)); lower != upper {
				quoted[i] += "[" + lower + upper + "]"
			} else {
				quoted[i] += regexp.QuoteMeta(string(r))
			}
		}
	}
	return strings.Join(quoted, "|")
}

func objectOf(all []description) schema {
	return mapOf(false).with("properties", propertiesOf(all))
}

func mapOf(values any) schema {
	return schema{"type": []string{"object", "null"}, "additionalProperties": values}
}

func oneOrMany(item schema) schema {
	return schema{"anyOf": []schema{item, {"type": "array", "items": item}}}
}

// anyText is a single value: the parser takes the text of a number or a boolean too.
func anyText() schema { return schema{"type": []string{"string", "number", "boolean"}} }

// textLike is text that matches a pattern or holds a ${VARIABLE}, or a value of the other types.
func textLike(pattern string, others ...string) schema {
	return schema{"type": append(others, "string"), "pattern": `^(` + pattern + `)$|\$\{`}
}

func propertiesOf(all []description) schema {
	properties, markdownLink := schema{}, regexp.MustCompile(`\[([^]]*)]\(([^)]*)\)`)
	for _, d := range all {
		s := d.schema(d.value.Type()).with("description", markdownLink.ReplaceAllString(d.help, "$1 (docs/$2)"))
		if d.initial != "" {
			s["default"] = unquoted(d.initial)
		}
		properties[d.name] = s
	}
	return properties
}

// unquoted returns what YAML makes of a word without quotes.
func unquoted(word string) any {
	var value any
	if json.Unmarshal([]byte(word), &value) != nil {
		return word
	}
	return value
}

// schema says what decoder.set takes for a value of type t, which is that of the setting or of its entries.
func (d description) schema(t reflect.Type) schema {
	if d.choices != nil {
		var values []any
		for _, choice := range d.choices {
			values = append(values, unquoted(choice))
		}
		return schema{"anyOf": []schema{{"enum": values}, textLike(anyCase(d.choices...))}}
	}
	switch reflect.New(t).Interface().(type) {
	case **yaml.Node:
		return nodeSchema(d.name)
	case *[]string:
		return oneOrMany(anyText())
	case *bridge.ByteSize:
		return textLike(`[0-9.,]+ *([kKmMgGtTpPeE][iI]?)?[bB]?`, "number").with("exclusiveMinimum", 0)
	case encoding.TextUnmarshaler:
		return anyText()
	case *time.Duration:
		return textLike(`0|([0-9.]+(ns|us|µs|ms|s|m|h))+`, "integer").with("minimum", 0).with("maximum", 0)
	case *bool:
		return textLike(anyCase("true", "yes", "on", "false", "no", "off"), "boolean")
	case *float64:
		return textLike(`[-+]?[0-9.]+([eE][-+]?[0-9]+)?`, "number")
	case *int:
		s := textLike(`[-+]?[0-9]+`, "integer")
		for tag, keyword := range map[string]string{"min": "minimum", "max": "maximum"} {
			if bound, err := strconv.Atoi(d.tag.Get(tag)); err == nil {
				s[keyword] = bound
			}
		}
		return s
	}
	switch t.Kind() {
	case reflect.Struct:
		return objectOf(d.inner)
	case reflect.Map:
		return mapOf(d.schema(t.Elem()))
	default:
		return anyText()
	}
}

// nodeSchema is the form of a setting that the loader reads by hand. One that is not listed may be anything.
func nodeSchema(name string) schema {
	const port = `[^:]+:.+`
	url := func(wanted func(scheme) bool) schema {
		return schema{"type": "string", "pattern": schemePattern(wanted) + "|" + variableScheme}
	}
	switch name {
	case "connect":
		return oneOrMany(url(func(scheme) bool { return true })).with("minItems", 1)
	case "listen":
		return url(func(s scheme) bool { return s.listen != nil })
	case "from", "dead_letter":
		return textLike(port)
	case "to":
		return oneOrMany(textLike(port)).with("minItems", 1)
	case "unmatched":
		return textLike(anyCase("drop") + "|" + port)
	case "exits", "retry_exit", "security_exit", "send_exits", "receive_exits":
		return oneOrMany(anyText())
	case "selector":
		return anyText()
	case "rename":
		return mapOf(anyText())
	case "set":
		return mapOf(true)
	default:
		return schema{}
	}
}
