package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileSize is the largest configuration file.
const maxFileSize = 16 << 20

var yamlLine = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

func (d decoder) syntaxError(err error, source []byte) error {
	text, line := err.Error(), 0
	if start := yamlLine.FindStringSubmatch(text); start != nil {
		text = text[len(start[0]):]
		line, _ = strconv.Atoi(start[1])
	}
	// For these the parser gives no line, or the one before the enclosing block.
	if line == 0 || strings.HasPrefix(text, "did not find expected") {
		line = max(line, faultyLine(err, source))
	}
	switch {
	case strings.HasSuffix(text, "cannot start any token"):
		text += ": indent with spaces, not tabs, and quote a value that starts with @, % or `"
	case strings.HasPrefix(text, "unknown anchor"): // its name may be a password
		text = "no anchor above has this name: quote a value that starts with *"
	}
	return d.errorf(&yaml.Node{Line: line}, "%s", text)
}

// faultyLine returns how many of the source's lines it takes to give the same error.
func faultyLine(fault error, source []byte) int {
	source, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), source) // UTF-16 cannot be cut at a line feed's byte
	var ends []int
	end := 0
	for line := range bytes.Lines(source) {
		end += len(line)
		ends = append(ends, end)
	}
	return 1 + sort.Search(len(ends)-1, func(i int) bool {
		for documents := yaml.NewDecoder(bytes.NewReader(source[:ends[i]])); ; {
			if err := documents.Decode(new(yaml.Node)); err != nil {
				return err.Error() == fault.Error()
			}
		}
	})
}

func (d decoder) parse() (*yaml.Node, error) {
	d.inputs.files.note(d.file)
	file, err := os.Open(d.file)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("%s: the file is larger than %d bytes", d.file, maxFileSize)
	}
	var root *yaml.Node
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, fmt.Errorf("%s:1: the file is empty", d.file)
		case errors.Is(err, io.EOF):
			return root, d.checkTags(root)
		case err != nil:
			return nil, d.syntaxError(err, text)
		case isNull(document.Content[0]):
		case root != nil:
			return nil, d.errorf(&document, "a second YAML document starts here; a file holds one bridge")
		default:
			root = document.Content[0]
		}
	}
}

var standardTags = strings.Fields("!!map !!seq !!merge !!str !!int !!float !!bool !!null !!timestamp !!binary")

// checkTags refuses the likes of !env, which would be dropped. It quotes none, since a password may start with that sign.
func (d decoder) checkTags(node *yaml.Node) error {
	if strings.HasPrefix(node.Tag, "!") && !slices.Contains(standardTags, node.Tag) {
		return d.errorf(node, "YAML tags are not read: quote a value that starts with !, and write ${NAME} for a variable")
	}
	for _, child := range node.Content {
		if err := d.checkTags(child); err != nil {
			return err
		}
	}
	return nil
}
