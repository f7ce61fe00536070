package cmq_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crossmq/crossmq/adapters/native"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/cmq/cmqtest"
	"github.com/crossmq/crossmq/message"
)

func TestTheSendWindowBoundsWhatIsUnanswered(t *testing.T) {
	r := start(t, cmqtest.Config{})
	p := r.producer(r.dial(), cmq.ProducerOptions{Window: 5})
	r.post(p, 1, 5)
	r.is(p.Post(r.brief(), numbered(6)), context.DeadlineExceeded)
	r.expect(r.consumer(r.dial(), cmq.ConsumerOptions{}), 1, 1)
	r.post(p, 6, 6)
	r.is(p.Post(r.brief(), numbered(7)), context.DeadlineExceeded)
}

func TestABatchPastALimitIsToldWhich(t *testing.T) {
	r := start(t, stored(t))
	p := r.producer(r.dial(), cmq.ProducerOptions{})
	half := message.Message{Body: message.Binary(make([]byte, cmq.MaxBatchSize/2))}
	for limit, batch := range map[string][]message.Message{"Window": make([]message.Message, cmq.DefaultWindow+1), "MaxBatchSize": {half, half}} {
		if err := p.SendBatch(r.ctx, batch); err == nil || !strings.Contains(err.Error(), limit) {
			t.Errorf("past %s: %v", limit, err)
		}
	}
	r.ok(p.SendBatch(r.ctx, make([]message.Message, cmq.DefaultWindow)))
}

func TestUnansweredMessagesAreResentSoOften(t *testing.T) {
	r := start(t, cmqtest.Config{})
	via := r.proxy()
	const size, ample = 300_000, time.Second // a resend is left out if the last is still being written
	p := r.producer(r.dialAt(via.url, cmq.Options{}), cmq.ProducerOptions{AnswerTimeout: ample, Resends: 2, Lend: true})
	r.is(p.Send(r.ctx, &message.Message{Body: message.Binary(make([]byte, size))}), cmq.ErrUnanswered)
	r.eventually("it was sent three times", func() bool { return via.sent.Load()/size == 3 })
	c := r.consumer(r.dial(), cmq.ConsumerOptions{})
	must(c.Receive(r.ctx))
	r.expectNothing(c)
}

func TestAResendMakesUpForLostFrames(t *testing.T) {
	r := start(t, stored(t))
	via := r.proxy()
	p := r.producer(r.dialAt(via.url, cmq.Options{}), cmq.ProducerOptions{AnswerTimeout: moment, Resends: 100})
	via.frozen.Store(true)
	before := via.sent.Load()
	r.post(p, 1, 1)
	r.eventually("it was sent", func() bool { return via.sent.Load() > before })
	via.frozen.Store(false)
	r.ok(p.Flush(r.ctx))
	r.expect(r.consumer(r.dial(), cmq.ConsumerOptions{}), 1, 1)
}

func TestDirectMessagesWaitForNoAnswer(t *testing.T) {
	r := start(t, cmqtest.Config{})
	p := r.producer(r.dial(), cmq.ProducerOptions{Direct: true, Window: 100})
	r.ok(p.Send(r.ctx, numbered(1)))
	r.ok(p.Flush(r.ctx))
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		r.post(p, 2, 2000)
		r.ok(p.Close(r.ctx))
	})
	r.take(r.consumer(r.dial(), cmq.ConsumerOptions{Direct: true}), 1, 2000)
}

func TestRefusedDirectMessagesDoNotFillTheWindow(t *testing.T) {
	r := start(t, cmqtest.Config{})
	p := r.producer(r.dialAt(r.URL, cmq.Options{MaxMessageSize: 100_000}), cmq.ProducerOptions{Direct: true, Window: 8})
	r.post(p, 1, 1)
	for range 8 {
		r.refused(p.Post(r.ctx, &message.Message{Body: message.Binary(make([]byte, 200_000))}), message.ReasonTooBig)
	}
	r.post(p, 2, 2)
	r.expect(r.consumer(r.dial(), cmq.ConsumerOptions{}), 1, 2)
}

