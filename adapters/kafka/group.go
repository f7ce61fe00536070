package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/findcoordinator"
	"github.com/segmentio/kafka-go/protocol/heartbeat"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/leavegroup"
	"github.com/segmentio/kafka-go/protocol/offsetcommit"
	"github.com/segmentio/kafka-go/protocol/offsetfetch"
	"github.com/segmentio/kafka-go/protocol/syncgroup"
)

// maxJoinWait is how long another member may keep a rebalance waiting. It is the default of Java's consumer.
const maxJoinWait = 5 * time.Minute

// commitNote stands before the topic's incarnation in a committed offset, which must not be applied to another.
const commitNote = "crossmq topic "

// member is our place in a consumer group. It is safe for concurrent use, one call at a time.
//
// Membership is static: the coordinator knows us by instance, so a restarted bridge gets its partitions back at once.
type member struct {
	ledger
	group, instance, topic string
	incarnation            func() string

	calls       sync.Mutex
	cluster     *cluster
	coordinator *link
	id          string
	generation  int32
	joins       uint32
}

// do runs requests to the coordinator, and follows it when it moves.
func (m *member) do(ctx context.Context, what string, requests func() error) error {
	m.calls.Lock()
	defer m.calls.Unlock()
	err := retry(ctx, m.cluster.Timeout, func() error {
		err := m.findCoordinator(ctx)
		if err == nil {
			err = requests()
		}
		if err != nil && passing(err) {
			m.coordinator = nil
		}
		return err
	})
	switch {
	case err == nil:
		return nil
	case errors.Is(err, kafkago.FencedInstanceID):
		m.id = "" // the place is no longer ours to leave
		return fmt.Errorf("group %s: another bridge has joined as %s; give each replica its own instance: %w", m.group, m.instance, err)
	default:
		return fmt.Errorf("group %s: %s: %w", m.group, what, err)
	}
}

func (m *member) findCoordinator(ctx context.Context) (err error) {
	if m.coordinator == nil {
		m.coordinator, err = m.cluster.coordinator(ctx, &findcoordinator.Request{Key: m.group})
	}
	return err
}

// join takes part in a rebalance, and returns our share with its committed offsets.
func (m *member) join(ctx context.Context) (positions []*position, shared int, err error) {
	m.joins++
	var ours share
	err = m.do(ctx, "joining", func() (err error) {
		for pauses := (pacer{}); ; {
			switch ours, err = m.joinOnce(ctx); {
			case errors.Is(err, kafkago.UnknownMemberId):
				m.id = ""
			case errors.Is(err, kafkago.MemberIDRequired), errors.Is(err, kafkago.RebalanceInProgress), errors.Is(err, kafkago.IllegalGeneration):
			default:
				return err
			}
			if !pauses.pause(ctx, maxJoinWait) {
				return err
			}
		}
	})
	if err != nil || len(ours.partitions) == 0 {
		return nil, ours.total, err
	}
	err = m.do(ctx, "reading offsets", func() (err error) {
		positions, err = m.committedOffsets(ctx, ours.partitions)
		return err
	})
	return positions, ours.total, err
}

func (m *member) joinOnce(ctx context.Context) (share, error) {
	subscription, err := encodeSubscription(m.topic, m.joins)
	if err != nil {
		return share{}, err
	}
	joined, err := call[joingroup.Response](ctx, m.coordinator, &joingroup.Request{
		GroupID: m.group, MemberID: m.id, GroupInstanceID: m.instance,
		SessionTimeoutMS:   int32(m.cluster.SessionTimeout.Milliseconds()),
		RebalanceTimeoutMS: int32((m.cluster.DrainTimeout + m.cluster.SessionTimeout).Milliseconds()),
		ProtocolType:       "consumer", Protocols: []joingroup.RequestProtocol{{Name: assignorName, Metadata: subscription}},
	}, maxJoinWait)
	if err != nil {
		return share{}, err
	}
	if m.id = cmp.Or(joined.MemberID, m.id); joined.ErrorCode != 0 {
		return share{}, kafkago.Error(joined.ErrorCode)
	}
	m.generation = joined.GenerationID
	request := &syncgroup.Request{GroupID: m.group, GenerationID: m.generation, MemberID: m.id, GroupInstanceID: m.instance}
	if joined.LeaderID == m.id && len(joined.Members) > 0 {
		if request.Assignments, err = assign(ctx, m.cluster, joined.Members); err != nil {
			return share{}, err
		}
	}
	synced, err := call[syncgroup.Response](ctx, m.coordinator, request, m.cluster.SessionTimeout)
	if err != nil {
		return share{}, err
	}
	if synced.ErrorCode != 0 {
		return share{}, kafkago.Error(synced.ErrorCode)
	}
	return decodeShare(ctx, m.cluster, m.topic, synced.Assignments)
}

func (m *member) committedOffsets(ctx context.Context, partitions []int32) (positions []*position, err error) {
	response, err := call[offsetfetch.Response](ctx, m.coordinator, &offsetfetch.Request{
		GroupID: m.group, Topics: []offsetfetch.RequestTopic{{Name: m.topic, PartitionIndexes: partitions}},
	}, 0)
	if err != nil {
		return nil, err
	}
	code := response.ErrorCode
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			code = cmp.Or(code, p.ErrorCode)
			at := &position{partition: p.PartitionIndex, offset: max(noOffset, p.CommittedOffset)}
			if incarnation, ours := strings.CutPrefix(p.Metadata, commitNote); ours {
				at.incarnation, at.term = incarnation, termOf(p.ComittedLeaderEpoch)
			}
			positions = append(positions, at)
		}
	}
	if code == 0 && len(positions) != len(partitions) {
		return nil, fmt.Errorf("the coordinator gave %d offsets for %d partitions", len(positions), len(partitions))
	}
	return positions, refusal(code, "")
}

func (m *member) heartbeat(ctx context.Context) error {
	return m.do(ctx, "heartbeat", func() error {
		body, err := m.coordinator.callRaw(ctx, &heartbeat.Request{
			GroupID: m.group, GenerationID: m.generation, MemberID: m.id, GroupInstanceID: m.instance,
		}, maxAnswer, 0)
		if err != nil {
			return err
		}
		// The error code comes last. kafka-go's response has it first, and so never sees a rebalance.
		return refusal(int16(binary.BigEndian.Uint16(body[len(body)-2:])), "")
	})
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
					return kafkago.Error(p.ErrorCode)
				}
			}
		}
		m.committed(marks)
		return nil
	})
}

// leave lets the other members take over without waiting. If it fails they do so when our session times out.
func (m *member) leave(ctx context.Context) {
	m.calls.Lock()
	defer m.calls.Unlock()
	if m.id != "" && m.findCoordinator(ctx) == nil {
		_, _ = m.coordinator.callRaw(ctx, &leavegroup.Request{
			GroupID: m.group, MemberID: m.id, Members: []leavegroup.RequestMember{{MemberID: m.id, GroupInstanceID: m.instance}},
		}, maxAnswer, 0)
	}
	m.id = ""
}
