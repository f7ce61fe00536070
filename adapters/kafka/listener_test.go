package kafka

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/message"
)

// stage is a listener with a route from t and another from secret.#, for which the test plays the engine.
type stage struct {
	*rig
	hub   *hub.Hub
	route bridge.Source
	stop  func()
}

var routeFromT = bridge.Subscription{ID: "t", Address: "t", Window: 1000}

func newStage(t testing.TB, change func(*hub.Setup, *ListenerOptions)) *stage {
	setup, options := hub.Local("app"), ListenerDefaults()
	if change != nil {
		change(&setup, &options)
	}
	h, err := Listen(setup, options)
	must(t, err)
	s := &stage{rig: &rig{TB: t, options: Defaults()}, hub: h}
	must(t, h.Listen(bridge.Plan{
		Reads: []bridge.Subscription{routeFromT, {ID: "s", Address: "secret.#", Window: 1000}},
		Log:   slog.New(slog.NewTextHandler(&s.log, &slog.HandlerOptions{Level: slog.LevelError})),
	}))
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	serving, stop := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- h.Serve(serving) }()
	s.ctx, s.peer = ctx, netx.Peer{Hosts: []string{h.Addr().String()}}
	s.stop = sync.OnceFunc(func() {
		stop()
		must(t, <-served)
	})
	t.Cleanup(s.stop)
	s.openRoute()
	return s
}

func (s *stage) openRoute() {
	var err error
	s.route, err = s.hub.OpenSource(s.ctx, routeFromT)
	must(s, err)
}

// deliver settles all that c produces, and returns it.
func (s *stage) deliver(c *kgo.Client, records ...*kgo.Record) (got []message.Message) {
	s.Helper()
	produced := make(chan error, 1)
	go func() { produced <- c.ProduceSync(s.ctx, records...).FirstErr() }()
	for len(got) < len(records) {
		more := s.receive(s.route, 1)
		s.route.Settle(len(more))
		got = append(got, more...)
	}
	must(s, <-produced)
	return got
}

// wire is a producer that sends exactly what the test says.
type wire struct {
	*stage
	link *link
}

func (s *stage) dial() wire {
	l := s.endpoint().(*endpoint).newCluster("test").link(s.peer.Hosts[0])
	must(s, l.connect(s.ctx))
	s.Cleanup(l.close)
	return wire{s, l}
}

func sequenced(t testing.TB, epoch int16, sequence int32, texts ...string) batch {
	b := batchOf(t, uncompressed, 0, texts...)
	binary.BigEndian.PutUint16(b[epochAt:], uint16(epoch))
	binary.BigEndian.PutUint32(b[sequenceAt:], uint32(sequence))
	return sealed(b)
}

func produceFrame(version, acks int16, topic string, b batch) []byte {
	return kmsg.NewRequestFormatter().AppendRequest(nil, &kmsg.ProduceRequest{Version: version, Acks: acks, TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: b}}},
	}}, 1)
}

func (w wire) write(frame []byte) wire {
	must(w, w.link.conn.SetWriteDeadline(time.Now().Add(patience)))
	_, err := w.link.conn.Write(frame)
	must(w, err)
	return w
}

func (w wire) offer(b batch) wire { return w.write(produceFrame(8, -1, "t", b)) }

func (w wire) answered(want error) kmsg.ProduceResponseTopicPartition {
	w.Helper()
	w.link.correlation, w.link.owed, w.link.asked, w.link.silence = 1, 1, time.Now(), patience
	body, err := w.link.read(w.ctx, maxAnswer, 0)
	must(w, err)
	response := kmsg.ProduceResponse{Version: 8}
	must(w, response.ReadFrom(body))
	answer := response.Topics[0].Partitions[0]
	if got := kerr.ErrorForCode(answer.ErrorCode); !errors.Is(got, want) {
		w.Fatalf("got %v (%s), want %v", got, text(answer.ErrorMessage), want)
	}
	return answer
}

