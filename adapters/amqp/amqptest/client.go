package amqptest

import (
	"cmp"
	"math"
	"net"
	"slices"
	"time"

	"github.com/crossmq/crossmq/internal/chans"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

const (
	frameSize   = 64 << 10
	grantedSize = 500 // the credit of a client that sends
	saslLayer   = 3   // in a protocol header
)

// client is one connection. All but its socket is under the broker's lock.
type client struct {
	broker *Broker
	socket net.Conn
	due    chan struct{} // closed when the reader ends
	beat   *time.Ticker

	out                        []byte
	frameSize                  int
	links                      map[uint32]*link
	nextIncoming, nextOutgoing uint32
	peerIncoming, peerWindow   uint32
	nextID                     uint32
	sending                    *link // whose delivery is under way
}

type link struct {
	handle             uint32
	queue              string
	reads, presettled  bool // the client does
	deliveryCount      uint32
	grantedAt, granted uint32
	held               map[uint32]stored
	id                 uint32 // of the delivery under way
	rest               []byte // what has come of it, or is yet to go
}

func newClient(b *Broker, socket net.Conn) *client {
	return &client{broker: b, socket: socket, due: make(chan struct{}, 1), beat: time.NewTicker(time.Hour), links: map[uint32]*link{}}
}

func (c *client) read() {
	b, frames := c.broker, wire.FrameReader{From: c.socket, Limit: frameSize}
	var f wire.Frame
	for frames.Next(&f) == nil && f.Kind != wire.Close {
		b.mu.Lock()
		c.take(&f)
		if !frames.Ready() {
			b.deliver()
		}
		b.mu.Unlock()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	c.detachAll()
	c.frame(wire.Close)
	b.deliver()
	b.clients = slices.DeleteFunc(b.clients, func(other *client) bool { return other == c })
	close(c.due)
}

func (c *client) write() {
	defer c.socket.Close()
	defer c.beat.Stop()
	var out []byte
	for open := true; open; {
		select {
		case _, open = <-c.due:
			c.broker.mu.Lock()
			out, c.out = c.out, out[:0]
			c.broker.mu.Unlock()
		case <-c.beat.C:
			out = append(out[:0], 0, 0, 0, wire.HeaderSize, 2, 0, 0, 0)
		}
		if _, err := c.socket.Write(out); err != nil {
			return
		}
	}
}

func (c *client) frame(kind wire.Descriptor, fields ...message.Value) {
	c.out = wire.AppendFrame(c.out, kind, nil, fields...)
}

func (c *client) take(f *wire.Frame) {
	var none message.Value
	switch f.Kind {
	case 0:
		if wire.IsProtocolHeader(f.Bytes) {
			if c.out = append(c.out, f.Bytes...); f.Bytes[4] == saslLayer {
				c.frame(wire.SASLMechanisms, message.ArrayValue(message.Symbol, wire.Symbol("PLAIN"), wire.Symbol("ANONYMOUS")))
			}
		}
	case wire.SASLInit:
		c.frame(wire.SASLOutcome, message.FromBits(message.UByte, 0))
	case wire.Open:
		c.frameSize = int(min(cmp.Or(f.Uint(wire.OpenMaxFrameSize), frameSize), frameSize))
		if idle := f.Uint(wire.OpenIdleTimeout); idle > 0 {
			c.beat.Reset(time.Duration(idle) * time.Millisecond / 2)
		}
		c.frame(wire.Open, message.StringValue("amqptest"), none, wire.UInt(frameSize), none, none, none, none, none, none,
			message.MapValue(wire.Symbol("product"), message.StringValue(cmp.Or(c.broker.config.Product, "amqptest"))))
	case wire.Begin:
		c.nextIncoming, c.peerWindow = f.Uint(wire.BeginNextOutgoingID), f.Uint(wire.BeginIncomingWindow)
		c.frame(wire.Begin, message.FromBits(message.UShort, 0), wire.UInt(0), wire.UInt(math.MaxInt32), wire.UInt(math.MaxInt32))
	case wire.Attach:
		c.attach(f)
	case wire.Flow:
		c.peerIncoming, c.peerWindow = f.Uint(wire.FlowNextIncomingID), f.Uint(wire.FlowIncomingWindow)
		if l := c.links[f.Uint(wire.FlowHandle)]; l != nil && l.reads && f.Fields[wire.FlowHandle].Present() {
			l.grantedAt, l.granted = f.Uint(wire.FlowDeliveryCount), f.Uint(wire.FlowCredit)
		}
	case wire.Transfer:
		c.nextIncoming++
		if l := c.links[f.Uint(wire.TransferHandle)]; l != nil {
			c.receive(l, f)
		}
	case wire.Disposition:
		c.settle(f)
	case wire.Detach:
		if l := c.links[f.Uint(wire.DetachHandle)]; l != nil {
			c.detach(l, "")
		}
	case wire.End:
		c.detachAll()
		c.frame(wire.End)
	}
}

func (c *client) attach(f *wire.Frame) {
	const durableField = 1
	var none message.Value
	l := &link{
		handle: f.Uint(wire.AttachHandle), reads: f.Fields[wire.AttachRole].Bool(), held: map[uint32]stored{},
		presettled: f.Uint(wire.AttachSenderMode) == wire.SendsSettled, deliveryCount: f.Uint(wire.AttachDeliveryCount),
	}
	terminus, capabilitiesField := &f.Fields[wire.AttachTarget], 6
	if l.reads {
		terminus, capabilitiesField = &f.Fields[wire.AttachSource], 10
	}
	l.queue = wire.Field(*terminus, 0).Str()
	asked := Link{Name: f.Fields[wire.AttachName].Str(), Address: l.queue, Durable: wire.Field(*terminus, durableField).Bits() > 0}
	for _, capability := range wire.Field(*terminus, capabilitiesField).Items() {
		asked.Capabilities = append(asked.Capabilities, capability.Str())
	}
	if l.reads { // with no filter, as none is applied
		*terminus = wire.Source.List(message.StringValue(l.queue), wire.Field(*terminus, durableField))
	}
	if admit := c.broker.config.Admit; admit != nil && !admit(asked) {
		*terminus = none
	}
	c.frame(wire.Attach, f.Fields[wire.AttachName], wire.UInt(l.handle), message.BoolValue(!l.reads), f.Fields[wire.AttachSenderMode], none,
		f.Fields[wire.AttachSource], f.Fields[wire.AttachTarget], none, none, wire.UInt(0), wire.ULong(c.broker.config.MaxMessageSize))
	c.links[l.handle] = l
	if !terminus.Present() {
		c.detach(l, "amqp:not-found")
	} else if !l.reads && l.queue != c.broker.config.Full {
		c.grant(l)
	}
}

func (c *client) grant(l *link) {
	l.grantedAt = l.deliveryCount
	c.frame(wire.Flow, wire.UInt(c.nextIncoming), wire.UInt(math.MaxInt32), wire.UInt(c.nextOutgoing), wire.UInt(math.MaxInt32),
		wire.UInt(l.handle), wire.UInt(l.deliveryCount), wire.UInt(grantedSize))
}

func (c *client) detach(l *link, condition string) {
	c.drop(l)
	c.frame(wire.Detach, wire.UInt(l.handle), message.BoolValue(true), amqpError(condition))
}

func (c *client) detachAll() {
	for _, l := range c.links {
		c.drop(l)
	}
}

// drop forgets a link and puts back what it held.
func (c *client) drop(l *link) {
	var held []stored
	for _, m := range l.held {
		held = append(held, m)
	}
	c.broker.requeue(l.queue, held)
	delete(c.links, l.handle)
	if c.sending == l {
		c.sending = nil
	}
}

func amqpError(condition string) message.Value {
	if condition == "" {
		return message.Value{}
	}
	return wire.Error.List(wire.Symbol(condition))
}

func (c *client) receive(l *link, f *wire.Frame) {
	l.id = f.UintOr(wire.TransferID, l.id)
	if l.rest = append(l.rest, f.Payload...); f.Fields[wire.TransferMore].Bool() {
		return
	}
	data := l.rest
	l.rest = nil
	if l.deliveryCount++; l.deliveryCount-l.grantedAt >= grantedSize/2 {
		c.grant(l)
	}
	var verdict Verdict
	if judge := c.broker.config.Judge; judge != nil {
		verdict = judge(l.queue, data)
	}
	var state message.Value
	switch verdict.Action {
	case Accept:
		c.broker.store(l.queue, data)
		state = wire.Accepted.List()
	case Reject:
		state = wire.Rejected.List(amqpError(verdict.Condition))
	case Release:
		state = wire.Released.List()
	case Modify:
		state = wire.Modified.List()
	case Detach:
		c.detach(l, verdict.Condition)
	case Close:
		c.detachAll()
		c.frame(wire.Close, amqpError(verdict.Condition))
	}
	if state.Present() && !f.Fields[wire.TransferSettled].Bool() {
		c.out = wire.AppendSettlement(c.out, true, l.id, l.id, state)
	}
}

func (c *client) settle(f *wire.Frame) {
	first, last := f.Range()
	outcome := wire.DescriptorOf(f.Fields[wire.DispositionState])
	for _, l := range c.links {
		var back []stored
		for id := first; id <= last && id < c.nextID; id++ {
			if m, ok := l.held[id]; ok && outcome != wire.Accepted && outcome != wire.Rejected {
				back = append(back, m)
			}
			delete(l.held, id)
		}
		c.broker.requeue(l.queue, back)
	}
}

// deliver sends frames for as long as there is credit and the session's window is open.
func (c *client) deliver() {
	for wire.Allowance(c.peerIncoming, c.peerWindow, c.nextOutgoing) > 0 && (c.sending != nil || c.beginDelivery()) {
		l := c.sending
		n := min(len(l.rest), c.frameSize-wire.TransferOverhead)
		c.out = wire.AppendTransfer(c.out, l.handle, l.id, l.presettled, n < len(l.rest), l.rest[:n])
		c.nextOutgoing++
		if l.rest = l.rest[n:]; len(l.rest) == 0 {
			c.sending = nil
		}
	}
	if len(c.out) > 0 {
		chans.Signal(c.due)
	}
}

func (c *client) beginDelivery() bool {
	for _, l := range c.links {
		queue := c.broker.queues[l.queue]
		if !l.reads || len(queue) == 0 || wire.Allowance(l.grantedAt, l.granted, l.deliveryCount) == 0 {
			continue
		}
		c.sending, l.id, l.rest = l, c.nextID, queue[0].data
		if !l.presettled {
			l.held[l.id] = queue[0]
		}
		queue[0], c.broker.queues[l.queue] = stored{}, queue[1:]
		l.deliveryCount++
		c.nextID++
		return true
	}
	return false
}
