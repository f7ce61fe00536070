package hub

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/crossmq/crossmq/message"
)

// Publish blocks while a publisher has this much whose results it has not collected. A protocol that gives credit
// should give less, so that its reader is always free to read acknowledgements.
const (
	MaxPending      = 65536
	MaxPendingBytes = 32 << 20
)

// Status is what became of a published message.
type Status uint8

// The statuses.
const (
	// Unknown: the listener stopped or the connection ended, and a route may or may not have delivered the message.
	// The publisher's later messages are held back, so that a resend keeps the order: end the connection without
	// acknowledging them.
	Unknown Status = iota
	// Accepted: every matching route has settled the message.
	Accepted
	// Refused: a route can never deliver the message, or a temporary queue is full.
	Refused
	// NoRoute: no route's from matches the address.
	NoRoute
	// NotAuthorized: the client may not publish to the address, or to the reply address.
	NotAuthorized
)

// Result is the outcome of N messages in a row.
type Result struct {
	N      int
	Status Status
	// Fault says why, unless the Status is Accepted or Unknown. Its text is fit for the client.
	Fault *message.Fault
}

// Route is what would become of a message for some address.
type Route struct {
	// Status is Accepted if the message would be passed on, or else NoRoute or NotAuthorized, with a Fault.
	Status Status
	Fault  *message.Fault
	// ExactlyOnce says that every route drops a message whose Position it has delivered before.
	ExactlyOnce bool
	// Window is the fewest messages that one of the routes takes at a time.
	Window int
}

// destination is a Route as a publisher remembers it.
type destination struct {
	Route
	address, name string // as the client and as routes spell it
	plan          *plan
	inlets        []*inlet
	temporary     bool
}

// Route looks an address up, for a client that has logged in.
func (c *Conn) Route(address string) Route {
	var to destination
	c.resolve(&to, address, c.identity != nil)
	return to.Route
}

func (c *Conn) resolve(to *destination, address string, known bool) {
	h := c.hub
	at := h.place(address)
	*to = destination{Route: Route{Status: Accepted, Window: MaxPending}, address: address, name: at.name, plan: h.plan.Load(), inlets: to.inlets[:0]}
	if to.temporary = h.hasTemporary(at); to.temporary {
		return
	}
	if !known || !c.identity.MayPublish(at.name) {
		to.Route = Route{Status: NotAuthorized, Fault: message.Faultf(message.ReasonNotAuthorized, "not authorised to publish to %.200q", address)}
		if known && isTemporary(at.name) {
			to.Route = Route{Status: NoRoute, Fault: errTemporaryGone()}
		}
		return
	}
	if at.topic {
		to.name = h.setup.TopicPrefix + at.name
	}
	to.ExactlyOnce = true
	for i := range to.plan.reads {
		if r := &to.plan.reads[i]; h.covers(r.inlet, place{to.name, at.topic}) {
			to.inlets = append(to.inlets, r.inlet)
			to.ExactlyOnce, to.Window = to.ExactlyOnce && r.ExactlyOnce, min(to.Window, r.Window)
		}
	}
	if len(to.inlets) == 0 {
		to.Route = Route{Status: NoRoute, Fault: errNoRoute(address)}
	}
}

// Publisher is one ordered stream of a client's messages. A connection may have several (one for each link or
// conversation), and need not close them. What was published is delivered even if the connection ends.
type Publisher struct {
	conn      *Conn
	wake      func()
	unbounded bool // it never waits for room

	publishing sync.Mutex // guards the next three
	to         destination
	mark       string // the last that markOrigin made
	cut        []*run

	// intake.mu guards the rest.
	runs           fifo[*run]
	pending, bytes int
	cutOff         bool // a message was not passed on, so no later one may be
	broken         bool // a route has given one up, so neither may those that wait for it
}

// run is some messages in a row that share their routes.
type run struct {
	publisher *Publisher
	seq       uint64 // its place among all publishers' runs
	n, bytes  int
	parts     []part // one for each route's source; none if the hub has answered
	one       [1]part
	rerouted  []*part          // those that a new plan has added
	answer    Result           // the hub's
	faults    []*message.Fault // by message, once any is refused
	reported  int
}

