package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/exits/host"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
)

// listening holds the settings of every listener.
type listening struct {
	Listen       *yaml.Node `yaml:"listen" help:"The URL at which applications connect."`
	SecurityExit *yaml.Node `yaml:"security_exit" help:"The exits that decide on each connection, and may name its identity."`
	hub.Options
}

func (l *loader) listener(d *draft) (bridge.Endpoint, error) {
	s := schemes[d.url.Scheme]
	switch {
	case s.listen == nil:
		return nil, l.placed(d, fmt.Errorf("there is no listener for %s", d.url.Scheme))
	case len(d.url.Hosts) > 1 || d.url.User != "":
		return nil, l.placed(d, errors.New("a listener's URL has one address and no user"))
	}
	common := listening{Options: hub.Defaults()}
	options, build := s.listen()
	if err := l.read(d, &common, options); err != nil {
		return nil, err
	}
	if err := cmp.Or(checkPath(d.url, true), checkTLS(d.url.Scheme, common.TLS)); err != nil {
		return nil, l.placed(d, err)
	}
	setup := hub.Setup{
		Name: d.name, Scheme: d.url.Scheme, Path: d.url.Path, Network: "unix", Address: d.url.Path, Secure: s.secure,
		MaxMessageSize: int(d.MaxMessageSize), Options: common.Options, Store: l.Store,
		Estate: new(hub.Estate), Unpacked: d.Envelope != mq.NoEnvelope || d.ReceiveExits != nil,
	}
	if before := l.running.listeners[d.name]; before != nil {
		setup.Estate = before.estate
	}
	if d.url.Hosts != nil {
		setup.Network, setup.Address = "tcp", d.url.Hosts[0]
	}
	var err error
	if setup.Exit, err = chain(l, common.SecurityExit, securityExit); err != nil {
		return nil, err
	}
	endpoint, err := build(setup)
	if err != nil {
		return nil, l.placed(d, err)
	}
	l.inputs.omitCertificates()
	l.listeners[d.name] = &listener{setup.Network, setup.Address, setup.Estate, endpoint.(*hub.Hub).TLS()}
	return endpoint, nil
}

func securityExit(exits ...*host.Exit) access.Exit {
	decide := host.Security(exits...)
	return func(ctx context.Context, c access.Credentials, proven string) (string, error) {
		connection := host.Connection{Protocol: c.Protocol, RemoteAddress: c.Remote, User: c.User, Password: c.Password, ClientID: c.ClientID}
		if c.Certificate != nil {
			connection.CertificateSubject = c.Certificate.Subject.String()
		}
		identity, err := decide(ctx, connection)
		if _, refused := errors.AsType[*message.Fault](err); refused {
			return "", fmt.Errorf("%w: %w", access.ErrDenied, err)
		} else if err != nil {
			return "", err // the exit is down, and the client may try again
		}
		if identity == "" {
			return proven, nil
		}
		return identity, nil
	}
}
