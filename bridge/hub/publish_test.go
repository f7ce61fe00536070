package hub

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/message"
)

func TestResultsComeInOrderOnceEveryRouteHasSettled(t *testing.T) {
	r := start(t, named(map[string]access.User{"ann": {Rules: access.Rules{Publish: []string{"a/#", "lost"}}}}), read("a/#"), read("a/b"))
	wide, narrow := r.source(read("a/#")), r.source(read("a/b"))
	p := r.client("ann").NewPublisher(nothing)
	ok(t, p.Publish(slices.Concat(texts("a/b", "1 2 3"), texts("lost", "4"), texts("secret", "5"), texts("a/c", "6"), texts("a/d", "7"))))
	first, second := received(wide), received(narrow)
	equal(t, bodies(first), "1 2 3 6 7")
	equal(t, bodies(second), "1 2 3")
	equal(t, first[0] == second[0], false)
	equal(t, first[4].Address, "a/d")

	wide.Settle(4)
	equal(t, results(p), "")
	narrow.Refuse(second[1], message.Faultf(message.ReasonTooBig, "too big"))
	narrow.Settle(1)
	equal(t, results(p), "A")
	narrow.Settle(2)
	equal(t, results(p), "RANXA")
	wide.Settle(1)
	equal(t, results(p), "A")
	equal(t, p.pending+p.bytes, 0)
}

func TestRouteTellsBeforehand(t *testing.T) {
	once := read("pay")
	once.ExactlyOnce = true
	c := start(t, Local("app"), once, read("topic://pay")).client("")
	equal(t, c.Route("queue:///pay"), Route{Status: Accepted, ExactlyOnce: true, Window: 100})
	equal(t, c.Route("queue://pay").ExactlyOnce, true)
	equal(t, c.Route("topic://pay"), Route{Status: Accepted, Window: 100})
	equal(t, c.Route("other").Status, NoRoute)
}

func TestWhatAClosedSourceLeftUnsettledComesAgainAsItArrived(t *testing.T) {
	setup := Local("app")
	setup.Unpacked = true
	r := start(t, setup, read("q"))
	s, p, other := r.source(read("q")), r.client("").NewPublisher(nothing), r.client("").NewPublisher(nothing)
	ok(t, p.Publish(texts("q", "1 2")))
	received(s)[1].Body = message.Text("unpacked")
	ok(t, p.Publish(texts("q", "3")))
	ok(t, other.Publish(texts("q", "other")))
	s.Settle(1)
	ok(t, s.Close(t.Context()))
	ok(t, p.Publish(texts("q", "4")))
	equal(t, results(p), "A")
	s = r.source(read("q"))
	equal(t, bodies(received(s)), "2 3 other 4")
	s.Settle(2)
	r.stop()
	equal(t, results(p), "AA?")
	equal(t, results(other), "?")
}

func TestAtMostOnceIsAcknowledgedOnReceipt(t *testing.T) {
	plan := read("q")
	plan.AtMostOnce = true
	r := start(t, Local("app"), plan)
	p := r.client("").NewPublisher(nothing)
	ok(t, p.Publish(texts("q", "1")))
	received(r.source(plan))
	equal(t, results(p), "A")
}

func TestBlockedRouteStallsOnlyItsPublishers(t *testing.T) {
	r := start(t, Local("app"), read("stuck"), read("free"))
	huge := func() []message.Message {
		return []message.Message{{Address: "stuck", Body: message.Binary(make([]byte, MaxPendingBytes))}}
	}
	p := r.client("").NewPublisher(nothing)
	ok(t, p.Publish(huge()))
	done := make(chan error)
	go func() { done <- p.Publish(texts("stuck", "next")) }()

	free := r.client("").NewPublisher(nothing)
	ok(t, free.Publish(texts("free", "1")))
	equal(t, bodies(received(r.source(read("free")))), "1")
	stuck := r.source(read("stuck"))
	equal(t, len(received(stuck)), 1)
	stuck.Settle(1)
	equal(t, results(p), "A")
	ok(t, await(t, done))

	// Publishers that come and go cannot pile up more.
	for range 2 {
		ok(t, r.client("").NewPublisher(nothing).Publish(huge()))
	}
	late := r.client("")
	go late.End(context.Canceled)
	is(t, late.NewPublisher(nothing).Publish(texts("stuck", "late")), context.Canceled)
}

func TestUserIDIsStamped(t *testing.T) {
	forged := message.Fields{
		field("jmsxuserid", "root"), field("a", "1"), field(message.UserID, "root"), field("JMS_IBM_MQMD_UserIdentifier", "root"),
		field("jms_ibm_mqmd_useridentifier", "root"), field("JMS_CMQ_Address", "elsewhere"), field("jms_cmq_via", "x"),
	}
	r := start(t, named(map[string]access.User{"hq": {TrustedBridge: true}}), read("q"))
	s := r.source(read("q"))
	for _, c := range []struct {
		user     string
		in, want message.Fields
		original bool
	}{
		{"ann", forged, message.Fields{field("a", "1"), field(message.UserID, "ann")}, false},
		{"", forged, message.Fields{field("a", "1")}, false},
		{"hq", forged, forged, true},
		{"", message.Fields{field("a", "1")}, message.Fields{field("a", "1")}, true},
		{"ann", nil, message.Fields{field(message.UserID, "ann")}, false},
		{"ann", message.Fields{field(message.UserID, "ann")}, message.Fields{field(message.UserID, "ann")}, true},
		{"ann", message.Fields{field(message.UserID, "ann"), field(message.UserID, "root")}, message.Fields{field(message.UserID, "ann")}, false},
	} {
		batch := []message.Message{{Address: "q", Properties: c.in, Original: message.Original{Format: "test"}}}
		ok(t, r.client(c.user).NewPublisher(nothing).Publish(batch))
		m := received(s)[0]
		equal(t, fmt.Sprint(m.Properties), fmt.Sprint(c.want))
		equal(t, m.Original.Format != "", c.original)
		equal(t, m, &batch[0])
	}
}

