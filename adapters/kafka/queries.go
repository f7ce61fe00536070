package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/listoffsets"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	readUncommitted, readCommitted = 0, 1
	latest, earliest               = -1, -2
)

// query is call for franz-go's types, which have the versions with topic ids. The response points into its own buffer.
func query[R kmsg.Response](ctx context.Context, l *link, request kmsg.Request, limit int, wait time.Duration) (response R, err error) {
	return queryIn[R](ctx, l, spokenVersions(protocol.ApiKey(request.Key())), request, limit, wait)
}

// queryIn is query for a request that can be put in only some of our versions.
func queryIn[R kmsg.Response](ctx context.Context, l *link, ours versionRange, request kmsg.Request, limit int, wait time.Duration) (response R, err error) {
	if err := l.connect(ctx); err != nil {
		return response, err
	}
	key := protocol.ApiKey(request.Key())
	if err := l.agree(key, ours); err != nil {
		return response, err
	}
	request.SetVersion(l.versions[key])
	if err := l.write(ctx, kmsg.NewRequestFormatter(kmsg.FormatterClientID(l.clientID)).AppendRequest(nil, request, 0)); err != nil {
		return response, err
	}
	body, err := l.read(ctx, limit, wait)
	if err != nil {
		return response, err
	}
	c, decoded := cursor{rest: body}, request.ResponseKind()
	if request.IsFlexible() {
		c.skipTags()
	}
	if err := decoded.ReadFrom(c.rest); err != nil || c.short {
		return response, l.fail(fmt.Errorf("its %v response is malformed", key))
	}
	if answer, ok := decoded.(kmsg.ThrottleResponse); ok {
		millis, _ := answer.Throttle()
		l.throttled(millis)
	}
	return decoded.(R), nil
}

// fetch reads partitions of one topic, which the broker serves in the order given.
func (l *link) fetch(ctx context.Context, name string, id [16]byte, from []*position, maxBytes int32, isolation int8) ([]fetched, error) {
	ours := spokenVersions(protocol.Fetch)
	if id == [16]byte{} {
		ours.newest = fetchByID - 1
	}
	topic := kmsg.FetchRequestTopic{Topic: name, TopicID: id}
	for _, p := range from {
		part := kmsg.NewFetchRequestTopicPartition()
		part.Partition, part.FetchOffset, part.PartitionMaxBytes = p.partition, max(0, p.offset), maxBytes
		part.LastFetchedEpoch, part.CurrentLeaderEpoch = p.term-1, p.leaderTerm-1
		topic.Partitions = append(topic.Partitions, part)
	}
	request := kmsg.NewPtrFetchRequest()
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes = int32(fetchWait.Milliseconds()), 1, maxBytes
	request.IsolationLevel, request.Topics = isolation, []kmsg.FetchRequestTopic{topic}
	response, err := queryIn[*kmsg.FetchResponse](ctx, l, ours, request, maxFetched, fetchWait)
	if err != nil {
		return nil, err
	}
	var parts []fetched
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			f := fetched{partition: p.Partition, code: p.ErrorCode, extent: extent{p.LogStartOffset, p.LastStableOffset}, batches: p.RecordBatches}
			if fork := p.DivergingEpoch; fork.EndOffset >= 0 {
				f.fork = &mark{p.Partition, termOf(fork.Epoch), fork.EndOffset}
			}
			for _, a := range p.AbortedTransactions {
				f.aborted = append(f.aborted, abortedTransaction{a.ProducerID, a.FirstOffset})
			}
			parts = append(parts, f)
		}
	}
	return parts, refusal(response.ErrorCode, "")
}

// listOffset returns a partition's earliest or latest offset. The latest lies past open transactions.
func (l *link) listOffset(ctx context.Context, topic string, partition int32, which int64) (int64, error) {
	return l.listOffsetIn(ctx, 0, topic, partition, which)
}

// listOffsetIn is listOffset for a leader of one term, unless that is 0. Any other says whether it is older or newer.
func (l *link) listOffsetIn(ctx context.Context, term int32, topic string, partition int32, which int64) (int64, error) {
	response, err := call[listoffsets.Response](ctx, l, &listoffsets.Request{ReplicaID: -1, Topics: []listoffsets.RequestTopic{{
		Topic: topic, Partitions: []listoffsets.RequestPartition{{Partition: partition, CurrentLeaderEpoch: term - 1, Timestamp: which}},
	}}}, 0)
	if err != nil {
		return 0, err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return 0, errors.New("the broker did not say where the log starts or ends")
	}
	found := response.Topics[0].Partitions[0]
	return found.Offset, refusal(found.ErrorCode, "")
}

// setting returns the value of a topic's or this broker's setting, which not every user may see.
func (l *link) setting(ctx context.Context, kind kmsg.ConfigResourceType, resource, name string) (string, error) {
	response, err := query[*kmsg.DescribeConfigsResponse](ctx, l, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kind, ResourceName: resource, ConfigNames: []string{name}},
	}}, maxAnswer, 0)
	if err != nil {
		return "", err
	}
	for _, r := range response.Resources {
		if r.ErrorCode != 0 {
			return "", kerr.ErrorForCode(r.ErrorCode)
		}
		for _, entry := range r.Configs {
			if entry.Name == name {
				return text(entry.Value), nil
			}
		}
	}
	return "", nil
}

func text(nullable *string) string {
	if nullable == nil {
		return ""
	}
	return *nullable
}
