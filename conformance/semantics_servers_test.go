//go:build lab

package conformance

import (
	"context"
	"fmt"
	"net"
	"sync"
	"testing"

	"github.com/crossmq/crossmq/conformance/lab"
)

// twoServers is Artemis behind a proxy, and RabbitMQ, each with a queue of one name.
type twoServers struct {
	first, second suiteBroker
	proxy         *faultProxy
	queue, urls   string
}

func newTwoServers(t *testing.T, secondTier int) twoServers {
	s := twoServers{first: brokerNamed(t, "Artemis"), second: brokerNamed(t, "RabbitMQ")}
	var behind suiteBroker
	behind, s.proxy = s.first.through(t)
	s.queue, s.urls = s.second.address(t), fmt.Sprintf(`[%q, "%s&tier=%d"]`, behind.url(), s.second.url(), secondTier)
	return s
}

func (s twoServers) config(settings, from, to string) string {
	return fmt.Sprintf(`name: %s
endpoints:
  list: {connect: %s, return_interval: 200ms, %s}
  other: {connect: %q}
routes:
  route: {from: %q, to: %q}
`, lab.Name("bridge"), s.urls, settings, s.second.url(), from, to)
}

// takeFirstAway refuses connections to the first server, until the function that it returns is called.
func (s twoServers) takeFirstAway(t *testing.T) (bringBack func()) {
	s.proxy.listener.Close()
	s.proxy.cut()
	return func() {
		listener, err := net.Listen("tcp", s.proxy.addr())
		mustSucceed(t, err)
		var running sync.WaitGroup
		running.Go(func() {
			for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
				server, err := net.Dial("tcp", lab.Addr(s.first.listener))
				if err != nil {
					client.Close()
					continue
				}
				stop := func() { client.Close(); server.Close() }
				context.AfterFunc(t.Context(), stop)
				running.Go(func() { s.proxy.forward(server, client, nil, nil) })
				running.Go(func() { s.proxy.forward(client, server, nil, nil) })
			}
		})
		t.Cleanup(func() { listener.Close(); running.Wait() })
	}
}

func TestASourceReturnsToABetterTier(t *testing.T) {
	t.Parallel()
	s := newTwoServers(t, 2)
	to := s.second.address(t)
	bringBack := s.takeFirstAway(t)
	s.first.put(t, s.queue, numbered(4, 6)...)
	s.second.put(t, s.queue, numbered(1, 3)...)
	runConnected(t, s.config("read: one", "list:"+s.queue, "other:"+to))
	g := s.second.get(t, to)
	g.expectExactly(1, 3)
	bringBack()
	g.expectExactly(4, 6)
}

func TestATargetReturnsToABetterTierAndStoredUnitsStay(t *testing.T) {
	t.Parallel()
	s := newTwoServers(t, 2)
	from := s.second.address(t)
	put := func(key string, n int) {
		s.second.put(t, from, fmt.Sprintf(`{"key":%q,%s`, key, numbered(n, n)[0][1:]))
	}
	config := s.config("units: stored", "other:"+from, "list:"+s.queue) + fmt.Sprintf("data_dir: %q\n", t.TempDir())
	onFirst, onSecond := s.first.get(t, s.queue), s.second.get(t, s.queue)
	bridge := runConnected(t, config)
	put("a", 1)
	onFirst.expectExactly(1, 1)
	bridge.Stop()

	bringBack := s.takeFirstAway(t)
	bridge = runConnected(t, config)
	put("b", 2)
	put("a", 3) // waits for its server
	onSecond.expectExactly(2, 2)
	bridge.WaitLog("which is down", 1)
	bringBack()
	onFirst.expectExactly(3, 3)
	put("b", 4)
	put("c", 5)
	onSecond.expectExactly(4, 4)
	onFirst.expectExactly(5, 5)
}

const serverLoad = loadSize / 2

func TestAServerKilledUnderLoadCostsNoMessage(t *testing.T) {
	t.Parallel()
	for send, tier := range map[string]int{"bind": 2, "spread": 1} {
		t.Run(send, func(t *testing.T) {
			t.Parallel()
			s := newTwoServers(t, tier)
			from := s.second.address(t)
			s.second.put(t, from, numbered(1, serverLoad)...)
			stalled := s.proxy.stallAfter(300_000)
			bridge := runConnected(t, s.config("send: "+send, "other:"+from, "list:"+s.queue))
			stalled()
			s.proxy.listener.Close()
			s.proxy.cut()

			// The last message goes to the survivor, after all that are sent again.
			bridge.WaitLog("servers are down", 1)
			s.second.put(t, from, numbered(serverLoad+1, serverLoad+1)...)
			seen := map[int]bool{}
			for _, server := range []suiteBroker{s.second, s.first} {
				before, g := len(seen), server.get(t, s.queue)
				for n := 0; n <= serverLoad; {
					n = g.nextNumber()
					seen[n] = true
				}
				if t.Logf("%s adds %d messages", server.name, len(seen)-before); server.name == s.second.name {
					s.first.put(t, s.queue, numbered(serverLoad+1, serverLoad+1)...)
				}
			}
			if len(seen) != serverLoad+1 {
				t.Errorf("%d of %d messages arrived", len(seen), serverLoad+1)
			}
		})
	}
}

func TestGatherKeepsEachServersOrderThroughACut(t *testing.T) {
	t.Parallel()
	const each = serverLoad / 2
	s := newTwoServers(t, 1)
	to := s.second.address(t)
	s.first.put(t, s.queue, numbered(1, each)...)
	s.second.put(t, s.queue, numbered(each+1, 2*each)...)
	stalled := s.proxy.stallAfter(300_000)
	bridge := runConnected(t, s.config("read: gather", "list:"+s.queue, "other:"+to))
	stalled()
	s.proxy.cut()
	bridge.WaitLog("its messages wait there", 1)
	g := s.second.get(t, to)
	for highest := [2]int{0, each}; highest != [2]int{each, 2 * each}; {
		n := g.nextNumber()
		server := (n - 1) / each
		if n > highest[server]+1 {
			t.Fatalf("message %d came before %d, which is lost or late", n, highest[server]+1)
		}
		highest[server] = max(highest[server], n)
	}
}
