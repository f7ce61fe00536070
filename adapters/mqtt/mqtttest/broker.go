// Package mqtttest is a small MQTT 5 and 3.1.1 broker for tests and the demo, on the paho libraries' packets.
// It has sessions, QoS 0 to 2, wildcards, shared subscriptions and retained messages. It listens on loopback,
// trusts its clients, keeps everything in memory without limit, and lets nothing expire.
package mqtttest

import (
	"maps"
	"net"
	"slices"
	"sync"

	"github.com/eclipse/paho.golang/packets"

	mapping "github.com/crossmq/crossmq/mapping/mqtt"
)

// Window is how many messages a client may have in flight to the broker, and an MQTT 3.1.1 client from it.
// It is Mosquitto's default.
const Window = 20

// Broker is a running broker. It is safe for concurrent use.
type Broker struct {
	listener net.Listener
	workers  sync.WaitGroup

	mu       sync.Mutex
	closed   bool
	clients  map[*client]bool
	sessions map[string]*session
	retained map[string]*packets.Publish
	turns    map[string]int // by shared subscription
}

// Start listens on a free loopback port. The broker must be closed.
func Start() (*Broker, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	b := &Broker{
		listener: listener, clients: map[*client]bool{}, sessions: map[string]*session{},
		retained: map[string]*packets.Publish{}, turns: map[string]int{},
	}
	b.workers.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			b.workers.Go(func() { b.Serve(conn) })
		}
	})
	return b, nil
}

// Addr returns the broker's host:port.
func (b *Broker) Addr() string { return b.listener.Addr().String() }

// URL returns the broker's mqtt:// URL.
func (b *Broker) URL() string { return "mqtt://" + b.Addr() }

// Sessions returns the sorted client ids that have a session, connected or not.
func (b *Broker) Sessions() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Sorted(maps.Keys(b.sessions))
}

// Filters returns what a session has subscribed to, sorted.
func (b *Broker) Filters(clientID string) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Sorted(maps.Keys(b.sessions[clientID].subscriptions))
}

// Drop cuts every connection, as a network failure would.
func (b *Broker) Drop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for c := range b.clients {
		b.detach(c)
	}
}

// Close stops the broker and waits for its goroutines.
func (b *Broker) Close() {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	_ = b.listener.Close()
	b.Drop()
	b.workers.Wait()
}

// Serve speaks MQTT on a connection, such as a WebSocket, until it ends, and closes it.
func (b *Broker) Serve(conn net.Conn) {
	c := newClient(conn)
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(c.flush)

	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.detach(c)
	b.clients[c] = !b.closed
	for b.clients[c] {
		b.mu.Unlock()
		p, err := c.read()
		b.mu.Lock()
		if err != nil || !b.clients[c] || !b.handle(c, p) {
			return
		}
	}
}

func (b *Broker) detach(c *client) {
	delete(b.clients, c)
	c.close()
	if s := c.session; s != nil && s.client == c {
		if s.client = nil; !s.kept {
			delete(b.sessions, s.id)
		}
	}
}

// handle reports whether the connection goes on.
func (b *Broker) handle(c *client, packet packets.Packet) bool {
	s := c.session
	if p, ok := packet.(*packets.Connect); ok && s == nil {
		b.connect(c, p)
		return true
	}
	if s == nil {
		return false
	}
	switch p := packet.(type) {
	case *packets.Subscribe:
		b.subscribe(s, p)
	case *packets.Unsubscribe:
		for _, address := range p.Topics {
			delete(s.subscriptions, address)
		}
		c.send(&packets.Unsuback{PacketID: p.PacketID, Reasons: make([]byte, len(p.Topics)), Properties: &packets.Properties{}})
	case *packets.Publish:
		b.publish(p)
		if p.QoS > 0 {
			c.ack(packets.PUBACK+p.QoS-1, p.PacketID)
		}
	case *packets.Pubrel:
		c.ack(packets.PUBCOMP, p.PacketID)
	case *packets.Pubrec:
		s.release(p.PacketID)
	case *packets.Puback:
		s.complete(p.PacketID)
	case *packets.Pubcomp:
		s.complete(p.PacketID)
	case *packets.Pingreq:
		c.send(&packets.Pingresp{})
	default:
		return false
	}
	return true
}

func (b *Broker) connect(c *client, p *packets.Connect) {
	if old := b.sessions[p.ClientID]; old != nil && old.client != nil {
		b.detach(old.client)
	}
	s, resumed := b.sessions[p.ClientID]
	if resumed = resumed && !p.CleanStart; !resumed {
		s = &session{id: p.ClientID, subscriptions: map[string]subscription{}}
		b.sessions[s.id] = s
	}
	expiry := p.Properties.SessionExpiryInterval
	s.kept, s.window = expiry != nil && *expiry > 0, Window
	if n := p.Properties.ReceiveMaximum; n != nil {
		s.window = int(*n)
	}
	s.client, c.session = c, s
	c.send(&packets.Connack{SessionPresent: resumed, Properties: &packets.Properties{ReceiveMaximum: new(uint16(Window))}})
	s.resume()
}

func (b *Broker) subscribe(s *session, p *packets.Subscribe) {
	answer := &packets.Suback{PacketID: p.PacketID, Properties: &packets.Properties{}}
	for _, o := range p.Subscriptions {
		filter, group, err := mapping.ParseFilter(o.Topic)
		if err != nil {
			answer.Reasons = append(answer.Reasons, packets.SubackUnspecifiederror)
			continue
		}
		answer.Reasons = append(answer.Reasons, o.QoS)
		_, known := s.subscriptions[o.Topic]
		s.subscriptions[o.Topic] = subscription{o, p.Properties.SubscriptionIdentifier}
		if group != "" || o.RetainHandling == packets.RetainDoNotSend || known && o.RetainHandling == packets.RetainSendOnSubscribeIfNew {
			continue
		}
		for _, topic := range slices.Sorted(maps.Keys(b.retained)) {
			if filter.Overlaps(mapping.Filter(topic)) {
				s.enqueue(b.retained[topic], s.subscriptions[o.Topic], true)
			}
		}
	}
	s.client.send(answer)
	s.deliver()
}

func (b *Broker) publish(p *packets.Publish) {
	if p.Retain {
		if b.retained[p.Topic] = p; len(p.Payload) == 0 {
			delete(b.retained, p.Topic)
		}
	}
	give := func(s *session, o subscription) {
		s.enqueue(p, o, p.Retain && o.RetainAsPublished)
		s.deliver()
	}
	shares := map[string][]string{}
	for id, s := range b.sessions {
		for address, o := range s.subscriptions {
			switch filter, group, _ := mapping.ParseFilter(address); {
			case !filter.Overlaps(mapping.Filter(p.Topic)):
			case group == "":
				give(s, o)
			default:
				shares[address] = append(shares[address], id)
			}
		}
	}
	for address, members := range shares {
		slices.Sort(members)
		s := b.sessions[members[b.turns[address]%len(members)]]
		b.turns[address]++
		give(s, s.subscriptions[address])
	}
}
