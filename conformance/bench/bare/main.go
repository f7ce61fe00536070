// Command bare is the floor of the benchmark: the least that moves bodies and string headers, in order, on the client
// libraries. It keeps several batches under way, and acknowledges each once the target has it. It commits no Kafka
// offset and survives no failure. Its argument is a file that holds a job.Job in JSON.
package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"log"
	"net"
	"os"
	"unsafe"

	"github.com/Azure/go-amqp"
	"github.com/eclipse/paho.golang/packets"
	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/codec/copybook"
	"github.com/crossmq/crossmq/conformance/bench/bare/job"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/message"
)

// item is a message on its way. A sink of the source's own library sends the original on.
type item struct {
	route    int
	body     []byte
	original any
}

func (m item) headers(each func(name, value string)) {
	switch original := m.original.(type) {
	case *kgo.Record:
		for _, h := range original.Headers {
			each(h.Key, asString(h.Value))
		}
	case *kafka.Message:
		for _, h := range original.Headers {
			each(h.Key, asString(h.Value))
		}
	case *amqp.Message:
		for name, value := range original.ApplicationProperties {
			each(name, value.(string))
		}
	case *packets.Publish:
		for _, p := range original.Properties.User {
			each(p.Key, p.Value)
		}
	case *message.Message:
		for _, f := range original.Properties {
			each(f.Name, f.Value.Text())
		}
	}
}

// Nothing here changes a header's bytes, so they need no copy.
func asString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
func asBytes(s string) []byte  { return unsafe.Slice(unsafe.StringData(s), len(s)) }

type batch struct {
	items       []item
	acknowledge func(more bool) // more follow at once
}

// A source hands on what it reads, for ever. A sink's send may return before the target has the items; wait does not.
type (
	source func(job.Job, chan<- batch)
	send   func([]item) (wait func())
)

// underWay is how many full batches a source may have unacknowledged.
const underWay = 8

var ctx = context.Background()

func main() {
	var j job.Job
	check(json.Unmarshal(must(os.ReadFile(os.Args[1])), &j))
	send := map[string]func(job.Job) send{"kafka": toKafka, "amqp": toAMQP, "mqtt": toMQTT, "cmq": toNative}[j.To.Protocol](j)
	read, sent := make(chan batch, underWay*j.Batch), make(chan func(), underWay*j.Batch)
	go map[string]source{"kafka": fromKafka, "amqp": fromAMQP, "mqtt": fromMQTT, "cmq": fromNative}[j.From.Protocol](j, read)
	go func() {
		for settle := range sent {
			settle()
		}
	}()
	convert, ready := converter(j), read
	if j.Store {
		ready = make(chan batch, underWay)
		go store(j, read, ready)
	}
	for {
		items, acknowledge := gather(ready, j.Batch)
		convert(items)
		if wait := send(items); wait == nil {
			acknowledge()
		} else {
			sent <- func() { wait(); acknowledge() }
		}
	}
}

// gather waits for a batch, and joins to it those that are waiting.
func gather(read <-chan batch, size int) (items []item, acknowledge func()) {
	taken := []batch{<-read}
	for items = taken[0].items; len(items) < size && len(read) > 0; {
		next := <-read
		taken, items = append(taken, next), append(items, next.items...)
	}
	return items, func() {
		for i, b := range taken {
			b.acknowledge(i < len(taken)-1)
		}
	}
}

// converter returns what changes the bodies of a batch.
func converter(j job.Job) func([]item) {
	if j.CCSID == 0 {
		return func([]item) {}
	}
	convert := must(codec.NewConverter(codec.Charset{CCSID: j.CCSID}, codec.Charset{CCSID: codec.UTF8}, codec.Options{})).Append
	if j.Copybook != "" {
		convert = must(must(copybook.Parse([]byte(j.Copybook), copybook.Options{})).Codec(j.CCSID, 0)).AppendJSON
	}
	each := 0 // bytes, in the last batch
	return func(items []item) {
		bodies := make([]byte, 0, (each+1)*(len(items)+1))
		for i := range items {
			more, _, err := convert(bodies, items[i].body)
			check(err)
			items[i].body, bodies = more[len(bodies):], more
		}
		each = len(bodies) / len(items)
	}
}

// security returns nil for an end without TLS.
func security(e job.End) *tls.Config {
	if e.CA == "" {
		return nil
	}
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(must(os.ReadFile(e.CA)))
	if e.Cert != "" {
		config.Certificates = []tls.Certificate{must(tls.LoadX509KeyPair(e.Cert, e.Key))}
	}
	return config
}

func dial(e job.End) net.Conn {
	socket := must(net.Dial("tcp", e.Host))
	netx.Unpace(socket) // as crossmq does
	conn := buffered{socket, bufio.NewReaderSize(socket, 256<<10)}
	if config := security(e); config != nil {
		config.ServerName, _, _ = net.SplitHostPort(e.Host)
		return tls.Client(conn, config)
	}
	return conn
}

// buffered reads all that has come, where a library would read one packet or record at a time.
type buffered struct {
	net.Conn
	reader *bufio.Reader
}

func (c buffered) Read(p []byte) (int, error) { return c.reader.Read(p) }

func routesByAddress(e job.End) map[string]int {
	routes := map[string]int{}
	for route, address := range e.Addresses {
		routes[address] = route
	}
	return routes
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
