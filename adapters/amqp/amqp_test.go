package amqp

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	goamqp "github.com/Azure/go-amqp"
	"github.com/google/go-cmp/cmp"

	"github.com/crossmq/crossmq/adapters/amqp/amqptest"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// rig is an endpoint with its broker.
type rig struct {
	*amqptest.Broker
	bridge.Endpoint
	t testing.TB
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newRig(t testing.TB, config amqptest.Config, changes ...func(*Options)) rig {
	b := must(amqptest.Start(config))
	t.Cleanup(b.Close)
	return rig{b, endpointAt(b.Addr(), changes...), t}
}

func endpointAt(host string, changes ...func(*Options)) bridge.Endpoint {
	o := Defaults()
	for _, change := range changes {
		change(&o)
	}
	return must(New(netx.Peer{Hosts: []string{host}}, o))
}

func (r rig) sink(address string) bridge.Sink {
	s := must(r.OpenSink(r.t.Context(), bridge.Publication{ID: "out", Address: address}))
	r.t.Cleanup(func() { _ = s.Close(context.Background()) })
	return s
}

func (r rig) source(sub bridge.Subscription) bridge.Source {
	sub.ID = "in"
	s := must(r.OpenSource(r.t.Context(), sub))
	r.t.Cleanup(func() { _ = s.Close(context.Background()) })
	return s
}

func (r rig) fill(queue string, texts ...string) {
	for _, text := range texts {
		r.Put(queue, must((&goamqp.Message{Value: text}).MarshalBinary()))
	}
}

func batchOf(address string, texts ...string) []bridge.Outbound {
	var batch []bridge.Outbound
	for _, text := range texts {
		batch = append(batch, bridge.Outbound{Address: address, Message: &message.Message{Body: message.Text(text)}})
	}
	return batch
}

func statuses(batch []bridge.Outbound) string {
	var letters []byte
	for _, o := range batch {
		letters = append(letters, "?+~!"[o.Outcome.Status]) // unknown, accepted, retry, rejected
	}
	return string(letters)
}

func send(t testing.TB, s bridge.Sink, batch []bridge.Outbound) string {
	t.Helper()
	if err := s.Send(t.Context(), batch); err != nil {
		t.Fatal(err)
	}
	return statuses(batch)
}

func numbers(n int) (texts []string) {
	for i := range n {
		texts = append(texts, strconv.Itoa(i))
	}
	return texts
}

// take receives until it has n messages or more.
func take(t testing.TB, s bridge.Source, n int, settle bool) (texts []string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	for len(texts) < n {
		batch := must(s.Receive(ctx))
		for _, m := range batch {
			texts = append(texts, string(m.Body.Data))
		}
		if settle {
			s.Settle(len(batch))
		}
	}
	return texts
}

// drain receives until nothing more comes.
func drain(s bridge.Source) (n int) {
	for {
		ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
		batch, err := s.Receive(ctx)
		cancel()
		if n += len(batch); err != nil {
			return n
		}
	}
}

func equal(t testing.TB, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%.2000s", diff)
	}
}

