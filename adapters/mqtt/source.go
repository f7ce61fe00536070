package mqtt

import (
	"cmp"
	"context"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/logs"
	"github.com/crossmq/crossmq/internal/netx"
	mapping "github.com/crossmq/crossmq/mapping/mqtt"
	"github.com/crossmq/crossmq/message"
)

var errOldSubscription = message.Faultf(message.ReasonUnknownAddress,
	"the message is for a subscription that the session holds from an earlier configuration: read it by a route, or use a new client_id")

// source reads one subscription. The connection's reader queues what arrives, and stops reading while the queue is
// full; pings go on meanwhile. Receive decodes, and Settle acknowledges.
type source struct {
	endpoint *endpoint
	conn     *conn
	bridge.Subscription
	filters
	clientID  string
	keep      bool   // the session outlasts the connection
	ready     signal // the subscription is in place, or evidently was already
	arrived   signal
	allowance *allowance
	// Whether a message has come with the identifier of our shared subscription, and one without.
	viaShare, viaPlain atomic.Bool

	// Only Receive uses these.
	decoder mapping.Decoder
	spare   []delivery
	held    []message.Message // acknowledged for at-most-once, and not yet returned
	topic   string            // the last one, and whether it is ours
	ours    bool
	only    mapping.Filter // set if the session may hold other subscriptions

	mu          sync.Mutex
	room        sync.Cond
	queue       []delivery
	queuedBytes int
	arrivals    uint64
	syncing     bool // Receive awaits a pong, so the reader must not stop
	closing     bool

	settling sync.Mutex
	owed     []debt
	acks     []byte
}

// delivery is a PUBLISH that waits for Receive.
type delivery struct {
	topic, content []byte
	at             int64
	retained       bool
	debt
}

// debt is an acknowledgement that is not sent yet.
type debt struct {
	size    uint32 // as the allowance has counted it
	id      uint16
	qos     byte
	skipped bool // the engine never saw the message, so it is paid with the one before it
}

func (e *endpoint) OpenSource(ctx context.Context, sub bridge.Subscription) (bridge.Source, error) {
	if _, err := e.Describe(bridge.Reading, sub.Address); err != nil {
		return nil, err
	}
	sub.Window, sub.WindowBytes, sub.Log = max(sub.Window, 1), max(sub.WindowBytes, 1), logs.OrDiscard(sub.Log)
	s := &source{endpoint: e, Subscription: sub, filters: e.filtersFor(sub), clientID: e.sourceID(sub), ready: newSignal(), arrived: newSignal()}
	s.room.L, s.decoder.PayloadOnly = &s.mu, !e.v5
	s.allowance = newAllowance(&e.sources, sub.WindowBytes)
	s.keep = !sub.Temporary && !e.options.CleanSession
	c, granted, err := e.connect(ctx, hello{s.clientID, s.keep, uint16(min(sub.Window, math.MaxUint16)), e.options.KeepAlive})
	if err != nil {
		return nil, err
	}
	s.conn, s.identified = c, s.identified && granted.identifies
	if granted.resumed && e.options.ClientID != "" {
		s.only, _, _ = mapping.ParseFilter(sub.Address)
	}
	if err := s.begin(ctx, granted); err != nil {
		s.stopQueueing()
		c.release(err)
		return nil, err
	}
	return s, nil
}