func (r *run) allParts(yield func(*part) bool) {
	for i := range r.parts {
		if !yield(&r.parts[i]) {
			return
		}
	}
	for _, p := range r.rerouted {
		if !yield(p) {
			return
		}
	}
}

func (r *run) refuse(i int, cause *message.Fault) {
	if r.faults == nil {
		r.faults = make([]*message.Fault, r.n)
	}
	r.faults[i] = cause
}

// NewPublisher returns a publisher for an admitted client. It calls wake when Results may have more.
func (c *Conn) NewPublisher(wake func()) *Publisher { return &Publisher{conn: c, wake: wake} }

// Adopt moves a publisher from the same client's earlier connection to this one, with the results that are still to
// come. Nothing else may use the publisher meanwhile.
func (c *Conn) Adopt(p *Publisher, wake func()) {
	c.hub.in.mu.Lock()
	defer c.hub.in.mu.Unlock()
	p.conn, p.wake, p.to, p.mark = c, wake, destination{}, ""
}

// Publish passes messages on, in order, each to every route whose from matches its Address. It owns the batch from
// then on: use a new slice, or the rest of a larger one, each time. Every message gets a result, acknowledged or not.
//
// Unless the client is Trusted, each message is left with Identity().Name as its only user id (none if that is empty)
// and without reserved properties. One that is so already stays untouched, with its Original: a protocol that writes
// that name into the bytes itself, and decodes it as JMSXUserID, keeps them. Position passes as it is, so a protocol
// that sets it must make Identity().Login part of the stream's name.
//
// Publish blocks while the publisher is past MaxPending, or a route that it needs is far behind. If the connection
// ends meanwhile it returns the cause, and the messages left over are Unknown.
func (p *Publisher) Publish(batch []message.Message) error {
	_, err := p.publish(batch, false)
	return err
}

// Attempt is Publish for a publisher that the client's next connection may Adopt. If the connection ends it forgets the
// messages left over, which get no result, and returns their number. The client can then send them again.
func (p *Publisher) Attempt(batch []message.Message) (left int, err error) {
	return p.publish(batch, true)
}

func (p *Publisher) publish(batch []message.Message, forget bool) (left int, err error) {
	p.publishing.Lock()
	defer p.publishing.Unlock()
	p.divide(batch)
	defer clear(p.cut)

	in := &p.conn.hub.in
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, r := range p.cut {
		if err == nil && p.blocked(r) {
			err = p.waitForRoom(r)
		}
		if err != nil && forget {
			left += r.n
			continue
		}
		p.cutOff = p.cutOff || p.broken || err != nil || in.stopped
		p.runs.push(r)
		p.pending, p.bytes = p.pending+r.n, p.bytes+r.bytes
		in.runs++
		r.seq = in.runs
		stranded := false
		for i := range r.parts {
			switch part := &r.parts[i]; {
			case p.cutOff:
				part.lost = true
			case part.inlet.gone != 0:
				stranded = true
			default:
				part.inlet.add(part)
			}
		}
		if stranded {
			p.conn.hub.reroute(r)
		}
		if p.cutOff || r.parts == nil {
			p.wake()
		}
	}
	return left, err
}

// divide prepares the messages, and cuts them into runs.
func (p *Publisher) divide(batch []message.Message) {
	p.cut = p.cut[:0]
	stamper := p.conn.hub.stampers.Get().(*stamper)
	defer p.conn.hub.stampers.Put(stamper)
	resolved := false
	if p.to.plan != p.conn.hub.plan.Load() {
		p.to = destination{}
	}
	var r *run
	start := 0
	finish := func(end int) {
		for i := 0; r != nil && i < len(r.parts); i++ {
			if r.parts[i].messages = batch[start:end:end]; i > 0 {
				r.parts[i].messages = slices.Clone(batch[start:end]) // each source's caller owns what it receives
			}
		}
		start = end
	}
	for i := range batch {
		m := &batch[i]
		moved := m.Address != p.to.address || p.to.Status != Accepted && i == 0 || p.to.Status == Unknown || p.to.temporary
		if moved {
			p.conn.resolve(&p.to, m.Address, p.conn.admitted)
			resolved = true
		}
		answer := p.prepare(m, stamper)
		if r == nil || answer != r.answer || moved && answer.Status == Unknown && !r.goesTo(p.to.inlets) {
			finish(i)
			r = p.newRun(answer)
		}
		r.n++
		if r.parts != nil {
			r.bytes += m.Size()
		}
	}
	finish(len(batch))
	if resolved { // an idle publisher must not pin the buffer that it last read into
		p.to.address, p.to.name = strings.Clone(p.to.address), strings.Clone(p.to.name)
	}
}

