//go:build lab

package conformance

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	goamqp "github.com/Azure/go-amqp"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/internal/porttest"
	mapping "github.com/crossmq/crossmq/mapping/amqp"
	"github.com/crossmq/crossmq/message"
)

func TestAMQPEveryMessageCrossesABroker(t *testing.T) {
	onAMQPBrokers(t, func(r amqpRig) {
		random := rand.New(rand.NewPCG(5, 6))
		sent := make([]message.Message, 2000)
		for i := range sent {
			m := messagetest.Random(random)
			// Brokers act on these two, and would reorder or keep back the messages.
			m.Headers = m.Headers.Without(message.Priority).Without(message.DeliveryTime)
			m.Headers = m.Headers.With(message.DeliveryMode, message.LongValue(1+random.Int64N(2)))
			if i%2 == 0 {
				name := []string{"JMS_AMQP_MA_x-note", "JMS_AMQP_FT_x-sum"}[i/2%2]
				m.Properties = message.Fields{{Name: name, Value: messagetest.Value(random, 2)}}
			}
			sent[i] = m
		}
		for _, hop := range []string{"encoded", "untouched"} {
			queue := r.queue(nil)
			r.put(queue, sent...)
			got := r.take(r.source(bridge.Subscription{Address: queue}), len(sent), true)
			for i := range sent {
				if g, w := messagetest.Canonical(&got[i]), messagetest.Canonical(&sent[i]); g != w {
					r.Fatalf("%s message %d\n got %s\nwant %s", hop, i, g, w)
				}
			}
			sent = got
		}
	})
}

func TestAMQPMessagesOfManyFrames(t *testing.T) {
	onAMQPBrokers(t, func(r amqpRig) {
		var sent []message.Message
		for i, size := range []int{3, 150 << 10, 0, 3 << 20, 12 << 20, 1000} {
			body := make([]byte, size)
			_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(body)
			sent = append(sent, message.Message{Body: message.Binary(body)})
		}
		queue := r.queue(nil)
		r.put(queue, sent...)
		got := r.take(r.source(bridge.Subscription{Address: queue}), len(sent), true)
		r.equal(slices.Equal(amqpBodies(got), amqpBodies(sent)), true)
	})
}

func TestAMQPUnsettledMessagesStayInOrderAndUncounted(t *testing.T) {
	onAMQPBrokers(t, func(r amqpRig) {
		// RabbitMQ 4.2 counts released messages too against a quorum queue's delivery limit.
		for _, kind := range []map[string]any{{"x-queue-type": "classic"}, {"x-queue-type": "quorum", "x-delivery-limit": 1000}} {
			queue := r.queue(kind)
			r.put(queue, amqpNumbered(0, 3000)...)
			for round := range 25 {
				s := r.source(bridge.Subscription{Address: queue})
				got := r.take(s, 50, false)
				r.equal(amqpBodies(got), amqpBodies(amqpNumbered(10*round, 10*round+len(got))))
				for _, m := range got {
					if count := m.Properties.Get(message.DeliveryCount); count.Present() {
						r.Fatalf("%v, round %d: message %s has delivery count %s", kind, round, m.Body.Data, count.Text())
					}
				}
				s.Settle(10)
				r.check(s.Close(r.Context()))
			}
			r.equal(amqpBodies(r.take(r.source(bridge.Subscription{Address: queue}), 2750, true)), amqpBodies(amqpNumbered(250, 3000)))
		}
	})
}

func TestAMQPASmallerWindowKeepsAQuorumQueuesOrder(t *testing.T) {
	t.Parallel()
	r := newAMQPRig(t, lab.Get(t).RabbitMQ, netx.Peer{})
	queue := r.queue(map[string]any{"x-queue-type": "quorum"})
	r.put(queue, amqpNumbered(0, 3000)...)
	settled := 0
	for _, round := range []struct{ window, settle int }{{1000, 0}, {100, 0}, {50, 300}, {1, 1}} {
		s := r.source(bridge.Subscription{Address: queue, Window: round.window})
		for range round.settle / round.window {
			r.take(s, round.window, true)
		}
		settled += round.settle
		r.take(s, round.window, false)
		r.check(s.Close(r.Context()))
	}
	r.equal(amqpBodies(r.take(r.source(bridge.Subscription{Address: queue}), 3000-settled, true)), amqpBodies(amqpNumbered(settled, 3000)))
}

