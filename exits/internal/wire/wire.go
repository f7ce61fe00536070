// Package wire is the protocol between the host and an exit, as exits/exit.proto describes it.
package wire

import (
	"errors"
	"fmt"
)

// The handshake.
const (
	Version     = 1
	Protocol    = "crossmq"
	CookieKey   = "CROSSMQ_EXIT"
	CookieValue = "1"
	SocketDir   = "PLUGIN_UNIX_SOCKET_DIR"
	SocketName  = "exit"
)

// Kind is what a call asks for.
type Kind uint64

// The kinds of call.
const (
	Start Kind = iota + 1
	End
	Ping
	Message
	Send
	Receive
	Security
	Retry
)

func (k Kind) String() string {
	names := [...]string{"unspecified", "start", "end", "ping", "message", "send", "receive", "security", "retry"}
	if k >= Kind(len(names)) {
		return "unknown"
	}
	return names[k]
}

// Bit is the kind's place in Result.Kinds.
func (k Kind) Bit() uint64 { return 1 << k }

// Action is an exit's decision on an item.
type Action uint64

// The actions.
const (
	Pass Action = iota + 1
	Drop
	Reject
	Again
	Stop
)

// The values of Result.Chain.
const (
	ContinueChain = 1
	SuppressChain = 2
)

// MaxFeedback is the highest feedback code of IBM MQ.
const MaxFeedback = 999_999_999

// Call is a request of the host.
type Call struct {
	ID    uint64
	Kind  Kind
	Route string
	Items []Item
}

// Item is one thing to decide on.
type Item struct {
	Message, Data []byte
	Connection    *Connection
	Attempt       int64
	Cause         string
}

// Connection is what a security exit sees.
type Connection struct {
	Protocol, RemoteAddress, User, Password, ClientID, CertificateSubject, Identity string
}

// fields lists the fields by their numbers.
func (c *Connection) fields() []*string {
	return []*string{&c.Protocol, &c.RemoteAddress, &c.User, &c.Password, &c.ClientID, &c.CertificateSubject, &c.Identity}
}

// Answer holds the next results of a call.
type Answer struct {
	ID      uint64
	Results []Result
}

// Result is the decision on one item.
type Result struct {
	Action                  Action
	Message, Data           []byte
	NullData, SuppressExit  bool
	Address, Text, Identity string
	Feedback, After         int64
	Chain, Kinds            uint64
}

// Last reports whether the call's remaining items go unanswered.
func (r *Result) Last() bool { return r.Action == Again || r.Action == Stop || r.SuppressExit }

// BeginCall starts a frame in buf. Items follow.
func BeginCall(buf []byte, id uint64, kind Kind, route string) []byte {
	return appendString(appendNumber(appendNumber(beginFrame(buf), 1, id), 2, uint64(kind)), 3, route)
}

// Append adds the item to a call.
func (it *Item) Append(dst []byte) []byte {
	dst, start := beginNested(dst, 4)
	dst = appendBytes(appendBytes(dst, 1, it.Message), 2, it.Data)
	if it.Connection != nil {
		var inner int
		dst, inner = beginNested(dst, 3)
		for i, field := range it.Connection.fields() {
			dst = appendString(dst, byte(i+1), *field)
		}
		endNested(dst, inner)
	}
	dst = appendString(appendNumber(dst, 4, uint64(it.Attempt)), 5, it.Cause)
	endNested(dst, start)
	return dst
}

// Parse reads a frame, reusing Items. Their byte slices point into the frame.
func (c *Call) Parse(frame []byte) error {
	*c = Call{Items: c.Items[:0]}
	f := fields{rest: frame}
	for f.next() {
		switch f.number {
		case 1:
			c.ID = f.value
		case 2:
			c.Kind = Kind(f.value)
		case 3:
			c.Route = string(f.content)
		case 4:
			c.Items = append(c.Items, Item{})
			f.err = c.Items[len(c.Items)-1].parse(f.content)
		}
	}
	return f.err
}

func (it *Item) parse(b []byte) error {
	f := fields{rest: b}
	for f.next() {
		switch f.number {
		case 1:
			it.Message = f.content
		case 2:
			it.Data = f.content
		case 3:
			it.Connection = new(Connection)
			f.err = it.Connection.parse(f.content)
		case 4:
			it.Attempt = int64(f.value)
		case 5:
			it.Cause = string(f.content)
		}
	}
	return f.err
}

func (c *Connection) parse(b []byte) error {
	f, known := fields{rest: b}, c.fields()
	for f.next() {
		if int(f.number) <= len(known) {
			*known[f.number-1] = string(f.content)
		}
	}
	return f.err
}

// BeginAnswer starts a frame in buf. Results follow.
func BeginAnswer(buf []byte, id uint64) []byte { return appendNumber(beginFrame(buf), 1, id) }

// Append adds the result to an answer.
func (r *Result) Append(dst []byte) []byte {
	dst, start := beginNested(dst, 2)
	dst = appendNumber(dst, 1, uint64(r.Action))
	dst = appendBytes(dst, 2, r.Message)
	dst = appendBytes(dst, 3, r.Data)
	dst = appendFlag(dst, 4, r.NullData)
	dst = appendString(dst, 5, r.Address)
	dst = appendNumber(dst, 6, uint64(r.Feedback))
	dst = appendString(dst, 7, r.Text)
	dst = appendNumber(dst, 8, r.Chain)
	dst = appendFlag(dst, 9, r.SuppressExit)
	dst = appendString(dst, 10, r.Identity)
	dst = appendNumber(dst, 11, uint64(r.After))
	dst = appendNumber(dst, 12, r.Kinds)
	endNested(dst, start)
	return dst
}

// Parse reads a frame that must answer call id with 1 to most results, reusing Results.
// Their byte slices point into the frame.
func (a *Answer) Parse(frame []byte, id uint64, most int) error {
	*a = Answer{Results: a.Results[:0]}
	f := fields{rest: frame}
	for f.next() {
		switch n := len(a.Results); f.number {
		case 1:
			a.ID = f.value
		case 2:
			if n == most || n > 0 && a.Results[n-1].Last() {
				return errors.New("more results than were asked for")
			}
			a.Results = append(a.Results, Result{})
			f.err = a.Results[n].parse(f.content)
		}
	}
	switch {
	case f.err != nil:
		return fmt.Errorf("before offset %d: %w", len(frame)-len(f.rest)+1, f.err)
	case a.ID != id:
		return fmt.Errorf("an answer to call %d during call %d", a.ID, id)
	case len(a.Results) == 0:
		return errors.New("an answer without results")
	default:
		return nil
	}
}

func (r *Result) parse(b []byte) error {
	f := fields{rest: b}
	for f.next() {
		switch f.number {
		case 1:
			r.Action = Action(f.value)
		case 2:
			r.Message = f.content
		case 3:
			r.Data = f.content
		case 4:
			r.NullData = f.value != 0
		case 5:
			r.Address = string(f.content)
		case 6:
			r.Feedback = int64(f.value)
		case 7:
			r.Text = string(f.content)
		case 8:
			r.Chain = f.value
		case 9:
			r.SuppressExit = f.value != 0
		case 10:
			r.Identity = string(f.content)
		case 11:
			r.After = int64(f.value)
		case 12:
			r.Kinds = f.value
		}
	}
	switch {
	case f.err != nil:
		return f.err
	case r.Action < Pass || r.Action > Stop:
		return fmt.Errorf("unknown action %d", r.Action)
	case r.Chain > SuppressChain:
		return fmt.Errorf("unknown chain code %d", r.Chain)
	default:
		return nil
	}
}
