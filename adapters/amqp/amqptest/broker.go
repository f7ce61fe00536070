// Package amqptest is a small AMQP 1.0 broker in memory, for tests and the demo. It has queues, made on demand,
// with credit, settlement and redelivery in order. It takes any login, and one session on a connection.
package amqptest

import (
	"cmp"
	"net"
	"slices"
	"sync"
)

// Verdict is the broker's answer to a message. The zero Verdict accepts it.
type Verdict struct {
	Action Action
	// Condition is the AMQP error that goes with Reject, Detach and Close, if any.
	Condition string
}

// Action is what the broker does with a message.
type Action uint8

// The actions. Only Accept stores the message.
const (
	Accept Action = iota
	Reject
	Release
	Modify
	Ignore // no answer
	Detach // the link
	Close  // the connection
)

// Config sets a broker's behaviour. Its functions run under the broker's lock, and may be nil.
type Config struct {
	// Product is the name that the broker gives itself.
	Product string
	// MaxMessageSize is advertised, not enforced.
	MaxMessageSize uint64
	// Full is a queue whose senders get no credit.
	Full string
	// Admit reports whether a link may attach.
	Admit func(Link) bool
	// Judge answers a message, given as its encoded sections.
	Judge func(address string, message []byte) Verdict
}

// Link is what a client asked for when it attached.
type Link struct {
	Name, Address string
	Capabilities  []string
	Durable       bool
}

// Broker is safe for concurrent use.
type Broker struct {
	config   Config
	listener net.Listener
	running  sync.WaitGroup

	mu      sync.Mutex
	queues  map[string][]stored
	clients []*client
	serial  int
	closed  bool
}

type stored struct {
	serial int
	data   []byte
}

// Start listens on a free loopback port. The broker must be closed.
func Start(config Config) (*Broker, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	b := &Broker{config: config, listener: listener, queues: map[string][]stored{}}
	b.running.Go(b.accept)
	return b, nil
}

// Addr returns the broker's host:port.
func (b *Broker) Addr() string { return b.listener.Addr().String() }

// Put adds a message, given as its encoded sections, to a queue.
func (b *Broker) Put(queue string, message []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.store(queue, message)
	b.deliver()
}

// Messages returns those that wait in a queue, leaving out any that a client holds.
func (b *Broker) Messages(queue string) [][]byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	var messages [][]byte
	for _, m := range b.queues[queue] {
		messages = append(messages, m.data)
	}
	return messages
}

// Disconnect drops every connection without a word.
func (b *Broker) Disconnect() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range b.clients {
		_ = c.socket.Close()
		c.detachAll()
	}
}

// Close stops the broker and waits for its goroutines.
func (b *Broker) Close() {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	_ = b.listener.Close()
	b.Disconnect()
	b.running.Wait()
}

func (b *Broker) accept() {
	for {
		socket, err := b.listener.Accept()
		if err != nil {
			return
		}
		b.mu.Lock()
		if b.closed {
			_ = socket.Close()
		}
		c := newClient(b, socket)
		b.clients = append(b.clients, c)
		b.running.Go(c.read)
		b.running.Go(c.write)
		b.mu.Unlock()
	}
}

func (b *Broker) store(queue string, data []byte) {
	b.serial++
	b.queues[queue] = append(b.queues[queue], stored{b.serial, data})
}

// requeue puts messages back in the places that they had.
func (b *Broker) requeue(queue string, messages []stored) {
	if len(messages) > 0 {
		b.queues[queue] = append(messages, b.queues[queue]...)
		slices.SortFunc(b.queues[queue], func(x, y stored) int { return cmp.Compare(x.serial, y.serial) })
	}
}

// deliver sends whatever a client has room for.
func (b *Broker) deliver() {
	for _, c := range b.clients {
		c.deliver()
	}
}
