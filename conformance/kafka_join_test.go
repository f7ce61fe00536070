//go:build lab

package conformance

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/crossmq/crossmq/conformance/lab"
)

func TestKafkaJoinThatAnotherMemberHoldsUpIsLogged(t *testing.T) {
	t.Parallel()
	l, in, out, group := lab.Get(t), kafkaTopic(t, 1, nil), kafkaTopic(t, 1, nil), lab.Name("group")
	lab.Crossmq(t, kafkaLines("k=0"), "put", l.Kafka, in)
	other := kafkaClient(t, kgo.ConsumeTopics(in), kgo.ConsumerGroup(group), kgo.Balancers(kgo.RangeBalancer()),
		kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(), kgo.RebalanceTimeout(5*time.Minute))
	t.Cleanup(other.AllowRebalance)
	kafkaPoll(t, other, 1)

	source := suiteBroker{listener: l.Kafka, settings: "session_timeout=6s&drain_timeout=1s&group=" + group}
	bridge := lab.Run(t, oneRoute(source, in, suiteBroker{listener: l.Kafka}, out))
	bridge.WaitLog("has not finished its rebalance", 1)
	other.CloseAllowingRebalance()
	kafkaExpect(t, kafkaGet(t, l.Kafka, out, 1), []string{"k=0"})
}
