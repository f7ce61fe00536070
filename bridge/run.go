package bridge

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/crossmq/crossmq/internal/chans"
	"github.com/crossmq/crossmq/internal/clock"
)

// job is a goroutine that a runner owns.
type job struct {
	stop func()
	done chan struct{}
	err  error // set before done is closed
}

// startJob calls ended if work returns before it is stopped.
func startJob(ctx context.Context, work func(context.Context) error, ended func()) *job {
	ctx, stop := context.WithCancel(ctx)
	j := &job{stop: stop, done: make(chan struct{})}
	go func() {
		j.err = work(ctx)
		unasked := ctx.Err() == nil
		if close(j.done); unasked {
			ended()
		}
	}()
	return j
}

func (j *job) ended() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

// stopJobs stops the chosen jobs together, waits for them and forgets them.
func stopJobs[K comparable](jobs map[K]*job, chosen func(K) bool) (err error) {
	for key, j := range jobs {
		if chosen(key) {
			j.stop()
		}
	}
	for key, j := range jobs {
		if chosen(key) {
			<-j.done
			err = errors.Join(err, j.err)
			delete(jobs, key)
		}
	}
	return err
}

// runner owns the goroutines of a running bridge. It serves the goroutine of Run.
type runner struct {
	*Bridge
	consumers   map[*consumer]*job
	servers     map[*Peer]*job
	sourceEnded chan struct{}
	// life ends the outside sources once the listeners have finished, even while a reload keeps Run waiting for a drain.
	life context.Context
	quit func()
}

// Run moves messages until ctx ends, then drains. It returns sooner only if a listener fails, or if every source
// has ended or used up its attempts to reconnect; the error names the latter. A bridge runs once.
func (b *Bridge) Run(ctx context.Context) error {
	defer close(b.ended)
	ctx, quit := context.WithCancel(ctx)
	defer quit()
	life, endLife := context.WithCancel(context.WithoutCancel(ctx))
	defer endLife()
	r := &runner{Bridge: b, consumers: map[*consumer]*job{}, servers: map[*Peer]*job{}, sourceEnded: make(chan struct{}, 1), life: life, quit: quit}
	stopServers := func() error { return stopJobs(r.servers, func(*Peer) bool { return true }) }
	if err := r.listen(b.plan.Load()); err != nil {
		return errors.Join(err, stopServers())
	}
	r.start()
	finishing := context.AfterFunc(ctx, func() {
		r.finish(life)
		endLife()
	})
	for running := true; running; {
		select {
		case reload := <-b.reloads:
			reload(r)
		case <-r.sourceEnded:
			running = r.reading()
		case <-ctx.Done():
			running = false
		}
	}

	if !finishing() {
		<-life.Done()
	}
	// The routes' own queues are read until the sources have drained into them.
	err := stopJobs(r.consumers, func(c *consumer) bool { return !c.internal() })
	r.waitForStored(ctx)
	err = errors.Join(err, stopJobs(r.consumers, func(*consumer) bool { return true }))
	for _, route := range b.Routes() {
		b.plan.Load().logCounts(route.Name)
	}
	return errors.Join(err, stopServers())
}

// logCounts is for a route that has stopped for good.
func (p *blueprint) logCounts(route string) {
	s := p.monitors[route].stats()
	p.log.Info("route stopped", "route", route, "delivered", s.Delivered, "dead_letters", s.DeadLetters, "refused", s.Refused,
		"expired", s.Expired, "discarded", s.Discarded, "unselected", s.Unselected, "dropped", s.Dropped,
		"filtered", s.Filtered, "echoes", s.Echoes, "repeats", s.Repeats, "overtaking", s.Overtaking,
		"substituted", s.Substituted)
}

// finish gives the listeners' last messages a moment to pass, and no more, since a target may be down.
func (r *runner) finish(ctx context.Context) {
	plan := r.plan.Load()
	ctx, cancel := context.WithTimeout(ctx, min(plan.DrainTimeout, 2*time.Second))
	defer cancel()
	var all sync.WaitGroup
	for _, peer := range plan.peers {
		if server, ok := peer.Endpoint.(Finisher); ok {
			all.Go(func() { server.Finish(ctx) })
		}
	}
	all.Wait()
}

// listen starts the plan's listeners that do not run yet. It tells the others of the plan last, since they then
// refuse what waits for a route that is gone.
func (r *runner) listen(plan *blueprint) error {
	var kept []*Peer
	for _, name := range slices.Sorted(maps.Keys(plan.peers)) {
		peer := plan.peers[name]
		if r.servers[peer] != nil {
			kept = append(kept, peer)
		} else if server, ok := peer.Endpoint.(Server); ok {
			if err := server.Listen(plan.planFor(peer)); err != nil {
				return peer.named(err)
			}
			r.servers[peer] = startJob(context.Background(), func(ctx context.Context) error { return peer.named(server.Serve(ctx)) }, r.quit)
		}
	}
	for _, peer := range kept {
		if server, ok := peer.Endpoint.(Replanner); ok {
			if err := server.Replan(plan.planFor(peer)); err != nil {
				return peer.named(err)
			}
		}
	}
	return nil
}

func (p *Peer) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", p.Name, err)
}

// start runs the consumers that do not run yet.
func (r *runner) start() {
	consumers := r.plan.Load().consumers
	for _, c := range consumers {
		if r.consumers[c] == nil {
			c.tracer = r.Tracer // before any runs, since a leader reads for several
		}
	}
	for _, c := range consumers {
		if r.consumers[c] == nil {
			life := r.life
			if c.internal() {
				life = context.Background()
			}
			r.consumers[c] = startJob(life, c.run, func() { chans.Signal(r.sourceEnded) })
		}
	}
}

// reading reports whether any source goes on, or is waiting for a reload to be completed.
func (r *runner) reading() bool {
	return slices.ContainsFunc(r.plan.Load().consumers, func(c *consumer) bool {
		return !c.internal() && (r.consumers[c] == nil || !r.consumers[c].ended())
	})
}

// waitForStored lets the routes' own queues empty when the sources have ended by themselves.
func (r *runner) waitForStored(ctx context.Context) {
	const poll, idlePolls = 50 * time.Millisecond, 10
	plan := r.plan.Load()
	for idle := 0; plan.disk != nil && idle < idlePolls && clock.Sleep(ctx, poll); idle++ {
		if slices.ContainsFunc(plan.consumers, (*consumer).busy) {
			idle = 0
		}
	}
}
