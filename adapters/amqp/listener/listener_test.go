package listener_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	goamqp "github.com/Azure/go-amqp"

	"github.com/crossmq/crossmq/adapters/amqp"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

func conditionOf(err error) string {
	if e, ok := errors.AsType[*goamqp.Error](err); ok {
		return string(e.Condition)
	}
	return fmt.Sprint(err)
}

func (r rig) post(s *goamqp.Sender, value any) *goamqp.SendReceipt {
	return new(must(s.SendWithReceipt(r.ctx, &goamqp.Message{Value: value}, nil)))
}

func TestOrderAcrossCreditAndWindows(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const n = 20_000
	session := r.session() // shared, so that acknowledgements have to pass the messages
	sender, receiver := must(session.NewSender(r.ctx, "in", nil)), must(session.NewReceiver(r.ctx, "out", &goamqp.ReceiverOptions{Credit: 300}))
	receipts := make(chan *goamqp.SendReceipt, n)
	go func() {
		for i := range int64(n) {
			receipts <- r.post(sender, i)
		}
	}()
	for i := range int64(n) {
		m := must(receiver.Receive(r.ctx, nil))
		if err := receiver.AcceptMessage(r.ctx, m); m.Value != i || err != nil {
			t.Fatal(i, m.Value, err)
		}
	}
	for range n {
		if _, ok := must((<-receipts).Wait(r.ctx)).(*goamqp.StateAccepted); !ok {
			t.Fatal("not accepted")
		}
	}
}

func TestLargeMessages(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	sender := must(r.session().NewSender(r.ctx, "in", nil))
	receiver := must(must(r.dial(&goamqp.ConnOptions{MaxFrameSize: 4096})).NewReceiver(r.ctx, "out", &goamqp.ReceiverOptions{Credit: 10}))
	for _, size := range []int{20 << 20, 3, 100 << 10} {
		data := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		r.post(sender, data)
		m := must(receiver.Receive(r.ctx, nil))
		r.equal(bytes.Equal(m.Value.([]byte), data), true)
		r.equal(receiver.AcceptMessage(r.ctx, m), nil)
	}
}

// The session's window must stop the sender before the hub stops the reader, or no acknowledgement would be read.
func TestAFloodLeavesTheConnectionFreeToAcknowledge(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const size, n = 1 << 20, hub.MaxPendingBytes>>20 + 16
	session, data := r.session(), make([]byte, size)
	sender, receiver := must(session.NewSender(r.ctx, "in", nil)), must(session.NewReceiver(r.ctx, "out", nil))
	sent := make(chan struct{}, n)
	go func() {
		for range n {
			r.post(sender, data)
			sent <- struct{}{}
		}
	}()
	for range 15 {
		<-sent
	}
	for range n {
		r.equal(receiver.AcceptMessage(r.ctx, must(receiver.Receive(r.ctx, nil))), nil)
	}
}

func TestShutdownAcceptsNothingUndelivered(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p := r.peer(10)
	p.attach(sending(0, wire.Target.List(text("in"))))
	p.transfer(0, none, body(text("x")))
	must(must(r.session().NewReceiver(r.ctx, "out", nil)).Receive(r.ctx, nil))
	r.stop()
	f := p.expect(wire.Close)
	r.equal(condition(f.Fields[0]), "amqp:connection:forced")
}

func TestEveryOutcome(t *testing.T) {
	t.Parallel()
	for _, mode := range []goamqp.ReceiverSettleMode{goamqp.ReceiverSettleModeFirst, goamqp.ReceiverSettleModeSecond} {
		r := newRig(t)
		sender := must(r.session().NewSender(r.ctx, "in", nil))
		open := func() *goamqp.Receiver {
			return must(r.session().NewReceiver(r.ctx, "out", &goamqp.ReceiverOptions{SettlementMode: &mode}))
		}
		receipt, receiver := r.post(sender, "a"), open()
		next := func(value string, failures uint32) *goamqp.Message {
			t.Helper()
			m := must(receiver.Receive(r.ctx, nil))
			r.equal([]any{m.Value, m.Header.DeliveryCount}, []any{value, failures})
			return m
		}
		r.equal(receiver.ReleaseMessage(r.ctx, next("a", 0)), nil)
		r.equal(receiver.ModifyMessage(r.ctx, next("a", 0), nil), nil)
		r.equal(receiver.ModifyMessage(r.ctx, next("a", 0), &goamqp.ModifyMessageOptions{DeliveryFailed: true}), nil)
		next("a", 1)
		r.equal(receiver.Close(r.ctx), nil)
		receiver = open()
		r.equal(receiver.AcceptMessage(r.ctx, next("a", 2)), nil)
		r.equal(must(receipt.Wait(r.ctx)), &goamqp.StateAccepted{})

		receipt = r.post(sender, "b")
		r.equal(receiver.RejectMessage(r.ctx, next("b", 0), &goamqp.Error{Condition: "app:bad"}), nil)
		r.equal(strings.Contains(must(receipt.Wait(r.ctx)).(*goamqp.StateRejected).Error.Description, "app:bad"), true)
		receipt = r.post(sender, "c")
		r.equal(receiver.ModifyMessage(r.ctx, next("c", 0), &goamqp.ModifyMessageOptions{UndeliverableHere: true}), nil)
		r.equal(must(receipt.Wait(r.ctx)).(*goamqp.StateRejected).Error.Condition, goamqp.ErrCondNotAllowed)
	}
}

