package hub

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

func expiring(address string, in time.Duration) []message.Message {
	batch := texts(address, "brief")
	batch[0].Headers = message.Fields{{Name: message.Expiration, Value: message.LongValue(time.Now().Add(in).UnixMilli())}}
	return batch
}

func TestWaitingMessagesExpire(t *testing.T) {
	r := start(t, Local("app"))
	c := r.client("")
	subscribe(c, Subscription{Address: "topic://away", Name: "n", Durable: true}).Close()
	idle := subscribe(c, Subscription{Address: "topic://idle", Window: 9})
	kept := r.sink(true)
	kept.offerAll(expiring("topic://kept", 20*time.Millisecond), retain)
	equal(t, kept.settled(), "A")

	o := r.sink(false)
	addresses := []string{"queue", "topic://nobody", "topic://away", "topic://idle"}
	for _, address := range addresses {
		o.offerAll(expiring(address, 20*time.Millisecond))
	}
	o.offerAll(expiring("queue", time.Hour))
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for n := 0; n < len(addresses); {
		for _, outcome := range must(o.Outcomes(ctx)) {
			fault, _ := errors.AsType[*message.Fault](outcome.Cause)
			equal(t, outcome.Status, bridge.Rejected)
			equal(t, fault.Reason, message.ReasonExpired)
			n++
		}
	}
	equal(t, idle.words(), "")
	equal(t, subscribe(c, Subscription{Address: "queue", Window: 9}).words(), "brief")
	r.mu.Lock()
	defer r.mu.Unlock()
	equal(t, len(r.retained)+r.retainedBytes, 0)
}

func TestTakeDoesNotWaitForASweep(t *testing.T) {
	r := start(t, Local("app"))
	c, o := subscribe(r.client(""), Subscription{Address: "q", Window: 1}), r.sink(false)
	o.offerAll(expiring("q", 0))
	o.offer("q", "next")
	equal(t, c.words(), "next")
	equal(t, o.settled(), "R")
	c.ackAll()
	forwarded := &expiring("q", 0)[0] // by a route with expired: forward
	ok(t, o.Offer(t.Context(), []bridge.Outbound{{Address: "q", Message: forwarded}}))
	equal(t, c.words(), "brief")
}

func TestAClientsMessageExpiresInATemporaryQueue(t *testing.T) {
	c := start(t, Local("app")).client("")
	name := must(c.CreateTemporary())
	p := c.NewPublisher(nothing)
	ok(t, p.Publish(append(expiring(name, 0), texts(name, "next")...)))
	equal(t, results(p), "AA")
	equal(t, subscribe(c, Subscription{Address: name, Window: 9}).words(), "next")
}

func TestAnAnswerThatIsNeverSettledHoldsItsRouteOnlyUntilItExpires(t *testing.T) {
	r := start(t, Local("app"))
	c, o := r.client(""), must(r.OpenSink(t.Context(), bridge.Publication{Replies: true})).(*outlet)
	name := must(c.CreateTemporary())
	asker := subscribe(c, Subscription{Address: name, Window: 9})
	o.offerAll(expiring(name, time.Hour))
	equal(t, asker.words(), "brief")
	r.sweep()
	equal(t, o.settled(), "")
	r.mu.Lock()
	asker.taken.items()[0].item.expires = 1
	r.mu.Unlock()
	r.sweep()
	equal(t, o.settled(), "R")
	asker.ackAll()
	equal(t, o.settled(), "")
}

func TestADeliveryThatHasBegunCanOutliveItsExpiry(t *testing.T) {
	for _, c := range []struct {
		finishes, kept bool
		want           string
	}{{true, true, "begun!"}, {true, false, ""}, {false, true, ""}} {
		r := start(t, Local("app"))
		client, s := r.client(""), Subscription{Address: "topic://a", Name: "n", Durable: true, Window: 9, Finishes: c.finishes}
		consumer, o := subscribe(client, s), r.sink(c.kept)
		o.offer("topic://a", "begun")
		equal(t, consumer.words(), "begun")
		o.offer("topic://a", "waiting")
		consumer.Close()
		r.mu.Lock()
		for _, it := range r.named["n"].ready.items() {
			it.expires = 1
		}
		r.mu.Unlock()
		r.sweep()
		equal(t, subscribe(client, s).words(), c.want)
	}
}
