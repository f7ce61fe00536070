package config

import (
	"encoding"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

// decoder fills options structs from YAML, strictly, by their tags.
type decoder struct {
	file   string // "" for a URL on the command line
	inputs *inputs
}

// errorf returns an error that names the node's place.
func (d decoder) errorf(at *yaml.Node, format string, args ...any) error {
	if d.file == "" {
		return fmt.Errorf(format, args...)
	}
	return fmt.Errorf("%s:%d: %w", d.file, at.Line, fmt.Errorf(format, args...))
}

// resolvePath makes a relative path start at the file's folder.
func (d decoder) resolvePath(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(d.file), path)
}

// setting is one tagged field of an options struct.
type setting struct {
	name  string
	value reflect.Value
	tag   reflect.StructTag
}

// settings lists the fields of the structs that targets point to, embedded ones included.
func settings(targets ...any) []setting {
	var all []setting
	for _, target := range targets {
		v := reflect.ValueOf(target).Elem()
		for _, f := range reflect.VisibleFields(v.Type()) {
			if name, _, _ := strings.Cut(f.Tag.Get("yaml"), ","); name != "" && name != "-" {
				all = append(all, setting{name, v.FieldByIndex(f.Index), f.Tag})
			}
		}
	}
	return all
}

// fill sets the fields of targets from a mapping, each of whose keys must be one of them.
func (d decoder) fill(node *yaml.Node, targets ...any) error {
	pairs, err := d.pairs(node)
	if err != nil {
		return err
	}
	known := byName(settings(targets...))
	for i, p := range pairs {
		s, err := d.lookUp(p.key, known)
		if err != nil && i > 0 && pairs[i-1].key.Value == "password" && node.Style&yaml.FlowStyle != 0 && isNull(p.value) {
			return d.errorf(p.key, "password: quote a value that has a comma") // the key is the rest of it
		}
		if err != nil {
			return err
		}
		if err := d.set(s, p.value); err != nil {
			return err
		}
	}
	return nil
}

func byName(all []setting) map[string]setting {
	known := map[string]setting{}
	for _, s := range all {
		known[s.name] = s
	}
	return known
}

func (d decoder) lookUp(key *yaml.Node, known map[string]setting) (setting, error) {
	s, ok := known[key.Value]
	if !ok {
		return s, d.errorf(key, "unknown setting %.80q%s", key.Value, suggest(key.Value, slices.Collect(maps.Keys(known))))
	}
	return s, nil
}

// suggest names the nearest of the valid names, to end an error with.
func suggest(wrong string, valid []string) string {
	if len(valid) == 0 {
		return ""
	}
	const longest = 100
	wrong = strings.ToLower(wrong[:min(len(wrong), longest)])
	nearest := slices.MinFunc(slices.Sorted(slices.Values(valid)), func(a, b string) int {
		return levenshtein.ComputeDistance(wrong, strings.ToLower(a)) - levenshtein.ComputeDistance(wrong, strings.ToLower(b))
	})
	return fmt.Sprintf("; did you mean %q?", nearest)
}

func (d decoder) set(s setting, node *yaml.Node) error {
	switch target := s.value.Addr().Interface().(type) {
	case **yaml.Node:
		*target = node
		return nil
	case *[]string:
		*target = []string{} // an empty list is not an absent one
		for _, item := range items(node) {
			text, err := d.text(s.name, item)
			if err != nil {
				return err
			}
			*target = append(*target, text)
		}
		return nil
	case encoding.TextUnmarshaler:
	default:
		if s.value.Kind() == reflect.Struct {
			return d.fill(node, target)
		}
		if s.value.Kind() == reflect.Map {
			return d.setEntries(s, node)
		}
	}
	text, err := d.text(s.name, node)
	if err != nil {
		return err
	}
	if _, isPath := s.tag.Lookup("path"); isPath && text != "" {
		text = d.resolvePath(text)
		d.inputs.addFile(s.name, text)
	}
	if err := s.parse(text); err != nil {
		return d.errorf(node, "%s: %w", s.name, err)
	}
	return nil
}

// setEntries fills a map whose keys the user chooses.
func (d decoder) setEntries(s setting, node *yaml.Node) error {
	entries, err := d.pairs(node)
	s.value.Set(reflect.MakeMap(s.value.Type()))
	for _, entry := range entries {
		element := reflect.New(s.value.Type().Elem()).Elem()
		if err := d.set(setting{name: entry.key.Value, value: element}, entry.value); err != nil {
			return err
		}
		s.value.SetMapIndex(reflect.ValueOf(entry.key.Value), element)
	}
	return err
}

// text returns a scalar with the environment's variables filled in.
func (d decoder) text(name string, node *yaml.Node) (string, error) {
	if node.Kind != yaml.ScalarNode || isNull(node) {
		return "", d.errorf(node, "%s: expected a single value", name)
	}
	if node.Tag == "!!binary" {
		return "", d.errorf(node, "%s: expected text, not !!binary", name)
	}
	text, err := expand(node.Value, nil)
	if err != nil {
		return "", d.errorf(node, "%s: %w", name, err)
	}
	return text, nil
}

var truths = map[string]string{"true": "true", "yes": "true", "on": "true", "false": "false", "no": "false", "off": "false"}

func (s setting) parse(text string) error {
	if enum := s.tag.Get("enum"); enum != "" {
		choices := strings.Split(enum, ",")
		truth := truths[strings.ToLower(text)]
		i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) || choice == truth })
		if i < 0 {
			return fmt.Errorf("%.40q is not one of %s%s", text, strings.Join(choices, ", "), suggest(text, choices))
		}
		text = choices[i]
	}
	switch target := s.value.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text))
	case *time.Duration:
		var err error
		if *target, err = time.ParseDuration(text); err != nil || *target < 0 {
			return fmt.Errorf("%.40q is not a duration such as 500ms, 30s or 24h", text)
		}
	case *bool:
		truth, known := truths[strings.ToLower(text)]
		if *target = truth == "true"; !known {
			return fmt.Errorf("%.40q is neither true nor false", text)
		}
	case *float64:
		var err error
		if *target, err = strconv.ParseFloat(text, 64); err != nil {
			return fmt.Errorf("%.40q is not a number such as 0.25", text)
		}
	case *int:
		return s.parseInt(text, target)
	default:
		s.value.SetString(text)
	}
	return nil
}

func (s setting) parseInt(text string, target *int) (err error) {
	if *target, err = strconv.Atoi(text); err != nil {
		return fmt.Errorf("%.40q is not a whole number", text)
	}
	if least, err := strconv.Atoi(s.tag.Get("min")); err == nil && *target < least {
		return fmt.Errorf("%d is less than %d", *target, least)
	}
	if most, err := strconv.Atoi(s.tag.Get("max")); err == nil && *target > most {
		return fmt.Errorf("%d is more than %d", *target, most)
	}
	return nil
}
