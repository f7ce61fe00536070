//go:build lab

package conformance

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func everyFieldAndBody() []string {
	return []string{
		fmt.Sprintf(`{"headers":{"JMSMessageID":"ID:order-1","JMSCorrelationID":"order-2031-000000000000000077",`+
			`"JMSDestination":"queue:///ORDERS.IN","JMSReplyTo":"queue://QM2/APP.REPLY","JMSType":"order","JMSDeliveryMode":2,`+
			`"JMSTimestamp":%d,"JMSExpiration":%d,"JMSDeliveryTime":1700000000456,"content-type":"application/json"},`+
			`"properties":{"JMSXGroupID":"g1","JMSXGroupSeq":{"int":3},"JMS_IBM_Feedback":{"int":65536}},"key":"acct-1","text":"{}"}`,
			time.Now().UnixMilli(), time.Now().Add(time.Hour).UnixMilli()),
		`{"headers":{"JMSMessageID":{"bytes":"414d5120514d312020202020202020200102030405060708"},` +
			`"JMSCorrelationID":{"bytes":"0102fe000000000000000000000000000000000000000000"},"JMSReplyTo":"topic://plant/replies"},"text":"MQ ids"}`,
		`{"headers":{"JMSMessageID":{"uuid":"6ba7b810-9dad-11d1-80b4-00c04fd430c8"},"JMSCorrelationID":{"ulong":18446744073709551615}},"text":"AMQP ids"}`,
		`{"headers":{"JMSCorrelationID":{"bytes":"0a0b"}},"key":{"bytes":"00ff"},"text":"short id, binary key"}`,
		`{"headers":{"JMSPriority":7,"JMSDeliveryMode":1},"text":"urgent"}`,
		`{"properties":{"yes":true,"b":{"byte":-128},"s":{"short":-32768},"i":{"int":2147483647},"l":-9223372036854775808,` +
			`"f":{"float":1.5},"d":0.1,"region":"north","looksNumeric":"42","marks":" <a>&\"é€😀 ","raw":{"bytes":"00ff10"}},"text":"JMS types"}`,
		`{"properties":{"ub":{"ubyte":255},"us":{"ushort":65535},"ui":{"uint":4294967295},"ul":{"ulong":18446744073709551615},` +
			`"c":{"char":"€"},"at":{"timestamp":1700000000123},"id":{"uuid":"6ba7b810-9dad-11d1-80b4-00c04fd430c8"},"sym":{"symbol":"x"},` +
			`"d32":{"decimal32":"32000001"},"d64":{"decimal64":"31c0000000000001"},` +
			`"d128":{"decimal128":"30400000000000000000000000000001"}},"text":"AMQP types"}`,
		`{"properties":{"deaths":{"list":[{"map":{"count":2,"queue":"q"}}]}},"text":"nested"}`,
		`{"properties":{"x-req-id":"1","x_req_id":"2","9lives":"3","net$amt":"4","größe":"5"},"text":"awkward names"}`,
		`{"text":"é€😀\r\n\u0000"}`,
		`{"bytes":"00ff10"}`,
		`{"bytes":"706c61696e"}`,
		`{"map":{"amount":12.5,"line":{"int":4},"raw":{"bytes":"00ff"},"note":null,"who":"<Zoë>"}}`,
		`{"stream":["a",{"short":2},true,null,{"char":"x"},{"bytes":"00ff"}]}`,
		`{"object":"aced00057400026869"}`,
		`{"object":{"value":{"ulong":7}}}`,
	}
}

var nullAndEmpty = []string{
	`{}`,
	`{"key":"deleted"}`,
	`{"key":"","text":"empty key"}`,
	`{"text":null}`,
	`{"text":""}`,
	`{"bytes":""}`,
	`{"map":{}}`,
	`{"stream":[]}`,
	`{"properties":{"nothing":null,"emptyText":"","emptyBytes":{"bytes":""},"word":"null"},"text":"null"}`,
}

func TestSuiteEveryFieldAndBody(t *testing.T) {
	onEveryBroker(t, func(t *testing.T, b suiteBroker) { expectRoundTrip(t, b, everyFieldAndBody()) })
}

func TestSuiteNullIsNotEmpty(t *testing.T) {
	onEveryBroker(t, func(t *testing.T, b suiteBroker) { expectRoundTrip(t, b, nullAndEmpty) })
}

// expectRoundTrip sends each line through put, a route and get.
func expectRoundTrip(t *testing.T, b suiteBroker, lines []string) {
	in, out := b.address(t), b.address(t)
	runConnected(t, oneRoute(b, in, b, out))
	reader := b.get(t, out)
	for _, line := range lines {
		// One at a time, since priorities and keys may change the order.
		b.put(t, in, line)
		want, got := flatten(t, line), flatten(t, reader.next())
		if _, sent := want[b.stamp]; !sent && strings.HasPrefix(got[b.stamp], b.stampValue) {
			delete(got, b.stamp)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%.200s (-sent +got):\n%s", line, diff)
		}
	}
}

// flatten returns the JSON text of each part of a message, with every header and property under its own name.
func flatten(t *testing.T, line string) map[string]string {
	var parts map[string]json.RawMessage
	mustSucceed(t, json.Unmarshal([]byte(line), &parts))
	flat := map[string]string{}
	for part, text := range parts {
		if part != "headers" && part != "properties" {
			flat[part] = string(text)
			continue
		}
		var fields map[string]json.RawMessage
		mustSucceed(t, json.Unmarshal(text, &fields))
		for name, value := range fields {
			flat[part+"."+name] = string(value)
		}
	}
	return flat
}

func TestSuiteLargeMessage(t *testing.T) {
	onEveryBroker(t, func(t *testing.T, b suiteBroker) {
		in, out := b.address(t), b.address(t)
		runConnected(t, oneRoute(b, in, b, out))
		reader := b.get(t, out)
		// Larger than a route's 8 MiB window, and smaller than RabbitMQ's 16 MiB limit.
		body := make([]byte, 12<<20)
		_, err := rand.NewChaCha8([32]byte{}).Read(body)
		mustSucceed(t, err)
		digits := `"` + hex.EncodeToString(body) + `"`
		b.put(t, in, slices.Concat(numbered(1, 1), []string{`{"bytes":` + digits + `}`}, numbered(2, 2))...)
		reader.expectExactly(1, 1)
		if line := reader.next(); !strings.Contains(line, `"bytes":`+digits) {
			t.Errorf("the body changed: %.200s", line)
		}
		reader.expectExactly(2, 2)
	})
}
