package hub

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/internal/clock"
	"github.com/crossmq/crossmq/message"
)

// Will is what to publish for a client whose connection fails. Protocol.ReadWill makes the message, when it is due.
type Will struct {
	Address string
	Content []byte
	Retain  bool
	QoS     QoS
	// Delay is how long the client has to come back.
	Delay time.Duration
}

// testament is a will from its client's arrival until the routes have settled it. Its exported fields are kept on disk.
type testament struct {
	Will
	Login  string
	Listed bool      // Login was among the listener's users
	Due    time.Time `json:",omitzero"` // set when the delay begins

	client    string
	identity  *access.Identity
	timer     *time.Timer
	publisher *Publisher // while it is with the routes
}

// registry holds each client's latest will.
type registry struct {
	// mu is taken before the hub's other locks. A will is queued under it, and so ahead of a client that comes back.
	mu       sync.Mutex
	byClient map[string]*testament
	underway int
	stopped  bool
	finished bool // Finish has seen to every will
	working  sync.WaitGroup
}

// SetWill gives the admitted client, which has taken its id over, a will or none. It owns w.Content. A will that an
// earlier connection left waiting is dropped if its session was resumed, and is otherwise published now. It does not block.
func (c *Conn) SetWill(w *Will, resumed bool) {
	h := c.hub
	h.wills.mu.Lock()
	defer h.wills.mu.Unlock()
	if old := h.wills.byClient[c.clientID]; old != nil {
		if old.publisher == nil && !resumed {
			h.execute(old)
		}
		h.forget(old) // after a restart it would follow the client's newer messages
	}
	if w != nil {
		t := &testament{Will: *w, Login: c.identity.Login, client: c.clientID, identity: c.identity}
		_, t.Listed = h.setup.Users[t.Login]
		h.wills.byClient[t.client] = t
		h.saveWill(t)
	}
}

// AwaitWill waits until the will would outlive the process, which takes no sync. It does not wait for a disk that
// refuses writes: the will is written when that recovers.
func (c *Conn) AwaitWill() { _ = c.hub.journal.await(c.ctx, change{hasty: true}) }

// DropWill discards the will that SetWill was given, if any.
func (c *Conn) DropWill() {
	h := c.hub
	h.wills.mu.Lock()
	defer h.wills.mu.Unlock()
	if t := h.wills.byClient[c.clientID]; t != nil {
		h.forget(t)
	}
}

// ReleaseWill publishes the will that SetWill was given, after this delay. A listener that is stopping leaves it to the
// next. It does not block, and must be called before Protocol.Serve returns.
func (c *Conn) ReleaseWill(delay time.Duration) {
	h := c.hub
	h.wills.mu.Lock()
	defer h.wills.mu.Unlock()
	t := h.wills.byClient[c.clientID]
	if t == nil {
		return // Finish has published it
	}
	if t.Delay != delay {
		t.Delay = delay
		h.saveWill(t)
	}
	h.schedule(t)
}

func (h *Hub) schedule(t *testament) {
	if h.wills.stopped {
		return
	}
	if t.Delay > 0 && t.Due.IsZero() {
		t.Due = time.Now().Add(t.Delay)
		h.saveWill(t)
	}
	wait := min(time.Until(t.Due), t.Delay) // the clock may have been set back
	if wait <= 0 {
		h.execute(t)
		return
	}
	t.timer = time.AfterFunc(wait, func() {
		h.wills.mu.Lock()
		defer h.wills.mu.Unlock()
		if h.wills.byClient[t.client] == t {
			h.execute(t)
		}
	})
}

