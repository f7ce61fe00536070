package amqp

import (
	"fmt"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
)

// lastFrames returns what comes until the connection ends, each frame with its condition or its closed flag.
func (p *puppet) lastFrames() string {
	var said []string
	for f := new(wire.Frame); p.frames.Next(f) == nil; {
		detail := wire.Field(f.Fields[0], 0).Str()
		if f.Kind == wire.Detach {
			detail = fmt.Sprint(f.Fields[wire.DetachClosed].Bool())
		}
		said = append(said, strings.TrimSpace(fmt.Sprint(f.Kind, " ", detail)))
	}
	return strings.Join(said, ", ")
}

func TestASourcesLastFrames(t *testing.T) {
	frame := wire.AppendFrame
	closed, detached := frame(nil, wire.Detach, nil, number(0), yes), frame(nil, wire.Detach, nil, number(0))
	const unattached = "end amqp:session:unattached-handle, close"
	for name, c := range map[string]struct {
		product, address string
		frame            []byte
		want             string
	}{
		"closed queue":          {"other", "Q", closed, "detach true, close"},
		"detached subscription": {"other", "topic://T", detached, "detach false, close"},
		"closed subscription":   {"other", "topic://T", closed, "close"}, // an answer could delete it
		"end":                   {"other", "Q", frame(nil, wire.End, nil), "end, close"},
		"stray flow":            {"other", "Q", frame(nil, wire.Flow, nil, number(0), number(9), number(0), number(9), number(7)), unattached},
		"stray transfer":        {"other", "Q", wire.AppendTransfer(nil, 7, 0, false, false, nil), unattached},
		"one byte too many":     {"other", "Q", []byte("\x00\x00\x20\x01\x02\x00\x00\x00"), "close amqp:connection:framing-error"},
		"RabbitMQ's detach":     {rabbitMQ, "Q", closed, "detach true"}, // a close could make it hold messages
		"RabbitMQ's end":        {rabbitMQ, "Q", frame(nil, wire.End, nil), "end, close"},
		"RabbitMQ's close":      {rabbitMQ, "Q", frame(nil, wire.Close, nil), "close"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPuppet(t)
			p.product = c.product
			opened := meanwhile(func() (bridge.Source, error) {
				return p.OpenSource(t.Context(), bridge.Subscription{Address: c.address, ID: "in", Instance: "a"})
			})
			p.accept()
			if c.product == rabbitMQ {
				p.describeQueue("quorum")
				p.expect(wire.Begin)
			}
			p.begin(0)
			p.attach(0, 0)
			s := must(opened())
			p.expect(wire.Flow)
			s.Settle(0) // waits until the credit's write is over, since a close never cuts into one
			must(p.socket.Write(c.frame))
			equal(t, p.lastFrames(), c.want)
		})
	}
}

func TestASinkEndsItsSessionOverAStrayFlow(t *testing.T) {
	p := newPuppet(t)
	p.product = rabbitMQ // which holds no messages for a sink
	opened := p.openSink()
	p.accept()
	p.begin(0)
	sent := sendMeanwhile(must(opened()), "Q")
	p.takeOne()
	must(sent())
	p.flow(number(7), number(0), number(1))
	equal(t, p.lastFrames(), "end amqp:session:unattached-handle, close")
}

func TestASinkTakesTheFramesThatItAnnounces(t *testing.T) {
	p := newPuppet(t)
	opened := p.openSink()
	open := p.accept()
	equal(t, open.Uint(wire.OpenMaxFrameSize), uint32(1<<20))
	p.send(wire.Close, wire.Error.List(wire.Symbol("amqp:not-allowed"), text(strings.Repeat("x", 1<<20-100))))
	_, err := opened()
	says(t, err, "amqp:not-allowed")
}
