//go:build lab

package conformance

import (
	"fmt"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/internal/netx"
	mapping "github.com/crossmq/crossmq/mapping/amqp"
	"github.com/crossmq/crossmq/message"
)

// bothForms returns m, and m as it is when it has come from an AMQP source.
func (r amqpRig) bothForms(m message.Message) []message.Message {
	data, err := mapping.NewEncoder(mapping.Profile{}).Append(nil, &m, mapping.Hop{})
	r.check(err)
	var arrived message.Message
	new(mapping.Decoder).Decode(&arrived, data, 0)
	return []message.Message{m, arrived}
}

func TestAMQPAMessageThatIsDueKeepsItsPlaceOnArtemis(t *testing.T) {
	t.Parallel()
	r := newAMQPRig(t, lab.Get(t).Artemis, netx.Peer{})
	for _, c := range []struct{ headers, properties string }{
		{`,"JMSDeliveryTime":1700000000000`, ``},
		{`,"JMSDeliveryTime":1700000000000`, `"JMS_AMQP_MA_x-opt-delivery-delay":3600000`},
		{`,"JMSTimestamp":1700000000000`, `"JMS_AMQP_MA_x-opt-delivery-delay":3600000`},
		{``, `"JMS_AMQP_MA_x-opt-delivery-delay":0`},
	} {
		for _, m := range r.bothForms(messagetest.Parse(`{"headers":{"JMSDeliveryMode":2` + c.headers + `},"properties":{` + c.properties + `},"text":"due"}`)) {
			queue := r.queue(nil)
			r.put(queue, amqpNumbered(0, 2)...)
			r.put(queue, m)
			r.put(queue, amqpNumbered(2, 3)...)
			got := r.take(r.source(bridge.Subscription{Address: queue}), 4, true)
			r.equal(amqpBodies(got), []string{"0", "1", "due", "2"})
			r.equal(messagetest.Canonical(&got[2]), messagetest.Canonical(&m))
		}
	}
}

func TestAMQPArtemisHoldsAMessageThatIsNotDue(t *testing.T) {
	t.Parallel()
	r := newAMQPRig(t, lab.Get(t).Artemis, netx.Peer{})
	queue, now := r.queue(nil), time.Now().UnixMilli()
	r.put(queue, messagetest.Parse(fmt.Sprintf(`{"headers":{"JMSDeliveryTime":%d}}`, now+3600000)),
		messagetest.Parse(fmt.Sprintf(`{"headers":{"JMSTimestamp":%d},"properties":{"JMS_AMQP_MA_x-opt-delivery-delay":3600000}}`, now)),
		messagetest.Parse(`{"properties":{"JMS_AMQP_MA_x-opt-delivery-delay":3600000}}`), message.Message{Body: message.Text("plain")})
	r.equal(amqpBodies(r.take(r.source(bridge.Subscription{Address: queue}), 1, true)), []string{"plain"})
}

// These are the marks of a message in Artemis's dead-letter or expiry queue, by the protocol that it was sent in.
func TestAMQPArtemisTakesItsOwnDeadLetterBack(t *testing.T) {
	t.Parallel()
	r := newAMQPRig(t, lab.Get(t).Artemis, netx.Peer{})
	for _, origin := range []string{"JMS_AMQP_MA_x-opt-ORIG-ADDRESS", "_AMQ_ORIG_ADDRESS"} {
		queue := r.queue(nil)
		from := func(address, text string) message.Message {
			return messagetest.Parse(fmt.Sprintf(`{"headers":{"JMSDeliveryMode":2},"properties":{"_AMQ_DUPL_ID":"own",%q:%q},"text":%q}`, origin, address, text))
		}
		diverted, letters := from("elsewhere", "diverted"), r.bothForms(from(queue, "back"))
		r.put(queue, diverted, diverted, letters[0], letters[1])
		r.put(queue+"::"+queue, letters[0], message.Message{Body: message.Text("last")})
		source := r.source(bridge.Subscription{Address: queue})
		got := r.take(source, 2, true)
		r.equal(amqpBodies(got[:2]), []string{"diverted", "back"})
		r.equal(messagetest.Canonical(&got[1]), messagetest.Canonical(&letters[0]))
		got = append(got, r.take(source, 5-len(got), true)...)
		r.equal(amqpBodies(got[2:]), []string{"back", "back", "last"})
	}
}
