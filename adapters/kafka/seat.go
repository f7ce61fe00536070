package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/findcoordinator"
	"github.com/segmentio/kafka-go/protocol/heartbeat"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/leavegroup"
	"github.com/segmentio/kafka-go/protocol/syncgroup"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/crossmq/crossmq/internal/logs"
)

const (
	// maxJoinWait is how long another member may keep a rebalance waiting. It is the default of Java's consumer.
	maxJoinWait = 5 * time.Minute
	// leavePatience is enough to replace a closed connection, or to find a coordinator that has moved.
	leavePatience = 250 * time.Millisecond
)

// seat is our place in a group, of consumers or of candidates. It is safe for concurrent use, one call at a time.
type seat struct {
	group    string
	instance string // "" if membership is not static
	// patience is how long the coordinator may be away.
	patience time.Duration
	troubles *troubles    // may be nil
	log      *slog.Logger // may be nil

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

// do runs requests to the coordinator.
func (s *seat) do(ctx context.Context, what string, requests func() error) error {
	s.calls.Lock()
	defer s.calls.Unlock()
	err := s.follow(ctx, s.patience, requests)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, kerr.FencedInstanceID):
		s.id = "" // the place is no longer ours to leave
		return fmt.Errorf("group %s: another bridge has joined as %s; give each replica its own instance: %w", s.group, s.instance, err)
	default:
		return fmt.Errorf("group %s: %s: %w", s.group, what, err)
	}
}

// follow goes with the coordinator when it moves.
func (s *seat) follow(ctx context.Context, patience time.Duration, requests func() error) error {
	return retry(ctx, patience, func() (err error) {
		if s.coordinator == nil {
			s.coordinator, err = s.cluster.coordinator(ctx, &findcoordinator.Request{Key: s.group})
		}
		if err == nil {
			err = requests()
		}
		var away error
		if err != nil && passing(err) {
			s.coordinator, away = nil, fmt.Errorf("group %s: %w", s.group, err)
		}
		if s.troubles != nil {
			s.troubles.note(coordinatorPart, away)
		}
		return err
	})
}

// rebalance joins the group's next generation, and returns our assignment.
func (s *seat) rebalance(ctx context.Context, p proposal) (assignment []byte, err error) {
	defer time.AfterFunc(p.patience, func() {
		logs.OrDiscard(s.log).Warn("the group has not finished its rebalance: another member may be holding it up", "group", s.group, "waited", p.patience)
	}).Stop()
	err = s.do(ctx, "joining", func() (err error) {
		for pauses := (pacer{}); ; {
			switch assignment, err = s.joinOnce(ctx, p); {
			case errors.Is(err, kerr.UnknownMemberID) && !p.incumbent:
				s.id = ""
			case errors.Is(err, kerr.MemberIDRequired), errors.Is(err, kerr.RebalanceInProgress), errors.Is(err, kerr.IllegalGeneration):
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
	joined, err := await[joingroup.Response](ctx, s.coordinator, &joingroup.Request{
		GroupID: s.group, MemberID: s.id, GroupInstanceID: s.instance,
		SessionTimeoutMS: int32(s.cluster.SessionTimeout.Milliseconds()), RebalanceTimeoutMS: int32(p.patience.Milliseconds()),
		ProtocolType: p.kind, Protocols: []joingroup.RequestProtocol{{Name: p.name, Metadata: p.metadata}},
	})
	if err != nil {
		return nil, err
	}
	if s.id = cmp.Or(joined.MemberID, s.id); joined.ErrorCode != 0 {
		return nil, kerr.ErrorForCode(joined.ErrorCode)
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
	synced, err := await[syncgroup.Response](ctx, s.coordinator, request)
	if err != nil {
		return nil, err
	}
	return synced.Assignments, refusal(synced.ErrorCode, "")
}

func (s *seat) heartbeat(ctx context.Context) error {
	return s.do(ctx, "heartbeat", func() error {
		return s.tell(ctx, &heartbeat.Request{GroupID: s.group, GenerationID: s.generation, MemberID: s.id, GroupInstanceID: s.instance})
	})
}

// tell is for a response that has the throttle time and then an error code. kafka-go reads a heartbeat's the other
// way round, and so never sees a rebalance.
func (s *seat) tell(ctx context.Context, request protocol.Message) error {
	body, err := s.coordinator.callRaw(ctx, request, maxAnswer, 0)
	if err != nil {
		return err
	}
	c := cursor{rest: body}
	s.coordinator.throttled(c.int32())
	if code := c.int16(); !c.short {
		return refusal(code, "")
	}
	return s.coordinator.fail(fmt.Errorf("its %v response is malformed", request.ApiKey()))
}

// leave lets the other members take over without waiting. If it fails they do so when our session times out.
func (s *seat) leave(ctx context.Context, patience time.Duration) (err error) {
	s.calls.Lock()
	defer s.calls.Unlock()
	if s.id != "" {
		err = s.follow(ctx, patience, func() error {
			return s.tell(ctx, &leavegroup.Request{
				GroupID: s.group, MemberID: s.id, Members: []leavegroup.RequestMember{{MemberID: s.id, GroupInstanceID: s.instance}},
			})
		})
	}
	s.id = ""
	return err
}
