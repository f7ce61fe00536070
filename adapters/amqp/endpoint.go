// Package amqp connects to AMQP 1.0 brokers.
//
// go-amqp logs in, opens the connection and its one session, attaches links and sends heartbeats. It never sees a
// message: the tap, which is its net.Conn, hands transfer, flow and disposition frames to the source or the sink,
// which write their own. So every AMQP type arrives intact, and a message costs no goroutine switch.
package amqp

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/netx"
)

type endpoint struct {
	peer    netx.Peer
	options Options
	// mechanisms are tried in order, until the broker offers one.
	mechanisms []string
	// suspects holds, by publication id, how many messages a sink's successor sends one at a time.
	suspects sync.Map
	// refusesHaste says that the broker has refused the default idle time-out.
	refusesHaste atomic.Bool
}

// New checks the settings and returns the endpoint. It does not connect.
func New(peer netx.Peer, o Options) (bridge.Endpoint, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	hasCertificate := peer.TLS != nil && (len(peer.TLS.Certificates) > 0 || peer.TLS.GetClientCertificate != nil)
	peer.Path = strings.TrimPrefix(peer.Path, "/")
	switch {
	case len(peer.Hosts) != 1:
		return nil, errors.New("an AMQP URL names one host")
	case o.SASL == "plain" && peer.User == "":
		return nil, errors.New("sasl: plain needs a user")
	case o.SASL == "external" && !hasCertificate:
		return nil, errors.New("sasl: external needs amqps and a client certificate")
	case peer.Path != "" && o.Dialect != "auto" && o.Dialect != "rabbitmq":
		return nil, fmt.Errorf("the URL's path is a RabbitMQ virtual host, which dialect %s does not have", o.Dialect)
	}
	e := &endpoint{peer: peer, options: o}
	switch {
	case o.SASL != "auto":
		e.mechanisms = []string{o.SASL}
	case peer.User != "":
		e.mechanisms = []string{"plain"}
	case hasCertificate:
		e.mechanisms = []string{"external", "anonymous"}
	default:
		e.mechanisms = []string{"anonymous"}
	}
	return e, nil
}

func (e *endpoint) Describe(use bridge.Use, address string) (bridge.Traits, error) {
	traits, err := describe(use, address)
	d := e.options.Dialect
	traits.Credited = use == bridge.Reading
	traits.Deduplicates = d == artemis || d == serviceBus
	traits.Filters = d == "auto" || d == artemis || d == generic // OpenSource makes sure
	if e.peer.Password != "" && e.mechanisms[0] != "plain" {
		traits.Warnings = append(traits.Warnings, "the password has no effect: only sasl: plain, with a user, sends it")
	}
	return traits, err
}

// describe is what the connector and the listener say alike about an address.
func describe(use bridge.Use, address string) (bridge.Traits, error) {
	n, err := parseNode(address)
	traits := bridge.Traits{Protocol: "amqp", Topic: n.topic, AddressOf: addressOf}
	if use == bridge.Reading && n.hasWildcards() {
		traits.Overlaps = func(other string) bool {
			o, err := parseNode(other)
			return err == nil && o.topic && overlap(n.name, o.name)
		}
	}
	return traits, err
}
