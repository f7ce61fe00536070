//go:build lab

package conformance

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/conformance/lab"
)

// mqttTools runs mosquitto_pub and mosquitto_sub on one listener, at QoS 1 and MQTT 5 unless told otherwise.
type mqttTools struct {
	t     *testing.T
	port  string
	login []string
}

func (c mqttTools) run(tool, topic, stdin string, args ...string) string {
	c.t.Helper()
	common := []string{"-h", "127.0.0.1", "-p", c.port, "-V", "5", "-q", "1", "-t", topic}
	return lab.Output(c.t, exec.CommandContext(c.t.Context(), tool, slices.Concat(common, c.login, args)...), stdin)
}

func (c mqttTools) pub(topic string, args ...string) {
	c.t.Helper()
	c.run(lab.Get(c.t).MosquittoPub, topic, "", args...)
}

func (c mqttTools) pubLines(topic string, lines []string, args ...string) {
	c.t.Helper()
	c.run(lab.Get(c.t).MosquittoPub, topic, strings.Join(lines, "\n")+"\n", append(args, "-l")...)
}

func (c mqttTools) sub(topic, format string, n int, args ...string) []string {
	c.t.Helper()
	out := c.run(lab.Get(c.t).MosquittoSub, topic, "", append(args, "-F", format, "-W", "60", "-C", strconv.Itoa(n))...)
	return strings.Split(strings.TrimSuffix(out, "\n"), "\n")
}

// watch leaves a session subscribed. The result resumes it, once, for n messages.
func (c mqttTools) watch(topic, format string, args ...string) func(n int) []string {
	c.t.Helper()
	session := append(args, "-c", "-i", lab.Name("watch"), "--retain-as-published")
	c.run(lab.Get(c.t).MosquittoSub, topic, "", append(session, "-E")...)
	return func(n int) []string { return c.sub(topic, format, n, session...) }
}

func mqttLab(t *testing.T) (*lab.Lab, mqttTools) {
	t.Parallel()
	l := lab.Get(t)
	return l, mqttTools{t: t, port: lab.Port(l.MQTT)}
}

func mqttEachVersion(t *testing.T, test func(t *testing.T, version string)) {
	t.Parallel()
	for _, version := range []string{"5", "3.1.1"} {
		t.Run(version, func(t *testing.T) { test(t, version) })
	}
}

// mqttRoute returns the configuration of one route. more holds further settings of the route.
func mqttRoute(name, fromURL, from, toURL, to, more string) string {
	return fmt.Sprintf("name: %s\nendpoints:\n  a: {connect: %q}\n  b: {connect: %q}\nroutes:\n  r: {from: %q, to: %q, %s}\n",
		name, fromURL, toURL, "a:"+from, "b:"+to, more)
}

func mqttStart(t *testing.T, config string) *lab.Process {
	t.Helper()
	p := lab.Run(t, config)
	p.WaitConnected(1)
	return p
}

func mqttExpect(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got  %.300q\nwant %.300q", got, want)
	}
}

func mqttNumbers(n int) (lines []string) {
	for i := range n {
		lines = append(lines, strconv.Itoa(i))
	}
	return lines
}

// mqttOwnBroker starts a Mosquitto with its default settings and these.
func mqttOwnBroker(t *testing.T, settings string) (address string, tools mqttTools) {
	t.Helper()
	address, tools, _ = mqttOwnBrokerProcess(t, settings)
	return address, tools
}

func mqttOwnBrokerProcess(t *testing.T, settings string) (address string, tools mqttTools, broker *lab.Process) {
	t.Helper()
	address = "mqtt://127.0.0.1:" + mqttFreePort(t)
	me, err := user.Current()
	mustSucceed(t, err)
	path := filepath.Join(t.TempDir(), "mosquitto.conf")
	text := fmt.Sprintf("user %s\nlistener %s 127.0.0.1\nallow_anonymous true\n%s\n", me.Username, lab.Port(address), settings)
	mustSucceed(t, os.WriteFile(path, []byte(text), 0o600))
	binary := filepath.Join(filepath.Dir(lab.Get(t).MosquittoPub), "..", "sbin", "mosquitto")
	broker = lab.Start(t, exec.Command(binary, "-c", path))
	broker.WaitLog(" running", 1)
	return address, mqttTools{t: t, port: lab.Port(address)}, broker
}

