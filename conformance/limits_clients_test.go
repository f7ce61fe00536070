//go:build lab

package conformance

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/message"
)

// limitsClient tries something at a listener.
type limitsClient struct {
	ctx     context.Context
	address string
}

// limitsPatient returns a client that gives up after lab.Patience.
func limitsPatient(t *testing.T, address string) limitsClient {
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	t.Cleanup(cancel)
	return limitsClient{ctx, address}
}

// each counts down from n, so many at once, until the first error.
func (c limitsClient) each(n, atOnce int, do func(i int) error) error {
	group, ctx := errgroup.WithContext(c.ctx)
	group.SetLimit(atOnce)
	for i := range n {
		if ctx.Err() != nil {
			break
		}
		group.Go(func() error { return do(n - i) })
	}
	return group.Wait()
}

// socket lends a connection that ends with the context.
func (c limitsClient) socket(use func(net.Conn) error) error {
	conn, err := new(net.Dialer).DialContext(c.ctx, "tcp", c.address)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(c.ctx, func() { conn.Close() })()
	return use(conn)
}

// limitsTalk writes while it waits for an answer, which may cut the writing short.
func limitsTalk(conn net.Conn, write, await func() error) error {
	var writing errgroup.Group
	writing.Go(write)
	err := await()
	if err != nil {
		conn.Close()
	}
	return cmp.Or(err, writing.Wait())
}

func (c limitsClient) native(use func(*cmq.Client) error) error {
	client, err := cmq.Dial(c.ctx, "cmq://"+c.address, cmq.Options{MaxMessageSize: 512 << 20, Reconnect: cmq.ReconnectNothing})
	if err != nil {
		return err
	}
	return errors.Join(use(client), client.Close(c.ctx))
}

func (c limitsClient) nativeBody(n int) error {
	return c.native(func(client *cmq.Client) error {
		p, err := client.NewProducer(c.ctx, cmq.ProducerOptions{Address: "in"})
		if err != nil {
			return err
		}
		return p.Send(c.ctx, &message.Message{Body: message.Binary(make([]byte, n))})
	})
}

func (c limitsClient) channelName(n int) error {
	return c.native(func(client *cmq.Client) error {
		_, err := client.NewProducer(c.ctx, cmq.ProducerOptions{Address: "in", Channel: strings.Repeat("c", n)})
		return err
	})
}

func (c limitsClient) channels(n int) error {
	return c.native(func(client *cmq.Client) error {
		return c.each(n, 8, func(i int) error {
			p, err := client.NewProducer(c.ctx, cmq.ProducerOptions{Address: "in", Channel: strconv.Itoa(i)})
			if err != nil {
				return err
			}
			return p.Close(c.ctx)
		})
	})
}

func (c limitsClient) durables(n int) error {
	return c.native(func(client *cmq.Client) error {
		return c.each(n, 32, func(i int) error {
			consumer, err := client.NewConsumer(c.ctx, cmq.ConsumerOptions{Address: "topic://t", Subscription: fmt.Sprint("s", i), Durable: true})
			if err != nil {
				return err
			}
			return consumer.Close(c.ctx)
		})
	})
}

// mqtt speaks MQTT 3.1.1, whose clients are told no limit and so do not stop themselves.
func (c limitsClient) mqtt(o *paho.ClientOptions, use func(paho.Client) error) error {
	client := paho.NewClient(o.AddBroker("tcp://" + c.address).SetProtocolVersion(4).SetAutoReconnect(false))
	if err := c.await(client.Connect()); err != nil {
		return err
	}
	defer client.Disconnect(100)
	return use(client)
}

