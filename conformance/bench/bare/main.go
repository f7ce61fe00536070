// Command bare is the floor of the benchmark: the least that moves bodies and string headers, in order, with kafka-go,
// go-amqp and paho. It acknowledges a batch once the target has it, but commits no Kafka offset and survives no failure.
// Its argument is a file that holds: SOURCE-URL ADDRESS TARGET-URL ADDRESS BATCH-SIZE.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"strings"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/eclipse/paho.golang/packets"
	"github.com/segmentio/kafka-go"
)

// batch holds messages in kafka-go's form, which is as good as any.
type batch struct {
	messages    []kafka.Message
	acknowledge func()
}

type (
	source func(host, address string, size int, out chan<- batch)
	sink   func(host, address string) (write func([]kafka.Message))
)

var ctx = context.Background()

func main() {
	var from, in, to, out string
	var size int
	must(fmt.Sscan(string(must(os.ReadFile(os.Args[1]))), &from, &in, &to, &out, &size))
	fromScheme, fromHost, _ := strings.Cut(from, "://")
	toScheme, toHost, _ := strings.Cut(to, "://")
	write := map[string]sink{"kafka": toKafka, "amqp": toAMQP, "mqtt": toMQTT}[toScheme](toHost, out)
	batches := make(chan batch, 1024)
	go map[string]source{"kafka": fromKafka, "amqp": fromAMQP, "mqtt": fromMQTT}[fromScheme](fromHost, in, size, batches)
	var messages []kafka.Message
	for first := range batches {
		taken := []batch{first}
		for messages = append(messages[:0], first.messages...); len(messages) < size && len(batches) > 0; {
			taken = append(taken, <-batches)
			messages = append(messages, taken[len(taken)-1].messages...)
		}
		write(messages)
		for _, b := range taken {
			b.acknowledge()
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func dialKafka(host, topic string) *kafka.Conn {
	for range 100 { // a new topic takes a moment to get its leader
		if conn, err := kafka.DialLeader(ctx, "tcp", host, topic, 0); err == nil {
			if _, err := conn.ReadFirstOffset(); err == nil {
				return conn
			}
			conn.Close()
		}
		time.Sleep(50 * time.Millisecond)
	}
	return must(kafka.DialLeader(ctx, "tcp", host, topic, 0))
}

func fromKafka(host, topic string, size int, out chan<- batch) {
	conn, room := dialKafka(host, topic), make(chan struct{}, 4)
	for {
		fetched := conn.ReadBatchWith(kafka.ReadBatchConfig{MinBytes: 1, MaxBytes: 1 << 20, MaxWait: 10 * time.Second})
		for err := error(nil); err == nil; {
			messages := make([]kafka.Message, 0, min(size, 8))
			for err == nil && len(messages) < size {
				var m kafka.Message
				if m, err = fetched.ReadMessage(); err == nil {
					messages = append(messages, kafka.Message{Value: m.Value, Headers: m.Headers})
				}
			}
			if len(messages) > 0 {
				room <- struct{}{}
				out <- batch{messages, func() { <-room }}
			}
		}
		check(fetched.Close())
	}
}

func toKafka(host, topic string) func([]kafka.Message) {
	conn := dialKafka(host, topic)
	return func(messages []kafka.Message) { must(conn.WriteMessages(messages...)) }
}

func dialAMQP(host string) *amqp.Session {
	return must(must(amqp.Dial(ctx, "amqp://"+host, &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()})).NewSession(ctx, nil))
}

func fromAMQP(host, queue string, size int, out chan<- batch) {
	receiver := must(dialAMQP(host).NewReceiver(ctx, "/queues/"+queue, &amqp.ReceiverOptions{Credit: int32(4 * size)}))
	for {
		var taken []*amqp.Message
		var messages []kafka.Message
		for m := must(receiver.Receive(ctx, nil)); m != nil; m = receiver.Prefetched() {
			headers := make([]kafka.Header, 0, len(m.ApplicationProperties))
			for name, value := range m.ApplicationProperties {
				headers = append(headers, kafka.Header{Key: name, Value: []byte(value.(string))})
			}
			taken, messages = append(taken, m), append(messages, kafka.Message{Value: m.GetData(), Headers: headers})
		}
		out <- batch{messages, func() {
			for _, m := range taken {
				check(receiver.AcceptMessage(ctx, m))
			}
		}}
	}
}

func toAMQP(host, queue string) func([]kafka.Message) {
	sender := must(dialAMQP(host).NewSender(ctx, "/queues/"+queue, nil))
	out := &amqp.Message{Header: &amqp.MessageHeader{Durable: true, Priority: 4}, ApplicationProperties: map[string]any{}, Data: [][]byte{nil}}
	var receipts []amqp.SendReceipt
	return func(messages []kafka.Message) {
		receipts = receipts[:0]
		for _, m := range messages {
			clear(out.ApplicationProperties)
			for _, h := range m.Headers {
				out.ApplicationProperties[h.Key] = string(h.Value)
			}
			out.Data[0] = m.Value
			receipts = append(receipts, must(sender.SendWithReceipt(ctx, out, nil)))
		}
		for _, receipt := range receipts {
			must(receipt.Wait(ctx))
		}
	}
}

// dialMQTT uses paho's packets without its client, which writes each packet by itself.
func dialMQTT(host, id string) (*bufio.Reader, *bufio.Writer) {
	conn := must(net.Dial("tcp", host))
	reader := bufio.NewReaderSize(conn, 256<<10)
	must((&packets.Connect{ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: id, CleanStart: true, KeepAlive: 600}).WriteTo(conn))
	must(packets.ReadPacket(reader))
	return reader, bufio.NewWriterSize(conn, 256<<10)
}

func fromMQTT(host, topic string, size int, out chan<- batch) {
	reader, writer := dialMQTT(host, topic)
	must((&packets.Subscribe{PacketID: 1, Subscriptions: []packets.SubOptions{{Topic: topic, QoS: 1}}}).WriteTo(writer))
	check(writer.Flush())
	must(packets.ReadPacket(reader))
	for {
		var messages []kafka.Message
		var acks []byte
		for len(messages) == 0 || reader.Buffered() > 0 && len(messages) < size {
			m := must(packets.ReadPacket(reader)).Content.(*packets.Publish)
			headers := make([]kafka.Header, len(m.Properties.User))
			for i, p := range m.Properties.User {
				headers[i] = kafka.Header{Key: p.Key, Value: []byte(p.Value)}
			}
			messages = append(messages, kafka.Message{Value: m.Payload, Headers: headers})
			acks = append(acks, packets.PUBACK<<4, 2, byte(m.PacketID>>8), byte(m.PacketID))
		}
		out <- batch{messages, func() {
			must(writer.Write(acks))
			check(writer.Flush())
		}}
	}
}

func toMQTT(host, topic string) func([]kafka.Message) {
	reader, writer := dialMQTT(host, topic)
	out := &packets.Publish{Topic: topic, QoS: 1, Properties: &packets.Properties{}}
	return func(messages []kafka.Message) {
		for i, m := range messages {
			out.PacketID, out.Payload, out.Properties.User = uint16(i+1), m.Value, out.Properties.User[:0]
			for _, h := range m.Headers {
				out.Properties.User = append(out.Properties.User, packets.User{Key: h.Key, Value: string(h.Value)})
			}
			must(out.WriteTo(writer))
		}
		check(writer.Flush())
		for range messages {
			must(packets.ReadPacket(reader))
		}
	}
}