// This quorum queue drops a message on its third return. Stopping accounts for one.
func TestAMQPWaitingRouteReturnsMessagesOnlyOnStopping(t *testing.T) {
	t.Parallel()
	for name, rest := range map[string]string{"target refuses": `to: "rabbit:%[1]s.missing"`, "held": `to: "rabbit:%[1]s.missing", convert: {ccsid: 500}`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newAMQPRig(t, lab.Get(t).RabbitMQ, netx.Peer{})
			queue := r.queue(map[string]any{"x-queue-type": "quorum", "x-delivery-limit": 2})
			messages := append([]message.Message{{Body: message.Binary([]byte("no text"))}}, amqpNumbered(0, 3000)...)
			r.put(queue, messages...)
			p := lab.Run(t, fmt.Sprintf(`{name: %[1]s, drain_timeout: 1s, endpoints: {rabbit: {connect: %[2]q}}, routes: {r: {from: "rabbit:%[1]s", `+rest+`}}}`, queue, r.url))
			p.WaitLog("source connected", 1)
			time.Sleep(5 * time.Second) // several rounds of retries
			p.Stop()
			r.equal(strings.Count(p.Log(), "source connected"), 1)
			r.equal(amqpBodies(r.take(r.source(bridge.Subscription{Address: queue}), len(messages), true)), amqpBodies(messages))
		})
	}
}

func TestAMQPRestartsInAnOutageCostAQuorumQueueNothing(t *testing.T) {
	t.Parallel()
	r := newAMQPRig(t, lab.Get(t).RabbitMQ, netx.Peer{})
	queue, messages := r.queue(map[string]any{"x-queue-type": "quorum", "x-delivery-limit": 1}), amqpNumbered(0, 10)
	r.put(queue, messages...)
	far, out := "cmq://"+porttest.Addr(t), r.queue(nil)
	start := func() *lab.Process {
		p := lab.Run(t, fmt.Sprintf(`{name: %[1]s, drain_timeout: 1s, endpoints: {rabbit: {connect: %[2]q}, far: {connect: %[3]q}},
			routes: {r: {from: "rabbit:%[1]s", to: "far:IN"}}}`, queue, r.url, far))
		p.WaitLog("target is down", 1)
		time.Sleep(500 * time.Millisecond) // for a source that fetches to do so
		return p
	}
	for range 3 {
		start().Stop()
	}
	start()
	lab.Run(t, fmt.Sprintf(`{name: %[1]s, endpoints: {rabbit: {connect: %[2]q}, near: {listen: %[3]q}},
		routes: {r: {from: "near:IN", to: "rabbit:%[1]s"}}}`, out, r.url, far))
	r.equal(amqpBodies(r.take(r.source(bridge.Subscription{Address: out}), len(messages), true)), amqpBodies(messages))
}

// RabbitMQ marks a dead letter as acquired before, though no reader of its new queue has had it.
func TestAMQPAStopReturnsNoDeadLettersBeyondItsWindow(t *testing.T) {
	t.Parallel()
	r := newAMQPRig(t, lab.Get(t).RabbitMQ, netx.Peer{})
	dead := r.queue(map[string]any{"x-queue-type": "quorum"})
	queue := r.queue(map[string]any{"x-queue-type": "quorum", "x-delivery-limit": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead})
	r.put(queue, amqpNumbered(0, 200)...)
	for _, sub := range []bridge.Subscription{{Address: queue, Window: 200}, {Address: queue, Window: 200}, {Address: dead, Window: 10}} {
		s := r.source(sub)
		r.take(s, sub.Window, false)
		r.check(s.Close(r.Context()))
	}
	returned := 0
	for _, m := range r.take(r.source(bridge.Subscription{Address: dead}), 200, true) {
		if m.Properties.Get("JMS_AMQP_MA_x-delivery-count").Present() {
			returned++
		}
	}
	r.equal(returned, 10)
}

func TestAMQPReturnsToAQuorumQueueAreReportedInTime(t *testing.T) {
	t.Parallel()
	r := newAMQPRig(t, lab.Get(t).RabbitMQ, netx.Peer{})
	var log strings.Builder
	sub := bridge.Subscription{Address: r.queue(map[string]any{"x-queue-type": "quorum"}), Log: slog.New(slog.NewTextHandler(&log, nil))}
	r.put(sub.Address, amqpNumbered(0, 3)...)
	for returns := range 11 {
		s := r.source(sub)
		r.take(s, 3, false)
		r.check(s.Close(r.Context()))
		r.equal(strings.Contains(log.String(), "returns="), returns == 10)
	}
}

