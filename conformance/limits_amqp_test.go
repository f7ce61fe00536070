//go:build lab

package conformance

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net"
	"sync/atomic"

	"github.com/Azure/go-amqp"

	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

func (c limitsClient) amqp(use func(*amqp.Conn, *amqp.Session) error) error {
	conn, err := amqp.Dial(c.ctx, "amqp://"+c.address, &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()})
	if err != nil {
		return err
	}
	defer conn.Close()
	session, err := conn.NewSession(c.ctx, nil)
	if err != nil {
		return err
	}
	return use(conn, session)
}

func (c limitsClient) amqpSend(m *amqp.Message) error {
	return c.amqp(func(_ *amqp.Conn, session *amqp.Session) error {
		sender, err := session.NewSender(c.ctx, "in", nil)
		if err != nil {
			return err
		}
		return sender.Send(c.ctx, m, nil)
	})
}

func (c limitsClient) amqpBody(n int) error { return c.amqpSend(amqp.NewMessage(make([]byte, n))) }

func (c limitsClient) amqpProperties(n int) error {
	m := &amqp.Message{ApplicationProperties: map[string]any{}, Value: "x"}
	for i := range n {
		m.ApplicationProperties[fmt.Sprint("p", i)] = true
	}
	return c.amqpSend(m)
}

func (c limitsClient) amqpValues(n int) error {
	return c.amqpSend(&amqp.Message{Value: make([]bool, n)})
}

func (c limitsClient) amqpDepth(n int) error {
	lists := []byte("\x00\x53\x77")
	for inner := n - 1; inner > 0; inner-- {
		lists = append(binary.BigEndian.AppendUint32(append(lists, 0xd0), uint32(9*inner-4)), 0, 0, 0, 1)
	}
	return c.amqpScript(limitsQueue, 1, func(s *limitsScript) { s.deliver(0, message.Value{}, append(lists, 0x45), false) })
}

func (c limitsClient) amqpFlood(size int, sent *atomic.Int64) error {
	return c.amqp(func(_ *amqp.Conn, session *amqp.Session) error {
		sender, err := session.NewSender(c.ctx, "in", nil)
		for m := amqp.NewMessage(make([]byte, size)); err == nil; {
			if _, err = sender.SendWithReceipt(c.ctx, m, nil); err == nil {
				sent.Add(1)
			}
		}
		return err
	})
}

// limitsAMQPReplies fills a temporary queue that nobody reads.
func limitsAMQPReplies(size int) func(limitsClient, int) error {
	return func(c limitsClient, n int) error {
		return c.amqp(func(_ *amqp.Conn, session *amqp.Session) error {
			sender, err := session.NewSender(c.ctx, "", &amqp.SenderOptions{DynamicAddress: true})
			if err != nil {
				return err
			}
			return c.each(n, 32, func(int) error { return sender.Send(c.ctx, amqp.NewMessage(make([]byte, size)), nil) })
		})
	}
}

func (c limitsClient) amqpConsumers(n int) error {
	return c.amqp(func(_ *amqp.Conn, session *amqp.Session) (err error) {
		for i := 0; i < n && err == nil; i++ {
			_, err = session.NewReceiver(c.ctx, fmt.Sprint("topic://t", i), nil)
		}
		return err
	})
}

func (c limitsClient) amqpProducers(n int) error {
	return c.amqp(func(_ *amqp.Conn, session *amqp.Session) error {
		return c.each(n, 32, func(int) error {
			_, err := session.NewSender(c.ctx, "in", nil)
			return err
		})
	})
}

func (c limitsClient) amqpSessions(n int) error {
	return c.amqp(func(conn *amqp.Conn, _ *amqp.Session) (err error) {
		for i := 1; i < n && err == nil; i++ {
			_, err = conn.NewSession(c.ctx, nil)
		}
		return err
	})
}

var limitsQueue = wire.Target.List(message.StringValue("in"))

// limitsScript writes what go-amqp will not. It stops at the first failure.
type limitsScript struct {
	to       io.Writer
	err      error
	nextID   uint32
	declared chan message.Value // gets the first transaction's id, and is closed when the listener has no more to say
}

func (s *limitsScript) frame(kind wire.Descriptor, payload []byte, fields ...message.Value) {
	if s.err == nil {
		_, s.err = s.to.Write(wire.AppendFrame(nil, kind, payload, fields...))
	}
}

