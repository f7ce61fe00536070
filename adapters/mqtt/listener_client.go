package mqtt

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/bridge/hub"
	mapping "github.com/crossmq/crossmq/mapping/mqtt"
	"github.com/crossmq/crossmq/message"
)

// maxReplies is how many bytes of answers may wait for a client that does not read, before we stop reading too.
const maxReplies = 256 << 10

var errGoodbye = errors.New("the client disconnected")

// client is one connection to the listener. Its own goroutine reads, and a hub.Writer runs flush.
type client struct {
	listener *listener
	conn     *hub.Conn
	stream   io.ReadWriter
	writer   *hub.Writer
	terms

	// Only the reader uses these.
	in      packetReader
	decoder *mapping.Decoder
	topic   string // the last one that passed the check
	aliases map[uint16]string
	batch   []message.Message

	writing sync.Mutex // held by flush, and taken before mu
	warned  bool       // of lost headers
	mute    bool       // a write has failed

	mu          sync.Mutex // guards the rest, and is never held while blocked
	replies     []byte
	unsaved     bool // the session must be on disk before more is written
	willUnsaved bool // and so must the will
	opened      bool // CONNECT has begun, changed or ended a session there
	session
	inbox *inbox
	outbox
}

// scratch is the memory of one flush, which idle connections do not hold.
type scratch struct {
	out        []byte
	encoder    mapping.Encoder
	deliveries []hub.Delivery
	written    []settlement
}

func (l *listener) serve(conn *hub.Conn) {
	c := &client{listener: l, conn: conn, stream: conn}
	if l.webSocket {
		ws, err := l.acceptWebSocket(conn)
		if err != nil {
			conn.Log().Warn("WebSocket refused", "error", err)
			return
		}
		defer ws.Close()
		c.stream = ws
	}
	c.in = packetReader{from: c, limit: maxConnect}
	batch, err := c.in.next()
	if err != nil {
		if errors.Is(err, errTooLarge) || errors.Is(err, mapping.ErrLength) {
			conn.Log().Warn("client refused", "error", err)
		}
		return
	}
	if err := c.greet(batch[0]); err != nil {
		conn.End(err)
		_ = c.write(c.ifFits(c.refusingConnack(err)))
		return
	}
	conn.End(c.read(batch[1:]))
	c.finish(context.Cause(conn.Context()))
}

// read handles packets, starting with these, until the connection fails.
func (c *client) read(batch []packet) (err error) {
	const pause = 2 * time.Millisecond
	for err == nil {
		if err := c.handle(batch, time.Now().UnixMilli()); err != nil {
			return err
		}
		c.conn.Streamed(len(batch), pause)
		batch, err = c.in.next()
	}
	return err
}

// Read fails if the client is silent for too long. Time that the reader spends elsewhere does not count.
func (c *client) Read(p []byte) (int, error) {
	if c.keepAlive > 0 && c.writer != nil {
		_ = c.conn.SetReadDeadline(time.Now().Add(patience(c.keepAlive)))
	}
	return c.stream.Read(p)
}

// greet takes a CONNECT, and answers it unless it fails.
func (c *client) greet(p packet) error {
	user, password, err := c.readConnect(p)
	if err == nil && (!mapping.Legal(c.id) || c.id == "" && !c.v5 && !c.clean) {
		err = object(packets.ConnackInvalidClientID, "the client id has a control character, or is empty for a lasting session")
	}
	if err != nil {
		return c.logRefusal(err)
	}
	if err := c.conn.Login(user, password, c.id); err != nil {
		return err
	}
	if err := c.checkWill(); err != nil { // before Admit: only an accepted CONNECT takes over (MQTT-3.1.4-3)
		return c.logRefusal(err)
	}
	assigned := ""
	if c.id == "" {
		assigned = rand.Text()
		c.id = assigned
	}
	if size := len(c.listener.connack(c.v5, false, assigned)); size > c.maxPacket {
		return c.logRefusal(c.tooLarge("CONNACK", size))
	}
	if err := c.conn.Admit(hub.Client{ID: c.id, Takeover: true}); err != nil {
		return err
	}
	c.writer, c.in.limit = c.conn.NewWriter(c.flush), c.listener.maxPacket
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.openSession(); err != nil {
		c.mute, c.consumers = true, nil
		return c.logRefusal(err)
	}
	resumed := c.consumers[0].Resumed()
	c.lodgeWill(resumed)
	c.replies = append(c.listener.connack(c.v5, resumed, assigned), c.replies...)
	c.writer.Wake()
	return nil
}

func (c *client) logRefusal(err error) error {
	c.conn.Log().Warn("client refused", "error", err)
	return err
}