func TestAMQPGetLeavesTheRestUntouched(t *testing.T) {
	onAMQPBrokers(t, func(r amqpRig) {
		queue := r.queue(map[string]any{"x-queue-type": "quorum", "x-delivery-limit": 0})
		r.put(queue, amqpNumbered(0, 100)...)
		for range 5 {
			r.equal(strings.Count(lab.Crossmq(r.TB, "", "get", r.url, queue, "-n", "3", "--timeout", "1m"), "\n"), 3)
		}
		rest := r.take(r.source(bridge.Subscription{Address: queue}), 85, true)
		r.equal(amqpBodies(rest), amqpBodies(amqpNumbered(15, 100)))
		r.equal(rest[0].Properties.Get(message.DeliveryCount).Present(), false)
	})
}

func TestAMQPAtMostOnce(t *testing.T) {
	onAMQPBrokers(t, func(r amqpRig) {
		sub := bridge.Subscription{Address: r.queue(nil), AtMostOnce: true}
		r.put(sub.Address, amqpNumbered(0, 3)...)
		s := r.source(sub)
		r.take(s, 3, false)
		r.check(s.Close(r.Context()))
		r.put(sub.Address, amqpNumbered(3, 4)...)
		r.equal(amqpBodies(r.take(r.source(sub), 1, true)), []string{"3"})
	})
}

func TestAMQPDurableSubscription(t *testing.T) {
	onAMQPBrokers(t, func(r amqpRig) {
		for _, instances := range [][2]string{{"", ""}, {"a", "b"}} {
			sub := bridge.Subscription{Address: "topic://" + lab.Name("prices"), ID: lab.Name("sub"), Instance: instances[0]}
			r.removeLater(sub.ID)
			r.check(r.source(sub).Close(r.Context()))
			passing := r.source(bridge.Subscription{Address: sub.Address, Temporary: true})
			r.put(sub.Address, amqpNumbered(0, 3)...)
			r.equal(amqpBodies(r.take(passing, 3, true)), []string{"0", "1", "2"})
			for range 25 { // more than a quorum queue's default delivery limit
				s := r.source(sub)
				r.take(s, 3, false)
				r.check(s.Close(r.Context()))
			}
			sub.Instance = instances[1]
			r.equal(amqpBodies(r.take(r.source(sub), 3, true)), []string{"0", "1", "2"})
			if sub.Instance != "" {
				sub.Instance = "standby"
				standby := r.source(sub)
				ctx, cancel := context.WithTimeout(r.Context(), 10*time.Second)
				r.check(standby.Close(ctx))
				cancel()
			}
		}
	})
}

func TestAMQPWildcardTopicGivesTheRealAddress(t *testing.T) {
	onAMQPBrokers(t, func(r amqpRig) {
		root := lab.Name("plant")
		s := r.source(bridge.Subscription{Address: "topic://" + root + ".#", Temporary: true})
		r.put("topic://"+root+".a.b", messagetest.Parse(`{"headers":{"JMSDestination":"topic://`+root+`.a.b"}}`))
		r.equal(r.take(s, 1, true)[0].Address, root+".a.b")
	})
}

// A message keeps the destination that it was first sent to, which must not steer the broker.
func TestAMQPFieldsDoNotSteerAMessage(t *testing.T) {
	onAMQPBrokers(t, func(r amqpRig) {
		for _, address := range []string{r.queue(nil), "topic://" + lab.Name("t")} {
			s := r.source(bridge.Subscription{Address: address, Temporary: true})
			for _, fields := range []string{
				`"headers":{"JMSDeliveryMode":2,"JMSDestination":"topic://elsewhere"}`,
				`"headers":{"JMSDeliveryMode":2,"JMSDestination":"queue:///elsewhere"}`,
				`"headers":{"JMSDeliveryMode":2,"JMSDestination":"temp-queue://elsewhere"}`,
				`"headers":{"JMSDeliveryMode":2},"properties":{"JMSXUserID":"someone-else"}`,
				`"headers":{"JMSDeliveryMode":2},"properties":{"JMS_AMQP_MA_x-cc":1}`,
				`"headers":{"JMSDeliveryMode":2},"properties":{"JMS_AMQP_MA_x-basic-expiration":"soon"}`,
				`"headers":{"JMSDeliveryMode":2},"properties":{"JMS_AMQP_MA_x-basic-priority":{"int":3}}`,
				`"headers":{"JMSDeliveryMode":2},"properties":{"JMS_AMQP_MA_x-basic-priority":-1}`,
				`"headers":{"JMSDeliveryMode":2},"properties":{"JMS_AMQP_MA_x-opt-routing-type":{"byte":0}}`,
				`"headers":{"JMSDeliveryMode":2},"properties":{"JMS_AMQP_MA_reserved":1}`,
			} {
				m := messagetest.Parse("{" + fields + "}")
				r.put(address, m)
				r.equal(messagetest.Canonical(&r.take(s, 1, true)[0]), messagetest.Canonical(&m))
			}
		}
	})
}

