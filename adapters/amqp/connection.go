package amqp

import (
	"context"
	"fmt"
	"net"
	"strings"

	goamqp "github.com/Azure/go-amqp"
)

// connection is an open connection with its session.
type connection struct {
	*tap
	client  *goamqp.Conn
	session *goamqp.Session
	dialect dialect
}

func containerID(id, instance string) string {
	if instance == "" {
		return id
	}
	return id + "." + instance
}

// connect opens c, whose link frames go to r.
func (e *endpoint) connect(ctx context.Context, c *connection, container string, r role) (err error) {
	c.client, err = e.logIn(ctx, container, func(socket net.Conn) net.Conn {
		c.tap = newTap(socket, e.options.IdleTimeout, r)
		return c.tap
	})
	if err != nil {
		return err
	}
	defer c.abortWhen(ctx)()
	c.dialect = newDialect(e.options, c.client.Properties())
	if c.session, err = c.client.NewSession(ctx, nil); err != nil {
		return c.discard(err)
	}
	return nil
}

// logIn dials the broker and gives go-amqp the socket that wrap returns.
func (e *endpoint) logIn(ctx context.Context, container string, wrap func(net.Conn) net.Conn) (client *goamqp.Conn, err error) {
	o := &goamqp.ConnOptions{
		ContainerID: container, IdleTimeout: e.options.IdleTimeout, MaxFrameSize: incomingFrameSize,
		Properties: map[string]any{"product": "crossmq"},
	}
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
