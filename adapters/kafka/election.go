package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/syncgroup"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/clock"
	"github.com/crossmq/crossmq/internal/logs"
)

// An election is a group that shares out one thing: the lead. The coordinator decides who is a member, and in each
// rebalance the lead goes to the member that says that it has it. So it moves only when its holder has left or was
// put out, and a holder gives it up before the coordinator could put it out.
//
// Membership is not static: a second bridge of the same instance would be given the lead while the first still had it.
const (
	// pulseInterval is the time between heartbeats, and so the longest that a standby takes to see the leader leave.
	pulseInterval = 200 * time.Millisecond
	// joinSessions is the group's rebalance timeout, in sessions. It outlasts the wait for a member that has died.
	joinSessions = 3
	// leaveTimeout bounds the farewell of a candidate.
	leaveTimeout = 2 * time.Second
)

// The flags of an assignment, which the leader's instance follows.
const (
	youLead = 1 << iota
	youHaveATwin
)

// election is a candidacy, and once that is won a bridge.Office.
type election struct {
	seat
	bridge.Candidacy
	// won is the generation in which we got the lead, or 0.
	won int32
	// round tells the goroutine that sends a leader's heartbeats how far the one that joins has come.
	round atomic.Pointer[round]

	held    context.Context
	end     context.CancelCauseFunc
	workers sync.WaitGroup
}

type round struct {
	generation int32
	settled    bool // we have our assignment, and are not joining again
}

// Elect implements bridge.Elector.
func (e *endpoint) Elect(ctx context.Context, c bridge.Candidacy) (bridge.Office, error) {
	c.Log = logs.OrDiscard(c.Log)
	el := &election{Candidacy: c, seat: seat{group: c.ID, patience: e.SessionTimeout, log: c.Log, cluster: e.newCluster(replicaID(c.ID, c.Instance))}}
	_, err := el.cluster.layouts(ctx, nil, false) // fails at once if the cluster is away
	var since time.Time
	if err == nil {
		el.dismissFormerSelf(ctx)
		since, err = el.stand(ctx)
	}
	if errors.Is(err, kerr.GroupAuthorizationFailed) {
		err = fmt.Errorf("%w: %w", bridge.ErrBarred, err)
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
		defer cancel()
		el.withdraw(ctx)
		return nil, err
	}
	el.won = el.generation
	el.held, el.end = context.WithCancelCause(context.WithoutCancel(ctx))
	// A join may wait for a whole session on a member that has died, so heartbeats have a connection of their own.
	pulse := &seat{group: el.group, id: el.id, patience: el.patience, cluster: e.newCluster(el.cluster.clientID)}
	pulse.cluster.known, pulse.coordinator = slices.Clone(el.cluster.known), pulse.cluster.link(el.coordinator.address)
	summons := make(chan int32)
	el.workers.Go(func() { el.end(el.keepLease(pulse, since, summons)) })
	el.workers.Go(func() { el.end(el.defend(summons)) })
	return el, nil
}

// dismissFormerSelf removes the member that we were when the coordinator was lost. A coordinator that starts gives
// each member a whole session, and nobody could be elected before that one's had run out.
func (el *election) dismissFormerSelf(ctx context.Context) {
	if id, found := el.cluster.unleft.LoadAndDelete(el.group); found {
		el.id = id.(string)
		el.quit(ctx, el.patience)
	}
}

// stand returns once we have the lead, with a time at which the group was known to be at rest.
func (el *election) stand(ctx context.Context) (since time.Time, err error) {
	for {
		leads, err := el.vote(ctx)
		if err != nil {
			return since, err
		}
		for err == nil {
			since = time.Now()
			if err = el.heartbeat(ctx); err == nil && leads {
				return since, nil
			}
			if err == nil && !clock.Sleep(ctx, el.interval()) {
				err = ctx.Err()
			}
		}
		if !rebalancing(err) && !errors.Is(err, kerr.UnknownMemberID) {
			return since, err
		}
	}
}

func rebalancing(err error) bool {
	return errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration)
}

func (el *election) interval() time.Duration { return min(pulseInterval, el.cluster.SessionTimeout/10) }