func TestPresettledAndTooLargeForTheClient(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	sender := must(r.session().NewSender(r.ctx, "in", nil))
	large, small := r.post(sender, strings.Repeat("x", 200)), r.post(sender, "x")
	receiver := must(r.session().NewReceiver(r.ctx, "out",
		&goamqp.ReceiverOptions{MaxMessageSize: 100, RequestedSenderSettleMode: goamqp.SenderSettleModeSettled.Ptr()}))
	r.equal(must(large.Wait(r.ctx)).(*goamqp.StateRejected).Error.Condition, goamqp.ErrCondMessageSizeExceeded)
	r.equal(must(small.Wait(r.ctx)), &goamqp.StateAccepted{})
	r.equal(must(receiver.Receive(r.ctx, nil)).Value, "x")
}

func TestRelayAndTemporaryQueue(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	relay := must(r.session().NewSender(r.ctx, "", nil))
	to := func(address string) string {
		return conditionOf(relay.Send(r.ctx, &goamqp.Message{Properties: &goamqp.MessageProperties{To: &address}, Value: "x"}, nil))
	}
	replies := must(r.session().NewReceiver(r.ctx, "", &goamqp.ReceiverOptions{DynamicAddress: true}))
	r.equal([]string{to(replies.Address()), to("topic://t.a"), to("nowhere"), to("")}, []string{"<nil>", "<nil>", "amqp:not-found", "amqp:invalid-field"})
	r.equal(must(replies.Receive(r.ctx, nil)).Value, "x")
	_, err := r.session().NewReceiver(r.ctx, replies.Address(), nil)
	r.equal(conditionOf(err), "amqp:unauthorized-access")
	r.equal(replies.Close(r.ctx), nil)
	r.equal(to(replies.Address()), "amqp:not-found")
}

func TestSelectorsAndPriorities(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	subscribe := func(selector string, priority any) (*goamqp.Receiver, error) {
		return r.session().NewReceiver(r.ctx, "t.*", &goamqp.ReceiverOptions{
			SourceCapabilities: []string{"topic"}, Filters: []goamqp.LinkFilter{goamqp.NewSelectorFilter(selector)},
			Properties: map[string]any{"x-deliver-to-one": priority},
		})
	}
	_, err := subscribe("n >", 0)
	r.equal(conditionOf(err), "amqp:invalid-field")
	selective, worse, better := must(subscribe("n = 2", 0)), must(subscribe("", 2)), must(subscribe("", 1))
	sender := must(r.session().NewSender(r.ctx, "topic://t.a", nil))
	for _, n := range []int32{1, 2} {
		r.equal(sender.Send(r.ctx, &goamqp.Message{ApplicationProperties: map[string]any{"n": n}, Value: n}, nil), nil)
	}
	m := must(selective.Receive(r.ctx, nil))
	r.equal([]any{m.Value, *m.Properties.To}, []any{int32(2), "t.a"})
	r.equal(better.AcceptMessage(r.ctx, must(better.Receive(r.ctx, nil))), nil)
	r.equal(better.Close(r.ctx), nil)
	r.equal(must(worse.Receive(r.ctx, nil)).Value, int32(2))
}

func TestNoLocal(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	own := r.session()
	receiver := must(own.NewReceiver(r.ctx, "topic://t.a",
		&goamqp.ReceiverOptions{Filters: []goamqp.LinkFilter{goamqp.NewLinkFilter("no-local", wire.NoLocalCode, []any{})}}))
	for i, session := range []*goamqp.Session{own, r.session()} {
		r.equal(must(session.NewSender(r.ctx, "topic://t.a", nil)).Send(r.ctx, &goamqp.Message{Value: int64(i)}, nil), nil)
	}
	r.equal(must(receiver.Receive(r.ctx, nil)).Value, int64(1))
}

