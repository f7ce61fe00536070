// Package amqp connects to AMQP 1.0 brokers.
//
// go-amqp logs in, opens the connection and its one session, attaches links and sends heartbeats. It never sees a
// message: the tap, which is its net.Conn, hands transfer, flow and disposition frames to the source or the sink,
// which write their own. So every AMQP type arrives intact, and a message costs no goroutine switch.
package amqp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"

	goamqp "github.com/Azure/go-amqp"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/netx"
)

type endpoint struct {
	peer    netx.Peer
	options Options
	// suspects holds, by publication id, how many messages a sink's successor sends one at a time.
	suspects sync.Map
}

// New checks the settings and returns the endpoint. It does not connect.
func New(peer netx.Peer, o Options) (bridge.Endpoint, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	hasCertificate := peer.TLS != nil && (len(peer.TLS.Certificates) > 0 || peer.TLS.GetClientCertificate != nil)
	if o.SASL == "auto" {
		switch {
		case peer.User != "":
			o.SASL = "plain"
		case hasCertificate:
			o.SASL = "external"
		default:
			o.SASL = "anonymous"
		}
	}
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
	return &endpoint{peer: peer, options: o}, nil
}

func (e *endpoint) Describe(use bridge.Use, address string) (bridge.Traits, error) {
	n, err := parseNode(address)
	traits := bridge.Traits{Protocol: "amqp", Topic: n.topic}
	if use == bridge.Reading && n.hasWildcards() {
		traits.Overlaps = func(other string) bool {
			o, err := parseNode(other)
			return err == nil && o.topic && overlap(n.name, o.name)
		}
	}
	return traits, err
}

// connection is an open connection with its session.
type connection struct {
	*tap
	client  *goamqp.Conn
	session *goamqp.Session
	dialect dialect
}

// connect opens a connection whose link frames go to r.
func (e *endpoint) connect(ctx context.Context, c *connection, container string, r role) error {
	socket, err := e.peer.Dial(ctx, e.peer.Hosts[0])
	if err != nil {
		return err
	}
	c.tap = newTap(socket, e.options.IdleTimeout, r)
	defer c.abortWhen(ctx)()
	if c.client, err = e.logIn(ctx, c.tap, container); err != nil {
		return c.explain(err)
	}
	c.dialect = newDialect(e.options, c.client.Properties())
	if c.session, err = c.client.NewSession(ctx, nil); err != nil {
		return c.discard(err)
	}
	return nil
}

func (e *endpoint) logIn(ctx context.Context, socket net.Conn, container string) (*goamqp.Conn, error) {
	o := &goamqp.ConnOptions{
		ContainerID: container, IdleTimeout: e.options.IdleTimeout, MaxFrameSize: incomingFrameSize,
		Properties: map[string]any{"product": "crossmq"},
	}
	o.HostName, _, _ = net.SplitHostPort(e.peer.Hosts[0])
	if e.peer.Path != "" {
		o.HostName = "vhost:" + e.peer.Path
	}
	switch e.options.SASL {
	case "plain":
		o.SASLType = goamqp.SASLTypePlain(e.peer.User, e.peer.Password)
	case "external":
		o.SASLType = goamqp.SASLTypeExternal("")
	case "anonymous":
		o.SASLType = goamqp.SASLTypeAnonymous()
	}
	return goamqp.NewConn(ctx, socket, o)
}

// discard drops a connection that could not be set up, and returns why.
func (c *connection) discard(err error) error {
	err = c.explain(err)
	_ = c.fail(err)
	_ = c.client.Close()
	return err
}

// close ends the session, whose answer shows that the broker has taken in all that came before, and disconnects.
// It detaches no link, since go-amqp's detach would delete a durable subscription.
func (c *connection) close(ctx context.Context) error {
	defer c.abortWhen(ctx)()
	err := c.session.Close(ctx)
	if err != nil {
		err = c.explain(err)
	}
	_ = c.client.Close()
	return err
}

func containerID(id, instance string) string {
	if instance == "" {
		return id
	}
	return id + "." + instance
}
