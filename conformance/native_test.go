//go:build lab

package conformance

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/porttest"
	"github.com/crossmq/crossmq/message"
)

// nativeBroker starts a bridge whose listener has a disk queue behind each of a few addresses.
func nativeBroker(t *testing.T) suiteBroker {
	const queues = 3
	b := suiteBroker{name: "Native", listener: "cmq://" + porttest.Addr(t), reading: takenFromQueue, made: make(chan string, queues)}
	config := fmt.Sprintf("name: broker\ndata_dir: %q\nendpoints: {app: {listen: %q}}\nroutes:\n", t.TempDir(), b.listener)
	for range queues {
		name := lab.Name("suite")
		config += fmt.Sprintf("  %[1]s-in: {from: 'app:%[1]s', to: 'local:%[1]s'}\n  %[1]s-out: {from: 'local:%[1]s', to: 'app:%[1]s'}\n", name)
		b.made <- name
	}
	close(b.made)
	lab.Run(t, config).WaitConnected(2 * queues)
	return b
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

	near, far, allowance := porttest.Addr(t), porttest.Addr(t), filepath.Join(dir, "allowance")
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

func TestNativeChannelCommands(t *testing.T) {
	t.Parallel()
	dir, url := filepath.Join(t.TempDir(), "data"), "cmq://"+porttest.Addr(t)
	run := func() *lab.Process {
		return runConnected(t, fmt.Sprintf(`name: channels
data_dir: %q
endpoints: {app: {listen: %q}}
routes:
  in: {from: "app:in", to: "local:q", delivery: exactly_once}
`, dir, url))
	}
	open := func(next uint64) *cmq.Producer {
		t.Helper()
		client, err := cmq.Dial(t.Context(), url, cmq.Options{Reconnect: cmq.ReconnectNothing})
		mustSucceed(t, err)
		t.Cleanup(func() { _ = client.Close(t.Context()) })
		p, err := client.NewProducer(t.Context(), cmq.ProducerOptions{Address: "in", Channel: "ledger", ExactlyOnce: true})
		if mustSucceed(t, err); p.Next() != next {
			t.Fatalf("the channel goes on at %d, want %d", p.Next(), next)
		}
		for range 3 {
			mustSucceed(t, p.Send(t.Context(), &message.Message{Body: message.Text("paid")}))
		}
		return p
	}
	expect := func(command, want string) {
		t.Helper()
		out, _ := lab.Command(t, append(strings.Fields(command), "--data-dir", dir)...).CombinedOutput()
		if !regexp.MustCompile(want).Match(out) {
			t.Errorf("%s printed %q, want %s", command, out, want)
		}
	}

	bridge := run()
	p := open(1)
	expect("channel status", `ledger +app +- +3 +3 +\S+ +127\.0\.0\.1:`)
	expect("channel reset other", `there is no channel "other"`)
	expect("channel reset ledger", "the next message is number 1\n")
	if err := p.Send(t.Context(), new(message.Message)); !errors.Is(err, cmq.ErrChannelReset) {
		t.Errorf("the sender was told %v", err)
	}
	open(1)
	bridge.Stop()

	expect("channel status ledger --json", `"answered":3,`)
	expect("channel reset ledger --next 0", "must be from 1")
	expect("channel reset ledger --next 2", "the next message is number 2\n")
	run()
	open(2)
	expect("queue list --json", `"name":"q","messages":9,`) // no number after a reset was taken for a repeat
}
