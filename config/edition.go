package config

import (
	"crypto/tls"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/crossmq/crossmq/adapters/local"
	"github.com/crossmq/crossmq/admin"
	"github.com/crossmq/crossmq/admin/tracing"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/exits/host"
)

// edition is what one reading of the file has made. It shares with the one before all that has not changed.
type edition struct {
	root     *yaml.Node
	settings topSettings
	warnings []string

	peers     map[string]*bridge.Peer
	listeners map[string]*listener
	exits     map[string]*host.Exit
	// The digests of the endpoints and exits, by name.
	peerDigests, exitDigests map[string]string
}

func newEdition() *edition {
	return &edition{
		settings: defaultTopSettings(),
		peers:    map[string]*bridge.Peer{}, listeners: map[string]*listener{}, exits: map[string]*host.Exit{},
		peerDigests: map[string]string{}, exitDigests: map[string]string{},
	}
}

// listener is what a reload must know of an endpoint that listens.
type listener struct {
	network, address string
	estate           *hub.Estate
	tls              *tls.Config // from this edition's files
}

// topSettings are those at the top of the file.
type topSettings struct {
	bridge   bridge.Options
	disk     local.Options
	admin    admin.Options
	tracing  tracing.Options
	watching watching
	sections sections
}

type watching struct {
	Watch bool `yaml:"watch" help:"[Reload](reload.md) when this file, or one that it names, changes. SIGHUP reloads in any case."`
}

type sections struct {
	Endpoints *yaml.Node `yaml:"endpoints" help:"The peers and listeners, by name."`
	Exits     *yaml.Node `yaml:"exits" help:"The users' [exits](exits.md), by name."`
	Routes    *yaml.Node `yaml:"routes" help:"The routes, by name."`
}

func defaultTopSettings() topSettings {
	return topSettings{bridge: bridge.DefaultOptions(), disk: local.Defaults(), watching: watching{Watch: true}}
}

func (t *topSettings) all() []any {
	return []any{&t.bridge, &t.disk, &t.admin, &t.tracing, &t.watching, &t.sections}
}

// fixed returns the settings that only a restart can change.
func (t *topSettings) fixed() []setting {
	all := append(settings(&t.bridge, &t.disk, &t.tracing), byName(settings(&t.admin))["admin"])
	return slices.DeleteFunc(all, func(s setting) bool { return s.name == "drain_timeout" })
}
