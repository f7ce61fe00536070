//go:build lab

package conformance

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/porttest"
)

// limitsListener stores what it gets at the address "in".
func limitsListener(t *testing.T, scheme, settings string, capMiB int) (_ limitsBridge, address string) {
	address = porttest.Addr(t)
	config := fmt.Sprintf("endpoints: {e: {listen: '%s://%s', %s}}\nroutes: {r: {from: 'e:in', to: 'local:kept'}}", scheme, address, settings)
	return limitsRun(t, t.TempDir(), capMiB, config), address
}

// limitsCase is a limit of a listener. Its refusal shows in the client's error or in the log.
type limitsCase struct {
	name, scheme, settings string
	under, over            int
	refusal                string
	try                    func(c limitsClient, n int) error
	stores, storesEach     bool // a try stores one message, or n
	capMiB                 int
}

func TestLimitsOfListeners(t *testing.T) {
	const small, over = "max_message_size: 1MiB", 200 << 20
	limitsTry(t, lab.Patience, []limitsCase{
		{name: "a body", scheme: "cmq", settings: small, under: 1 << 20, over: over, refusal: "1048576", try: limitsClient.nativeBody, stores: true},
		{name: "a body", scheme: "amqp", settings: small, under: 1 << 20, over: over, refusal: "size", try: limitsClient.amqpBody, stores: true},
		{name: "a body", scheme: "mqtt", settings: small, under: 1 << 20, over: over, refusal: "limit", try: limitsClient.mqttBody, stores: true},
		{name: "a body", scheme: "kafka", settings: small, under: 1 << 20, over: over, refusal: "MESSAGE_TOO_LARGE", try: limitsClient.kafkaBody, stores: true},
		{name: "the default body", scheme: "cmq", under: 100 << 20, over: over, refusal: "104857600", try: limitsClient.nativeBody, stores: true, capMiB: 1024},
		{name: "the default body", scheme: "mqtt", under: 100 << 20, over: 250 << 20, refusal: "limit", try: limitsClient.mqttBody, stores: true, capMiB: 1024},
		{name: "a channel's name", scheme: "cmq", under: 256, over: 4000, refusal: "256", try: limitsClient.channelName},
		{name: "a user's channels", scheme: "cmq", under: 10_000, over: 1_000_000, refusal: "10000", try: limitsClient.channels},
		{name: "a user name", scheme: "mqtt", settings: limitsUser(t, strings.Repeat("u", 256), "secret"), under: 256, over: 30_000, refusal: "bad user name", try: limitsClient.userName},
		{name: "max_subscriptions", scheme: "amqp", under: 1000, over: 10_000, refusal: "max_subscriptions", try: limitsClient.amqpConsumers},
		{name: "sessions", scheme: "amqp", under: 4096, over: 60_000, refusal: "4095", try: limitsClient.amqpSessions},
		{name: "links", scheme: "amqp", under: 16_384, over: 200_000, refusal: "16384", try: limitsClient.amqpProducers},
		{name: "max_durable_subscriptions", scheme: "cmq", settings: "max_durable_subscriptions: 50", under: 50, over: 5000, refusal: "max_durable_subscriptions", try: limitsClient.durables},
		{name: "max_subscriptions", scheme: "mqtt", under: 1000, over: 20_000, refusal: "refused", try: limitsMQTTFilters(8)},
		{name: "bytes of a session's filters", scheme: "mqtt", under: 120, over: 900, refusal: "refused", try: limitsMQTTFilters(1000)},
		{name: "a CONNECT", scheme: "mqtt", under: 32_000, over: 65_000, refusal: "32768", try: limitsClient.mqttWill},
		{name: "a WebSocket's request", scheme: "ws", under: 15_000, over: 1 << 20, refusal: "bad handshake", try: limitsClient.webSocket},
		{name: "topics of a Metadata request", scheme: "kafka", under: 2048, over: 5000, refusal: "2048", try: limitsClient.kafkaTopics},
		{name: "the default body", scheme: "amqp", under: 100 << 20, over: over, refusal: "size", try: limitsClient.amqpBody, stores: true, capMiB: 1024},
		{name: "the default body", scheme: "kafka", under: 100 << 20, over: 400 << 20, refusal: "MESSAGE_TOO_LARGE", try: limitsClient.kafkaBody, stores: true, capMiB: 1024},
		{name: "a password", scheme: "mqtt", settings: limitsUser(t, "u", strings.Repeat("p", 16<<10)), under: 16 << 10, over: 30_000, refusal: "bad user name", try: limitsClient.password},
		{name: "a frame", scheme: "amqp", under: 32 << 10, over: 20 << 20, refusal: "framing-error", try: limitsClient.amqpFrame, stores: true},
		{name: "properties", scheme: "amqp", under: 65_535, over: 1_000_000, refusal: "65535", try: limitsClient.amqpProperties, stores: true},
		{name: "values", scheme: "amqp", under: 1 << 22, over: 40 << 20, refusal: "4194304", try: limitsClient.amqpValues, stores: true, capMiB: 1024},
		{name: "depth", scheme: "amqp", under: 64, over: 100_000, refusal: "64 deep", try: limitsClient.amqpDepth, stores: true},
		{name: "messages that have come in part", scheme: "amqp", settings: small, under: 4, over: 1000, refusal: "4 times max_message_size", try: limitsClient.amqpParts},
		{name: "transactions", scheme: "amqp", under: 8192, over: 1_000_000, refusal: "8192", try: limitsClient.amqpDeclares},
		{name: "max_transaction_messages", scheme: "amqp", under: 100_000, over: 5_000_000, refusal: "max_transaction_messages", try: limitsAMQPCommit(1), capMiB: limitsMemoryMiB},
		{name: "max_transaction_bytes", scheme: "amqp", under: 4400, over: 100_000, refusal: "max_transaction_bytes", try: limitsAMQPCommit(30_000), capMiB: limitsMemoryMiB},
		{name: "max_queued", scheme: "amqp", under: 10_000, over: 1_000_000, refusal: "resource-limit-exceeded", try: limitsAMQPReplies(1)},
		{name: "max_queued_bytes", scheme: "amqp", under: 255, over: 100_000, refusal: "resource-limit-exceeded", try: limitsAMQPReplies(64 << 10)},
		{name: "a packet", scheme: "mqtt", settings: small, under: 2<<20 + 65_000, over: over, refusal: "2162687", try: limitsClient.mqttPacket},
		{name: "a request before the login", scheme: "kafka", under: 20_000, over: 20 << 20, refusal: "20480", try: limitsKafkaRequest(false)},
		{name: "a later request", scheme: "kafka", under: 131_000, over: 20 << 20, refusal: "131072", try: limitsKafkaRequest(true)},
		{name: "a Produce request", scheme: "kafka", under: 1660, over: 2500, refusal: "109051904", try: limitsKafkaRequestOfBatches(), storesEach: true, capMiB: 1024},
		{name: "partitions of a Produce request", scheme: "kafka", under: 8192, over: 500_000, refusal: "8192", try: limitsClient.kafkaPartitions},
		{name: "properties", scheme: "kafka", under: 65_535, over: 1_000_000, refusal: "INVALID_RECORD", try: limitsClient.kafkaHeaders, stores: true},
		{name: "a batch, unpacked", scheme: "kafka", settings: small, under: 68, over: 400, refusal: "MESSAGE_TOO_LARGE", try: limitsClient.kafkaBatch, capMiB: limitsMemoryMiB},
	})
}

