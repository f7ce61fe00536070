//go:build lab

package conformance

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/porttest"
)

// kafkaListener runs a bridge whose listener passes each topic under app to the Artemis queue of its name.
func kafkaListener(t *testing.T, scheme, settings string) (address string) {
	address = porttest.Addr(t)
	runConnected(t, fmt.Sprintf(`name: %s
endpoints:
  app: {listen: "%s://%s", %s}
  broker: {connect: %q}
routes:
  route: {from: "app:app.#", to: "broker:${address}"}
`, lab.Name("bridge"), scheme, address, settings, lab.Get(t).Artemis))
	return address
}

// kafkaArrived wants the queue to hold exactly the values of KafkaApp, in order, from that user.
func kafkaArrived(t *testing.T, queue string, n int, user string) {
	t.Helper()
	artemis := lab.Get(t).Artemis
	lab.Crossmq(t, `{"text":"end"}`, "put", artemis, queue)
	i := 0
	for line := range strings.Lines(lab.Crossmq(t, "", "get", artemis, queue, "-n", strconv.Itoa(n+1), "--timeout", lab.Patience.String())) {
		var m struct {
			Bytes, Text string
			Properties  struct{ JMSXUserID string }
		}
		mustSucceed(t, json.Unmarshal([]byte(line), &m))
		if i < n && (fromHex(t, m.Bytes) != fmt.Sprintf("%0200d", i) || m.Properties.JMSXUserID != user) || i == n && m.Text != "end" {
			t.Fatalf("%s: message %d is %.600s", queue, i, line)
		}
		i++
	}
	if i != n+1 {
		t.Fatalf("%s has %d messages", queue, i-1)
	}
}

func kcat(t *testing.T, address, topic string, n int, args ...string) (said string, err error) {
	var lines strings.Builder
	for i := range n {
		fmt.Fprintf(&lines, "%0200d\n", i)
	}
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "kcat", append([]string{"-b", address, "-t", topic}, args...)...)
	cmd.Stdin = strings.NewReader(lines.String())
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// securedKafkaListener has TLS, and a user ann who may publish under app.ann.
func securedKafkaListener(t *testing.T) (address string) {
	certificate := filepath.Join(filepath.Dir(lab.Get(t).CA), lab.ServerName)
	return kafkaListener(t, "kafkas", fmt.Sprintf(`tls: {cert: %q, key: %q}, users: {ann: {password: %q, publish: ["app.ann.#"]}}`,
		certificate+".crt", certificate+".key", strings.TrimSpace(lab.Crossmq(t, "right-password\n", "passwd"))))
}

func TestKafkaListenerWithJava(t *testing.T) {
	t.Parallel()
	open, secured := kafkaListener(t, "kafka", ""), securedKafkaListener(t)

	orders, queue := []plainOrder{{"Zürich", "REQ-1", "north"}, {"second", "REQ-2", "south"}}, "app."+lab.Name("orders")
	kafkaJava{open}.send(t, queue, orders)
	if diff := cmp.Diff(orders, qpidJMS{url: lab.Get(t).Artemis}.subscribe(t, queue)(len(orders))); diff != "" {
		t.Error(diff)
	}

	anyone := "bootstrap.servers=" + open
	login := func(mechanism, module, password string) string {
		return fmt.Sprintf("bootstrap.servers=%s\tsecurity.protocol=SASL_SSL\tssl.truststore.type=PEM\tssl.truststore.location=%s\tsasl.mechanism=%s\t"+
			`sasl.jaas.config=org.apache.kafka.common.security.%sLoginModule required username="ann" password=%q;`, secured, lab.Get(t).CA, mechanism, module, password)
	}
	const n = 200
	clients := []struct{ what, under, settings, want string }{
		{"send", "app", anyone, "ok"},
		{"send", "app", anyone + "\tcompression.type=gzip", "ok"},
		{"send", "app", anyone + "\tcompression.type=snappy", "ok"},
		{"send", "app", anyone + "\tcompression.type=lz4\tacks=1", "ok"},
		{"send", "app", anyone + "\tcompression.type=zstd", "ok"},
		{"send", "app.ann", login("PLAIN", "plain.Plain", "right-password"), "ok"},
		{"send", "app.ann", login("SCRAM-SHA-512", "scram.Scram", "right-password"), "ok"},
		{"send", "app.ann", login("PLAIN", "plain.Plain", "wrong"), "SaslAuthenticationException"},
		{"send", "app.bob", login("PLAIN", "plain.Plain", "right-password"), "TopicAuthorizationException"},
		{"send", "unrouted", anyone + "\tmax.block.ms=500", "TimeoutException"},
		{"consume", "app", anyone + "\tgroup.id=g", "GroupAuthorizationException"},
		{"transact", "app", anyone + "\ttransactional.id=x", "TransactionalIdAuthorizationException"},
	}
	var script strings.Builder
	var want []string
	users := map[string]string{} // by queue
	for _, c := range clients {
		topic, count := c.under+"."+lab.Name("java"), 1
		if c.want == "ok" {
			count, users[topic] = n, strings.TrimPrefix(c.under[len("app"):], ".")
		}
		fmt.Fprintf(&script, "%s\t%s\t%d\t%s\n", c.what, topic, count, c.settings)
		want = append(want, c.want)
	}
	kafkaExpect(t, strings.Fields(lab.RunJava(t, script.String(), "KafkaApp")), want)
	for queue, user := range users {
		kafkaArrived(t, queue, n, user)
	}
}

