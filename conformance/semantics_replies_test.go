//go:build lab

package conformance

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/crossmq/crossmq/conformance/lab"
)

const requestsInFlight = 1000

// talker plays applications with a client that we did not write. A request whose body ends in "id" is answered under
// its message id, and any other under its correlation id.
type talker interface {
	// ask sends the requests of two askers that use the same ids. check waits until each has all of its own answers.
	ask(t *testing.T, address string) (check func())
	// respond subscribes. hold waits for every request, and release answers them.
	respond(t *testing.T, address string) (hold, release func())
}

func TestRequestsAreAnsweredAcrossARestart(t *testing.T) {
	t.Parallel()
	l, brokers := lab.Get(t), map[string]suiteBroker{}
	for _, b := range suiteBrokers(t) {
		brokers[b.name] = b
	}
	talkers := map[string]talker{"Artemis": jmsTalker(l.Artemis), "MQTT5": goTalker(talkMQTT), "Kafka": goTalker(talkKafka)}
	for asks, asker := range talkers {
		for answers, responder := range talkers {
			if asks == answers {
				continue
			}
			t.Run(asks+" asks "+answers, func(t *testing.T) {
				t.Parallel()
				source, target := brokers[asks], brokers[answers]
				from, to := source.address(t), target.address(t)
				config := oneRoute(source, from, target, to) + fmt.Sprintf("    replies: %s\ndata_dir: %s\n", target.address(t), t.TempDir())
				hold, release := responder.respond(t, to)
				bridge := lab.Run(t, config)
				bridge.WaitLog(`source connected" from=source`, 1)
				bridge.WaitLog(`source connected" from=target`, 1)
				check := asker.ask(t, from)
				hold()
				bridge.Kill()
				release()
				lab.Run(t, config)
				check()
			})
		}
	}
}

// jmsTalker is Qpid JMS at a URL.
type jmsTalker string

func (url jmsTalker) start(t *testing.T, role, address string) (p *lab.Process, endInput func()) {
	cmd, err := lab.Java(t.Context(), "JmsTalk", role, string(url), address, strconv.Itoa(requestsInFlight))
	mustSucceed(t, err)
	input, err := cmd.StdinPipe()
	mustSucceed(t, err)
	return lab.Start(t, cmd), func() { mustSucceed(t, input.Close()) }
}

func (url jmsTalker) ask(t *testing.T, address string) func() {
	p, _ := url.start(t, "ask", address)
	return p.Wait
}

func (url jmsTalker) respond(t *testing.T, address string) (hold, release func()) {
	p, endInput := url.start(t, "answer", address)
	return func() { p.WaitLog("holding", 1) }, func() {
		endInput()
		p.Wait()
	}
}

// note is a message as an MQTT or Kafka application sees it.
type note struct {
	address, body, replyTo, id, correlation string
	expiry                                  uint32 // in seconds, on MQTT
}

// goTalker subscribes a new client to an address.
type goTalker func(t *testing.T, address string) (send func([]note), inbox <-chan note)

func nextNote(t *testing.T, inbox <-chan note) note {
	t.Helper()
	select {
	case n := <-inbox:
		return n
	case <-time.After(lab.Patience):
		t.Fatal("no further message came")
		return note{}
	}
}

func (connect goTalker) ask(t *testing.T, address string) func() {
	var checks []func()
	for asker := range 2 {
		replyTo, awaited := lab.Name("asker"), map[string]string{}
		send, inbox := connect(t, replyTo)
		var requests []note
		for n := range requestsInFlight / 2 {
			// The correlation id is not text, and its zero bytes show any padding or trimming.
			r := note{address: address, replyTo: replyTo, correlation: fmt.Sprintf("\xff%d\x00", n), body: fmt.Sprint(asker, n, " correlation")}
			if n%2 == 0 {
				r.body = fmt.Sprint(asker, n, " id")
			}
			if n%4 == 0 { // an asker with no message id waits for its correlation id, whatever the responder copies
				r.id = fmt.Sprint("m-", n)
			}
			requests, awaited["re "+r.body] = append(requests, r), cmp.Or(r.id, r.correlation)
		}
		send(requests)
		checks = append(checks, func() {
			for got := map[string]bool{}; len(got) < len(awaited); {
				answer := nextNote(t, inbox)
				if want, ours := awaited[answer.body]; !ours || answer.correlation != want {
					t.Fatalf("asker %d got %q as %q, want %q", asker, answer.body, answer.correlation, want)
				}
				got[answer.body] = true
			}
		})
	}
	return func() {
		for _, check := range checks {
			check()
		}
	}
}

