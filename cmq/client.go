// Package cmq is the Go client for crossmq's native protocol. A Client connects to a listener, a Producer sends to
// its routes, and a Consumer receives from them. docs/client.md is the guide.
//
// Every method is safe for concurrent use. Each producer and consumer is a conversation. Several share a socket, and
// one that has to wait holds up no other.
package cmq

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/crossmq/crossmq/cmq/wire"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/internal/netx"
)

// DefaultPort is the port of a URL that names none.
const DefaultPort = "1414"

// Failures that arise in the client. Test with errors.Is.
var (
	ErrClosed       = errors.New("cmq: closed")
	ErrDisconnected = errors.New("cmq: the connection is lost")
	// ErrUnanswered ends a producer whose Resends are used up. Its unanswered messages are in doubt.
	ErrUnanswered = errors.New("cmq: the listener has not answered")
	// ErrBackedOut ends a producer whose batch could not be committed. No message that waited for the commit was delivered.
	ErrBackedOut = errors.New("cmq: the batch was backed out")
	// ErrStale says that a delivery came on an earlier connection, or before an ExactlyOnce consumer's Requeue, and will come again.
	ErrStale = errors.New("cmq: the listener has taken the delivery back")
)

// Reasons that a listener gives. Test with errors.Is; the error itself has the listener's own words.
var (
	ErrMismatch       error = wire.Errorf(wire.Mismatch, "the two ends' settings do not agree")
	ErrDenied         error = wire.Errorf(wire.Denied, "the login was refused")
	ErrNotAuthorized  error = wire.Errorf(wire.NotAuthorized, "not authorised")
	ErrBadAddress     error = wire.Errorf(wire.BadAddress, "no such address")
	ErrInUse          error = wire.Errorf(wire.InUse, "in use")
	ErrNotExactlyOnce error = wire.Errorf(wire.NotExactlyOnce, "the route is not exactly_once")
	ErrTakenOver      error = wire.Errorf(wire.TakenOver, "another producer or consumer of that name has taken over")
	ErrChannelReset   error = wire.Errorf(wire.ChannelReset, "the channel was reset")
	// ErrHalted ends a producer with Halt. No message after the last that was answered has been delivered.
	ErrHalted error = wire.Errorf(wire.Halted, "a message was refused")
)

// Reconnect says what a client restores after it has lost a connection.
type Reconnect uint8

// The reconnect policies. What is not restored fails with ErrDisconnected.
const (
	ReconnectAll Reconnect = iota
	ReconnectProducers
	ReconnectNothing
)

// Options are a client's settings. The zero Options is ready.
type Options struct {
	// User and Password replace those in the URL. The password may be a token.
	User, Password string
	// TLS is for cmqs. Nil trusts the system's authorities.
	TLS *tls.Config

	// The connection gets the lower of each of these three and the listener's. Defaults: 100 MiB, 4 s and 10.
	MaxMessageSize int
	Heartbeat      time.Duration
	Conversations  int
	// SequenceWrap must be the listener's. Default: 999,999,999.
	SequenceWrap int
	// KeepAlive is the idle time before TCP probes the connection. Default: 15 s.
	KeepAlive time.Duration
	// LocalAddress is where TCP connections come from: IP, IP:PORT, IP:FIRST-LAST or :FIRST-LAST.
	LocalAddress string
	// Compression is "none", "zlib" or "zstd".
	Compression string

	Reconnect Reconnect
	// ReconnectWait is how long a call waits for a lost connection before it fails with ErrDisconnected, which leaves
	// the producer or consumer usable. ReconnectFor is how long the client tries. Zero sets no limit on either.
	ReconnectWait, ReconnectFor time.Duration

	// SendExit and ReceiveExit change each transmission after the handshake, next to the wire. They may run on several
	// goroutines, and must neither keep their argument nor touch their result again. A failure ends the connection.
	SendExit, ReceiveExit func(ctx context.Context, transmission []byte) ([]byte, error)
}

// Client is a set of sockets to one listener. It opens another when those that it has are full.
type Client struct {
	options Options
	hello   wire.Hello
	dial    func(context.Context) (net.Conn, error)
	running sync.WaitGroup
	// joining is a lock that is held while a socket is chosen or dialled.
	joining chan struct{}

	mu      sync.Mutex
	sockets []*socket
	closed  bool
}