// The Java producer sends its open batches again on a new connection, and none may arrive twice.
func TestKafkaListenerThroughCutConnections(t *testing.T) {
	t.Parallel()
	const n = 5000
	relay, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	mustSucceed(t, err)
	t.Cleanup(func() { _ = relay.Close() })
	address, queue := kafkaListener(t, "kafka", "advertise: "+relay.Addr().String()), "app."+lab.Name("cut")
	var connections atomic.Int32
	go func() {
		for client, err := relay.Accept(); err == nil; client, err = relay.Accept() {
			connections.Add(1)
			go relayAndCut(t.Context(), client, address, func() {})
		}
	}()
	kafkaExpect(t, strings.Fields(lab.RunJava(t, fmt.Sprintf("send\t%s\t%d\tbootstrap.servers=%s\n", queue, n, address), "KafkaApp")), []string{"ok"})
	if kafkaArrived(t, queue, n, ""); connections.Load() < 5 {
		t.Errorf("the producer needed only %d connections", connections.Load())
	}
}

// A second bridge stands for the first after a restart: it knows no producer. Open batches may come twice, and none early.
func TestKafkaListenerKeepsOrderAcrossARestart(t *testing.T) {
	const n = 3000
	for name, produce := range map[string]func(t *testing.T, address, queue string){
		"Java": func(t *testing.T, address, queue string) {
			kafkaExpect(t, strings.Fields(lab.RunJava(t, fmt.Sprintf("send\t%s\t%d\tbootstrap.servers=%s\n", queue, n, address), "KafkaApp")), []string{"ok"})
		},
		"kcat": func(t *testing.T, address, queue string) {
			if said, err := kcat(t, address, queue, n, "-P", "-E", "-X", "enable.idempotence=true", "-X", "batch.num.messages=50"); err != nil {
				t.Fatalf("%v, saying %.2000s", err, said)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			relay, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
			mustSucceed(t, err)
			t.Cleanup(func() { _ = relay.Close() })
			advertise, queue := "advertise: "+relay.Addr().String(), "app."+lab.Name("restart")
			before, after := kafkaListener(t, "kafka", advertise), kafkaListener(t, "kafka", advertise)
			var restarted atomic.Bool
			go func() {
				for client, err := relay.Accept(); err == nil; client, err = relay.Accept() {
					if restarted.Load() {
						go relayAndCut(t.Context(), client, after, func() {})
					} else {
						go relayAndCut(t.Context(), client, before, func() { restarted.Store(true) })
					}
				}
			}()
			produce(t, relay.Addr().String(), queue)
			reader := suiteBroker{listener: lab.Get(t).Artemis}.get(t, queue)
			for next := 0; next < n; {
				var m struct{ Bytes string }
				mustSucceed(t, json.Unmarshal([]byte(reader.next()), &m))
				got, err := strconv.Atoi(fromHex(t, m.Bytes))
				if err != nil || got > next {
					t.Fatalf("message %d came before %d: %v", got, next, err)
				}
				next = max(next, got+1)
			}
			if !restarted.Load() {
				t.Error("the connection was never cut")
			}
		})
	}
}

// relayAndCut hangs up on both sides once the client has sent 200 kB.
func relayAndCut(ctx context.Context, client net.Conn, address string, cutting func()) {
	defer func() { _ = client.Close() }()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	go func() { _, _ = io.Copy(client, server) }()
	if _, err := io.CopyN(server, client, 200_000); err == nil {
		cutting()
	}
}

func TestKafkaListenerWithKcat(t *testing.T) {
	t.Parallel()
	const n = 200
	open, secured := kafkaListener(t, "kafka", ""), securedKafkaListener(t)
	produces := func(address, under, user string, args ...string) {
		t.Helper()
		queue := under + "." + lab.Name("kcat")
		if said, err := kcat(t, address, queue, n, append(args, "-P", "-d", "msg")...); err != nil || len(args) == 2 && args[0] == "-z" && !strings.Contains(said, args[1]+")") {
			t.Fatalf("%v: %v, saying %.2000s", args, err, said)
		}
		kafkaArrived(t, queue, n, user)
	}
	produces(open, "app", "")
	produces(open, "app", "", "-X", "enable.idempotence=true")
	for _, compression := range []string{"gzip", "snappy", "lz4", "zstd"} {
		produces(open, "app", "", "-z", compression)
	}
	produces(secured, "app.ann", "ann", "-X", "security.protocol=sasl_ssl", "-X", "ssl.ca.location="+lab.Get(t).CA,
		"-X", "sasl.mechanism=SCRAM-SHA-256", "-X", "sasl.username=ann", "-X", "sasl.password=right-password")

	if said, err := kcat(t, open, "unrouted", 1, "-P", "-X", "topic.metadata.propagation.max.ms=0"); err == nil || !strings.Contains(said, "Unknown topic") {
		t.Errorf("a topic with no route: %v, saying %s", err, said)
	}
	if said, err := kcat(t, open, "app.any", 0, "-C"); err == nil || !strings.Contains(said, "authorization failed") {
		t.Errorf("a consumer: %v, saying %s", err, said)
	}
}
