//go:build lab

package conformance

import (
	"bytes"
	"compress/zlib"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/crossmq/crossmq/cmq/wire"
	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/message"
)

// limitsNative lets a script be silent, and open as many conversations as the protocol has.
const limitsNative = "heartbeat: 1h, conversations: 1000"

// limitsStep is frames that the client would not send, and the answer that ends the wait for them.
type limitsStep struct {
	frames []wire.Frame
	done   func(wire.Frame) bool
}

func limitsAsk(question wire.Frame, answer wire.Type) limitsStep {
	return limitsStep{[]wire.Frame{question}, func(f wire.Frame) bool { return f.Type == answer }}
}

func limitsPadded(f wire.Frame, n int) wire.Frame {
	f.Payload = append(f.Payload, make([]byte, max(0, n-len(f.Payload)))...)
	return f
}

func limitsHello(n int) limitsStep {
	terms := wire.DefaultTerms()
	terms.Heartbeat, terms.Conversations = time.Hour, wire.MaxConversation
	return limitsAsk(limitsPadded(wire.Make(wire.TypeHello, 0, &wire.Hello{Terms: terms}), n), wire.TypeWelcome)
}

func limitsPing(n int) wire.Frame {
	return limitsPadded(wire.Make(wire.TypePing, 0, new(wire.Number)), n)
}

func limitsOpen(conversation int) limitsStep {
	return limitsAsk(wire.Make(wire.TypeOpen, uint16(conversation), &wire.Open{Window: 1 << 30, Address: "in"}), wire.TypeOpened)
}

func (c limitsClient) nativeScript(steps ...limitsStep) error {
	return c.socket(func(conn net.Conn) (err error) {
		answers := wire.NewReader(conn)
		for i := 0; i < len(steps) && err == nil; i++ {
			err = limitsTalk(conn, func() error { return wire.NewWriter(conn).Write(steps[i].frames...) }, func() error {
				for {
					f, err := answers.Next()
					if said := new(wire.Error); err == nil && (f.Type == wire.TypeBye || f.Type == wire.TypeClose) {
						return errors.Join(f.Parse(said), said)
					} else if err != nil || steps[i].done(f) {
						return err
					}
				}
			})
		}
		return err
	})
}

func (c limitsClient) nativeHello(n int) error { return c.nativeScript(limitsHello(n)) }

func (c limitsClient) nativeFrame(n int) error {
	return c.nativeScript(limitsHello(0), limitsAsk(limitsPing(n), wire.TypePong))
}

func (c limitsClient) nativeCompressedFrame(n int) error {
	var packed bytes.Buffer
	w, hello := zlib.NewWriter(&packed), limitsHello(0)
	if _, err := w.Write(make([]byte, n)); errors.Join(err, w.Close()) != nil {
		return err
	}
	const compressionAt, compressed = 20, 1
	hello.frames[0].Payload[compressionAt] = 1
	return c.nativeScript(hello, limitsAsk(wire.Frame{Type: wire.TypePing, Flags: compressed, Payload: packed.Bytes()}, wire.TypePong))
}

func (c limitsClient) nativeConversations(n int) error {
	steps := []limitsStep{limitsHello(0)}
	for i := range n {
		steps = append(steps, limitsOpen(i+1))
	}
	return c.nativeScript(steps...)
}

// limitsNativeBatch sends one batch, of which nothing is answered before its commit.
func limitsNativeBatch(size int) func(limitsClient, int) error {
	return func(c limitsClient, n int) error {
		packer, m := wire.Packer{Conversation: 1, Address: "in", MaxMessageSize: size, Lend: true}, &message.Message{Body: message.Binary(make([]byte, size))}
		for i := range n {
			if _, fault := packer.Add(&wire.Record{Number: uint64(i + 1), Message: m, Address: "in", Held: true}); fault != nil {
				return fault
			}
		}
		packer.Seal()
		var frames []wire.Frame
		for _, chunk := range packer.Chunks {
			frames = append(frames, chunk.Frame)
		}
		return c.nativeScript(limitsHello(0), limitsOpen(1), limitsStep{append(frames, wire.Make(wire.TypeCommit, 1, new(wire.Number(n)))), func(f wire.Frame) bool {
			var s wire.Settle
			return f.Type == wire.TypeSettle && f.Parse(&s) == nil && s.Verdict == wire.Accept && s.Last == uint64(n)
		}})
	}
}

func TestLimitsOfTheNativeProtocol(t *testing.T) {
	cases := []limitsCase{
		{name: "a HELLO", under: 17_408, over: 20 << 20, refusal: "17408", try: limitsClient.nativeHello},
		{name: "a frame", under: 131_072, over: 262_144, refusal: "131072", try: limitsClient.nativeFrame},
		{name: "a frame, unpacked", under: 131_072, over: 100 << 20, refusal: "131072", try: limitsClient.nativeCompressedFrame},
		{name: "conversations", under: 1000, over: 65_535, refusal: "conversation 1001", try: limitsClient.nativeConversations},
		{name: "a window's messages", under: 32_768, over: 500_000, refusal: "window of 32768 messages", try: limitsNativeBatch(1), storesEach: true},
		{name: "a window's bytes", under: 128, over: 5000, refusal: "window of 8388608 bytes", try: limitsNativeBatch(64 << 10), storesEach: true},
	}
	for i := range cases {
		cases[i].scheme, cases[i].settings = "cmq", limitsNative
	}
	limitsTry(t, lab.Patience, cases)
}
