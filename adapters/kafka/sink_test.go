package kafka

import (
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/message"
)

func TestCompressionBothWays(t *testing.T) {
	for name, theirs := range map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, kfake.SeedTopics(1, "t", "out"))
			r.options.Compression = name
			want := append(numbers(0, 1500, 900), strings.Repeat("large", 150_000), "last")
			r.produce(r.client(kgo.ProducerBatchCompression(theirs), kgo.ProducerLinger(10*time.Millisecond)), 0, want...)
			r.send(r.sink(), "out", r.receive(r.open(bridge.Subscription{}), len(want))...)
			got := r.stored("out")
			same(t, values(got), want)
			if c, _ := parseCodec(name); got[0].Attrs.CompressionType() != uint8(c) {
				t.Errorf("written with compression %d", got[0].Attrs.CompressionType())
			}
		})
	}
}

func TestKafkaToKafkaKeepsEveryByte(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t", "out"))
	h := func(name, value string) kgo.RecordHeader { return kgo.RecordHeader{Key: name, Value: []byte(value)} }
	must(t, r.client().ProduceSync(r.ctx,
		&kgo.Record{Key: []byte("acct-2")},
		&kgo.Record{Key: []byte{}, Value: []byte{}, Timestamp: time.UnixMilli(1000)},
		&kgo.Record{Value: []byte{0, 0xff}, Headers: []kgo.RecordHeader{h("b", "1"), {Key: "null"}, h("b", ""), h("JMSPriority", "07"), h("\xff", "\xff")}},
		&kgo.Record{Value: []byte("x"), Headers: []kgo.RecordHeader{h("cmq", "1;@body=map;gone=int"), h("JMSTimestamp", "5"), h("JMSXGroupSeq", "+1")}},
	).FirstErr())
	r.send(r.sink(), "out", r.receive(r.open(bridge.Subscription{}), 4)...)
	want := r.stored("t")
	for i, got := range r.stored("out") {
		if w := want[i]; !reflect.DeepEqual([]any{got.Key, got.Value, got.Headers, got.Timestamp}, []any{w.Key, w.Value, w.Headers, w.Timestamp}) {
			t.Errorf("got %+v\nwant %+v", got, w)
		}
	}
}

func TestKeysArePlacedAsJavaDoes(t *testing.T) {
	r := newRig(t, kfake.NumBrokers(3), kfake.SeedTopics(7, "t"))
	messages := bodies(numbers(0, 300, 1)...)
	for i := range messages {
		messages[i].Key = []byte(strings.Repeat("é", i%5) + strconv.Itoa(i%60))
	}
	messages[0].Key = []byte{}
	r.send(r.sink(), "t", messages...)
	java, last := kgo.StickyKeyPartitioner(nil).ForTopic("t"), map[int32]int{}
	for _, got := range r.stored("t") {
		n, _ := strconv.Atoi(string(got.Value))
		if want := java.Partition(got, 7); int(got.Partition) != want || n < last[got.Partition] {
			t.Errorf("message %d is in partition %d after message %d; Java chooses %d", n, got.Partition, last[got.Partition], want)
		}
		last[got.Partition] = n
	}
}

func TestKeylessGroupOfOneStreamKeepsToOnePartition(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(4, "t"))
	for seq := 1; seq <= 3; seq++ {
		m := messagetest.Parse(fmt.Sprintf(`{"properties":{"JMSXGroupID":"g1","JMSXGroupSeq":{"int":%d},"JMS_IBM_Last_Msg_In_Group":%t},"bytes":""}`, seq, seq == 3))
		m.Address, m.Partition = "123456789", 1 // the CRC-32 of this address is 0xcbf43926
		r.send(r.sink(), "t", m)
	}
	var got []string
	for _, record := range r.stored("t") {
		got = append(got, fmt.Sprintf("%d%s", record.Partition, record.Headers[1:]))
	}
	same(t, got, []string{
		"3[{JMSXGroupSeq 1} {JMS_IBM_Last_Msg_In_Group false}]", "3[{JMSXGroupSeq 2} {JMS_IBM_Last_Msg_In_Group false}]",
		"3[{JMSXGroupSeq 3} {JMS_IBM_Last_Msg_In_Group true}]",
	})
}

