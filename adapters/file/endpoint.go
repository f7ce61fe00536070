// Package file reads and writes the files of one folder: dumps of IBM's dmpmqmsg, and JSON lines.
package file

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/netx"
)

// Format is the form of a file.
type Format string

// The formats.
const (
	Auto      Format = "auto"
	Dump      Format = "dump"
	JSONLines Format = "jsonl"
)

// Options are a file endpoint's settings.
type Options struct {
	Format Format `yaml:"format" enum:"auto,dump,jsonl" help:"The form of the [files](mainframe.md#files). auto reads either, and writes JSON lines to a name that ends in .jsonl, .ndjson or .json, and a dump to any other."`
}

// Defaults returns the settings of an endpoint that has none.
func Defaults() Options { return Options{Format: Auto} }

// Endpoint is a folder. An address is the name of a file in it.
type Endpoint struct {
	dir       string
	positions string // the folder of the sources' positions
	options   Options
}

// New returns the endpoint of the peer's path. It touches no file.
func New(peer netx.Peer, o Options) (*Endpoint, error) {
	if peer.User != "" || peer.Password != "" {
		return nil, errors.New("a folder has no user or password")
	}
	return &Endpoint{dir: peer.Path, positions: peer.Path, options: o}, nil
}

// UseDataDir keeps the sources' positions there, and not beside their files. It must come before any other call.
func (e *Endpoint) UseDataDir(dir string) { e.positions = filepath.Join(dir, "file-positions") }

// checkName leaves room in a name's 255 bytes for those of the hidden files beside it.
func checkName(name string) error {
	const longest = 200
	if !filepath.IsLocal(name) || strings.ContainsAny(name, "/\\\x00") || name[0] == '.' || len(name) > longest {
		return fmt.Errorf("the address must be the name of a file in the folder: up to %d bytes, with no slash and no dot at its start", longest)
	}
	return nil
}

// written returns the format that a file of that name is written in.
func (e *Endpoint) written(name string) Format {
	switch {
	case e.options.Format != Auto:
		return e.options.Format
	case slices.Contains([]string{".jsonl", ".ndjson", ".json"}, strings.ToLower(filepath.Ext(name))):
		return JSONLines
	default:
		return Dump
	}
}

// Describe implements bridge.Endpoint.
func (e *Endpoint) Describe(_ bridge.Use, name string) (bridge.Traits, error) {
	return bridge.Traits{Protocol: "file", Topic: true, Positions: true, KeepsCCSID: e.written(name) == Dump}, checkName(name)
}

// OpenSink implements bridge.Endpoint.
func (e *Endpoint) OpenSink(_ context.Context, p bridge.Publication) (bridge.Sink, error) {
	return openSink(e, p.Log)
}

// OpenSource implements bridge.Endpoint.
func (e *Endpoint) OpenSource(_ context.Context, s bridge.Subscription) (bridge.Source, error) {
	if err := checkName(s.Address); err != nil {
		return nil, err
	}
	return openSource(e, s)
}
