package main

import (
	"bufio"
	"math"

	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/conformance/bench/bare/job"
)

// dialMQTT uses paho's packets without its client, which writes each packet by itself. window is the broker's.
func dialMQTT(e job.End) (_ *bufio.Reader, _ *bufio.Writer, window int) {
	conn := dial(e)
	reader := bufio.NewReaderSize(conn, 256<<10)
	ours := &packets.Properties{ReceiveMaximum: new(uint16(math.MaxUint16))}
	must((&packets.Connect{ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: e.Addresses[0], CleanStart: true, KeepAlive: 600, Properties: ours}).WriteTo(conn))
	window = math.MaxUint16
	if granted := must(packets.ReadPacket(reader)).Content.(*packets.Connack).Properties.ReceiveMaximum; granted != nil {
		window = int(*granted)
	}
	return reader, bufio.NewWriterSize(conn, 256<<10), window
}

func fromMQTT(j job.Job, out chan<- batch) {
	reader, writer, _ := dialMQTT(j.From)
	routes, subscribe := routesByAddress(j.From), &packets.Subscribe{PacketID: 1}
	for topic := range routes {
		subscribe.Subscriptions = append(subscribe.Subscriptions, packets.SubOptions{Topic: topic, QoS: 1})
	}
	must(subscribe.WriteTo(writer))
	check(writer.Flush())
	must(packets.ReadPacket(reader))
	for {
		var items []item
		var acks []byte
		for len(items) == 0 || reader.Buffered() > 0 && len(items) < j.Batch {
			m := must(packets.ReadPacket(reader)).Content.(*packets.Publish)
			items = append(items, item{routes[m.Topic], m.Payload, m})
			acks = append(acks, packets.PUBACK<<4, 2, byte(m.PacketID>>8), byte(m.PacketID))
		}
		out <- batch{items, func(more bool) {
			if must(writer.Write(acks)); !more {
				check(writer.Flush())
			}
		}}
	}
}

func toMQTT(j job.Job) send {
	reader, writer, window := dialMQTT(j.To)
	unanswered, answers := make(chan struct{}, window), make(chan struct{}, 1<<20)
	go func() {
		for {
			_ = must(packets.ReadPacket(reader)).Content.(*packets.Puback)
			answers <- <-unanswered
		}
	}()
	out := &packets.Publish{QoS: 1, Properties: &packets.Properties{}}
	return func(items []item) func() {
		for _, m := range items {
			if len(unanswered) == window {
				check(writer.Flush())
			}
			unanswered <- struct{}{}
			out.Topic, out.PacketID, out.Payload, out.Properties.User = j.To.Addresses[m.route], out.PacketID%math.MaxUint16+1, m.body, out.Properties.User[:0]
			m.headers(func(name, value string) {
				out.Properties.User = append(out.Properties.User, packets.User{Key: name, Value: value})
			})
			must(out.WriteTo(writer))
		}
		check(writer.Flush())
		return func() {
			for range items {
				<-answers
			}
		}
	}
}
