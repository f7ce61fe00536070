package config

import (
	"cmp"
	"fmt"
	"log/slog"

	"go.yaml.in/yaml/v3"

	"github.com/crossmq/crossmq/bridge"
)

// Port returns an address at the peer of a URL, whose query holds the endpoint's settings.
// name stands for the peer in errors and logs.
func Port(name, url, address string, log *slog.Logger) (bridge.Port, error) {
	l := newService("", log).newLoader()
	err := l.addPeer(name, url, false, &yaml.Node{}, nil)
	return bridge.Port{Peer: l.peers[name], Address: address}, err
}

// Pipe returns a bridge of one route. Without a name it takes one from the target, so that the same command
// resumes where it stopped, and two pipes from one source each get every message.
func Pipe(name string, from, to bridge.Port, o bridge.RouteOptions, log *slog.Logger) (s *Service, err error) {
	options := bridge.DefaultOptions()
	options.Name = cmp.Or(name, "pipe-"+bridge.Identifier(to.Location+"/"+to.Address))
	if err := checkName(cmp.Or(name, "pipe")); err != nil {
		return nil, err
	}
	s = newService("", log)
	peers := map[string]*bridge.Peer{from.Name: from.Peer, to.Name: to.Peer}
	s.Bridge, err = bridge.New(options, peers, []bridge.Route{{Name: "pipe", From: from, To: []bridge.Port{to}, RouteOptions: o}}, log)
	if err != nil {
		return nil, fmt.Errorf("%w (a pipe takes an endpoint's settings in its URL's query, as in ?accept_loss=true)", err)
	}
	return s, nil
}
