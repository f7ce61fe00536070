//go:build lab

package conformance

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
)

// suiteBroker is one way for crossmq to reach one of the lab's brokers.
// A new adapter joins every test of the suite by an entry in suiteBrokers.
type suiteBroker struct {
	name     string
	listener string // the lab's URL
	settings string // the endpoint's settings, as a URL query
	reading  readingStyle
	declare  func(t *testing.T, name string) // nil if addresses need no making
	made     chan string                     // the unused addresses of a broker that cannot make more
	outsider outsider
	// stamp is a field that the protocol always has, and stampValue how its value starts if none was sent.
	stamp, stampValue string
}

// readingStyle is what happens to a message when it is read.
type readingStyle int

const (
	takenFromQueue readingStyle = iota
	keptInLog
	copiedToSubscribers
)

func suiteBrokers(t *testing.T) []suiteBroker {
	l := lab.Get(t)
	declareQueue := func(t *testing.T, name string) { mustSucceed(t, l.DeclareQueue(t.Context(), name, nil)) }
	createTopic := func(t *testing.T, name string) { mustSucceed(t, l.CreateTopic(t.Context(), name, 4, nil)) }
	return []suiteBroker{
		{
			name: "Artemis", listener: l.Artemis, settings: "dialect=artemis", reading: takenFromQueue,
			outsider: qpidJMS{url: l.Artemis}, stamp: "headers.JMSDeliveryMode", stampValue: "2",
		},
		{
			name: "RabbitMQ", listener: l.RabbitMQ, settings: "dialect=rabbitmq", reading: takenFromQueue, declare: declareQueue,
			outsider: qpidJMS{url: l.RabbitMQ, prefix: "/queues/"}, stamp: "headers.JMSDeliveryMode", stampValue: "2",
		},
		{
			name: "MQTT5", listener: l.MQTT, reading: copiedToSubscribers,
			outsider: mosquitto5{mosquittoTools{l, "5"}},
		},
		{
			name: "MQTT311", listener: l.MQTT, settings: "version=3.1.1&envelope=mq", reading: copiedToSubscribers,
			outsider: mosquittoMQ{mosquittoTools{l, "311"}},
		},
		{
			name: "Kafka", listener: l.Kafka, reading: keptInLog, declare: createTopic,
			outsider: kafkaJava{lab.Addr(l.Kafka)}, stamp: "headers.JMSTimestamp",
		},
	}
}

// onEveryBroker runs test once for each of the lab's brokers, and for a bridge that serves as one.
func onEveryBroker(t *testing.T, test func(*testing.T, suiteBroker)) {
	onEach(t, suiteBrokers(t), test)
	onNative(t, test)
}

// onNative starts its bridge only when the test's turn has come, since a command's time is limited.
func onNative(t *testing.T, test func(*testing.T, suiteBroker)) {
	t.Run("Native", func(t *testing.T) {
		t.Parallel()
		test(t, nativeBroker(t))
	})
}

// onEach runs test once for each broker, in parallel.
func onEach(t *testing.T, brokers []suiteBroker, test func(*testing.T, suiteBroker)) {
	t.Parallel()
	for _, b := range brokers {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			test(t, b)
		})
	}
}

func (b suiteBroker) url() string { return strings.TrimSuffix(b.listener+"?"+b.settings, "?") }

// address returns a new, empty queue or topic.
func (b suiteBroker) address(t *testing.T) string {
	if b.made != nil {
		name, ok := <-b.made
		if !ok {
			t.Fatal("the broker has no more queues")
		}
		return name
	}
	name := lab.Name("suite")
	if b.declare != nil {
		b.declare(t, name)
	}
	return name
}

// through returns the broker as reached by way of a new proxy.
func (b suiteBroker) through(t *testing.T) (suiteBroker, *faultProxy) {
	proxy := newFaultProxy(t, lab.Addr(b.listener))
	b.listener = strings.Replace(b.listener, lab.Addr(b.listener), proxy.addr(), 1)
	return b, proxy
}

// oneRoute returns a configuration with endpoints named source and target.
// More settings of the route may be appended, indented by four spaces.
func oneRoute(source suiteBroker, from string, target suiteBroker, to string) string {
	return fmt.Sprintf(`name: %s
endpoints:
  source: {connect: %q}
  target: {connect: %q}
routes:
  route:
    from: source:%s
    to: target:%s
`, lab.Name("bridge"), source.url(), target.url(), from, to)
}

func runConnected(t *testing.T, config string) *lab.Process {
	t.Helper()
	bridge := lab.Run(t, config)
	bridge.WaitConnected(1)
	return bridge
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(lab.Patience); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain for", what)
		}
	}
}

func mustSucceed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
