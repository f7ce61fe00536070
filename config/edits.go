package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

type editParts struct {
	Rename *yaml.Node `yaml:"rename" help:"Fields to rename, as OLD: NEW."`
	Set    *yaml.Node `yaml:"set" help:"Fields to set, as NAME: VALUE. Text is a template; other values are as in the JSON form."`
	Remove []string   `yaml:"remove" help:"Fields to remove."`
	Key    *yaml.Node `yaml:"key" help:"A template for the message's key. If its field is missing, the message has no key."`
}

func (l *loader) edits(parts editParts) (bridge.Edits, error) {
	edits := bridge.Edits{Remove: parts.Remove}
	renamings, err := l.pairs(parts.Rename)
	if err != nil {
		return edits, err
	}
	for _, p := range renamings {
		to, err := l.text(p.key.Value, p.value)
		if err != nil {
			return edits, err
		}
		edits.Rename = append(edits.Rename, bridge.Renaming{From: p.key.Value, To: to})
	}
	assignments, err := l.pairs(parts.Set)
	if err != nil {
		return edits, err
	}
	if parts.Key != nil {
		assignments = append(assignments, pair{scalar(bridge.KeyField, parts.Key.Line), parts.Key})
	}
	for _, p := range assignments {
		a, err := l.assignment(p)
		if err != nil {
			return edits, l.errorf(p.value, "%s: %w", p.key.Value, err)
		}
		edits.Set = append(edits.Set, a)
	}
	return edits, nil
}

func (d decoder) assignment(p pair) (a bridge.Assignment, err error) {
	a.Name = p.key.Value
	if p.value.Kind == yaml.ScalarNode && (p.value.Tag == "!!str" || p.value.Tag == "!!timestamp") {
		text, err := expand(strings.ReplaceAll(p.value.Value, "$${", "$$${"), nil) // the template needs the escape too
		if err != nil {
			return a, err
		}
		a.Template, err = bridge.ParseTemplate(text)
		return a, err
	}
	if a.Value, err = d.typedValue(p.value); err == nil && message.HeaderType(a.Name) == message.Long && a.Value.Type() == message.Long &&
		!message.ValidHeader(a.Name, a.Value) {
		err = errors.New("the header field cannot hold this value")
	}
	return a, err
}

// typedValue reads YAML as the JSON form would read the same text.
func (d decoder) typedValue(node *yaml.Node) (message.Value, error) {
	if err := node.Decode(new(any)); err != nil { // it refuses aliases that loop or multiply
		return message.Value{}, err
	}
	text, err := d.jsonText(node)
	if err != nil {
		return message.Value{}, err
	}
	list, err := message.ParseValue(message.List, "["+text+"]")
	if err != nil {
		return message.Value{}, errors.New("expected text, a number, a boolean, null, or a typed value such as {int: 4}")
	}
	return list.Items()[0], nil
}

// jsonText keeps the order of keys and the spelling of numbers, on which their types depend.
func (d decoder) jsonText(node *yaml.Node) (string, error) {
	var parts []string
	var errs []error
	add := func(prefix string, node *yaml.Node) {
		text, err := d.jsonText(node)
		parts, errs = append(parts, prefix+text), append(errs, err)
	}
	switch {
	case node.Kind == yaml.SequenceNode:
		for _, item := range items(node) {
			add("", item)
		}
		return "[" + strings.Join(parts, ",") + "]", cmp.Or(errs...)
	case node.Kind == yaml.MappingNode:
		entries, err := d.pairs(node)
		for _, p := range entries {
			add(jsonString(p.key.Value)+":", p.value)
		}
		return "{" + strings.Join(parts, ",") + "}", cmp.Or(err, cmp.Or(errs...))
	case isNull(node):
		return "null", nil
	case node.Tag == "!!bool":
		return strings.ToLower(node.Value), nil
	case node.Tag == "!!binary":
		var data string
		err := node.Decode(&data)
		return message.BytesValue([]byte(data)).String(), err
	case node.Tag != "!!int" && node.Tag != "!!float":
		text, err := expand(node.Value, nil)
		return jsonString(text), err
	case !json.Valid([]byte(node.Value)):
		return "", errors.New("write a number in plain decimal, or text in quotes")
	}
	return node.Value, nil
}

func jsonString(text string) string {
	quoted, _ := json.Marshal(text) // a string never fails
	return string(quoted)
}
