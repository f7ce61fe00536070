package lab

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// CreateTopic makes a Kafka topic, and blocks until its partitions answer.
// Configs, such as "max.message.bytes", may be nil.
func (l *Lab) CreateTopic(ctx context.Context, name string, partitions int32, configs map[string]string) error {
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = name, partitions, 1
	for key, value := range configs {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	response, err := l.askKafka(ctx, request)
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(response.(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode); err != nil {
		return err
	}
	// That was the controller's answer. The broker learns of the topic a moment later.
	for deadline := time.Now().Add(Patience); ; time.Sleep(10 * time.Millisecond) {
		if err := l.partitionsReady(ctx, name, partitions); !kerr.IsRetriable(err) || time.Now().After(deadline) {
			return err
		}
	}
}

func (l *Lab) partitionsReady(ctx context.Context, name string, partitions int32) error {
	topic := kmsg.ListOffsetsRequestTopic{Topic: name}
	for i := range partitions {
		topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: i, CurrentLeaderEpoch: -1, Timestamp: -1})
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = append(request.Topics, topic)
	response, err := l.askKafka(ctx, request)
	if err != nil {
		return err
	}
	for _, partition := range response.(*kmsg.ListOffsetsResponse).Topics[0].Partitions {
		err = errors.Join(err, kerr.ErrorForCode(partition.ErrorCode))
	}
	return err
}

// DeleteTopic removes a Kafka topic with its records.
func (l *Lab) DeleteTopic(ctx context.Context, name string) error {
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.Topics = []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}
	response, err := l.askKafka(ctx, request)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode)
}

// kafkaReady passes once groups have a coordinator, which Kafka sets up on first use.
func (l *Lab) kafkaReady(ctx context.Context) error {
	request := kmsg.NewPtrFindCoordinatorRequest()
	request.CoordinatorKeys = []string{"lab-ready"}
	response, err := l.askKafka(ctx, request)
	if err != nil {
		return err
	}
	for _, coordinator := range response.(*kmsg.FindCoordinatorResponse).Coordinators {
		return kerr.ErrorForCode(coordinator.ErrorCode)
	}
	return errors.New("no group coordinator")
}

func (l *Lab) askKafka(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(Addr(l.Kafka)))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return client.SeedBrokers()[0].Request(ctx, request)
}