func (w wire) silent() {
	w.Helper()
	must(w, w.link.conn.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	if _, err := w.link.reader.Peek(1); err == nil || errors.Is(err, io.EOF) {
		w.Fatalf("an answer came early, or the connection ended: %v", err)
	}
}

func (w wire) hungUp() {
	w.Helper()
	must(w, w.link.conn.SetReadDeadline(time.Now().Add(patience)))
	if _, err := w.link.reader.Peek(1); !errors.Is(err, io.EOF) {
		w.Fatalf("the connection was not closed: %v", err)
	}
}

func TestListenerTakesEveryKindOfProducer(t *testing.T) {
	for name, options := range map[string][]kgo.Opt{
		"none":      nil,
		"gzip":      {kgo.ProducerBatchCompression(kgo.GzipCompression())},
		"snappy":    {kgo.ProducerBatchCompression(kgo.SnappyCompression())},
		"lz4":       {kgo.ProducerBatchCompression(kgo.Lz4Compression())},
		"zstd":      {kgo.ProducerBatchCompression(kgo.ZstdCompression())},
		"acks 1":    {kgo.DisableIdempotentWrite(), kgo.RequiredAcks(kgo.LeaderAck())},
		"acks 0":    {kgo.DisableIdempotentWrite(), kgo.RequiredAcks(kgo.NoAck())},
		"Kafka 1.0": {kgo.MaxVersions(kversion.V1_0_0())},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStage(t, func(_ *hub.Setup, o *ListenerOptions) { o.Partitions = 3 })
			var records []*kgo.Record
			want := numbers(0, 3000, 700)
			for _, v := range want {
				records = append(records, &kgo.Record{Partition: 2, Key: []byte("k"), Value: []byte(v), Timestamp: time.UnixMilli(77), Headers: []kgo.RecordHeader{
					{Key: "JMSPriority", Value: []byte("7")}, {Key: "JMSXUserID", Value: []byte("forged")}, {Key: "region", Value: []byte("north")},
				}})
			}
			for i, m := range s.deliver(s.client(options...), records...) {
				got := fmt.Sprintf("%s %d %s %s %s %d %s", m.Address, m.Partition, m.Key, m.Headers.Get("JMSPriority").Text(),
					m.Headers.Get(message.SentTime).Text(), len(m.Properties), m.Properties.Get("region").Text())
				if got != "t 2 k 7 77 1 north" || string(m.Body.Data) != want[i] {
					t.Fatalf("message %d: %s", i, got)
				}
			}
		})
	}
}

func TestResentBatchIsDeliveredOnce(t *testing.T) {
	s := newStage(t, nil)
	first, second := sequenced(t, 0, 0, "a", "b"), sequenced(t, 0, 2, "c")
	old := s.dial().offer(first).offer(second)
	s.expect(s.route, "a", "b", "c")
	s.route.Settle(1)
	old.silent()
	old.link.close()

	w := s.dial().offer(first).offer(second).offer(sequenced(t, 0, 3, "d"))
	w.silent()
	s.route.Settle(2)
	w.answered(nil)
	w.answered(nil)
	s.expect(s.route, "d")
	s.route.Settle(1)
	w.answered(nil)

	w.offer(first).answered(nil)
	w.offer(sequenced(t, 0, 5, "gap")).answered(kerr.OutOfOrderSequenceNumber)
	w.offer(sequenced(t, 1, 4, "not from 0")).answered(kerr.OutOfOrderSequenceNumber)
	w.offer(sequenced(t, 0, 4, "old")).answered(kerr.InvalidProducerEpoch)
	w.offer(sequenced(t, 1, 0, "e"))
	s.expect(s.route, "e")
}

