//go:build lab

package conformance

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/porttest"
)

func brokerNamed(t *testing.T, name string) suiteBroker {
	all := suiteBrokers(t)
	return all[slices.IndexFunc(all, func(b suiteBroker) bool { return b.name == name })]
}

// amqpApplication is a go-amqp client.
type amqpApplication struct {
	*testing.T
	ctx     context.Context
	session *amqp.Session
}

func connectApplication(t *testing.T, url string) amqpApplication {
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	t.Cleanup(cancel)
	conn, err := amqp.Dial(ctx, url, &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()})
	mustSucceed(t, err)
	t.Cleanup(func() { conn.Close() })
	session, err := conn.NewSession(ctx, nil)
	mustSucceed(t, err)
	return amqpApplication{t, ctx, session}
}

func (a amqpApplication) send(queue string, messages ...*amqp.Message) {
	sender, err := a.session.NewSender(a.ctx, queue, &amqp.SenderOptions{TargetCapabilities: []string{"queue"}})
	mustSucceed(a.T, err)
	for _, m := range messages {
		mustSucceed(a.T, sender.Send(a.ctx, m, nil))
	}
}

// consume returns the function that takes and acknowledges the next message.
func (a amqpApplication) consume(queue string) func() *amqp.Message {
	receiver, err := a.session.NewReceiver(a.ctx, queue, &amqp.ReceiverOptions{SourceCapabilities: []string{"queue"}})
	mustSucceed(a.T, err)
	return func() *amqp.Message {
		m, err := receiver.Receive(a.ctx, nil)
		mustSucceed(a.T, err)
		mustSucceed(a.T, receiver.AcceptMessage(a.ctx, m))
		return m
	}
}

func TestASelectorLeavesOtherMessagesOnTheQueue(t *testing.T) {
	t.Parallel()
	artemis := brokerNamed(t, "Artemis")
	samples := []map[string]any{
		{"region": "north", "line": int32(4)}, {"region": "north", "line": int8(2)}, {"region": "it's 5%", "line": "4"},
		{"region": nil, "line": 2.5, "rush": true}, {"region": int64(7), "rush": false}, {},
	}
	for text, chosen := range map[string]string{
		"region = 'north' AND line > 2": "0", "line BETWEEN 2 AND 3 OR region IN ('x', 'it''s 5%')": "123",
		"region NOT LIKE '%!%' ESCAPE '!'": "014", "rush OR line IS NULL": "345",
	} {
		t.Run(text, func(t *testing.T) {
			t.Parallel()
			from, to, app := artemis.address(t), artemis.address(t), connectApplication(t, artemis.listener)
			for i, properties := range samples {
				app.send(from, &amqp.Message{ApplicationProperties: properties, Value: fmt.Sprint(i)})
			}
			bridge := runConnected(t, oneRoute(artemis, from, artemis, to)+fmt.Sprintf("    selector: %q\n", text))
			take := func(queue string, n int) (bodies string) {
				for next := app.consume(queue); n > 0; n-- {
					bodies += fmt.Sprint(next().Value)
				}
				return bodies
			}
			moved := take(to, len(chosen))
			bridge.Stop()
			app.send(from, &amqp.Message{Value: "."})
			rest := strings.Join(slices.DeleteFunc(strings.Split("012345.", ""), func(s string) bool { return strings.Contains(chosen, s) }), "")
			if left := take(from, len(rest)); moved != chosen || left != rest {
				t.Errorf("%s moved and %s are left, want %s and %s", moved, left, chosen, rest)
			}
		})
	}
}

func TestArrivalAndDeliveryAreReportedOnce(t *testing.T) {
	t.Parallel()
	artemis := brokerNamed(t, "Artemis")
	from, acks, app := artemis.address(t), artemis.address(t), connectApplication(t, artemis.listener)
	listener := "amqp://" + porttest.Addr(t)
	bridge := runConnected(t, fmt.Sprintf(`name: %s
endpoints:
  source: {connect: %q}
  app: {listen: %q}
routes:
  route: {from: "source:%s", to: "app:PAY.IN"}
`, lab.Name("bridge"), artemis.url(), listener, from))

	asking := func(id string, options map[string]any) *amqp.Message {
		return &amqp.Message{Properties: &amqp.MessageProperties{MessageID: id, ReplyTo: &acks}, ApplicationProperties: options, Value: "pay"}
	}
	app.send(from,
		asking("both", map[string]any{"JMS_IBM_Report_COA": int32(256), "JMS_IBM_Report_COD": int32(2048)}),
		asking("none", nil),
		asking("datagram", map[string]any{"JMS_IBM_MsgType": int32(8), "JMS_IBM_Report_COD": int32(0x3800)}))
	payment, report := connectApplication(t, listener).consume("PAY.IN"), app.consume(acks)
	for range 3 {
		payment()
	}
	for _, want := range []string{"both 259 <nil>", "both 260 <nil>", "datagram 260 pay"} {
		m := report()
		if got := fmt.Sprintf("%v %v %v", m.Properties.CorrelationID, m.ApplicationProperties["JMS_IBM_Feedback"], m.Value); got != want {
			t.Errorf("got the report %q, want %q", got, want)
		}
	}
	bridge.Stop()
	if app.send(acks, &amqp.Message{Value: "end"}); report().Value != "end" {
		t.Error("there is a further report or a reply")
	}
}

