//go:build lab

package conformance

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/porttest"
	"github.com/crossmq/crossmq/message"
)

const (
	limitsMemoryMiB = 512
	limitsPatience  = 10 * time.Minute
	limitsRefusal   = 10 * time.Second // the longest that a refusal may take, so tests that time one are not parallel
)

// limitsCommand returns crossmq in a folder, unable to get more than so much memory.
func limitsCommand(t *testing.T, dir string, capMiB int, args ...string) *exec.Cmd {
	binary, err := lab.Binary()
	mustSucceed(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), limitsPatience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "sh", append([]string{"-c", `ulimit -d "$0" && exec "$@"`, strconv.Itoa(capMiB << 10), binary}, args...)...)
	cmd.Dir = dir
	return cmd
}

func limitsList(n int, format, separator string) string {
	var list []byte
	for i := range n {
		list = append(fmt.Appendf(list, format, i), separator...)
	}
	return strings.TrimSuffix(string(list), separator)
}

// limitsInput is a command, its standard input and its files.
type limitsInput struct{ args, stdin, config, copybook string }

func limitsRoute(endpoint, route string) limitsInput {
	return limitsInput{args: "check", config: fmt.Sprintf("name: n\ndata_dir: data\nendpoints: {e: {%s}}\nroutes: {r: {%s}}\n", endpoint, route)}
}

func limitsTarget(endpoint, address string) limitsInput {
	return limitsRoute(endpoint, fmt.Sprintf("from: 'local:q', to: 'e:%s'", address))
}

func limitsSelector(selector string) limitsInput {
	return limitsRoute("connect: 'amqp://127.0.0.1'", fmt.Sprintf("from: 'local:q', to: 'e:q', unmatched: drop, selector: %q", selector))
}

func limitsCopybook(items string) limitsInput {
	in := limitsRoute("connect: 'amqp://127.0.0.1'", "from: 'local:q', to: 'e:q', convert: {copybook: r.cpy, to: json}")
	in.copybook = "       01 R.\n" + items
	return in
}

func limitsSample(line string) limitsInput {
	return limitsInput{args: "put file://out lines", stdin: line}
}

