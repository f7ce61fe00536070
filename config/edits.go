package config

import (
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
		a, err := assignment(p)
		if err != nil {
			return edits, l.errorf(p.value, "%s: %w", p.key.Value, err)
		}
		edits.Set = append(edits.Set, a)
	}
	return edits, nil
}

func assignment(p pair) (a bridge.Assignment, err error) {
	a.Name = p.key.Value
	if p.value.Kind == yaml.ScalarNode && (p.value.Tag == "!!str" || p.value.Tag == "!!timestamp") {
		text, err := expand(strings.ReplaceAll(p.value.Value, "$${", "$$${"), nil) // the template needs the escape too
		if err != nil {
			return a, err
		}
		a.Template, err = bridge.ParseTemplate(text)
		return a, err
	}
	if a.Value, err = typedValue(p.value); err == nil && message.HeaderType(a.Name) == message.Long && a.Value.Type() == message.Long &&
		!message.ValidHeader(a.Name, a.Value) {
		err = errors.New("the header field cannot hold this value")
	}
	return a, err
}

// typedValue reads YAML as the JSON form would read the same text.
func typedValue(node *yaml.Node) (message.Value, error) {
	text := []byte(node.Value)
	if !json.Valid(text) {
		if node.Tag == "!!int" {
			return message.Value{}, errors.New("write a number in plain decimal, or text in quotes")
		}
		var value any
		err := node.Decode(&value)
		if err == nil {
			text, err = json.Marshal(value)
		}
		if err != nil {
			return message.Value{}, err
		}
	}
	list, err := message.ParseValue(message.List, "["+string(text)+"]")
	if err != nil {
		return message.Value{}, errors.New("expected text, a number, a boolean, null, or a typed value such as {int: 4}")
	}
	return list.Items()[0], nil
}