func TestBatchThatARouteDroppedGoesOnWhereItStopped(t *testing.T) {
	s := newStage(t, nil)
	first, second := sequenced(t, 0, 0, "a", "b"), sequenced(t, 0, 2, "c")
	old := s.dial().offer(first).offer(second)
	s.expect(s.route, "a", "b", "c")
	s.route.Settle(1)
	must(t, s.hub.Replan(bridge.Plan{})) // so that no later source takes what is left
	must(t, s.route.Close(s.ctx))
	old.hungUp()
	must(t, s.hub.Replan(bridge.Plan{Reads: []bridge.Subscription{routeFromT}}))
	s.openRoute()

	w := s.dial()
	w.offer(second).answered(kerr.OutOfOrderSequenceNumber)
	w.offer(first).offer(second)
	s.expect(s.route, "b", "c")
	s.route.Settle(2)
	s.stop() // what is settled is still answered
	w.answered(nil)
	w.answered(nil)
}

// After our restart, franz-go may send its next batch before it goes back to the one that was not answered.
func TestUnknownProducerStartsAtItsOldestBatch(t *testing.T) {
	for _, start := range []int32{10, math.MaxInt32 - 1} {
		s := newStage(t, nil)
		numbered := func(n int32, text string) batch { return sequenced(t, 0, (start+3*n)&math.MaxInt32, text, text, text) }
		w := s.dial()
		w.offer(numbered(1, "b")).answered(kerr.NotEnoughReplicas)
		w.offer(numbered(2, "c")).answered(kerr.NotEnoughReplicas)
		w.offer(numbered(0, "a")).offer(numbered(1, "b"))
		s.expect(s.route, "a", "a", "a", "b", "b", "b")
	}
}

func TestOtherRecordsUnderTheSequenceOfARefusedResendAreNoRepeat(t *testing.T) {
	s := newStage(t, nil)
	w := s.dial().offer(sequenced(t, 0, 0, "a"))
	s.expect(s.route, "a")
	s.route.Settle(1)
	w.answered(nil)
	must(t, s.hub.Replan(bridge.Plan{}))
	must(t, s.route.Close(s.ctx))
	w.offer(sequenced(t, 0, 0, "a")).answered(kerr.UnknownTopicOrPartition)
	must(t, s.hub.Replan(bridge.Plan{Reads: []bridge.Subscription{routeFromT}}))
	s.openRoute()
	w.offer(sequenced(t, 0, 0, "b")).answered(kerr.OutOfOrderSequenceNumber)
	w.offer(sequenced(t, 0, 0, "a")).answered(nil)
}

func TestRefusedRecordIsNamed(t *testing.T) {
	s := newStage(t, nil)
	b := sequenced(t, 0, 0, "a", "bad", "c")
	w := s.dial().offer(b)
	got, err := s.route.Receive(s.ctx)
	must(t, err)
	s.route.(bridge.Refuser).Refuse(&got[1], message.Faultf(message.ReasonTooBig, "no room"))
	s.route.Settle(3)
	for range 2 {
		if named := w.answered(kerr.InvalidRecord).ErrorRecords; len(named) != 1 || named[0].RelativeOffset != 1 || !strings.Contains(*named[0].ErrorMessage, "no room") {
			t.Errorf("%+v", named)
		}
		w.offer(b)
	}
	w.answered(kerr.InvalidRecord)
	w.offer(sequenced(t, 0, 0, "other", "records", "now")).answered(kerr.OutOfOrderSequenceNumber)
}

