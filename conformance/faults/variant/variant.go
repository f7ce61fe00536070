// Package variant builds crossmq from this checkout with changes to its source. The changes exist only in an overlay
// for the compiler, so the product holds no hook for tests.
package variant

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// Change is a set of edits to the source. Paths are absolute, or start at the repository's root.
type Change struct {
	Name  string
	Edits []Edit
	// Files are added, by path.
	Files map[string]string
}

// Edit replaces text that stands exactly once in a file.
type Edit struct{ File, Old, New string }

// Build writes the binary to path. It fails if the text that an edit replaces is no longer there.
func Build(path string, changes ...Change) error {
	root, err := repository()
	if err != nil {
		return err
	}
	sources, err := apply(root, changes)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "crossmq-variant")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	overlay, err := writeOverlay(dir, root, sources)
	if err != nil {
		return err
	}
	if path, err = filepath.Abs(path); err != nil {
		return err
	}
	build := exec.Command("go", "build", "-tags", "grpcnotrace", "-overlay", overlay, "-o", path, "./cmd/crossmq")
	build.Dir, build.Env = root, append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building a variant of crossmq: %w\n%s", err, out)
	}
	return nil
}

func repository() (string, error) {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/crossmq/crossmq").Output()
	if err != nil {
		return "", fmt.Errorf("finding crossmq's source, which takes a working directory inside it: %w", err)
	}
	return strings.TrimSpace(string(dir)), nil
}

func resolve(root, file string) string {
	if filepath.IsAbs(file) {
		return file
	}
	return filepath.Join(root, file)
}

// apply returns the text of each file that the changes touch.
func apply(root string, changes []Change) (map[string]string, error) {
	sources := map[string]string{}
	for _, c := range changes {
		for file, text := range c.Files {
			sources[file] = text
		}
		for _, e := range c.Edits {
			text, edited := sources[e.File]
			if !edited {
				data, err := os.ReadFile(resolve(root, e.File))
				if err != nil {
					return nil, fmt.Errorf("variant %s: %w", c.Name, err)
				}
				text = string(data)
			}
			if n := strings.Count(text, e.Old); n != 1 {
				return nil, fmt.Errorf("variant %s: %s must hold %q once, and holds it %d times", c.Name, e.File, e.Old, n)
			}
			sources[e.File] = strings.Replace(text, e.Old, e.New, 1)
		}
	}
	return sources, nil
}

func writeOverlay(dir, root string, sources map[string]string) (path string, err error) {
	replace := map[string]string{}
	for file, text := range sources {
		standIn := filepath.Join(dir, strconv.Itoa(len(replace)))
		replace[resolve(root, file)] = standIn
		if err := os.WriteFile(standIn, []byte(text), 0o600); err != nil {
			return "", err
		}
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	if err != nil {
		return "", err
	}
	path = filepath.Join(dir, "overlay.json")
	return path, os.WriteFile(path, overlay, 0o600)
}
