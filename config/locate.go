package config

import (
	"errors"
	"io"
	"os"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/crossmq/crossmq/admin"
)

// Locate reads from a file only how to reach its running bridge. The rest may be broken, and its variables unset.
// It returns what it could read, together with why it could not read more.
func Locate(path string) (admin.Remote, error) {
	var remote admin.Remote
	var disk struct {
		DataDir string `yaml:"data_dir"`
	}
	d := newService(path, nil).newLoader().decoder
	root, problem := d.parse()
	var top []pair
	if problem == nil {
		top, problem = d.pairs(root)
	}
	if problem != nil {
		top = d.soundSettings()
	}
	known := byName(settings(&remote.Options, &disk))
	for _, p := range top {
		if s, wanted := known[p.key.Value]; wanted {
			problem = errors.Join(problem, d.set(s, p.value))
		}
	}
	if disk.DataDir != "" {
		remote.DataDir = d.resolvePath(disk.DataDir)
	}
	return remote, problem
}

// soundSettings parses each of those top-level settings apart from the rest of the file.
func (d decoder) soundSettings() (top []pair) {
	file, err := os.Open(d.file)
	if err != nil {
		return nil
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxFileSize))
	blocks := regexp.MustCompile(`(?m)^["']?(?:admin|data_dir).*(?:\n[ \t].*)*`)
	for _, block := range blocks.FindAllString(strings.TrimPrefix(string(text), "\uFEFF"), 16) {
		firstLine, _, _ := strings.Cut(block, "\n") // the fault may be a wrong indent on the next
		for _, part := range []string{block, firstLine} {
			var document yaml.Node
			if yaml.Unmarshal([]byte(part), &document) == nil {
				pairs, _ := d.pairs(document.Content[0])
				top = append(top, pairs...)
				break
			}
		}
	}
	return top
}
