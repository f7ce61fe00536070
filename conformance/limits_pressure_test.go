//go:build lab

package conformance

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/crossmq/crossmq/internal/porttest"
)

// limitsPeer is an MQTT 5 connection that acknowledges nothing by itself.
type limitsPeer struct {
	net.Conn
	in *bufio.Reader
}

// peer connects, with a lasting session if there is an id.
func (c limitsClient) peer(id string, properties packets.Properties, use func(limitsPeer) error) error {
	return c.socket(func(conn net.Conn) error {
		p := limitsPeer{conn, bufio.NewReader(conn)}
		if id != "" {
			properties.SessionExpiryInterval = new(uint32(3600))
		}
		hello := packets.Connect{ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: id, CleanStart: id == "", Properties: &properties}
		if _, err := hello.WriteTo(p); err != nil {
			return err
		}
		if answer, err := limitsNext[*packets.Connack](p); err != nil {
			return err
		} else if answer.ReasonCode != 0 {
			return fmt.Errorf("CONNACK %#x %s", answer.ReasonCode, answer.Properties.ReasonString)
		}
		return use(p)
	})
}

// limitsNext fails if the next packet is of another kind.
func limitsNext[P packets.Packet](p limitsPeer) (next P, err error) {
	packet, err := packets.ReadPacket(p.in)
	if err != nil {
		return next, err
	}
	next, ok := packet.Content.(P)
	if !ok {
		err = fmt.Errorf("got %.200s, want %T", packet, next)
	}
	return next, err
}

// flood publishes n messages at QoS 0. A ping after each few tells how many the listener has read.
func (p limitsPeer) flood(n, few, size int, read *atomic.Int64) error {
	publish := limitsMQTTPacket(0x30, "\x00\x02in\x00", strings.Repeat("x", size))
	round := append(slices.Repeat(publish, few), limitsMQTTPacket(0xc0)...)
	return limitsTalk(p, func() (err error) {
		for i := 0; i < n && err == nil; i += few {
			_, err = p.Write(round)
		}
		return err
	}, func() error {
		for i := 0; i < n; i += few {
			if _, err := limitsNext[*packets.Pingresp](p); err != nil {
				return err
			}
			read.Add(int64(few))
		}
		return nil
	})
}

// limitsProduce is a request of n batches of one record. Each has an idempotent producer of its own, counted from first.
func limitsProduce(first, n, size int) *kmsg.ProduceRequest {
	const lengthAt, checksumAt = 8, 17
	record := kmsg.Record{Value: make([]byte, size)}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	batch, topic := kmsg.RecordBatch{Magic: 2, NumRecords: 1, Records: record.AppendTo(nil)}, kmsg.ProduceRequestTopic{Topic: "in"}
	for i := range n {
		batch.ProducerID = int64(first + i)
		b := batch.AppendTo(nil)
		binary.BigEndian.PutUint32(b[lengthAt:], uint32(len(b)-lengthAt-4))
		binary.BigEndian.PutUint32(b[checksumAt:], crc32.Checksum(b[checksumAt+4:], crc32.MakeTable(crc32.Castagnoli)))
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Records: b})
	}
	return &kmsg.ProduceRequest{Version: 7, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{topic}}
}

// kafkaPipeline sends requests without waiting, as no client would, and wants every batch accepted.
func (c limitsClient) kafkaPipeline(n int, request func(i int) *kmsg.ProduceRequest) error {
	return c.socket(func(conn net.Conn) error {
		format := kmsg.NewRequestFormatter()
		return limitsTalk(conn, func() error {
			_, err := conn.Write(format.AppendRequest(nil, &kmsg.MetadataRequest{Version: 4}, 0)) // it logs the client in
			for i := 0; i < n && err == nil; i++ {
				_, err = conn.Write(format.AppendRequest(nil, request(i), 1))
			}
			return err
		}, func() error {
			for i := range n + 1 {
				var header struct{ Size, Correlation int32 }
				if err := binary.Read(conn, binary.BigEndian, &header); err != nil {
					return err
				}
				body, response := make([]byte, header.Size-4), kmsg.ProduceResponse{Version: 7}
				if _, err := io.ReadFull(conn, body); err != nil {
					return err
				} else if i == 0 {
					continue
				} else if err := response.ReadFrom(body); err != nil {
					return err
				}
				for _, answer := range response.Topics[0].Partitions {
					if answer.ErrorCode != 0 {
						return kerr.ErrorForCode(answer.ErrorCode)
					}
				}
			}
			return nil
		})
	})
}

