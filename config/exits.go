package config

import (
	"maps"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/crossmq/crossmq/exits/host"
)

// addExit reads one entry of exits.
func (l *loader) addExit(entry pair) (err error) {
	name, options := entry.key.Value, host.DefaultOptions()
	if err := l.fill(entry.value, &options); err != nil {
		return err
	}
	if l.exitDigests[name] = l.digest(entry.value); l.exitDigests[name] == l.running.exitDigests[name] {
		l.exits[name] = l.running.exits[name]
		return nil
	}
	if l.exits[name], err = host.New(name, filepath.Dir(l.file), options, l.log); err != nil {
		return l.errorf(entry.key, "%w", err)
	}
	if err := l.exits[name].Check(); err != nil {
		l.unready = append(l.unready, l.errorf(entry.key, "%w", err))
	}
	return nil
}

// chain joins the exits that a setting names. It returns the zero T if there are none.
func chain[T any](l *loader, node *yaml.Node, join func(...*host.Exit) T) (joined T, err error) {
	if node == nil {
		return joined, nil
	}
	var exits []*host.Exit
	for _, item := range items(node) {
		name, err := l.text("exit", item)
		if err != nil {
			return joined, err
		}
		if l.exits[name] == nil {
			return joined, l.errorf(item, "unknown exit %q%s", name, suggest(name, slices.Collect(maps.Keys(l.exits))))
		}
		exits, l.inputs.entry = append(exits, l.exits[name]), append(l.inputs.entry, input{"exit " + name, l.exitDigests[name]})
	}
	if len(exits) == 0 {
		return joined, nil
	}
	return join(exits...), nil
}