func limitsTry(t *testing.T, patience time.Duration, cases []limitsCase) {
	for _, c := range cases {
		t.Run(c.scheme+"/"+c.name, func(t *testing.T) {
			bridge, address := limitsListener(t, c.scheme, c.settings, cmp.Or(c.capMiB, limitsMemoryMiB/2))
			try := func(n int, patience time.Duration) error {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				if err := c.try(limitsClient{ctx, address}, n); ctx.Err() == nil {
					return err
				}
				t.Fatalf("%d: no answer in %v", n, patience)
				return nil
			}
			mustSucceed(t, try(c.under, patience))
			refusal := try(c.over, limitsRefusal)
			if refusal == nil {
				t.Fatalf("%d went through", c.over)
			}
			mustSucceed(t, try(c.under, patience))
			if bridge.Stop(); !strings.Contains(refusal.Error()+bridge.Log(), c.refusal) {
				t.Errorf("the refusal does not say %q: %v", c.refusal, refusal)
			}
			list := lab.Output(t, limitsCommand(t, bridge.dir, max(1024, c.capMiB), "queue", "list", "--json", "--verify"), "")
			if c.stores && !strings.Contains(list, `"name":"kept","messages":2,`) ||
				c.storesEach && !strings.Contains(list, fmt.Sprintf(`"name":"kept","messages":%d,`, 2*c.under)) {
				t.Errorf("the queues are %s", list)
			}
		})
	}
}

