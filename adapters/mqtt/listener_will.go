package mqtt

import (
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/bridge/hub"
	mapping "github.com/crossmq/crossmq/mapping/mqtt"
	"github.com/crossmq/crossmq/message"
)

func (c *client) checkWill() error {
	if c.will == nil {
		return nil
	}
	if err := mapping.CheckTopic(c.will.Address); err != nil {
		return object(packets.ConnackTopicNameInvalid, "the will: %v", err)
	}
	if route := c.conn.Route(c.will.Address); route.Status != hub.Accepted {
		return object(refusalCode(route.Fault), "the will: %s", route.Fault.Text)
	}
	if fault := c.conn.CheckReplies(new(willMessage(*c.will))); fault != nil {
		return object(refusalCode(fault), "the will: %s", fault.Text)
	}
	return nil
}

// willMessage reads a will, whose content is as in a PUBLISH of MQTT 5. Its expiry counts from now.
func willMessage(w hub.Will) message.Message {
	m := new(mapping.Decoder).Decode(w.Content, w.Retain, time.Now().UnixMilli())
	m.Address = w.Address
	w.QoS.Mark(&m)
	return m
}

// willDelay is cut short by the end of the session (MQTT-3.1.2-8).
func (t *terms) willDelay() time.Duration {
	return min(t.will.Delay, time.Duration(t.expiry)*time.Second)
}

// lodgeWill puts the client's will, if it has one, in place of that of its last connection.
func (c *client) lodgeWill(resumed bool) {
	var lodged *hub.Will
	if c.will != nil {
		lodged = new(*c.will)
		lodged.Delay, c.willUnsaved = c.willDelay(), true
	}
	c.conn.SetWill(lodged, resumed)
}

// leaveWill follows the end of the connection. A normal DISCONNECT has cleared c.will.
func (c *client) leaveWill() {
	if c.will == nil {
		c.conn.DropWill()
	} else {
		c.conn.ReleaseWill(c.willDelay())
	}
}