func TestAMQPFullMissingAndUnroutableTargetsAreRetried(t *testing.T) {
	t.Parallel()
	r := newAMQPRig(t, lab.Get(t).RabbitMQ, netx.Peer{})
	s := r.sink("")
	statuses := func(address string, n int) (statuses []bridge.Status) {
		outcomes, err := r.send(s, address, amqpNumbered(0, n)...)
		r.check(err)
		for _, o := range outcomes {
			statuses = append(statuses, o.Status)
		}
		return statuses
	}
	full := r.queue(map[string]any{"x-max-length": 2, "x-overflow": "reject-publish"})
	r.equal(statuses(full, 4), []bridge.Status{bridge.Accepted, bridge.Accepted, bridge.Retry, bridge.Retry})
	topic := "topic://" + lab.Name("nobody")
	unrouted, err := r.send(r.sink(topic), topic, amqpNumbered(0, 1)...)
	r.check(err)
	r.equal(unrouted[0].Status, bridge.Retry)

	missing := lab.Name("missing")
	r.equal(statuses(missing, 2), []bridge.Status{bridge.Retry, bridge.Retry})
	_, err = r.endpoint.OpenSource(t.Context(), bridge.Subscription{Address: missing, ID: missing})
	r.equal(strings.Contains(fmt.Sprint(err), "amqp:not-found"), true)
	r.check(r.lab.DeclareQueue(t.Context(), missing, nil))
	r.removeLater(missing)
	r.equal(statuses(missing, 1), []bridge.Status{bridge.Accepted})
}

// Each of these is either delivered or rejected within three connections, and its neighbours are delivered.
func TestAMQPAwkwardMessagesNeverLoop(t *testing.T) {
	onAMQPBrokers(t, func(r amqpRig) {
		with := func(name string, v message.Value) message.Message {
			return message.Message{Properties: message.Fields{{Name: name, Value: v}}}
		}
		untouched := func(sections string) (m message.Message) {
			new(mapping.Decoder).Decode(&m, []byte(sections+"\x00\x53\x77\x40"), 0)
			return m
		}
		text, long := message.StringValue("text"), message.StringValue(strings.Repeat("x", 2<<20))
		for name, awkward := range map[string]message.Message{
			"value not UTF-8":      untouched("\x00\x53\x74\xc1\x07\x02\xa1\x01p\xa1\x01\xff"),
			"repeated name":        untouched("\x00\x53\x74\xc1\x09\x04\xa1\x01p\x41\xa1\x01p\x42"),
			"subject not UTF-8":    untouched("\x00\x53\x73\xc0\x07\x04\x40\x40\x40\xa1\x01\xff"),
			"subject a symbol":     untouched("\x00\x53\x73\xc0\x07\x04\x40\x40\x40\xa3\x01s"),
			"priority an int":      untouched("\x00\x53\x70\xc0\x04\x02\x41\x54\x07"),
			"annotation not UTF-8": untouched("\x00\x53\x72\xc1\x09\x02\xa3\x03x-a\xa1\x01\xff"),
			"described annotation": with("JMS_AMQP_MA_x-a", message.DescribedValue(message.FromBits(message.ULong, 0x70), text)),
			"17 MiB":               {Body: message.Binary(make([]byte, 17<<20))},
			"long property":        with("p", long),
			"long name":            with(strings.Repeat("n", 70000), text),
			"long group":           with(message.GroupID, long),
			"delivery delay":       with("JMS_AMQP_MA_x-opt-delivery-delay", text),
			"deaths":               with("JMS_AMQP_MA_x-opt-deaths", text),
			"ingress time":         with("JMS_AMQP_MA_x-opt-ingress-time", text),
			"scheduled":            with("_AMQ_SCHED_DELIVERY", text),
			"far expiry":           messagetest.Parse(`{"headers":{"JMSExpiration":9223372036854775807}}`),
			"early timestamp":      messagetest.Parse(`{"headers":{"JMSTimestamp":-5,"JMSPriority":200}}`),
			"described body": {Body: message.Body{Kind: message.ObjectBody,
				Value: message.DescribedValue(message.FromBits(message.ULong, 0x70), text)}},
		} {
			queue := r.queue(nil)
			waiting, rejected := slices.Insert(amqpNumbered(0, 2), 1, awkward), 0
			var causes error
			for range 3 {
				outcomes, err := r.send(r.sink(queue), queue, waiting...)
				causes = errors.Join(causes, err)
				var left []message.Message
				for i, o := range outcomes {
					causes = errors.Join(causes, o.Cause)
					if o.Status == bridge.Rejected {
						rejected++
					} else if o.Status != bridge.Accepted {
						left = append(left, waiting[i])
					}
				}
				waiting = left
			}
			r.Logf("%s: %d rejected: %v", name, rejected, causes)
			if len(waiting) > 0 || rejected > 1 {
				r.Errorf("%s: %d left, %d rejected", name, len(waiting), rejected)
			}
		}
	})
}

