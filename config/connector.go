package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/servers"
	"github.com/crossmq/crossmq/internal/netx"
)

// connection holds the settings that say how to reach any peer.
type connection struct {
	Connect      *yaml.Node `yaml:"connect" help:"Required, unless the endpoint listens. The peer's URL, or a [list of servers](servers.md)."`
	User         string     `yaml:"user" help:"The user name, if it is not in the URL."`
	Password     string     `yaml:"password" help:"The password, if it is not in the URL."`
	PasswordFile string     `yaml:"password_file" path:"" help:"A file that holds the password. A line end after it is ignored."`
	TLS          netx.TLS   `yaml:"tls" help:"Settings for a scheme that is encrypted."`

	LocalAddress netx.LocalAddress `yaml:"local_address" help:"Where connections come from: IP, IP:PORT, IP:FIRST-LAST or :FIRST-LAST."`
}

func (l *loader) connector(d *draft) (bridge.Endpoint, error) {
	var c connection
	options, build := schemes[d.url.Scheme].connect()
	if err := l.read(d, &c, options); err != nil {
		return nil, err
	}
	if d.url.Hosts == nil && c.LocalAddress.String() != "" {
		l.warnings = append(l.warnings, fmt.Sprintf("endpoint %s: local_address has no effect on %s://", d.name, d.url.Scheme))
	}
	endpoint, err := c.endpoint(d.url, build)
	if keeper, ok := endpoint.(interface{ UseDataDir(string) }); ok && err == nil && l.DataDir != "" {
		keeper.UseDataDir(l.DataDir)
	}
	return endpoint, l.placed(d, err)
}

// addServerList makes one endpoint of a list of URLs. The query of each adds to the settings for that server alone.
func (l *loader) addServerList(name string, urls, settings *yaml.Node) error {
	d := &draft{name: name, at: urls, sources: []*yaml.Node{settings}, endpointSettings: defaultEndpointSettings()}
	options, setup := servers.Defaults(), servers.Setup{}
	var locations []string
	var kind *protocol
	if n := len(items(urls)); n > servers.MaxServers {
		return l.errorf(urls, "%s: a list has 1 to %d servers, and this one has %d", name, servers.MaxServers, n)
	}
	for _, at := range items(urls) {
		remote, query, err := listedURL(at)
		if err != nil {
			return l.errorf(at, "%s: %w", name, err)
		}
		if kind = cmp.Or(kind, schemes[remote.Scheme].protocol); kind != schemes[remote.Scheme].protocol {
			return l.errorf(at, "%s: the servers of a list speak one protocol", name)
		}
		var c connection
		server := servers.Server{Rank: servers.Rank{Tier: 1}, Location: location(remote)}
		own, build := kind.connect()
		if err := cmp.Or(l.read(d, &c, own, &options), l.fill(queryNode(query, at.Line), &c, own, &server.Rank)); err != nil {
			return err
		}
		if server.Endpoint, err = c.endpoint(remote, build); err != nil {
			return l.errorf(at, "%s: %w", name, err)
		}
		setup.Servers, locations = append(setup.Servers, server), append(locations, server.Location)
	}
	setup.Host, _ = os.Hostname() // without one, such hosts share an order
	if l.Disk != nil {
		setup.Ledger = l.ledger("servers/" + name)
	}
	list, err := servers.New(setup, options)
	if err != nil {
		return l.placed(d, err)
	}
	slices.Sort(locations)
	return l.finishPeer(d, &bridge.Peer{Name: name, Location: strings.Join(locations, " "), Endpoint: list})
}

func listedURL(at *yaml.Node) (netx.Peer, url.Values, error) {
	text, err := expandURL(at.Value)
	if err != nil {
		return netx.Peer{}, nil, err
	}
	remote, query, err := parseURL(text)
	if err == nil && remote.Hosts == nil {
		err = errors.New("a listed URL needs a host")
	}
	return remote, query, err
}

func (c connection) endpoint(peer netx.Peer, build func(netx.Peer) (bridge.Endpoint, error)) (bridge.Endpoint, error) {
	if err := cmp.Or(checkPath(peer, false), c.apply(&peer)); err != nil {
		return nil, err
	}
	return build(peer)
}

func (c connection) apply(peer *netx.Peer) (err error) {
	peer.User, peer.Password = cmp.Or(c.User, peer.User), cmp.Or(c.Password, peer.Password)
	peer.Local = c.LocalAddress
	if c.PasswordFile != "" {
		if peer.Password != "" {
			return errors.New("there is both a password and a password_file")
		}
		if peer.Password, err = readSecret(c.PasswordFile); err != nil {
			return fmt.Errorf("password_file: %w", err)
		}
	}
	if !schemes[peer.Scheme].secure {
		return checkTLS(peer.Scheme, c.TLS)
	}
	if peer.TLS, err = c.TLS.Client(); err != nil {
		return fmt.Errorf("tls: %w", err)
	}
	return nil
}

func readSecret(path string) (string, error) {
	raw, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	return Secret(raw)
}

// Secret returns the password that a file holds, without any byte-order mark or line end.
func Secret(raw []byte) (string, error) {
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(raw))
	return strings.TrimRight(text, "\r\n"), err
}

// location names a broker by its hosts and path, with every spelling of the loopback address as one.
func location(peer netx.Peer) string {
	var hosts []string
	for _, address := range peer.Hosts {
		host, port, _ := net.SplitHostPort(strings.ToLower(address))
		if host == "127.0.0.1" || host == "::1" {
			host = "localhost"
		}
		hosts = append(hosts, host+":"+port)
	}
	slices.Sort(hosts)
	return strings.Join(hosts, ",") + strings.TrimSuffix(peer.Path, "/")
}