func says(t testing.TB, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestMessagesFlowInOrderPastEveryWindow(t *testing.T) {
	r := newRig(t, amqptest.Config{})
	texts := slices.Insert(numbers(12000), 7, strings.Repeat("a", 150<<10), "", strings.Repeat("b", 3<<20))
	equal(t, send(t, r.sink("Q"), batchOf("Q", texts...)), strings.Repeat("+", len(texts)))
	s := r.source(bridge.Subscription{Address: "queue://Q", Window: 100, WindowBytes: 1 << 20})
	equal(t, take(t, s, len(texts), true), texts)
	equal(t, s.Close(t.Context()), nil)
	equal(t, len(r.Messages("Q")), 0)
}

// The memory of a large message's frames is reused, and that of the small ones between them must not be.
func TestMessagesOutlastTheFramesThatFollowThem(t *testing.T) {
	r := newRig(t, amqptest.Config{})
	var want []string
	for i, size := range slices.Repeat([]int{10, sourceFrameSize, 300_000, 1000, 70_000, wire.PartSize + 300_000, 200_000}, 3) {
		want = append(want, strings.Repeat(string(rune('a'+i)), size))
	}
	r.fill("q", want...)
	s := r.source(bridge.Subscription{Address: "q", Window: 100, WindowBytes: 4 * wire.PartSize})
	var got []message.Message
	for len(got) < len(want) {
		got = append(got, must(s.Receive(t.Context()))...)
	}
	for i, m := range got {
		if string(m.Body.Data) != want[i] {
			t.Errorf("message %d, of %d bytes, has changed", i, len(want[i]))
		}
	}
}

func TestASourceKeepsNothingOfALargeMessage(t *testing.T) {
	const sources, size = 20, 512 << 10
	r := newRig(t, amqptest.Config{})
	liveBytes := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // a pool is emptied in two steps
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	var all []bridge.Source
	before := liveBytes()
	for _, queue := range numbers(sources) {
		r.fill(queue, strings.Repeat("x", size))
		s := must(r.OpenSource(t.Context(), bridge.Subscription{Address: queue, ID: "in", Window: 1}))
		take(t, s, 1, true)
		all = append(all, s)
	}
	r.Close()
	if kept := (liveBytes() - before) / sources; kept >= size*3/4 { // its frames are read into 128 KiB
		t.Errorf("a source keeps %d bytes", kept)
	}
	runtime.KeepAlive(all)
}

func TestUnsettledMessagesComeAgainInOrder(t *testing.T) {
	r := newRig(t, amqptest.Config{})
	r.fill("Q", numbers(50)...)
	sub := bridge.Subscription{Address: "Q", Window: 30}
	first := r.source(sub)
	take(t, first, 30, false)
	first.Settle(20)
	equal(t, first.Close(t.Context()), nil)

	second := r.source(sub)
	equal(t, take(t, second, 30, false), numbers(50)[20:])
	r.Disconnect()
	if _, err := second.Receive(t.Context()); err == nil {
		t.Fatal("a dropped connection went unnoticed")
	}
	second.Settle(5)
	equal(t, take(t, r.source(sub), 30, true), numbers(50)[20:])
}

func TestPrefetchIsBounded(t *testing.T) {
	t.Parallel()
	r := newRig(t, amqptest.Config{})
	r.fill("small", numbers(100)...)
	r.fill("once", numbers(100)...)
	r.fill("large", slices.Repeat([]string{strings.Repeat("x", 100<<10)}, 100)...)
	equal(t, drain(r.source(bridge.Subscription{Address: "small", Window: 7, WindowBytes: 1 << 20})), 7)
	if n := drain(r.source(bridge.Subscription{Address: "large", Window: 100, WindowBytes: 1 << 20})); n < 1 || n > 11 {
		t.Errorf("%d messages of 100 KiB in a window of 1 MiB", n)
	}
	once := r.source(bridge.Subscription{Address: "once", Window: 3, Once: true})
	take(t, once, 3, true)
	equal(t, drain(once), 0)
}

func TestASourceReadsAheadAsFarAsItsShare(t *testing.T) {
	t.Parallel()
	r := newRig(t, amqptest.Config{})
	want := slices.Insert(slices.Repeat([]string{strings.Repeat("x", 10<<10)}, 300), 100, strings.Repeat("y", 1<<20))
	r.fill("q", want...)
	var share atomic.Int64
	share.Store(128 << 10)
	s := r.source(bridge.Subscription{Address: "q", Window: 1000, WindowBytes: 64 << 20, Share: &share})
	time.Sleep(100 * time.Millisecond) // for the broker to send all that it may
	got := take(t, s, 1, false)
	if len(got) > 13 {
		t.Errorf("%d messages of 10 KiB in a share of 128 KiB", len(got))
	}
	equal(t, append(got, take(t, s, len(want)-len(got), false)...), want) // more comes unsettled, and so does one above the share
}

func TestAtMostOnceNeverComesAgain(t *testing.T) {
	r := newRig(t, amqptest.Config{})
	r.fill("Q", numbers(5)...)
	take(t, r.source(bridge.Subscription{Address: "Q", Window: 3, AtMostOnce: true}), 3, false)
	r.Disconnect()
	equal(t, len(r.Messages("Q")), 2)
}

func TestMalformedMessageHarmsNoOther(t *testing.T) {
	r := newRig(t, amqptest.Config{})
	r.fill("Q", "1")
	r.Put("Q", []byte("{bad"))
	r.fill("Q", "3")
	equal(t, take(t, r.source(bridge.Subscription{Address: "Q", Window: 9}), 3, true), []string{"1", "{bad", "3"})
}

func TestOnlyAcceptedIsSuccess(t *testing.T) {
	for verdict, want := range map[amqptest.Verdict]string{
		{}:                         "+",
		{Action: amqptest.Release}: "~",
		{Action: amqptest.Modify}:  "~",
		{Action: amqptest.Reject}:  "~",
		{Action: amqptest.Reject, Condition: "amqp:resource-limit-exceeded"}:    "~",
		{Action: amqptest.Reject, Condition: "amqp:not-allowed"}:                "!",
		{Action: amqptest.Reject, Condition: "amqp:decode-error"}:               "!",
		{Action: amqptest.Reject, Condition: "amqp:link:message-size-exceeded"}: "!",
	} {
		r := newRig(t, amqptest.Config{Judge: func(string, []byte) amqptest.Verdict { return verdict }})
		equal(t, send(t, r.sink("Q"), batchOf("Q", "x")), want)
	}
}

func TestTargetThatFillsAndDrainsIsBackPressure(t *testing.T) {
	var full atomic.Bool
	r := newRig(t, amqptest.Config{Judge: func(string, []byte) (v amqptest.Verdict) {
		if full.Load() {
			v.Action = amqptest.Reject
		}
		return v
	}})
	s := r.sink("Q")
	for range 30 {
		full.Store(true)
		equal(t, send(t, s, batchOf("Q", "a", "b")), "~~")
		full.Store(false)
		equal(t, send(t, s, batchOf("Q", "a", "b")), "++")
	}
}

func TestMissingTargetIsRetriedAndHarmsNoOther(t *testing.T) {
	var exists atomic.Bool
	r := newRig(t, amqptest.Config{Admit: func(l amqptest.Link) bool { return l.Address != "new" || exists.Load() }})
	s, batch := r.sink(""), slices.Concat(batchOf("Q", "1"), batchOf("new", "2", "3"), batchOf("Q", "4"))
	equal(t, send(t, s, batch), "+~~+")
	says(t, batch[1].Outcome.Cause, "amqp:not-found")
	_, err := r.OpenSource(t.Context(), bridge.Subscription{Address: "new", ID: "in", Window: 1})
	says(t, err, "amqp:not-found")
	exists.Store(true)
	equal(t, send(t, s, batch[1:3]), "++")
}

func TestMessageThatCanNeverGoIsRejectedOnTheSameConnection(t *testing.T) {
	r := newRig(t, amqptest.Config{MaxMessageSize: 4096})
	batch := batchOf("Q", "1", strings.Repeat("é", 3000), "", "4")
	batch[2].Message.Body = message.Body{Kind: message.StreamBody, Value: message.ListValue(message.StringValue("\xff"))}
	equal(t, send(t, r.sink("Q"), batch), "+!!+")
	says(t, batch[1].Outcome.Cause, "the broker takes 4096")
}

func TestMessageThatMakesTheBrokerHangUpIsFound(t *testing.T) {
	for _, action := range []amqptest.Action{amqptest.Detach, amqptest.Close} {
		r := newRig(t, amqptest.Config{Judge: func(_ string, m []byte) (v amqptest.Verdict) {
			if strings.HasSuffix(string(m), "poison") {
				v = amqptest.Verdict{Action: action, Condition: "amqp:decode-error"}
			}
			return v
		}})
		var rejected []string
		batch := batchOf("Q", "1", "2", "poison", "4", "5")
		for range 3 {
			_ = r.sink("Q").Send(t.Context(), batch) // the first two connections end with an error
			batch = slices.DeleteFunc(batch, func(o bridge.Outbound) bool {
				if o.Outcome.Status == bridge.Rejected {
					rejected = append(rejected, string(o.Message.Body.Data))
				}
				return o.Outcome.Status == bridge.Rejected || o.Outcome.Status == bridge.Accepted
			})
		}
		equal(t, []any{rejected, len(batch), len(r.Messages("Q"))}, []any{[]string{"poison"}, 0, 4})
	}
}

func TestLinksAreBounded(t *testing.T) {
	r := newRig(t, amqptest.Config{})
	s := r.sink("")
	for range 2 {
		for _, address := range numbers(2 * maxLinks) {
			equal(t, send(t, s, batchOf(address, "x")), "+")
		}
	}
	equal(t, []int{len(s.(*sink).links), len(r.Messages("0")), len(r.Messages("200"))}, []int{maxLinks, 2, 2})
}

func TestDialects(t *testing.T) {
	for _, c := range []struct {
		product, dialect, address string
		fromMessage               bool
		want                      string // the link's address and capability, or "" if refused
	}{
		{"other", "auto", "topic://a", true, ""},
		{"other", "auto", "temp-topic://a", true, ""},
		{"other", "auto", "temp-queue://a", false, "a temporary-queue"},
		{"RabbitMQ", "auto", "a/b c", false, "/queues/a%2Fb%20c queue"},
		{"RabbitMQ", "auto", "topic://a.b", false, "/exchanges/amq.topic/a.b topic"},
		{"RabbitMQ", "auto", "/exchanges/x/k", false, "/exchanges/x/k queue"},
		{"RabbitMQ", "auto", "/exchanges/x/k", true, "/queues/%2Fexchanges%2Fx%2Fk queue"},
		{"apache-activemq-artemis", "auto", "a::b", false, "a::b queue"},
		{"apache-activemq-artemis", "auto", "fw/v1.2/status", true, "fw/v1.2/status queue"},
		{"apache-activemq-artemis", "auto", "a::b", true, ""},
		{"apache-activemq-artemis", "auto", "activemq.management", true, ""},
		{"apache-activemq-artemis", "auto", "queue://topic://a", true, ""},
		{"other", "auto", "/management", true, ""},
		{"other", "auto", "", true, ""},
		{"other", "auto", "a\nb", true, ""},
		{"other", "solace", "topic://a/b", false, "topic://a/b topic"},
		{"other", "servicebus", "q/$DeadLetterQueue", true, ""},
		{"other", "ibmmq", "SYSTEM.ADMIN.COMMAND.QUEUE", true, ""},
	} {
		links := make(chan string, 1)
		r := newRig(t, amqptest.Config{Product: c.product, Admit: func(l amqptest.Link) bool {
			links <- l.Address + " " + strings.Join(l.Capabilities, ",")
			return true
		}}, func(o *Options) { o.Dialect = c.dialect })
		configured, got := c.address, ""
		if c.fromMessage {
			configured = ""
		}
		if status := send(t, r.sink(configured), batchOf(c.address, "x")); status != "!" {
			got = <-links
		}
		if got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestRabbitMQSyntaxBeforeAnAddressFromAMessage(t *testing.T) {
	for _, c := range []struct{ prefix, rest, want string }{
		{"/exchanges/x/", "a/b c", "/exchanges/x/a%2Fb%20c"},
		{"/queues/eu.", "../a", "/queues/eu...%2Fa"},
		{"/queues/", "amq.rabbitmq.reply-to.a", ""},
		{"/exchanges/", "x/k", "/queues/%2Fexchanges%2Fx%2Fk"},
		{"/", "management", "/queues/%2Fmanagement"},
	} {
		s := sink{publication: bridge.Publication{Prefix: c.prefix}}
		s.dialect.Dialect = rabbitMQ
		_, got, err := s.resolve(c.prefix + c.rest)
		equal(t, []any{got, err != nil}, []any{c.want, c.want == ""})
	}
}

func TestIBMMQGetsAQueueLinkAndNoAnnotations(t *testing.T) {
	links := make(chan amqptest.Link, 1)
	r := newRig(t, amqptest.Config{Admit: func(l amqptest.Link) bool { links <- l; return true }}, func(o *Options) { o.Dialect = ibmMQ })
	m := messagetest.Parse(`{"headers":{"JMSMessageID":{"ulong":7},"JMSReplyTo":"queue:///R"},"properties":{"JMS_AMQP_MA_x-a":1},"text":"x"}`)
	equal(t, send(t, r.sink("PAY.IN"), []bridge.Outbound{{Address: "PAY.IN", Message: &m}}), "+")
	var got goamqp.Message
	equal(t, got.UnmarshalBinary(r.Messages("PAY.IN")[0]), nil)
	equal(t, []any{(<-links).Capabilities, got.Properties, len(got.Annotations)},
		[]any{[]string{"queue"}, &goamqp.MessageProperties{To: new("PAY.IN"), ReplyTo: new("R")}, 0})
}

func TestSubscriptions(t *testing.T) {
	links := make(chan amqptest.Link, 1)
	config := amqptest.Config{Admit: func(l amqptest.Link) bool { links <- l; return true }}
	r := newRig(t, config)
	r.source(bridge.Subscription{Address: "topic://t"})
	equal(t, <-links, amqptest.Link{Name: "in", Address: "t", Capabilities: []string{"topic"}, Durable: true})
	r.source(bridge.Subscription{Address: "topic://t", Instance: "a"})
	equal(t, (<-links).Capabilities, []string{"topic", "shared", "global"})
	r.source(bridge.Subscription{Address: "topic://t", Temporary: true})
	equal(t, (<-links).Durable, false)
	newRig(t, config, func(o *Options) { o.Dialect = serviceBus }).source(bridge.Subscription{Address: "topic://t"})
	equal(t, (<-links).Address, "t/Subscriptions/in")
}

func TestAFilterMustBeConfirmed(t *testing.T) {
	r := newRig(t, amqptest.Config{})
	_, err := r.OpenSource(t.Context(), bridge.Subscription{Address: "q", ID: "in", Filter: "a = 1"})
	equal(t, strings.Contains(fmt.Sprint(err), "did not confirm"), true)
}

func TestOverlap(t *testing.T) {
	for pair, want := range map[string]bool{
		"a.# a": true, "a.# a.b.c": true, "a.* a": false, "a.* *.b": true, "a.* a.b.c": false,
		"#.c a.#": true, "#.c #.d": false, "a.#.c a.c": true, "a.# b.#": false, "# #": true,
	} {
		a, b, _ := strings.Cut(pair, " ")
		if overlap(a, b) != want || overlap(b, a) != want {
			t.Errorf("%s: want %v", pair, want)
		}
	}
}

func TestCancelledSendLeavesTheOutcomeUnknown(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	r := newRig(t, amqptest.Config{Judge: func(string, []byte) amqptest.Verdict {
		cancel()
		return amqptest.Verdict{Action: amqptest.Ignore}
	}})
	batch := batchOf("Q", "x")
	if err := r.sink("Q").Send(ctx, batch); !errors.Is(err, context.Canceled) || statuses(batch) != "?" {
		t.Errorf("got %v, %s", err, statuses(batch))
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, change := range map[string]func(*Options){
		"needs a user":       func(o *Options) { o.SASL = "plain" },
		"client certificate": func(o *Options) { o.SASL = "external" },
		"idle_timeout":       func(o *Options) { o.IdleTimeout = time.Millisecond },
	} {
		o := Defaults()
		change(&o)
		_, err := New(netx.Peer{Hosts: []string{"127.0.0.1:1"}}, o)
		says(t, err, want)
	}
}

// BenchmarkThroughAQueue includes the test broker's work.
func BenchmarkThroughAQueue(b *testing.B) {
	r := newRig(b, amqptest.Config{})
	sink, source := r.sink("Q"), r.source(bridge.Subscription{Address: "Q", Window: 1000, WindowBytes: 16 << 20})
	m := message.Message{Body: message.Binary(make([]byte, 1024))}
	for i := range 8 {
		m.Properties = m.Properties.With(fmt.Sprint("h", i), message.StringValue("0123456789abcdef"))
	}
	batch := slices.Repeat([]bridge.Outbound{{Address: "Q", Message: &m}}, 500)
	for b.Loop() {
		send(b, sink, batch)
		take(b, source, len(batch), true)
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(batch)), "ns/message")
}
