package mqtt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/logs"
	mapping "github.com/crossmq/crossmq/mapping/mqtt"
	"github.com/crossmq/crossmq/message"
)

var errBehind = errors.New("not sent, since an earlier message failed")

// slowKeepAlive is the most that a sink raises its keep-alive to.
const slowKeepAlive = 40 * time.Second

// lesson is what a sink's connection does differently, after the way in which the last one failed.
type lesson struct {
	// suspects is how many messages still go one at a time, to find the one that the broker hung up over.
	suspects int
	// keepAlive is raised for a link that is too slow to bring the first answer in time.
	keepAlive time.Duration
}

// sink publishes on a clean session. The connection's reader only collects answers; Send does the rest.
type sink struct {
	endpoint  *endpoint
	conn      *conn
	clientID  string
	qos       byte
	window    int
	maxPacket int
	encoder   mapping.Encoder
	topic     string // the last one that passed the check
	lesson
	firstLong time.Time // when a long write first began
	proven    bool      // the broker has answered a message

	// The batch being sent. A message's packet identifier is its index plus one.
	batch    []bridge.Outbound
	awaited  []byte // for each message so far, the kind of packet that must answer it next, or 0
	inFlight int
	refused  bool // a message must be sent again, so no later one may leave
	out      []byte
	spare    []ack

	mu       sync.Mutex
	answers  []ack
	wanted   int // how many answers are worth waking Send for
	answered signal
}

func (e *endpoint) OpenSink(ctx context.Context, p bridge.Publication) (bridge.Sink, error) {
	id := e.sinkID(p)
	learned := lesson{keepAlive: e.options.KeepAlive}
	if last, found := e.lessons.Load(id); found {
		learned = last.(lesson)
	}
	c, granted, err := e.connect(ctx, hello{clientID: id, receiveMax: 1, keepAlive: learned.keepAlive})
	if errors.Is(err, errIdentifier) && learned.keepAlive > e.options.KeepAlive {
		e.lessons.Store(id, lesson{learned.suspects, max(learned.keepAlive/2, e.options.KeepAlive)})
		return e.OpenSink(ctx, p)
	}
	if err != nil {
		return nil, err
	}
	err = e.checkQoS(granted.maxQoS)
	if !granted.retain && e.options.Retain == RetainAlways {
		err = errors.New("retain is always, but the broker does not keep retained messages")
	}
	if err != nil {
		c.release(err)
		return nil, err
	}
	if !granted.retain && e.options.Retain == RetainKeep {
		logs.OrDiscard(p.Log).Warn("the broker does not keep retained messages, so the flag travels as a user property")
	}
	s := &sink{
		endpoint: e, conn: c, clientID: id, answered: newSignal(), lesson: learned,
		qos: min(byte(e.options.QoS), granted.maxQoS), window: min(e.options.inFlight(), granted.receiveMax), maxPacket: granted.maxPacket,
		encoder: e.Encoder(),
	}
	s.encoder.NoRetain = s.encoder.NoRetain || !granted.retain
	if s.qos == 0 {
		s.window = math.MaxUint16
	}
	e.lessons.Delete(id)
	c.start(s.collect)
	return s, nil
}

// Encoder returns the encoder of a sink whose broker keeps retained messages.
func (e *endpoint) Encoder() mapping.Encoder {
	return mapping.Encoder{PayloadOnly: !e.v5, NoRetain: e.options.Retain == RetainNever, AlwaysRetain: e.options.Retain == RetainAlways}
}

// collect runs on the connection's reader.
func (s *sink) collect(batch []packet) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range batch {
		a, err := p.ack()
		if err != nil || len(s.answers) > s.window {
			return cmp.Or(err, p.unexpected())
		}
		s.answers = append(s.answers, a)
	}
	if len(s.answers) >= s.wanted {
		s.answered.raise()
	}
	return nil
}

func (s *sink) Send(ctx context.Context, batch []bridge.Outbound) error {
	defer context.AfterFunc(ctx, func() { s.conn.abort(ctx.Err()) })()
	var err error
	s.refused = false
	for part := range slices.Chunk(batch, math.MaxUint16) {
		s.batch, s.awaited = part, s.awaited[:0]
		if err == nil {
			err = s.pump()
		}
		for i := len(s.awaited); i < len(part); i++ {
			part[i].Outcome = bridge.Outcome{Status: bridge.Retry, Cause: cmp.Or(err, errBehind)}
		}
	}
	s.batch = nil
	return err
}

// pump keeps the window full until every message that may leave is answered.
func (s *sink) pump() error {
	select {
	case <-s.conn.ended:
		return s.conn.cause()
	default:
	}
	for s.inFlight > 0 || s.more() {
		err := s.fill()
		if err != nil {
			err = s.conn.explain(err)
		} else if s.inFlight > 0 {
			err = s.await()
		}
		if err := cmp.Or(s.readAnswers(), err); err != nil {
			s.conn.abort(err)
			s.blame(err)
			if !s.endpoint.v5 && errors.Is(err, errClosed) {
				return fmt.Errorf("%w; on MQTT 3.1.1 that is also how it refuses a message's size, QoS, retain flag or topic", err)
			}
			return err
		}
	}
	return nil
}

func (s *sink) more() bool { return len(s.awaited) < len(s.batch) && !s.refused }

// sinkBuffers serve all sinks, since few of a hundred write at once.
var sinkBuffers = sync.Pool{New: func() any { return new([]byte) }}

