package amqp

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

var (
	none    message.Value
	yes, no = message.BoolValue(true), message.BoolValue(false)
	text    = message.StringValue
	number  = wire.UInt
)

// puppet is a broker whose frames the test writes, one connection after another.
type puppet struct {
	bridge.Endpoint
	t        *testing.T
	product  string
	listener net.Listener
	socket   net.Conn
	frames   wire.FrameReader
}

func newPuppet(t *testing.T) *puppet {
	t.Parallel()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	return &puppet{Endpoint: endpointAt(listener.Addr().String(), func(o *Options) { o.SASL = "none" }), t: t, listener: listener}
}

// meanwhile runs f, and returns a function that waits for its results.
func meanwhile[T any](f func() (T, error)) func() (T, error) {
	var v T
	done := make(chan error)
	go func() {
		var err error
		v, err = f()
		done <- err
	}()
	return func() (T, error) {
		err := <-done
		return v, err
	}
}

func (p *puppet) openSource() func() (bridge.Source, error) {
	return meanwhile(func() (bridge.Source, error) {
		return p.OpenSource(p.t.Context(), bridge.Subscription{Address: "Q", ID: "in", Window: 10})
	})
}

func (p *puppet) openSink() func() (bridge.Sink, error) {
	return meanwhile(func() (bridge.Sink, error) { return p.OpenSink(p.t.Context(), bridge.Publication{ID: "out"}) })
}

func (p *puppet) send(kind wire.Descriptor, fields ...message.Value) {
	must(p.socket.Write(wire.AppendFrame(nil, kind, nil, fields...)))
}

func (p *puppet) expect(kind wire.Descriptor) (f wire.Frame) {
	p.t.Helper()
	if err := p.frames.Next(&f); err != nil || f.Kind != kind {
		p.t.Fatalf("got %v, %v, want %v", f.Kind, err, kind)
	}
	return f
}

// accept returns the next connection's open, which it has answered.
func (p *puppet) accept() wire.Frame {
	socket := must(p.listener.Accept())
	p.t.Cleanup(func() { _ = socket.Close() })
	_ = socket.SetDeadline(time.Now().Add(20 * time.Second))
	p.socket, p.frames = socket, wire.FrameReader{From: socket, Limit: sinkFrameSize}
	must(socket.Write(p.expect(0).Bytes))
	open := p.expect(wire.Open)
	p.send(wire.Open, text("puppet"), none, none, none, none, none, none, none, none, message.MapValue(wire.Symbol("product"), text(p.product)))
	p.expect(wire.Begin)
	return open
}

func (p *puppet) begin(handleMax uint32) {
	p.send(wire.Begin, message.FromBits(message.UShort, 0), number(0), number(100), number(100), number(handleMax))
}

// attach answers an attach, and returns its handle.
func (p *puppet) attach(senderMode uint64, deliveryCount uint32) message.Value {
	f := p.expect(wire.Attach)
	p.send(wire.Attach, f.Fields[wire.AttachName], f.Fields[wire.AttachHandle], message.BoolValue(!f.Fields[wire.AttachRole].Bool()),
		message.FromBits(message.UByte, senderMode), none, wire.Source.List(), wire.Target.List(), none, none, number(deliveryCount))
	return f.Fields[wire.AttachHandle]
}

func (p *puppet) flow(link ...message.Value) {
	p.send(wire.Flow, append([]message.Value{number(0), number(100), number(0), number(100)}, link...)...)
}

// takeOne attaches a link for the sink's one message, and accepts that.
func (p *puppet) takeOne() (handle message.Value) {
	const mixed = 2
	handle = p.attach(mixed, 0)
	p.flow(handle, number(0), number(5))
	f := p.expect(wire.Transfer)
	p.send(wire.Disposition, yes, f.Fields[wire.TransferID], none, yes, wire.Accepted.List())
	return handle
}

