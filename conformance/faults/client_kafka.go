package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/crossmq/crossmq/conformance/faults/judge"
	"github.com/crossmq/crossmq/conformance/lab"
)

// partitions is how many a topic has. A source has one stream in each.
const partitions = 3

// kafkaClient is franz-go. It reconnects by itself, so it repeats nothing.
type kafkaClient struct {
	options    []kgo.Opt
	topic      string
	partitions uint64
	began      time.Time // every record's timestamp, so that one sent again is the same

	mu    sync.Mutex
	acked uint64
	ends  [partitions]int64 // the offsets that follow the messages up to acked
}

func newKafkaApp(e entrance, topic string) *kafkaClient {
	options := []kgo.Opt{kgo.SeedBrokers(e.addr), kgo.ProduceRequestTimeout(clientTimeout / 2), kgo.RequestTimeoutOverhead(clientTimeout / 2)}
	if e.tls != nil {
		options = append(options, kgo.DialTLSConfig(e.tls), kgo.DialTimeout(clientTimeout))
	}
	if e.token != "" {
		options = append(options, kgo.SASL(plain.Plain(func(context.Context) (plain.Auth, error) {
			user, token := e.token.login()
			return plain.Auth{User: user, Pass: token}, nil
		})))
	}
	return &kafkaClient{topic: topic, partitions: 1, began: time.Now(), options: options}
}

// prepareKafka makes the end's topic, and takes a lane for its link.
func (t *trial) prepareKafka(ctx context.Context, e *end, upstreams map[string]string) error {
	lane := <-t.lanes[t.tls]
	t.atEnd(func() { t.lanes[t.tls] <- lane })
	var seeds []string
	for _, node := range t.rig.Nodes {
		advertised := lab.Addr(node.Lanes[lane].Advertised)
		upstreams[advertised], seeds = lab.Addr(node.Lanes[lane].Listen), append(seeds, advertised)
	}
	e.settings = fmt.Sprintf("connect: %s, token_file: %q, group: %s", t.url("kafka", strings.Join(seeds, ","), e.clientCert), e.token, e.address)
	c := &kafkaClient{options: []kgo.Opt{t.rig.KafkaSeeds()}, topic: e.address, partitions: partitions, began: time.Now()}
	e.client = c
	t.atEnd(func() {
		request := kmsg.NewPtrDeleteTopicsRequest()
		request.Topics = []kmsg.DeleteTopicsRequestTopic{{Topic: &c.topic}}
		_, _ = ask[*kmsg.DeleteTopicsResponse](ctx, c, request) // the rig's data goes in the end anyway
	})
	return errors.Join(e.writeKafkaToken(longLife), t.insist(ctx, func() error { return c.create(ctx) }))
}

func (c *kafkaClient) open(more ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(slices.Concat([]kgo.Opt{
		kgo.DefaultProduceTopic(c.topic), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.UnknownTopicRetries(-1), kgo.MetadataMinAge(200 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 200 * time.Millisecond }),
	}, c.options, more)...)
}

func (c *kafkaClient) record(n uint64, m judge.Message) *kgo.Record {
	return &kgo.Record{Partition: int32(n % c.partitions), Key: []byte(m.Stream), Value: m.Body, Timestamp: c.began, Headers: []kgo.RecordHeader{
		{Key: idField, Value: []byte(m.ID)}, {Key: streamField, Value: []byte(m.Stream)}, {Key: noteField, Value: []byte(m.Note)},
	}}
}

func (c *kafkaClient) produce(ctx context.Context, f *feed) error {
	client, err := c.open()
	if err != nil {
		return err
	}
	defer client.Close()
	return f.resume(ctx, 8000, func(ctx context.Context, n uint64, m judge.Message) (func() error, error) {
		record, done := c.record(n, m), make(chan error, 1)
		if f.Fate(n) == judge.Expired {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: expiryField, Value: fmt.Append(nil, longAgo)})
		}
		client.Produce(ctx, record, func(_ *kgo.Record, err error) { done <- err })
		return func() error {
			if err := outcome(ctx, done); err != nil {
				return err
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			c.acked, c.ends[record.Partition] = n, record.Offset+1
			return nil
		}, nil
	})
}

