package wire

import (
	"time"

	"github.com/crossmq/crossmq/message"
)

// Terms are what each end proposes in the handshake, and what the listener then settles on.
type Terms struct {
	Version        uint16
	MaxMessageSize int
	Heartbeat      time.Duration
	SequenceWrap   int
	Conversations  int
	Compression    Compression
}

// The bounds of Terms.
const (
	LargestMessage  = 512 << 20
	MinHeartbeat    = 50 * time.Millisecond
	MaxHeartbeat    = 24 * time.Hour
	MinSequenceWrap = 100
	MaxSequenceWrap = 999_999_999
	MaxConversation = 1000
)

// DefaultTerms returns what both ends propose unless told otherwise.
func DefaultTerms() Terms {
	return Terms{Version: Version, MaxMessageSize: 100 << 20, Heartbeat: 4 * time.Second, SequenceWrap: MaxSequenceWrap, Conversations: 10}
}

// Check says which term is out of bounds.
func (t Terms) Check() error {
	switch {
	case t.Version < Version:
		return Errorf(Mismatch, "the protocol's version is %d, and must be at least %d", t.Version, Version)
	case t.MaxMessageSize < 1:
		return Errorf(Mismatch, "max_message_size is %d, and must be above 0", t.MaxMessageSize)
	case t.Heartbeat < MinHeartbeat || t.Heartbeat > MaxHeartbeat:
		return Errorf(Mismatch, "heartbeat is %v, and must be from %v to %v", t.Heartbeat, MinHeartbeat, MaxHeartbeat)
	case t.SequenceWrap < MinSequenceWrap || t.SequenceWrap > MaxSequenceWrap:
		return Errorf(Mismatch, "sequence_wrap is %d, and must be from %d to %d", t.SequenceWrap, MinSequenceWrap, MaxSequenceWrap)
	case t.Conversations < 1 || t.Conversations > MaxConversation:
		return Errorf(Mismatch, "conversations is %d, and must be from 1 to %d", t.Conversations, MaxConversation)
	default:
		return nil
	}
}

// Meet returns the terms that a listener with t grants a client.
func (t Terms) Meet(client Terms) (Terms, error) {
	if err := client.Check(); err != nil {
		return t, err
	}
	if client.SequenceWrap != t.SequenceWrap {
		return t, Errorf(Mismatch, "sequence_wrap is %d at the client and %d at the listener", client.SequenceWrap, t.SequenceWrap)
	}
	t.MaxMessageSize = min(t.MaxMessageSize, client.MaxMessageSize, LargestMessage)
	t.Heartbeat, t.Conversations = min(t.Heartbeat, client.Heartbeat), min(t.Conversations, client.Conversations)
	if t.Compression = client.Compression; t.Compression > Zstd {
		t.Compression = NoCompression
	}
	return t, nil
}

// Sequence returns a message's number as operators see it: from 1 to wrap, and then from 1 again. It keeps 0.
func Sequence(number uint64, wrap int) int {
	if number == 0 {
		return 0
	}
	return int((number-1)%uint64(wrap)) + 1
}

// Hello opens a connection.
type Hello struct {
	Terms
	User, Password string
}

// Mode holds the flags of an Open.
type Mode uint8

// The modes.
const (
	Receive Mode = 1 << iota
	Direct
	ExactlyOnce
	Halt
	Durable
	Shared
	allModes = Shared<<1 - 1
)

// Open starts a conversation.
type Open struct {
	Mode   Mode
	Window int
	// Incarnation is that of a sender's channel, or the number by which a receiver is known when it returns.
	Incarnation uint64
	// Answered is the number up to which the sender wants no more answers.
	Answered uint64
	Address  string
	// Name is a sender's channel, or a receiver's subscription.
	Name string
}

// Opened grants an Open.
type Opened struct {
	Window      int
	Incarnation uint64
	Answered    uint64
}

// Verdict is the answer to some messages.
type Verdict uint8

// The verdicts.
const (
	Accept Verdict = iota + 1
	Reject
	Release
	Requeue
)

// Settle answers the messages from First to Last. Fault is for Reject.
type Settle struct {
	First, Last uint64
	Verdict     Verdict
	Fault       message.Fault
}

// Credit lets the listener send so much more.
type Credit struct{ Messages, Bytes int }

// Number is the payload of a Ping, a Pong or a Commit.
type Number uint64

// Payload is the content of a frame other than Data and Segment.
type Payload interface{ move(c *coder) }

// Make returns a frame. Text past the protocol's limit is cut.
func Make(t Type, conversation uint16, p Payload) Frame {
	c := coder{data: make([]byte, 0, 32), writing: true}
	p.move(&c)
	return Frame{Type: t, Conversation: conversation, Payload: c.data}
}

// Parse reads the frame's payload into p. Bytes that follow the known fields are for later versions.
func (f Frame) Parse(p Payload) error {
	c := coder{data: f.Payload}
	if p.move(&c); c.problem != "" {
		return Errorf(BadFrame, "a frame of type %d, at offset %d of its payload: %s", f.Type, c.at, c.problem)
	}
	return nil
}

const magic = 0x434d5120 // "CMQ "

func (t *Terms) move(c *coder) {
	mark, heartbeat := uint32(magic), t.Heartbeat.Milliseconds()
	if number(c, 4, &mark); mark != magic {
		c.fail("this is not crossmq's protocol")
	}
	number(c, 2, &t.Version)
	number(c, 4, &t.MaxMessageSize)
	if number(c, 4, &heartbeat); !c.writing {
		t.Heartbeat = time.Duration(heartbeat) * time.Millisecond
	}
	number(c, 4, &t.SequenceWrap)
	number(c, 2, &t.Conversations)
	number(c, 1, &t.Compression)
}

func (h *Hello) move(c *coder) {
	h.Terms.move(c)
	c.text(&h.User, MaxText)
	c.text(&h.Password, MaxHello)
}

func (e *Error) move(c *coder) {
	number(c, 2, &e.Code)
	c.text(&e.Text, MaxText)
}

func (o *Open) move(c *coder) {
	if number(c, 1, &o.Mode); o.Mode&^allModes != 0 {
		c.fail("the mode has unknown flags")
	}
	number(c, 4, &o.Window)
	number(c, 8, &o.Incarnation)
	number(c, 8, &o.Answered)
	c.text(&o.Address, MaxText)
	c.text(&o.Name, MaxText)
}

func (o *Opened) move(c *coder) {
	number(c, 4, &o.Window)
	number(c, 8, &o.Incarnation)
	number(c, 8, &o.Answered)
}

func (s *Settle) move(c *coder) {
	number(c, 8, &s.First)
	number(c, 8, &s.Last)
	if number(c, 1, &s.Verdict); s.Verdict < Accept || s.Verdict > Requeue {
		c.fail("the verdict is unknown")
	}
	number(c, 4, &s.Fault.Reason)
	c.text(&s.Fault.Text, MaxText)
}

func (cr *Credit) move(c *coder) {
	number(c, 4, &cr.Messages)
	number(c, 4, &cr.Bytes)
}

func (n *Number) move(c *coder) { number(c, 8, n) }
