package hub

import (
	"github.com/crossmq/crossmq/message"
)

// CheckReplies returns why the client may not name one of m's reply addresses, if so. Publish refuses such a message.
func (c *Conn) CheckReplies(m *message.Message) *message.Fault {
	fault := c.checkReply(m.Headers.Get(message.ReplyTo).Str())
	for i := 0; fault == nil && i < len(m.Properties); i++ {
		if f := &m.Properties[i]; namesReplyQueue(f.Name) {
			fault = c.checkReply(f.Value.Text())
		}
	}
	return fault
}

// vet authorises m's reply address and stamps its user id. routed says that routes will see it.
func (c *Conn) vet(m *message.Message, stamper *stamper, routed bool) *message.Fault {
	if fault := c.CheckReplies(m); fault != nil {
		return fault
	}
	if prefix := c.hub.setup.TopicPrefix; prefix != "" && routed {
		if headers, renamed := c.hub.renameReply(m.Headers, func(name string) string { return prefix + name }); renamed {
			m.Headers, m.Original = headers, message.Original{}
		}
	}
	if !c.identity.Trusted {
		stamper.stamp(m, c.identity.Name)
	}
	return nil
}

func (c *Conn) checkReply(reply string) *message.Fault {
	if reply == "" {
		return nil
	}
	if at := c.hub.replyPlace(reply); c.identity.MayPublish(at.name) || c.hub.hasTemporary(at) {
		return nil
	}
	return message.Faultf(message.ReasonNotAuthorized, "not authorised to have replies sent to %.200q", reply)
}
