package hub

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/internal/netx"
)

// Why the hub ends a connection: see Conn.Context.
var (
	ErrShutdown         = errors.New("the listener is shutting down")
	ErrTakenOver        = errors.New("another connection has taken over the client id")
	ErrHandshakeTimeout = errors.New("the client did not log in within handshake_timeout")
	ErrTokenExpired     = errors.New("the client's token has expired")
	ErrStalled          = errors.New("the client's acknowledgements are stuck behind its messages for a blocked route: publish fewer at a time, or on another connection")
)

// Why the hub refuses a request. Test with errors.Is; the text is fit for the client.
var (
	ErrNotAuthorized = errors.New("not authorised")
	ErrLimit         = errors.New("a limit is reached")
	ErrInUse         = errors.New("in use")
	ErrNotFound      = errors.New("not found")
	ErrAddress       = errors.New("bad address")
)

func refusal(kind error, format string, args ...any) error {
	return fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))
}

// Conn is a client's connection. Login (or SCRAM) and then Admit come first, within the handshake's deadline and on
// the goroutine of Protocol.Serve. Until then the protocol must spend only a small, fixed amount of memory on it.
type Conn struct {
	net.Conn
	raw    net.Conn
	hub    *Hub
	host   string
	ctx    context.Context
	cancel context.CancelCauseFunc
	left   chan struct{}

	// The handshake sets these.
	identity *access.Identity
	admitted bool
	clientID string
	origin   string // tells this client's messages from others'

	mu       sync.Mutex
	deadline *time.Timer
	writers  []*Writer

	// Hub.mu guards these.
	consumers   map[*Consumer]struct{}
	temporaries map[*queue]struct{}
	released    bool
	headerless  bool
}

// Context ends when the connection does. Its context.Cause is what End was given: ErrShutdown, ErrTakenOver,
// ErrHandshakeTimeout, ErrTokenExpired and ErrStalled come from the hub.
func (c *Conn) Context() context.Context { return c.ctx }

// End makes every read fail from now on, and leaves two seconds for last writes. It does not block.
// Only the first cause counts.
func (c *Conn) End(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() == nil {
		c.cancel(cause)
		_ = c.Conn.SetReadDeadline(time.Unix(1, 0))
		_ = c.Conn.SetWriteDeadline(time.Now().Add(farewell))
	}
}

// Close is End. The hub closes the socket when Protocol.Serve returns.
func (c *Conn) Close() error {
	c.End(net.ErrClosed)
	return nil
}

// SetDeadline is net.Conn's, but cannot undo End.
func (c *Conn) SetDeadline(t time.Time) error { return c.unlessEnded(c.Conn.SetDeadline, t) }

// SetReadDeadline is net.Conn's, but cannot undo End.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.unlessEnded(c.Conn.SetReadDeadline, t) }

// SetWriteDeadline is net.Conn's, but cannot undo End.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.unlessEnded(c.Conn.SetWriteDeadline, t) }

func (c *Conn) unlessEnded(set func(time.Time) error, t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return nil
	}
	return set(t)
}

// Socket returns the accepted connection, below any TLS, for setting its options.
func (c *Conn) Socket() net.Conn { return c.raw }

// Unwrap returns what Read and Write use. Deadlines must still be set through c.
func (c *Conn) Unwrap() net.Conn { return c.Conn }

// Streamed is netx.Streamed. Only the goroutine that reads may call it.
func (c *Conn) Streamed(packets int, pause time.Duration) { netx.Streamed(c.Conn, packets, pause) }

// Log returns a logger that names the client's address. It allocates.
func (c *Conn) Log() *slog.Logger { return c.hub.log.With("client", c.raw.RemoteAddr().String()) }

// Anonymous reports whether the listener lets in clients that have no credentials.
func (c *Conn) Anonymous() bool { return c.hub.gate.Anonymous() }

// Certified reports whether the client showed a verified certificate.
func (c *Conn) Certified() bool { return c.credentials().Certificate != nil }

func (c *Conn) credentials() access.Credentials {
	credentials := access.Credentials{Protocol: c.hub.setup.Scheme, Remote: c.raw.RemoteAddr().String()}
	if secured, ok := c.Conn.(*tls.Conn); ok {
		if chains := secured.ConnectionState().VerifiedChains; len(chains) > 0 {
			credentials.Certificate = chains[0][0]
		}
	}
	return credentials
}