// limitsKafkaRequestOfBatches sends one request of n batches of 64 KiB, each time from new producers.
func limitsKafkaRequestOfBatches() func(limitsClient, int) error {
	producers := 0
	return func(c limitsClient, n int) error {
		defer func() { producers += n }()
		return c.kafkaPipeline(1, func(int) *kmsg.ProduceRequest { return limitsProduce(producers, n, 64<<10) })
	}
}

// While the route is paused, the listener reads up to a limit and no further. Afterwards all is stored.
func TestLimitsOfWhatWaitsForARoute(t *testing.T) {
	flood := func(publishers, few, size int) func(limitsClient, int, *atomic.Int64) error {
		return func(c limitsClient, n int, read *atomic.Int64) error {
			return c.each(publishers, publishers, func(int) error {
				return c.peer("", packets.Properties{}, func(p limitsPeer) error { return p.flood(n/publishers, few, size, read) })
			})
		}
	}
	for _, c := range []struct {
		name, scheme      string
		least, most, sent int
		send              func(c limitsClient, n int, read *atomic.Int64) error
	}{
		{"a publisher's messages", "mqtt", 65_536, 65_536, 4 * 65_536, flood(1, 1024, 1)},
		{"bytes for one from", "mqtt", 1024, 1024 + 128 + 2, 4800, flood(12, 1, 64<<10)}, // the route itself holds 8 MiB
		{"batches and responses", "kafka", 128, 129, 5000, func(c limitsClient, n int, _ *atomic.Int64) error {
			return c.kafkaPipeline(n, func(i int) *kmsg.ProduceRequest { return limitsProduce(i, 1, 1000) })
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			bridge, address := limitsListener(t, c.scheme, "", limitsMemoryMiB)
			bridge.do(t, "pause", "r")
			var pinged atomic.Int64
			read := func() int { return max(int(pinged.Load()), bridge.inFlight(t)) }
			ended := make(chan error, 1)
			go func() { ended <- c.send(limitsPatient(t, address), c.sent, &pinged) }()
			eventually(t, "the limit to be reached", func() bool { return read() >= c.least || len(ended) > 0 })
			time.Sleep(time.Second)
			if n := read(); n < c.least || n > c.most {
				t.Errorf("%d messages were read", n)
			}
			bridge.do(t, "resume", "r")
			mustSucceed(t, <-ended)
			bridge.awaitStatus(t, fmt.Sprintf(`"delivered":%d,`, c.sent))
			bridge.Stop()
			bridge.expectStored(t, "kept", c.sent)
		})
	}
}