func TestLimitsOfFilesAndCommands(t *testing.T) {
	const amqpPeer, mqttPeer = "connect: 'amqp://127.0.0.1'", "connect: 'mqtt://127.0.0.1'"
	repeat, plain := strings.Repeat, limitsTarget(amqpPeer, "q")
	withConfig := func(config string) limitsInput { return limitsInput{args: "check", config: config} }
	for _, c := range []struct {
		name        string
		under, over int
		refusal     string
		input       func(n int) limitsInput
	}{
		{"bytes of a configuration", 16<<20 - 256, 100 << 20, "16777216", func(n int) limitsInput { return withConfig(plain.config + repeat(repeat("#", 127)+"\n", n/128)) }},
		{"a name", 64, 100_000, "64", func(n int) limitsInput {
			return withConfig(strings.Replace(plain.config, "name: n", "name: "+repeat("n", n), 1))
		}},
		{"servers in a list", 64, 50_000, "64", func(n int) limitsInput {
			return limitsTarget("connect: ["+limitsList(n, "'amqp://s%d.example.com'", ",")+"]", "q")
		}},
		{"a server's weight", 99, 1 << 40, "99", func(n int) limitsInput {
			return limitsTarget(fmt.Sprintf("connect: ['amqp://127.0.0.1?weight=%d', 'amqp://127.0.0.2']", n), "q")
		}},
		{"key_window", 10_000_000, 1 << 40, "10000000", func(n int) limitsInput { return withConfig(fmt.Sprint(plain.config, "key_window: ", n)) }},
		{"a disk queue's name", 255, 1 << 20, "255", func(n int) limitsInput { return limitsRoute(amqpPeer, "from: 'e:q', to: 'local:"+repeat("q", n)+"'") }},
		{"bytes of a selector", 65_536, 8 << 20, "65536", func(n int) limitsInput { return limitsSelector("a = '" + repeat("x", n-6) + "'") }},
		{"depth of a selector", 99, 30_000, "100", func(n int) limitsInput { return limitsSelector(repeat("(", n) + "a" + repeat(")", n)) }},
		{"an AMQP name", 1024, 1 << 20, "1024", func(n int) limitsInput { return limitsTarget(amqpPeer, repeat("q", n)) }},
		{"bytes of an MQTT topic", 65_535, 1 << 20, "65535", func(n int) limitsInput { return limitsTarget(mqttPeer, repeat("t", n)) }},
		{"levels of an MQTT topic", 200, 30_000, "200", func(n int) limitsInput { return limitsTarget(mqttPeer, repeat("t/", n-1)+"t") }},
		{"an MQTT listener's max_in_flight", 16_384, 1 << 30, "16384", func(n int) limitsInput {
			return limitsTarget(fmt.Sprint("listen: 'mqtt://127.0.0.1', max_in_flight: ", n), "t")
		}},
		{"a Kafka listener's partitions", 256, 1 << 30, "256", func(n int) limitsInput {
			return limitsRoute(fmt.Sprint("listen: 'kafka://127.0.0.1', partitions: ", n), "from: 'e:t', to: 'local:q'")
		}},
		{"bytes of a copybook", 4<<20 - 100, 100 << 20, "4194304", func(n int) limitsInput { return limitsCopybook("       05 A PIC X.\n" + repeat("      *\n", n/8)) }},
		{"bytes of a record", 128 << 20, 999_999_999, "134217728", func(n int) limitsInput { return limitsCopybook(fmt.Sprintf("       05 A PIC X(%d).\n", n)) }},
		{"digits of a number", 38, 1_000_000, "38", func(n int) limitsInput { return limitsCopybook(fmt.Sprintf("       05 A PIC 9(%d).\n", n)) }},
		{"properties of a JSON line", 65_535, 3_000_000, "65535", func(n int) limitsInput {
			return limitsSample(`{"properties": {` + limitsList(n, `"p%d":1`, ",") + "}}")
		}},
		{"depth of a JSON line", 63, 3_000_000, "64", func(n int) limitsInput {
			return limitsSample(`{"stream": [` + repeat(`{"list":[`, n) + repeat("]}", n) + "]}")
		}},
		{"properties of a sample", 1000, 60_000, "1000", func(n int) limitsInput {
			return limitsInput{args: "check --explain r", config: plain.config, stdin: `{"properties": {` + limitsList(n, `"p%d":1`, ",") + "}}"}
		}},
		{"a password to hash", 4096, 100 << 20, "4096", func(n int) limitsInput { return limitsInput{args: "passwd", stdin: repeat("p", n)} }},
	} {
		t.Run(c.name, func(t *testing.T) {
			if said, _, err := c.input(c.under).run(t); err != nil {
				t.Errorf("%d: %v: %.500s", c.under, err, said)
			}
			said, took, err := c.input(c.over).run(t)
			exit, _ := errors.AsType[*exec.ExitError](err)
			if exit == nil || exit.ExitCode() != 1 || !strings.Contains(strings.ReplaceAll(said, ",", ""), c.refusal) || took > limitsRefusal {
				t.Errorf("%d: %v after %v: %s", c.over, err, took, said[max(0, len(said)-300):])
			}
		})
	}
}

