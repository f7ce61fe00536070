package amqp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	goamqp "github.com/Azure/go-amqp"

	"github.com/crossmq/crossmq/mapping/amqp/wire"
)

// connection is an open connection with its session.
type connection struct {
	*tap
	client  *goamqp.Conn
	session *goamqp.Session
	dialect dialect
	// frameSize is the largest frame that we take (2.7.1). It is set before connect.
	frameSize int
}

func containerID(id, instance string) string {
	if instance == "" {
		return id
	}
	return id + "." + instance
}

// connect opens c, whose link frames go to r. If it is to be its container's sole connection, it may fail with errPredecessor.
func (e *endpoint) connect(ctx context.Context, c *connection, container string, sole bool, r role) error {
	t := e.options.timeouts()
	if e.refusesHaste.Load() {
		t.silence = t.patience
	}
	o := &goamqp.ConnOptions{
		ContainerID: container, IdleTimeout: t.silence, MaxFrameSize: uint32(c.frameSize),
		Properties: map[string]any{"product": "crossmq"},
	}
	if sole {
		o.Properties[wire.SolePolicy] = uint32(wire.CloseExisting)
	}
	var err error
	c.client, err = e.logIn(ctx, o, func(socket net.Conn) net.Conn {
		c.tap = newTap(socket, t, c.frameSize, r)
		c.asksSole = sole
		return c.tap
	})
	if err == nil {
		c.dialect = newDialect(e.options, c.client.Properties())
	}
	return err
}

// begin begins the connection's session.
func (c *connection) begin(ctx context.Context) (err error) {
	c.session, err = c.client.NewSession(ctx, nil)
	return err
}

// heed learns from a broker's reason for not opening a connection, which may come before its open or after.
func (e *endpoint) heed(err error) error {
	r, ok := errors.AsType[*refusal](err)
	switch {
	case ok && r.field == "container-id":
		return errPredecessor
	case ok && strings.Contains(strings.ToLower(r.description), "idle"): // 2.4.5
		e.refusesHaste.Store(true)
	}
	return err
}

// logIn dials the broker and gives go-amqp the socket that wrap returns.
func (e *endpoint) logIn(ctx context.Context, o *goamqp.ConnOptions, wrap func(net.Conn) net.Conn) (client *goamqp.Conn, err error) {
	o.HostName, _, _ = net.SplitHostPort(e.peer.Hosts[0])
	if e.peer.Path != "" {
		o.HostName = "vhost:" + e.peer.Path
	}
	for _, mechanism := range e.mechanisms {
		var socket net.Conn
		if socket, err = e.peer.DialGathering(ctx, e.peer.Hosts[0]); err != nil {
			return nil, err
		}
		o.SASLType = map[string]goamqp.SASLType{
			"plain":     goamqp.SASLTypePlain(e.peer.User, e.peer.Password),
			"external":  goamqp.SASLTypeExternal(""),
			"anonymous": goamqp.SASLTypeAnonymous(),
		}[mechanism]
		// go-amqp's errors from this stage have no types.
		switch client, err = goamqp.NewConn(ctx, wrap(socket), o); {
		case err == nil || ctx.Err() != nil:
			return client, err
		case strings.Contains(err.Error(), "auth failed"):
			return nil, fmt.Errorf("the broker refused the login (sasl: %s)", mechanism)
		case strings.Contains(err.Error(), "no supported auth mechanism"):
			err = fmt.Errorf("the broker does not offer sasl: %s: %w", mechanism, err)
		case e.peer.Path != "":
			return nil, fmt.Errorf("opening virtual host %q: %w", e.peer.Path, err)
		case e.peer.TLS == nil:
			return nil, fmt.Errorf("opening the connection (is the port for AMQP 1.0, and not for amqps?): %w", err)
		default:
			return nil, fmt.Errorf("opening the connection: %w", err)
		}
	}
	return nil, err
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
