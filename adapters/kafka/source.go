package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/clock"
	"github.com/crossmq/crossmq/internal/logs"
	"github.com/crossmq/crossmq/message"
)

const (
	commitInterval    = 100 * time.Millisecond
	heartbeatInterval = time.Second
)

var errUndrained = errors.New("not delivered within drain_timeout: they will be read again")

// source reads one topic. Its own goroutine looks after the group and the feed; Receive decodes what they fetch.
type source struct {
	feed       feed
	member     *member // nil for a temporary subscription
	deliveries chan delivery
	unpacker   unpacker

	// life bounds commits and heartbeats. They outlast stop, since one that was cut off could overtake the last commit.
	life        context.Context
	stop, abort context.CancelFunc
	done        chan struct{}
	err         error // why done was closed
	lost        chan struct{}
}

func (e *endpoint) OpenSource(ctx context.Context, sub bridge.Subscription) (bridge.Source, error) {
	if err := checkTopic(sub.Address); err != nil {
		return nil, err
	}
	group := cmp.Or(e.Group, sub.ID)
	switch {
	case sub.Role == bridge.Elected:
		sub.Instance = "" // so that a new leader takes the old one's place at once, and fences it
	case sub.Role == bridge.Copying && e.Group != "":
		group += "." + sub.Instance
	}
	id := replicaID(sub.ID, sub.Instance)
	maxBytes := min(cmp.Or(sub.WindowBytes, fetchBytes), fetchBytes)
	readAhead := func() int { return min(sub.ReadAhead(), maxBytes) }
	s := &source{deliveries: make(chan delivery), done: make(chan struct{}), lost: make(chan struct{})}
	s.unpacker = unpacker{topic: sub.Address, maxCount: min(cmp.Or(sub.Window, maxReceived), maxReceived), maxBytes: maxBytes}
	s.feed = feed{
		cluster: e.newCluster(id), topic: sub.Address, log: logs.OrDiscard(sub.Log), readAhead: readAhead, out: s.deliveries, alone: sub.Temporary,
		exactlyOnce: sub.ExactlyOnce,
	}
	work := s.feed.run
	_, err := readableLayout(ctx, s.feed.cluster, sub.Address)
	if err == nil && !sub.Temporary {
		s.member = &member{topic: sub.Address, incarnation: s.feed.incarnation}
		s.member.group, s.member.instance, s.member.cluster, s.member.log = group, id, e.newCluster(id), s.feed.log
		if s.member.troubles, s.member.patience = &s.feed.troubles, e.Timeout; sub.Role == bridge.Sharing {
			s.member.patience = min(e.Timeout, e.SessionTimeout) // by then the others have our partitions
		}
		s.member.atMostOnce, s.member.window, s.member.overdue = sub.AtMostOnce, s.unpacker.maxCount, make(chan struct{}, 1)
		s.feed.began = func(turn int, start mark) { s.member.handOut(turn, nil, []mark{start}) }
		work, err = s.hold, s.join(ctx)
	}
	if err != nil {
		s.disconnect()
		return nil, err
	}
	s.life, s.abort = context.WithCancel(context.WithoutCancel(ctx))
	ctx, s.stop = context.WithCancel(s.life)
	go func() {
		defer close(s.done)
		s.err = work(ctx)
	}()
	return s, nil
}

func (s *source) join(ctx context.Context) (err error) {
	if s.feed.positions, s.feed.shared, err = s.member.join(ctx); err == nil {
		s.feed.turn = s.member.begin(s.feed.positions)
		s.feed.log.Debug("joined the group", "group", s.member.group, "topic", s.feed.topic, "partitions", len(s.feed.positions))
		if slices.ContainsFunc(s.feed.positions, func(p *position) bool { return p.offset == noOffset }) {
			s.feed.log.Info("partitions for which the group has no offset are read from their start", "group", s.member.group, "topic", s.feed.topic)
		}
	}
	return err
}

// hold takes turns. When that fails, heartbeats end and the partitions pass to others, so the window is lost.
// That of a deleted topic is not: nobody can read it again.
func (s *source) hold(ctx context.Context) error {
	err := s.takeTurns(ctx)
	lastCopies := s.member.outstanding() > 0 && s.topicIsGone(ctx, err)
	if ctx.Err() == nil && !lastCopies {
		close(s.lost)
	}
	if errors.Is(err, errUndrained) {
		_ = s.member.leave(s.life, leavePatience)
	}
	if !lastCopies {
		return err
	}
	s.feed.log.Warn("the topic was deleted, and its messages that the route holds are delivered first: a stop or reload before then loses them",
		"topic", s.feed.topic, "messages", s.member.outstanding())
	for s.member.outstanding() > 0 && clock.Sleep(ctx, commitInterval) {
	}
	if errors.Is(err, errMadeAnew) {
		return err
	}
	return fmt.Errorf("topic %s was deleted", s.feed.topic)
}

