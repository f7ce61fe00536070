// Package config turns a YAML file, or URLs from the command line, into a wired bridge.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"reflect"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/crossmq/crossmq/adapters/local"
	"github.com/crossmq/crossmq/bridge"
)

// loader makes an edition. On a reload it changes nothing in the Service.
type loader struct {
	decoder
	*Service
	*edition
	running *edition // empty unless this is a reload
	unready []error
}

func (s *Service) newLoader() *loader {
	return &loader{decoder: decoder{s.path, &inputs{files: stamps{}}}, Service: s, edition: newEdition(), running: s.current}
}

// Load reads and checks a file. It connects to nothing and writes nothing. An error names the file, the line and the cause.
func Load(path string, log *slog.Logger) (*Service, error) {
	s := newService(path, log)
	l := s.newLoader()
	root, err := l.parse()
	if err == nil {
		s.Bridge, err = l.build(root)
	}
	if err != nil {
		return nil, err
	}
	s.current, s.watched, s.Unready = l.edition, l.inputs.files, l.unready
	return s, nil
}

func (l *loader) readTop() error {
	if err := l.fill(l.root, l.settings.all()...); err != nil {
		return err
	}
	top, _ := l.pairs(l.root)
	refuse := func(setting string, err error) error {
		if err == nil {
			return nil
		}
		named, _, _ := strings.Cut(err.Error(), ":") // a check of several settings starts with the one at fault
		return l.errorf(cmp.Or(find(top, named), find(top, setting), l.root), "%w", err)
	}
	if err := cmp.Or(
		refuse("name", checkNames(l.settings.bridge)),
		refuse("admin", l.settings.admin.Check()),
		refuse("tracing", l.settings.tracing.Check()),
	); err != nil {
		return err
	}
	if l.running.root == nil {
		return refuse("data_dir", l.addDisk(l.settings.disk))
	}
	before := l.running.settings.fixed()
	for i, s := range l.settings.fixed() {
		if !reflect.DeepEqual(s.value.Interface(), before[i].value.Interface()) {
			return refuse(s.name, fmt.Errorf("%s: a change needs a restart", s.name))
		}
	}
	if disk := l.running.peers[bridge.LocalName]; disk != nil {
		l.peers[disk.Name] = disk
	}
	return nil
}

// build fills the edition, and returns its bridge.
func (l *loader) build(root *yaml.Node) (*bridge.Bridge, error) {
	l.root = root
	if err := l.readTop(); err != nil {
		return nil, err
	}
	parts := l.settings.sections
	if _, err := l.each(parts.Exits, l.addExit); err != nil {
		return nil, err
	}
	if _, err := l.each(parts.Endpoints, l.addOrKeepEndpoint); err != nil {
		return nil, err
	}
	var routes []bridge.Route
	entries, err := l.each(parts.Routes, func(entry pair) error {
		r, err := l.route(entry)
		if err == nil {
			r.Version = l.digest(entry.value) + " " + l.settings.bridge.DrainTimeout.String()
		}
		routes = append(routes, r)
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(routes) == 0 {
		return nil, l.errorf(cmp.Or(parts.Routes, root), "there are no routes")
	}
	b, err := bridge.New(l.settings.bridge, l.peers, routes, l.log)
	if fault, ok := errors.AsType[*bridge.RouteError](err); ok {
		route := cmp.Or(find(entries, fault.Route), parts.Routes)
		given, _ := l.pairs(route)
		return nil, l.errorf(cmp.Or(find(given, fault.Setting), route), "%w", err)
	}
	if err == nil {
		l.warnings = append(l.warnings, b.Warnings...)
		b.Warnings = l.warnings
	}
	return b, err
}

func (l *loader) addDisk(o local.Options) (err error) {
	if o.DataDir == "" {
		return nil
	}
	o.DataDir = l.resolvePath(o.DataDir)
	if l.Disk, err = local.New(o); err != nil {
		return err
	}
	l.DataDir = o.DataDir
	peer := &bridge.Peer{Name: bridge.LocalName, Location: bridge.LocalName, Endpoint: l.Disk, PeerOptions: bridge.DefaultPeerOptions()}
	peer.MaxMessageSize = math.MaxInt64 // what an endpoint has let in must be storable
	l.peers[peer.Name] = peer
	return nil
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
	if err := checkName(o.Instance); err != nil && o.Instance != "" {
		return fmt.Errorf("instance: %w", err)
	}
	return checkName(o.Name)
}

// each adds the entries of a mapping whose keys are names that the user chooses, and returns them.
func (d decoder) each(node *yaml.Node, add func(pair) error) ([]pair, error) {
	entries, err := d.pairs(node)
	for _, entry := range entries {
		if err := checkName(entry.key.Value); err != nil {
			return nil, d.errorf(entry.key, "%w", err)
		}
		d.inputs.entry = nil
		if err := add(entry); err != nil {
			return nil, err
		}
	}
	return entries, err
}