func sendMeanwhile(s bridge.Sink, address string) func() (string, error) {
	return meanwhile(func() (string, error) {
		batch := batchOf(address, "x")
		err := s.Send(context.Background(), batch)
		return statuses(batch), err
	})
}

func TestAnIdleSinkAnswersEchoDrainAndClose(t *testing.T) {
	p := newPuppet(t)
	opened := p.openSink()
	p.accept()
	p.begin(math.MaxUint32)
	sent := sendMeanwhile(must(opened()), "Q")
	handle := p.takeOne()
	equal(t, must(sent()), "+")
	state := func() []uint32 {
		f := p.expect(wire.Flow)
		return []uint32{f.Uint(wire.FlowNextOutgoingID), f.Uint(wire.FlowDeliveryCount), f.Uint(wire.FlowCredit)}
	}
	p.flow(none, none, none, none, no, yes)
	equal(t, state(), []uint32{1, 0, 0})
	p.flow(handle, none, none, none, no, yes) // leaves the credit as it is
	equal(t, state(), []uint32{1, 1, 4})
	p.flow(handle, number(1), number(4), none, yes)
	equal(t, state(), []uint32{1, 5, 0})
	p.send(wire.Close)
	p.expect(wire.Close)
}

func TestHandleMaxIsKept(t *testing.T) {
	p := newPuppet(t)
	opened := p.openSink()
	p.accept()
	p.begin(0)
	s := must(opened())
	for i, address := range []string{"A", "B", "C"} {
		sent := sendMeanwhile(s, address)
		if i > 0 {
			p.expect(wire.Detach)
			p.send(wire.Detach, number(0), yes)
		}
		equal(t, p.takeOne().Bits(), uint64(0))
		equal(t, must(sent()), "+")
	}
}

func TestASourceRefusesToBeSettledFor(t *testing.T) {
	p := newPuppet(t)
	opened := p.openSource()
	p.accept()
	p.begin(0)
	p.attach(wire.SendsSettled, 0)
	_, err := opened()
	says(t, err, "at_most_once")
}

// feeding returns a puppet whose source has given it credit.
func feeding(t *testing.T, deliveryCount uint32) (*puppet, bridge.Source) {
	p := newPuppet(t)
	opened := p.openSource()
	p.accept()
	p.begin(0)
	p.attach(0, deliveryCount)
	s := must(opened())
	p.expect(wire.Flow)
	return p, s
}

func TestABrokersFlowMovesBothCounts(t *testing.T) {
	p, _ := feeding(t, math.MaxUint32)
	p.send(wire.Flow, number(0), number(100), number(7), number(100), number(0), number(9), number(0))
	f := p.expect(wire.Flow)
	equal(t, []uint32{f.Uint(wire.FlowNextIncomingID), f.Uint(wire.FlowDeliveryCount), f.Uint(wire.FlowCredit)}, []uint32{7, 9, 10})
}

func TestAResumedTransferIsNoMessage(t *testing.T) {
	p, s := feeding(t, 0)
	p.send(wire.Transfer, number(0), number(0), message.BytesValue(nil), number(0), yes, no, none, wire.Accepted.List(), yes)
	must(p.socket.Write(wire.AppendTransfer(nil, 0, 1, false, false, wire.Append(wire.Value.Append(nil), text("new")))))
	equal(t, take(t, s, 1, false), []string{"new"})
}

func TestTwoDeliveriesAreNeverSpliced(t *testing.T) {
	p, s := feeding(t, 0)
	must(p.socket.Write(wire.AppendTransfer(wire.AppendTransfer(nil, 0, 0, false, true, []byte("a")), 0, 1, false, false, []byte("b"))))
	_, err := s.Receive(t.Context())
	says(t, err, "in the middle of delivery 0")
}