// handle takes the packets of one read.
func (c *client) handle(batch []packet, now int64) (err error) {
	for len(batch) > 0 && err == nil {
		c.mu.Lock()
		batch, err = c.take(batch, now)
		c.settle()
		waiting := len(c.replies)
		c.mu.Unlock()
		if waiting > 0 {
			c.writer.Wake() // Attempt may block for long
		}
		if len(c.batch) > 0 {
			if left, failure := c.inbox.publisher.Attempt(c.batch); failure != nil {
				c.giveUp(left, batch)
				err = failure
			}
		}
		if c.batch = nil; waiting > maxReplies {
			c.flush()
		}
	}
	return err
}

// take handles packets until it meets one that must not overtake the messages before it, and returns the rest.
func (c *client) take(batch []packet, now int64) (rest []packet, err error) {
	for i, p := range batch {
		switch kind := p.kind(); {
		case p.padded && c.v5:
			err = malformed("a packet of type %d: %v", kind, mapping.ErrPadded)
		case kind == packets.PUBLISH:
			err = c.receive(p, now, len(batch)-i)
		case kind >= packets.PUBACK && kind <= packets.PUBCOMP:
			err = c.acknowledge(p)
		case len(c.batch) > 0:
			return batch[i:], nil
		default:
			err = c.obey(p)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// obey handles a packet that is neither a message nor an acknowledgement.
func (c *client) obey(p packet) error {
	if err := p.checkHeader(c.v5); err != nil {
		return err
	}
	switch p.kind() {
	case packets.SUBSCRIBE, packets.UNSUBSCRIBE:
		return c.request(p)
	case packets.PINGREQ:
		c.replies = append(c.replies, packets.PINGRESP<<4, 0)
		c.in.rest()
		c.decoder = nil
		return nil
	case packets.DISCONNECT:
		return cmp.Or(c.readDisconnect(p), errGoodbye)
	default:
		return violation("a client cannot send this packet: type %d, %d bytes", p.kind(), len(p.body))
	}
}

func (c *client) acknowledge(p packet) error {
	if err := p.checkHeader(c.v5); err != nil {
		return err
	}
	switch a, err := readAck(p); {
	case err != nil:
		return err
	case a.kind == packets.PUBREL:
		c.release(a.id)
	default:
		c.answered(a)
	}
	return nil
}

// flush writes all that is due: answers first, then deliveries.
func (c *client) flush() {
	c.writing.Lock()
	defer c.writing.Unlock()
	s := c.listener.scratch.Get().(*scratch)
	defer c.listener.scratch.Put(s)
	for more := true; more; {
		var err, refusal error
		c.mu.Lock()
		if c.mute {
			c.mu.Unlock()
			return
		}
		s.out, c.replies = append(s.out[:0], c.replies...), nil
		s.out, refusal = c.appendReceipts(s.out)
		var tail []byte
		if more = false; refusal == nil && c.conn.Context().Err() == nil {
			tail, more = c.appendDeliveries(s)
		}
		save := c.unsaved && c.expiry > 0 && c.listener.setup.Store != nil
		if c.unsaved = false; save {
			err = c.saveSession()
		}
		saveWill, opened := c.willUnsaved, c.opened
		c.willUnsaved, c.opened = false, false
		c.mu.Unlock()

		if opened { // which covers the will too
			_ = c.conn.Sync() // a disk that refuses it is tried again, and need not keep this client out
		} else if saveWill {
			c.conn.AwaitWill()
		}
		if save && err == nil {
			err = c.conn.Sync()
		}
		if err == nil {
			err = c.write(s.out, tail)
		}
		for _, written := range s.written {
			if err == nil {
				written.apply()
			}
		}
		clear(s.written)
		s.written = s.written[:0]
		if refusal != nil {
			c.conn.End(refusal)
		}
		if err != nil {
			c.mute = true
			c.conn.End(err)
		}
	}
}

func (c *client) write(parts ...[]byte) error {
	for _, part := range parts {
		if len(part) > 0 {
			if _, err := c.stream.Write(part); err != nil {
				return err
			}
		}
	}
	return nil
}

// finish sends the last answers and the reason, and leaves the session.
func (c *client) finish(cause error) {
	c.writer.Stop()
	c.flush()
	if codeOf(cause) == 0 && c.inbox.refusal != nil {
		cause = c.inbox.refusal // a client that publishes at QoS 0 may have left before we came to it
	}
	if code := codeOf(cause); code != 0 {
		why := cause.Error()
		if code == packets.DisconnectKeepAliveTimeout {
			why = "the client was silent for one and a half times its keep-alive"
		}
		if code != packets.DisconnectServerShuttingDown {
			c.conn.Log().Warn("client disconnected", "client_id", c.id, "cause", why)
		}
		if c.v5 && !c.mute {
			_ = c.write(c.appendAnswer(nil, packets.DISCONNECT, why, code))
		}
	}
	c.closeSession()
	c.park()
	c.leaveWill()
}