// Login finds out who the client is, from its certificate and these, any of which may be empty. The password may be a
// token. Every client needs it, or SCRAM. The failure, which is logged here, is access.ErrDenied itself if the client is
// at fault, and otherwise says only that the check could not be made.
func (c *Conn) Login(user, password, clientID string) error {
	credentials := c.credentials()
	credentials.User, credentials.Password, credentials.ClientID = user, password, clientID
	return c.identify(c.hub.gate.Login(c.ctx, credentials))
}

// SCRAM begins a login by that mechanism. Give step each of the client's two messages, and send it each reply.
// When step reports done, the client has logged in. It fails as Login does.
func (c *Conn) SCRAM(m access.Mechanism) (step func(request []byte) (reply []byte, done bool, err error)) {
	exchange := c.hub.gate.SCRAM(m, c.credentials())
	return func(request []byte) ([]byte, bool, error) {
		reply, id, err := exchange.Step(c.ctx, request)
		if err == nil && id == nil {
			return reply, false, nil
		}
		err = c.identify(id, err)
		return reply, err == nil, err
	}
}

func (c *Conn) identify(id *access.Identity, err error) error {
	if err == nil && c.admitted {
		err = errors.New("the client has logged in before")
	}
	if err == nil {
		c.identity = id
		return nil
	}
	c.Log().Warn("login failed", "error", err)
	if errors.Is(err, access.ErrDenied) {
		return access.ErrDenied
	}
	return errors.New("the credentials cannot be checked now")
}

// Identity returns who the client is, or nil before it has logged in. It must not be changed.
func (c *Conn) Identity() *access.Identity { return c.identity }

// Client is how a connection wants to be known.
type Client struct {
	// ID may be empty. If another connection has it, Admit fails with ErrInUse, unless client_ids is repeatable.
	ID string
	// Takeover ends that other connection instead, if the same user made it, and waits until its Serve has returned.
	Takeover bool
	// Repeatable says that this ID makes no claim to be unique.
	Repeatable bool
}

// Admit ends the handshake. It fails with ErrLimit (connections), ErrInUse, ErrNotAuthorized (no login, or the id is
// another user's), or the cause of the connection's end.
func (c *Conn) Admit(client Client) error {
	if c.identity == nil || c.admitted {
		return ErrNotAuthorized
	}
	previous, err := c.claim(client)
	if err != nil {
		c.Log().Warn("client refused", "error", err)
		return err
	}
	if previous != nil {
		previous.End(ErrTakenOver)
		<-previous.left
	}
	if c.origin = client.ID; client.ID == "" || client.Repeatable {
		c.origin = rand.Text()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deadline.Stop()
	if at := c.identity.Expires; !at.IsZero() {
		c.deadline = time.AfterFunc(time.Until(at), func() { c.End(ErrTokenExpired) })
	}
	return context.Cause(c.ctx)
}

// claim takes a place and the client id. It returns the connection that has to make way, if any.
func (c *Conn) claim(client Client) (previous *Conn, err error) {
	d, o := &c.hub.door, &c.hub.setup.Options
	unique := client.ID != "" && (client.Takeover || !client.Repeatable && o.ClientIDs != "repeatable")
	d.mu.Lock()
	defer d.mu.Unlock()
	if unique {
		previous = d.ids[client.ID]
	}
	switch {
	case previous != nil && !client.Takeover:
		return nil, refusal(ErrInUse, "another connection has the client id")
	case previous != nil && previous.identity.Login != c.identity.Login:
		return nil, refusal(ErrNotAuthorized, "another user has the client id")
	case previous == nil && d.total >= o.MaxConnections:
		return nil, refusal(ErrLimit, "max_connections is %d", o.MaxConnections)
	case previous == nil && d.admitted[c.host] >= o.MaxConnectionsPerAddress:
		return nil, refusal(ErrLimit, "max_connections_per_address is %d", o.MaxConnectionsPerAddress)
	}
	if unique {
		d.ids[client.ID] = c
	}
	c.admitted, c.clientID = true, client.ID
	d.total++
	count(d.admitted, c.host, 1)
	d.greeted(c)
	return previous, nil
}

// Sync waits until every change so far to durable subscriptions and their state is on disk. Call it before telling a
// client of such a change. Without a disk it returns at once.
func (c *Conn) Sync() error { return c.hub.journal.sync(c.ctx) }