func (c limitsClient) await(token paho.Token) error {
	select {
	case <-token.Done():
		return token.Error()
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
}

func (c limitsClient) mqttBody(n int) error {
	return c.mqtt(paho.NewClientOptions(), func(client paho.Client) error { return c.await(client.Publish("in", 1, false, make([]byte, n))) })
}

func limitsUser(t *testing.T, name, password string) string {
	hash, err := access.HashPassword(password) // passwd takes less
	mustSucceed(t, err)
	return fmt.Sprintf("users: {%s: {password: '%s'}}", name, hash)
}

func (c limitsClient) password(n int) error {
	return c.mqtt(paho.NewClientOptions().SetUsername("u").SetPassword(strings.Repeat("p", n)), func(paho.Client) error { return nil })
}

func (c limitsClient) userName(n int) error {
	return c.mqtt(paho.NewClientOptions().SetUsername(strings.Repeat("u", n)).SetPassword("secret"), func(paho.Client) error { return nil })
}

func (c limitsClient) mqttWill(n int) error {
	return c.mqtt(paho.NewClientOptions().SetBinaryWill("in", make([]byte, n), 0, false), func(paho.Client) error { return nil })
}

func limitsMQTTFilters(length int) func(limitsClient, int) error {
	return func(c limitsClient, n int) error {
		return c.mqtt(paho.NewClientOptions(), func(client paho.Client) error {
			for i := range n {
				filter := fmt.Sprintf("%0*d", length, i)
				token := client.Subscribe(filter, 1, nil)
				if err := c.await(token); err != nil {
					return err
				}
				if token.(*paho.SubscribeToken).Result()[filter] != 1 {
					return fmt.Errorf("filter %d is refused", i+1)
				}
			}
			return nil
		})
	}
}

func limitsMQTTPacket(kind byte, parts ...string) []byte {
	body := strings.Join(parts, "")
	return append(binary.AppendUvarint([]byte{kind}, uint64(len(body))), body...)
}

func limitsMQTTPublish(id int, rest string) []byte {
	return limitsMQTTPacket(0x32, "\x00\x02in", string(binary.BigEndian.AppendUint16(nil, uint16(id))), rest)
}

// mqtt5 writes packets whatever limits it is told, and then waits for the answer to a ping.
func (c limitsClient) mqtt5(packets []byte) error {
	const pingResponse, disconnect = 0xd0, 0xe0
	return c.socket(func(conn net.Conn) error {
		return limitsTalk(conn, func() error {
			_, err := conn.Write(slices.Concat(limitsMQTTPacket(0x10, "\x00\x04MQTT\x05\x02\x00\x00\x00\x00\x00"), packets, limitsMQTTPacket(0xc0)))
			return err
		}, func() error {
			for answers := bufio.NewReader(conn); ; {
				kind, _ := answers.ReadByte() // a failure shows in the length
				length, err := binary.ReadUvarint(answers)
				if err != nil || kind == pingResponse {
					return err
				}
				if body, _ := io.ReadAll(io.LimitReader(answers, int64(length))); kind == disconnect {
					return fmt.Errorf("DISCONNECT %#.1x %q", body, body)
				}
			}
		})
	})
}

func (c limitsClient) mqtt5Publishes(n int) error {
	var packets []byte
	for i := range n {
		packets = append(packets, limitsMQTTPublish(i+1, "\x00x")...)
	}
	return c.mqtt5(packets)
}

// mqttPacket is a publish that is refused for its body alone, or else for its whole size.
func (c limitsClient) mqttPacket(n int) error {
	return c.mqtt5(limitsMQTTPublish(1, strings.Repeat("\x00", n)))
}

func (c limitsClient) mqttFlood(size int, sent *atomic.Int64) error {
	return c.socket(func(conn net.Conn) error {
		_, err := conn.Write(limitsMQTTPacket(0x10, "\x00\x04MQTT\x04\x02\x00\x00\x00\x00"))
		for body := strings.Repeat("x", size); err == nil; {
			_, err = conn.Write(limitsMQTTPublish(int(sent.Add(1)), body))
		}
		return err
	})
}

func (c limitsClient) webSocket(n int) error {
	conn, err := paho.NewWebsocket("ws://"+c.address+"/mqtt", nil, limitsRefusal, http.Header{"Cookie": {strings.Repeat("c", n)}}, nil)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (c limitsClient) kafka(use func(*kgo.Client) error) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(c.address), kgo.RequestRetries(0), kgo.RecordRetries(1), kgo.ManualFlushing(),
		kgo.BrokerMaxWriteBytes(1<<30), kgo.ProducerBatchMaxBytes(1<<29), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	if err != nil {
		return err
	}
	defer client.Close()
	return use(client)
}

// kafkaProduce sends n copies of a record in one batch, which is small on the wire and large once unpacked.
func (c limitsClient) kafkaProduce(n int, record kgo.Record) error {
	return c.kafka(func(client *kgo.Client) error {
		promise := kgo.AbortingFirstErrPromise(client)
		record.Topic = "in"
		for range n {
			client.Produce(c.ctx, new(record), promise.Promise())
		}
		return errors.Join(client.Flush(c.ctx), promise.Err())
	})
}

func (c limitsClient) kafkaBody(n int) error {
	return c.kafkaProduce(1, kgo.Record{Value: make([]byte, n)})
}

func (c limitsClient) kafkaBatch(n int) error {
	return c.kafkaProduce(n, kgo.Record{Value: make([]byte, 1<<20)})
}

func (c limitsClient) kafkaHeaders(n int) error {
	headers := make([]kgo.RecordHeader, n)
	for i := range headers {
		headers[i] = kgo.RecordHeader{Key: fmt.Sprint("p", i), Value: []byte("1")}
	}
	return c.kafkaProduce(1, kgo.Record{Headers: headers})
}

// kafkaAsk sends requests as they are, and waits for the answer to each.
func (c limitsClient) kafkaAsk(requests ...kmsg.Request) error {
	return c.socket(func(conn net.Conn) error {
		for _, request := range requests {
			var size int32
			if _, err := conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, request, 1)); err != nil {
				return err
			}
			if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
				return err
			}
			if _, err := io.CopyN(io.Discard, conn, int64(size)); err != nil {
				return err
			}
		}
		return nil
	})
}

// limitsKafkaRequest may first ask for metadata, which logs an anonymous client in.
func limitsKafkaRequest(loggedIn bool) func(limitsClient, int) error {
	return func(c limitsClient, n int) error {
		large := &kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: strings.Repeat("c", n), ClientSoftwareVersion: "1"}
		if loggedIn {
			return c.kafkaAsk(&kmsg.MetadataRequest{Version: 4}, large)
		}
		return c.kafkaAsk(large)
	}
}

func (c limitsClient) kafkaPartitions(n int) error {
	return c.kafkaAsk(&kmsg.ProduceRequest{Version: 7, Acks: -1, Topics: []kmsg.ProduceRequestTopic{{Topic: "in", Partitions: make([]kmsg.ProduceRequestTopicPartition, n)}}})
}

func (c limitsClient) kafkaTopics(n int) error {
	request := kmsg.NewPtrMetadataRequest()
	for i := range n {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: kmsg.StringPtr(strconv.Itoa(i))})
	}
	return c.kafka(func(client *kgo.Client) error {
		_, err := client.SeedBrokers()[0].Request(c.ctx, request)
		return err
	})
}
