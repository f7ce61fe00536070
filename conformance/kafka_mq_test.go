//go:build lab

package conformance

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/crossmq/crossmq/conformance/lab"
)

// mqBytes lays out big-endian numbers, text and bytes, without crossmq's writers.
func mqBytes(fields ...any) (data []byte) {
	for _, field := range fields {
		switch f := field.(type) {
		case int:
			data = binary.BigEndian.AppendUint32(data, uint32(f))
		case string:
			data = append(data, f...)
		case []byte:
			data = append(data, f...)
		}
	}
	return data
}

func TestADeadLetterFromMQCrossesKafkaAsHeaders(t *testing.T) {
	t.Parallel()
	pad := func(text string, width int) string { return fmt.Sprintf("%-*s", width, text) }
	var folders []byte
	for _, folder := range []string{
		"<mcd><Msd>jms_text</Msd><Type>pay</Type></mcd>",
		"<jms><Dst>queue:///PAY.IN</Dst><Rto>queue://QM2/APP.REPLY</Rto><Tms>1571328167362</Tms><Dlv>2</Dlv><Pri>7</Pri>" +
			"<Gid>ID:" + strings.Repeat("67", 24) + "</Gid><Seq>2</Seq><Unknown>1</Unknown></jms>",
		"<usr><line dt='i4'>4</line><net$amt>5</net$amt><none xsi:nil='true'></none><raw dt='bin.hex'>4142</raw><g><x>1</x></g></usr>",
		`<mine><q a="1">x&amp;y</q></mine>`,
	} {
		folder = pad(folder, (len(folder)+3)&^3)
		folders = mqBytes(folders, len(folder), folder)
	}
	sent := mqBytes(
		"MD  ", 2, 0x40, 1, -1, 65537, 273, 1208, "MQDEAD  ", 7, 1, strings.Repeat("\xf1", 24), "\x01\x02\xfe", make([]byte, 21), 3,
		pad("APP.REPLY", 48), pad("QM2", 48), pad("alice", 12), strings.Repeat("\xc8", 32), pad("identity", 32), 28, pad("PAYROLL", 28),
		"20191017", "16024736", "ORIG", strings.Repeat("g", 24), 2, 16, 8, 4000,
		"DLH ", 1, 2053, pad("PAY.IN", 48), pad("QM1", 48), 273, 1208, "MQHRF2  ", 7, pad("channel", 28), "20191018", "10111213",
		"RFH ", 2, 36+len(folders), 785, 500, "MQSTR   ", 0, 1208, folders,
		"\x4a\xd6\xd2\x5a\x4f",
	)
	l, in, flat, out := lab.Get(t), kafkaTopic(t, 1, nil), kafkaTopic(t, 1, nil), kafkaTopic(t, 1, nil)
	plain, enveloped := suiteBroker{listener: l.Kafka}, suiteBroker{listener: l.Kafka, settings: "envelope=mq"}
	mustSucceed(t, kafkaClient(t).ProduceSync(t.Context(), &kgo.Record{Topic: in, Value: sent}).FirstErr())
	runConnected(t, oneRoute(enveloped, in, plain, flat))
	runConnected(t, oneRoute(plain, flat, enveloped, out))

	record := kafkaPoll(t, kafkaClient(t, kgo.ConsumeTopics(flat)), 1)[0]
	seen := fmt.Sprintf("%s %s", record.Value, record.Headers)
	for _, want := range []string{"[OK]! ", "{line 4}", "{JMSXUserID alice}", "{JMS_IBM_ExceptionReason 2053}", "{JMSReplyTo queue://QM2/APP.REPLY}"} {
		if !strings.Contains(seen, want) {
			t.Errorf("the record lacks %s: %s", want, seen)
		}
	}
	if got := kafkaPoll(t, kafkaClient(t, kgo.ConsumeTopics(out)), 1)[0].Value; string(got) != string(sent) {
		t.Errorf("got  %q\nwant %q", got, sent)
	}
}
