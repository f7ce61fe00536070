//go:build lab

package conformance

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/crossmq/crossmq/conformance/lab"
)

func TestSuiteEveryPair(t *testing.T) {
	var orders []plainOrder
	for n := range 10 {
		orders = append(orders, plainOrder{fmt.Sprintf("[%d] Zoë paid £12!", n), fmt.Sprintf("REQ-%d", n), fmt.Sprintf("nörth-%d", n)})
	}
	onEach(t, suiteBrokers(t), func(t *testing.T, source suiteBroker) {
		for _, target := range suiteBrokers(t) {
			t.Run("to_"+target.name, func(t *testing.T) {
				t.Parallel()
				from, to := source.address(t), target.address(t)
				runConnected(t, oneRoute(source, from, target, to))
				receive := target.outsider.subscribe(t, to)
				source.outsider.send(t, from, orders)
				if diff := cmp.Diff(orders, receive(len(orders))); diff != "" {
					t.Errorf("(-sent +got):\n%s", diff)
				}
			})
		}
	})
}

const mainframeText = "[OK]! Zoë paid £12.50"

// jmsOfEveryKind returns messages of all five JMS body types and of none. They
// share a priority, so that no broker has cause to reorder them.
func jmsOfEveryKind() []jmsView {
	properties := map[string]string{
		"urgent": "Boolean:true", "tiny": "Byte:-128", "small": "Short:-32768", "line": "Integer:4",
		"big": "Long:9223372036854775807", "rate": "Float:1.5", "amount": "Double:0.1", "region": "String: <nörth> & €",
		"digits": "String:42", "empty": "String:", "note": "null", "JMSXGroupID": "String:g1", "JMSXGroupSeq": "Integer:3",
	}
	// Properties stay Unicode on MQ, but a map body is converted, and CCSID 500 has no euro sign.
	items := maps.Clone(properties)
	maps.Copy(items, map[string]string{"initial": "Character:é", "raw": "byte[]:00ff10", "region": "String: <nörth> & £"})
	views := []jmsView{
		{Kind: "text", Body: []string{"String:" + mainframeText}},
		{Kind: "bytes", Body: []string{"byte[]:c1c212345c00ff"}},
		{Kind: "map", Map: items},
		{Kind: "stream", Body: []string{"String:Zoë", "Integer:4", "Double:0.1", "Boolean:false", "null", "Character:x", "byte[]:00ff"}},
		{Kind: "object", Body: []string{"Long:77"}},
		{Kind: "none"},
	}
	for i := range views {
		views[i].Properties = maps.Clone(properties)
		views[i].Headers = map[string]string{
			"JMSCorrelationID": "order-2031-000000000000000077", "JMSType": "order", "JMSReplyTo": "queue:APP.REPLY",
			"JMSPriority": "7", "timeToLive": "3600000",
		}
	}
	views[3].Headers["JMSReplyTo"] = "topic:plant/replies"
	views[4].Headers["JMSCorrelationID"] = "ID:AMQP_BINARY:0102FE"
	views[5].Headers["JMSDeliveryMode"] = "1"
	return views
}

// Qpid JMS, Artemis, Kafka, Mosquitto as MQMD + RFH2 + EBCDIC, Artemis, Qpid JMS.
func TestSuiteJMSThroughKafkaAndMQAndBack(t *testing.T) {
	t.Parallel()
	t.Run("the sender asks for EBCDIC", func(t *testing.T) {
		views := jmsOfEveryKind()
		views[0].Properties["JMS_IBM_Character_Set"] = "String:IBM500"
		expectTripThroughMQ(t, views, "")
	})
	t.Run("the route converts to EBCDIC", func(t *testing.T) {
		// A route that converts text refuses bodies of bytes.
		views := slices.DeleteFunc(jmsOfEveryKind(), func(v jmsView) bool { return v.Kind == "bytes" || v.Kind == "object" })
		expectTripThroughMQ(t, views, ", convert: {ccsid: 500}")
	})
}

func expectTripThroughMQ(t *testing.T, views []jmsView, routeSettings string) {
	t.Parallel()
	l, name := lab.Get(t), lab.Name("trip")
	mustSucceed(t, l.CreateTopic(t.Context(), name, 4, nil))
	lab.Run(t, fmt.Sprintf(`name: %[1]s
endpoints:
  orders: {connect: %[2]q, dialect: artemis}
  events: {connect: %[3]q}
  legacy: {connect: %[4]q, envelope: mq}
routes:
  to-kafka: {from: "orders:%[1]s.IN", to: "events:%[1]s"}
  to-mq:    {from: "events:%[1]s", to: "legacy:%[1]s"%[5]s}
  to-jms:   {from: "legacy:%[1]s", to: "orders:%[1]s.OUT"}
`, name, l.Artemis, l.Kafka, l.MQTT, routeSettings)).WaitConnected(3)
	jms, onMosquitto := qpidJMS{url: l.Artemis}, mosquittoMQ{mosquittoTools{l, "5"}}.subscribeViews(t, name)

	sent := jms.sendViews(t, name+".IN", views)
	if routeSettings != "" {
		// As with IBM's own JMS client, the receiver is told the character set that a body had on MQ.
		for _, v := range sent {
			if v.Kind != "none" {
				v.Properties["JMS_IBM_Character_Set"] = "String:IBM500"
			}
		}
	}

	if diff := cmp.Diff(sent, jms.receiveViews(t, name+".OUT", len(sent))); diff != "" {
		t.Errorf("back at JMS (-sent +got):\n%s", diff)
	}

	record := kafkaJava{lab.Addr(l.Kafka)}.receiveViews(t, name, len(sent))[0]
	if record.Value != mainframeText {
		t.Errorf("on Kafka the text is %q", record.Value)
	}
	expectAmong(t, "Kafka header", record.Headers, map[string]string{
		"JMSCorrelationID": "order-2031-000000000000000077", "JMSType": "order", "JMSPriority": "7", "line": "4", "urgent": "true",
	})

	forms := onMosquitto(len(sent))
	text := forms[0]
	expectAmong(t, "RFH2 field", text.Fields, map[string]string{
		"jms.Cid": "String:order-2031-000000000000000077", "mcd.Type": "String:order",
		"usr.line": "Integer:4", "usr.big": "Long:9223372036854775807", "usr.amount": "Double:0.1", "usr.note": "null",
	})
	text.Fields = nil
	want := mqView{Priority: 7, Persistence: 1, ReplyToQ: "APP.REPLY", Format: "MQSTR", CCSID: 500, Text: mainframeText}
	if diff := cmp.Diff(want, text); diff != "" {
		t.Errorf("on Mosquitto (-want +got):\n%s", diff)
	}
	for i, form := range forms {
		expectAmong(t, "RFH2 field", form.Fields, map[string]string{"mcd.Msd": "String:jms_" + sent[i].Kind})
	}
}

func expectAmong(t *testing.T, what string, got, want map[string]string) {
	t.Helper()
	for name, value := range want {
		if got[name] != value {
			t.Errorf("%s %s is %q, want %q", what, name, got[name], value)
		}
	}
}
