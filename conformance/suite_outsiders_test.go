//go:build lab

package conformance

import (
	"encoding/hex"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/conformance/lab"
)

// plainOrder is what every protocol's ordinary clients can say and see.
type plainOrder struct{ Text, Correlation, Region string }

// outsider is a client that shares no code with crossmq. It puts each field
// where its protocol's applications would, and looks for it only there.
type outsider interface {
	send(t *testing.T, address string, orders []plainOrder)
	// subscribe returns once messages to address are kept. receive waits for n of them.
	subscribe(t *testing.T, address string) (receive func(n int) []plainOrder)
}

func eachAs[From, To any](list []From, convert func(From) To) []To {
	var converted []To
	for _, item := range list {
		converted = append(converted, convert(item))
	}
	return converted
}

func fromHex(t *testing.T, digits string) string {
	data, err := hex.DecodeString(digits)
	mustSucceed(t, err)
	return string(data)
}

type qpidJMS struct{ url, prefix string }

// sendViews returns the messages as the sender sees them afterwards, with their ids and times.
func (c qpidJMS) sendViews(t *testing.T, address string, views []jmsView) (sent []jmsView) {
	jmsPeer.call(t, "send", map[string]any{"url": c.url, "address": c.prefix + address, "messages": views}, &sent)
	return sent
}

func (c qpidJMS) receiveViews(t *testing.T, address string, n int) (views []jmsView) {
	jmsPeer.call(t, "receive", map[string]any{"url": c.url, "address": c.prefix + address, "count": n}, &views)
	return views
}

func (c qpidJMS) send(t *testing.T, address string, orders []plainOrder) {
	c.sendViews(t, address, eachAs(orders, func(o plainOrder) jmsView {
		return jmsView{
			Kind: "text", Body: []string{"String:" + o.Text},
			Headers:    map[string]string{"JMSCorrelationID": o.Correlation},
			Properties: map[string]string{"region": "String:" + o.Region},
		}
	}))
}

func (c qpidJMS) subscribe(t *testing.T, address string) func(int) []plainOrder {
	return func(n int) []plainOrder {
		return eachAs(c.receiveViews(t, address, n), func(v jmsView) plainOrder {
			class, text, _ := strings.Cut(strings.Join(v.Body, ","), ":")
			if class == "byte[]" { // a Kafka value does not say that it is text
				text = fromHex(t, text)
			}
			return plainOrder{text, v.Headers["JMSCorrelationID"], strings.TrimPrefix(v.Properties["region"], "String:")}
		})
	}
}

type kafkaJava struct{ addr string }

func (c kafkaJava) receiveViews(t *testing.T, address string, n int) (views []kafkaView) {
	kafkaPeer.call(t, "receive", map[string]any{"url": c.addr, "address": address, "count": n}, &views)
	return views
}

func (c kafkaJava) send(t *testing.T, address string, orders []plainOrder) {
	views := eachAs(orders, func(o plainOrder) kafkaView {
		return kafkaView{"acct-1", o.Text, map[string]string{"JMSCorrelationID": o.Correlation, "region": o.Region}}
	})
	kafkaPeer.call(t, "send", map[string]any{"url": c.addr, "address": address, "messages": views}, new(any))
}

func (c kafkaJava) subscribe(t *testing.T, address string) func(int) []plainOrder {
	return func(n int) []plainOrder {
		return eachAs(c.receiveViews(t, address, n), func(v kafkaView) plainOrder {
			return plainOrder{v.Value, v.Headers["JMSCorrelationID"], v.Headers["region"]}
		})
	}
}

// mosquittoTools runs mosquitto_pub and mosquitto_sub at QoS 1.
type mosquittoTools struct {
	lab     *lab.Lab
	version string
}

func (c mosquittoTools) run(t *testing.T, tool, topic, stdin string, args ...string) string {
	t.Helper()
	common := []string{"-h", "127.0.0.1", "-p", lab.Port(c.lab.MQTT), "-V", c.version, "-q", "1", "-t", topic}
	return lab.Output(t, exec.CommandContext(t.Context(), tool, append(common, args...)...), stdin)
}

// watch leaves a session subscribed to topic. lines resumes it, and returns n messages in mosquitto_sub's format.
func (c mosquittoTools) watch(t *testing.T, topic, format string) (lines func(n int) []string) {
	session := []string{"-c", "-i", lab.Name("watch")}
	c.run(t, c.lab.MosquittoSub, topic, "", append(session, "-E")...)
	return func(n int) []string {
		out := c.run(t, c.lab.MosquittoSub, topic, "", append(session, "-F", format, "-W", "60", "-C", strconv.Itoa(n))...)
		return strings.Split(strings.TrimSuffix(out, "\n"), "\n")
	}
}

type mosquitto5 struct{ mosquittoTools }

func (c mosquitto5) send(t *testing.T, address string, orders []plainOrder) {
	for _, o := range orders {
		c.run(t, c.lab.MosquittoPub, address, o.Text, "-s", "-D", "publish", "payload-format-indicator", "1",
			"-D", "publish", "correlation-data", o.Correlation, "-D", "publish", "user-property", "region", o.Region)
	}
}

func (c mosquitto5) subscribe(t *testing.T, address string) func(int) []plainOrder {
	lines := c.watch(t, address, "%x|%D| %P ")
	return func(n int) []plainOrder {
		return eachAs(lines(n), func(line string) plainOrder {
			part := strings.SplitN(line, "|", 3)
			_, region, _ := strings.Cut(part[2], " region:")
			region, _, _ = strings.Cut(region, " ")
			return plainOrder{fromHex(t, part[0]), part[1], region}
		})
	}
}

// mosquittoMQ has IBM's classes write and read each payload as MQMD, RFH2 and text.
type mosquittoMQ struct{ mosquittoTools }

func (c mosquittoMQ) send(t *testing.T, address string, orders []plainOrder) {
	for _, o := range orders {
		view := mqView{
			Priority: 4, Persistence: 1, Format: "MQSTR", CCSID: 500, Text: o.Text,
			Fields: map[string]string{"jms.Cid": "String:" + o.Correlation, "usr.region": "String:" + o.Region},
		}
		var payload string
		mqPeer.call(t, "wrap", map[string]any{"message": view}, &payload)
		c.run(t, c.lab.MosquittoPub, address, fromHex(t, payload), "-s")
	}
}

func (c mosquittoMQ) subscribeViews(t *testing.T, address string) func(int) []mqView {
	lines := c.watch(t, address, "%x")
	return func(n int) []mqView {
		return eachAs(lines(n), func(payload string) (view mqView) {
			mqPeer.call(t, "unwrap", map[string]any{"payload": payload}, &view)
			return view
		})
	}
}

func (c mosquittoMQ) subscribe(t *testing.T, address string) func(int) []plainOrder {
	views := c.subscribeViews(t, address)
	return func(n int) []plainOrder {
		return eachAs(views(n), func(v mqView) plainOrder {
			return plainOrder{v.Text, strings.TrimPrefix(v.Fields["jms.Cid"], "String:"), strings.TrimPrefix(v.Fields["usr.region"], "String:")}
		})
	}
}
