package bridge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

var errEnd = errors.New("the source has no more messages")

// consumer reads one source for all the routes that share it.
type consumer struct {
	from Port
	// origin is where the messages first came from: from itself, unless that is a route's own disk queue.
	origin       Port
	subscription Subscription
	overrun      Overrun
	lanes        []*lane
	intakes      int
	leftovers    leftovers   // set if the broker is to keep what these select
	echoes       *echoMemory // set if the source is headerless and our own messages come back through it
	standby      *standby    // set if another replica may be the one to read the source
	tracer       Tracer
	log          *slog.Logger

	terms termsCache
	// complaint is the failure of the source that was last logged, and complained is when.
	complaint  string
	complained time.Time
	plan       atomic.Pointer[blueprint] // the bridge's present one
	binding    atomic.Pointer[binding]   // nil between connections
	share      atomic.Int64              // see Subscription.Share
	// askedExit is when the receive exits were asked, until they answer.
	askedExit atomic.Pointer[time.Time]
	signal
}

// binding is a consumer's present connection.
type binding struct {
	source Source
	window *window
}

// run reads the source, whenever that falls to this replica, until ctx ends or the source does.
func (c *consumer) run(ctx context.Context) (err error) {
	defer func() { c.show(Stopped, err) }()
	defer c.deliverBacklogs(ctx)()
	if c.standby != nil {
		return c.standby.serve(ctx, c)
	}
	c.show(Starting, nil)
	return c.read(ctx, context.Background())
}

// read binds the source again and again, until ctx ends or the attempts run out.
// When tenure ends, what is in flight is abandoned with no drain.
func (c *consumer) read(ctx, tenure context.Context) error {
	defer func() {
		for _, l := range c.lanes {
			l.disconnect()
		}
	}()
	pause := newPause(c.from.ReconnectInterval)
	for attempts := 0; ; attempts++ {
		began := time.Now()
		bound, err := c.connect(ctx, tenure)
		if ctx.Err() != nil {
			return nil
		}
		if errors.Is(err, errEnd) {
			c.log.Info("source ended")
			return nil
		}
		if bound {
			attempts = 0
		}
		if attempts == c.from.ReconnectAttempts {
			c.log.Error("source stopped: reconnect_attempts is used up", "error", err)
			return fmt.Errorf("%s: %w", c.from, err)
		}
		if bound && time.Since(began) > c.from.ReconnectInterval {
			pause.Reset()
		}
		c.complain(err)
		if !pause.wait(ctx) {
			return nil
		}
	}
}

// complain puts a failure in the status, and in the log unless that has just had the same one.
func (c *consumer) complain(err error) {
	const remindAfter = time.Minute
	c.show(SourceDown, err)
	if err.Error() != c.complaint || time.Since(c.complained) >= remindAfter {
		c.complaint, c.complained = err.Error(), time.Now()
		c.log.Warn("source is down", "error", err)
	}
}

// busy reports whether any message is unsettled.
func (c *consumer) busy() bool {
	b := c.binding.Load()
	return b != nil && b.window.size() > 0
}

// routes returns those that read the source, each once.
func (c *consumer) routes() (routes []*Route) {
	for i, l := range c.lanes {
		if c.leads(i) {
			routes = append(routes, l.route)
		}
	}
	return routes
}

// leads reports whether a lane is the first of its route's, which stand together.
func (c *consumer) leads(lane int) bool {
	return lane == 0 || c.lanes[lane].route != c.lanes[lane-1].route
}

// internal reports whether the source is a route's own disk queue.
func (c *consumer) internal() bool { return !c.from.same(c.origin) }

// connect serves one connection to its end. What is unsettled by then, the source delivers again.
func (c *consumer) connect(ctx, tenure context.Context) (bound bool, err error) {
	opening, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	subscription, wanted := c.subscription, make(chan struct{})
	subscription.Share, subscription.Wanted = &c.share, wanted
	if c.overrun != Wait {
		subscription.Window *= 2 // the source must go on delivering when the window is full
	}
	source, err := c.from.Endpoint.OpenSource(opening, subscription)
	if err != nil {
		return false, err
	}
	// That a disk queue opens again is no news: a damaged one does so each time.
	if !c.internal() && (c.from.traits.Protocol != localProtocol || c.complaint == "") {
		c.complaint = ""
		c.log.Info("source connected")
	}
	defer func() {
		if err := CloseSoon(source); err != nil && ctx.Err() != nil {
			c.log.Warn("the source may deliver its last messages again", "error", err)
		}
	}()

	w := newWindow(len(c.lanes), c.subscription.Window, c.subscription.WindowBytes, c.overrun, source.Settle)
	c.binding.Store(&binding{source, w})
	defer c.binding.Store(nil)
	c.show(Running, nil)
	owned, stopWatching := whileOwned(tenure, source)
	defer stopWatching()
	defer context.AfterFunc(owned, w.close)()
	life, drain := newDrainable(owned)
	refuser, _ := source.(Refuser)
	want := sync.OnceFunc(func() { close(wanted) })
	var lanes sync.WaitGroup
	for i, l := range c.lanes {
		lanes.Go(func() { l.run(session{drainable: life, window: w, reader: i, refuser: refuser, want: want}) })
	}
	defer context.AfterFunc(ctx, w.close)()
	err = c.receive(ctx, source, w)
	if c.from.ended(err) {
		w.waitUntilEmpty()
		err = errEnd
	}
	w.close()
	drain(c.plan.Load().DrainTimeout, lanes.Wait)
	if c.subscription.AtMostOnce {
		for i, l := range c.lanes {
			l.drop(w.untaken(i), "the source closed before they were sent")
		}
	}
	return true, err
}

// whileOwned returns a context that ends with tenure, or when the source's messages have passed to another reader.
func whileOwned(tenure context.Context, source Source) (owned context.Context, stop func()) {
	owned, cancel := context.WithCancel(tenure)
	var watching sync.WaitGroup
	if loser, ok := source.(Loser); ok {
		watching.Go(func() {
			select {
			case <-loser.Lost():
				cancel()
			case <-owned.Done():
			}
		})
	}
	return owned, func() {
		cancel()
		watching.Wait()
	}
}

// receive fills the window until the source fails or ctx ends.
func (c *consumer) receive(ctx context.Context, source Source, w *window) error {
	var batch []held
	for ctx.Err() == nil {
		messages, err := source.Receive(ctx)
		if err != nil {
			return err
		}
		for len(messages) > 0 {
			if batch, err = c.admit(ctx, source, messages, batch[:0]); err != nil {
				return err
			}
			c.count(batch)
			if left := w.add(batch); c.subscription.AtMostOnce {
				for _, l := range c.lanes {
					l.drop(left, "there was no room for them")
				}
			}
			messages = messages[len(batch):]
			clear(batch)
		}
		if c.overrun == Wait && !c.from.traits.DropsBacklog {
			c.keepToShare(w)
		}
	}
	return ctx.Err()
}

// keepToShare waits while the source is further ahead of its lanes than its share. That stays as it is meanwhile.
func (c *consumer) keepToShare(w *window) {
	share := c.plan.Load().crowd.share(c, w.isAhead(leastShare))
	c.share.Store(int64(share))
	w.waitWhileAhead(share)
}
