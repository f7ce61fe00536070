package hub

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/crossmq/crossmq/bridge"
)

func (r *rig) replan(reads ...bridge.Subscription) {
	ok(r.t, r.Replan(bridge.Plan{Reads: reads, Writes: []bridge.Publication{{Reflected: true}}}))
}

func TestAPublisherFollowsThePlan(t *testing.T) {
	r := start(t, Local("app"))
	p := r.client("").NewPublisher(nothing)
	ok(t, p.Publish(texts("q", "early")))
	r.replan(read("q"))
	ok(t, p.Publish(texts("q", "1")))
	r.replan(read("q"), read("+"))
	ok(t, p.Publish(texts("q", "2")))
	kept, added := r.source(read("q")), r.source(read("+"))
	equal(t, bodies(received(kept)), "1 2")
	equal(t, bodies(received(added)), "2")
	kept.Settle(2)
	added.Settle(1)
	r.replan()
	ok(t, p.Publish(texts("q", "late")))
	equal(t, results(p), "NAAN")
}

func TestWhatWaitedForASourceThatIsGoneIsReroutedInOrder(t *testing.T) {
	r := start(t, Local("app"), read("a/#"), read("b/#"), read("b/kept"))
	p := r.client("").NewPublisher(nothing)
	ok(t, p.Publish(slices.Concat(
		texts("a/x", "1 2"), texts("a/y", "3"), texts("a/x", "4"), texts("b/x", "5"), texts("b/kept", "6"), texts("a/x", "7"))))
	old := r.source(read("a/#"))
	received(old)
	old.Settle(1)
	ok(t, old.Close(t.Context()))

	r.replan(read("+/x"), read("b/kept"))
	ok(t, p.Publish(texts("a/x", "8")))
	equal(t, results(p), "A")
	between := r.source(read("+/x"))
	equal(t, bodies(received(between)), "2 4 5 7 8")
	between.Settle(1)
	equal(t, results(p), "AR")
	ok(t, between.Close(t.Context()))

	r.replan(read("a/+"), read("b/x"), read("b/kept"))
	for address, want := range map[string]string{"a/+": "4 7 8", "b/x": "5", "b/kept": "6"} {
		s := r.source(read(address))
		got := received(s)
		equal(t, bodies(got), want)
		s.Settle(len(got))
	}
	equal(t, results(p), "AAAAA")
}

func TestPublishingWhileThePlanChanges(t *testing.T) {
	const total = 400
	plans := []bridge.Subscription{read("a/#"), read("a/+"), read("a/+"), read("a/b")}
	r := start(t, Local("app"), plans[0])
	p := r.client("").NewPublisher(nothing)
	var publishing sync.WaitGroup
	defer publishing.Wait()
	publishing.Go(func() {
		for n := 0; n < total; n += 2 {
			_ = p.Publish(texts("a/b", fmt.Sprint(n, n+1)))
		}
	})
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for n := range total {
		s := r.source(plans[n%len(plans)])
		equal(t, string(must(s.Receive(ctx))[0].Body.Data), fmt.Sprint(n))
		s.Settle(1)
		ok(t, s.Close(ctx))
		if r.replan(plans[(n+1)%len(plans)]); results(p) != "A" {
			t.Fatalf("message %d was not accepted", n)
		}
	}
}

func TestAClientWithoutHeadersLeavesWhenARouteWouldBringThem(t *testing.T) {
	r := start(t, Local("app"))
	unfit, elsewhere, able := r.client(""), r.client(""), r.client("")
	for c, filter := range map[*Conn]string{unfit: "a/#", elsewhere: "b/#"} {
		equal(t, c.NeedsHeaders(filter), false)
		subscribe(c, Subscription{Address: "topic://" + filter, Window: 1})
	}
	subscribe(able, Subscription{Address: "topic://a/#", Window: 1})
	ok(t, r.Replan(bridge.Plan{Writes: []bridge.Publication{{Address: "topic://a/b"}}}))
	is(t, context.Cause(unfit.Context()), ErrNeedsHeaders)
	ok(t, elsewhere.Context().Err())
	ok(t, able.Context().Err())
}

func TestASuccessorKeepsWhatWasPromisedWithoutADisk(t *testing.T) {
	setup := Local("app")
	setup.Estate = new(Estate)
	durable := Subscription{Address: "topic://a/#", Name: "d", Durable: true, Window: 10}
	r := start(t, setup)
	subscribe(r.client(""), durable).Close()
	sink := r.sink(true)
	sink.offer("topic://a/b", "1 2", retain)
	equal(t, sink.settled(), "AA")
	ok(t, sink.Close(t.Context()))
	r.stop()
	start(t, setup).stop()

	r = start(t, setup)
	r.sink(true).offer("topic://a/b", "3")
	c := r.client("")
	equal(t, subscribe(c, durable).words(), "1 2 3")
	fresh := subscribe(c, Subscription{Name: "fresh", Window: 10})
	ok(t, fresh.AddFilterWithRetained("a/b", false))
	equal(t, fresh.words(), "2*")
}
