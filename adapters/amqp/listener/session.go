package listener

import (
	"math"

	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// windowBytes bounds what a session has sent that is not answered yet. It is below the point where the hub would
// stop the reader, which must stay free for acknowledgements.
const windowBytes = hub.MaxPendingBytes / 2

// session keeps the counts of 2.5.6.
type session struct {
	conn          *connection
	channel       uint16
	links         map[uint32]*link
	peerHandleMax uint32

	nextIncoming uint32
	window       int // frames that the client may still send
	pendingBytes int
	ending       bool // we have ended it, and the client has yet to
	transacts    bool // it has had a link to the coordinator

	nextOutgoing             uint32
	peerIncoming, peerWindow uint32 // the client takes peerWindow frames from peerIncoming on
	starved, lingering       []*sender
	lastID                   int64  // counts our deliveries, whose ids are its low half
	unsettled                []sent // by id
	live                     int    // those of unsettled that still are
	givenBack                int64  // the highest id that was unsettled when its link ended
}

// link is a handle that the client has attached. It has neither role once we have refused or detached it.
type link struct {
	session   *session
	handle    uint32
	receiver  *receiver
	sender    *sender
	temporary string // the queue that lasts as long as the link
}

func (c *connection) begin(f *wire.Frame) error {
	if err := checkFields(f); err != nil {
		return err
	}
	if uint32(f.Channel()) > c.peerChannelMax { // 2.7.1
		return failf(notImplemented, "we answer on the client's channel, and %d is above its own channel-max", f.Channel())
	}
	s := &session{
		conn: c, channel: f.Channel(), links: map[uint32]*link{}, window: windowBytes / frameSize, lastID: -1, givenBack: -1,
		nextIncoming: f.Uint(wire.BeginNextOutgoingID), peerWindow: f.Uint(wire.BeginIncomingWindow),
		peerHandleMax: f.UintOr(wire.BeginHandleMax, math.MaxUint32),
	}
	c.sessions[s.channel] = s
	s.frame(wire.Begin, message.FromBits(message.UShort, uint64(s.channel)), wire.UInt(0), wire.UInt(uint32(s.window)), wire.UInt(math.MaxInt32))
	return nil
}

func (s *session) frame(kind wire.Descriptor, fields ...message.Value) {
	start := len(s.conn.out)
	s.conn.out = wire.AppendFrame(s.conn.out, kind, nil, fields...)
	wire.SetChannel(s.conn.out[start:], s.channel)
}

// flow tells the session's state, and that of a link if its fields follow.
func (s *session) flow(link ...message.Value) {
	s.window = max(s.window, s.freeFrames(), 0)
	fields := [wire.FlowEcho]message.Value{wire.UInt(s.nextIncoming), wire.UInt(uint32(s.window)), wire.UInt(s.nextOutgoing), wire.UInt(math.MaxInt32)}
	copy(fields[wire.FlowHandle:], link)
	s.frame(wire.Flow, fields[:]...)
}

// freeFrames has no real bound where transactions, which have their own, are all that is sent: Qpid JMS lets a
// commit overtake the frames that wait for a window.
func (s *session) freeFrames() int {
	if s.transacts && s.pendingBytes == 0 {
		return math.MaxInt32 / 4
	}
	return (windowBytes - s.pendingBytes) / frameSize
}

// widen opens the window again once half of what there is room for has been used.
func (s *session) widen() {
	if s.freeFrames() > 2*max(s.window, 0) && !s.ending {
		s.flow()
	}
}

// room is the number of frames that the client takes.
func (s *session) room() int {
	return int(wire.Allowance(s.peerIncoming, s.peerWindow, s.nextOutgoing))
}

// take handles a frame from attach to end. An error goes to fail.
func (s *session) take(f *wire.Frame, now int64) error {
	if err := checkFields(f); err != nil {
		return err
	}
	switch f.Kind {
	case wire.Transfer:
		s.nextIncoming++
		s.window--
		return s.takeTransfer(f, now)
	case wire.Disposition:
		if !f.Fields[wire.DispositionRole].Bool() {
			return nil // nothing is kept of a delivery that we have answered
		}
		return s.takeOutcomes(f)
	case wire.Flow:
		return s.takeFlow(f)
	case wire.Attach:
		return s.attach(f)
	case wire.Detach:
		l := s.links[f.Uint(wire.DetachHandle)]
		if l == nil {
			return unattached(f, wire.DetachHandle)
		}
		l.takeDetach(f.Fields[wire.DetachClosed].Bool(), f.Fields[wire.DetachError].Present())
		return nil
	default:
		s.end()
		delete(s.conn.sessions, s.channel)
		s.frame(wire.End)
		return nil
	}
}

// fail ends the session over a frame that it cannot take (2.5.4). It returns the cause if that is the connection's:
// one of its limits, or a handle in use (2.7.3).
func (s *session) fail(f *wire.Frame, cause error) error {
	c, condition := s.conn, conditionOf(cause)
	if condition == resourceLimit || condition == handleInUse {
		return cause
	}
	if !c.warned {
		c.warned = true
		c.client.Log().Warn("ending an AMQP session", "condition", condition, "error", cause)
	}
	s.end()
	s.frame(wire.End, errorValue(cause))
	s.discard(f)
	return nil
}

func (s *session) takeTransfer(f *wire.Frame, now int64) (err error) {
	switch l := s.links[f.Uint(wire.TransferHandle)]; {
	case l == nil:
		return unattached(f, wire.TransferHandle)
	case !l.attached(): // not errant-link (2.6.5): the client may not have seen the detach
		s.conn.drop(f)
	case l.sender != nil:
		return failf(notAllowed, "a transfer on handle %d, which only receives", l.handle)
	default:
		err = l.receiver.takeTransfer(f, now)
	}
	s.widen()
	return err
}

func unattached(f *wire.Frame, field int) error {
	return failf(unattachedHandle, "%v: handle %d has no link", f.Kind, f.Uint(field))
}

// discard takes a frame that the client sent before it saw our end (2.5.4).
func (s *session) discard(f *wire.Frame) {
	switch f.Kind {
	case wire.Transfer:
		s.conn.drop(f)
	case wire.Disposition:
		s.conn.dropOutcome(f)
	case wire.End:
		delete(s.conn.sessions, s.channel)
	}
}

func (s *session) takeFlow(f *wire.Frame) error {
	s.nextIncoming = f.Uint(wire.FlowNextOutgoingID)
	s.peerIncoming, s.peerWindow = f.Uint(wire.FlowNextIncomingID), f.Uint(wire.FlowIncomingWindow)
	for _, out := range s.starved {
		out.starved = false
		out.wake()
	}
	s.starved = emptied(s.starved)
	if !f.Fields[wire.FlowHandle].Present() {
		if f.Fields[wire.FlowEcho].Bool() {
			s.flow()
		}
		return nil
	}
	switch l := s.links[f.Uint(wire.FlowHandle)]; {
	case l == nil:
		return unattached(f, wire.FlowHandle)
	case wire.LookUp(f.Fields[wire.FlowProperties], "txn-id").Present():
		l.detach(failf(notImplemented, "transactional acquisition is not supported"))
	case l.sender != nil:
		l.sender.takeFlow(f)
	case l.receiver != nil:
		l.receiver.takeFlow(f)
	}
	return nil
}

func (s *session) end() {
	for _, l := range s.links {
		l.stop()
	}
	for len(s.lingering) > 0 {
		s.lingering[0].stop()
	}
	s.conn.links -= len(s.links)
	s.links, s.ending = nil, true
}

// stop gives up all that the link holds.
func (l *link) stop() {
	if l.receiver != nil {
		l.receiver.stop()
	}
	if l.sender != nil {
		l.sender.stop()
	}
	if l.temporary != "" {
		l.session.conn.deleteTemporary(l.temporary)
	}
	l.receiver, l.sender, l.temporary = nil, nil, ""
}

// deleteTemporary leaves it to the queue's readers to detach themselves, since their sessions may be ending.
func (c *connection) deleteTemporary(name string) {
	c.client.DeleteTemporary(name)
	for out := range c.readers[name] {
		out.orphaned = true
		out.wake()
	}
	delete(c.readers, name)
}

// detach ends the link from our side. Its handle stays until the client has answered.
func (l *link) detach(cause error) {
	if l.attached() {
		l.stop()
		l.sendDetach(true, errorValue(cause))
		l.session.widen()
	}
}

func (l *link) attached() bool { return l.sender != nil || l.receiver != nil }

func (l *link) sendDetach(closed bool, why message.Value) {
	l.session.frame(wire.Detach, wire.UInt(l.handle), message.BoolValue(closed), why)
}

func (l *link) takeDetach(closed, failed bool) {
	s, out := l.session, l.sender
	delete(s.links, l.handle)
	s.conn.links--
	if !l.attached() {
		return
	}
	if out != nil && !closed && !failed {
		out.linger()
	}
	l.stop()
	var why message.Value
	if closed && out != nil {
		if err := out.unsubscribe(); err != nil {
			why = errorValue(err)
		}
	}
	l.sendDetach(closed, why)
	s.widen()
}
