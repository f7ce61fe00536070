package kafka

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/offsetcommit"
	"github.com/segmentio/kafka-go/protocol/syncgroup"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// commitNote stands before the topic's incarnation in a committed offset, which must not be applied to another.
const commitNote = "crossmq topic "

// member is a seat in a consumer group, with the offsets that go with it.
//
// Membership is static: the coordinator knows us by instance, so a restarted bridge gets its partitions back at once.
type member struct {
	seat
	ledger
	topic       string
	incarnation func() string
	joins       uint32
}

// join takes part in a rebalance, and returns our share with its committed offsets.
func (m *member) join(ctx context.Context) (positions []*position, shared int, err error) {
	m.joins++
	subscription, err := encodeSubscription(m.topic, m.joins)
	if err != nil {
		return nil, 0, err
	}
	assignment, err := m.rebalance(ctx, proposal{
		kind: "consumer", name: assignorName, metadata: subscription, patience: m.cluster.DrainTimeout + m.cluster.SessionTimeout,
		assign: func(members []joingroup.ResponseMember) ([]syncgroup.RequestAssignment, error) {
			return assign(ctx, m.cluster, members)
		},
	})
	if err != nil {
		return nil, 0, err
	}
	err = m.do(ctx, "reading offsets", func() error {
		ours, err := decodeShare(ctx, m.cluster, m.topic, assignment)
		if shared = ours.total; err == nil && len(ours.partitions) > 0 {
			positions, err = m.committedOffsets(ctx, ours.partitions)
		}
		return err
	})
	return positions, shared, err
}

// committedOffsets fails, for another try, while another kind of member has offsets in an open transaction.
func (m *member) committedOffsets(ctx context.Context, partitions []int32) (positions []*position, err error) {
	response, err := query[*kmsg.OffsetFetchResponse](ctx, m.coordinator, &kmsg.OffsetFetchRequest{
		Group: m.group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: m.topic, Partitions: partitions}}, RequireStable: true,
	}, maxAnswer, 0)
	if err != nil {
		return nil, err
	}
	code := response.ErrorCode
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			code = cmp.Or(code, p.ErrorCode)
			at := &position{partition: p.Partition, offset: max(noOffset, p.Offset)}
			if incarnation, ours := strings.CutPrefix(text(p.Metadata), commitNote); ours {
				at.incarnation, at.term = incarnation, termOf(p.LeaderEpoch)
			}
			positions = append(positions, at)
		}
	}
	if code == 0 && len(positions) != len(partitions) {
		return nil, fmt.Errorf("the coordinator gave %d offsets for %d partitions", len(positions), len(partitions))
	}
	return positions, refusal(code, "")
}

// commit returns once the coordinator has every offset that is due.
func (m *member) commit(ctx context.Context) error {
	if len(m.due()) == 0 {
		return nil
	}
	return m.do(ctx, "committing", func() error {
		marks := m.due() // under the lock, so that commits never overtake one another
		if len(marks) == 0 {
			return nil
		}
		topic := offsetcommit.RequestTopic{Name: m.topic}
		for _, due := range marks {
			topic.Partitions = append(topic.Partitions, offsetcommit.RequestPartition{
				PartitionIndex: due.partition, CommittedOffset: due.next, CommittedLeaderEpoch: due.term - 1, CommittedMetadata: commitNote + m.incarnation(),
			})
		}
		response, err := call[offsetcommit.Response](ctx, m.coordinator, &offsetcommit.Request{
			GroupID: m.group, GenerationID: m.generation, MemberID: m.id, GroupInstanceID: m.instance,
			RetentionTimeMs: -1, Topics: []offsetcommit.RequestTopic{topic},
		}, 0)
		if err != nil {
			return err
		}
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode != 0 {
					return kerr.ErrorForCode(p.ErrorCode)
				}
			}
		}
		m.committed(marks)
		return nil
	})
}
