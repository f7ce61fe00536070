package hub

import (
	"fmt"
	"testing"

	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/message"
)

func TestEnvelopesCannotForge(t *testing.T) {
	users := map[string]access.User{"ann": {Rules: access.Rules{Publish: []string{"in", "mine"}}}, "peer": {TrustedBridge: true}}
	forged := message.Fields{field(message.UserID, "root"), field("JMS_IBM_MQMD_UserIdentifier", "mqm"), field("JMS_CMQ_Address", "x"), field("a", "b")}
	for _, atMostOnce := range []bool{false, true} {
		in := read("in")
		in.AtMostOnce = atMostOnce
		r := start(t, named(users), in)
		s := r.source(in)
		vouch := func(user string, opened *message.Message) *message.Fault {
			ok(t, r.client(user).NewPublisher(nothing).Publish(texts("in", "1 2")))
			return s.Vouch(&must(s.next())[1], opened)
		}
		m := message.Message{Properties: forged, Headers: message.Fields{field(message.ReplyTo, "queue:///mine")}, Original: message.Original{Format: "mq"}}
		equal(t, vouch("ann", &m), nil)
		equal(t, fmt.Sprint(m.Properties, m.Original.Format), fmt.Sprint(message.Fields{field("a", "b"), field(message.UserID, "ann")}, ""))
		m.Properties = forged
		equal(t, vouch("peer", &m), nil)
		equal(t, len(m.Properties), len(forged))
		for _, m := range []message.Message{
			{Headers: message.Fields{field(message.ReplyTo, "queue:///theirs")}},
			{Properties: message.Fields{field("JMS_IBM_MQMD_ReplyToQ", "theirs")}},
			{Properties: message.Fields{field(message.ReplyTo, "theirs")}},
		} {
			equal(t, vouch("ann", &m).Reason, message.ReasonNotAuthorized)
		}
		equal(t, s.Vouch(new(message.Message), &m).Reason, message.ReasonNotAuthorized)
	}
}