func TestABadFrameIsNamedInTheClose(t *testing.T) {
	for condition, frame := range map[string]string{
		"amqp:connection:framing-error": "\x7f\x00\x00\x00\x02\x00\x00\x00",
		"amqp:decode-error":             "\x00\x00\x00\x0e\x02\x00\x00\x00\x00\x53\x13\xc0\x09\x01",
	} {
		t.Run(condition, func(t *testing.T) {
			p, s := feeding(t, 0)
			s.Settle(0) // waits until the credit's write is over, since a close never cuts into one
			must(p.socket.Write([]byte(frame)))
			equal(t, wire.Field(p.expect(wire.Close).Fields[0], 0).Str(), condition)
		})
	}
}

func TestASubscriptionThatIsNotDurableIsReported(t *testing.T) {
	for durable, warns := range map[uint32]bool{0: true, 2: false} {
		t.Run(fmt.Sprint(durable), func(t *testing.T) {
			var log strings.Builder
			p := newPuppet(t)
			opened := meanwhile(func() (bridge.Source, error) {
				return p.OpenSource(t.Context(), bridge.Subscription{Address: "topic://T", ID: "in", Log: slog.New(slog.NewTextHandler(&log, nil))})
			})
			p.accept()
			p.begin(0)
			p.expect(wire.Attach)
			p.send(wire.Attach, text("in"), number(0), no, none, none, wire.Source.List(text("T"), number(durable)), wire.Target.List(), none, none, number(0))
			must(opened())
			equal(t, strings.Contains(log.String(), "did not confirm that the subscription is durable"), warns)
		})
	}
}

func TestWrappingIDsAbortedTransfersAndOtherFormats(t *testing.T) {
	p, s := feeding(t, math.MaxUint32)
	for i, c := range []struct {
		format  uint32
		aborted message.Value
	}{{0, yes}, {0, no}, {0, no}, {0x80013700, no}} {
		must(p.socket.Write(wire.AppendFrame(nil, wire.Transfer, wire.Append(wire.Value.Append(nil), text("x")),
			number(0), number(math.MaxUint32-1+uint32(i)), message.BytesValue(nil), number(c.format), no, no, none, none, none, c.aborted)))
	}
	var faulty []bool
	for len(faulty) < 3 {
		for _, m := range must(s.Receive(t.Context())) {
			faulty = append(faulty, m.Fault != nil)
		}
	}
	equal(t, faulty, []bool{false, false, true})
	s.Settle(3)
	for _, want := range [][]uint32{{math.MaxUint32, math.MaxUint32}, {0, 1}} {
		f := p.expect(wire.Disposition)
		first, last := f.Range()
		equal(t, []uint32{first, last}, want)
	}
}

func TestASourceWaitsForItsPredecessor(t *testing.T) {
	p := newPuppet(t)
	opened := p.openSource()
	for range 2 {
		equal(t, wire.Has(p.accept().Fields[wire.OpenDesires], wire.SoleConnection), true)
		p.send(wire.Close, wire.Error.List(wire.Symbol("amqp:invalid-field"), none, message.MapValue(wire.Symbol("invalid-field"), wire.Symbol("container-id"))))
	}
	p.accept()
	p.begin(0)
	p.attach(0, 0)
	must(opened())
}

func TestRabbitMQIsReadWithoutThePermissionToLock(t *testing.T) {
	p := newPuppet(t)
	p.product = "RabbitMQ"
	opened := p.openSource()
	p.accept()
	for range 2 { // the lock, and the queue's look-up
		p.refuseRequest()
		p.expect(wire.Begin)
	}
	p.begin(0)
	p.attach(0, 0)
	must(opened())
}

func TestABrokerThatRefusesAShortIdleTimeoutGetsALongOne(t *testing.T) {
	p := newPuppet(t)
	for _, want := range []uint32{4000, 30000} {
		opened := p.openSink()
		open := p.accept()
		equal(t, open.Uint(wire.OpenIdleTimeout), want)
		p.send(wire.Close, wire.Error.List(wire.Symbol("amqp:not-allowed"), text("Idle timeout is too short")))
		_, err := opened()
		says(t, err, "too short")
	}
}
