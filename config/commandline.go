package config

import (
	"log/slog"

	"go.yaml.in/yaml/v3"

	"github.com/crossmq/crossmq/bridge"
)

// Port returns an address at the peer of a URL, whose query holds the endpoint's settings.
// name stands for the peer in errors and logs.
func Port(name, url, address string) (bridge.Port, error) {
	peer, err := decoder{}.peer(name, url, &yaml.Node{}, nil)
	return bridge.Port{Peer: peer, Address: address}, err
}

// Pipe returns a bridge of one route. Without a name it takes one from the target, so that the same command
// resumes where it stopped, and two pipes from one source each get every message.
func Pipe(name string, from, to bridge.Port, o bridge.RouteOptions, log *slog.Logger) (*bridge.Bridge, error) {
	options := bridge.DefaultOptions()
	if options.Name = name; name == "" {
		options.Name = "pipe-" + bridge.Identifier(to.Location+"/"+to.Address)
	} else if err := checkName(name); err != nil {
		return nil, err
	}
	return bridge.New(options, map[string]*bridge.Peer{from.Name: from.Peer, to.Name: to.Peer}, []bridge.Route{{Name: "pipe", From: from, To: []bridge.Port{to}, RouteOptions: o}}, log)
}