func TestLimitsOfConnectionsThatHaveNotLoggedIn(t *testing.T) {
	t.Parallel()
	const limit, over = 1024, 4000 // the kernel holds 4,096 more
	for scheme, send := range map[string]func(limitsClient, int) error{
		"cmq": limitsClient.nativeBody, "amqp": limitsClient.amqpBody, "mqtt": limitsClient.mqttBody, "kafka": limitsClient.kafkaBody,
	} {
		t.Run(scheme, func(t *testing.T) {
			bridge, address := limitsListener(t, scheme, "handshake_timeout: 10m", limitsMemoryMiB/2)
			sockets := func() (n int) {
				paths, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", bridge.cmd.Process.Pid))
				mustSucceed(t, err)
				for _, path := range paths {
					if target, _ := os.Readlink(path); strings.HasPrefix(target, "socket:") {
						n++
					}
				}
				return n
			}
			var silent []net.Conn
			hangUp := func() {
				for _, conn := range silent {
					conn.Close()
				}
			}
			defer hangUp()
			connect := func(total int) {
				for len(silent) < total {
					conn, err := net.DialTimeout("tcp", address, lab.Patience)
					mustSucceed(t, err)
					silent = append(silent, conn)
				}
			}
			ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
			defer cancel()
			client := limitsClient{ctx, address}

			connect(limit - 1)
			mustSucceed(t, send(client, 1))
			connect(over)
			sent := make(chan error, 1)
			go func() { sent <- send(client, 1) }()
			eventually(t, "every place to be taken", func() bool { return sockets() > limit })
			select {
			case err := <-sent:
				t.Fatalf("a new client did not wait: %v", err)
			case <-time.After(200 * time.Millisecond):
			}
			const listening = 2 // the listener, and the socket for commands
			eventually(t, "no more than the limit to be open", func() bool { return sockets() == limit+listening })
			hangUp()
			mustSucceed(t, <-sent)
			bridge.Stop()
		})
	}
}

func TestLimitsOfTheTimeToLogIn(t *testing.T) {
	t.Parallel()
	const limit = 10 * time.Second
	var silent errgroup.Group
	for _, scheme := range []string{"cmq", "amqp", "mqtt", "kafka"} {
		_, address := limitsListener(t, scheme, "", limitsMemoryMiB/2)
		silent.Go(func() error {
			ctx, cancel := context.WithTimeout(t.Context(), limit+limitsRefusal)
			defer cancel()
			began := time.Now()
			_ = limitsClient{ctx, address}.socket(func(conn net.Conn) error {
				_, err := io.Copy(io.Discard, conn)
				return err
			})
			if took := time.Since(began); took < limit || ctx.Err() != nil {
				return fmt.Errorf("%s: a silent connection lasted %v", scheme, took)
			}
			return nil
		})
	}
	mustSucceed(t, silent.Wait())
}

// limitsStalled has a route whose target is down.
func limitsStalled(t *testing.T, scheme string) (limitsBridge, limitsClient) {
	address := porttest.Addr(t)
	config := fmt.Sprintf("endpoints: {e: {listen: '%s://%s'}, down: {connect: 'amqp://%s'}}\nroutes: {r: {from: 'e:in', to: 'down:q'}}", scheme, address, porttest.Addr(t))
	return limitsRun(t, t.TempDir(), limitsMemoryMiB/2, config), limitsClient{t.Context(), address}
}

// A publisher that would never stop is held back. Sockets may take 16 MiB more.
func TestLimitsOfUnansweredMessages(t *testing.T) {
	for _, c := range []struct {
		name, scheme      string
		size, least, most int
		flood             func(c limitsClient, size int, sent *atomic.Int64) error
	}{
		{"a link's credit", "amqp", 1, 8192, 8192, limitsClient.amqpFlood},
		{"a session's window", "amqp", 30_000, 500, 560, limitsClient.amqpFlood},
		{"a publisher's bytes", "mqtt", 64 << 10, 500, 800, limitsClient.mqttFlood},
	} {
		t.Run(c.name, func(t *testing.T) {
			bridge, client := limitsStalled(t, c.scheme)
			var sent atomic.Int64
			ended := make(chan error, 1)
			go func() { ended <- c.flood(client, c.size, &sent) }()
			eventually(t, "the limit to be reached", func() bool { return int(sent.Load()) >= c.least || len(ended) > 0 })
			select {
			case err := <-ended:
				t.Fatalf("after %d messages: %v", sent.Load(), err)
			case <-time.After(time.Second):
			}
			if n := int(sent.Load()); n > c.most {
				t.Errorf("%d messages were taken", n)
			}
			bridge.Kill()
		})
	}
	t.Run("max_in_flight", func(t *testing.T) {
		bridge, client := limitsStalled(t, "mqtt")
		mustSucceed(t, client.mqtt5Publishes(1024))
		if err := client.mqtt5Publishes(60_000); !strings.Contains(fmt.Sprint(err), "DISCONNECT 0x93") {
			t.Errorf("got %v", err)
		}
		bridge.Kill()
	})
}
