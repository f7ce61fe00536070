//go:build lab

package conformance

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"
	"testing"

	goamqp "github.com/Azure/go-amqp"

	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/porttest"
)

// amqpSidecar is a crossmq whose listener's queue "up" leads through Kafka to "down", and whose topic does so through Mosquitto.
type amqpSidecar struct {
	amqpRig
	config  string
	process *lab.Process
}

func startAMQPSidecar(t *testing.T, scheme, settings, more string) *amqpSidecar {
	t.Parallel()
	s := &amqpSidecar{amqpRig: amqpRig{TB: t, lab: lab.Get(t)}}
	s.url = scheme + "://" + porttest.Addr(t)
	name := lab.Name("sidecar")
	s.check(s.lab.CreateTopic(t.Context(), name, 1, nil))
	t.Cleanup(func() { _ = s.lab.DeleteTopic(context.Background(), name) })
	s.config = fmt.Sprintf(`name: %s
%s
endpoints:
  app:
    listen: %s
    %s
    users:
      ann: {password: %q, publish: [up, down, unrouted], subscribe: [down]}
      lab-client: {publish: [up], subscribe: [down]}
  kafka: {connect: %q}
  mqtt: {connect: %q}
routes:
  up: {from: "app:up", to: "kafka:%[1]s"}
  down: {from: "kafka:%[1]s", to: "app:down"}
  topic_up: {from: "app:topic://up", to: "mqtt:%[1]s"}
  topic_down: {from: "mqtt:%[1]s", to: "app:topic://down"}
`, name, more, s.url, settings, strings.TrimSpace(lab.Crossmq(t, "secret\n", "passwd")), s.lab.Kafka, s.lab.MQTT)
	s.start()
	return s
}

func (s *amqpSidecar) start() {
	s.process = lab.Run(s.TB, s.config)
	s.process.WaitConnected(4)
}

func (s *amqpSidecar) playJMS(scenes ...string) {
	s.Helper()
	s.equal(strings.Fields(lab.RunJava(s.TB, "", "JmsListenerApp", append([]string{s.url}, scenes...)...)), scenes)
}

func TestAMQPListenerWithQpidJMS(t *testing.T) {
	s := startAMQPSidecar(t, "amqp", "", "")
	s.playJMS("bodies", "acknowledgements", "transactions", "selectors", "temporaries", "shared", "prefetched", "refusals")
	s.process.Stop()
}

func TestAMQPListenerCommitsMoreThanASessionsWindow(t *testing.T) {
	startAMQPSidecar(t, "amqp", "", "").playJMS("largeTransactions")
}

func TestAMQPListenerKeepsADurableSubscriptionOverAKill(t *testing.T) {
	s := startAMQPSidecar(t, "amqp", "", "data_dir: "+t.TempDir())
	s.playJMS("durableBefore")
	s.process.Kill()
	s.process = lab.Run(t, s.config)
	s.process.WaitLog("listening", 1)
	s.playJMS("durableAfter")
}

func TestAMQPListenerWithProton(t *testing.T) {
	s := startAMQPSidecar(t, "amqp", "", "")
	s.equal(lab.RunJava(t, "", "ProtonListenerApp", s.url), "{n=7} first 3 0\n{n=7} first 3 1\ncommitted null null 0\nrelayed null null 0\nleft 0\n")
}

func TestAMQPListenerWithGoAMQPAndACertificate(t *testing.T) {
	l := lab.Get(t)
	broker := strings.TrimSuffix(l.ClientCert, "lab-client.crt") + "lab-broker.pem"
	s := startAMQPSidecar(t, "amqps", fmt.Sprintf("tls: {cert: %q, ca: %q}", broker, l.CA), "")
	ca, err := os.ReadFile(l.CA)
	s.check(err)
	certificate, err := tls.LoadX509KeyPair(l.ClientCert, l.ClientKey)
	s.check(err)
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{certificate}}
	config.RootCAs.AppendCertsFromPEM(ca)
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	conn, err := goamqp.Dial(ctx, s.url, &goamqp.ConnOptions{TLSConfig: config, SASLType: goamqp.SASLTypeExternal("")})
	s.check(err)
	defer conn.Close()
	session, err := conn.NewSession(ctx, nil)
	s.check(err)
	for _, kind := range []string{"", "topic://"} {
		receiver, err := session.NewReceiver(ctx, kind+"down", &goamqp.ReceiverOptions{Credit: 50})
		s.check(err)
		sender, err := session.NewSender(ctx, kind+"up", nil)
		s.check(err)
		const n = 500
		for i := range uint16(n) {
			_, err := sender.SendWithReceipt(ctx, &goamqp.Message{Data: [][]byte{{0xc1, 0}}, ApplicationProperties: map[string]any{"n": i}}, nil)
			s.check(err)
		}
		for i := range uint16(n) {
			m, err := receiver.Receive(ctx, nil)
			s.check(err)
			s.equal([]any{m.GetData(), m.ApplicationProperties["n"], string(m.Properties.UserID)}, []any{[]byte{0xc1, 0}, i, "lab-client"})
			s.check(receiver.AcceptMessage(ctx, m))
		}
	}
}
