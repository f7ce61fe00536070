package hub

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/message"
)

func TestQueueWaitsAndRedeliversInOrder(t *testing.T) {
	r := start(t, Local("app"))
	o, c := r.sink(true), r.client("")
	o.offer("q", "1 2 3 4 5")
	equal(t, o.settled(), "")
	first := subscribe(c, Subscription{Address: "q"})
	equal(t, first.words(), "")
	first.SetCredit(3)
	equal(t, first.words(), "1 2 3")
	first.SetCredit(9)
	first.Settle(3, 3, Release)
	first.Settle(2, 2, Requeue)
	equal(t, first.words(), "2! 3 4 5")
	first.Settle(5, 5, Ack)
	equal(t, o.settled(), "")
	hangUp(c)

	second := subscribe(r.client(""), Subscription{Address: "q", Window: 9})
	equal(t, second.words(), "1! 2!! 4! 5!")
	second.Reject(2, 2, nil)
	second.ackAll()
	equal(t, o.settled(), "ARAAA")
	second.Close()
	equal(t, len(r.queues), 0)
}

func TestConsumersCompeteAndSelect(t *testing.T) {
	r := start(t, Local("app"))
	o, c := r.sink(false), r.client("")
	a, b := subscribe(c, Subscription{Address: "q", Window: 2}), subscribe(c, Subscription{Address: "q"})
	b.SetCredit(2)
	o.offer("q", "1 2 3 4 5 6 7")
	equal(t, a.words(), "1 3")
	b.SetCredit(0)
	equal(t, b.words(), "")
	equal(t, subscribe(c, Subscription{Address: "q", Window: 9, Select: oneOf("5", "7")}).words(), "5 7")
	a.ackAll()
	equal(t, a.words(), "2 4")
}

func TestDeliverToOne(t *testing.T) {
	r := start(t, Local("app"))
	o, c := r.sink(false), r.client("")
	with := func(priority int) *Consumer {
		return subscribe(c, Subscription{Address: "topic://t", Window: 9, Priority: priority})
	}
	standby, a, b, observer := with(4), with(2), with(2), with(0)
	o.offer("topic://t", "1 2 3 4")
	equal(t, a.words()+"|"+b.words()+"|"+standby.words()+"|"+observer.words(), "1 3|2 4||1 2 3 4")
	a.Close()
	b.Close()
	equal(t, standby.words(), "1! 2! 3! 4!")
	is(t, failure(c.Subscribe(Subscription{Address: "topic://t", Priority: 5})), ErrAddress)
}

func TestTopicWaitsForEverySubscription(t *testing.T) {
	r := start(t, Local("app"))
	o, c := r.sink(false), r.client("")
	o.offer("topic://a/b", "1 2")
	gone := subscribe(c, Subscription{Address: "topic://a/+", Window: 9})
	equal(t, gone.words(), "1 2")
	gone.Close()
	equal(t, o.settled(), "")

	a := subscribe(c, Subscription{Address: "topic://a/#", Window: 9})
	ok(t, a.AddFilter("+/b", false))
	b := subscribe(c, Subscription{Address: "topic://#", Window: 9, Select: oneOf("3")})
	o.offer("topic://a/b", "3 4")
	equal(t, a.words()+"|"+b.words(), "1 2 3 4|3")
	a.ackAll()
	equal(t, o.settled(), "AA")
	b.ackAll()
	equal(t, o.settled(), "AA")

	ok(t, a.RemoveFilter("a/#"))
	is(t, a.RemoveFilter("a/#"), ErrNotFound)
	equal(t, fmt.Sprint(a.Filters()), "[+/b]")
	hangUp(c)
	equal(t, len(r.subscriptions)+len(r.filters.root.next), 0)
}

func TestReflectedTopicIsABroker(t *testing.T) {
	setup := Local("app")
	setup.MaxQueued = 2
	r := start(t, setup)
	o, unrelated := r.sink(true), r.sink(true)
	o.offer("topic://t", "nobody")
	equal(t, o.settled(), "A")
	slow := subscribe(r.client(""), Subscription{Address: "topic://t", Window: 1})
	o.offer("topic://t", "1 2 3 4")
	equal(t, o.settled(), "AA")
	unrelated.offer("topic://u", "x")
	equal(t, unrelated.settled(), "A")
	equal(t, slow.words(), "1")
	slow.ackAll()
	equal(t, o.settled(), "A")
	slow.Close()
	equal(t, o.settled(), "A")
}

