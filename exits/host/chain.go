package host

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/exits/internal/wire"
	"github.com/crossmq/crossmq/message"
)

// chain is exits of one kind, called in order.
type chain struct {
	kind  wire.Kind
	exits []*Exit
}

func newChain(kind wire.Kind, exits []*Exit) chain {
	for _, e := range exits {
		e.uses.Or(kind.Bit())
	}
	return chain{kind, exits}
}

// run takes tasks through the chain, and returns those that are decided: all, or those up to one that halts.
func (c chain) run(ctx context.Context, route string, tasks []task) ([]task, error) {
	for i := range tasks {
		tasks[i].checkSize()
	}
	live := make([]*task, 0, len(tasks))
	for at, e := range c.exits {
		live = live[:0]
		for i := range tasks {
			if !tasks[i].left {
				live, tasks[i].atLastExit = append(live, &tasks[i]), at == len(c.exits)-1
			}
		}
		if err := e.serve(ctx, use{c.kind, route}, live); err != nil {
			return nil, err
		}
		for _, t := range live {
			if t.trail != nil {
				t.addToTrail(c.kind, e)
			}
		}
		for i := range tasks {
			if tasks[i].halts() {
				tasks = tasks[:i+1]
				break
			}
		}
	}
	return tasks, nil
}

// one takes a single item through the chain. A refusal is a *message.Fault.
func (c chain) one(ctx context.Context, route string, item wire.Item) (task, error) {
	tasks, err := c.run(ctx, route, []task{{Item: item}})
	if err != nil {
		return task{}, err
	}
	if tasks[0].fault != nil {
		return tasks[0], tasks[0].fault
	}
	return tasks[0], nil
}

// Messages returns a chain of message exits. Its Apply also fails once one of them is closed.
func Messages(exits ...*Exit) bridge.Exit { return &passages{chain: newChain(wire.Message, exits)} }

// SendBodies returns a chain of send exits that work on each message's body. If they change it, the body becomes
// bytes, and BodyProperty says what it was.
func SendBodies(exits ...*Exit) bridge.Exit { return &passages{chain: newChain(wire.Send, exits)} }

// ReceiveBodies returns a chain of receive exits that work on each message's body. If they change it, the body becomes
// what BodyProperty says, or else bytes.
func ReceiveBodies(exits ...*Exit) bridge.Exit {
	return &passages{chain: newChain(wire.Receive, exits)}
}

// passages is a chain that works on messages.
type passages struct {
	chain
	pool sync.Pool // of *scratch
}

type scratch struct {
	tasks []task
	forms []byte
	store store
}

func (c *passages) Apply(ctx context.Context, route string, batch []bridge.Passage) error {
	s, ok := c.pool.Get().(*scratch)
	if !ok {
		s = new(scratch)
	}
	s.tasks = slices.Grow(s.tasks[:0], len(batch))[:len(batch)]
	size := 0
	defer func() {
		for i := range s.tasks {
			s.tasks[i] = task{drafts: s.tasks[i].drafts}
		}
		s.store.account(size)
		s.forms = wire.Reuse(s.forms)
		c.pool.Put(s)
	}()
	for i := range batch {
		batch[i].Verdict, batch[i].Fault, s.tasks[i].trail = bridge.Undecided, nil, batch[i].Trail
		if err := c.begin(&s.tasks[i], batch[i].Message, s); err != nil {
			s.tasks[i].refuse(bridge.Reject, message.ReasonFormat, err)
		}
	}
	decided, err := c.run(ctx, route, s.tasks)
	for i := range decided {
		t, p := &decided[i], &batch[i]
		if (t.newFields || t.newData) && t.edited == nil && t.verdict == bridge.Undecided {
			size += len(t.Message) + len(t.Data) + len(t.source.Body.Data)
			if err := t.finish(c.kind, &s.store); err != nil {
				t.refuse(bridge.Reject, message.ReasonFormat, err)
			}
		}
		if t.verdict != bridge.Undecided {
			if p.Verdict = t.verdict; t.verdict != bridge.Drop {
				p.Fault = t.fault
			}
			continue
		}
		if p.Verdict = bridge.Pass; t.address != "" && c.kind == wire.Message {
			p.Address = t.address
		}
		p.Message = cmp.Or(t.edited, t.source)
	}
	return err
}

func (c *passages) begin(t *task, m *message.Message, s *scratch) (err error) {
	if t.source = m; c.kind != wire.Message {
		t.Data, err = bodyBytes(m.Body)
		return err
	}
	start := len(s.forms)
	s.forms, err = wire.AppendMessage(s.forms, m)
	t.Message, t.Data = s.forms[start:], m.Body.Data
	return err
}

// Transform passes one transmission through a chain. It blocks while an exit is down, keeps nothing of data, and
// returns data itself if no exit changed it. A refusal is a *message.Fault. It is safe for concurrent use.
type Transform = func(ctx context.Context, data []byte) ([]byte, error)

// SendBytes returns a chain of send exits that work on transmissions.
func SendBytes(exits ...*Exit) Transform { return newChain(wire.Send, exits).transform }

// ReceiveBytes returns a chain of receive exits that work on transmissions.
func ReceiveBytes(exits ...*Exit) Transform { return newChain(wire.Receive, exits).transform }

func (c chain) transform(ctx context.Context, data []byte) ([]byte, error) {
	t, err := c.one(ctx, "", wire.Item{Data: data})
	if err != nil {
		return nil, err
	}
	return t.Data, nil
}

// Connection is an application that has connected to a listener.
type Connection struct {
	Protocol, RemoteAddress, User, Password, ClientID, CertificateSubject string
}

// Security returns a chain of security exits, all of which must admit a connection. The identity is the last that
// one of them named, or empty. Any error refuses the connection: an exit that is down does so after its timeout.
func Security(exits ...*Exit) func(context.Context, Connection) (identity string, err error) {
	c := newChain(wire.Security, exits)
	var patience time.Duration
	for _, e := range exits {
		patience += e.options.Timeout
	}
	return func(ctx context.Context, conn Connection) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		t, err := c.one(ctx, "", wire.Item{Connection: &wire.Connection{
			Protocol: conn.Protocol, RemoteAddress: conn.RemoteAddress, User: conn.User, Password: conn.Password,
			ClientID: conn.ClientID, CertificateSubject: conn.CertificateSubject,
		}})
		if err != nil {
			return "", err
		}
		return t.Connection.Identity, nil
	}
}

// RetryFunc decides whether and when a message is tried again after attempt failures. It blocks while an exit is
// down. An error means that there is no decision. It is safe for concurrent use.
type RetryFunc = func(ctx context.Context, route string, m *message.Message, attempt int, cause string) (again bool, after time.Duration, err error)

// Retry returns a chain of retry exits. Any of them may give up; otherwise the longest wait counts.
func Retry(exits ...*Exit) RetryFunc {
	c := newChain(wire.Retry, exits)
	return func(ctx context.Context, route string, m *message.Message, attempt int, cause string) (bool, time.Duration, error) {
		form, err := wire.AppendMessage(nil, m)
		if err != nil {
			return false, 0, err
		}
		t, err := c.one(ctx, route, wire.Item{Message: form, Data: m.Body.Data, Attempt: int64(attempt), Cause: cause})
		if t.verdict == bridge.Drop {
			return false, 0, nil
		}
		return err == nil, t.after, err
	}
}
