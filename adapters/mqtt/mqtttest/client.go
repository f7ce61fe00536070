package mqtttest

import (
	"bufio"
	"bytes"
	"errors"
	"math"
	"net"
	"sync"

	"github.com/eclipse/paho.golang/packets"
	packets311 "github.com/eclipse/paho.mqtt.golang/packets"
)

// client is one connection. It presents MQTT 3.1.1 packets as their MQTT 5 equivalents.
type client struct {
	conn    net.Conn
	reader  *bufio.Reader
	version byte
	session *session

	mu      sync.Mutex
	changed sync.Cond
	out     bytes.Buffer // without limit, so that a slow client never blocks the broker
	closed  bool
}

func newClient(conn net.Conn) *client {
	c := &client{conn: conn, reader: bufio.NewReader(conn)}
	c.changed.L = &c.mu
	return c
}

func (c *client) read() (packets.Packet, error) {
	if c.version == 0 {
		const shortestConnect = 14
		head, err := c.reader.Peek(shortestConnect)
		_, rest, _ := bytes.Cut(head, []byte("MQTT"))
		if err != nil || len(rest) == 0 {
			return nil, errors.New("no CONNECT")
		}
		c.version = rest[0]
	}
	if c.version != 5 {
		return c.read311()
	}
	p, err := packets.ReadPacket(c.reader)
	if err != nil {
		return nil, err
	}
	return p.Content, nil
}

func (c *client) read311() (packets.Packet, error) {
	packet, err := packets311.ReadPacket(c.reader)
	if err != nil {
		return nil, err
	}
	switch p := packet.(type) {
	case *packets311.ConnectPacket:
		properties := &packets.Properties{}
		if !p.CleanSession {
			properties.SessionExpiryInterval = new(uint32(math.MaxUint32))
		}
		return &packets.Connect{ClientID: p.ClientIdentifier, CleanStart: p.CleanSession, Properties: properties}, nil
	case *packets311.SubscribePacket:
		subscribe := &packets.Subscribe{PacketID: p.MessageID, Properties: &packets.Properties{}}
		for i, topic := range p.Topics {
			subscribe.Subscriptions = append(subscribe.Subscriptions, packets.SubOptions{Topic: topic, QoS: p.Qoss[i]})
		}
		return subscribe, nil
	case *packets311.UnsubscribePacket:
		return &packets.Unsubscribe{PacketID: p.MessageID, Topics: p.Topics}, nil
	case *packets311.PublishPacket:
		return &packets.Publish{
			Topic: p.TopicName, PacketID: p.MessageID, QoS: p.Qos, Retain: p.Retain, Payload: p.Payload, Properties: &packets.Properties{},
		}, nil
	case *packets311.PubackPacket, *packets311.PubcompPacket:
		return &packets.Puback{PacketID: p.Details().MessageID}, nil
	case *packets311.PubrecPacket:
		return &packets.Pubrec{PacketID: p.MessageID}, nil
	case *packets311.PubrelPacket:
		return &packets.Pubrel{PacketID: p.MessageID}, nil
	case *packets311.PingreqPacket:
		return &packets.Pingreq{}, nil
	default:
		return &packets.Disconnect{}, nil
	}
}

// as311 returns nil for a packet that is the same in both versions.
func as311(packet packets.Packet) packets311.ControlPacket {
	switch p := packet.(type) {
	case *packets.Connack:
		return &packets311.ConnackPacket{FixedHeader: packets311.FixedHeader{MessageType: packets311.Connack}, SessionPresent: p.SessionPresent}
	case *packets.Suback:
		return &packets311.SubackPacket{
			FixedHeader: packets311.FixedHeader{MessageType: packets311.Suback}, MessageID: p.PacketID, ReturnCodes: p.Reasons,
		}
	case *packets.Unsuback:
		return &packets311.UnsubackPacket{FixedHeader: packets311.FixedHeader{MessageType: packets311.Unsuback}, MessageID: p.PacketID}
	case *packets.Publish:
		return &packets311.PublishPacket{
			FixedHeader: packets311.FixedHeader{MessageType: packets311.Publish, Qos: p.QoS, Retain: p.Retain, Dup: p.Duplicate},
			TopicName:   p.Topic, MessageID: p.PacketID, Payload: p.Payload,
		}
	default:
		return nil
	}
}

func (c *client) send(p packets.Packet) {
	c.update(func() {
		if older := as311(p); c.version != 5 && older != nil {
			_ = older.Write(&c.out)
		} else {
			_, _ = p.WriteTo(&c.out)
		}
	})
}

// ack sends an acknowledgement in its MQTT 3.1.1 form, which MQTT 5 reads as success.
func (c *client) ack(kind byte, id uint16) {
	first := kind << 4
	if kind == packets.PUBREL {
		first |= 2
	}
	c.update(func() { c.out.Write([]byte{first, 2, byte(id >> 8), byte(id)}) })
}

func (c *client) close() {
	c.update(func() { c.closed = true })
	_ = c.conn.Close()
}

func (c *client) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.changed.Signal()
}

// flush writes until the client is closed.
func (c *client) flush() {
	for {
		c.mu.Lock()
		for c.out.Len() == 0 && !c.closed {
			c.changed.Wait()
		}
		pending, closed := c.out.Bytes(), c.closed
		c.out = bytes.Buffer{}
		c.mu.Unlock()
		if closed {
			return
		}
		if _, err := c.conn.Write(pending); err != nil {
			return
		}
	}
}
