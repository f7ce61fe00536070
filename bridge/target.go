package bridge

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"
)

// target keeps a sink open across failures.
type target struct {
	Port
	publication Publication
	serves      bool // the endpoint is one of our listeners
	log         *slog.Logger

	sink       Sink
	marks      marks
	pause      pause
	absent     absentees
	warning    sync.Mutex // guards lastWarned
	lastWarned time.Time
	signal
}

func newTarget(port Port, p Publication) *target {
	if !port.varies() {
		p.Address = port.Address
	}
	p.Prefix, _, _ = strings.Cut(port.Address, "${")
	p.ExactlyOnce = p.ExactlyOnce && port.traits.knowsRepeats()
	return &target{Port: port, publication: p, serves: port.serves(), log: p.Log, absent: absentees{}, pause: newPause(port.ReconnectInterval)}
}

func (t *Traits) knowsRepeats() bool { return t.Commits || t.Deduplicates }

// promiseOnce readies the target for a message that was stored when its route was exactly_once.
func (t *target) promiseOnce() {
	if !t.publication.ExactlyOnce && t.traits.knowsRepeats() && !t.serves {
		t.disconnect()
		t.publication.ExactlyOnce = true
	}
}

func (t *target) connect(ctx context.Context) error {
	if t.sink != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	p := t.publication
	p.Retrying = t.complain
	sink, err := t.Endpoint.OpenSink(ctx, p)
	if err != nil {
		return err
	}
	t.sink = sink
	if t.traits.Protocol != localProtocol && !t.serves {
		t.log.Info("target connected")
	}
	return nil
}

func (t *target) disconnect() {
	if t.sink != nil {
		_ = CloseSoon(t.sink) // every outcome is in by now
		t.sink, t.marks = nil, marks{}
	}
}

// send tries the batch once on the connected sink. It returns why some of it has to wait, if so.
func (t *target) send(ctx context.Context, batch []Outbound) (setback error) {
	setback = t.sink.Send(ctx, batch)
	broken, rejected := setback != nil, false
	for i := range batch {
		o := &batch[i]
		if o.Outcome.Status == Accepted {
			t.pause.Reset()
			if o.Mark.Seq != 0 {
				t.marks.find(o.Mark.Stream).committed = o.Mark.Seq
			}
			continue
		}
		broken = broken || o.Outcome.Status == Unknown && t.commits() // only a new connection resolves the doubt
		rejected = rejected || o.Outcome.Status == Rejected           // what follows may not have been tried
		if setback == nil && (!rejected || broken) {
			if setback = o.Outcome.Cause; setback == nil {
				setback = errors.New("the target did not take the message")
			}
		}
	}
	if setback == nil {
		t.mended()
	}
	if broken {
		t.disconnect()
	}
	return setback
}

// sendOne connects if need be, and tries one message once.
func (t *target) sendOne(ctx context.Context, o Outbound) (outcome Outcome, setback error) {
	if err := t.connect(ctx); err != nil {
		return outcome, err
	}
	t.marks.begin()
	if standing, err := t.standing(ctx, o.Mark); err != nil {
		return outcome, err
	} else if standing == committed {
		return Outcome{Status: Accepted}, nil
	}
	batch := []Outbound{o}
	setback = t.send(ctx, batch)
	return batch[0].Outcome, setback
}

// mended ends the target's trouble, if it was in any.
func (t *target) mended() {
	if t.troubled() {
		t.show(Running, nil)
	}
}

// recover waits after a setback, and reports whether to try again.
func (t *target) recover(ctx context.Context, setback error) bool {
	if ctx.Err() == nil {
		t.complain(setback)
	}
	return t.pause.wait(ctx)
}

// complain puts a setback in the status, and now and then in the log. It is safe for concurrent use.
func (t *target) complain(setback error) {
	t.warning.Lock()
	defer t.warning.Unlock()
	t.show(TargetDown, setback)
	if time.Since(t.lastWarned) > quietFor {
		t.lastWarned = time.Now()
		t.log.Warn("target is down or full; messages wait", "error", setback)
	}
}
