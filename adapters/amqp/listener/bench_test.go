package listener_test

import (
	"math"
	"strconv"
	"testing"

	mapping "github.com/crossmq/crossmq/mapping/amqp"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// BenchmarkRelay takes 1 KiB with 8 properties from a producer, along a route, to a consumer that acknowledges.
func BenchmarkRelay(b *testing.B) {
	const burst = 200
	r := newRig(b)
	in, out := r.peer(1), r.connect()
	in.attach(sending(0, wire.Target.List(text("in"))))
	must(out.Write(append(openingWith(1<<16, math.MaxInt32), receiving(0, "out")...)))
	must(out.Write(credit(0, 0, math.MaxInt32, math.MaxInt32, false)))
	m := message.Message{Body: message.Binary(make([]byte, 1024))}
	for i := range 8 {
		m.Properties = append(m.Properties, message.Field{Name: "h" + strconv.Itoa(i), Value: text("sixteen bytes...")})
	}
	payload := must(mapping.NewEncoder(mapping.Profile{}).Append(nil, &m, mapping.Hop{}))
	var frames []byte
	b.ReportAllocs()
	b.ResetTimer()
	for first := uint32(0); int(first) < b.N; first += burst {
		frames = frames[:0]
		for i := range uint32(burst) {
			frames = wire.AppendTransfer(frames, 0, first+i, false, false, payload)
		}
		must(in.Write(frames))
		for range burst {
			out.expect(wire.Transfer)
		}
		must(out.Write(wire.AppendSettlement(nil, true, first, first+burst-1, wire.Accepted.List())))
		for last := first - 1; last != first+burst-1; {
			f := in.expect(wire.Disposition)
			_, last = f.Range()
		}
	}
}
