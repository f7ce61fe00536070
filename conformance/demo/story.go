package main

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"reflect"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/cenkalti/backoff/v5"
	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/twmb/franz-go/pkg/kgo"
)

func payment() *amqp.Message {
	return &amqp.Message{
		Header: &amqp.MessageHeader{Durable: true, Priority: 7},
		Properties: &amqp.MessageProperties{
			MessageID: "ID:pay-0042", CorrelationID: []byte{0x0a, 0x0b}, ReplyTo: new("PAY.REPLY"),
			Subject: new("transfer"), GroupID: new("acct-1"), CreationTime: new(time.Now().Truncate(time.Millisecond).UTC()),
		},
		ApplicationProperties: map[string]any{
			"line": int32(4), "cents": int64(12050), "rate": 1.25, "rush": true, "x-req-id": "r-7", "card_number": "4111111111111111",
		},
		Value: "[OK]! pay 120,50 to Müller",
	}
}

func tellStory(ctx context.Context, out io.Writer, at addresses) error {
	shop, err := backoff.Retry(ctx, func() (*amqp.Conn, error) { return amqp.Dial(ctx, "amqp://"+at.amqp, nil) })
	if err != nil {
		return err
	}
	defer shop.Close()
	session, err := shop.NewSession(ctx, nil)
	if err != nil {
		return err
	}
	sender, err := session.NewSender(ctx, "PAY.OUT", nil)
	if err != nil {
		return err
	}
	sent := payment()
	if err := sender.Send(ctx, sent, nil); err != nil {
		return err
	}
	fmt.Fprintln(out, "\n1. An AMQP client (go-amqp) sends a payment to crossmq, which accepts it once Kafka has it.")

	if err := showKafka(ctx, out, at.kafka); err != nil {
		return err
	}
	// The mainframe's publish is acknowledged only once the AMQP client has accepted the message.
	played := make(chan error, 1)
	go func() { played <- playMainframe(ctx, out, at.mqtt) }()

	receiver, err := session.NewReceiver(ctx, "PAY.DONE", nil)
	if err != nil {
		return err
	}
	back, err := receiver.Receive(ctx, nil)
	if err != nil {
		return errors.Join(err, <-played)
	}
	fmt.Fprintln(out, "\n4. The AMQP client gets it back, with each value and type:")
	return errors.Join(compare(out, sent, back), receiver.AcceptMessage(ctx, back), <-played)
}

func showKafka(ctx context.Context, out io.Writer, address string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.ConsumeTopics("payments"))
	if err != nil {
		return err
	}
	defer client.Close()
	fetches := client.PollRecords(ctx, 1)
	if err := fetches.Err(); err != nil {
		return err
	}
	record := fetches.Records()[0]
	fmt.Fprintln(out, "\n2. A Kafka client (franz-go) sees readable headers. The exit has masked the card:")
	for _, h := range record.Headers {
		fmt.Fprintf(out, "   %-18s %s\n", h.Key, h.Value)
	}
	fmt.Fprintf(out, "   %-18s %s\n", "value", record.Value)
	return nil
}

// playMainframe takes one message in MQ's form, and publishes the same bytes back.
func playMainframe(ctx context.Context, out io.Writer, address string) error {
	client := mqtt.NewClient(mqtt.NewClientOptions().AddBroker("tcp://" + address).SetClientID("mainframe"))
	wait := func(t mqtt.Token) error {
		select {
		case <-t.Done():
			return t.Error()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if err := wait(client.Connect()); err != nil {
		return err
	}
	defer client.Disconnect(100)
	payloads := make(chan []byte, 1)
	if err := wait(client.Subscribe("pay/in", 1, func(_ mqtt.Client, m mqtt.Message) { payloads <- m.Payload() })); err != nil {
		return err
	}
	select {
	case payload := <-payloads:
		fmt.Fprintf(out, "\n3. An MQTT 3.1.1 client (paho) gets %d bytes: an MQMD, an MQRFH2, and the text in EBCDIC (CCSID 500).\n", len(payload))
		fmt.Fprintf(out, "%s   ...\n%s", hex.Dump(payload[:48]), hex.Dump(payload[len(payload)-64:]))
		return wait(client.Publish("pay/done", 1, false, payload))
	case <-ctx.Done():
		return ctx.Err()
	}
}

func compare(out io.Writer, sent, back *amqp.Message) (err error) {
	if back.Header == nil || back.Properties == nil {
		return errors.New("whole sections are missing")
	}
	show := func(name string, want, got any) {
		want, got = plain(want), plain(got)
		if fmt.Fprintf(out, "   %-18s %-9T %v\n", name, got, got); !reflect.DeepEqual(want, got) {
			err = errors.Join(err, fmt.Errorf("%s was sent as %T %v", name, want, want))
		}
	}
	show("durable", sent.Header.Durable, back.Header.Durable)
	show("priority", sent.Header.Priority, back.Header.Priority)
	show("message-id", sent.Properties.MessageID, back.Properties.MessageID)
	show("correlation-id", sent.Properties.CorrelationID, back.Properties.CorrelationID)
	show("reply-to", sent.Properties.ReplyTo, back.Properties.ReplyTo)
	show("subject", sent.Properties.Subject, back.Properties.Subject)
	show("group-id", sent.Properties.GroupID, back.Properties.GroupID)
	show("creation-time", sent.Properties.CreationTime, back.Properties.CreationTime)
	for _, name := range []string{"line", "cents", "rate", "rush", "x-req-id"} {
		show(name, sent.ApplicationProperties[name], back.ApplicationProperties[name])
	}
	show("body", sent.Value, back.Value)
	if back.ApplicationProperties["card_number"] == sent.ApplicationProperties["card_number"] {
		err = errors.Join(err, errors.New("the card was not masked"))
	}
	return err
}

// plain returns what a pointer points to, and a time in UTC.
func plain(v any) any {
	if pointer := reflect.ValueOf(v); pointer.Kind() == reflect.Pointer && !pointer.IsNil() {
		v = pointer.Elem().Interface()
	}
	if t, ok := v.(time.Time); ok {
		return t.UTC()
	}
	return v
}