// topicIsGone reports whether the topic that was read is no more, after a turn has ended with that cause.
// It asks only brokers that have just answered, so that a window which is lost is given up promptly.
func (s *source) topicIsGone(ctx context.Context, cause error) bool {
	if !errors.Is(cause, errUndrained) && !errors.Is(cause, kerr.UnknownTopicOrPartition) {
		return errors.Is(cause, errMadeAnew)
	}
	ctx, cancel := context.WithTimeout(ctx, heartbeatInterval)
	defer cancel()
	now, err := readableLayout(ctx, s.feed.cluster, s.feed.topic)
	return err == nil && (errors.Is(now.err, kerr.UnknownTopicOrPartition) || now.err == nil && now.incarnation != s.feed.incarnation())
}

// Lost is closed when other replicas may be given the unsettled messages, which must then not be sent any more.
func (s *source) Lost() <-chan struct{} { return s.lost }

// takeTurns reads our share of the topic from one rebalance to the next, until ctx ends or something fails.
func (s *source) takeTurns(ctx context.Context) error {
	for {
		err := s.read(ctx)
		if !errors.Is(err, kerr.RebalanceInProgress) && !errors.Is(err, errNewPartitions) {
			return err
		}
		if err := s.drain(ctx); err != nil {
			return err
		}
		if err := s.join(ctx); err != nil {
			return err
		}
	}
}

// read runs the feed for one turn, and returns why that ended.
func (s *source) read(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	fed := make(chan struct{})
	go func() {
		defer close(fed)
		cancel(s.feed.run(ctx))
	}()
	cancel(s.attend(ctx, func(err error) (bool, error) { return err != nil, err }))
	s.member.end()
	<-fed
	return context.Cause(ctx)
}

// drain waits for the messages that are on their way, and commits them, so that the next reader does not repeat them.
func (s *source) drain(ctx context.Context) error {
	deadline := time.Now().Add(s.feed.cluster.DrainTimeout)
	if s.member.outstanding() > 0 {
		err := s.attend(ctx, func(err error) (bool, error) {
			if err != nil && !errors.Is(err, kerr.RebalanceInProgress) {
				return true, err
			}
			return s.member.outstanding() == 0 || time.Now().After(deadline), nil
		})
		if err != nil {
			return err
		}
	}
	left := s.member.outstanding()
	if err := s.member.commit(s.life); err != nil || left == 0 {
		return err
	}
	return fmt.Errorf("group %s is rebalancing, and %d messages were %w", s.member.group, left, errUndrained)
}

// attend commits and sends heartbeats until ctx ends or finished, which is given the result of each, says so.
func (s *source) attend(ctx context.Context, finished func(error) (bool, error)) error {
	commits, heartbeats := time.NewTicker(commitInterval), time.NewTicker(min(heartbeatInterval, s.feed.cluster.SessionTimeout/3))
	defer commits.Stop()
	defer heartbeats.Stop()
	for ctx.Err() == nil {
		var err error
		select {
		case <-commits.C:
			err = s.member.commit(s.life)
		case <-s.member.overdue:
			err = s.member.commit(s.life)
		case <-heartbeats.C:
			err = s.member.heartbeat(s.life)
		case <-ctx.Done():
			continue
		}
		if done, err := finished(err); done {
			return err
		}
	}
	return ctx.Err()
}

func (s *source) Receive(ctx context.Context) ([]message.Message, error) {
	u := &s.unpacker
	for {
		if len(u.spans) == 0 {
			select {
			case d := <-s.deliveries:
				u.begin(d)
			case <-s.done:
				return nil, s.err
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		messages := u.unpack()
		if s.member != nil && !s.member.handOut(u.turn, u.marks, u.ends) {
			u.begin(delivery{})
			continue
		}
		if len(messages) == 0 {
			continue
		}
		if s.member != nil && s.member.atMostOnce {
			if err := s.member.commit(s.life); err != nil {
				s.member.forget() // so that no later commit passes over messages that nobody has seen
				return nil, err
			}
		}
		return messages, nil
	}
}

func (s *source) Settle(n int) {
	if s.member != nil {
		s.member.settle(n)
	}
}

// Lag counts the offsets of our partitions that are not settled yet. A temporary subscription has none.
func (s *source) Lag() int64 {
	if s.member == nil {
		return 0
	}
	return s.feed.extents.behind(s.member.progress())
}

// Trouble implements bridge.Retrier.
func (s *source) Trouble() (since time.Time, cause error) {
	t := s.feed.troubles.oldest()
	return t.since, t.cause
}

func (s *source) Close(ctx context.Context) (err error) {
	defer s.disconnect()
	defer s.abort()
	defer context.AfterFunc(ctx, s.abort)()
	s.stop()
	<-s.done
	if s.member != nil && s.member.id != "" {
		err = s.member.commit(s.life)
		_ = s.member.leave(s.life, leavePatience)
	}
	return err
}

func (s *source) disconnect() {
	s.feed.cluster.close()
	if s.member != nil {
		s.member.cluster.close()
	}
}
