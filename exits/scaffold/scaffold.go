// Package scaffold writes a new exit in Go.
package scaffold

import (
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

const module = "github.com/crossmq/crossmq"

var (
	//go:embed main.go.tmpl
	mainFile string
	//go:embed main_test.go.tmpl
	testFile string

	moduleLine  = regexp.MustCompile(`(?m)^module ` + regexp.QuoteMeta(module) + `\s`)
	goLine      = regexp.MustCompile(`(?m)^go \S+`)
	sdkRequires = regexp.MustCompile(`(golang\.org/x/text|google\.golang\.org/protobuf) v\S+`)
	unfitInName = regexp.MustCompile(`[^a-z0-9]+`)
)

// Write makes dir a Go module with an exit and its test, which builds offline against the checkout of crossmq at sdk.
// If sdk is empty, the working directory must lie in a checkout. It overwrites nothing.
func Write(dir, sdk string) error {
	sdk, sdkMod, err := findCheckout(sdk)
	if err != nil {
		return err
	}
	sums, err := os.ReadFile(filepath.Join(sdk, "go.sum"))
	if err != nil {
		return err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	files := [][2]string{{"main.go", mainFile}, {"main_test.go", testFile}, {"go.mod", goMod(dir, sdk, sdkMod)}, {"go.sum", string(sums)}}
	for _, file := range files {
		if _, err := os.Lstat(filepath.Join(dir, file[0])); err == nil {
			return fmt.Errorf("%s already has a %s", dir, file[0])
		}
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	for _, file := range files {
		if err := os.WriteFile(filepath.Join(dir, file[0]), []byte(file[1]), 0o666); err != nil {
			return err
		}
	}
	return nil
}

func findCheckout(given string) (dir, mod string, err error) {
	if dir, err = filepath.Abs(given); err != nil {
		return "", "", err
	}
	for {
		text, err := os.ReadFile(filepath.Join(dir, "go.mod"))
		switch {
		case err == nil && moduleLine.Match(text):
			return dir, string(text), nil
		case dir != filepath.Dir(dir):
			dir = filepath.Dir(dir)
		case given == "":
			return "", "", fmt.Errorf("%s is not published: give the path of a checkout with --sdk", module)
		default:
			return "", "", fmt.Errorf("--sdk: %s is not a checkout of %s", given, module)
		}
	}
}

func goMod(dir, sdk, sdkMod string) string {
	name := strings.Trim(unfitInName.ReplaceAllString(strings.ToLower(filepath.Base(dir)), "-"), "-")
	if name == "" {
		name = "exit"
	}
	mod := fmt.Sprintf("module exits/%s\n\n%s\n\nrequire %s v0.0.0\n\nrequire (\n", name, goLine.FindString(sdkMod), module)
	for _, requirement := range sdkRequires.FindAllString(sdkMod, -1) {
		mod += "\t" + requirement + " // indirect\n"
	}
	return mod + fmt.Sprintf(")\n\nreplace %s => %q\n", module, sdk)
}
