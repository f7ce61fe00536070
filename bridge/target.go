package bridge

import (
	"context"
	"errors"
	"log/slog"
	"time"
)

// target keeps a sink open across failures.
type target struct {
	Port
	publication Publication
	log         *slog.Logger

	sink       Sink
	pause      pause
	lastWarned time.Time
}

func newTarget(port Port, p Publication) *target {
	if !port.varies() {
		p.Address = port.Address
	}
	return &target{Port: port, publication: p, log: p.Log, pause: newPause(port.ReconnectInterval)}
}

func (t *target) connect(ctx context.Context) error {
	if t.sink != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	sink, err := t.Endpoint.OpenSink(ctx, t.publication)
	if err != nil {
		return err
	}
	t.sink = sink
	t.log.Info("target connected")
	return nil
}

func (t *target) disconnect() {
	if t.sink != nil {
		_ = closeSoon(t.sink) // every outcome is in by now
		t.sink = nil
	}
}

// send tries the batch once. It returns why some of it has to wait, if so.
func (t *target) send(run drainable, batch []Outbound) (setback error) {
	if err := t.connect(run.alive); err != nil {
		for i := range batch {
			batch[i].Outcome.Status = Retry
		}
		return err
	}
	if setback = t.sink.Send(run.alive, batch); setback != nil {
		t.disconnect()
	}
	for i := range batch {
		switch o := batch[i].Outcome; {
		case o.Status == Accepted:
			t.pause.Reset()
		case setback != nil:
		case o.Status == Rejected:
			return nil // what follows may not have been tried
		case o.Cause != nil:
			setback = o.Cause
		default:
			setback = errors.New("the target did not take the message")
		}
	}
	return setback
}

// recover waits after a setback, and reports whether to try again.
func (t *target) recover(ctx context.Context, setback error) bool {
	const quiet = 10 * time.Second
	if time.Since(t.lastWarned) > quiet {
		t.lastWarned = time.Now()
		t.log.Warn("target is down or full; messages wait", "error", setback)
	}
	return t.pause.wait(ctx)
}