func (s *limitsScript) attach(handle uint32, target message.Value) {
	var none message.Value
	s.frame(wire.Attach, nil, message.StringValue(fmt.Sprint(handle)), wire.UInt(handle), message.BoolValue(false), none, none, wire.Source.List(), target, none, none, wire.UInt(0))
}

// deliver sends a message, or only its start.
func (s *limitsScript) deliver(handle uint32, state message.Value, data []byte, unfinished bool) {
	var none message.Value
	for len(data) > 0 {
		n := min(len(data), 32_000)
		s.frame(wire.Transfer, data[:n], wire.UInt(handle), wire.UInt(s.nextID), message.BytesValue(fmt.Append(nil, s.nextID)), wire.UInt(0),
			none, message.BoolValue(n < len(data) || unfinished), none, state)
		data = data[n:]
	}
	s.nextID++
}

func (s *limitsScript) send(handle uint32, state, body message.Value) {
	s.deliver(handle, state, wire.Append(wire.Value.Append(nil), body), false)
}

// amqpScript attaches handle 0 to a target and runs a script, until so many deliveries have an outcome or the
// listener names an error.
func (c limitsClient) amqpScript(target message.Value, outcomes int, script func(*limitsScript)) error {
	return c.socket(func(conn net.Conn) error {
		s := &limitsScript{to: conn, declared: make(chan message.Value, 1)}
		return limitsTalk(conn, func() error {
			_, s.err = conn.Write([]byte("AMQP\x00\x01\x00\x00"))
			s.frame(wire.Open, nil, message.StringValue("limits"))
			s.frame(wire.Begin, nil, message.Value{}, wire.UInt(0), wire.UInt(0), wire.UInt(math.MaxInt32))
			s.attach(0, target)
			script(s)
			return s.err
		}, func() error { return s.await(conn, outcomes) })
	})
}

func (s *limitsScript) await(conn net.Conn, outcomes int) error {
	defer close(s.declared)
	for frames := (wire.FrameReader{From: conn, Limit: 1 << 20}); outcomes > 0; {
		var f wire.Frame
		if err := frames.Next(&f); err != nil {
			return err
		}
		state := f.Fields[wire.DispositionState]
		if wire.DescriptorOf(state) == wire.TransactionalState {
			state = wire.Field(state, 1)
		}
		switch first, last := f.Range(); {
		case f.Kind == wire.Close || f.Kind == wire.Detach || wire.DescriptorOf(state) == wire.Rejected:
			return fmt.Errorf("%v %v", f.Kind, f.Fields)
		case f.Kind == wire.Disposition:
			if outcomes -= int(last-first) + 1; first == 0 {
				s.declared <- wire.Field(state, 0)
			}
		}
	}
	return nil
}

func (c limitsClient) amqpFrame(n int) error {
	empty := wire.AppendTransfer(nil, 0, 0, false, false, wire.Append(wire.Data.Append(nil), message.BytesValue(make([]byte, 256))))
	data := wire.Append(wire.Data.Append(nil), message.BytesValue(make([]byte, n-len(empty)+256)))
	return c.amqpScript(limitsQueue, 1, func(s *limitsScript) { _, s.err = s.to.Write(wire.AppendTransfer(nil, 0, 0, false, false, data)) })
}

// amqpParts leaves n messages of 1 MiB unfinished, and then sends a whole one.
func (c limitsClient) amqpParts(n int) error {
	return c.amqpScript(limitsQueue, 1, func(s *limitsScript) {
		for handle := uint32(1); handle <= uint32(n) && s.err == nil; handle++ {
			s.attach(handle, limitsQueue)
			s.deliver(handle, message.Value{}, make([]byte, 1<<20), true)
		}
		s.send(0, message.Value{}, message.StringValue("whole"))
	})
}

func (c limitsClient) amqpDeclares(n int) error {
	return c.amqpScript(wire.Coordinator.List(), n, func(s *limitsScript) {
		for i := 0; i < n && s.err == nil; i++ {
			s.send(0, message.Value{}, wire.Declare.List())
		}
	})
}

func limitsAMQPCommit(size int) func(limitsClient, int) error {
	return func(c limitsClient, n int) error {
		return c.amqpScript(wire.Coordinator.List(), n+2, func(s *limitsScript) {
			s.attach(1, limitsQueue)
			s.send(0, message.Value{}, wire.Declare.List())
			id, body := <-s.declared, message.BytesValue(make([]byte, size))
			for i := 0; i < n && s.err == nil; i++ {
				s.send(1, wire.TransactionalState.List(id), body)
			}
			s.send(0, message.Value{}, wire.Discharge.List(id))
		})
	}
}