// vote takes part in one rebalance.
func (el *election) vote(ctx context.Context) (leads bool, err error) {
	joining := func() { el.round.Store(&round{generation: el.generation}) }
	joining()
	assignment, err := el.rebalance(ctx, proposal{
		kind: "crossmq", name: "standby", metadata: append(binary.BigEndian.AppendUint32(nil, uint32(el.won)), el.Instance...),
		patience: joinSessions * el.cluster.SessionTimeout, incumbent: el.won != 0, joined: joining, assign: appoint,
	})
	if err != nil {
		return false, err
	}
	if len(assignment) == 0 {
		return false, fmt.Errorf("group %s: the assignment is empty", el.group)
	}
	el.round.Store(&round{el.generation, true})
	if assignment[0]&youHaveATwin != 0 {
		el.Log.Warn("another bridge in this election has the same instance, or died a moment ago: give each replica its own instance",
			"group", el.group, "instance", el.Instance)
	}
	if leads = assignment[0]&youLead != 0; !leads && el.won == 0 {
		el.Follow(fmt.Sprintf("%.64s", assignment[1:]))
	}
	return leads, nil
}

// appoint leaves the lead where it is. If nobody has it, it goes to the first instance in the alphabet.
func appoint(members []joingroup.ResponseMember) (assignments []syncgroup.RequestAssignment, err error) {
	type candidate struct {
		id, instance string
		won          int32
	}
	var candidates []candidate
	namesakes := map[string]int{}
	for _, m := range members {
		c := cursor{rest: m.Metadata}
		won := c.int32()
		candidates = append(candidates, candidate{m.MemberID, string(c.rest), won})
		namesakes[string(c.rest)]++
	}
	leader := slices.MinFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(b.won, a.won), cmp.Compare(a.instance, b.instance))
	})
	for _, c := range candidates {
		var flags byte
		if c.id == leader.id {
			flags |= youLead
		}
		if namesakes[c.instance] > 1 && c.instance != "" {
			flags |= youHaveATwin
		}
		assignments = append(assignments, syncgroup.RequestAssignment{MemberID: c.id, Assignment: append([]byte{flags}, leader.instance...)})
	}
	return assignments, nil
}

// defend takes a leader through the rebalances that it is summoned to, and returns why it leads no more.
func (el *election) defend(summons <-chan int32) error {
	for {
		select {
		case generation := <-summons:
			if generation != el.generation {
				continue
			}
			if leads, err := el.vote(el.held); !leads {
				return cmp.Or(err, fmt.Errorf("group %s has elected another replica", el.group))
			}
		case <-el.held.Done():
			return nil
		}
	}
}

// keepLease sends a leader's heartbeats, and ends its time in office a third of a session before the coordinator could.
// The coordinator puts a member out when it has been silent for a session, or has let a rebalance time out. Both are
// counted from when a heartbeat was sent, since its answer may have been long on the way.
func (el *election) keepLease(pulse *seat, since time.Time, summons chan<- int32) error {
	defer pulse.cluster.close()
	session, heard, rested := el.cluster.SessionTimeout, since, since
	left := func() time.Duration {
		return min(session-time.Since(heard), joinSessions*session-time.Since(rested)) - session/3
	}
	lease := time.AfterFunc(left(), func() {
		el.end(fmt.Errorf("group %s: the coordinator has not confirmed the lead within two thirds of session_timeout", el.group))
	})
	defer lease.Stop()
	for clock.Sleep(el.held, el.interval()) {
		now, sent := el.round.Load(), time.Now()
		pulse.generation = now.generation
		ctx, cancel := context.WithTimeout(el.held, session/3) // so that a dead connection is replaced in time
		err := pulse.heartbeat(ctx)
		if ctx.Err() != nil {
			pulse.cluster.close() // the others may be as dead
		}
		cancel()
		switch {
		case err == nil && now.settled:
			heard, rested = sent, sent
		case err == nil, errors.Is(err, kerr.RebalanceInProgress):
			heard = sent
		case errors.Is(err, kerr.UnknownMemberID):
			return err
		}
		if lease.Reset(left()); rebalancing(err) && now.settled {
			select {
			case summons <- now.generation:
			default: // defend is busy, and the next heartbeat asks again
			}
		}
	}
	return nil
}

func (el *election) Held() context.Context { return el.held }

func (el *election) Resign(ctx context.Context) {
	el.end(nil)
	el.workers.Wait()
	el.withdraw(ctx)
}

func (el *election) withdraw(ctx context.Context) {
	el.quit(ctx, leavePatience)
	el.cluster.close()
}

func (el *election) quit(ctx context.Context, patience time.Duration) {
	id := el.id
	if err := el.leave(ctx, patience); err != nil && passing(err) {
		el.cluster.unleft.Store(el.group, id)
	}
}