// execute queues a will for the routes. It waits for no room, and max_connections of them need none.
func (h *Hub) execute(t *testament) {
	if h.wills.stopped || t.publisher != nil {
		return
	}
	ctx, end := context.WithCancel(context.Background())
	end()
	absent := &Conn{hub: h, ctx: ctx, identity: t.identity, admitted: true, origin: t.client}
	p := absent.NewPublisher(func() { h.wills.working.Go(func() { h.review(t) }) })
	p.unbounded = h.wills.finished || h.wills.underway < h.setup.MaxConnections
	if _, err := p.Attempt([]message.Message{h.protocol.ReadWill(t.Will)}); err != nil {
		h.log.Warn("a will is lost, since its route is blocked", "client_id", t.client, "topic", t.Address)
		h.forget(t)
		return
	}
	t.publisher = p
	h.wills.underway++
}

// review acts on a will's outcome, if that has come.
func (h *Hub) review(t *testament) {
	h.wills.mu.Lock()
	defer h.wills.mu.Unlock()
	if t.publisher == nil {
		return
	}
	for _, result := range t.publisher.Results(nil) {
		t.publisher = nil
		h.wills.underway--
		if result.Fault != nil {
			h.log.Warn("a will is refused", "client_id", t.client, "topic", t.Address, "cause", result.Fault.Text)
		}
		if result.Status != Unknown {
			h.forget(t)
		} else if h.wills.byClient[t.client] == t {
			h.execute(t)
		}
	}
}

func (h *Hub) saveWill(t *testament) {
	if h.journal != nil {
		record, _ := json.Marshal(t) // its types always can be
		h.mu.Lock()
		defer h.mu.Unlock()
		h.journal.write(willPrefix+t.client, record, nil)
	}
}

// forget ends a will, unless a newer one has its place. The client's messages wait until it is off the disk.
func (h *Hub) forget(t *testament) {
	if h.wills.byClient[t.client] != t {
		return
	}
	delete(h.wills.byClient, t.client)
	if t.timer != nil {
		t.timer.Stop()
	}
	if h.journal != nil {
		h.in.holdBack(t.client, 1)
		h.mu.Lock()
		defer h.mu.Unlock()
		h.journal.write(willPrefix+t.client, nil, func() { h.in.holdBack(t.client, -1) })
	}
}

func (in *intake) holdBack(client string, change int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if count(in.heldBack, client, change); change < 0 {
		in.room.Broadcast()
	}
}

// resumeWills takes up the wills of an earlier run or listener, under today's rules, before any client is accepted.
func (h *Hub) resumeWills() {
	h.wills.mu.Lock()
	defer h.wills.mu.Unlock()
	for _, t := range h.wills.byClient {
		var err error
		t.identity, err = h.gate.Recall(t.Login)
		if _, listed := h.setup.Users[t.Login]; err != nil || t.Listed && !listed || h.protocol.ReadWill == nil {
			h.log.Warn("a will is dropped, since its client could no longer connect", "client_id", t.client, "topic", t.Address)
			h.forget(t)
		} else {
			h.schedule(t)
		}
	}
}

// Finish implements bridge.Finisher. Without a disk every session ends with the bridge, so every will is due.
// Clients' later messages wait, and get no answer.
func (h *Hub) Finish(ctx context.Context) {
	r := &h.wills
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.finished = !h.hasDisk() && len(r.byClient)+r.underway > 0; !r.finished {
		return
	}
	h.in.mu.Lock()
	h.in.finished = true
	h.in.mu.Unlock()
	for _, t := range r.byClient {
		h.execute(t)
	}
	for r.underway > 0 && ctx.Err() == nil {
		r.mu.Unlock()
		clock.Sleep(ctx, 10*time.Millisecond)
		r.mu.Lock()
	}
	if r.underway > 0 {
		h.log.Warn("wills may be lost, since their routes have not settled them", "wills", r.underway)
	}
}

func (h *Hub) hasDisk() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.journal != nil
}

// stop leaves the wills that are not settled to the next run or listener, since the routes have stopped.
func (r *registry) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopped = true
	for _, t := range r.byClient {
		if t.timer != nil {
			t.timer.Stop()
		}
	}
}
