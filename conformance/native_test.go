//go:build lab

package conformance

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/crossmq/crossmq/conformance/lab"
)

func nativeFreeAddr(t *testing.T) string {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	mustSucceed(t, err)
	defer free.Close()
	return free.Addr().String()
}

// A program sends through a sidecar that stores, to a second bridge, to Kafka. Each of the three is killed at random
// while messages are flowing.
func TestNativeExactlyOnceWhateverIsKilled(t *testing.T) {
	t.Parallel()
	const total, kills = 100_000, 50
	l, topic, dir := lab.Get(t), lab.Name("once"), t.TempDir()
	mustSucceed(t, l.CreateTopic(t.Context(), topic, 1, nil))
	t.Cleanup(func() { _ = l.DeleteTopic(context.Background(), topic) })
	sender := filepath.Join(dir, "sender")
	lab.Output(t, exec.CommandContext(t.Context(), "go", "build", "-o", sender, "./nativesender"), "")

	near, far, allowance := nativeFreeAddr(t), nativeFreeAddr(t), filepath.Join(dir, "allowance")
	sidecar := fmt.Sprintf(`name: %s
data_dir: %q
endpoints:
  app: {listen: "cmq://%s"}
  hq: {connect: "cmq://%s", reconnect_interval: 100ms}
routes:
  out: {from: "app:payments", to: "hq:payments", store: true, delivery: exactly_once}
`, lab.Name("sidecar"), filepath.Join(dir, "data"), near, far)
	gateway := fmt.Sprintf(`name: %s
endpoints:
  branches: {listen: "cmq://%s"}
  kafka: {connect: %q, reconnect_interval: 100ms}
routes:
  in: {from: "branches:payments", to: "kafka:%s", delivery: exactly_once}
`, lab.Name("gateway"), far, l.Kafka, topic)
	starts := []func() *lab.Process{
		func() *lab.Process {
			return lab.Start(t, exec.CommandContext(t.Context(), sender, "cmq://"+near, strconv.Itoa(total), allowance))
		},
		func() *lab.Process { return lab.Run(t, sidecar) },
		func() *lab.Process { return lab.Run(t, gateway) },
	}
	allow := func(n int) {
		mustSucceed(t, os.WriteFile(allowance+".new", []byte(strconv.Itoa(n)), 0o600))
		mustSucceed(t, os.Rename(allowance+".new", allowance))
	}
	allow(0)
	parts := []*lab.Process{starts[0](), starts[1](), starts[2]()}
	end := nativeLogEnd(t, l, topic)

	seed := rand.Uint64()
	random, killed := rand.New(rand.NewPCG(seed, 0)), make([]int, len(parts))
	for kill := range kills {
		// Each kill comes soon after Kafka has begun to get a new share of the messages.
		before := end()
		allow((kill + 1) * total / (kills + 1))
		for deadline := time.Now().Add(lab.Patience); end() == before; time.Sleep(2 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("nothing flows after %d kills", kill)
			}
		}
		time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond)
		victim := random.IntN(len(parts))
		parts[victim].Kill()
		parts[victim] = starts[victim]()
		killed[victim]++
	}
	allow(total)
	parts[0].Wait()

	// A repeat could hide behind the last message, so one more follows it, from a sender that is not killed.
	allow(total + 1)
	lab.Output(t, exec.CommandContext(t.Context(), sender, "cmq://"+near, strconv.Itoa(total+1), allowance), "")
	var got []kafkaView
	kafkaPeer.call(t, "receive", map[string]any{"url": lab.Addr(l.Kafka), "address": topic, "count": total + 1}, &got)
	for i, record := range got {
		if number, _, _ := strings.Cut(record.Value, " "); number != strconv.Itoa(i+1) || record.Headers["line"] != number {
			t.Fatalf("record %d is message %s, with the headers %v", i+1, number, record.Headers)
		}
	}
	if len(got) != total+1 {
		t.Errorf("%d messages arrived", len(got))
	}
	t.Logf("seed %d; killed the sender, the sidecar and the gateway %v times; the log has %d offsets", seed, killed, end())
}

// nativeLogEnd returns a function that gives the end of the topic's one partition, uncommitted records included.
func nativeLogEnd(t *testing.T, l *lab.Lab, topic string) func() int64 {
	conn, err := kafka.DialLeader(t.Context(), "tcp", lab.Addr(l.Kafka), topic, 0)
	mustSucceed(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return func() int64 {
		end, err := conn.ReadLastOffset()
		mustSucceed(t, err)
		return end
	}
}
