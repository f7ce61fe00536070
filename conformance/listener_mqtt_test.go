//go:build lab

package conformance

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	paho311 "github.com/eclipse/paho.mqtt.golang"

	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/porttest"
)

func mqttFreePort(t *testing.T) string { return lab.Port("tcp://" + porttest.Addr(t)) }

// mqttThrough starts a listener whose topic "there" goes to a broker's address, which comes back as "back".
func mqttThrough(t *testing.T, scheme, settings, broker, address string) (port string) {
	port = mqttFreePort(t)
	lab.Run(t, fmt.Sprintf(`name: %s
endpoints:
  app: {listen: "%s://127.0.0.1:%s", %s}
  broker: {connect: %q}
routes:
  there: {from: "app:there", to: "broker:%s"}
  back: {from: "broker:%[6]s", to: "app:back"}
`, lab.Name("listener"), scheme, port, settings, broker, address)).WaitConnected(2)
	return port
}

// mqttListenerTLS borrows the certificate of the lab's brokers.
func mqttListenerTLS(l *lab.Lab, more string) string {
	base := filepath.Join(filepath.Dir(l.CA), lab.ServerName)
	return fmt.Sprintf("tls: {cert: %q, key: %q, %s}", base+".crt", base+".key", more)
}

func mqttAwait[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(lab.Patience):
		t.Fatal("nothing came")
	}
	return v
}

func TestMQTTListenerMosquittoToolsThroughRabbitMQ(t *testing.T) {
	l, _ := mqttLab(t)
	queue := lab.Name("listener")
	mustSucceed(t, l.DeclareQueue(t.Context(), queue, nil))
	port := mqttThrough(t, "mqtts", mqttListenerTLS(l, fmt.Sprintf("ca: %q", l.CA)), l.RabbitMQ+"?dialect=rabbitmq", queue)
	tools := mqttTools{t, port, []string{"--cafile", l.CA, "--cert", l.ClientCert, "--key", l.ClientKey}}

	tools.pub("there", "-m", "order", "-D", "publish", "correlation-data", "c-1", "-D", "publish", "content-type", "text/x",
		"-D", "publish", "user-property", "region", "north", "-D", "publish", "user-property", "JMSXUserID", "root")
	got := tools.sub("back", "%p|%C|%D|%P", 1)[0]
	if !strings.HasPrefix(got, "order|text/x|c-1|") || !strings.Contains(got, "region:north") ||
		!strings.Contains(got, "JMSXUserID:lab-client") || strings.Contains(got, "root") {
		t.Errorf("got %q", got)
	}

	common := append([]string{"-h", "127.0.0.1", "-p", port, "-q", "1"}, tools.login...)
	// The two refusals: a publish with no route, and a subscriber that would lose headers.
	for want, cmd := range map[string]*exec.Cmd{
		"Topic Name invalid": exec.CommandContext(t.Context(), l.MosquittoPub, append(common, "-V", "5", "-t", "nowhere", "-m", "x")...),
		"denied":             exec.CommandContext(t.Context(), l.MosquittoSub, append([]string{"-V", "311", "-t", "back", "-W", "30"}, common...)...),
	} {
		if out, _ := cmd.CombinedOutput(); !strings.Contains(string(out), want) {
			t.Errorf("want %q, got %q", want, out)
		}
	}
}

func TestMQTTListenerMosquittoToolsAtEveryQoS(t *testing.T) {
	mqttEachVersion(t, func(t *testing.T, version string) {
		l, _ := mqttLab(t)
		for _, qos := range []string{"0", "1", "2"} {
			port := mqttThrough(t, "mqtt", "accept_loss: true", l.Artemis+"?dialect=artemis", lab.Name("listener"))
			tools, want := mqttTools{t, port, []string{"-V", strings.ReplaceAll(version, ".", ""), "-q", qos}}, mqttNumbers(500)
			tools.pubLines("there", want)
			mqttExpect(t, tools.sub("back", "%p", len(want)), want...)
		}
	})
}