func (c *kafkaClient) consume(ctx context.Context, subscribed func(), see func(judge.Message)) error {
	client, err := c.open(kgo.ConsumeTopics(c.topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(500*time.Millisecond))
	if err != nil {
		return err
	}
	defer client.Close()
	for subscribed(); sleep(ctx, tick) == nil; {
		client.PollFetches(ctx).EachRecord(func(r *kgo.Record) {
			see(messageOf(r.Value, func(name string) string {
				for _, h := range r.Headers {
					if h.Key == name {
						return string(h.Value)
					}
				}
				return ""
			}))
		})
	}
	return ctx.Err()
}

func ask[R kmsg.Response](ctx context.Context, c *kafkaClient, request kmsg.Request) (response R, err error) {
	client, err := c.open()
	if err != nil {
		return response, err
	}
	defer client.Close()
	answer, err := client.Request(ctx, request)
	if err != nil {
		return response, err
	}
	return answer.(R), nil
}

func (c *kafkaClient) create(ctx context.Context) error {
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: c.topic, NumPartitions: partitions, ReplicationFactor: 3}}
	response, err := ask[*kmsg.CreateTopicsResponse](ctx, c, request)
	if err != nil || response.Topics[0].ErrorCode == kerr.TopicAlreadyExists.Code {
		return err
	}
	return kerr.ErrorForCode(response.Topics[0].ErrorCode)
}

// moveLeaders gives each of the topic's partitions to the next node.
func (c *kafkaClient) moveLeaders(ctx context.Context) error {
	describe := kmsg.NewPtrMetadataRequest()
	describe.Topics = []kmsg.MetadataRequestTopic{{Topic: &c.topic}}
	layout, err := ask[*kmsg.MetadataResponse](ctx, c, describe)
	if err != nil {
		return err
	}
	prefer, elect := kmsg.NewPtrAlterPartitionAssignmentsRequest(), kmsg.NewPtrElectLeadersRequest()
	prefer.Topics, elect.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: c.topic}}, []kmsg.ElectLeadersRequestTopic{{Topic: c.topic}}
	for _, p := range layout.Topics[0].Partitions {
		now := max(p.Leader, 1)
		order := kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: p.Partition, Replicas: []int32{now%3 + 1, (now+1)%3 + 1, now}}
		prefer.Topics[0].Partitions = append(prefer.Topics[0].Partitions, order)
		elect.Topics[0].Partitions = append(elect.Topics[0].Partitions, p.Partition)
	}
	if _, err := ask[*kmsg.AlterPartitionAssignmentsResponse](ctx, c, prefer); err != nil {
		return err
	}
	elected, err := ask[*kmsg.ElectLeadersResponse](ctx, c, elect)
	if err != nil {
		return err
	}
	for _, topic := range elected.Topics {
		if slices.ContainsFunc(topic.Partitions, func(p kmsg.ElectLeadersResponseTopicPartition) bool { return p.ErrorCode == 0 }) {
			return nil
		}
	}
	return errors.New("no leader moved")
}

// intrude joins the bridge's group, holds what it is given for a while, and leaves without committing.
func (c *kafkaClient) intrude(ctx context.Context, linger func() error) error {
	joined := make(chan error, 1)
	client, err := c.open(kgo.ConsumerGroup(c.topic), kgo.ConsumeTopics(c.topic), kgo.Balancers(kgo.RangeBalancer()), kgo.DisableAutoCommit(),
		kgo.SessionTimeout(6*time.Second), kgo.HeartbeatInterval(time.Second),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) {
			select {
			case joined <- nil:
			default:
			}
		}))
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, lab.Patience)
	defer cancel()
	if err := outcome(ctx, joined); err != nil {
		return err
	}
	return linger()
}

// abort writes m to every partition in a transaction, leaves that open for a while, and rolls it back.
func (c *kafkaClient) abort(ctx context.Context, m judge.Message, linger func() error) error {
	client, err := c.open(kgo.TransactionalID(c.topic))
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	if err := client.ProduceSync(ctx, c.record(0, m), c.record(1, m), c.record(2, m)).FirstErr(); err != nil {
		return err
	}
	return errors.Join(linger(), client.EndTransaction(ctx, kgo.TryAbort))
}

// trim deletes every acknowledged record, as retention would. It first tells excuse the last one's number.
func (c *kafkaClient) trim(ctx context.Context, excuse func(last uint64)) error {
	request := kmsg.NewPtrDeleteRecordsRequest()
	request.Topics = []kmsg.DeleteRecordsRequestTopic{{Topic: c.topic}}
	c.mu.Lock()
	excuse(c.acked)
	for p, end := range c.ends {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.DeleteRecordsRequestTopicPartition{Partition: int32(p), Offset: end})
	}
	c.mu.Unlock()
	response, err := ask[*kmsg.DeleteRecordsResponse](ctx, c, request)
	if err != nil {
		return err
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			err = errors.Join(err, kerr.ErrorForCode(p.ErrorCode))
		}
	}
	return err
}
