package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/crossmq/crossmq/adapters/amqp"
	"github.com/crossmq/crossmq/adapters/envelope"
	"github.com/crossmq/crossmq/adapters/kafka"
	"github.com/crossmq/crossmq/adapters/mqtt"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/mapping/mq"
)

// protocol returns an adapter's default options, and what makes its endpoint once they are filled in.
type protocol func() (options any, build func(netx.Peer) (bridge.Endpoint, error))

func adapter[O any](defaults func() O, build func(netx.Peer, O) (bridge.Endpoint, error)) protocol {
	return func() (any, func(netx.Peer) (bridge.Endpoint, error)) {
		options := defaults()
		return &options, func(peer netx.Peer) (bridge.Endpoint, error) { return build(peer, options) }
	}
}

type scheme struct {
	protocol protocol
	port     string
	secure   bool
}

var (
	amqpProtocol  = adapter(amqp.Defaults, amqp.New)
	mqttProtocol  = adapter(mqtt.Defaults, mqtt.New)
	kafkaProtocol = adapter(kafka.Defaults, kafka.New)

	schemes = map[string]scheme{
		"amqp": {amqpProtocol, "5672", false}, "amqps": {amqpProtocol, "5671", true},
		"mqtt": {mqttProtocol, "1883", false}, "mqtts": {mqttProtocol, "8883", true},
		"ws": {mqttProtocol, "80", false}, "wss": {mqttProtocol, "443", true},
		"kafka": {kafkaProtocol, "9092", false}, "kafkas": {kafkaProtocol, "9093", true},
	}
)

// connection holds the settings that say how to reach any peer.
type connection struct {
	Connect      *yaml.Node `yaml:"connect" help:"Required. The peer's URL."`
	User         string     `yaml:"user" help:"The user name, if it is not in the URL."`
	Password     string     `yaml:"password" help:"The password, if it is not in the URL."`
	PasswordFile string     `yaml:"password_file" path:"" help:"A file that holds the password. A line end after it is ignored."`
	TLS          netx.TLS   `yaml:"tls" help:"Settings for amqps, mqtts, wss and kafkas."`
}

// endpoint reads one entry of endpoints.
func (d decoder) endpoint(entry pair) (*bridge.Peer, error) {
	pairs, err := d.pairs(entry.value)
	if err != nil {
		return nil, err
	}
	connect := find(pairs, "connect")
	if connect == nil || connect.Kind != yaml.ScalarNode {
		// A misspelt key is the likely cause, and the better error.
		amqpOptions, mqttOptions, kafkaOptions := amqp.Defaults(), mqtt.Defaults(), kafka.Defaults()
		return nil, cmp.Or(
			d.fill(entry.value, &connection{}, &bridge.PeerOptions{}, &mq.Options{}, &amqpOptions, &mqttOptions, &kafkaOptions),
			d.errorf(entry.key, "endpoint %s needs connect: URL", entry.key.Value))
	}
	text, err := expandURL(connect.Value)
	if err != nil {
		return nil, d.errorf(connect, "connect: %w", err)
	}
	return d.peer(entry.key.Value, text, connect, entry.value)
}

// peer makes an endpoint from its URL, which stands at the node at, and any further settings.
func (d decoder) peer(name, url string, at, more *yaml.Node) (*bridge.Peer, error) {
	remote, query, err := parseURL(url)
	if err != nil {
		return nil, d.errorf(at, "%s: %w", name, err)
	}
	var c connection
	form := mq.Defaults()
	peer := &bridge.Peer{Name: name, Location: location(remote), PeerOptions: bridge.DefaultPeerOptions()}
	options, build := schemes[remote.Scheme].protocol()
	for _, node := range []*yaml.Node{queryNode(query, at.Line), more} {
		if err := d.fill(node, &c, &peer.PeerOptions, &form, options); err != nil {
			return nil, err
		}
	}
	if peer.ReconnectInterval <= 0 {
		return nil, d.errorf(at, "%s: reconnect_interval must be above zero", name)
	}
	if err = c.apply(&remote); err == nil {
		peer.Endpoint, err = build(remote)
	}
	if form.Envelope != mq.NoEnvelope {
		peer.Envelope = envelope.MQ{Options: form}
	}
	if err != nil {
		return nil, d.errorf(at, "%s: %w", name, err)
	}
	return peer, nil
}

// location names a broker by its hosts, with every spelling of the loopback address as one.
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
	return strings.Join(hosts, ",")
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
		if !reflect.ValueOf(c.TLS).IsZero() {
			return fmt.Errorf("there are tls settings, but %[1]s:// is not encrypted: use %[1]ss://", peer.Scheme)
		}
		return nil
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