// fill writes as many messages as the window takes, after any PUBREL that is due.
func (s *sink) fill() error {
	buffer, _ := sinkBuffers.Get().(*[]byte)
	s.out = append((*buffer)[:0], s.out...)
	defer func() {
		*buffer, s.out = s.out, nil
		sinkBuffers.Put(buffer)
	}()
	now := time.Now().UnixMilli()
	for s.more() && s.inFlight < s.window && (s.suspects == 0 || s.inFlight == 0) {
		o := &s.batch[len(s.awaited)]
		s.suspects = max(s.suspects-1, 0)
		payload, fault := s.appendHead(o, uint16(len(s.awaited)+1), now)
		if fault != nil {
			o.Outcome, s.awaited = bridge.Outcome{Status: bridge.Rejected, Cause: fault}, append(s.awaited, 0)
			continue
		}
		s.awaited = append(s.awaited, [...]byte{packets.PINGRESP, packets.PUBACK, packets.PUBREC}[s.qos])
		s.inFlight++
		if len(s.out)+len(payload) < writeChunk {
			s.out = append(s.out, payload...)
		} else if err := s.flush(payload); err != nil {
			return err
		}
	}
	return s.flush(nil)
}

func (s *sink) flush(tail []byte) error {
	head := s.out
	s.out = s.out[:0]
	if len(tail) > 0 && s.firstLong.IsZero() {
		s.firstLong = time.Now()
	}
	return s.conn.write(head, tail)
}

// appendHead adds a PUBLISH up to its payload to s.out.
func (s *sink) appendHead(o *bridge.Outbound, id uint16, now int64) (payload []byte, fault *message.Fault) {
	if o.Address != s.topic || s.topic == "" {
		if err := mapping.CheckTopic(o.Address); err != nil {
			return nil, message.Faultf(message.ReasonUnknownAddress, "topic %.80q: %v", o.Address, err)
		}
		s.topic = o.Address
	}
	content, err := s.encoder.Encode(o.Message, now)
	if err != nil {
		return nil, message.AsFault(err, message.ReasonHeader)
	}
	s.out, fault = appendPublish(s.out, s.qos, id, o.Address, content, s.maxPacket)
	return content.Payload, fault
}

// await waits for answers. At QoS 0 there are none, and a ping shows that the broker has read the messages.
func (s *sink) await() error {
	if s.qos == 0 {
		if err := s.conn.sync(context.Background()); err != nil {
			return err
		}
		for i := len(s.awaited) - 1; s.inFlight > 0; i-- {
			if s.awaited[i] != 0 {
				s.finish(i, bridge.Outcome{Status: bridge.Accepted})
			}
		}
		return nil
	}
	s.mu.Lock()
	s.wanted = min(s.inFlight, (s.window+1)/2)
	enough := len(s.answers) >= s.wanted
	s.answered.lower()
	s.mu.Unlock()
	if enough {
		return nil
	}
	select {
	case <-s.answered:
		return nil
	case <-s.conn.ended:
		return s.conn.cause()
	}
}

func (s *sink) readAnswers() error {
	s.mu.Lock()
	s.spare, s.answers = s.answers, s.spare[:0]
	s.mu.Unlock()
	for _, a := range s.spare {
		i := int(a.id) - 1
		switch {
		case i < 0 || i >= len(s.awaited) || s.awaited[i] != a.kind:
			return fmt.Errorf("the broker sent a packet of type %d for identifier %d, which awaits none", a.kind, a.id)
		case a.reason >= firstFailure:
			s.finish(i, refusal(reason(a.reason)))
		case a.kind == packets.PUBREC:
			// A broker may hold the message until PUBREL, and forget it with the session.
			s.awaited[i], s.out = packets.PUBCOMP, appendAck(s.out, packets.PUBREL, a.id)
		default:
			s.finish(i, bridge.Outcome{Status: bridge.Accepted})
		}
	}
	return nil
}

func (s *sink) finish(i int, outcome bridge.Outcome) {
	s.batch[i].Outcome, s.awaited[i] = outcome, 0
	s.inFlight--
	s.proven = true
	s.refused = s.refused || outcome.Status == bridge.Retry
}

// blame rejects the message that the broker hung up over. If several were in flight, it has the next connection
// send them one at a time. If a long write had no answer in time, it gives the next connection longer.
func (s *sink) blame(err error) {
	code, given := errors.AsType[reason](err)
	outcome := refusal(code)
	first := slices.IndexFunc(s.awaited, func(kind byte) bool { return kind != 0 })
	switch {
	case !s.proven && !s.firstLong.IsZero() && time.Since(s.firstLong) >= s.keepAlive && outcome.Status != bridge.Rejected:
		s.endpoint.lessons.Store(s.clientID, lesson{keepAlive: max(s.keepAlive, min(2*s.keepAlive, slowKeepAlive))})
	case !given || outcome.Status != bridge.Rejected || first < 0:
	case s.inFlight == 1:
		s.finish(first, outcome)
	default:
		s.endpoint.lessons.Store(s.clientID, lesson{len(s.awaited), s.keepAlive})
	}
}

// refusal tells a fault of the message from one that may pass, such as a full quota or a missing permission.
func refusal(code reason) bridge.Outcome {
	var why message.Reason
	switch code {
	case packets.DisconnectPacketTooLarge:
		why = message.ReasonTooBig
	case packets.DisconnectTopicNameInvalid:
		why = message.ReasonUnknownAddress
	case packets.DisconnectPayloadFormatInvalid:
		why = message.ReasonFormat
	case packets.DisconnectMalformedPacket, packets.DisconnectRetainNotSupported:
		why = message.ReasonPutInhibited
	default:
		return bridge.Outcome{Status: bridge.Retry, Cause: fmt.Errorf("the broker refused the message: %w", code)}
	}
	return bridge.Outcome{Status: bridge.Rejected, Cause: message.Faultf(why, "the broker refused the message: %v", code)}
}

func (s *sink) Close(ctx context.Context) error { return s.conn.close(ctx) }