func TestMQTTListenerWillOfAKilledClient(t *testing.T) {
	l, _ := mqttLab(t)
	tools := mqttTools{t: t, port: mqttThrough(t, "mqtt", "", l.Artemis, lab.Name("listener"))}
	tools.pub("there", "-m", "alive")
	doomed := lab.Start(t, exec.CommandContext(t.Context(), l.MosquittoSub, "-h", "127.0.0.1", "-p", tools.port, "-V", "5", "-t", "back",
		"--will-topic", "there", "--will-payload", "gone", "-D", "will", "content-type", "text/will"))
	doomed.WaitLog("alive", 1)
	doomed.Kill()
	mqttExpect(t, tools.sub("back", "%p %C", 1), "gone text/will")
}

// runWillBridge listens on the tools' port, and takes what is published on "there" to the target's topic.
func (c mqttTools) runWillBridge(topic, target, setting string) *lab.Process {
	p := lab.Run(c.t, fmt.Sprintf(`name: %s
%s
endpoints:
  app: {listen: "mqtt://127.0.0.1:%s"}
  broker: {connect: %q}
routes:
  there: {from: "app:there", to: "broker:%[1]s"}
  own: {from: "app:hello", to: "app:hello"}
`, topic, setting, c.port, target))
	p.WaitConnected(2)
	return p
}

func TestMQTTListenerWillsOutliveTheBridge(t *testing.T) {
	l, broker := mqttLab(t)
	for name, end := range map[string]func(*lab.Process){"stop": (*lab.Process).Stop, "kill": (*lab.Process).Kill} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tools, broker, topic, dir := mqttTools{t: t, port: mqttFreePort(t)}, mqttTools{t: t, port: broker.port}, lab.Name("wills"), t.TempDir()
			start := func(target string) *lab.Process {
				return tools.runWillBridge(topic, target, fmt.Sprintf("data_dir: %q", dir))
			}
			client := func(id string, args ...string) *lab.Process {
				p := lab.Start(t, exec.CommandContext(t.Context(), l.MosquittoSub, append([]string{"-h", "127.0.0.1", "-p", tools.port,
					"-V", "5", "-t", "hello", "-c", "-i", id, "--will-topic", "there", "--will-qos", "1", "--will-payload", id + " is gone"}, args...)...))
				p.WaitLog("welcome", 1)
				return p
			}
			seen, down := broker.watch(topic, "%p"), "mqtt://"+porttest.Addr(t)
			p := start(down)
			tools.pub("hello", "-r", "-m", "welcome")
			clients := []*lab.Process{
				client("old", "-V", "311"),
				client("late", "-D", "will", "will-delay-interval", "1"),
				client("patient", "-D", "will", "will-delay-interval", "3600"),
			}
			end(p)
			for _, c := range clients {
				c.Kill()
			}
			end(start(down))
			start(l.MQTT)
			tools.pub("there", "-c", "-i", "patient", "-m", "patient is back")
			got := seen(3)
			slices.Sort(got)
			mqttExpect(t, got, "late is gone", "old is gone", "patient is back")
		})
	}
}

func TestMQTTListenerWillAtAStopWithoutADisk(t *testing.T) {
	l, broker := mqttLab(t)
	topic := lab.Name("wills")
	seen := broker.watch(topic, "%p")
	for _, target := range []string{"mqtt://" + porttest.Addr(t), l.MQTT} {
		tools := mqttTools{t: t, port: mqttFreePort(t)}
		p := tools.runWillBridge(topic, target, "")
		tools.pub("hello", "-r", "-m", "welcome")
		client := lab.Start(t, exec.CommandContext(t.Context(), l.MosquittoSub, "-h", "127.0.0.1", "-p", tools.port, "-t", "hello",
			"--will-topic", "there", "--will-payload", "gone"))
		client.WaitLog("welcome", 1)
		p.Stop()
		client.Kill()
	}
	mqttExpect(t, seen(1), "gone")
}

