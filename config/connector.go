package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/netx"
)

// connection holds the settings that say how to reach any peer.
type connection struct {
	Connect      *yaml.Node `yaml:"connect" help:"The peer's URL."`
	User         string     `yaml:"user" help:"The user name, if it is not in the URL."`
	Password     string     `yaml:"password" help:"The password, if it is not in the URL."`
	PasswordFile string     `yaml:"password_file" path:"" help:"A file that holds the password. A line end after it is ignored."`
	TLS          netx.TLS   `yaml:"tls" help:"Settings for a scheme that is encrypted."`
}

func (l *loader) connector(d *draft) (bridge.Endpoint, error) {
	var c connection
	options, build := schemes[d.url.Scheme].connect()
	if err := l.read(d, &c, options); err != nil {
		return nil, err
	}
	peer := d.url
	if err := c.apply(&peer); err != nil {
		return nil, l.placed(d, err)
	}
	endpoint, err := build(peer)
	return endpoint, l.placed(d, err)
}

func (c connection) apply(peer *netx.Peer) (err error) {
	peer.User, peer.Password = cmp.Or(c.User, peer.User), cmp.Or(c.Password, peer.Password)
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
