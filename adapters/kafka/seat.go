package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/findcoordinator"
	"github.com/segmentio/kafka-go/protocol/heartbeat"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/leavegroup"
	"github.com/segmentio/kafka-go/protocol/syncgroup"
)

// maxJoinWait is how long another member may keep a rebalance waiting. It is the default of Java's consumer.
const maxJoinWait = 5 * time.Minute

// seat is our place in a group, of consumers or of candidates. It is safe for concurrent use, one call at a time.
type seat struct {
	group    string
	instance string // "" if membership is not static

	calls       sync.Mutex
	cluster     *cluster
	coordinator *link
	id          string
	generation  int32
}

// proposal is what a member brings to a rebalance.
type proposal struct {
	kind, name string
	metadata   []byte
	// patience is how long the group is to wait for a member that sends heartbeats but does not join.
	patience time.Duration
	// incumbent says that the metadata holds only for the member that we are, so that we cannot join as a new one.
	incumbent bool
	// joined, if set, is called when a generation has begun, before its assignments are waited for.
	joined func()
	// assign is called on the one member that the coordinator asks.
	assign func([]joingroup.ResponseMember) ([]syncgroup.RequestAssignment, error)
}

// do runs requests to the coordinator, and follows it when it moves.
func (s *seat) do(ctx context.Context, what string, requests func() error) error {
	s.calls.Lock()
	defer s.calls.Unlock()
	err := retry(ctx, s.cluster.Timeout, func() error {
		err := s.findCoordinator(ctx)
		if err == nil {
			err = requests()
		}
		if err != nil && passing(err) {
			s.coordinator = nil
		}
		return err
	})
	switch {
	case err == nil:
		return nil
	case errors.Is(err, kafkago.FencedInstanceID):
		s.id = "" // the place is no longer ours to leave
		return fmt.Errorf("group %s: another bridge has joined as %s; give each replica its own instance: %w", s.group, s.instance, err)
	default:
		return fmt.Errorf("group %s: %s: %w", s.group, what, err)
	}
}

func (s *seat) findCoordinator(ctx context.Context) (err error) {
	if s.coordinator == nil {
		s.coordinator, err = s.cluster.coordinator(ctx, &findcoordinator.Request{Key: s.group})
	}
	return err
}

// rebalance joins the group's next generation, and returns our assignment.
func (s *seat) rebalance(ctx context.Context, p proposal) (assignment []byte, err error) {
	err = s.do(ctx, "joining", func() (err error) {
		for pauses := (pacer{}); ; {
			switch assignment, err = s.joinOnce(ctx, p); {
			case errors.Is(err, kafkago.UnknownMemberId) && !p.incumbent:
				s.id = ""
			case errors.Is(err, kafkago.MemberIDRequired), errors.Is(err, kafkago.RebalanceInProgress), errors.Is(err, kafkago.IllegalGeneration):
			default:
				return err
			}
			if !pauses.pause(ctx, maxJoinWait) {
				return err
			}
		}
	})
	return assignment, err
}

func (s *seat) joinOnce(ctx context.Context, p proposal) ([]byte, error) {
	joined, err := call[joingroup.Response](ctx, s.coordinator, &joingroup.Request{
		GroupID: s.group, MemberID: s.id, GroupInstanceID: s.instance,
		SessionTimeoutMS: int32(s.cluster.SessionTimeout.Milliseconds()), RebalanceTimeoutMS: int32(p.patience.Milliseconds()),
		ProtocolType: p.kind, Protocols: []joingroup.RequestProtocol{{Name: p.name, Metadata: p.metadata}},
	}, maxJoinWait)
	if err != nil {
		return nil, err
	}
	if s.id = cmp.Or(joined.MemberID, s.id); joined.ErrorCode != 0 {
		return nil, kafkago.Error(joined.ErrorCode)
	}
	if s.generation = joined.GenerationID; p.joined != nil {
		p.joined()
	}
	request := &syncgroup.Request{GroupID: s.group, GenerationID: s.generation, MemberID: s.id, GroupInstanceID: s.instance}
	if joined.LeaderID == s.id && len(joined.Members) > 0 {
		if request.Assignments, err = p.assign(joined.Members); err != nil {
			return nil, err
		}
	}
	synced, err := call[syncgroup.Response](ctx, s.coordinator, request, s.cluster.SessionTimeout)
	if err != nil {
		return nil, err
	}
	return synced.Assignments, refusal(synced.ErrorCode, "")
}

func (s *seat) heartbeat(ctx context.Context) error {
	return s.do(ctx, "heartbeat", func() error {
		body, err := s.coordinator.callRaw(ctx, &heartbeat.Request{
			GroupID: s.group, GenerationID: s.generation, MemberID: s.id, GroupInstanceID: s.instance,
		}, maxAnswer, 0)
		if err != nil {
			return err
		}
		// The error code comes last. kafka-go's response has it first, and so never sees a rebalance.
		return refusal(int16(binary.BigEndian.Uint16(body[len(body)-2:])), "")
	})
}

// leave lets the other members take over without waiting. If it fails they do so when our session times out.
func (s *seat) leave(ctx context.Context) {
	s.calls.Lock()
	defer s.calls.Unlock()
	if s.id != "" && s.findCoordinator(ctx) == nil {
		_, _ = s.coordinator.callRaw(ctx, &leavegroup.Request{
			GroupID: s.group, MemberID: s.id, Members: []leavegroup.RequestMember{{MemberID: s.id, GroupInstanceID: s.instance}},
		}, maxAnswer, 0)
	}
	s.id = ""
}