func TestNoLocal(t *testing.T) {
	r := start(t, Local("app"), read("topic://t"))
	me, you := r.client(""), r.client("")
	mine := subscribe(me, Subscription{Address: "topic://t", Window: 9, NoLocal: true})
	ok(t, me.NewPublisher(nothing).Publish(texts("topic://t", "mine")))
	ok(t, you.NewPublisher(nothing).Publish(texts("topic://t", "yours")))
	for _, m := range received(r.source(read("topic://t"))) {
		m.Address = "topic://t"
		r.sink(true).offerAll([]message.Message{*m})
	}
	equal(t, mine.words(), "yours")
}

func TestClosedRouteTakesItsMessagesBack(t *testing.T) {
	r := start(t, Local("app"))
	o, c := r.sink(false), r.client("")
	queue := subscribe(c, Subscription{Address: "q", Window: 2})
	o.offer("q", "1")
	equal(t, queue.words(), "1")
	o.offer("q", "2 3")
	o.offer("topic://t", "4")
	ok(t, o.Close(t.Context()))
	queue.Settle(1, 1, Release)
	equal(t, queue.words()+subscribe(c, Subscription{Address: "topic://t", Window: 9}).words(), "")
}

func TestSubscriptionStaysWithinItsRule(t *testing.T) {
	setup := named(map[string]access.User{"ann": {Rules: access.Rules{Subscribe: []string{"a/+"}}}})
	setup.MaxSubscriptions = 2
	c := start(t, setup).client("ann")
	for _, address := range []string{"topic://a/#", "topic://+/b", "topic://#", "b"} {
		is(t, failure(c.Subscribe(Subscription{Address: address})), ErrNotAuthorized)
	}
	consumer := subscribe(c, Subscription{Address: "topic://a/+"})
	is(t, consumer.AddFilter("#", false), ErrNotAuthorized)
	is(t, consumer.AddFilterWithRetained("#", false), ErrNotAuthorized)
	ok(t, consumer.AddFilter("a/b", false))
	is(t, consumer.AddFilter("a/c", false), ErrLimit)
	subscribe(c, Subscription{Address: "a/q"})
	is(t, failure(c.Subscribe(Subscription{Address: "a/q"})), ErrLimit)
}

func TestSubscriptionSharingPolicy(t *testing.T) {
	for _, c := range []struct {
		policy string
		shared bool
		want   error
	}{{"as_asked", false, ErrInUse}, {"as_asked", true, nil}, {"exclusive", true, ErrInUse}, {"sharable", false, nil}} {
		setup := Local("app")
		setup.DurableSharing = c.policy
		r := start(t, setup)
		s := Subscription{Address: "topic://t", Name: "n", Durable: true, Shared: c.shared, Window: 9, Wake: nothing}
		first := subscribe(r.client(""), s)
		second, err := r.client("").Subscribe(s)
		if is(t, err, c.want); err == nil {
			r.sink(false).offer("topic://t", "1 2")
			equal(t, first.words()+"|"+second.words(), "1|2")
		}
	}
}

func TestDurableSubscriptionWithoutADisk(t *testing.T) {
	r := start(t, named(nil))
	o, ann, bob := r.sink(false), r.client("ann"), r.client("bob")
	s := Subscription{Address: "topic://t", Name: "n", Durable: true, Window: 9}
	subscribe(ann, s).Close()
	o.offer("topic://t", "1")
	equal(t, o.settled(), "")
	is(t, failure(bob.Subscribe(s)), ErrNotAuthorized)
	is(t, bob.Unsubscribe("n"), ErrNotAuthorized)
	back := subscribe(ann, s)
	equal(t, back.Resumed(), true)
	equal(t, back.words(), "1")
	is(t, ann.Unsubscribe("n"), ErrInUse)
	back.Close()

	s.Address, s.Expiry = "topic://other", time.Millisecond
	replaced := subscribe(ann, s)
	equal(t, replaced.Resumed(), false)
	equal(t, subscribe(bob, Subscription{Address: "topic://t", Window: 9}).words(), "1")
	replaced.Close()
	for deadline := time.Now().Add(patience); !errors.Is(bob.Unsubscribe("n"), ErrNotFound); time.Sleep(time.Millisecond) {
		equal(t, time.Now().Before(deadline), true)
	}
}

