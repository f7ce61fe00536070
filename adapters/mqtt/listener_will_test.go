package mqtt_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/adapters/mqtt"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/message"
)

func withWill(id, text string, delay uint32) packets.Connect {
	c := lasting(id)
	c.WillFlag, c.WillTopic, c.WillMessage = true, "in/will", []byte(text)
	c.WillProperties = &packets.Properties{WillDelayInterval: &delay}
	c.Properties.SessionExpiryInterval = new(uint32(3600))
	return c
}

// drained shows that nothing else waits for the route.
func (s *served) drained() {
	s.t.Helper()
	a := s.connect(packets.Connect{})
	a.send(publish("in/a", "last", 1, 1))
	expect(s.t, s.source, true, "last")
	get[*packets.Puback](a)
}

// fail ends the connection so that its will is due, and waits until the listener has seen to that.
func (a *app) fail() {
	a.t.Helper()
	a.send(&packets.Disconnect{ReasonCode: packets.DisconnectDisconnectWithWillMessage})
	same(a.t, a.rest(), "")
}

func TestListenerWills(t *testing.T) {
	t.Parallel()
	s := serve(t, nil)
	s.connect(withWill("polite", "never", 0)).leave(nil)
	s.connect(withWill("back", "never", 1))
	s.connect(lasting("back"))
	s.connect(withWill("afresh", "session ended", 60))
	s.connect(packets.Connect{ClientID: "afresh", CleanStart: true})
	expect(t, s.source, true, "session ended")
	s.connect(withWill("late", "delayed", 1)).Close()
	s.connect(withWill("gone", "at once", 0)).Close()
	silent := withWill("silent", "timed out", 0)
	silent.KeepAlive = 1
	a := s.connect(silent)
	expect(t, s.source, true, "at once", "delayed", "timed out")
	same(t, get[*packets.Disconnect](a).ReasonCode, byte(packets.DisconnectKeepAliveTimeout))
	silent.WillTopic = "nowhere"
	a = s.connect(lasting("silent"))
	same(t, s.connect(silent).connack.ReasonCode, byte(packets.ConnackTopicNameInvalid))
	a.quiet() // a refused CONNECT takes nothing over
}

func TestWillsOutliveTheListener(t *testing.T) {
	for _, end := range []string{"stop", "kill", "reload without a disk"} {
		t.Run(end, func(t *testing.T) {
			t.Parallel()
			dir, estate := t.TempDir(), new(hub.Estate)
			keep := onDisk(t, dir)
			if end == "reload without a disk" {
				keep = func(s *hub.Setup, _ *mqtt.ListenerOptions) { s.Estate = estate }
			}
			s := serve(t, keep)
			restart := func() {
				if end == "kill" {
					s.connect(withWill("polite", "never", 3600)) // its CONNACK follows every earlier write
					dir = killed(t, dir)
					keep = onDisk(t, dir)
				}
				s.stop()
				s = serve(t, keep)
			}
			s.connect(withWill("polite", "never", 0)).leave(nil)
			s.connect(withWill("back", "never", 3600))
			s.connect(withWill("afresh", "session ended", 3600)).fail()
			c := withWill("present", "gone", 0)
			c.WillRetain = true
			s.connect(c)

			restart()
			same(t, expect(t, s.source, false, "gone")[0].Properties.Get(message.Retain).Bool(), true)
			restart() // its target was down
			expect(t, s.source, true, "gone")
			s.connect(lasting("back")).leave(nil)
			s.connect(packets.Connect{ClientID: "back", CleanStart: true})
			s.connect(packets.Connect{ClientID: "afresh", CleanStart: true})
			expect(t, s.source, true, "session ended")
			s.drained()

			s.stop()
			s = serve(t, keep)
			s.drained()
			s.connect(withWill("late", "delayed", 1))
			restart()
			expect(t, s.source, true, "delayed")
		})
	}
}

func TestWillDelayRunsOnWhileTheListenerIsDown(t *testing.T) {
	t.Parallel()
	keep := onDisk(t, t.TempDir())
	s := serve(t, keep)
	s.connect(withWill("c", "gone", 1)).fail()
	s.stop()
	time.Sleep(time.Second)
	s = serve(t, keep)
	s.connect(lasting("c")).send(publish("in/will", "too late", 0, 0))
	expect(t, s.source, true, "gone", "too late")
}

func TestOldWillNeverFollowsNewerMessages(t *testing.T) {
	dir := t.TempDir()
	s := serve(t, onDisk(t, dir))
	s.connect(withWill("c", "gone", 0))
	dir = killed(t, dir)
	s = serve(t, onDisk(t, dir))
	s.connect(lasting("c")).send(publish("in/will", "back", 1, 1))
	expect(t, s.source, false, "gone", "back")
	serve(t, onDisk(t, killed(t, dir))).drained()
}

func TestStoredWillIsHeldToThePresentRules(t *testing.T) {
	keep := onDisk(t, t.TempDir())
	under := func(users map[string]access.User) *served {
		return serve(t, func(s *hub.Setup, o *mqtt.ListenerOptions) {
			keep(s, o)
			s.Exit = func(_ context.Context, c access.Credentials, _ string) (string, error) { return c.User, nil }
			s.Users, s.Others, s.AllowAnonymous = users, access.Rules{Publish: []string{"#"}}, len(users) > 2
		})
	}
	s := under(map[string]access.User{"kept": {}, "limited": {}, "removed": {}})
	for _, user := range []string{"kept", "limited", "removed", ""} {
		c := withWill("of "+user, "gone", 0)
		c.UsernameFlag, c.Username = user != "", user
		same(t, s.connect(c).connack.ReasonCode, byte(0))
	}
	s.stop()
	s = under(map[string]access.User{"kept": {}, "limited": {Rules: access.Rules{Publish: []string{"in/a"}}}})
	s.connect(packets.Connect{UsernameFlag: true, Username: "limited"}).send(publish("in/a", "last", 0, 0))
	same(t, expect(t, s.source, true, "gone", "last")[0].Properties.Get(message.UserID).Str(), "kept")
	s.stop()
	same(t, s.log.has("a will is refused"), true)
}

func TestWillWaitsForABlockedRoute(t *testing.T) {
	s := serve(t, func(s *hub.Setup, _ *mqtt.ListenerOptions) { s.MaxConnections = 1 })
	filling := strings.Repeat("x", hub.MaxPendingBytes)
	for range 2 {
		a := s.connect(packets.Connect{})
		a.send(publish("in/a", filling, 0, 0))
		a.leave(nil)
	}
	s.connect(withWill("a", "gone", 0)).fail()
	s.connect(withWill("b", "one too many", 0)).fail()
	same(t, s.log.has(`route is blocked" client_id=b`), true)
	expect(t, s.source, true, filling, filling, "gone")
	s.drained()
}

func TestWillPassesToTheRouteThatReplacesItsOwn(t *testing.T) {
	s := serve(t, nil)
	s.connect(withWill("c", "gone", 0)).fail()
	expect(t, s.source, false, "gone")
	old, next := s.source, subscription("in/+")
	must(t, s.Replan(bridge.Plan{Reads: []bridge.Subscription{next}}))
	must(t, old.Close(patient(t)))
	expect(t, openSource(t, s, next), true, "gone")
}