func TestAMQPLogins(t *testing.T) {
	t.Parallel()
	l := lab.Get(t)
	trusting := func(ca string, certificates ...tls.Certificate) *tls.Config {
		pem, err := os.ReadFile(ca)
		roots := x509.NewCertPool()
		if err != nil || !roots.AppendCertsFromPEM(pem) {
			t.Fatal(ca, err)
		}
		return &tls.Config{RootCAs: roots, Certificates: certificates}
	}
	client, err := tls.LoadX509KeyPair(l.ClientCert, l.ClientKey)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		name, url string
		peer      netx.Peer
		refusal   string
	}{
		{"plain", l.RabbitMQ, netx.Peer{User: l.User, Password: l.Password}, ""},
		{"wrong password", l.RabbitMQ, netx.Peer{User: l.User, Password: "wrong"}, "refused the login"},
		{"missing virtual host", l.RabbitMQ, netx.Peer{Path: "/nowhere"}, "nowhere"},
		{"plain over TLS", l.RabbitMQTLS, netx.Peer{User: l.User, Password: l.Password, TLS: trusting(l.CA)}, ""},
		{"external", l.RabbitMQTLS, netx.Peer{TLS: trusting(l.CA, client)}, ""},
		{"anonymous over TLS", l.ArtemisTLS, netx.Peer{TLS: trusting(l.CA)}, ""},
		{"mutual TLS", l.ArtemisMTLS, netx.Peer{TLS: trusting(l.CA, client)}, ""},
		{"no client certificate", l.ArtemisMTLS, netx.Peer{TLS: trusting(l.CA)}, "certificate"},
		{"unknown authority", l.ArtemisTLS, netx.Peer{TLS: trusting(l.OtherCA)}, "unknown authority"},
		{"no TLS on a TLS port", l.RabbitMQTLS, netx.Peer{}, "amqps"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newAMQPRig(t, c.url, c.peer)
			if c.refusal != "" {
				if _, err := r.endpoint.OpenSink(t.Context(), bridge.Publication{ID: "out"}); !strings.Contains(fmt.Sprint(err), c.refusal) {
					t.Fatalf("got %v, want %q", err, c.refusal)
				}
				return
			}
			queue := r.queue(nil)
			r.put(queue, amqpNumbered(0, 1)...)
			r.equal(amqpBodies(r.take(r.source(bridge.Subscription{Address: queue}), 1, true)), []string{"0"})
		})
	}
}

func TestAMQPOwnUserIDIsNative(t *testing.T) {
	t.Parallel()
	l := lab.Get(t)
	r := newAMQPRig(t, l.RabbitMQ, netx.Peer{User: l.User, Password: l.Password})
	queue := r.queue(nil)
	r.put(queue, messagetest.Parse(`{"properties":{"JMSXUserID":"`+l.User+`"}}`))
	conn, err := goamqp.Dial(t.Context(), l.RabbitMQ, &goamqp.ConnOptions{SASLType: goamqp.SASLTypeAnonymous()})
	r.check(err)
	defer conn.Close()
	session, err := conn.NewSession(t.Context(), nil)
	r.check(err)
	receiver, err := session.NewReceiver(t.Context(), "/queues/"+queue, nil)
	r.check(err)
	m, err := receiver.Receive(t.Context(), nil)
	r.check(err)
	r.equal(string(m.Properties.UserID), l.User)
}

