package kafka

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/clock"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/message"
)

const patience = 20 * time.Second

// rig is a fake cluster, with franz-go on one side of it and our endpoint on the other.
type rig struct {
	testing.TB
	fake     *kfake.Cluster
	ctx      context.Context
	peer     netx.Peer
	options  Options
	nearTime time.Duration
	log      logBuffer
}

func newRig(t testing.TB, options ...kfake.Opt) *rig {
	if t, ok := t.(*testing.T); ok {
		t.Parallel()
	}
	fake, err := kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1), kfake.GroupMinSessionTimeout(time.Millisecond)}, options...)...)
	must(t, err)
	t.Cleanup(fake.Close)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	r := &rig{TB: t, fake: fake, ctx: ctx, peer: netx.Peer{Hosts: fake.ListenAddrs()[:1]}, options: Defaults(), nearTime: nearTime}
	r.options.MetadataInterval = 100 * time.Millisecond
	return r
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *rig) endpoint() bridge.Endpoint {
	r.Helper()
	e, err := New(r.peer, r.options)
	must(r, err)
	e.(*endpoint).nearTime = r.nearTime
	return e
}

func (r *rig) client(options ...kgo.Opt) *kgo.Client {
	c, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(r.peer.Hosts...), kgo.DefaultProduceTopic("t"), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0), kgo.MetadataMinAge(10 * time.Millisecond),
	}, options...)...)
	must(r, err)
	r.Cleanup(c.Close)
	return c
}

// produce has franz-go write values to one partition of topic t.
func (r *rig) produce(c *kgo.Client, partition int32, values ...string) {
	r.Helper()
	var records []*kgo.Record
	for _, v := range values {
		records = append(records, &kgo.Record{Partition: partition, Value: []byte(v)})
	}
	must(r, c.ProduceSync(r.ctx, records...).FirstErr())
}

// stored has franz-go read all that a topic holds.
func (r *rig) stored(topic string) (records []*kgo.Record) {
	r.Helper()
	total := 0
	for _, p := range r.fake.PartitionInfos(topic) {
		total += int(p.HighWatermark)
	}
	c := r.client(kgo.ConsumeTopics(topic))
	for len(records) < total {
		fetches := c.PollFetches(r.ctx)
		must(r, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

// open subscribes, by default to topic t in group g.
func (r *rig) open(s bridge.Subscription) bridge.Source {
	r.Helper()
	if s.Address == "" {
		s.Address = "t"
	}
	s.ID, s.Log = "g", slog.New(slog.NewTextHandler(&r.log, nil))
	source, err := r.endpoint().OpenSource(r.ctx, s)
	must(r, err)
	r.Cleanup(func() { crash(source) })
	return source
}

// crash ends a source without a word to the broker.
func crash(s bridge.Source) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	s.(*source).abort()
	_ = s.Close(ctx)
}

func (r *rig) receive(s bridge.Source, n int) (messages []message.Message) {
	r.Helper()
	for len(messages) < n {
		more, err := s.Receive(r.ctx)
		must(r, err)
		messages = append(messages, more...)
	}
	return messages
}

func (r *rig) expect(s bridge.Source, want ...string) {
	r.Helper()
	var got []string
	for _, m := range r.receive(s, len(want)) {
		got = append(got, string(m.Body.Data))
	}
	same(r, got, want)
}

func same(t testing.TB, got, want []string) {
	t.Helper()
	if g, w := strings.Join(got, " "), strings.Join(want, " "); g != w {
		t.Fatalf("got %d: %.300s\nwant %d: %.300s", len(got), g, len(want), w)
	}
}

func (r *rig) eventually(what string, done func() bool) {
	r.Helper()
	for !done() {
		if !clock.Sleep(r.ctx, 5*time.Millisecond) {
			r.Fatalf("waited in vain for %s; the log has:\n%s", what, r.log.String())
		}
	}
}

func (r *rig) logged(text string) {
	r.Helper()
	r.eventually(text, func() bool { return strings.Contains(r.log.String(), text) })
}

func (r *rig) committed(partition int32) int64 {
	if g := r.fake.GroupInfo("g"); g != nil {
		if commit, ok := g.Commits["t"][partition]; ok {
			return commit.Offset
		}
	}
	return noOffset
}

func (r *rig) sink() bridge.Sink {
	r.Helper()
	s, err := r.endpoint().OpenSink(r.ctx, bridge.Publication{ID: "s"})
	must(r, err)
	r.Cleanup(func() { must(r, s.Close(r.ctx)) })
	return s
}

func outbound(topic string, messages ...message.Message) (batch []bridge.Outbound) {
	for i := range messages {
		batch = append(batch, bridge.Outbound{Address: topic, Message: &messages[i]})
	}
	return batch
}

// statuses shows outcomes by their initials.
func statuses(batch []bridge.Outbound) (initials string) {
	for _, o := range batch {
		initials += string("?ARX"[o.Outcome.Status])
	}
	return initials
}

func (r *rig) send(s bridge.Sink, topic string, messages ...message.Message) {
	r.Helper()
	batch := outbound(topic, messages...)
	must(r, s.Send(r.ctx, batch))
	for i, o := range batch {
		if o.Outcome.Status != bridge.Accepted {
			r.Fatalf("message %d: %+v", i, o.Outcome)
		}
	}
}

func numbers(from, to, width int) (texts []string) {
	for n := from; n < to; n++ {
		texts = append(texts, fmt.Sprintf("%0*d", width, n))
	}
	return texts
}

func bodies(texts ...string) (messages []message.Message) {
	for _, text := range texts {
		messages = append(messages, message.Message{Body: message.Binary([]byte(text))})
	}
	return messages
}

func values(records []*kgo.Record) (texts []string) {
	for _, r := range records {
		texts = append(texts, string(r.Value))
	}
	return texts
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
