// Package kafka is the connector to Apache Kafka, and the listener for Kafka producers.
//
// kafka-go supplies the requests and SASL mechanisms. Its Reader, Writer and Transport are not used: they have no
// idempotence or static membership, deliver aborted records, and copy each record several times. Nor is the rest of
// its root package, which takes memory for every request that Kafka has. Record batches are read and written here.
// franz-go supplies the error codes, the requests that kafka-go lacks, and the listener's.
package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go/sasl"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/internal/spare"
	"github.com/crossmq/crossmq/message"
)

const maxTopicName = 249

type endpoint struct {
	Options
	peer      netx.Peer
	mechanism sasl.Mechanism // nil without SASL
	codec     codec
	nearTime  time.Duration

	// answered is the broker that last served a request which any could have.
	answered atomic.Pointer[string]
	// outage is a time by which some connection had gone silent. Those not heard from since may be dead too.
	outage atomic.Pointer[time.Time]
	// unleft holds, by election, the id of a member that could not say that it was leaving.
	unleft sync.Map
	// strides holds each writer's *stride, by its id.
	strides sync.Map
	// produceTimes holds, by client id and broker, how long the last sink would have let its next Produce take.
	produceTimes sync.Map
	// requests holds each *outgoing between writes, so that many sinks need few.
	requests spare.Pool[outgoing]
}

// New checks the settings and returns the endpoint, without connecting.
func New(peer netx.Peer, o Options) (bridge.Endpoint, error) {
	if len(peer.Hosts) == 0 {
		return nil, errors.New("no broker is named")
	}
	o.IdleTimeout = min(cmp.Or(o.IdleTimeout, o.Timeout), o.Timeout)
	for _, setting := range []struct {
		name  string
		value time.Duration
	}{
		{"session_timeout", o.SessionTimeout}, {"drain_timeout", o.DrainTimeout},
		{"timeout", o.Timeout}, {"idle_timeout", o.IdleTimeout}, {"metadata_interval", o.MetadataInterval},
	} {
		if setting.value < 10*time.Millisecond || setting.value > 24*time.Hour {
			return nil, fmt.Errorf("%s: %v is not between 10ms and 24h", setting.name, setting.value)
		}
	}
	if err := checkTopic(o.MarksTopic); err != nil {
		return nil, fmt.Errorf("marks_topic: %w", err)
	}
	e := &endpoint{Options: o, peer: peer, nearTime: nearTime}
	var err error
	if e.codec, err = parseCodec(o.Compression); err != nil {
		return nil, err
	}
	if e.mechanism, err = newMechanism(peer, o); err != nil {
		return nil, err
	}
	return e, nil
}

func (e *endpoint) Describe(_ bridge.Use, address string) (bridge.Traits, error) {
	traits := bridge.Traits{Protocol: "kafka", Topic: true, Positions: true, Partitioned: true, Commits: true, Escape: escapeTopic, EmptyDeletes: e.EmptyDeletes}
	if e.peer.TLS == nil && e.mechanism != nil && !strings.HasPrefix(e.mechanism.Name(), "SCRAM") {
		traits.Warnings = []string{"SASL " + e.mechanism.Name() + " without TLS shows its secret to the network: use kafkas://"}
	}
	return traits, checkTopic(address)
}

func checkTopic(name string) error {
	if !legalTopic(name) {
		return message.Faultf(message.ReasonUnknownAddress,
			"%.300q is not a Kafka topic name: that is 1 to %d letters, digits, '.', '_' and '-'", name, maxTopicName)
	}
	return nil
}

func legalTopic(name string) bool {
	return name != "" && name != "." && name != ".." && len(name) <= maxTopicName &&
		!strings.ContainsFunc(name, func(r rune) bool { return topicRune(r) != r })
}

func topicRune(r rune) rune {
	switch {
	case r >= 'a' && r <= 'z', r >= 'A' && r <= 'Z', r >= '0' && r <= '9', r == '.', r == '-':
		return r
	case r == '/':
		return '.'
	default:
		return '_'
	}
}

func escapeTopic(address string) string {
	name := strings.Map(topicRune, address)
	switch {
	case len(name) > maxTopicName:
		return fmt.Sprintf("%s-%08x", name[:maxTopicName-9], hashOf(address))
	case name == "" || name == "." || name == "..":
		return "_" + name
	default:
		return name
	}
}

// hashOf must never change: topic names and the partitions of keyless messages depend on it.
func hashOf(address string) uint32 { return crc32.ChecksumIEEE(message.StringValue(address).Data()) }

// replicaID names one replica's source or sink to the brokers.
func replicaID(id, instance string) string {
	if instance != "" {
		id += "." + instance
	}
	return escapeTopic(id) // group instance ids follow the rules of topic names
}
