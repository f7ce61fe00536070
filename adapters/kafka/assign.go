package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/consumer"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/syncgroup"
)

// assignorName is Java's default assignor, so that its consumers can be in our group.
const assignorName = "range"

// share is a member's part of a topic.
type share struct {
	partitions []int32
	// total is how many partitions were shared out. Our leaders say so in the assignment's user data: a static
	// member that comes back gets its old assignment, and could not otherwise tell that the topic has grown.
	total int
}

// encodeSubscription includes a number that differs for each join, since a member that joins again with
// the same subscription does not start a rebalance.
func encodeSubscription(topic string, join uint32) ([]byte, error) {
	return protocol.Marshal(0, consumer.Subscription{Topics: []string{topic}, UserData: binary.BigEndian.AppendUint32(nil, join)})
}

// subscribedTopics reads what all versions of a subscription begin with.
func subscribedTopics(subscription []byte) (topics []string) {
	c := cursor{rest: subscription}
	c.int16() // version
	for n := c.int32(); n > 0 && !c.short; n-- {
		if name := c.take(int(c.int16())); !c.short {
			topics = append(topics, string(name))
		}
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// assign does the group leader's work: it gives each reader of a topic a range of its partitions.
func assign(ctx context.Context, c *cluster, members []joingroup.ResponseMember) ([]syncgroup.RequestAssignment, error) {
	slices.SortFunc(members, compareMembers)
	readers := map[string][]string{} // by topic
	for _, m := range members {
		for _, topic := range subscribedTopics(m.Metadata) {
			readers[topic] = append(readers[topic], m.MemberID)
		}
	}
	layouts, err := c.layouts(ctx, slices.Sorted(maps.Keys(readers)), false)
	if err != nil {
		return nil, err
	}
	var assignments []syncgroup.RequestAssignment
	for _, m := range members {
		var a consumer.Assignment
		topics := subscribedTopics(m.Metadata)
		for _, topic := range topics {
			total, ids := len(layouts[topic].leaders), readers[topic]
			if len(topics) == 1 {
				a.UserData = binary.BigEndian.AppendUint32(nil, uint32(total))
			}
			part, rank := consumer.TopicPartition{Topic: topic}, slices.Index(ids, m.MemberID)
			each, spare := total/len(ids), total%len(ids) // the first members get one more
			for i := rank*each + min(rank, spare); i < (rank+1)*each+min(rank+1, spare); i++ {
				part.Partitions = append(part.Partitions, int32(i))
			}
			if part.Partitions != nil {
				a.AssignedPartitions = append(a.AssignedPartitions, part)
			}
		}
		encoded, err := protocol.Marshal(0, a)
		if err != nil {
			return nil, err
		}
		assignments = append(assignments, syncgroup.RequestAssignment{MemberID: m.MemberID, Assignment: encoded})
	}
	return assignments, nil
}

// compareMembers is the order of Java's assignor, in which static members keep their partitions as their ids change.
func compareMembers(a, b joingroup.ResponseMember) int {
	const last = "\xff" // is in no instance id
	return cmp.Or(cmp.Compare(cmp.Or(a.GroupInstanceID, last), cmp.Or(b.GroupInstanceID, last)), cmp.Compare(a.MemberID, b.MemberID))
}

func decodeShare(ctx context.Context, c *cluster, topic string, assignment []byte) (share, error) {
	ours, err := parseAssignment(topic, assignment)
	if err != nil || ours.total >= 0 {
		return ours, err
	}
	current, err := readableLayout(ctx, c, topic)
	ours.total = len(current.leaders)
	return ours, err
}

// parseAssignment gives a total of -1 if another kind of client wrote the assignment.
func parseAssignment(topic string, assignment []byte) (ours share, err error) {
	if len(assignment) == 0 {
		return share{}, nil // we were left out, so any partition is reason to join again
	}
	c := cursor{rest: assignment}
	c.int16() // version
	for topics := c.int32(); topics > 0 && !c.short; topics-- {
		name := string(c.take(int(c.int16())))
		for n := c.int32(); n > 0 && !c.short; n-- {
			if partition := c.int32(); name == topic {
				ours.partitions = append(ours.partitions, partition)
			}
		}
	}
	if c.short {
		return share{}, errors.New("the group leader's assignment is malformed")
	}
	ours.total = -1
	if c.int32() == 4 {
		ours.total = int(c.int32())
	}
	return ours, nil
}
