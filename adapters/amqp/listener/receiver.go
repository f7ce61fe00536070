package listener

import (
	"bytes"
	"errors"
	"slices"

	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

const (
	// linkCredit bounds a link's unanswered messages.
	linkCredit = 8192
	// partialMessages bounds the deliveries that a connection has sent in part, counted in messages of the largest size.
	partialMessages = 4
)

// receiver is a link that the client sends on.
type receiver struct {
	*link
	job
	address     string // "" for the anonymous relay
	coordinates bool   // its messages declare and discharge transactions
	second      bool   // it settles only after the client, unless a transfer says otherwise
	mayReject   bool   // the client has not ruled that outcome out
	publisher   *hub.Publisher

	deliveryCount uint32
	credit        int
	pending       []received // published, in order
	offset, share int64      // see sparse

	// The delivery that is under way.
	begun   bool
	resumed bool // which we ignore, as no link of ours is resumed (2.7.5)
	current received
	txn     *transaction
	refusal error
	data    *wire.Staged // its frames so far, if it has several
}

type received struct {
	id      uint32
	size    int
	settled bool
	second  bool
}

func (r *receiver) flow() {
	r.session.flow(wire.UInt(r.handle), wire.UInt(r.deliveryCount), wire.UInt(uint32(r.credit)))
}

// takeFlow leaves the count alone in the middle of a delivery, which senders may or may not have counted.
func (r *receiver) takeFlow(f *wire.Frame) {
	if n := min(f.Skipped(r.deliveryCount), r.credit); n > 0 && !r.begun {
		r.deliveryCount, r.credit = r.deliveryCount+uint32(n), r.credit-n
		r.grant()
	}
	if f.Fields[wire.FlowEcho].Bool() {
		r.flow()
	}
}

// grant gives credit once half of what there is room for has been used.
func (r *receiver) grant() {
	if free := linkCredit - len(r.pending); free > 2*r.credit && r.attached() {
		r.credit = free
		r.flow()
	}
}

func (r *receiver) takeTransfer(f *wire.Frame, now int64) error {
	if !r.begun {
		if err := r.begin(f); err != nil {
			return err
		}
	} else if id := f.UintOr(wire.TransferID, r.current.id); id != r.current.id { // 2.7.5
		return failf(invalidField, "delivery %d begins in the middle of delivery %d", id, r.current.id)
	}
	if state := f.Fields[wire.TransferState]; wire.DescriptorOf(state) == wire.TransactionalState {
		r.join(wire.Field(state, 0).Str())
	}
	c, data := r.conn, f.Payload
	r.current.settled = r.current.settled || f.Fields[wire.TransferSettled].Bool()
	if r.current.size += len(data); r.current.size > c.maxEncodedSize() && r.refusal == nil {
		r.refusal = c.tooLarge()
	}
	more, aborted := f.Fields[wire.TransferMore].Bool(), f.Fields[wire.TransferAborted].Bool()
	if r.refusal != nil {
		r.dropData()
	} else if more || r.data != nil {
		if err := r.gather(data); err != nil {
			return err
		}
		if !more {
			data = r.data.Join()
		}
	}
	if more && !aborted {
		return nil
	}
	r.dropData()
	r.begun, r.deliveryCount, r.credit = false, r.deliveryCount+1, r.credit-1
	if r.txn != nil {
		r.txn.unfinished--
	}
	if !aborted && !r.resumed {
		if err := r.deliver(data, now); err != nil {
			r.refuse(r.current, err)
		}
	}
	r.grant()
	return nil
}

// maxEncodedSize leaves room for the other sections beside a body of just the limit.
func (s *Server) maxEncodedSize() int { return s.MaxMessageSize + min(s.MaxMessageSize, 64<<10) }

func (s *Server) tooLarge() error {
	return failf(sizeExceeded, "the message has more than %d bytes (max_message_size)", s.MaxMessageSize)
}

func (r *receiver) begin(f *wire.Frame) error {
	switch {
	case !f.Fields[wire.TransferID].Present():
		return failf(invalidField, "the first transfer of a delivery has no delivery-id")
	case r.credit == 0:
		return failf(transferLimit, "handle %d has no credit", r.handle)
	}
	r.begun, r.current, r.txn, r.refusal = true, received{id: f.Uint(wire.TransferID), second: r.second}, nil, nil
	if r.resumed = f.Fields[wire.TransferResume].Bool(); f.Fields[wire.TransferReceiverMode].Present() {
		r.current.second = r.second && f.Uint(wire.TransferReceiverMode) == wire.SettlesSecond
	}
	if format := f.Uint(wire.TransferFormat); format != 0 {
		r.refusal = failf(notImplemented, "message-format %#x is not supported", format)
	}
	return nil
}

// gather copies one frame's part of a message.
func (r *receiver) gather(part []byte) error {
	c := r.conn
	if r.data == nil && c.partialBytes == 0 && len(part) > 0 { // so a connection holds one used buffer at most
		r.data = c.staging.Get()
	}
	if r.data == nil {
		r.data = new(wire.Staged)
	}
	r.data.Add(part)
	c.partialBytes += len(part)
	if c.frames.Release(); c.partialBytes/partialMessages > c.MaxMessageSize {
		return failf(resourceLimit, "unfinished messages take more than %d times max_message_size", partialMessages)
	}
	return nil
}

func (r *receiver) dropData() {
	if r.data == nil {
		return
	}
	r.conn.partialBytes -= r.data.Len()
	r.conn.staging.Put(r.data)
	r.data = nil
}

// deliver passes on a whole message, or says why not.
func (r *receiver) deliver(data []byte, now int64) error {
	if r.txn != nil {
		return r.deliverLater(data, now)
	}
	var m message.Message
	if err := r.decode(&m, data, now, r.sparse(len(data))); err != nil {
		return err
	}
	if r.coordinates {
		return r.control(m.Body.Value)
	}
	r.conn.enqueue(r.publisher, &m)
	if m.Body.Value.Present() { // the hub counts more for each value of a map or list than the wire has
		r.current.size = max(r.current.size, m.Size())
	}
	r.pending = append(r.pending, r.current)
	r.session.pendingBytes += r.current.size
	return nil
}

// sparse reports whether the link's messages have lately been under a quarter of what the connection read.
func (r *receiver) sparse(size int) bool {
	r.share += 4*int64(size) - (r.conn.offset - r.offset)
	r.share, r.offset = min(max(r.share, -wire.ChunkSize), wire.ChunkSize), r.conn.offset
	return r.share < 0
}

// decode reads a message. Apart, it shares no memory with others, so that it pins no more than is counted.
func (r *receiver) decode(m *message.Message, data []byte, now int64, apart bool) error {
	if r.refusal != nil {
		return r.refusal
	}
	if apart {
		data = bytes.Clone(data)
	}
	if r.conn.decoder.Decode(m, data, now); m.Fault != nil {
		return failf(decodeError, "%v", m.Fault)
	}
	if len(m.Body.Data) > r.conn.MaxMessageSize {
		return r.conn.tooLarge()
	}
	if apart {
		m.Headers, m.Properties = slices.Clone(m.Headers), slices.Clone(m.Properties)
	}
	if m.Address = r.address; m.Address != "" || r.coordinates {
		return nil
	}
	m.Address = m.Headers.Get(message.Destination).Str()
	return r.conn.checkAddress(m.Address)
}

// answer tells the client what the routes have done with its messages.
func (r *receiver) answer() {
	if !r.attached() {
		return
	}
	c := r.conn
	c.results = r.publisher.Results(c.results[:0])
	for _, result := range c.results {
		if result.Status == hub.Unknown {
			c.client.End(errUnknown)
			r.link.stop() // no later outcome may be told
			return
		}
		done := r.pending[:result.N]
		r.pending = r.pending[result.N:]
		r.release(done)
		if result.Status == hub.Accepted {
			r.accept(done)
			continue
		}
		for _, d := range done {
			if r.refuse(d, result.Fault); !r.attached() {
				return
			}
		}
	}
	r.grant()
	r.session.widen()
}

// release takes deliveries out of the session's window.
func (r *receiver) release(done []received) {
	for _, d := range done {
		r.session.pendingBytes -= d.size
	}
}

// accept writes one frame for each run of ids.
func (r *receiver) accept(done []received) {
	for _, second := range [...]bool{false, true} {
		wire.Runs(done, func(d received) (uint32, bool) { return d.id, !d.settled && d.second == second }, func(first, last uint32) {
			r.dispose(first, last, second, wire.Accepted.List())
		})
	}
}

func (r *receiver) dispose(first, last uint32, second bool, state message.Value) {
	r.session.frame(wire.Disposition, message.BoolValue(true), wire.UInt(first), wire.UInt(last), message.BoolValue(!second), state)
}

// tell gives one delivery's outcome, if the client waits for it.
func (r *receiver) tell(d received, state message.Value) {
	if !d.settled {
		r.dispose(d.id, d.id, d.second, state)
	}
}

// refuse rejects a delivery. A client that has settled it, or takes no rejection, learns of that by the end of the link.
func (r *receiver) refuse(d received, cause error) {
	if d.settled || !r.mayReject {
		r.detach(cause)
		return
	}
	state := wire.Rejected.List(errorValue(cause))
	if in, ok := errors.AsType[*spoiled](cause); ok {
		state = wire.TransactionalState.List(in.id, state)
	}
	r.tell(d, state)
}

func (r *receiver) stop() {
	r.dropData()
	r.release(r.pending)
	if r.coordinates {
		r.abandonTransactions()
	}
}
