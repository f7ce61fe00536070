package lab

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// CreateTopic makes a Kafka topic. Configs, such as "max.message.bytes", may be nil.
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
	return kerr.ErrorForCode(response.(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode)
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
	return client.Request(ctx, request)
}