func (in limitsInput) run(t *testing.T) (said string, took time.Duration, err error) {
	dir := t.TempDir()
	mustSucceed(t, os.WriteFile(filepath.Join(dir, "crossmq.yaml"), []byte(in.config), 0o600))
	mustSucceed(t, os.WriteFile(filepath.Join(dir, "r.cpy"), []byte(in.copybook), 0o600))
	var stderr bytes.Buffer
	cmd := limitsCommand(t, dir, limitsMemoryMiB, strings.Fields(in.args)...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(in.stdin), &stderr
	began := time.Now()
	err = cmd.Run()
	return stderr.String(), time.Since(began), err
}

// limitsClient tries something at a listener.
type limitsClient struct {
	ctx     context.Context
	address string
}

// limitsBridge is `crossmq run` in a folder of its own, under a cap on its memory.
type limitsBridge struct {
	*lab.Process
	cmd *exec.Cmd
	dir string
}

func limitsRun(t *testing.T, dir string, capMiB int, config string) limitsBridge {
	mustSucceed(t, os.WriteFile(filepath.Join(dir, "crossmq.yaml"), []byte("name: n\ndata_dir: data\n"+config), 0o600))
	cmd := limitsCommand(t, dir, capMiB, "run")
	bridge := lab.Start(t, cmd)
	bridge.WaitConnected(1)
	return limitsBridge{bridge, cmd, dir}
}

// limitsListener stores what it gets at the address "in".
func limitsListener(t *testing.T, scheme, settings string, capMiB int) (_ limitsBridge, address string) {
	address = porttest.Addr(t)
	config := fmt.Sprintf("endpoints: {e: {listen: '%s://%s', %s}}\nroutes: {r: {from: 'e:in', to: 'local:kept'}}", scheme, address, settings)
	return limitsRun(t, t.TempDir(), capMiB, config), address
}

// A refusal shows in the client's error or in the log.
func TestLimitsOfListeners(t *testing.T) {
	const small, over = "max_message_size: 1MiB", 200 << 20
	for _, c := range []struct {
		name, scheme, settings string
		under, over            int
		refusal                string
		try                    func(c limitsClient, n int) error
		stores                 bool
		capMiB                 int
	}{
		{name: "a body", scheme: "cmq", settings: small, under: 1 << 20, over: over, refusal: "1048576", try: limitsClient.nativeBody, stores: true},
		{name: "a body", scheme: "amqp", settings: small, under: 1 << 20, over: over, refusal: "size", try: limitsClient.amqpBody, stores: true},
		{name: "a body", scheme: "mqtt", settings: small, under: 1 << 20, over: over, refusal: "limit", try: limitsClient.mqttBody, stores: true},
		{name: "a body", scheme: "kafka", settings: small, under: 1 << 20, over: over, refusal: "MESSAGE_TOO_LARGE", try: limitsClient.kafkaBody, stores: true},
		{name: "the default body", scheme: "cmq", under: 100 << 20, over: over, refusal: "104857600", try: limitsClient.nativeBody, stores: true, capMiB: 1024},
		{name: "the default body", scheme: "mqtt", under: 100 << 20, over: 250 << 20, refusal: "limit", try: limitsClient.mqttBody, stores: true, capMiB: 1024},
		{name: "a channel's name", scheme: "cmq", under: 256, over: 4000, refusal: "256", try: limitsClient.channelName},
		{name: "a user's channels", scheme: "cmq", under: 10_000, over: 1_000_000, refusal: "10000", try: limitsClient.channels},
		{name: "a user name", scheme: "mqtt", settings: limitsUser(t, 256), under: 256, over: 30_000, refusal: "bad user name", try: limitsClient.userName},
		{name: "max_subscriptions", scheme: "amqp", under: 1000, over: 10_000, refusal: "max_subscriptions", try: limitsClient.amqpConsumers},
		{name: "sessions", scheme: "amqp", under: 4096, over: 60_000, refusal: "4095", try: limitsClient.amqpSessions},
		{name: "links", scheme: "amqp", under: 16_384, over: 200_000, refusal: "16384", try: limitsClient.amqpProducers},
		{name: "max_durable_subscriptions", scheme: "cmq", settings: "max_durable_subscriptions: 50", under: 50, over: 5000, refusal: "max_durable_subscriptions", try: limitsClient.durables},
		{name: "max_subscriptions", scheme: "mqtt", under: 1000, over: 20_000, refusal: "refused", try: limitsMQTTFilters(8)},
		{name: "bytes of a session's filters", scheme: "mqtt", under: 120, over: 900, refusal: "refused", try: limitsMQTTFilters(1000)},
		{name: "a CONNECT", scheme: "mqtt", under: 32_000, over: 65_000, refusal: "32768", try: limitsClient.mqttWill},
		{name: "a WebSocket's request", scheme: "ws", under: 15_000, over: 1 << 20, refusal: "bad handshake", try: limitsClient.webSocket},
		{name: "topics of a Metadata request", scheme: "kafka", under: 2048, over: 5000, refusal: "2048", try: limitsClient.kafkaTopics},
	} {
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
			mustSucceed(t, try(c.under, lab.Patience))
			refusal := try(c.over, limitsRefusal)
			if refusal == nil {
				t.Fatalf("%d went through", c.over)
			}
			mustSucceed(t, try(c.under, lab.Patience))
			if bridge.Stop(); !strings.Contains(refusal.Error()+bridge.Log(), c.refusal) {
				t.Errorf("the refusal does not say %q: %v", c.refusal, refusal)
			}
			list := lab.Output(t, limitsCommand(t, bridge.dir, 1024, "queue", "list", "--json", "--verify"), "")
			if c.stores && !strings.Contains(list, `"name":"kept","messages":2,`) {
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

func (c limitsClient) native(use func(*cmq.Client) error) error {
	client, err := cmq.Dial(c.ctx, "cmq://"+c.address, cmq.Options{MaxMessageSize: 512 << 20, Reconnect: cmq.ReconnectNothing})
	if err != nil {
		return err
	}
	return errors.Join(use(client), client.Close(c.ctx))
}

func (c limitsClient) nativeBody(n int) error {
	return c.native(func(client *cmq.Client) error {
		p, err := client.NewProducer(c.ctx, cmq.ProducerOptions{Address: "in"})
		if err != nil {
			return err
		}
		return p.Send(c.ctx, &message.Message{Body: message.Binary(make([]byte, n))})
	})
}

func (c limitsClient) channelName(n int) error {
	return c.native(func(client *cmq.Client) error {
		_, err := client.NewProducer(c.ctx, cmq.ProducerOptions{Address: "in", Channel: strings.Repeat("c", n)})
		return err
	})
}

func (c limitsClient) channels(n int) error {
	return c.native(func(client *cmq.Client) error {
		opening, ctx := errgroup.WithContext(c.ctx)
		opening.SetLimit(8)
		for i := 0; i < n && ctx.Err() == nil; i++ {
			opening.Go(func() error {
				p, err := client.NewProducer(c.ctx, cmq.ProducerOptions{Address: "in", Channel: strconv.Itoa(n - i)})
				if err != nil {
					return err
				}
				return p.Close(c.ctx)
			})
		}
		return opening.Wait()
	})
}

func (c limitsClient) durables(n int) error {
	return c.native(func(client *cmq.Client) (err error) {
		for i := 0; i < n && err == nil; i++ {
			_, err = client.NewConsumer(c.ctx, cmq.ConsumerOptions{Address: "topic://t", Subscription: fmt.Sprint("s", i), Durable: true})
		}
		return err
	})
}

func (c limitsClient) amqp(use func(*amqp.Conn, *amqp.Session) error) error {
	conn, err := amqp.Dial(c.ctx, "amqp://"+c.address, &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()})
	if err != nil {
		return err
	}
	defer conn.Close()
	session, err := conn.NewSession(c.ctx, nil)
	if err != nil {
		return err
	}
	return use(conn, session)
}

func (c limitsClient) amqpBody(n int) error {
	return c.amqp(func(_ *amqp.Conn, session *amqp.Session) error {
		sender, err := session.NewSender(c.ctx, "in", nil)
		if err != nil {
			return err
		}
		return sender.Send(c.ctx, amqp.NewMessage(make([]byte, n)), nil)
	})
}

func (c limitsClient) amqpConsumers(n int) error {
	return c.amqp(func(_ *amqp.Conn, session *amqp.Session) (err error) {
		for i := 0; i < n && err == nil; i++ {
			_, err = session.NewReceiver(c.ctx, fmt.Sprint("topic://t", i), nil)
		}
		return err
	})
}

func (c limitsClient) amqpProducers(n int) error {
	return c.amqp(func(_ *amqp.Conn, session *amqp.Session) error {
		attaching, ctx := errgroup.WithContext(c.ctx)
		attaching.SetLimit(32)
		for i := 0; i < n && ctx.Err() == nil; i++ {
			attaching.Go(func() error {
				_, err := session.NewSender(c.ctx, "in", nil)
				return err
			})
		}
		return attaching.Wait()
	})
}

func (c limitsClient) amqpSessions(n int) error {
	return c.amqp(func(conn *amqp.Conn, _ *amqp.Session) (err error) {
		for i := 1; i < n && err == nil; i++ {
			_, err = conn.NewSession(c.ctx, nil)
		}
		return err
	})
}

// mqtt speaks MQTT 3.1.1, whose clients are told no limit and so do not stop themselves.
func (c limitsClient) mqtt(o *paho.ClientOptions, use func(paho.Client) error) error {
	client := paho.NewClient(o.AddBroker("tcp://" + c.address).SetProtocolVersion(4).SetAutoReconnect(false))
	if err := c.await(client.Connect()); err != nil {
		return err
	}
	defer client.Disconnect(100)
	return use(client)
}

func (c limitsClient) await(token paho.Token) error {
	select {
	case <-token.Done():
		return token.Error()
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
}

func (c limitsClient) mqttBody(n int) error {
	return c.mqtt(paho.NewClientOptions(), func(client paho.Client) error { return c.await(client.Publish("in", 1, false, make([]byte, n))) })
}

func limitsUser(t *testing.T, length int) string {
	return fmt.Sprintf("users: {%s: {password: '%s'}}", strings.Repeat("u", length), strings.TrimSpace(lab.Crossmq(t, "secret", "passwd")))
}

func (c limitsClient) userName(n int) error {
	return c.mqtt(paho.NewClientOptions().SetUsername(strings.Repeat("u", n)).SetPassword("secret"), func(paho.Client) error { return nil })
}

func (c limitsClient) mqttWill(n int) error {
	return c.mqtt(paho.NewClientOptions().SetBinaryWill("in", make([]byte, n), 0, false), func(paho.Client) error { return nil })
}

func limitsMQTTFilters(length int) func(limitsClient, int) error {
	return func(c limitsClient, n int) error {
		return c.mqtt(paho.NewClientOptions(), func(client paho.Client) error {
			for i := range n {
				filter := fmt.Sprintf("%0*d", length, i)
				token := client.Subscribe(filter, 1, nil)
				if err := c.await(token); err != nil {
					return err
				}
				if token.(*paho.SubscribeToken).Result()[filter] != 1 {
					return fmt.Errorf("filter %d is refused", i+1)
				}
			}
			return nil
		})
	}
}

func (c limitsClient) webSocket(n int) error {
	conn, err := paho.NewWebsocket("ws://"+c.address+"/mqtt", nil, limitsRefusal, http.Header{"Cookie": {strings.Repeat("c", n)}}, nil)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (c limitsClient) kafka(use func(*kgo.Client) error) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(c.address), kgo.RequestRetries(0), kgo.RecordRetries(1),
		kgo.BrokerMaxWriteBytes(1<<30), kgo.ProducerBatchMaxBytes(1<<29), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	if err != nil {
		return err
	}
	defer client.Close()
	return use(client)
}

// kafkaBody is small on the wire, and large once unpacked.
func (c limitsClient) kafkaBody(n int) error {
	return c.kafka(func(client *kgo.Client) error {
		return client.ProduceSync(c.ctx, &kgo.Record{Topic: "in", Value: make([]byte, n)}).FirstErr()
	})
}

func (c limitsClient) kafkaTopics(n int) error {
	request := kmsg.NewPtrMetadataRequest()
	for i := range n {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: kmsg.StringPtr(strconv.Itoa(i))})
	}
	return c.kafka(func(client *kgo.Client) error {
		_, err := client.SeedBrokers()[0].Request(c.ctx, request)
		return err
	})
}