func TestEachRefusalReachesItsCall(t *testing.T) {
	r := start(t, stored(t))
	client := r.dial()
	_, err := client.NewProducer(r.ctx, cmq.ProducerOptions{Address: "nowhere"})
	r.is(err, cmq.ErrBadAddress)
	p := must(client.NewProducer(r.ctx, cmq.ProducerOptions{}))
	to := func(address string, n int) *message.Message {
		return &message.Message{Address: address, Body: numbered(n).Body}
	}
	r.refused(p.Send(r.ctx, to("nowhere", 0)), message.ReasonUnknownAddress)
	r.ok(p.Flush(r.ctx))
	r.ok(p.Post(r.ctx, to("nowhere", 0)))
	r.ok(p.Send(r.ctx, to("in", 1)))
	r.refused(p.Flush(r.ctx), message.ReasonUnknownAddress)
	r.refused(p.SendBatch(r.ctx, []message.Message{*to("in", 2), *to("nowhere", 0), *to("in", 3)}), message.ReasonUnknownAddress)

	halting := must(client.NewProducer(r.ctx, cmq.ProducerOptions{Halt: true}))
	err = halting.SendBatch(r.ctx, []message.Message{*to("in", 4), *to("nowhere", 0), *to("in", 5)})
	r.refused(err, message.ReasonUnknownAddress)
	r.is(err, cmq.ErrHalted)
	c := r.consumer(client, cmq.ConsumerOptions{})
	r.expect(c, 1, 4)
	r.expectNothing(c)
}

func TestOnlyALentBodyIsNotCopied(t *testing.T) {
	r := start(t, stored(t))
	for _, lend := range []bool{false, true} {
		// The exit stops the writer, which shows what the client holds by the time that it goes on.
		var gate sync.Mutex
		entered := make(chan struct{}, 100)
		client := r.dialAt(r.URL, cmq.Options{SendExit: func(_ context.Context, b []byte) ([]byte, error) {
			entered <- struct{}{}
			gate.Lock()
			defer gate.Unlock()
			return b, nil
		}})
		p, body := r.producer(client, cmq.ProducerOptions{Lend: lend}), make([]byte, 1<<20)
		<-entered
		gate.Lock()
		r.ok(p.Post(r.ctx, &message.Message{Body: message.Binary(body)}))
		<-entered
		body[len(body)-1] = 1
		gate.Unlock()
		c := r.consumer(r.dial(), cmq.ConsumerOptions{})
		d := must(c.Receive(r.ctx))
		if shared := bytes.Equal(d.Body.Data, body); shared != lend {
			t.Errorf("with Lend %v, the body is shared: %v", lend, shared)
		}
		r.ok(d.Ack())
		r.ok(c.Close(r.ctx))
	}
}

func batchOf(modes ...int64) (batch []message.Message) {
	for i, mode := range modes {
		m := numbered(i + 1)
		m.Headers = m.Headers.With(message.DeliveryMode, message.LongValue(mode))
		batch = append(batch, *m)
	}
	return batch
}

func TestABatchBacksOutIfTheListenerShowsNoLife(t *testing.T) {
	for name, early := range map[string]int{"normal": 0, "fast": 2} {
		t.Run(name, func(t *testing.T) {
			r := start(t, stored(t))
			via := r.proxy()
			p := r.producer(r.dialAt(via.url, cmq.Options{Reconnect: cmq.ReconnectNothing}),
				cmq.ProducerOptions{BatchHeartbeat: moment, FastNonPersistent: early > 0})
			via.deaf.Store(true)
			time.Sleep(moment)
			r.is(p.SendBatch(r.ctx, batchOf(message.NonPersistent, message.NonPersistent, message.Persistent, message.NonPersistent)), cmq.ErrBackedOut)
			c := r.consumer(r.dial(), cmq.ConsumerOptions{})
			r.expect(c, 1, early)
			r.expectNothing(c)
		})
	}
}

func TestABatchInDoubtIsResolvedOnReconnect(t *testing.T) {
	config := stored(t)
	config.Routes[0].Delivery = bridge.AtLeastOnce // so that it is the channel that knows
	r := start(t, config)
	via := r.proxy()
	p, c := r.producer(r.dialAt(via.url, cmq.Options{}), cmq.ProducerOptions{Channel: "c"}), r.consumer(r.dial(), cmq.ConsumerOptions{})
	via.deaf.Store(true)
	done := make(chan error)
	go func() { done <- p.SendBatch(r.ctx, batchOf(message.Persistent, message.Persistent)) }()
	r.expect(c, 1, 2)
	via.cut()
	via.deaf.Store(false)
	r.ok(<-done)
	r.expectNothing(c)
}

