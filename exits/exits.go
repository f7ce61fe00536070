// Package exits is for writing crossmq exits: programs that see, change and decide on what passes through a bridge.
//
// An exit's main function calls Serve with the functions that it has. They are called one at a time, in order.
// After a crash or a retry an exit may see a message again.
package exits

import (
	"time"

	"github.com/crossmq/crossmq/exits/internal/wire"
	"github.com/crossmq/crossmq/message"
)

// Exit holds an exit's functions. Any may be nil.
//
// Message, Send and Receive return nil to pass, or Drop, Reject, Retry or Stop. Any other error rejects.
// An error's text goes into logs and dead letters, so it should not quote the message.
type Exit struct {
	// Start gets the configured data string before any other call. While it fails, the exit's routes wait.
	Start func(data string) error
	// End is called when the bridge stops in good order.
	End func() error

	// Message may change anything in m, in place or by replacing it.
	Message func(m *Message) error
	// Send and Receive return the bytes that go on. They may change data, but not keep it.
	Send, Receive func(data []byte) ([]byte, error)
	// Security refuses a connection with an error, or admits it. An empty identity leaves it as it was.
	Security func(c Connection) (identity string, err error)
	// Retry decides whether and when a message that could not be delivered is tried again.
	Retry func(f Failure) (again bool, after time.Duration)
}

// Message is a message, with what an exit may say about it. It, its lists of fields and Body.Data are reused once the
// function returns: clone them to keep them. The names and values of fields may be kept.
type Message struct {
	// Changes to Address and Partition, which tell where the message came from, have no effect.
	message.Message
	// Route is the route's name.
	Route string

	// SendTo, if set, replaces the address on each of the route's targets.
	SendTo string
	// Chain says whether the later exits of the chain see this message.
	Chain Chain
	// SuppressExit asks not to be called again for this route until the bridge restarts.
	SuppressExit bool
}

// Set gives a value to the header field of that name, or else to every such property, adding one if there is none.
func (m *Message) Set(name string, v message.Value) {
	fields, found := m.fieldsOf(name), false
	for i := range *fields {
		if field := &(*fields)[i]; field.Name == name {
			field.Value, found = v, true
		}
	}
	if !found {
		*fields = append(*fields, message.Field{Name: name, Value: v})
	}
}

// Get returns the header field of that name, or else the first such property, or the absent value.
func (m *Message) Get(name string) message.Value { return m.fieldsOf(name).Get(name) }

// Delete removes the header field of that name, or else every such property.
func (m *Message) Delete(name string) {
	fields := m.fieldsOf(name)
	*fields = fields.Without(name)
}

func (m *Message) fieldsOf(name string) *message.Fields {
	if message.HeaderType(name) != message.Absent {
		return &m.Headers
	}
	return &m.Properties
}

// Chain overrides the rule that later exits see just the messages that pass.
type Chain uint8

// The overrides.
const (
	ContinueChain Chain = wire.ContinueChain // they see it though it is dropped or rejected, which they cannot undo
	SuppressChain Chain = wire.SuppressChain // they do not see it
)

// Connection is an application that has connected to a listener.
type Connection struct {
	Protocol, RemoteAddress, User, Password, ClientID, CertificateSubject string
	// Identity is what an earlier exit of the chain named.
	Identity string
}

// Failure is a message that could not be delivered. Message is reused as a message exit's is.
type Failure struct {
	Message *message.Message
	Route   string
	// Attempt counts the attempts that have failed.
	Attempt int
	Cause   string
}

// verdict is comparable, so that errors.Is matches equal ones.
type verdict struct {
	action   wire.Action
	feedback int
	why      string
}

func (v verdict) Error() string { return v.why }

// Drop discards the message, which is counted. Only a message exit may.
func Drop() error { return verdict{action: wire.Drop, why: "dropped"} }

// Reject makes the message, as it was before the chain, a dead letter with that feedback code. 0 stands for 268.
func Reject(feedback int, why string) error { return verdict{wire.Reject, feedback, why} }

// Retry has the message offered again after a wait. Those behind it wait too.
func Retry(why string) error { return verdict{action: wire.Again, why: why} }

// Stop stops the route. The message stays at the source.
func Stop(why string) error { return verdict{action: wire.Stop, why: why} }
