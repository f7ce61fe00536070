package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxFileSize is the largest configuration file.
const maxFileSize = 16 << 20

var yamlLine = regexp.MustCompile(`^yaml:(?: line (\d+:))?`)

var unknownAnchor = regexp.MustCompile(`unknown anchor '(.*)' referenced`)

func (d decoder) syntaxError(err error, source []byte) error {
	// The parser gives no line for this, and quotes a name that may be a password.
	if name := unknownAnchor.FindStringSubmatch(err.Error()); name != nil {
		before := regexp.MustCompile(`\*`+regexp.QuoteMeta(name[1])+`([^\w-]|$)`).Split(string(source), 2)[0]
		return d.errorf(&yaml.Node{Line: 1 + strings.Count(before, "\n")}, "no anchor above has this name: quote a value that starts with *")
	}
	text := yamlLine.ReplaceAllString(err.Error(), "$1")
	if strings.HasSuffix(text, "cannot start any token") {
		if strings.HasPrefix(text, " ") {
			text = "1:" + text // the parser leaves out the first line's number
		}
		text += ": indent with spaces, not tabs, and quote a value that starts with @, % or `"
	}
	return errors.New(d.file + ":" + text)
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

// checkTags refuses the likes of !env, which would be dropped. It quotes none, since a password may start with that sign.
func (d decoder) checkTags(node *yaml.Node) error {
	if strings.HasPrefix(node.Tag, "!") && !strings.HasPrefix(node.Tag, "!!") {
		return d.errorf(node, "YAML tags are not read: quote a value that starts with !, and write ${NAME} for a variable")
	}
	for _, child := range node.Content {
		if err := d.checkTags(child); err != nil {
			return err
		}
	}
	return nil
}
