package cmq_test

import (
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/crossmq/crossmq/adapters/native"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/cmq/cmqtest"
	"github.com/crossmq/crossmq/message"
)

func (r *rig) load(last int) {
	p := r.producer(r.dial(), cmq.ProducerOptions{})
	r.post(p, 1, last)
	r.ok(p.Close(r.ctx))
}

func TestAcknowledgementPolicies(t *testing.T) {
	for policy, left := range map[cmq.AckPolicy][]int{cmq.AckOne: {1, 3, 4}, cmq.AckUpTo: {3, 4}, cmq.AckReceived: {4}} {
		t.Run(strconv.Itoa(int(policy)), func(t *testing.T) {
			r := start(t, stored(t))
			r.load(4)
			c := r.consumer(r.dial(), cmq.ConsumerOptions{Acknowledge: policy})
			r.ok(r.take(c, 1, 3)[1].Ack())
			r.ok(c.Close(r.ctx))
			c = r.consumer(r.dial(), cmq.ConsumerOptions{})
			for _, n := range left {
				if d := r.take(c, n, n)[0]; d.Failures != 0 {
					t.Errorf("an orderly close counted as a failure of message %d", n)
				}
			}
		})
	}
}

func TestPrefetchBoundsWhatIsHandedOutAhead(t *testing.T) {
	for name, c := range map[string]struct {
		options cmq.ConsumerOptions
		held    int
	}{
		"off":   {cmq.ConsumerOptions{Prefetch: cmq.NoPrefetch}, 1},
		"bound": {cmq.ConsumerOptions{Prefetch: 8}, 8},
		"limit": {cmq.ConsumerOptions{Limit: 3}, 3},
		"bytes": {cmq.ConsumerOptions{PrefetchBytes: 1}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, stored(t))
			r.load(20)
			r.take(r.consumer(r.dial(), c.options), 1, 1)
			time.Sleep(2 * moment)
			other := r.consumer(r.dial(), cmq.ConsumerOptions{Prefetch: cmq.NoPrefetch})
			r.expect(other, c.held+1, 20)
		})
	}
}

func TestACallAsksAgainWhenAnotherTakesItsMessage(t *testing.T) {
	r := start(t, changed(cmqtest.Config{}, func(_ *hub.Setup, o *native.ListenerOptions) { o.Heartbeat = 2 * patience }))
	c := r.consumer(r.dialAt(r.URL, cmq.Options{Heartbeat: 2 * patience}), cmq.ConsumerOptions{Prefetch: cmq.NoPrefetch})
	done := make(chan error, 2)
	for range 2 {
		go func() {
			_, err := c.ReceiveBatch(r.ctx, make([]cmq.Delivery, 2))
			done <- err
		}()
	}
	time.Sleep(moment) // so that both have asked, and one gets two
	r.post(r.producer(r.dial(), cmq.ProducerOptions{}), 1, 4)
	r.ok(errors.Join(<-done, <-done))
}

func TestOverrunKeepsTheNewestOrTheOldest(t *testing.T) {
	for policy, first := range map[cmq.Overrun]int{cmq.KeepOldest: 1, cmq.KeepNewest: 91} {
		t.Run(strconv.Itoa(int(policy)), func(t *testing.T) {
			r := start(t, cmqtest.Config{})
			c := r.consumer(r.dial(), cmq.ConsumerOptions{Direct: true, Prefetch: 10, Overrun: policy})
			r.load(100)
			r.eventually("90 were dropped", func() bool { return c.Dropped() == 90 })
			r.take(c, first, first+9)
			r.expectNothing(c)
		})
	}
}

func TestAcknowledgementsGoAtTheThresholdOrTheTimer(t *testing.T) {
	r := start(t, cmqtest.Config{})
	p := r.producer(r.dial(), cmq.ProducerOptions{})
	c := r.consumer(r.dial(), cmq.ConsumerOptions{Prefetch: 10, AckTimer: time.Hour})
	r.post(p, 1, 7)
	r.expect(c, 1, 5)
	if time.Sleep(moment); p.Answered() != 0 {
		t.Errorf("%d are answered below the threshold", p.Answered())
	}
	r.expect(c, 6, 6)
	r.eventually("60% were answered", func() bool { return p.Answered() == 6 })
	r.ok(c.Close(r.ctx))
	r.expect(r.consumer(r.dial(), cmq.ConsumerOptions{Prefetch: 10, AckTimer: moment}), 7, 7)
	r.ok(p.Flush(r.ctx))
}

func TestClosingTheClientSendsAcknowledgementsBeforeItWaitsForAnswers(t *testing.T) {
	r := start(t, cmqtest.Config{})
	client := r.dialAt(r.URL, cmq.Options{Conversations: 1})
	r.post(r.producer(client, cmq.ProducerOptions{}), 1, 1)
	r.expect(r.consumer(client, cmq.ConsumerOptions{AckTimer: time.Hour}), 1, 1)
	r.ok(client.Close(r.ctx))
}

