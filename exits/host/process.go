package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"net"
	"os"
	"os/exec"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"

	"github.com/crossmq/crossmq/exits/internal/wire"
)

const (
	// leastStartTime is what a process gets to start in, however short its timeout.
	leastStartTime = 10 * time.Second
	// grace is what a call gets to finish in once its context has ended, and a process to end in once it is due to.
	grace = time.Second
)

var errEnded = errors.New("the process ended")

// process is a running exit and the connection to it.
type process struct {
	client *plugin.Client
	child  *child
	conn   net.Conn
	stream io.ReadWriter // of conn
	frames *wire.Reader
	kinds  uint64

	calls  uint64
	out    wire.Buffer
	answer wire.Answer
	store  store
}

// launch starts a process and makes its start call.
func launch(ctx context.Context, e *Exit) (*process, error) {
	program, err := e.options.program(e.dir)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(program, e.options.Command[1:]...)
	cmd.Dir, cmd.Env = e.dir, append([]string{"PATH=" + os.Getenv("PATH")}, e.options.Env...)
	p, timeout := &process{child: newChild(cmd, e.log)}, max(e.options.Timeout, leastStartTime)
	p.client = plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  plugin.HandshakeConfig{MagicCookieKey: wire.CookieKey, MagicCookieValue: wire.CookieValue},
		VersionedPlugins: map[int]plugin.PluginSet{wire.Version: {}},
		AllowedProtocols: []plugin.Protocol{wire.Protocol},
		SkipHostEnv:      true,
		StartTimeout:     timeout,
		Logger:           hclog.NewNullLogger(),
		UnixSocketConfig: &plugin.UnixSocketConfig{TempDir: socketParent()},
		RunnerFunc: func(_ hclog.Logger, handshake *exec.Cmd, socketDir string) (runner.Runner, error) {
			cmd.Env, p.child.socketDir = append(cmd.Env, handshake.Env...), socketDir
			return p.child, nil
		},
	})
	if err := p.connect(ctx); err != nil {
		return nil, p.kill(err)
	}
	if p.kinds, err = p.control(ctx, wire.Start, []byte(e.options.Data), timeout); err != nil {
		return nil, p.kill(err)
	}
	return p, nil
}

// socketParent returns a temporary folder that leaves room in the 104 bytes of a socket's path.
func socketParent() string {
	if dir := os.TempDir(); len(dir) <= 70 {
		return dir
	}
	return "/tmp"
}

func (p *process) connect(ctx context.Context) error {
	defer context.AfterFunc(ctx, p.child.stop)()
	address, err := p.client.Start()
	defer os.RemoveAll(p.child.socketDir) // at once, so that not even a killed bridge leaves it behind
	if err != nil && p.child.silent.Load() {
		return fmt.Errorf("%w before it called Serve", errEnded)
	}
	if err != nil {
		return err
	}
	if p.conn, err = new(net.Dialer).DialContext(ctx, "unix", address.String()); err != nil {
		return err
	}
	p.stream = wire.Stream(p.conn)
	p.frames = wire.NewReader(p.stream)
	return nil
}

// kill ends the process and waits for that. It returns cause, with the status of a process that ended by itself.
func (p *process) kill(cause error) error {
	if errors.Is(cause, errEnded) {
		select {
		case <-p.child.done:
			if p.child.status != nil {
				cause = fmt.Errorf("%w (%w)", cause, p.child.status)
			}
		case <-time.After(grace):
		}
	}
	p.client.Kill()
	if p.conn != nil {
		_ = p.conn.Close()
	}
	return cause
}

// implements reports the first of those kinds that the process lacks.
func (p *process) implements(kinds uint64) error {
	if missing := kinds &^ p.kinds; missing != 0 {
		return fmt.Errorf("it is used as a %[1]s exit, but has no %[1]s function", wire.Kind(bits.TrailingZeros64(missing)))
	}
	return nil
}

// control makes a start, end or ping call.
func (p *process) control(ctx context.Context, kind wire.Kind, data []byte, timeout time.Duration) (kinds uint64, err error) {
	var result wire.Result
	err = p.call(ctx, use{kind: kind}, []*task{{Item: wire.Item{Data: data}}}, timeout, func(r *wire.Result) { result = *r })
	if err == nil && result.Action != wire.Pass {
		err = errors.New(quote(result.Text))
	}
	if err != nil {
		return 0, fmt.Errorf("the %s call failed: %w", kind, err)
	}
	return result.Kinds, nil
}

// call sends tasks in one frame, and hands over each result, whose bytes are valid until take returns.
// After an error the process is of no more use.
func (p *process) call(ctx context.Context, u use, tasks []*task, timeout time.Duration, take func(*wire.Result)) error {
	// One caller's leaving should not cost the others a healthy process.
	returned := make(chan struct{})
	defer close(returned)
	defer context.AfterFunc(ctx, func() {
		select {
		case <-returned:
		case <-time.After(grace):
			_ = p.conn.Close()
		}
	})()

	err := p.exchange(u, tasks, timeout, take)
	_, broken := errors.AsType[*net.OpError](err)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, net.ErrClosed):
		return errors.New("it was still busy when its caller left")
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("no answer within %s", timeout)
	case broken || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return errEnded
	default:
		return fmt.Errorf("a malformed answer: %w", err)
	}
}

func (p *process) exchange(u use, tasks []*task, timeout time.Duration, take func(*wire.Result)) error {
	p.calls++
	frame := wire.BeginCall(p.out.Take(), p.calls, u.kind, u.route)
	for _, t := range tasks {
		frame = t.Append(frame)
	}
	p.out.Keep(frame)
	defer p.store.account(len(frame))
	if err := p.conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	err := wire.Write(p.stream, frame)
	for open := len(tasks); err == nil; err = p.conn.SetDeadline(time.Now().Add(timeout)) {
		if frame, err = p.frames.Next(); err != nil {
			break
		}
		if err = p.answer.Parse(frame, p.calls, open); err != nil {
			break
		}
		results := p.answer.Results
		p.store.Copier = wire.NewCopier(frame)
		for i := range results {
			take(&results[i])
		}
		open -= len(results)
		p.store.account(len(frame))
		finished := open == 0 || results[len(results)-1].Last()
		if clear(results); finished {
			break
		}
	}
	return err
}