func TestTimeInTheBridgeCountsAgainstExpiry(t *testing.T) {
	t.Parallel()
	const held, life = 4 * time.Second, time.Minute
	for name, left := range map[string]func(note) time.Duration{
		"MQTT5": func(n note) time.Duration { return time.Duration(n.expiry) * time.Second },
		"MQTT311": func(n note) time.Duration {
			return time.Duration(int32(binary.BigEndian.Uint32([]byte(n.body[16:])))) * time.Second / 10
		}, // MQMD.Expiry
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			artemis := brokerNamed(t, "Artemis")
			target, proxy := brokerNamed(t, name).through(t)
			from, to, app := artemis.address(t), target.address(t), connectApplication(t, artemis.listener)
			_, inbox := talkMQTT(t, to)
			proxy.stallAfter(0)
			data := t.TempDir()
			bridge := runConnected(t, oneRoute(artemis, from, target, to)+"    store: true\ndata_dir: "+data+"\n")
			bridge.WaitLog(`source connected" from=source`, 1)
			living := func(ttl time.Duration, body string) *amqp.Message {
				return &amqp.Message{Header: &amqp.MessageHeader{TTL: ttl}, Value: body}
			}
			sent := time.Now()
			app.send(from, living(held-time.Second, "expired"), living(life, "alive"))
			eventually(t, "both messages to reach the bridge, where the clock starts", func() bool {
				return strings.Contains(lab.Crossmq(t, "", "status", "--data-dir", data, "--json"), `"received":2,`)
			})
			time.Sleep(held)
			proxy.resume()
			n := nextNote(t, inbox)
			if !strings.HasSuffix(n.body, "alive") || left(n) > life-held+time.Second || left(n) < life-time.Second-time.Since(sent) {
				t.Errorf("%q came with %v left", n.body[max(0, len(n.body)-7):], left(n))
			}
			bridge.Stop()
			bridge.WaitLog("delivered=1 dead_letters=0 refused=0 expired=1", 1)
		})
	}
}

func TestAGroupKeepsToOnePartition(t *testing.T) {
	t.Parallel()
	const groups = 12
	artemis, kafka := brokerNamed(t, "Artemis"), brokerNamed(t, "Kafka")
	from, to, app := artemis.address(t), kafka.address(t), connectApplication(t, artemis.listener)
	for n := range uint32(3 * groups) {
		app.send(from, &amqp.Message{
			Properties:            &amqp.MessageProperties{GroupID: new(fmt.Sprint("g", n%groups)), GroupSequence: new(n/groups + 1)},
			ApplicationProperties: map[string]any{"JMS_IBM_Last_Msg_In_Group": n/groups == 2}, Value: "part",
		})
	}
	runConnected(t, oneRoute(artemis, from, kafka, to)+"    key: ${field:JMSXGroupID}\n")
	client, err := kgo.NewClient(kgo.SeedBrokers(lab.Addr(kafka.listener)), kgo.ConsumeTopics(to))
	mustSucceed(t, err)
	defer client.Close()
	parts := map[string]string{} // by group and partition
	for n := 0; n < 3*groups; {
		fetches := client.PollFetches(app.ctx)
		mustSucceed(t, fetches.Err())
		for _, r := range fetches.Records() {
			h := map[string][]byte{}
			for _, header := range r.Headers {
				h[header.Key] = header.Value
			}
			parts[fmt.Sprintf("%s on %d", h["JMSXGroupID"], r.Partition)] += fmt.Sprintf("%s %s, ", h["JMSXGroupSeq"], h["JMS_IBM_Last_Msg_In_Group"])
			n++
		}
	}
	for group, got := range parts {
		if got != "1 false, 2 false, 3 true, " {
			t.Errorf("%s: got %s", group, got)
		}
	}
}