func (connect goTalker) respond(t *testing.T, address string) (hold, release func()) {
	send, inbox := connect(t, address)
	var answers []note
	return func() {
		for got := map[string]bool{}; len(got) < requestsInFlight; {
			r := nextNote(t, inbox)
			if strings.HasSuffix(r.body, "id") {
				r.correlation = r.id
			}
			answers, got[r.body] = append(answers, note{address: r.replyTo, body: "re " + r.body, correlation: r.correlation}), true
		}
	}, func() { send(answers) }
}

func talkMQTT(t *testing.T, topic string) (func([]note), <-chan note) {
	conn, err := net.Dial("tcp", lab.Addr(lab.Get(t).MQTT))
	mustSucceed(t, err)
	inbox := make(chan note, 10*requestsInFlight)
	receive := func(r paho.PublishReceived) (bool, error) {
		p := r.Packet.Properties
		inbox <- note{
			body: string(r.Packet.Payload), replyTo: p.ResponseTopic, id: p.User.Get("JMSMessageID"), correlation: string(p.CorrelationData),
			expiry: *cmp.Or(p.MessageExpiry, new(uint32)),
		}
		return true, nil
	}
	client := paho.NewClient(paho.ClientConfig{Conn: packets.NewThreadSafeConn(conn), OnPublishReceived: []func(paho.PublishReceived) (bool, error){receive}})
	_, err = client.Connect(t.Context(), &paho.Connect{ClientID: lab.Name("talk"), CleanStart: true, KeepAlive: 600})
	mustSucceed(t, err)
	t.Cleanup(func() { _ = client.Disconnect(&paho.Disconnect{}) })
	_, err = client.Subscribe(t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: topic, QoS: 1}}})
	mustSucceed(t, err)
	return func(notes []note) {
		for _, n := range notes {
			p := &paho.PublishProperties{ResponseTopic: n.replyTo, CorrelationData: []byte(n.correlation)}
			if n.id != "" {
				p.User.Add("JMSMessageID", n.id)
			}
			_, err := client.Publish(t.Context(), &paho.Publish{Topic: n.address, QoS: 1, Payload: []byte(n.body), Properties: p})
			mustSucceed(t, err)
		}
	}, inbox
}

func talkKafka(t *testing.T, topic string) (func([]note), <-chan note) {
	client, err := kgo.NewClient(kgo.SeedBrokers(lab.Addr(lab.Get(t).Kafka)), kgo.ConsumeTopics(topic), kgo.AllowAutoTopicCreation(),
		kgo.MetadataMinAge(100*time.Millisecond))
	mustSucceed(t, err)
	inbox, done := make(chan note, 10*requestsInFlight), make(chan struct{})
	go func() {
		defer close(done)
		for t.Context().Err() == nil {
			client.PollFetches(t.Context()).EachRecord(func(r *kgo.Record) {
				headers := map[string]string{}
				for _, h := range r.Headers {
					headers[h.Key] = string(h.Value)
				}
				inbox <- note{body: string(r.Value), replyTo: headers["JMSReplyTo"], id: headers["JMSMessageID"], correlation: headers["JMSCorrelationID"]}
			})
		}
	}()
	t.Cleanup(func() {
		<-done
		client.Close()
	})
	return func(notes []note) {
		var records []*kgo.Record
		for _, n := range notes {
			r := &kgo.Record{Topic: n.address, Value: []byte(n.body)}
			for name, value := range map[string]string{"JMSReplyTo": n.replyTo, "JMSMessageID": n.id, "JMSCorrelationID": n.correlation} {
				if value != "" {
					r.Headers = append(r.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
				}
			}
			records = append(records, r)
		}
		ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
		defer cancel()
		mustSucceed(t, client.ProduceSync(ctx, records...).FirstErr())
	}, inbox
}
