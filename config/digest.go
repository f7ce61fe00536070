package config

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"

	"go.yaml.in/yaml/v3"
)

// input is something outside its own settings that an entry is made from: a file or an exit.
type input struct{ setting, digest string }

// inputs collects what a load reads beyond the file's text.
type inputs struct {
	files stamps
	entry []input // of the entry that is being read
}

func (in *inputs) addFile(setting, path string) {
	// These are read again whenever they are needed, and may change every few minutes.
	if setting != "token_file" && setting != "keys_file" && in.files.note(path) {
		in.entry = append(in.entry, input{setting, contentDigest(path)})
	}
}

// omitCertificates is for a listener, which takes new ones as it runs.
func (in *inputs) omitCertificates() {
	in.entry = slices.DeleteFunc(in.entry, func(i input) bool { return i.setting == "cert" || i.setting == "key" || i.setting == "ca" })
}

// digest sums up an entry that has been read without error, with its inputs. Comments, quotes, anchors and the order
// of keys make no difference.
func (d decoder) digest(entry *yaml.Node) string {
	hash := sha256.New()
	d.writeCanonical(hash, entry, false)
	slices.SortFunc(d.inputs.entry, func(a, b input) int {
		return cmp.Or(cmp.Compare(a.setting, b.setting), cmp.Compare(a.digest, b.digest))
	})
	_, _ = fmt.Fprintf(hash, "%q", d.inputs.entry)
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// writeCanonical writes a node in a form of its own. Among a route's edits, order and types count: exact says so.
func (d decoder) writeCanonical(out io.Writer, node *yaml.Node, exact bool) {
	write := func(text string) { _, _ = fmt.Fprintf(out, "%q", text) }
	switch node.Kind {
	case yaml.MappingNode:
		entries, _ := d.pairs(node)
		if !exact {
			slices.SortFunc(entries, func(a, b pair) int { return cmp.Compare(a.key.Value, b.key.Value) })
		}
		_, _ = fmt.Fprint(out, "{", len(entries))
		for _, p := range entries {
			write(p.key.Value)
			d.writeCanonical(out, p.value, exact || p.key.Value == "set" || p.key.Value == "rename" || p.key.Value == "key")
		}
	case yaml.SequenceNode:
		if exact || len(node.Content) != 1 {
			_, _ = fmt.Fprint(out, "[", len(node.Content))
		}
		for _, item := range items(node) {
			d.writeCanonical(out, item, exact)
		}
	default:
		if write(node.Value); exact {
			write(node.Tag)
		}
	}
}