func TestRetriesNeitherRepeatNorReorder(t *testing.T) {
	r := newRig(t, kfake.NumBrokers(3), kfake.SeedTopics(1, "t"))
	r.options.MetadataInterval = time.Hour
	s, produce := r.sink(), []kmsg.Key{kmsg.Produce}
	troubles := []func(){
		func() {},
		func() { r.fake.Fault(kfake.Fault{Keys: produce, Err: kerr.RequestTimedOut, Count: 2}) }, // after writing
		func() { r.fake.Fault(kfake.Fault{Keys: produce, Err: kerr.NotEnoughReplicasAfterAppend}) },
		func() { must(t, r.fake.MoveTopicPartition("t", 0, (r.fake.LeaderFor("t", 0)+1)%3)) },
		func() {
			r.fake.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) { return nil, errors.New("hang up"), true })
		},
	}
	for i, trouble := range troubles {
		trouble()
		r.send(s, "t", bodies(numbers(i*30, i*30+30, 50_000)...)...) // several batches
	}
	same(t, values(r.stored("t")), numbers(0, len(troubles)*30, 50_000))
}

func TestGivingUpLeavesNoGap(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	r.options.Timeout = 500 * time.Millisecond
	r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.RequestTimedOut, Count: -1})
	batch := outbound("t", bodies(numbers(0, 3, twoToABatch)...)...)
	if err := r.sink().Send(r.ctx, batch); err == nil || statuses(batch) != "??R" {
		t.Errorf("got %s, %v", statuses(batch), err)
	}
	same(t, values(r.stored("t")), numbers(0, 2, twoToABatch))
}

func TestTargetThatIsNotReadyIsRetry(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t", "other"))
	s := r.sink()
	try := func(topic, want string) {
		t.Helper()
		batch := slices.Concat(outbound(topic, bodies("a", "b")...), outbound("other", bodies("c")...))
		if err := s.Send(r.ctx, batch); err != nil || statuses(batch) != want {
			t.Fatalf("got %s, %v; want %s", statuses(batch), err, want)
		}
	}
	for _, code := range []*kerr.Error{kerr.NotEnoughReplicas, kerr.TopicAuthorizationFailed} {
		r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: "t", Err: code})
		try("t", "RRA")
	}
	try("t", "AAA")
	same(t, values(r.stored("t")), []string{"a", "b"})
	try("no such/topic", "XXA")
	try("missing", "RRA")
	must(t, r.fake.CreateTopic("missing", 1, nil))
	try("missing", "AAA")
}

func TestTopicsAreCreatedOnDemand(t *testing.T) {
	r := newRig(t, kfake.AllowAutoTopicCreation())
	r.send(r.sink(), "new", bodies("a")...)
	same(t, values(r.stored("new")), []string{"a"})
}

func TestForgottenProducerAsksToBeReopened(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.OutOfOrderSequenceNumber})
	batch := outbound("t", bodies("a")...)
	if err := r.sink().Send(r.ctx, batch); err == nil || statuses(batch) != "R" {
		t.Errorf("got %s, %v", statuses(batch), err)
	}
}

func TestOnlyTheOversizeRecordIsRejected(t *testing.T) {
	for name, want := range map[string]string{"limit known": "takes at most 5000", "limit hidden": "more than the broker allows"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			must(t, r.fake.CreateTopic("t", 1, map[string]string{"max.message.bytes": "5000"}))
			if name == "limit hidden" {
				r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Err: kerr.TopicAuthorizationFailed, Count: -1})
			}
			small := numbers(0, 20, 1000)
			batch := outbound("t", bodies(slices.Insert(slices.Clone(small), 7, strings.Repeat(rand.Text(), 250))...)...)
			must(t, r.sink().Send(r.ctx, batch))
			fault, _ := errors.AsType[*message.Fault](batch[7].Outcome.Cause)
			if statuses(batch) != "AAAAAAAXAAAAAAAAAAAAA" || fault.Reason != message.ReasonTooBig ||
				!strings.Contains(fault.Text, want) || !strings.Contains(fault.Text, "takes 65") {
				t.Errorf("got %s, %v", statuses(batch), fault)
			}
			same(t, values(r.stored("t")), small)
		})
	}
}