// New checks the settings and returns a client that connects when it is first used.
// The URL is cmq://host:port, cmqs://host:port or cmq+unix:///path, with user:password@ if need be.
func New(address string, o Options) (*Client, error) {
	u, err := url.Parse(address)
	if err != nil {
		return nil, errors.New("cmq: the URL cannot be parsed") // its error would show the password
	}
	c := &Client{options: o, joining: make(chan struct{}, 1)}
	if c.dial, err = dialer(u, o.TLS, o.LocalAddress); err != nil {
		return nil, err
	}
	password, _ := u.User.Password()
	usual := wire.DefaultTerms()
	c.hello = wire.Hello{User: cmp.Or(o.User, u.User.Username()), Password: cmp.Or(o.Password, password), Terms: wire.Terms{
		Version: wire.Version, MaxMessageSize: min(cmp.Or(o.MaxMessageSize, usual.MaxMessageSize), wire.LargestMessage),
		Heartbeat: cmp.Or(o.Heartbeat, usual.Heartbeat), SequenceWrap: cmp.Or(o.SequenceWrap, usual.SequenceWrap),
		Conversations: cmp.Or(o.Conversations, usual.Conversations),
	}}
	if c.hello.Compression, err = wire.ParseCompression(o.Compression); err != nil {
		return nil, fmt.Errorf("compression: %w", err)
	}
	if len(c.hello.User) > access.MaxName || len(c.hello.Password) > access.MaxSecret {
		return nil, fmt.Errorf("a user's name takes at most %d bytes, and a password %d", access.MaxName, access.MaxSecret)
	}
	if err := c.hello.Check(); err != nil {
		return nil, err
	}
	return c, nil
}

// Dial is New, and connects at once. The first connection is tried one time, whatever the reconnect policy.
func Dial(ctx context.Context, address string, o Options) (*Client, error) {
	c, err := New(address, o)
	if err == nil {
		_, err = c.addSocket(ctx)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

func dialer(u *url.URL, config *tls.Config, local string) (func(context.Context) (net.Conn, error), error) {
	switch {
	case config != nil && u.Scheme != "cmqs":
		return nil, fmt.Errorf("there are TLS settings, but %s:// is not encrypted: use cmqs://", u.Scheme)
	case u.Scheme == "cmq+unix" && u.Host == "" && u.Path != "":
		return func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", u.Path) }, nil
	case u.Scheme != "cmq" && u.Scheme != "cmqs" || u.Hostname() == "":
		return nil, errors.New("the URL is not cmq://host:port, cmqs://host:port or cmq+unix:///path")
	case u.Scheme == "cmqs" && config == nil:
		config = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	peer, host := netx.Peer{TLS: config}, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), DefaultPort))
	if local != "" {
		if err := peer.Local.UnmarshalText([]byte(local)); err != nil {
			return nil, fmt.Errorf("LocalAddress: %w", err)
		}
	}
	return func(ctx context.Context) (net.Conn, error) { return peer.Dial(ctx, host) }, nil
}

func (c *Client) addSocket(ctx context.Context) (*socket, error) {
	l, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		_ = l.conn.Close()
		return nil, ErrClosed
	}
	s := newSocket(c, l)
	c.sockets = append(c.sockets, s)
	c.running.Go(func() {
		s.run(l)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.sockets = slices.DeleteFunc(c.sockets, func(other *socket) bool { return other == s })
	})
	return s, nil
}

func (c *Client) snapshot() (sockets []*socket, closed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.sockets), c.closed
}

// open finds the conversation a socket, and waits for the listener's answer.
func (c *Client) open(ctx context.Context, v *conversation, r role) error {
	if len(v.request.Address) > wire.MaxText || len(v.request.Name) > wire.MaxText {
		return fmt.Errorf("cmq: an address or a name takes at most %d bytes", wire.MaxText)
	}
	v.role = r
	if err := c.place(ctx, v); err != nil {
		return err
	}
	v.socket.mu.Lock()
	defer v.socket.mu.Unlock()
	err := v.await(ctx, func() bool { return v.granted })
	if err != nil {
		v.fail(err)
	}
	return err
}

func (c *Client) place(ctx context.Context, v *conversation) error {
	select {
	case c.joining <- struct{}{}:
		defer func() { <-c.joining }()
	case <-ctx.Done():
		return ctx.Err()
	}
	sockets, closed := c.snapshot()
	if closed {
		return ErrClosed
	}
	if slices.ContainsFunc(sockets, func(s *socket) bool { return s.join(v) }) {
		return nil
	}
	s, err := c.addSocket(ctx)
	if err == nil && !s.join(v) {
		err = ErrDisconnected
	}
	return err
}

// Close quiesces: it closes every producer and consumer as their own Close does, and then the sockets. When ctx ends
// it stops waiting for the listener. It never waits for a handler: a socket that has one running closes after it.
func (c *Client) Close(ctx context.Context) error {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	sockets, _ := c.snapshot()
	for _, s := range sockets {
		s.sendAcks() // a producer may wait until ctx ends, or for these very ones
	}
	var failures []error
	handling := false
	for _, s := range sockets {
		for _, v := range s.quiesce() {
			if err := v.role.Close(ctx); !errors.Is(err, ErrClosed) {
				failures = append(failures, err)
			}
		}
		handling = !s.awaitEnd(ctx) || handling
	}
	if !handling {
		c.running.Wait()
	}
	return errors.Join(failures...)
}
