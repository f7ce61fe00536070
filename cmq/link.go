package cmq

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/crossmq/crossmq/cmq/wire"
	"github.com/crossmq/crossmq/internal/netx"
)

// link is one connection that has passed the handshake.
type link struct {
	conn   net.Conn
	terms  wire.Terms
	reader *wire.Reader
	writer *wire.Writer
}

func (c *Client) connect(ctx context.Context) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, netx.DialTimeout)
	defer cancel()
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, err
	}
	if c.options.KeepAlive > 0 {
		netx.SetKeepAlive(conn, c.options.KeepAlive)
	}
	l := &link{conn: conn, reader: wire.NewReader(conn), writer: wire.NewWriter(conn)}
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	if err = l.greet(c.hello); !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("handshake with %s: %w", conn.RemoteAddr(), err)
	}
	return l, nil
}

func (l *link) greet(hello wire.Hello) error {
	if err := l.writer.Write(wire.Make(wire.TypeHello, 0, &hello)); err != nil {
		return err
	}
	switch f, err := l.reader.Next(); {
	case err != nil:
		return err
	case f.Type == wire.TypeBye:
		return reason(f)
	case f.Type != wire.TypeWelcome:
		return wire.Unexpected(f)
	default:
		if err := f.Parse(&l.terms); err != nil {
			return err
		}
	}
	if met, err := hello.Meet(l.terms); err != nil || met != l.terms {
		return errors.Join(wire.Errorf(wire.Mismatch, "the listener chose terms that the client did not offer"), err)
	}
	return nil
}

// reason returns what a Bye or a Close says.
func reason(f wire.Frame) error {
	var e wire.Error
	if err := f.Parse(&e); err != nil {
		return err
	}
	return fmt.Errorf("the listener says: %w", &e)
}

// abort makes reads and writes fail. Unlike closing TLS, it never blocks.
func (l *link) abort() { _ = netx.BeneathTLS(l.conn).Close() }
