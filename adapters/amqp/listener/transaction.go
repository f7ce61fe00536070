package listener

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// maxTransactions lets each session declare its next transaction while its last one commits.
const maxTransactions = 2 * maxSessions

var errGivenBack = errors.New("a link has ended, and given back messages that the transaction acknowledges")

// transaction is a local transaction (4.4). Its work stays here until the commit.
type transaction struct {
	job
	id          string
	coordinator *receiver
	messages    []message.Message
	n, size     int // of the messages
	retired     map[deliveryKey]retirement
	unfinished  int   // deliveries that have come in part
	doom        error // why it can only roll back

	// A commit sets these.
	publisher          *hub.Publisher
	discharge          received
	answered, accepted int
	doubtful           bool // a route refused a message, which another route or target may have delivered
}

type deliveryKey struct {
	session *session
	id      int64
}

// retirement is an outcome that waits for a commit.
type retirement struct {
	sent
	outcome
	settled bool // by the client, so that the session has forgotten it
}

// spoiled is why a transaction did not take a message.
type spoiled struct {
	error
	id message.Value
}

func (s *spoiled) Unwrap() error { return s.error }

func (t *transaction) idValue() message.Value { return message.BytesValue([]byte(t.id)) }

func (c *connection) transaction(id string) (*transaction, error) {
	if t := c.transactions[id]; t != nil && t.publisher == nil {
		return t, nil
	}
	return nil, failf(unknownTransaction, "there is no open transaction %.40q", id)
}

// control handles a message for the coordinator.
func (r *receiver) control(body message.Value) error {
	const globalID, txnID, fail = 0, 0, 1
	c := r.conn
	switch kind := wire.DescriptorOf(body); {
	case kind == wire.Discharge:
		t, err := c.transaction(wire.Field(body, txnID).Str())
		if err != nil {
			return err
		}
		if t.coordinator = r; !wire.Field(body, fail).Bool() {
			return t.commit(r.current)
		}
		t.rollBack()
		r.tell(r.current, wire.Accepted.List())
	case kind != wire.Declare:
		return failf(decodeError, "a coordinator takes declare and discharge")
	case r.current.settled: // 4.2
		return failf(illegalState, "a declare that is sent settled cannot be answered")
	case wire.Field(body, globalID).Type() > message.Null:
		return failf(notImplemented, "distributed transactions are not supported")
	case len(c.transactions) >= maxTransactions:
		return failf(rolledBack, "a connection has at most %d transactions", maxTransactions) // 4.2 allows only a transaction-error
	default:
		c.lastDeclared++
		t := &transaction{id: strconv.FormatUint(c.lastDeclared, 10), coordinator: r, retired: map[deliveryKey]retirement{}}
		t.job, c.transactions[t.id] = job{conn: c, work: t.collect}, t
		r.tell(r.current, wire.Declared.List(t.idValue()))
	}
	return nil
}

// join makes the delivery that is under way part of a transaction.
func (r *receiver) join(id string) {
	if r.txn != nil || r.coordinates {
		return
	}
	t, err := r.conn.transaction(id)
	if err != nil {
		r.refusal = cmp.Or(r.refusal, err)
		return
	}
	r.txn = t
	t.unfinished++
}

// drop takes note of a transfer on a link that we have ended.
func (c *connection) drop(f *wire.Frame) {
	if t := c.transactionOf(f.Fields[wire.TransferState]); t != nil {
		t.doom = cmp.Or(t.doom, errors.New("a message of the transaction came on a link that had ended"))
	}
}

// dropOutcome takes note of a disposition in a session that we have ended.
func (c *connection) dropOutcome(f *wire.Frame) {
	if t := c.transactionOf(f.Fields[wire.DispositionState]); t != nil {
		t.doom = cmp.Or(t.doom, errGivenBack)
	}
}