// A subscriber that acknowledges nothing gets one window. When its connection is also blocked, that lasts 10 s.
// Then it comes back for every message.
func TestLimitsOfAnMQTTSubscriber(t *testing.T) {
	t.Parallel()
	const total = 10_000
	for asked, window := range map[uint16]int{65_535: 1024, 10: 10} {
		t.Run(fmt.Sprint("Receive Maximum ", asked), func(t *testing.T) {
			t.Parallel()
			address, properties := porttest.Addr(t), packets.Properties{ReceiveMaximum: &asked}
			bridge := limitsRun(t, limitsFolder(t, limitsList(total, `{"text":"%d"}`, "\n")), limitsMemoryMiB/2, fmt.Sprintf(
				"endpoints: {f: {connect: 'file://.'}, e: {listen: 'mqtt://%s'}}\nroutes: {out: {from: 'f:in.jsonl', to: 'e:t'}, r: {from: 'e:in', to: 'local:kept'}}", address))
			bridge.do(t, "pause", "r")
			client := limitsPatient(t, address)
			receive := func(p limitsPeer, i int) uint16 {
				m, err := limitsNext[*packets.Publish](p)
				if mustSucceed(t, err); string(m.Payload) != strconv.Itoa(i) {
					t.Fatalf("message %d is %q", i, m.Payload)
				}
				return m.PacketID
			}
			mustSucceed(t, client.peer("s", properties, func(p limitsPeer) error {
				mustSucceed(t, p.subscribe("t"))
				for i := range window {
					receive(p, i)
				}
				began := time.Now()
				mustSucceed(t, p.flood(65_536, 65_536, 1, new(atomic.Int64)))
				_, err := p.Write(limitsMQTTPacket(0x30, "\x00\x02in\x00x"))
				mustSucceed(t, err)
				bye, err := limitsNext[*packets.Disconnect](p)
				if took := time.Since(began); err == nil && (bye.ReasonCode != 0x97 || took < 10*time.Second) {
					t.Errorf("DISCONNECT %#x after %v", bye.ReasonCode, took)
				}
				return err
			}))
			mustSucceed(t, client.peer("s", properties, func(p limitsPeer) (err error) {
				for i := 0; i < total && err == nil; i++ {
					_, err = (&packets.Puback{PacketID: receive(p, i), Properties: new(packets.Properties)}).WriteTo(p)
				}
				return err
			}))
			bridge.do(t, "resume", "r")
			mustSucceed(t, client.mqttBody(1))
			bridge.Stop()
		})
	}
}

func (p limitsPeer) subscribe(topic string) error {
	request := packets.Subscribe{PacketID: 1, Subscriptions: []packets.SubOptions{{Topic: topic, QoS: 1}}, Properties: new(packets.Properties)}
	_, err := request.WriteTo(p)
	if err == nil {
		_, err = limitsNext[*packets.Suback](p)
	}
	return err
}

// A client goes on sending enough to need new files, first with no descriptor left, then beside a crowd that wants them all.
func TestLimitsOfDescriptors(t *testing.T) {
	const descriptors, messages = 256, 40
	bridge, address := limitsListener(t, "mqtt", "handshake_timeout: 10m", limitsMemoryMiB)
	allow := func(n uint64) {
		mustSucceed(t, unix.Prlimit(bridge.cmd.Process.Pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: n, Max: descriptors}, nil))
	}
	client := limitsPatient(t, address)
	mustSucceed(t, client.mqtt(paho.NewClientOptions(), func(early paho.Client) error {
		send := func(n int) error {
			return client.each(n, 8, func(int) error { return client.await(early.Publish("in", 1, false, make([]byte, 1<<20))) })
		}
		mustSucceed(t, send(1))
		allow(3)
		var waiting errgroup.Group
		waiting.Go(func() error { return send(messages) })
		waiting.Go(func() error { return client.mqttBody(1) })
		bridge.WaitLog("cannot accept a connection", 1)
		bridge.WaitLog("messages wait", 1)
		allow(descriptors)
		mustSucceed(t, waiting.Wait())

		crowd, leave := context.WithCancel(client.ctx)
		defer leave()
		var last net.Conn
		for range 10 * descriptors {
			last = limitsClient{crowd, address}.dial(t)
		}
		if _, err := last.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("the last of the crowd: %v", err)
		}
		mustSucceed(t, send(messages))
		bridge.expectStored(t, "kept", 2*messages+2)
		return nil
	}))
	eventually(t, "a new client to get in", func() bool {
		return client.mqtt(paho.NewClientOptions(), func(paho.Client) error { return nil }) == nil
	})
	bridge.Stop()
}