func TestMQTTListenerPaho5ThroughKafka(t *testing.T) {
	l, _ := mqttLab(t)
	topic := lab.Name("listener")
	mustSucceed(t, l.CreateTopic(t.Context(), topic, 1, nil))
	conn, err := net.Dial("tcp", "127.0.0.1:"+mqttThrough(t, "mqtt", "", l.Kafka, topic))
	mustSucceed(t, err)
	defer conn.Close()
	want := append(mqttNumbers(200), strings.Repeat("large", 100_000))
	arrived := make(chan *paho.Publish, len(want))
	client := paho.NewClient(paho.ClientConfig{Conn: packets.NewThreadSafeConn(conn), OnPublishReceived: []func(paho.PublishReceived) (bool, error){
		func(r paho.PublishReceived) (bool, error) { arrived <- r.Packet; return true, nil },
	}})
	_, err = client.Connect(t.Context(), &paho.Connect{CleanStart: true, KeepAlive: 30})
	mustSucceed(t, err)
	_, err = client.Subscribe(t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "back", QoS: 2}}})
	mustSucceed(t, err)
	for i, text := range want {
		_, err := client.PublishWithOptions(t.Context(), &paho.Publish{Topic: "there", QoS: 2, Payload: []byte(text), Properties: &paho.PublishProperties{
			CorrelationData: []byte{0, byte(i)}, ResponseTopic: "answers", User: paho.UserProperties{{Key: "n", Value: fmt.Sprint(i)}},
		}}, paho.PublishOptions{Method: paho.PublishMethod_AsyncSend})
		mustSucceed(t, err)
	}
	for i, text := range want {
		p := mqttAwait(t, arrived)
		if f := p.Properties; string(p.Payload) != text || p.QoS != 2 || f.User.Get("n") != fmt.Sprint(i) ||
			f.ResponseTopic != "answers" || string(f.CorrelationData) != string([]byte{0, byte(i)}) {
			t.Fatalf("message %d is %.300v", i, p)
		}
	}
	mustSucceed(t, client.Disconnect(&paho.Disconnect{}))
}

func TestMQTTListenerPaho311OverWebSocketThroughArtemis(t *testing.T) {
	l, _ := mqttLab(t)
	ca, err := os.ReadFile(l.CA)
	mustSucceed(t, err)
	trusted := &tls.Config{RootCAs: x509.NewCertPool()}
	trusted.RootCAs.AppendCertsFromPEM(ca)
	wait := func(token paho311.Token) {
		t.Helper()
		mqttAwait(t, token.Done())
		mustSucceed(t, token.Error())
	}
	for scheme, settings := range map[string]string{"ws": "", "wss": mqttListenerTLS(l, "")} {
		port := mqttThrough(t, scheme, "accept_loss: true, "+settings, l.Artemis+"?dialect=artemis", lab.Name("listener"))
		client := paho311.NewClient(paho311.NewClientOptions().AddBroker(scheme + "://127.0.0.1:" + port + "/mqtt").SetTLSConfig(trusted))
		want := append(mqttNumbers(200), strings.Repeat("large", 100_000))
		arrived := make(chan string, len(want))
		wait(client.Connect())
		wait(client.Subscribe("back", 1, func(_ paho311.Client, m paho311.Message) { arrived <- string(m.Payload()) }))
		var last paho311.Token
		for _, text := range want {
			last = client.Publish("there", 1, false, text)
		}
		wait(last)
		for i, text := range want {
			if got := mqttAwait(t, arrived); got != text {
				t.Fatalf("%s: message %d is %.20q", scheme, i, got)
			}
		}
		client.Disconnect(1000)
	}
}