// transactionOf returns the open transaction that a delivery state names, or nil.
func (c *connection) transactionOf(state message.Value) (t *transaction) {
	if wire.DescriptorOf(state) == wire.TransactionalState {
		t, _ = c.transaction(wire.Field(state, 0).Str())
	}
	return t
}

// deliverLater adds a message to its transaction. One that cannot be added dooms it, since clients
// commit without waiting for outcomes.
func (r *receiver) deliverLater(data []byte, now int64) error {
	c := r.conn
	t, err := c.transaction(r.txn.id)
	if err != nil {
		return err
	}
	var m message.Message
	err = r.decode(&m, data, now, true)
	size := max(len(data), m.Size()) // an array of a few bytes may stand for thousands of values
	if err == nil {
		err = c.mayHold(&m, size)
	}
	if err != nil {
		t.doom = cmp.Or(t.doom, err)
		return &spoiled{err, t.idValue()}
	}
	t.messages, t.n, t.size = append(t.messages, m), t.n+1, t.size+size
	c.held, c.heldSize = c.held+1, c.heldSize+size
	r.tell(r.current, wire.TransactionalState.List(t.idValue(), wire.Accepted.List()))
	return nil
}

// mayHold finds, before anything is published, all that can be known to stand in a message's way.
func (c *connection) mayHold(m *message.Message, size int) error {
	switch fault := c.client.CheckReplies(m); {
	case c.held >= c.MaxTransactionMessages:
		return failf(resourceLimit, "max_transaction_messages is %d", c.MaxTransactionMessages)
	case c.held > 0 && c.heldSize+size > c.MaxTransactionBytes:
		return failf(resourceLimit, "max_transaction_bytes is %d", c.MaxTransactionBytes)
	case fault != nil:
		return fault
	default:
		return c.routed(m.Address)
	}
}

// retireLater adds the client's outcome for some deliveries to a transaction.
func (s *session) retireLater(first, last uint32, state message.Value, settled bool) error {
	t, err := s.conn.transaction(wire.Field(state, 0).Str())
	if err != nil {
		return err
	}
	o, deliveries := outcomeOf(wire.Field(state, 1)), s.within(first, last)
	missing := int64(last-first) + 1
	for i := range deliveries {
		d := &deliveries[i]
		if d.sender == nil {
			continue
		}
		if missing--; o.final || settled {
			key := deliveryKey{s, d.id}
			if d.txn != nil {
				delete(d.txn.retired, key)
			}
			d.txn, t.retired[key] = t, retirement{*d, o, settled}
			if settled {
				d.sender, s.live = nil, s.live-1
			}
		}
	}
	if missing > 0 && s.unwrap(first) <= s.givenBack {
		t.doom = cmp.Or(t.doom, errGivenBack)
	}
	s.forgetSettled()
	return nil
}

// settleLater reports whether a transaction has an outcome for a delivery that the client now settles without one.
func (s *session) settleLater(d *sent) bool {
	if d.txn == nil {
		return false
	}
	key := deliveryKey{s, d.id}
	r, ok := d.txn.retired[key]
	if ok {
		r.settled = true
		d.txn.retired[key] = r
	}
	return ok
}

// holdsAll reports whether every message that the transaction acknowledges is still the client's.
func (t *transaction) holdsAll() bool {
	for _, r := range t.retired {
		if !r.sender.holds() {
			return false
		}
	}
	return true
}

// retirements returns them in the order of delivery.
func (t *transaction) retirements() []retirement {
	return slices.SortedFunc(maps.Values(t.retired), func(a, b retirement) int { return cmp.Compare(a.id, b.id) })
}

