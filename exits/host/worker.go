package host

import (
	"context"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/exits/internal/wire"
	"github.com/crossmq/crossmq/message"
)

const (
	// fatalStrikes is how often a task must bring an exit down on its own. Once may be chance.
	fatalStrikes = 2
	// probation is how long a restarted process must live idle, so that no message is blamed for one that dies by itself.
	probation = 50 * time.Millisecond
)

// worker keeps one process of an exit alive. It serves one goroutine at a time.
type worker struct {
	exit      *Exit
	process   *process     // nil while there is none
	starting  chan attempt // non-nil until the outcome of a start is taken
	failure   error        // why the last one ended or did not start
	pauses    *backoff.ExponentialBackOff
	notBefore time.Time
}

// attempt is the outcome of a start.
type attempt struct {
	process *process
	err     error
}

func newWorker(e *Exit) *worker {
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.MaxInterval = 20*time.Millisecond, 5*time.Second
	return &worker{exit: e, pauses: pauses}
}

// serve has tasks decided, up to one that halts. When the process fails, those that it left unanswered go to the next
// one singly, until one of them has brought it down fatalStrikes times.
func (w *worker) serve(ctx context.Context, u use, tasks []*task) error {
	suspects, strikes := 0, 0
	for len(tasks) > 0 {
		if err := w.await(ctx); err != nil {
			return err
		}
		if err := w.process.implements(u.kind.Bit()); err != nil {
			tasks[0].refuse(bridge.Stop, message.ReasonExit, w.exit.named(err))
			return nil
		}
		sent := tasks[:fitting(tasks)]
		if suspects > 0 {
			sent = tasks[:1]
		}
		answered, halted := 0, false
		err := w.process.call(ctx, u, sent, w.exit.options.Timeout, func(r *wire.Result) {
			sent[answered].take(w.exit, u, r, &w.process.store)
			answered, halted = answered+1, r.Last()
		})
		if answered > 0 {
			tasks, suspects, strikes = tasks[answered:], suspects-answered, 0
			w.pauses.Reset()
		}
		if halted {
			return nil
		}
		if err == nil {
			continue
		}
		w.discard(err)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if suspects = max(suspects, len(sent)-answered); len(sent) == 1 {
			strikes++
		}
		if strikes == fatalStrikes {
			tasks[0].refuse(bridge.Reject, message.ReasonExit, fmt.Errorf("exit %s failed on this %d times: %w", w.exit.name, strikes, w.failure))
			tasks, suspects, strikes = tasks[1:], 0, 0
		}
	}
	return nil
}

// fitting returns how many tasks make up the next frame.
func fitting(tasks []*task) int {
	size := 0
	for i, t := range tasks {
		if size += len(t.Message) + len(t.Data); size > wire.FullFrame {
			return max(i, 1)
		}
	}
	return len(tasks)
}

// await returns once there is a process, however many attempts that takes.
func (w *worker) await(ctx context.Context) error {
	if w.process != nil && w.process.child.ended() {
		w.discard(errEnded)
	}
	for w.process == nil {
		select {
		case <-time.After(time.Until(w.notBefore)):
			_ = w.start(ctx) // logged, and kept in w.failure
		case <-w.exit.closing.Done():
			return errClosed
		case <-ctx.Done():
			if w.failure != nil {
				return fmt.Errorf("%w while it was down: %w", context.Cause(ctx), w.failure)
			}
			return context.Cause(ctx)
		}
	}
	return nil
}

// start makes one attempt to have a process. If ctx ends first, the attempt goes on for the next caller, since a start
// may take longer than any caller waits.
func (w *worker) start(ctx context.Context) error {
	if w.process != nil {
		return nil
	}
	if w.starting == nil {
		starting, restart := make(chan attempt, 1), w.failure != nil
		w.starting = starting
		go func() { starting <- w.exit.attempt(restart) }()
	}
	select {
	case a := <-w.starting:
		if w.starting = nil; a.err == nil {
			w.process, w.failure = a.process, nil
			w.exit.log.Info("exit started", "pid", a.process.child.ID())
		} else if w.exit.closing.Err() == nil {
			w.setBack("exit cannot start; messages wait", a.err)
		}
		return a.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (e *Exit) attempt(restart bool) attempt {
	p, err := launch(e.closing, e)
	if err == nil && restart {
		time.Sleep(probation)
		if _, err = p.control(e.closing, wire.Ping, nil, e.options.Timeout); err != nil {
			err = p.kill(err)
		}
	}
	return attempt{p, err}
}

func (w *worker) discard(cause error) {
	w.setBack("exit failed; it will be restarted", w.process.kill(cause))
	w.process = nil
}

func (w *worker) setBack(what string, cause error) {
	w.failure, w.notBefore = cause, time.Now().Add(w.pauses.NextBackOff())
	w.exit.log.Warn(what, "error", cause)
}

func (w *worker) end() error {
	if w.starting != nil {
		_ = w.start(context.Background()) // the closing cuts it short
	}
	if w.process == nil {
		return nil
	}
	if _, err := w.process.control(context.Background(), wire.End, nil, w.exit.options.Timeout); err != nil {
		return w.process.kill(err)
	}
	_ = w.process.kill(errEnded) // as it should
	return nil
}
