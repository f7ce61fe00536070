package kafka

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossmq/crossmq/bridge"
)

// runner is a replica in an election.
type runner struct {
	follows atomic.Pointer[string]
	elected chan bridge.Office
}

func (r *rig) stand(instance string) *runner {
	c := &runner{elected: make(chan bridge.Office, 1)}
	ctx, cancel := context.WithCancel(r.ctx)
	elector, done := r.endpoint().(bridge.Elector), make(chan bridge.Office, 1)
	go func() {
		office, _ := elector.Elect(ctx, bridge.Candidacy{
			ID: "g", Instance: instance, Follow: func(leader string) { c.follows.Store(&leader) }, Log: slog.New(slog.NewTextHandler(&r.log, nil)),
		})
		c.elected <- office
		done <- office
	}()
	r.Cleanup(func() {
		cancel()
		if office := <-done; office != nil {
			office.Resign(ctx)
		}
	})
	return c
}

func (r *rig) leads(c *runner) bridge.Office {
	r.Helper()
	office := <-c.elected
	if office == nil {
		r.Fatal("the replica was not elected")
	}
	return office
}

func (r *rig) follows(c *runner, leader string) {
	r.Helper()
	r.eventually("a standby of "+leader, func() bool { return c.follows.Load() != nil && *c.follows.Load() == leader })
}

func TestLeaderKeepsItsPlaceUntilItResigns(t *testing.T) {
	r := newRig(t)
	r.options.SessionTimeout = time.Minute // so that no timeout can be what hands over
	office := r.leads(r.stand("z"))
	a, b := r.stand("a"), r.stand("b")
	r.follows(a, "z")
	r.follows(b, "z")
	must(t, context.Cause(office.Held()))
	office.Resign(r.ctx)
	r.leads(a)
	r.follows(b, "a")
}

func TestLeaderOutlastsARebalanceThatWaitsForADeadStandby(t *testing.T) {
	r := newRig(t)
	r.options.SessionTimeout = 3 * time.Second
	office := r.leads(r.stand("z"))
	dead := &election{seat: seat{group: "g", cluster: r.endpoint().(*endpoint).newCluster("dead")}}
	dead.Candidacy = bridge.Candidacy{Instance: "dead", Follow: func(string) {}}
	_, err := dead.vote(r.ctx)
	must(t, err)
	dead.cluster.close()
	r.follows(r.stand("a"), "z")
	must(t, context.Cause(office.Held()))
}

func TestLeaderThatIsCutOffStopsBeforeAnotherStarts(t *testing.T) {
	r := newRig(t, kfake.NumBrokers(1))
	r.options.SessionTimeout = 3 * time.Second
	office := r.leads(r.stand("z"))
	// The election's own goroutine writes its id, so that is taken from a heartbeat while it is the only member.
	heard := make(chan string, 1)
	r.fake.ControlKey(int16(kmsg.Heartbeat), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.DropControl()
		heard <- request.(*kmsg.HeartbeatRequest).MemberID
		return nil, nil, false
	})
	member := <-heard
	standby := r.stand("a")
	r.follows(standby, "z")
	r.fake.ControlKey(int16(kmsg.Heartbeat), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.KeepControl()
		return nil, nil, request.(*kmsg.HeartbeatRequest).MemberID == member // which is then never answered
	})
	r.leads(standby)
	if err := context.Cause(office.Held()); err == nil || !strings.Contains(err.Error(), "session_timeout") {
		t.Errorf("another replica leads, and the first has %v", err)
	}
}

func TestTwinsAreToldSoAndOnlyOneLeads(t *testing.T) {
	r := newRig(t)
	office := r.leads(r.stand("a"))
	r.follows(r.stand("a"), "a")
	r.logged("its own instance")
	must(t, context.Cause(office.Held()))
}

func TestLagGrowsWhileNothingIsReceived(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(2, "t"))
	c := r.client()
	r.produce(c, 0, "0", "1", "2")
	s := r.open(bridge.Subscription{})
	reaches := func(lag int64) {
		t.Helper()
		r.eventually("the lag", func() bool { return s.(bridge.Lagger).Lag() == lag })
	}
	reaches(3) // so the fetcher now waits with its response
	r.produce(c, 1, numbers(0, 10, 1)...)
	reaches(13)
	r.receive(s, 13)
	s.Settle(2)
	reaches(11)
	s.Settle(11)
	reaches(0)
}
