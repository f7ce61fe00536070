// Package config turns a YAML file, or URLs from the command line, into a wired bridge.
package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/crossmq/crossmq/bridge"
)

// maxFileSize is the largest configuration file.
const maxFileSize = 16 << 20

type sections struct {
	Endpoints *yaml.Node `yaml:"endpoints" help:"The peers, by name."`
	Routes    *yaml.Node `yaml:"routes" help:"The routes, by name."`
}

type routePorts struct {
	From       *yaml.Node `yaml:"from" help:"Required. The source, as ENDPOINT:ADDRESS."`
	To         *yaml.Node `yaml:"to" help:"Required. A target as ENDPOINT:ADDRESS, or a list of them. Each gets every message."`
	DeadLetter *yaml.Node `yaml:"dead_letter" help:"Where a message goes that can never be delivered. Without it, such a message holds the route."`
}

// Load reads and checks a file without connecting. An error names the file, the line and the cause.
func Load(path string, log *slog.Logger) (*bridge.Bridge, error) {
	d := decoder{file: path}
	root, err := d.parse()
	if err != nil {
		return nil, err
	}
	options, parts := bridge.DefaultOptions(), sections{}
	if err := d.fill(root, &options, &parts); err != nil {
		return nil, err
	}
	top, _ := d.pairs(root)
	if err := checkNames(options); err != nil {
		return nil, d.errorf(cmp.Or(find(top, "name"), root), "%w", err)
	}
	peers, err := d.endpoints(parts.Endpoints)
	if err != nil {
		return nil, err
	}
	entries, err := d.named(parts.Routes)
	if err != nil {
		return nil, err
	}
	if len(entries) == 0 {
		return nil, d.errorf(cmp.Or(parts.Routes, root), "there are no routes")
	}
	routes := make([]bridge.Route, len(entries))
	for i, entry := range entries {
		if routes[i], err = d.route(entry, peers); err != nil {
			return nil, err
		}
	}
	b, err := bridge.New(options, peers, routes, log)
	if fault, ok := errors.AsType[*bridge.RouteError](err); ok {
		route := find(entries, fault.Route)
		given, _ := d.pairs(route)
		return nil, d.errorf(cmp.Or(find(given, fault.Setting), route), "%w", err)
	}
	return b, err
}

var yamlLine = regexp.MustCompile(`^yaml:(?: line (\d+:))?`)

func (d decoder) parse() (*yaml.Node, error) {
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
			return root, nil
		case err != nil:
			return nil, errors.New(d.file + ":" + yamlLine.ReplaceAllString(err.Error(), "$1"))
		case isNull(document.Content[0]):
		case root != nil:
			return nil, d.errorf(&document, "a second YAML document starts here; a file holds one bridge")
		default:
			root = document.Content[0]
		}
	}
}

var validName = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,64}$`)

func checkName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("%.80q is not a valid name: use up to 64 letters, digits, '_', '.' and '-'", name)
	}
	return nil
}

func checkNames(o bridge.Options) error {
	if o.Name == "" {
		return errors.New("name is required: client ids and consumer groups derive from it")
	}
	return cmp.Or(checkName(o.Name), checkName(cmp.Or(o.Instance, o.Name)))
}

// named returns the entries of a mapping whose keys the user chooses.
func (d decoder) named(node *yaml.Node) ([]pair, error) {
	entries, err := d.pairs(node)
	for _, entry := range entries {
		if err := checkName(entry.key.Value); err != nil {
			return nil, d.errorf(entry.key, "%w", err)
		}
	}
	return entries, err
}

func (d decoder) endpoints(node *yaml.Node) (map[string]*bridge.Peer, error) {
	entries, err := d.named(node)
	if err != nil {
		return nil, err
	}
	peers := map[string]*bridge.Peer{}
	for _, entry := range entries {
		if entry.key.Value == bridge.LocalName {
			return nil, d.errorf(entry.key, "the name %s is reserved for disk queues", bridge.LocalName)
		}
		if peers[entry.key.Value], err = d.endpoint(entry); err != nil {
			return nil, err
		}
	}
	return peers, nil
}

func (d decoder) route(entry pair, peers map[string]*bridge.Peer) (r bridge.Route, err error) {
	r = bridge.Route{Name: entry.key.Value, RouteOptions: bridge.DefaultRouteOptions()}
	var ports routePorts
	if err := d.fill(entry.value, &ports, &r.RouteOptions); err != nil {
		return r, err
	}
	if ports.From == nil || ports.To == nil || len(items(ports.To)) == 0 {
		return r, d.errorf(entry.key, "route %s needs both from and to", r.Name)
	}
	if r.From, err = d.port("from", ports.From, peers); err != nil {
		return r, err
	}
	for _, node := range items(ports.To) {
		to, err := d.port("to", node, peers)
		if err != nil {
			return r, err
		}
		r.To = append(r.To, to)
	}
	if ports.DeadLetter != nil {
		r.DeadLetter = new(bridge.Port)
		*r.DeadLetter, err = d.port("dead_letter", ports.DeadLetter, peers)
	}
	return r, err
}

func (d decoder) port(setting string, node *yaml.Node, peers map[string]*bridge.Peer) (bridge.Port, error) {
	text, err := d.text(setting, node)
	if err != nil {
		return bridge.Port{}, err
	}
	name, address, _ := strings.Cut(text, ":")
	switch {
	case address == "":
		err = d.errorf(node, "%s: expected ENDPOINT:ADDRESS", setting)
	case name == bridge.LocalName:
		err = d.errorf(node, "%s: disk queues (local:) are not supported in this version", setting)
	case peers[name] == nil:
		err = d.errorf(node, "%s: unknown endpoint %q%s", setting, name, suggest(name, slices.Collect(maps.Keys(peers))))
	}
	return bridge.Port{Peer: peers[name], Address: address}, err
}