func TestOnlyItsOwnerSetsASharedSubscriptionsExpiry(t *testing.T) {
	r := start(t, named(nil))
	s := Subscription{Address: "topic://t", Name: "n", Durable: true, Shared: true, Expiry: time.Hour, Window: 9}
	q := subscribe(r.client("ann"), s).queue
	s.Expiry = time.Second
	subscribe(r.client("bob"), s)
	equal(t, q.sub.Expiry, time.Hour)
	subscribe(r.client("ann"), s)
	equal(t, q.sub.Expiry, time.Second)
}

func TestRetainedMessages(t *testing.T) {
	setup := Local("app")
	setup.MaxRetained = 2
	r := start(t, setup)
	o := r.sink(true)
	o.offer("topic://a/2", "old two", retain)
	o.offer("topic://a/1", "one", retain)
	o.offer("topic://a/3", "many", retain)
	equal(t, o.settled(), "AAAR")
	c := subscribe(r.client(""), Subscription{Window: 9})
	ok(t, c.AddFilterWithRetained("a/+", false))
	ok(t, c.RemoveFilter("a/+"))
	equal(t, c.words(), "one* two*")
	o.offerAll([]message.Message{{Address: "topic://a/1"}}, retain)
	r.sink(false).offer("topic://a/2", "newer", retain)
	ok(t, c.AddFilterWithRetained("a/+", false))
	equal(t, c.words(), "newer")
}

func TestFilterIndexAgreesWithCovers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	address := func(levels ...string) string {
		picked := make([]string, 1+random.IntN(3))
		for i := range picked {
			picked[i] = levels[random.IntN(len(levels))]
		}
		return strings.Join(picked, "/")
	}
	x := filterIndex{Wildcards: access.Slashes()}
	var queues []*queue
	for len(queues) < 200 {
		if filter := address("a", "$b", "", "+", "#"); x.Check(filter) == nil {
			queues = append(queues, &queue{name: filter, sub: new(subscription)})
			x.add(filter, queues[len(queues)-1], false)
		}
	}
	for range 500 {
		topic := address("a", "$b", "", "c")
		for _, q := range queues {
			if slices.Contains(x.match(topic), match{queue: q}) != x.Covers(q.name, topic) {
				t.Fatalf("filter %q, topic %q", q.name, topic)
			}
		}
	}
}

// Whatever consumers do, a route is answered only for what one of them acknowledged, and in the end for everything.
func TestRandomConsumersLoseNothing(t *testing.T) {
	r := start(t, Local("app"))
	conn := r.client("")
	for seed := range uint64(300) {
		random, o := rand.New(rand.NewPCG(seed, 0)), r.sink(false)
		address := []string{"q", "topic://t"}[seed%2] + fmt.Sprint(seed)
		var consumers []*Consumer
		held, acknowledged := map[*Consumer][]Delivery{}, map[string]bool{}
		offered, answered := 0, 0
		step := func(action int) {
			if action == 0 || len(consumers) == 0 {
				consumers = append(consumers, subscribe(conn, Subscription{Address: address, Window: 1 + random.IntN(4), Priority: random.IntN(3)}))
			}
			i := random.IntN(len(consumers))
			c := consumers[i]
			held[c] = append(held[c], c.all()...)
			switch {
			case action == 1:
				o.offer(address, fmt.Sprint(offered, offered+1))
				offered += 2
			case action == 2:
				c.Close()
				consumers = slices.Delete(consumers, i, i+1)
			case len(held[c]) > 0:
				j, verdict := random.IntN(len(held[c])), Verdict(min(action-3, int(Ack)))
				d := held[c][j]
				held[c] = slices.Delete(held[c], j, j+1)
				c.Settle(d.Tag, d.Tag, verdict)
				if verdict == Ack {
					acknowledged[string(d.Message.Body.Data)] = true
				}
			}
			for range o.settled() {
				if !acknowledged[fmt.Sprint(answered)] {
					t.Fatalf("seed %d: message %d was accepted, and nobody has it", seed, answered)
				}
				answered++
			}
		}
		for range 200 {
			step(random.IntN(8))
		}
		for i := 0; answered < offered && i < 100_000; i++ {
			step(7)
		}
		equal(t, answered, offered)
		for _, c := range consumers {
			c.Close()
		}
	}
}