// amqpSession returns a session of go-amqp's, as an application would have.
func amqpSession(t testing.TB, url string) *goamqp.Session {
	t.Helper()
	conn, err := goamqp.Dial(t.Context(), url, &goamqp.ConnOptions{SASLType: goamqp.SASLTypeAnonymous()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	session, err := conn.NewSession(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	return session
}

func TestAMQPArtemisDropsARepeatedKey(t *testing.T) {
	t.Parallel()
	r := newAMQPRig(t, lab.Get(t).Artemis, netx.Peer{})
	queue := r.queue(nil)
	m := messagetest.Parse(`{"headers":{"JMSDeliveryMode":2,"JMSMessageID":"ID:1"},"properties":{"_AMQ_DUPL_ID":"own"},"text":"x"}`)
	for _, key := range []byte{1, 1, 2, 1} {
		batch := []bridge.Outbound{{Address: queue, Message: &m, Key: [16]byte{key}}}
		r.check(r.sink(queue).Send(t.Context(), batch))
		r.equal(batch[0].Outcome, bridge.Outcome{Status: bridge.Accepted})
	}
	r.put(queue, message.Message{Body: message.Text("last")})
	got := r.take(r.source(bridge.Subscription{Address: queue}), 3, true)
	r.equal(amqpBodies(got), []string{"x", "x", "last"})
	r.equal(messagetest.Canonical(&got[0]), messagetest.Canonical(&m))
}

// Two targets may each fail on one message, and a replayed one may fail again.
func TestAMQPArtemisKeepsEveryDeadLetterOfADuplicateID(t *testing.T) {
	t.Parallel()
	r := newAMQPRig(t, lab.Get(t).Artemis, netx.Peer{})
	queue := r.queue(nil)
	m := messagetest.Parse(`{"headers":{"JMSDeliveryMode":2},"properties":{"_AMQ_DUPL_ID":"own"},"text":"sent"}`)
	letter := messagetest.Parse(`{"headers":{"JMSDeliveryMode":2},"properties":{"_AMQ_DUPL_ID":"own","JMS_IBM_ExceptionReason":{"int":2030}},"text":"dead"}`)
	r.put(queue, m, m, letter, letter, message.Message{Body: message.Text("last")})
	source := r.source(bridge.Subscription{Address: queue})
	got := r.take(source, 4, true)
	r.equal(amqpBodies(got), []string{"sent", "dead", "dead", "last"})
	r.equal(messagetest.Canonical(&got[1]), messagetest.Canonical(&letter))

	r.put(queue, got[1])
	r.equal(amqpBodies(r.take(source, 1, true)), []string{"dead"})
}

func TestAMQPARabbitMQStreamIsReadOnlyAtMostOnce(t *testing.T) {
	t.Parallel()
	r := newAMQPRig(t, lab.Get(t).RabbitMQ, netx.Peer{})
	sub := bridge.Subscription{Address: r.queue(map[string]any{"x-queue-type": "stream"}), ID: lab.Name("reader")}
	_, err := r.endpoint.OpenSource(r.Context(), sub)
	r.equal(strings.Contains(fmt.Sprint(err), "the queue is a stream"), true)

	sub.AtMostOnce = true
	source := r.source(sub)
	r.put(sub.Address, messagetest.Parse(`{"properties":{"JMS_AMQP_MA_x-stream-filter-value":7},"text":"x"}`))
	r.equal(r.take(source, 1, false)[0].Properties.Get("JMS_AMQP_MA_x-stream-filter-value"), message.LongValue(7))
}

func TestAMQPFilterLeavesOtherMessages(t *testing.T) {
	onAMQPBrokers(t, func(r amqpRig) {
		sub := bridge.Subscription{Address: r.queue(nil), ID: lab.Name("reader"), Filter: "(n > 1) OR (JMSType = 'a')"}
		r.put(sub.Address, messagetest.Parse(`{"properties":{"n":1},"text":"left"}`),
			messagetest.Parse(`{"properties":{"n":2},"text":"n"}`), messagetest.Parse(`{"headers":{"JMSType":"a"},"text":"type"}`))
		if r.onRabbitMQ() {
			_, err := r.endpoint.OpenSource(r.Context(), sub)
			r.equal(strings.Contains(fmt.Sprint(err), "does not apply selectors"), true)
			return
		}
		r.equal(amqpBodies(r.take(r.source(sub), 2, true)), []string{"n", "type"})
		r.equal(amqpBodies(r.take(r.source(bridge.Subscription{Address: sub.Address}), 1, true)), []string{"left"})
	})
}