// commit publishes the messages. The rest follows once the routes have them.
func (t *transaction) commit(discharge received) error {
	if t.unfinished > 0 { // 4.4.1. The link takes its open transactions with it.
		t.coordinator.detach(failf(rolledBack, "a message of the transaction has not come whole"))
		return nil
	}
	if !t.holdsAll() {
		t.doom = cmp.Or(t.doom, errGivenBack)
	}
	for i := 0; i < len(t.messages) && t.doom == nil; i++ { // a temporary queue or a route may have gone meanwhile
		m := &t.messages[i]
		if fault := t.conn.client.CheckReplies(m); fault != nil {
			t.doom = fault
		} else if i == 0 || m.Address != t.messages[i-1].Address {
			t.doom = t.conn.routed(m.Address)
		}
	}
	if t.doom != nil {
		t.rollBack()
		return failf(rolledBack, "%v", t.doom)
	}
	t.publisher, t.discharge = t.conn.client.NewPublisher(t.wake), discharge
	for i := range t.messages {
		t.conn.enqueue(t.publisher, &t.messages[i])
	}
	if t.messages = nil; t.n == 0 {
		t.finish()
	}
	return nil
}

// collect counts the routes' answers to a commit.
func (t *transaction) collect() {
	c := t.conn
	c.results = t.publisher.Results(c.results[:0])
	for _, result := range c.results {
		switch t.answered += result.N; result.Status {
		case hub.Unknown:
			c.client.End(errUnknown)
			t.answered = t.n + 1 // it stays in doubt
		case hub.Accepted:
			t.accepted += result.N
		default:
			t.doom = result.Fault
			t.doubtful = t.doubtful || result.Status == hub.Refused && result.Fault.Reason != queueFull
		}
	}
	if len(c.results) > 0 && t.answered == t.n {
		t.finish()
	}
}

func (t *transaction) finish() {
	switch {
	case t.accepted == t.n && !t.holdsAll():
		t.conn.client.End(failf(internalError, "a commit is in doubt: its messages are delivered, but %v", errGivenBack))
	case t.accepted == t.n:
		t.retire()
		if t.forget(); t.coordinator.attached() {
			t.coordinator.tell(t.discharge, wire.Accepted.List())
		}
	case t.accepted == 0 && !t.doubtful:
		if t.rollBack(); t.coordinator.attached() {
			t.coordinator.refuse(t.discharge, failf(rolledBack, "%v", t.doom))
		}
	default: // any answer would be read as all or nothing
		t.conn.client.End(failf(internalError, "a commit is in doubt: the routes refused %d of its %d messages: %v", t.n-t.accepted, t.n, t.doom))
	}
}

func (t *transaction) retire() {
	durable := false
	for _, r := range t.retirements() {
		durable = durable || r.sender.durable != ""
		switch s, id := r.sender.session, uint32(r.id); {
		case r.settled:
			r.apply(r.sent)
		case r.sender.holds():
			s.retire(s.within(id, id), r.outcome)
			s.settle(id, id, r.state())
		}
	}
	if t.conn.verdicts.flush(); durable {
		_ = t.conn.client.Sync() // the commit stands either way, and a disk that refuses is tried again
	}
}

func (o outcome) state() message.Value {
	switch {
	case o.fault != nil:
		return wire.Rejected.List()
	case o.verdict == hub.Ack:
		return wire.Accepted.List()
	default:
		return wire.Modified.List(message.BoolValue(o.verdict == hub.Requeue))
	}
}

// rollBack gives what the client settled the default outcome. What it did not settle is still its own (4.4.4.2).
func (t *transaction) rollBack() {
	for _, r := range t.retirements() {
		if r.settled {
			t.conn.verdicts.add(r.sender, r.tag, r.sender.unanswered)
		}
	}
	t.conn.verdicts.flush()
	t.forget()
}

func (t *transaction) forget() {
	c := t.conn
	c.held, c.heldSize = c.held-t.n, c.heldSize-t.size
	delete(c.transactions, t.id)
	t.messages, t.retired = nil, nil
}

// abandonTransactions rolls back those that a coordinator's link leaves open.
func (r *receiver) abandonTransactions() {
	for _, t := range r.conn.transactions {
		if t.coordinator == r && t.publisher == nil {
			t.rollBack()
		}
	}
}