func TestAChannelDeliversOnceWhateverIsCut(t *testing.T) {
	r := start(t, stored(t))
	via := r.proxy()
	const total = 6000
	random := rand.New(rand.NewPCG(1, 2))
	for next := 1; next <= total; { // each turn is a program that starts with no state
		client := r.dialAt(via.url, cmq.Options{})
		p := r.producer(client, cmq.ProducerOptions{Channel: "c", ExactlyOnce: true, Window: 300})
		next = int(p.Next())
		for last := min(total, next+1500); next <= last; next++ {
			if r.post(p, next, next); random.IntN(500) == 0 {
				via.cut()
			}
		}
		if next > total {
			r.ok(p.Flush(r.ctx))
		}
		gone, cancel := context.WithCancel(r.ctx)
		cancel()
		_ = client.Close(gone)
	}
	c := r.consumer(r.dial(), cmq.ConsumerOptions{})
	r.expect(c, 1, total)
	r.expectNothing(c)
}

func TestAChannelOutlivesTheListener(t *testing.T) {
	config := stored(t)
	r := start(t, config)
	p := r.producer(r.dial(), cmq.ProducerOptions{Channel: "c"})
	r.post(p, 1, 10)
	r.ok(p.Flush(r.ctx))
	r.ok(r.Stop())
	again := startAgain(t, changed(config, func(s *hub.Setup, _ *native.ListenerOptions) { s.Address = r.Addr }))
	r.ok(p.Send(r.ctx, numbered(11)))
	if next := again.producer(again.dial(), cmq.ProducerOptions{Channel: "c"}).Next(); next != 12 {
		t.Errorf("the channel goes on at %d", next)
	}
	r.is(p.Send(r.ctx, numbered(0)), cmq.ErrTakenOver)
	again.expect(again.consumer(again.dial(), cmq.ConsumerOptions{}), 1, 11)
}

func TestALostRefusalIsNotTakenForAcceptance(t *testing.T) {
	r := start(t, stored(t))
	via := r.proxy()
	p := must(r.dialAt(via.url, cmq.Options{}).NewProducer(r.ctx, cmq.ProducerOptions{Channel: "c"}))
	c := r.consumer(r.dial(), cmq.ConsumerOptions{})
	via.deaf.Store(true)
	r.ok(p.Post(r.ctx, &message.Message{Address: "nowhere"}))
	r.ok(p.Post(r.ctx, &message.Message{Address: "in", Body: numbered(1).Body}))
	r.expectNothing(c) // it would move the mark past the first, which would pass for a repeat if it then had a route
	via.cut()
	via.deaf.Store(false)
	r.refused(p.Flush(r.ctx), message.ReasonUnknownAddress)
	r.expect(c, 1, 1)
	r.eventually("the channel passed the refusal", func() bool { return must(r.Channels.Status())[0].Answered == 2 })
	r.expectNothing(c)
}

func TestAChannelGoesOnPastItsRefusals(t *testing.T) {
	r := start(t, stored(t))
	p := must(r.dial().NewProducer(r.ctx, cmq.ProducerOptions{Channel: "c"}))
	var batch []message.Message
	for n := 1; n <= 5; n++ {
		batch = append(batch, slices.Repeat([]message.Message{{Address: "nowhere"}}, n%3)...)
		batch = append(batch, message.Message{Address: "in", Body: numbered(n).Body})
	}
	r.refused(p.SendBatch(r.ctx, append(batch, message.Message{Address: "nowhere"})), message.ReasonUnknownAddress)
	r.ok(p.Send(r.ctx, &message.Message{Address: "in", Body: numbered(6).Body}))
	c := r.consumer(r.dial(), cmq.ConsumerOptions{})
	r.expect(c, 1, 6)
	r.expectNothing(c)
}