// prepare makes m fit to pass on. It returns the hub's answer, or the zero Result if that is up to the routes.
func (p *Publisher) prepare(m *message.Message, stamper *stamper) Result {
	c := p.conn
	if p.to.Status != Accepted {
		return Result{Status: p.to.Status, Fault: p.to.Fault}
	}
	if fault := c.vet(m, stamper, !p.to.temporary); fault != nil {
		return Result{Status: NotAuthorized, Fault: fault}
	}
	m.Address, m.Terms = p.to.name, ""
	p.markOrigin(m)
	if !p.to.temporary {
		return Result{}
	}
	if fault := c.hub.putTemporary(m); fault != nil {
		return Result{Status: Refused, Fault: fault}
	}
	return Result{Status: Accepted}
}

func (p *Publisher) newRun(answer Result) *run {
	r := &run{publisher: p, answer: answer}
	if answer.Status == Unknown {
		r.parts = r.one[:0]
		for _, in := range p.to.inlets {
			r.parts = append(r.parts, part{run: r, inlet: in})
		}
	}
	p.cut = append(p.cut, r)
	return r
}

func (r *run) goesTo(inlets []*inlet) bool {
	return slices.EqualFunc(r.parts, inlets, func(p part, in *inlet) bool { return p.inlet == in })
}

func (p *Publisher) blocked(r *run) bool {
	in := &p.conn.hub.in
	if in.stopped || p.cutOff || p.broken || p.unbounded {
		return false
	}
	return in.finished || p.pending >= MaxPending || p.bytes >= MaxPendingBytes || len(in.heldBack) > 0 && in.heldBack[p.conn.clientID] > 0 ||
		slices.ContainsFunc(r.parts, func(p part) bool { return p.inlet.backlog >= maxBacklog })
}

func (p *Publisher) waitForRoom(r *run) error {
	in, ctx := &p.conn.hub.in, p.conn.ctx
	defer context.AfterFunc(ctx, func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.room.Broadcast()
	})()
	if limit := p.conn.hub.protocol.StallLimit; limit > 0 {
		defer p.conn.watchStall(limit)()
	}
	for p.blocked(r) {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		in.room.Wait()
	}
	return nil
}

// Results appends to dst the outcomes that have come since the last call, in the order of publishing and without a
// gap. It does not block.
func (p *Publisher) Results(dst []Result) []Result {
	in := &p.conn.hub.in
	in.mu.Lock()
	defer in.mu.Unlock()
	if p.pending >= MaxPending || p.bytes >= MaxPendingBytes {
		in.room.Broadcast()
	}
	first := len(dst)
	report := func(r *run, result Result) {
		r.reported, p.pending = r.reported+result.N, p.pending-result.N
		if last := len(dst) - 1; last >= first && dst[last].Status == result.Status && dst[last].Fault == result.Fault {
			dst[last].N += result.N
		} else if result.N > 0 {
			dst = append(dst, result)
		}
	}
	for p.runs.len() > 0 {
		r := p.runs.items()[0]
		settled, lost := r.progress()
		switch {
		case r.parts == nil:
			report(r, Result{r.n, r.answer.Status, r.answer.Fault})
		case r.faults == nil:
			report(r, Result{N: settled - r.reported, Status: Accepted})
		default:
			for _, fault := range r.faults[r.reported:settled] {
				if fault == nil {
					report(r, Result{N: 1, Status: Accepted})
				} else {
					report(r, Result{1, Refused, fault})
				}
			}
		}
		if lost {
			report(r, Result{N: r.n - r.reported})
		}
		if r.reported < r.n {
			break
		}
		p.bytes -= r.bytes
		p.runs.drop(1)
	}
	return dst
}

// progress returns how many messages every route has settled, and whether that is as far as the run will get.
func (r *run) progress() (settled int, lost bool) {
	settled = r.n
	for p := range r.allParts {
		if !p.done() && (p.settled < settled || p.settled == settled && p.lost) {
			settled, lost = p.settled, p.lost
		}
	}
	return settled, lost
}