func TestMCAUSER(t *testing.T) {
	setup := named(map[string]access.User{"ann": {}, "mca": {Rules: access.Rules{Publish: []string{"in"}}}})
	setup.Identity = "mca"
	r := start(t, setup, read("#"))
	p := r.client("ann").NewPublisher(nothing)
	ok(t, p.Publish(slices.Concat(texts("out", "1"), texts("in", "2"))))
	equal(t, results(p), "X")
	equal(t, received(r.source(read("#")))[0].Properties.Get(message.UserID).Str(), "mca")
}

func TestReplyAddressIsAuthorised(t *testing.T) {
	r := start(t, named(map[string]access.User{"ann": {Rules: access.Rules{Publish: []string{"in", "replies/%u"}}}}), read("in"))
	c := r.client("ann")
	p, s := c.NewPublisher(nothing), r.source(read("in"))
	for reply, want := range map[string]string{
		"queue:///replies/ann": "A", "temp-queue://" + must(c.CreateTemporary()): "A", "replies/bob": "X", "cmq-temp-guess": "X",
	} {
		ok(t, p.Publish([]message.Message{{Address: "in", Headers: message.Fields{field(message.ReplyTo, reply)}}}))
		s.Settle(len(received(s)))
		equal(t, results(p), want)
	}
}

func TestTPROOT(t *testing.T) {
	setup := Local("app")
	setup.TopicPrefix = "plant/"
	r := start(t, setup, read("topic://plant/#"))
	c := r.client("")
	batch := texts("topic://a", "up")
	batch[0].Headers = message.Fields{field(message.ReplyTo, "topic://back")}
	ok(t, c.NewPublisher(nothing).Publish(batch))
	m := received(r.source(read("topic://plant/#")))[0]
	equal(t, m.Address+" "+m.Headers.Get(message.ReplyTo).Str(), "plant/a topic://plant/back")

	consumer, o := subscribe(c, Subscription{Address: "topic://#", Window: 9}), r.sink(false)
	ok(t, o.Offer(t.Context(), []bridge.Outbound{{Address: "topic://office/a", Message: m}, {Address: "topic://plant/a", Message: m}}))
	d := consumer.all()
	equal(t, len(d), 1)
	equal(t, d[0].Address+" "+d[0].Message.Headers.Get(message.ReplyTo).Str(), "a topic://back")
	consumer.ackAll()
	equal(t, o.settled(), "RA")
}

func TestTemporaryQueue(t *testing.T) {
	setup := Local("app")
	setup.MaxQueued = 2
	r := start(t, setup)
	owner, other, o := r.client(""), r.client(""), r.sink(false)
	name := must(owner.CreateTemporary())
	is(t, failure(other.Subscribe(Subscription{Address: name})), ErrNotAuthorized)
	other.DeleteTemporary(name)

	p := other.NewPublisher(nothing)
	ok(t, p.Publish(texts("temp-queue://"+name, "1 2 full")))
	equal(t, results(p), "AAR")
	o.offer(name, "3")
	equal(t, subscribe(owner, Subscription{Address: "temp-topic://" + name, Window: 9}).words(), "1 2 3")
	hangUp(owner)
	o.offer(name, "4")
	equal(t, o.settled(), "RR")
	ok(t, p.Publish(texts(name, "5")))
	equal(t, results(p), "N")
	equal(t, len(r.queues), 0)
}

func TestATemporaryQueueThatHasGoneIsNoMatterOfRights(t *testing.T) {
	r := start(t, named(map[string]access.User{"ann": {Rules: access.Rules{Publish: []string{"in"}}}}), read("#"))
	owner, p := r.client(""), r.client("ann").NewPublisher(nothing)
	name := must(owner.CreateTemporary())
	ok(t, p.Publish(texts(name, "early")))
	hangUp(owner)
	ok(t, p.Publish(texts(name, "late")))
	equal(t, results(p), "AN")
}

func TestDescribe(t *testing.T) {
	r := newRig(t, Local("app"))
	traits := must(r.Describe(bridge.Reading, "topic://a/#"))
	equal(t, traits.Topic && traits.Overlaps("topic://+/b") && !traits.Overlaps("a/b"), true)
	equal(t, strings.Contains(failure(r.Describe(bridge.Reading, "a/#/b")).Error(), "last level"), true)
}

func TestStalledPublisherThatOwesVerdictsIsEnded(t *testing.T) {
	r := start(t, Local("app"), read("stuck"))
	r.protocol.StallLimit = time.Millisecond
	c := r.client("")
	consumer, p := subscribe(c, Subscription{Address: "q", Window: 9}), c.NewPublisher(nothing)
	ok(t, p.Publish([]message.Message{{Address: "stuck", Body: message.Binary(make([]byte, MaxPendingBytes))}}))
	done := make(chan error)
	go func() { done <- p.Publish(texts("stuck", "next")) }()
	time.Sleep(20 * time.Millisecond)
	ok(t, c.Context().Err())

	r.sink(false).offer("q", "1")
	equal(t, consumer.words(), "1")
	is(t, await(t, done), ErrStalled)

	s := r.source(read("stuck"))
	equal(t, len(received(s)), 1) // what was queued before still goes
	s.Settle(1)
	equal(t, results(p), "A?")
}