func TestAHandlersResultSettlesItsMessage(t *testing.T) {
	r := start(t, cmqtest.Config{})
	p, c := r.producer(r.dial(), cmq.ProducerOptions{}), r.consumer(r.dial(), cmq.ConsumerOptions{Prefetch: cmq.NoPrefetch})
	r.post(p, 1, 3)
	var seen []string
	r.ok(c.Handle(r.ctx, func(m *message.Message) error {
		switch seen = append(seen, string(m.Body.Data)); len(seen) {
		case 1:
			return errors.New("not now")
		case 3:
			return message.Faultf(message.ReasonFormat, "never")
		case 4:
			return c.Close(r.ctx)
		}
		return nil
	}))
	if !slices.Equal(seen, []string{"1", "1", "2", "3"}) {
		t.Errorf("the handler saw %v", seen)
	}
	r.refused(p.Flush(r.ctx), message.ReasonFormat)
}

func TestClosingTheClientInsideAHandlerNeverHangs(t *testing.T) {
	r := start(t, stored(t))
	r.load(3)
	client := r.dial()
	r.producer(client, cmq.ProducerOptions{})
	r.ok(r.consumer(client, cmq.ConsumerOptions{}).Handle(r.ctx, func(*message.Message) error { return client.Close(r.ctx) }))
	r.expect(r.consumer(r.dial(), cmq.ConsumerOptions{}), 2, 3)
}

func TestADurableSubscriptionCollectsWhileAway(t *testing.T) {
	r := start(t, cmqtest.Config{DataDir: t.TempDir(), Routes: []cmqtest.Route{{From: "app:topic://a.#", To: "app:topic://${address}"}}})
	client, o := r.dial(), cmq.ConsumerOptions{Address: "topic://a.*", Subscription: "s", Durable: true}
	r.ok(r.consumer(client, o).Close(r.ctx))
	r.ok(r.producer(client, cmq.ProducerOptions{Address: "topic://a.b"}).Send(r.ctx, numbered(1)))
	if d := r.take(r.consumer(client, o), 1, 1)[0]; d.Address != "topic://a.b" {
		t.Errorf("it came from %q", d.Address)
	}
}

func TestAnExactlyOnceConsumerIsAloneAndGetsPositions(t *testing.T) {
	r := start(t, stored(t))
	r.load(2)
	client := r.dial()
	c := r.consumer(client, cmq.ConsumerOptions{ExactlyOnce: true})
	got := r.take(c, 1, 2)
	if a, b := got[0].Position, got[1].Position; a.Seq == 0 || b.Seq <= a.Seq || a.Stream != b.Stream {
		t.Errorf("the positions are %v and %v", a, b)
	}
	_, err := client.NewConsumer(r.ctx, cmq.ConsumerOptions{Address: "queue:///out"})
	r.is(err, cmq.ErrInUse)
	r.ok(c.Close(r.ctx))
	r.consumer(client, cmq.ConsumerOptions{})
	_, err = client.NewConsumer(r.ctx, cmq.ConsumerOptions{Address: "out", ExactlyOnce: true})
	r.is(err, cmq.ErrInUse)
}

// A later message would move the mark by which the program tells repeats.
func TestNothingOvertakesWhatAnExactlyOnceConsumerRequeues(t *testing.T) {
	r := start(t, stored(t))
	r.load(5)
	c := r.consumer(r.dial(), cmq.ConsumerOptions{ExactlyOnce: true, AckTimer: time.Hour})
	r.expect(c, 1, 1)
	held := r.take(c, 2, 3)
	r.ok(held[0].Requeue())
	var seen []string
	r.ok(c.Handle(r.ctx, func(m *message.Message) error {
		switch seen = append(seen, string(m.Body.Data)); {
		case len(seen) == 2:
			return errors.New("not now")
		case len(seen) > 2 && string(m.Body.Data) == "5":
			return c.Close(r.ctx)
		}
		return nil
	}))
	if !slices.Equal(seen, []string{"2", "3", "3", "4", "5"}) {
		t.Errorf("the handler saw %v", seen)
	}
}

func TestARequeueAfterAnAckGivesNothingBack(t *testing.T) {
	r := start(t, stored(t))
	r.load(3)
	c := r.consumer(r.dial(), cmq.ConsumerOptions{ExactlyOnce: true})
	held := r.take(c, 1, 3)
	for _, d := range held[:2] {
		r.ok(errors.Join(d.Ack(), d.Requeue()))
	}
	for range 2 { // the numbers start again
		r.ok(held[2].Requeue())
		r.is(held[2].Ack(), cmq.ErrStale)
		held[2] = r.take(c, 3, 3)[0]
	}
}

func TestARequeueCountsAsAFailureOfThatMessageAlone(t *testing.T) {
	r := start(t, stored(t))
	r.load(2)
	c := r.consumer(r.dial(), cmq.ConsumerOptions{ExactlyOnce: true})
	for n := range 2000 {
		held := r.take(c, 1, 2)
		if held[0].Failures != n || held[1].Failures != 0 {
			t.Fatalf("after %d requeues the failures are %d and %d", n, held[0].Failures, held[1].Failures)
		}
		r.ok(held[0].Requeue())
	}
}