func TestRecordOverTheRequestLimitIsRejected(t *testing.T) {
	r := newRig(t, kfake.BrokerConfigs(map[string]string{"socket.request.max.bytes": "1500000"}))
	must(t, r.fake.CreateTopic("t", 1, map[string]string{"max.message.bytes": "5000000"}))
	fits := strings.Repeat("x", 1_499_000)
	batch := outbound("t", bodies("a", strings.Repeat("x", 1_499_950), fits, "b")...)
	if err := r.sink().Send(r.ctx, batch); err != nil || statuses(batch) != "AXAA" ||
		!strings.Contains(batch[1].Outcome.Cause.Error(), "1500000 (socket.request.max.bytes)") {
		t.Errorf("got %s, %v, %v", statuses(batch), err, batch[1].Outcome.Cause)
	}
	same(t, values(r.stored("t")), []string{"a", fits, "b"})
}

func TestOnlyTheInvalidRecordIsRejected(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.InvalidRecord, Count: -1, When: func(request kmsg.Request) bool {
		return strings.Contains(string(request.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records), "invalid")
	}})
	batch := outbound("t", bodies("0", "invalid", "1", "2", "3", "4", "invalid", "5")...)
	if err := r.sink().Send(r.ctx, batch); err != nil || statuses(batch) != "AXAAAAXA" {
		t.Errorf("got %s, %v", statuses(batch), err)
	}
	same(t, values(r.stored("t")), numbers(0, 6, 1))
}

func TestSendSpansManyRequests(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(5, "t", "u"))
	messages := bodies(numbers(0, 60, 100_000)...)
	batch := outbound("t", messages...)
	for i := range batch {
		messages[i].Partition, batch[i].Address = int32(i), []string{"t", "u"}[i%2]
	}
	must(t, r.sink().Send(r.ctx, batch))
	if got := len(r.stored("t")) + len(r.stored("u")); got != 60 || statuses(batch) != strings.Repeat("A", 60) {
		t.Errorf("stored %d of %s", got, statuses(batch))
	}
}

func TestRefusedTimeIsNotTheMessagesFault(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t", "in"))
	var earliest atomic.Int64
	r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: "t", Err: kerr.InvalidTimestamp, Count: -1, When: func(request kmsg.Request) bool {
		return batch(request.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records).int64(firstTimeAt) < earliest.Load()
	}})
	must(t, r.client().ProduceSync(r.ctx, &kgo.Record{Topic: "in", Value: []byte("copy"), Timestamp: time.UnixMilli(1000)}).FirstErr())
	messages := append(r.receive(r.open(bridge.Subscription{Address: "in"}), 1), bodies("old", "new")...)
	sent := time.Now().Add(-2 * time.Hour).UnixMilli()
	messages[1].Headers = message.Fields{{Name: message.SentTime, Value: message.LongValue(sent)}}
	s := r.sink()

	earliest.Store(time.Now().Add(time.Hour).UnixMilli()) // the clocks differ
	out := outbound("t", messages[1:]...)
	if err := s.Send(r.ctx, out); err != nil || statuses(out) != "RR" || !strings.Contains(out[0].Outcome.Cause.Error(), "our clock differs") {
		t.Fatalf("got %s, %v, %v", statuses(out), err, out[0].Outcome.Cause)
	}
	earliest.Store(time.Now().Add(-time.Hour).UnixMilli())
	out = outbound("t", messages...)
	if err := s.Send(r.ctx, out); err != nil || statuses(out) != "XAA" {
		t.Fatalf("got %s, %v", statuses(out), err)
	}
	got := r.receive(r.open(bridge.Subscription{Temporary: true}), 2)[0]
	if kept, _ := got.Headers.Get(message.SentTime).Int(); kept != sent || string(got.Body.Data) != "old" {
		t.Errorf("%q has the time %d, want %d", got.Body.Data, kept, sent)
	}
}

func TestLogAppendTimeIsLearnedFromAnAnswer(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	var inHeader atomic.Int32
	r.fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.KeepControl()
		inHeader.Add(int32(strings.Count(string(request.AppendTo(nil)), message.SentTime)))
		response := request.ResponseKind().(*kmsg.ProduceResponse)
		response.Topics = []kmsg.ProduceResponseTopic{{Topic: "t", Partitions: []kmsg.ProduceResponseTopicPartition{{LogAppendTime: time.Now().UnixMilli()}}}}
		return response, nil, true
	})
	s, m := r.sink(), bodies("a")[0]
	m.Headers = message.Fields{{Name: message.SentTime, Value: message.LongValue(time.Now().UnixMilli() - 1000)}}
	for want := range int32(2) {
		if r.send(s, "t", m); inHeader.Load() != want {
			t.Errorf("%d records have the header, want %d", inHeader.Load(), want)
		}
	}
}