func TestLoginsAndRules(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(s *hub.Setup, _ *amqp.ListenerOptions) {
		s.Users = map[string]access.User{"ann": {Password: hashed("secret"), Rules: access.Rules{Publish: []string{"in"}, Subscribe: []string{"out"}}}}
	})
	for _, sasl := range []goamqp.SASLType{nil, goamqp.SASLTypeAnonymous(), goamqp.SASLTypeExternal(""), goamqp.SASLTypePlain("ann", "wrong")} {
		if _, err := r.dial(&goamqp.ConnOptions{SASLType: sasl}); err == nil {
			t.Fatal("a client got in without the password")
		}
	}
	session := must(r.dial(&goamqp.ConnOptions{SASLType: goamqp.SASLTypePlain("ann", "secret")}))
	_, sendErr := session.NewSender(r.ctx, "topic://t.a", nil)
	_, readErr := session.NewReceiver(r.ctx, "in", nil)
	r.equal([]string{conditionOf(sendErr), conditionOf(readErr)}, []string{"amqp:unauthorized-access", "amqp:unauthorized-access"})

	forged := &goamqp.Message{
		Properties: &goamqp.MessageProperties{UserID: []byte("root")}, ApplicationProperties: map[string]any{"JMSXUserID": "root"}, Value: "x",
	}
	must(must(session.NewSender(r.ctx, "in", nil)).SendWithReceipt(r.ctx, forged, nil))
	m := must(must(session.NewReceiver(r.ctx, "out", nil)).Receive(r.ctx, nil))
	r.equal([]any{string(m.Properties.UserID), m.ApplicationProperties["JMSXUserID"]}, []any{"ann", nil})
}

// A starved machine can miss a heartbeat, and then gets longer times. Without heartbeats none would do.
func TestHeartbeatsKeepAQuietConnection(t *testing.T) {
	t.Parallel()
	var err error
	for idle := 400 * time.Millisecond; idle < 5*time.Second && conditionOf(err) != "amqp:not-found"; idle *= 3 {
		r := newRig(t, func(_ *hub.Setup, o *amqp.ListenerOptions) { o.IdleTimeout = idle })
		var session *goamqp.Session
		if session, err = r.dial(&goamqp.ConnOptions{IdleTimeout: idle}); err != nil {
			continue
		}
		for range 2 {
			f := r.peer(10).expect(wire.Close)
			r.equal(condition(f.Fields[0]), "amqp:resource-limit-exceeded")
		}
		_, err = session.NewSender(r.ctx, "nowhere", nil)
	}
	if conditionOf(err) != "amqp:not-found" {
		t.Fatal(err)
	}
}

func TestEveryMessageCrossesWithTheConnector(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(s *hub.Setup, _ *amqp.ListenerOptions) {
		s.Users = map[string]access.User{"hq": {Password: hashed("secret"), TrustedBridge: true}}
	})
	endpoint := must(amqp.New(netx.Peer{Hosts: []string{r.addr}, User: "hq", Password: "secret"}, amqp.Defaults()))
	source := must(endpoint.OpenSource(r.ctx, bridge.Subscription{Address: "topic://t.a", ID: "in", Window: 50}))
	defer source.Close(r.ctx)
	sink := must(endpoint.OpenSink(r.ctx, bridge.Publication{ID: "out", Address: "topic://t.a"}))
	defer sink.Close(r.ctx)
	random, batch := rand.New(rand.NewPCG(1, 2)), make([]bridge.Outbound, 300)
	for i := range batch {
		m := messagetest.Random(random)
		m.Headers = m.Headers.Without(message.Expiration).Without(message.DeliveryTime).With(message.DeliveryMode, message.LongValue(message.Persistent))
		batch[i] = bridge.Outbound{Address: "topic://t.a", Message: &m}
	}
	r.equal(sink.Send(r.ctx, batch), nil)
	for len(batch) > 0 {
		got := must(source.Receive(r.ctx))
		for i := range got {
			got[i].Properties = got[i].Properties.Without("JMS_CMQ_Path")
			r.equal(messagetest.Canonical(&got[i]), messagetest.Canonical(batch[i].Message))
		}
		source.Settle(len(got))
		batch = batch[len(got):]
	}
}

func hashed(password string) (h access.Hash) {
	must(0, h.UnmarshalText([]byte(must(access.HashPassword(password)))))
	return h
}
