package native_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"io"
	"net"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/adapters/native"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/bridgetest"
	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/cmq/cmqtest"
	"github.com/crossmq/crossmq/cmq/wire"
	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/message"
)

const patience = 20 * time.Second

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

func start(t *testing.T, c cmqtest.Config) *cmqtest.Bridge {
	b := must(cmqtest.Start(c))
	t.Cleanup(func() { must(0, b.Stop()) })
	return b
}

// toBroker starts a bridge whose queue orders leads to a broker that commits marks.
func toBroker(t *testing.T, delivery bridge.Delivery) (*cmqtest.Bridge, *bridgetest.Broker) {
	broker := bridgetest.New(bridge.Traits{Commits: true, KeepsCCSID: true})
	return start(t, cmqtest.Config{
		Peers: map[string]bridge.Endpoint{"broker": broker}, Routes: []cmqtest.Route{{From: "app:orders", To: "broker:q", Delivery: delivery}},
	}), broker
}

func connect(t *testing.T, b *cmqtest.Bridge) net.Conn {
	conn := must(net.Dial("tcp", b.Addr))
	t.Cleanup(func() { _ = conn.Close() })
	must(0, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func TestTheSpecificationsExample(t *testing.T) {
	b, broker := toBroker(t, "")
	conn := connect(t, b)
	_, example, _ := strings.Cut(string(must(os.ReadFile("../../docs/protocol.md"))), "```text")
	example, _, _ = strings.Cut(regexp.MustCompile("#.*").ReplaceAllString(example, ""), "```")
	for _, frame := range regexp.MustCompile("[<>][^<>]*").FindAllString(example, -1) {
		var want []byte
		for word := range strings.FieldsSeq(frame[1:]) {
			digits, times, _ := strings.Cut(word, "*")
			n, _ := strconv.Atoi(times)
			want = append(want, bytes.Repeat(must(hex.DecodeString(digits)), max(1, n))...)
		}
		if frame[0] == '>' {
			must(conn.Write(want))
			continue
		}
		got := make([]byte, len(want))
		if must(io.ReadFull(conn, got)); !bytes.Equal(got, want) {
			t.Fatalf("got  %x\nwant %x", got, want)
		}
	}
	got := broker.Messages("q")
	if rest := must(io.ReadAll(conn)); len(rest) > 0 || len(got) != 2 {
		t.Fatalf("%d messages arrived, and then %x", len(got), rest)
	}
	for i, text := range []string{"hi", "ho"} {
		if m := got[i]; !m.Body.IsUTF8() || string(m.Body.Data) != text || !m.Properties.Get("line").Equal(message.IntValue(4)) {
			t.Errorf("%s", m.AppendJSON(nil))
		}
	}
}

func data(flags byte, first uint64, records ...[]byte) []byte {
	return wire.Frame{Type: wire.TypeData, Flags: flags, Conversation: 1, Payload: append(binary.BigEndian.AppendUint64(nil, first), bytes.Join(records, nil)...)}.Append(nil)
}

func TestTheListenerShowsLifeWhileALargeMessageCrawlsIn(t *testing.T) {
	b, _ := toBroker(t, "")
	conn, terms := connect(t, b), wire.DefaultTerms()
	must(conn.Write(wire.Make(wire.TypeOpen, 1, &wire.Open{Address: "orders", Window: 2}).Append(
		wire.Make(wire.TypeHello, 0, &wire.Hello{Terms: terms}).Append(nil))))
	reader := wire.NewReader(conn)
	must(reader.Next())
	must(reader.Next())
	expectPong := func() {
		t.Helper()
		var token wire.Number
		if f := must(reader.Next()); f.Type != wire.TypePong || f.Parse(&token) != nil || token != 7 {
			t.Fatalf("got %+v", f)
		}
	}
	must(conn.Write(wire.Make(wire.TypePing, 0, new(wire.Number(7))).Append(nil)))
	expectPong()
	time.Sleep(terms.Heartbeat / 2)
	must(conn.Write(data(0, 1, []byte{0, 0, 0, 0, 9})))
	expectPong()
	time.Sleep(terms.Heartbeat / 2)
	must(conn.Write(wire.Frame{Type: wire.TypeSegment, Conversation: 1, Payload: []byte{1}}.Append(nil)))
	expectPong()
}

func TestABadFrameClosesItsConnectionAndNoOther(t *testing.T) {
	b, _ := toBroker(t, "")
	ctx := bounded(t)
	client := must(cmq.Dial(ctx, b.URL, cmq.Options{Reconnect: cmq.ReconnectNothing}))
	defer client.Close(ctx)
	bystander := must(client.NewProducer(ctx, cmq.ProducerOptions{Address: "orders"}))

	empty, damaged := []byte{0, 0, 0, 0, 0}, data(0, 1, []byte{0, 0, 0, 0, 0})
	damaged[20]++
	for reason, frames := range map[string][]byte{
		"checksum":                       damaged,
		"length is 4294967295":           bytes.Repeat([]byte{0xff}, 12),
		"unknown flags 0x80":             data(0x80, 1, empty),
		"chose no compression":           data(1, 1, empty),
		"type 99 is out of place":        wire.Frame{Type: 99, Conversation: 1}.Append(nil),
		"type 10 is out of place":        wire.Frame{Type: wire.TypeSegment, Conversation: 1, Payload: empty}.Append(nil),
		"on conversation 11":             wire.Make(wire.TypeOpen, 11, &wire.Open{}).Append(nil),
		"offset 0 of its payload":        wire.Frame{Type: wire.TypeCommit, Conversation: 1}.Append(nil),
		"first number":                   data(0, 0, empty),
		"no record":                      data(0, 1),
		"size limit":                     data(0, 1, []byte{0, 0xff, 0xff, 0xff, 0xff}),
		"must follow another":            data(0, 1, []byte{16, 0, 0, 0, 0}),
		"past the window of 2":           data(0, 1, empty, empty, empty),
		"though a batch is open":         append(data(wire.Held, 1, empty), data(0, 2, empty)...),
		"has 5 bytes, and its message l": wire.Frame{Type: wire.TypeSegment, Conversation: 1, Payload: empty}.Append(data(0, 1, []byte{0, 0, 0, 0, 1})),
	} {
		conn := connect(t, b)
		must(conn.Write(wire.Make(wire.TypeOpen, 1, &wire.Open{Address: "orders", Window: 2}).Append(
			wire.Make(wire.TypeHello, 0, &wire.Hello{Terms: wire.DefaultTerms()}).Append(nil))))
		reader := wire.NewReader(conn)
		must(reader.Next())
		must(reader.Next())
		must(conn.Write(frames))
		expectBye(t, reader, reason)
	}
	for reason, first := range map[string][]byte{
		"the limit is 17408":     []byte("GET / HTTP/1.1\r\n\r\n"),
		"type 9 is out of place": data(0, 1, empty),
		"not crossmq's protocol": wire.Frame{Type: wire.TypeHello, Payload: make([]byte, 40)}.Append(nil),
	} {
		conn := connect(t, b)
		must(conn.Write(first))
		expectBye(t, wire.NewReader(conn), reason)
	}
	must(0, bystander.Send(ctx, &message.Message{}))
}

func expectBye(t *testing.T, reader *wire.Reader, reason string) {
	t.Helper()
	var bye wire.Error
	f := must(reader.Next())
	if must(0, f.Parse(&bye)); f.Type != wire.TypeBye || bye.Code != wire.BadFrame || !strings.Contains(bye.Text, reason) {
		t.Errorf("got a frame of type %d with %q, want a reason with %q", f.Type, bye.Text, reason)
	}
	if _, err := reader.Next(); err == nil {
		t.Errorf("%s: the connection is still open", reason)
	}
}

func TestAConnectionCostsLittleBeforeItsLogin(t *testing.T) {
	b, _ := toBroker(t, "")
	const n = 200
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range n {
		must(connect(t, b).Write(wire.Frame{Type: wire.TypeHello, Payload: make([]byte, 16)}.Append(nil)[:1]))
		must(connect(t, b).Write(append(binary.BigEndian.AppendUint32(nil, wire.MaxHello), make([]byte, 100)...)))
	}
	time.Sleep(100 * time.Millisecond)
	if runtime.ReadMemStats(&after); (after.TotalAlloc-before.TotalAlloc)/n > 32<<10 {
		t.Errorf("two connections take %d bytes", (after.TotalAlloc-before.TotalAlloc)/n)
	}
}

func TestChannelsCanBeSeenAndResetWhenNothingRuns(t *testing.T) {
	ctx, config := bounded(t), cmqtest.Config{DataDir: t.TempDir(), Routes: []cmqtest.Route{{From: "app:in", To: "local:q"}}}
	sendOne := func() (number uint64) {
		b := start(t, config)
		client := must(cmq.Dial(ctx, b.URL, cmq.Options{}))
		p := must(client.NewProducer(ctx, cmq.ProducerOptions{Address: "in", Channel: "c"}))
		must(0, p.Send(ctx, &message.Message{}))
		must(0, client.Close(ctx))
		return must(p.Answered(), b.Stop())
	}
	sendOne()
	disk := must(store.Open(config.DataDir, store.Options{}))
	channels := native.NewChannels(func() (*store.Store, error) { return disk, nil })
	old := must(channels.Status())[0]
	must(0, channels.Reset(old, 500))
	if c := must(channels.Status())[0]; old.Answered != 1 || old.Listener != "app" || old.Client != "" || c.Incarnation == old.Incarnation {
		t.Errorf("%+v became %+v", old, c)
	}
	if channels.Reset(native.Channel{Name: "other"}, 1) == nil {
		t.Error("an unknown channel was reset")
	}
	must(0, disk.Close())
	if number := sendOne(); number != 500 {
		t.Errorf("the next message has the number %d", number)
	}
}