func TestMQTTSecuredListeners(t *testing.T) {
	mqttEachVersion(t, func(t *testing.T, version string) {
		l, tools := mqttLab(t)
		query := "?version=" + version
		trusting := query + "&tls.ca=" + url.QueryEscape(l.CA)
		as := func(password string) string {
			return "mqtt://" + l.User + ":" + password + "@" + lab.Addr(l.MQTTPassword) + query
		}
		for secured, tools := range map[string]mqttTools{
			l.MQTTTLS + trusting + "&tls.peer_name=" + url.QueryEscape("CN=lab-*,O=crossmq"):                                  tools,
			l.MQTTMTLS + trusting + "&tls.cert=" + url.QueryEscape(l.ClientCert) + "&tls.key=" + url.QueryEscape(l.ClientKey): tools,
			as(l.Password): {t: t, port: lab.Port(l.MQTTPassword), login: []string{"-u", l.User, "-P", l.Password}},
		} {
			name := lab.Name("secured")
			seen := tools.watch(name+"/out", "%p")
			p := mqttStart(t, mqttRoute(name, secured, name+"/in", secured, name+"/out", "accept_loss: true"))
			tools.pubLines(name+"/in", mqttNumbers(500))
			mqttExpect(t, seen(500), mqttNumbers(500)...)
			p.Stop()
		}
		for refused, want := range map[string]string{
			l.MQTTTLS + query + "&tls.ca=" + url.QueryEscape(l.OtherCA): "unknown authority",
			l.MQTTTLS + trusting + "&tls.peer_name=other":               "peer_name requires",
			l.MQTTMTLS + trusting:                                       "certificate required",
			as("not-the-password"):                                      "not authori",
		} {
			out, err := lab.Command(t, "put", refused, lab.Name("refused"), "--text", "x").CombinedOutput()
			if err == nil || !strings.Contains(strings.ToLower(string(out)), want) || strings.Contains(string(out), "not-the-password") {
				t.Errorf("want a failure with %q, got %v: %s", want, err, out)
			}
		}
	})
}

// The WebSocket listeners are Artemis's. Messages go from Mosquitto to there and back. Artemis 2.57.0 reorders
// MQTT messages, between Mosquitto's own clients too, so order over WebSocket is left to the adapter's tests.
func TestMQTTWebSocket(t *testing.T) {
	mqttEachVersion(t, func(t *testing.T, version string) {
		l, tools := mqttLab(t)
		plain := l.MQTT + "?version=" + version
		for _, ws := range []string{l.MQTTWS + "?version=" + version, l.MQTTWSS + "?version=" + version + "&tls.ca=" + url.QueryEscape(l.CA)} {
			name := lab.Name("ws")
			seen := tools.watch(name+"/out", "%p")
			back := mqttStart(t, mqttRoute(name+"-back", ws, name+"/via", plain, name+"/out", "accept_loss: true"))
			there := mqttStart(t, mqttRoute(name, plain, name+"/in", ws, name+"/via", "accept_loss: true"))
			lines := append(mqttNumbers(300), strings.Repeat("x", 500<<10))
			tools.pubLines(name+"/in", lines)
			mqttExpect(t, slices.Sorted(slices.Values(seen(len(lines)))), slices.Sorted(slices.Values(lines))...)
			there.Stop()
			back.Stop()
		}
	})
}

// With its default limit of 20 in flight, Mosquitto drops QoS 2 messages from a client that sends more.
func TestMQTTEveryQoSOnDefaultSettings(t *testing.T) {
	mqttEachVersion(t, func(t *testing.T, version string) {
		t.Parallel()
		broker, tools := mqttOwnBroker(t, "queue_qos0_messages true")
		for _, qos := range []string{"0", "1", "2"} {
			name, endpoint := lab.Name("qos"), broker+"?version="+version+"&qos="+qos
			seen := tools.watch(name+"/out", "%q %p", "-q", "2")
			p := mqttStart(t, mqttRoute(name, endpoint, name+"/in/+", endpoint, name+"/out", "accept_loss: true"))
			tools.pubLines(name+"/in/1", mqttNumbers(900), "-q", "2")
			var want []string
			for _, n := range mqttNumbers(900) {
				want = append(want, qos+" "+n)
			}
			mqttExpect(t, seen(900), want...)
			p.Stop()
		}
	})
}