func TestAResetStartsANewIncarnation(t *testing.T) {
	r := start(t, stored(t))
	via := r.proxy()
	away := r.producer(r.dialAt(via.url, cmq.Options{}), cmq.ProducerOptions{Channel: "away"})
	p := r.producer(r.dial(), cmq.ProducerOptions{Channel: "here"})
	r.post(p, 1, 3)
	r.ok(p.Flush(r.ctx))
	via.down.Store(true)
	via.cut()
	for _, c := range must(r.Channels.Status()) {
		if c.Name == "here" && (c.Client == "" || c.Answered != 3) {
			t.Errorf("%+v", c)
		}
		r.ok(r.Channels.Reset(c, 1))
	}
	via.down.Store(false)
	r.is(p.Send(r.ctx, numbered(0)), cmq.ErrChannelReset)
	r.is(away.Send(r.ctx, numbered(0)), cmq.ErrChannelReset)
	if p = r.producer(r.dial(), cmq.ProducerOptions{Channel: "here"}); p.Next() != 1 {
		t.Errorf("the channel goes on at %d", p.Next())
	}
	r.post(p, 4, 6)
	r.expect(r.consumer(r.dial(), cmq.ConsumerOptions{}), 1, 6)
}

func TestUsersCannotPoisonEachOthersPositions(t *testing.T) {
	r := start(t, changed(stored(t), users))
	n := 0
	send := func(user string, o cmq.ProducerOptions, seq uint64) {
		n++
		m := numbered(n)
		m.Position = message.Position{Stream: "s", Seq: seq}
		r.ok(r.producer(r.dialAt(r.URL, cmq.Options{User: user, Password: "secret"}), o).Send(r.ctx, m))
	}
	send("ann", cmq.ProducerOptions{Positions: true}, 1000)
	send("bob", cmq.ProducerOptions{Positions: true}, 5)
	send("ann", cmq.ProducerOptions{Channel: "s"}, 0)
	send("bob", cmq.ProducerOptions{Channel: "s"}, 0)
	send("ann", cmq.ProducerOptions{Positions: true}, 999) // a repeat
	c := r.consumer(r.dialAt(r.URL, cmq.Options{User: "ann", Password: "secret"}), cmq.ConsumerOptions{})
	r.expect(c, 1, 4)
	r.expectNothing(c)
}

func TestPromisesThatCannotBeKeptAreRefused(t *testing.T) {
	r := start(t, cmqtest.Config{})
	_, err := r.dial().NewProducer(r.ctx, cmq.ProducerOptions{Address: "in", Positions: true, ExactlyOnce: true})
	r.is(err, cmq.ErrNotExactlyOnce)
	p := must(r.dial().NewProducer(r.ctx, cmq.ProducerOptions{Positions: true, ExactlyOnce: true}))
	r.is(p.Send(r.ctx, &message.Message{Address: "in"}), cmq.ErrNotExactlyOnce)
	if _, err = r.dial().NewProducer(r.ctx, cmq.ProducerOptions{Channel: "c"}); err == nil {
		t.Error("a channel was opened with no disk")
	}
}

func BenchmarkRelay(b *testing.B) {
	for _, size := range []int{256, 1024} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			r := start(b, cmqtest.Config{})
			p, c := r.producer(r.dial(), cmq.ProducerOptions{}), r.consumer(r.dial(), cmq.ConsumerOptions{Acknowledge: cmq.AckUpTo})
			var receiving sync.WaitGroup
			receiving.Go(func() {
				room := make([]cmq.Delivery, 1024)
				for got := 0; got < b.N; {
					batch := must(c.ReceiveBatch(r.ctx, room))
					got += must(len(batch), batch[len(batch)-1].Ack())
				}
			})
			m := &message.Message{Body: message.Binary(make([]byte, size))}
			b.ReportAllocs()
			for range b.N {
				must(0, p.Post(r.ctx, m))
			}
			r.ok(p.Flush(r.ctx))
			receiving.Wait()
		})
	}
}

func BenchmarkOneInFlight(b *testing.B) {
	r := start(b, cmqtest.Config{})
	p, c := r.producer(r.dial(), cmq.ProducerOptions{}), r.consumer(r.dial(), cmq.ConsumerOptions{})
	m := &message.Message{Body: message.Binary(make([]byte, 1024))}
	b.ReportAllocs()
	for b.Loop() {
		must(0, p.Post(r.ctx, m))
		must(0, must(c.Receive(r.ctx)).Ack())
		must(0, p.Flush(r.ctx))
	}
}