func TestBadBatchIsRefusedWhole(t *testing.T) {
	s := newStage(t, func(s *hub.Setup, _ *ListenerOptions) { s.MaxMessageSize = 1000 })
	changed := func(at int, to byte) batch {
		b := sequenced(t, 0, 0, "a", "b")
		b[at] = to
		return b
	}
	w := s.dial()
	for _, c := range []struct {
		b    batch
		want error
	}{
		{changed(countAt, 1), kerr.CorruptMessage},
		{changed(magicAt, 1), kerr.UnsupportedForMessageFormat},
		{sealed(changed(countAt, 0x7f)), kerr.InvalidRecord},
		{sealed(changed(attributesAt+1, transactional)), kerr.InvalidRecord},
		{sealed(changed(attributesAt+1, byte(gzipCodec))), kerr.InvalidRecord},
		{sealed(append(sequenced(t, 0, 0, "a"), 0)), kerr.InvalidRecord},
		{nil, kerr.InvalidRecord},
		{sequenced(t, 0, 0, "a", strings.Repeat("x", 1001)), kerr.MessageTooLarge},
		{batchOf(t, zstdCodec, 0, strings.Repeat("x", 5<<20)), kerr.MessageTooLarge},
		{batchOf(t, zstdCodec, 0, make([]string, 300_000)...), kerr.MessageTooLarge},
	} {
		w.offer(c.b).answered(c.want)
	}
	good := sequenced(t, 0, 0, strings.Repeat("x", 1000))
	w.write(produceFrame(8, -1, "nowhere", good)).answered(kerr.UnknownTopicOrPartition)
	w.write(produceFrame(8, -1, "no/name", good)).answered(kerr.InvalidTopicException)
	w.write(produceFrame(8, 2, "t", good)).answered(kerr.InvalidRequiredAcks)
	w.offer(sequenced(t, 0, 2, "overtaking")).answered(kerr.OutOfOrderSequenceNumber)
	w.offer(good)
	s.expect(s.route, strings.Repeat("x", 1000))
}

func TestBadRequestClosesItsConnection(t *testing.T) {
	s := newStage(t, nil)
	bystander, good := s.dial(), produceFrame(8, -1, "t", sequenced(t, 0, 0, "a"))
	short := bytes.Clone(good[:len(good)-1])
	binary.BigEndian.PutUint32(short, uint32(len(short)-4))
	for _, frame := range [][]byte{
		[]byte("GET / HTTP/1.1\r\n\r\n"), {0x7f, 0, 0, 0, 0, 0}, {0, 0, 0x60, 0, 0, 18}, {0, 0, 0, 2, 0, 3}, short,
		produceFrame(13, -1, "t", nil), produceFrame(8, 0, "nowhere", nil),
		kmsg.NewRequestFormatter().AppendRequest(nil, &kmsg.JoinGroupRequest{}, 1),
	} {
		s.dial().write(frame).hungUp()
	}
	bystander.write(good)
	s.expect(s.route, "a")
}

func TestListenerLogins(t *testing.T) {
	written, err := access.HashPassword("right")
	must(t, err)
	var hash access.Hash
	must(t, hash.UnmarshalText([]byte(written)))
	s := newStage(t, func(s *hub.Setup, _ *ListenerOptions) {
		s.Users = map[string]access.User{"ann": {Password: hash, Rules: access.Rules{Publish: []string{"t"}}}}
	})
	for _, mechanism := range []func(password string) sasl.Mechanism{
		func(p string) sasl.Mechanism { return plain.Auth{User: "ann", Pass: p}.AsMechanism() },
		func(p string) sasl.Mechanism { return scram.Auth{User: "ann", Pass: p}.AsSha256Mechanism() },
	} {
		if err := s.client(kgo.SASL(mechanism("wrong"))).Ping(s.ctx); !errors.Is(err, kerr.SaslAuthenticationFailed) {
			t.Errorf("a wrong password gives %v", err)
		}
		c := s.client(kgo.SASL(mechanism("right")))
		if got := s.deliver(c, kgo.StringRecord("a"))[0].Properties.Get(message.UserID).Text(); got != "ann" {
			t.Errorf("the user id is %q", got)
		}
	}
	old := s.client(kgo.SASL(plain.Auth{User: "ann", Pass: "right"}.AsMechanism()), kgo.MaxVersions(kversion.V0_11_0()), kgo.UnknownTopicRetries(0))
	s.deliver(old, kgo.StringRecord("a"))
	if err := old.ProduceSync(s.ctx, &kgo.Record{Topic: "secret.x"}).FirstErr(); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Errorf("a topic outside the rules gives %v", err)
	}
	s.dial().offer(sequenced(t, 0, 0, "no login")).hungUp()
}