func TestMQTTListenerStateOutlivesAKill(t *testing.T) {
	t.Parallel()
	port := mqttFreePort(t)
	config := fmt.Sprintf(`name: %s
data_dir: %q
endpoints:
  app: {listen: "mqtt://127.0.0.1:%s"}
routes:
  broker: {from: "app:#", to: "app:${address}"}
`, lab.Name("listener"), t.TempDir(), port)
	p, tools, want := mqttStart(t, config), mqttTools{t: t, port: port}, mqttNumbers(50)
	sessions := []func(int) []string{tools.watch("a/+", "%p", "-q", "2"), tools.watch("a/#", "%p", "-V", "311"), tools.watch("$share/g/a/b", "%p")}
	tools.pub("lamp", "-r", "-m", "on")
	tools.pubLines("a/b", want[:48], "-q", "2")

	// A publisher that misses the PUBREC sends its message again, after the kill.
	publish := func(text string, release bool) {
		conn, err := net.Dial("tcp", "127.0.0.1:"+port)
		mustSucceed(t, err)
		defer conn.Close()
		mustSucceed(t, conn.SetDeadline(time.Now().Add(lab.Patience)))
		steps := []packets.Packet{
			&packets.Connect{ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: "once", Properties: &packets.Properties{SessionExpiryInterval: new(uint32(600))}},
			&packets.Publish{Topic: "a/b", QoS: 2, PacketID: 1, Payload: []byte(text), Properties: &packets.Properties{}},
		}
		if release {
			steps = append(steps, &packets.Pubrel{PacketID: 1})
		}
		for _, step := range steps {
			_, err := step.WriteTo(conn)
			mustSucceed(t, err)
			_, err = packets.ReadPacket(conn)
			mustSucceed(t, err)
		}
	}
	publish(want[48], false)
	p.Kill()
	mqttStart(t, config)
	publish(want[48], true)
	publish(want[49], true)
	for _, seen := range sessions {
		mqttExpect(t, seen(len(want)), want...)
	}
	mqttExpect(t, tools.sub("lamp", "%r %p", 1), "1 on")
}

// mosquitto_sub prints a QoS 2 message when its PUBREL comes. A link that loses those and then breaks leaves them
// to the next connection.
func TestMQTTListenerKeepsQoS2InOrderAcrossALostLink(t *testing.T) {
	t.Parallel()
	const breaks, lost = 4, 30
	port := mqttFreePort(t)
	mqttStart(t, fmt.Sprintf("name: order\nendpoints:\n  app: {listen: 'mqtt://127.0.0.1:%s', max_in_flight: %d}\n"+
		"routes:\n  r: {from: 'app:#', to: 'app:${address}'}\n", port, lost))
	link, err := net.Listen("tcp", "127.0.0.1:0")
	mustSucceed(t, err)
	var relays sync.WaitGroup
	defer relays.Wait()
	defer link.Close()
	relays.Go(func() {
		for connection := 0; ; connection++ { // the first only subscribes
			client, err := link.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", "127.0.0.1:"+port)
			if err != nil {
				t.Error(err)
				return
			}
			relays.Go(func() { _, _ = io.Copy(server, client); server.Close() })
			var raw bytes.Buffer
			releases, passed := 0, 20+7*connection // so that the identifiers wrap around among some that are lost
			for from := io.TeeReader(server, &raw); ; raw.Reset() {
				p, err := packets.ReadPacket(from)
				if err != nil {
					break
				}
				if p.Type == packets.PUBREL && connection <= breaks {
					if releases++; releases == passed+lost {
						break
					} else if releases > passed {
						continue
					}
				}
				_, _ = raw.WriteTo(client)
			}
			client.Close()
		}
	})
	direct, relayed := mqttTools{t: t, port: port}, mqttTools{t: t, port: lab.Port("tcp://" + link.Addr().String())}
	seen, want := relayed.watch("a", "%p", "-q", "2", "-D", "connect", "receive-maximum", "100"), mqttNumbers(300)
	direct.pubLines("a", want, "-q", "2")
	mqttExpect(t, seen(len(want)), want...)
}

func TestMQTTListenerEnvelopeCannotForgeTheUser(t *testing.T) {
	l, _ := mqttLab(t)
	port, queue := mqttFreePort(t), lab.Name("listener")
	mqttStart(t, fmt.Sprintf(`name: %s
endpoints:
  app: {listen: "mqtt://127.0.0.1:%s", envelope: mq, identity: gateway}
  broker: {connect: %q}
routes:
  there: {from: "app:there", to: "broker:%[1]s"}
`, queue, port, l.Artemis))
	lab.Crossmq(t, `{"properties":{"JMSXUserID":"root","region":"north"},"text":"order"}`+"\n", "put", "mqtt://127.0.0.1:"+port+"?version=3.1.1&envelope=mq", "there")
	if got := lab.Crossmq(t, "", "get", l.Artemis, queue, "-n", "1", "--timeout", "1m"); !strings.Contains(got, `"gateway"`) || !strings.Contains(got, "north") || strings.Contains(got, "root") {
		t.Errorf("got %s", got)
	}
}
