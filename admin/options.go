package admin

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"reflect"
	"strconv"
	"strings"

	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/internal/netx"
)

// Options are the settings of the admin address.
type Options struct {
	Address   Address        `yaml:"admin" help:"Where to serve [health, metrics, commands and the console](operating.md), such as 127.0.0.1:9414. Off if unset."`
	TokenFile string         `yaml:"admin_token_file" path:"" help:"The file of the admin address's token, which is made if it is missing. Default: in data_dir, or else the user's state directory."`
	Hosts     []string       `yaml:"admin_hosts" help:"Host names by which the admin address is reached, besides localhost, this machine's name and those in its certificate."`
	TLS       netx.ServerTLS `yaml:"admin_tls" help:"Serves the admin address over TLS, with the settings of a listener's tls."`
}

// Check reads the certificates and the token file. It listens nowhere and writes nothing.
func (o Options) Check() error {
	if o.Address == "" && (o.TokenFile != "" || len(o.Hosts) > 0 || o.secure()) {
		return errors.New("admin_token_file, admin_hosts and admin_tls need admin")
	}
	for _, host := range o.Hosts {
		if host == "" || strings.ContainsAny(host, ":/* ") {
			return fmt.Errorf("admin_hosts: %.80q is not a host name: give no scheme, port or wildcard", host)
		}
	}
	if info, err := os.Stat(o.TokenFile); err == nil && info.Mode().IsRegular() { // a pipe can be read only once
		// A command may be run by a user who cannot open it.
		if _, err := (tokenPlace{path: o.TokenFile}).read(); err != nil && !errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("admin_token_file: %w", err)
		}
	}
	_, err := o.tlsConfig()
	return err
}

func (o Options) secure() bool { return !reflect.ValueOf(o.TLS).IsZero() }

// tlsConfig returns nil for plain HTTP.
func (o Options) tlsConfig() (*tls.Config, error) {
	if !o.secure() {
		return nil, nil
	}
	config, err := o.TLS.Server()
	if err != nil {
		return nil, fmt.Errorf("admin_tls: %w", err)
	}
	return config, nil
}

// Address is HOST:PORT, or :PORT for every interface. It may be empty.
type Address string

// UnmarshalText checks an address.
func (a *Address) UnmarshalText(text []byte) error {
	_, port, _ := net.SplitHostPort(string(text))
	if _, err := strconv.ParseUint(port, 10, 16); err != nil && len(text) > 0 {
		return fmt.Errorf("%.80q is not a host and a port, such as 127.0.0.1:9414", text)
	}
	*a = Address(text)
	return nil
}

func (a Address) split() (host, port string) {
	host, port, _ = net.SplitHostPort(string(a))
	return host, port
}

func (a Address) loopback() bool {
	host, _ := a.split()
	return access.Loopback(host)
}

// dialable turns an address on every interface into one that this machine can connect to.
func (a Address) dialable() Address {
	host, port := a.split()
	if ip, _ := netip.ParseAddr(host); host == "" || ip.IsUnspecified() {
		return Address(net.JoinHostPort("127.0.0.1", port))
	}
	return a
}