func TestConsumersAndTransactionsAreRefused(t *testing.T) {
	s := newStage(t, nil)
	for want, options := range map[error][]kgo.Opt{
		kerr.GroupAuthorizationFailed: {kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t")},
		kerr.TopicAuthorizationFailed: {kgo.ConsumeTopics("t")},
	} {
		if err := s.client(options...).PollFetches(s.ctx).Err(); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	if _, _, err := s.client(kgo.TransactionalID("x")).ProducerID(s.ctx); !errors.Is(err, kerr.TransactionalIDAuthorizationFailed) {
		t.Error(err)
	}
	if parts, err := s.dial().link.fetch(s.ctx, "t", [16]byte{}, []*position{{}}, 1, readCommitted); err != nil || parts[0].code != kerr.TopicAuthorizationFailed.Code {
		t.Errorf("a fetch gives %v, %v", parts, err)
	}
}

func TestListenerSettings(t *testing.T) {
	s := newStage(t, func(_ *hub.Setup, o *ListenerOptions) { o.Advertise = "bridge.invalid:19092" })
	found, err := s.endpoint().(*endpoint).newCluster("test").layouts(s.ctx, []string{"secret.a.b", "other"}, true)
	if err != nil || found["secret.a.b"].leader(0) != "bridge.invalid:19092" || found["other"].err == nil {
		t.Errorf("%v, %v", found, err)
	}
	for address, legal := range map[string]bool{"t": true, "#": true, "a.*.c": true, "a/b": false, "a*": false, "#.a": false} {
		if _, err := s.hub.Describe(bridge.Reading, address); (err == nil) != legal {
			t.Errorf("%s: %v", address, err)
		}
	}
	if _, err := s.hub.Describe(bridge.Writing, "t"); err == nil {
		t.Error("a route may write to the listener")
	}
	for _, o := range []ListenerOptions{{}, {Partitions: 257}, {Partitions: 1, Advertise: "host"}} {
		if _, err := Listen(hub.Local("app"), o); err == nil {
			t.Errorf("%+v is accepted", o)
		}
	}
}

// FuzzListener wants each connection to end once its input has, and no handler to panic, which the hub would hide.
func FuzzListener(f *testing.F) {
	f.Add(produceFrame(12, -1, "t", batchOf(f, lz4Codec, 0, "a", "b")))
	f.Add(append(produceFrame(3, 0, "t", batchOf(f, uncompressed, 0, "a")), produceFrame(8, 1, "t", batchOf(f, snappyCodec, 0, "a"))...))
	for key := range kmsg.Key(kmsg.MaxKey) {
		if _, last, served := servedVersions(key); served {
			request := key.Request()
			request.SetVersion(last)
			f.Add(kmsg.NewRequestFormatter().AppendRequest(nil, request, 1))
		}
	}
	s := newStage(f, func(s *hub.Setup, _ *ListenerOptions) { s.MaxMessageSize = 1 << 20 })
	ctx := f.Context()
	var settling sync.WaitGroup
	settling.Go(func() {
		for got, err := s.route.Receive(ctx); err == nil; got, err = s.route.Receive(ctx) {
			s.route.Settle(len(got))
		}
	})
	f.Cleanup(settling.Wait)
	f.Fuzz(func(t *testing.T, data []byte) {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", s.peer.Hosts[0])
		must(t, err)
		defer func() { _ = conn.Close() }()
		must(t, conn.SetDeadline(time.Now().Add(patience)))
		_, _ = conn.Write(data)
		_ = conn.(*net.TCPConn).CloseWrite()
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) || strings.Contains(s.log.String(), "panic") {
			t.Fatalf("%v\n%s", err, s.log.String())
		}
	})
}