func TestMQTTSharedSubscription(t *testing.T) {
	mqttEachVersion(t, func(t *testing.T, version string) {
		l, tools := mqttLab(t)
		name := lab.Name("shared")
		seen := tools.watch(name+"/out/+", "%t %p")
		for _, instance := range []string{"a", "b"} {
			mqttStart(t, "instance: "+instance+"\n"+mqttRoute(name, l.MQTT+"?version="+version, "$share/g/"+name+"/in/#", l.MQTT, name+"/out/"+instance, ""))
		}
		tools.pubLines(name+"/in/x", mqttNumbers(100))
		instances, payloads := map[string]bool{}, map[string]bool{}
		for _, line := range seen(100) {
			instance, payload, _ := strings.Cut(line, " ")
			instances[instance], payloads[payload] = true, true
		}
		if len(instances) != 2 || len(payloads) != 100 {
			t.Errorf("%d instances forwarded %d distinct messages", len(instances), len(payloads))
		}
	})
}

// A reload keeps the endpoint and the session, and must still change the subscription.
func TestMQTTReloadBeginsAndEndsSharing(t *testing.T) {
	mqttEachVersion(t, func(t *testing.T, version string) {
		t.Parallel()
		broker, tools, mosquitto := mqttOwnBrokerProcess(t, "log_type all")
		name, path := lab.Name("role"), filepath.Join(t.TempDir(), "crossmq.yaml")
		configure := func(replicas, query string) {
			config := "instance: a\n" + mqttRoute(name, broker+"?version="+version+query, "in", broker, "out", "replicas: "+replicas)
			mustSucceed(t, os.WriteFile(path, []byte(config), 0o600))
		}
		configure("auto", "")
		p := lab.Start(t, lab.Command(t, "run", "-c", path))
		p.WaitConnected(1)
		for i, replicas := range []string{"share", "auto"} {
			if replicas == "auto" && version == "3.1.1" {
				configure(replicas, "&retired=a")
			} else {
				configure(replicas, "")
			}
			p.WaitConnected(2 + i)
			tools.pub("in", "-m", "shows the old subscription")
			mosquitto.WaitLog("Sending UNSUBACK", i+1)
			seen := tools.watch("out", "%p")
			tools.pubLines("in", mqttNumbers(5))
			mqttExpect(t, seen(5), mqttNumbers(5)...)
		}
	})
}

func TestMQTTRetainedIsForwardedOnceAndCleared(t *testing.T) {
	l, tools := mqttLab(t)
	far, farTools := mqttOwnBroker(t, "")
	name := lab.Name("lamp")
	lamp, config := name+"/3", mqttRoute(name, l.MQTT, name+"/#", far, "${address}", "")
	first, all := farTools.watch(lamp, "%p"), farTools.watch(lamp, "%r %p")
	tools.pub(lamp, "-r", "-m", "on")
	p := mqttStart(t, config)
	first(1)
	mqttExpect(t, farTools.sub(lamp, "%r %p", 1), "1 on")
	p.Stop()

	mqttStart(t, config)
	tools.pub(lamp, "-r", "-n")
	tools.pub(lamp, "-m", "live")
	mqttExpect(t, all(3), "1 on", "1 ", "0 live")
	// Retained messages come in the order of the filters, so the lamp's would be first.
	farTools.pub(name+"/other", "-r", "-m", "other")
	mqttExpect(t, farTools.sub(lamp, "%p", 1, "-t", name+"/other"), "other")
}

func TestMQTTSkipAndForceRetained(t *testing.T) {
	mqttEachVersion(t, func(t *testing.T, version string) {
		l, tools := mqttLab(t)
		name, endpoint := lab.Name("retain"), l.MQTT+"?version="+version
		seen := tools.watch(name+"/out", "%r %p")
		tools.pub(name+"/in", "-r", "-m", "stored")
		mqttStart(t, mqttRoute(name, endpoint+"&skip_retained=true", name+"/in", endpoint+"&retain=always", name+"/out", "accept_loss: true"))
		tools.pub(name+"/in", "-m", "live")
		mqttExpect(t, seen(1), "1 live")
	})
}

