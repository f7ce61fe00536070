package bridge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
)

// Role is how a source stands to the sources of the other replicas.
type Role uint8

// The roles.
const (
	// Alone: no other replica reads the address.
	Alone Role = iota
	// Sharing: the replicas divide the messages.
	Sharing
	// Copying: each replica gets every message.
	Copying
	// Elected: one replica reads at a time, and each takes up the session or membership of the one before it.
	Elected
)

// Elector is an Endpoint whose peer can choose one of several replicas.
type Elector interface {
	// Elect blocks until this replica is the leader. ctx bounds the wait only.
	Elect(ctx context.Context, c Candidacy) (Office, error)
}

// ErrBarred is wrapped in an error of Elect if the peer does not allow this bridge to take part.
var ErrBarred = errors.New("this bridge may not take part")

// Candidacy is one replica's part in an election.
type Candidacy struct {
	// ID is the same for all candidates, and is made like a Subscription's.
	ID, Instance string
	// Follow is told the leader's instance each time that another replica is found to lead, until Elect returns.
	Follow func(leader string)
	Log    *slog.Logger
}

// Office is a replica's time as the leader.
type Office interface {
	// Held ends, with a cause, before another replica can be elected.
	Held() context.Context
	// Resign lets another replica be elected at once, giving up when ctx ends. It must be called, even after Held has ended.
	Resign(ctx context.Context)
}

// standby keeps a source unread for as long as another replica is the one to read it.
type standby struct {
	// consumers are the source, and then the answers to its requests if every replica has the same address for those.
	consumers []*consumer
	elector   *Peer // nil if the source is pinned to the instance onlyOn
	onlyOn    string
	candidacy Candidacy
	// unasked says that no setting calls for the election, so that the route must not stop for want of the right to hold it.
	unasked bool
	ended   chan struct{}
}

// sameAs allows for nil.
func (s *standby) sameAs(other *standby) bool {
	if s == nil || other == nil {
		return s == other
	}
	return s.elector == other.elector && s.onlyOn == other.onlyOn && s.unasked == other.unasked
}

// serve is the run of each of the consumers, which start and stop together. The first does the work of all.
func (s *standby) serve(ctx context.Context, c *consumer) error {
	if c != s.consumers[0] {
		<-s.ended
		return nil
	}
	defer close(s.ended)
	s.show(Starting, nil)
	if s.elector != nil {
		return s.stand(ctx)
	}
	s.wait("it runs only on instance " + s.onlyOn)
	<-ctx.Done()
	return nil
}

func (s *standby) show(state State, cause error) {
	for _, c := range s.consumers {
		c.show(state, cause)
	}
}

func (s *standby) wait(cause string) {
	s.consumers[0].log.Info("this replica stands by", "cause", cause)
	s.show(Standby, errors.New(cause))
}

// stand takes part in one election after another, and reads the sources whenever this replica leads.
func (s *standby) stand(ctx context.Context) error {
	log := s.candidacy.Log
	for pause := newPause(s.elector.ReconnectInterval); ctx.Err() == nil; {
		office, err := s.elect(ctx)
		if s.unasked && errors.Is(err, ErrBarred) {
			log.Warn("the election is not allowed, so every replica reads the source: allow it and restart, or set only_on", "election", s.elector.Name, "error", err)
			return s.lead(ctx, context.Background())
		}
		if err != nil {
			if ctx.Err() == nil {
				log.Warn("the election cannot be held, so the source is not read", "election", s.elector.Name, "error", err)
				s.show(SourceDown, fmt.Errorf("the election on %s cannot be held: %w", s.elector.Name, err))
			}
			pause.wait(ctx)
			continue
		}
		pause.Reset()
		log.Info("this replica leads")
		s.show(Starting, nil)
		err = s.lead(ctx, office.Held())
		lost := context.Cause(office.Held())
		if lost != nil {
			log.Warn("this replica leads no more", "error", lost)
			s.show(SourceDown, fmt.Errorf("it has lost the lead: %w", lost))
		}
		// The sources are drained and closed by now, so the next leader repeats nothing.
		leaving, cancel := context.WithTimeout(context.Background(), closeTimeout)
		office.Resign(leaving)
		if cancel(); lost == nil {
			return err
		}
	}
	return nil
}

func (s *standby) elect(ctx context.Context) (Office, error) {
	candidacy, shown := s.candidacy, ""
	candidacy.Follow = func(leader string) {
		cause := "the leader is instance " + leader
		if leader == "" {
			cause = "the leader is a bridge without an instance"
		}
		if cause != shown {
			shown = cause
			s.wait(cause)
		}
	}
	return s.elector.Endpoint.(Elector).Elect(ctx, candidacy)
}

// lead reads the sources until ctx or tenure ends, or one of them does.
func (s *standby) lead(ctx, tenure context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(tenure, stop)()
	errs := make([]error, len(s.consumers))
	var reading sync.WaitGroup
	for i, c := range s.consumers {
		reading.Go(func() {
			defer stop()
			errs[i] = c.read(ctx, tenure)
		})
	}
	reading.Wait()
	return errors.Join(errs...)
}