// handle runs on the connection's reader.
func (s *source) handle(batch []packet) error {
	completions, bytes, err := s.enqueue(batch)
	joined := s.allowance.take(bytes)
	s.arrived.raise()
	if len(completions) > 0 {
		_ = s.conn.write(completions) // the next read meets the same failure
	}
	if err != nil {
		return err
	}
	if s.conn.in.share = s.allowance.wait(joined); s.conn.in.share == unshared {
		s.letCollect(len(batch))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// The engine holds a window of bytes already, and what it last received.
	for (len(s.queue) >= s.Window || s.queuedBytes > s.WindowBytes/4) && !s.syncing && !s.closing {
		s.ready.raise() // a resumed session's backlog may come before the SUBACK
		s.room.Wait()
	}
	return nil
}

// letCollect pauses in a stream of small reads. A broker that writes each packet by itself would else wake us for each few.
func (s *source) letCollect(packets int) {
	const stream, pause = 8, time.Millisecond
	if !s.AtMostOnce && packets >= stream {
		netx.Streamed(s.conn.socket, packets, pause)
	}
}

func (s *source) enqueue(batch []packet) (completions []byte, bytes int, err error) {
	now := time.Now().UnixMilli()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range batch {
		switch {
		case s.closing:
		case p.kind() == packets.PUBLISH:
			d := delivery{at: now, retained: p.retained(), debt: debt{qos: p.qos()}}
			if d.topic, d.id, d.content, err = p.publish(); err != nil || len(d.topic) == 0 { // we allow no alias
				return nil, bytes, cmp.Or(err, p.unexpected())
			}
			if !s.AtMostOnce { // or Receive would wait for a pong that the reader is kept from
				d.size = uint32(len(p.body))
			}
			s.arrivals, bytes = s.arrivals+1, bytes+int(d.size)
			s.queue, s.queuedBytes = append(s.queue, d), s.queuedBytes+len(p.body)
		case p.kind() == packets.PUBREL:
			release, err := p.ack()
			if err != nil {
				return nil, bytes, err
			}
			completions = appendAck(completions, packets.PUBCOMP, release.id)
		case p.kind() == packets.SUBACK:
			err = s.subscribed(p)
		case p.kind() == packets.UNSUBACK:
			err = s.unsubscribed(p)
		default:
			err = p.unexpected()
		}
		if err != nil {
			return nil, bytes, err
		}
	}
	return completions, bytes, nil
}

func (s *source) Receive(ctx context.Context) ([]message.Message, error) {
	for ended := false; len(s.held) == 0; {
		if s.held = s.decode(s.take()); len(s.held) > 0 {
			break
		}
		if ended {
			return nil, s.conn.cause()
		}
		select {
		case <-s.arrived:
		case <-s.conn.ended:
			ended = true
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if s.AtMostOnce && s.endpoint.options.QoS > 0 {
		s.set(&s.syncing, true)
		defer s.set(&s.syncing, false)
		if err := s.conn.sync(ctx); err != nil {
			return nil, err
		}
	}
	batch := s.held
	s.held = nil
	return batch, nil
}

// take empties the queue. The result is valid until the next call.
func (s *source) take() []delivery {
	clear(s.spare)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.spare, s.queue, s.queuedBytes = s.queue, s.spare[:0], 0
	s.room.Signal()
	return s.spare
}

func (s *source) decode(deliveries []delivery) []message.Message {
	if len(deliveries) == 0 {
		return nil
	}
	batch := make([]message.Message, 0, len(deliveries))
	s.decoder.Expect(len(deliveries))
	for i := range deliveries {
		d := &deliveries[i]
		if d.skipped = !s.admits(d); !d.skipped {
			batch = append(batch, s.decoder.Decode(d.content, d.retained, d.at))
			s.notePath(s.decoder.Hop.Identified)
			m := &batch[len(batch)-1]
			if m.Address = s.topic; !s.ours && m.Fault == nil {
				m.Fault = errOldSubscription
			}
		}
	}
	s.settling.Lock()
	defer s.settling.Unlock()
	for i := range deliveries {
		s.owed = append(s.owed, deliveries[i].debt)
	}
	if s.AtMostOnce {
		s.pay(len(batch))
	} else {
		s.pay(0)
	}
	return batch
}

// admits sets s.topic, and reports whether the delivery is for the engine.
func (s *source) admits(d *delivery) bool {
	if s.topic != string(d.topic) {
		s.topic = string(d.topic)
		s.ours = s.only == "" || covers(s.only, s.topic)
	}
	// MQTT 3.1.1 flags only what was stored before the subscription. An MQTT 5 broker leaves that out itself.
	stored := d.retained && !s.endpoint.v5
	return !stored || !s.endpoint.options.SkipRetained
}

// covers allows for brokers that take a first level such as $queue as an instruction, and not as part of the filter.
func covers(filter mapping.Filter, topic string) bool {
	first, rest, _ := strings.Cut(string(filter), "/")
	instruction := strings.HasPrefix(first, "$") && first != "$SYS"
	return filter.Overlaps(mapping.Filter(topic)) || instruction && mapping.Filter(rest).Overlaps(mapping.Filter(topic))
}

func (s *source) Settle(n int) {
	s.settling.Lock()
	defer s.settling.Unlock()
	s.pay(n)
}

// pay acknowledges n messages, and the skipped ones among and after them. At QoS 2 the acknowledgement is PUBREC,
// so the broker sends an unsettled message again, as at QoS 1.
func (s *source) pay(n int) {
	s.acks = s.acks[:0]
	paid, bytes := 0, 0
	for _, d := range s.owed {
		if !d.skipped {
			if n--; n < 0 {
				break
			}
		}
		paid, bytes = paid+1, bytes+int(d.size)
		switch d.qos {
		case 1:
			s.acks = appendAck(s.acks, packets.PUBACK, d.id)
		case 2:
			s.acks = appendAck(s.acks, packets.PUBREC, d.id)
		}
	}
	if s.owed = s.owed[paid:]; bytes > 0 {
		s.allowance.settle(bytes)
	}
	if len(s.acks) > 0 {
		_ = s.conn.write(s.acks) // the reader meets the same failure, and Receive reports it
	}
}

func (s *source) Close(ctx context.Context) error {
	s.stopQueueing()
	return s.conn.close(ctx)
}

func (s *source) stopQueueing() {
	s.set(&s.closing, true)
	s.allowance.release()
}

// set changes one of the flags that the reader waits on.
func (s *source) set(flag *bool, on bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*flag = on
	s.room.Signal()
}