func TestMQTTSessionOutlivesAKill(t *testing.T) {
	mqttEachVersion(t, func(t *testing.T, version string) {
		l, tools := mqttLab(t)
		// This target takes no connection without a password.
		down := l.MQTTPassword
		for _, qos := range []string{"1", "2"} {
			name, from, want := lab.Name("resume"), l.MQTT+"?version="+version+"&qos="+qos, mqttNumbers(20)
			seen := tools.watch(name+"/out", "%p")
			p := mqttStart(t, mqttRoute(name, from, name+"/in", down, name+"/out", ""))
			tools.pubLines(name+"/in", want[:10], "-q", "2")
			p.WaitLog("not authorized", 1)
			p.Kill()
			tools.pubLines(name+"/in", want[10:], "-q", "2")
			mqttStart(t, mqttRoute(name, from, name+"/in", l.MQTT, name+"/out", ""))
			mqttExpect(t, seen(20), want...)
		}
	})
}

func TestMQTTNativeProperties(t *testing.T) {
	l, tools := mqttLab(t)
	const format = "%F|%C|%R|%D|%P|%p|%E"
	name := lab.Name("native")
	properties := []string{
		"-D", "publish", "payload-format-indicator", "1", "-D", "publish", "content-type", "text/plain",
		"-D", "publish", "response-topic", "re/1", "-D", "publish", "correlation-data", "REQ-7",
		"-D", "publish", "user-property", "a", "1", "-D", "publish", "user-property", "a", "2",
		"-D", "publish", "message-expiry-interval", "600", "-m", "é",
	}
	check := func(got, pattern string) {
		t.Helper()
		if !regexp.MustCompile(pattern).MatchString(got) {
			t.Errorf("got  %s\nwant %s", got, pattern)
		}
	}

	seen := tools.watch(name+"/out", format)
	mqttStart(t, mqttRoute(name, l.MQTT, name+"/in", l.MQTT, name+"/out", ""))
	tools.pub(name+"/in", properties...)
	tools.pub(name+"/in", "-m", "plain")
	got := seen(2)
	check(got[0], `^1\|text/plain\|re/1\|REQ-7\|a:1 a:2\|é\|(600|5\d\d)$`)
	check(got[1], `^\|\|\|\|\|plain\|$`)

	tools.pub(name+"/kept", append(properties, "-r")...)
	line := lab.Crossmq(t, "", "get", l.MQTT, name+"/kept", "-n", "1", "--timeout", "1m")
	for _, want := range []string{
		`"content-type":"text/plain"`, `"JMSReplyTo":"topic://re/1"`, `"JMSCorrelationID":"REQ-7"`, `"JMSExpiration":\d{13}`,
		`"a":"1","a":"2","JMS_MQTT_Retain":true`, `"text":"é"`,
	} {
		check(line, want)
	}

	seen = tools.watch(name+"/put", format)
	lab.Crossmq(t, `{"headers":{"JMSReplyTo":"queue://QM2/APP.REPLY","JMSCorrelationID":"REQ-7","JMSPriority":7},`+
		`"properties":{"line":{"int":4},"":"","note":"a\nb"},"text":"x"}`, "put", l.MQTT, name+"/put")
	check(seen(1)[0], `^1\|\|APP.REPLY\|REQ-7\|JMSPriority:7 line:4 \S+ note:610a62 cmq:\S+\|x\|$`)
}

func TestMQTTBrokerLimitsDeadLetterOneMessage(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"max_packet_size 1000", "message_size_limit 1000"} {
		t.Run(limit, func(t *testing.T) {
			l, tools := mqttLab(t)
			far, farTools := mqttOwnBroker(t, limit+"\nmax_qos 1\nretain_available false")
			name := lab.Name("limit")
			seen, dead := farTools.watch(name+"/out", "%q %r %p"), tools.watch(name+"/dead", "%l")
			mqttStart(t, mqttRoute(name, l.MQTT, name+"/in", far+"?qos=2", name+"/out", "dead_letter: 'a:"+name+"/dead'"))
			tools.pubLines(name+"/in", []string{"first", strings.Repeat("x", 2000), "last"}, "-r")
			mqttExpect(t, seen(2), "1 0 first", "1 0 last")
			mqttExpect(t, dead(1), "2000")
		})
	}
}
