package kafka

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/findcoordinator"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// cluster is one goroutine's links to the brokers.
type cluster struct {
	*endpoint
	clientID string
	links    map[string]*link
	// known lists the brokers to ask when any will do, the last that answered first.
	known []string
	// nodes and controller are as of the last look-up.
	nodes      map[string]int32
	controller string
}

func (e *endpoint) newCluster(clientID string) *cluster {
	return &cluster{endpoint: e, clientID: clientID, links: map[string]*link{}, known: slices.Clone(e.peer.Hosts)}
}

func (c *cluster) link(address string) *link {
	if c.links[address] == nil {
		c.links[address] = &link{endpoint: c.endpoint, address: address, clientID: c.clientID}
	}
	return c.links[address]
}

func (c *cluster) close() {
	for _, l := range c.links {
		l.close()
	}
}

// callAny sends a request to one broker after another until one answers.
func callAny[R any](ctx context.Context, c *cluster, request protocol.Message) (*R, error) {
	return askAny(c, func(l *link) (*R, error) { return call[R](ctx, l, request, 0) })
}

func askAny[R any](c *cluster, ask func(*link) (R, error)) (response R, err error) {
	for i, address := range c.known {
		l := c.link(address)
		idled := l.conn != nil // brokers close idle connections
		if response, err = ask(l); err != nil && idled {
			response, err = ask(l)
		}
		if err == nil {
			c.known[0], c.known[i] = address, c.known[0]
			break
		}
	}
	return response, err
}

func (c *cluster) coordinator(ctx context.Context, request *findcoordinator.Request) (*link, error) {
	found, err := callAny[findcoordinator.Response](ctx, c, request)
	if err != nil {
		return nil, err
	}
	if found.ErrorCode != 0 {
		return nil, kafkago.Error(found.ErrorCode)
	}
	return c.link(hostPort(found.Host, found.Port)), nil
}

// layout is where a topic's partitions are.
type layout struct {
	// leaders holds each partition's broker, or "" while it has none.
	leaders []string
	// id is zero before Kafka 2.8.
	id [16]byte
	// incarnation tells the topic from any other of its name: it is the id, or failing that the cluster's.
	incarnation string
	// err says why there are no partitions.
	err error
}

// layouts looks up topics, if any, and learns the brokers. The result has an entry for each.
func (c *cluster) layouts(ctx context.Context, topics []string, create bool) (map[string]layout, error) {
	request := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}, AllowAutoTopicCreation: create}
	for i := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topics[i]})
	}
	response, err := askAny(c, func(l *link) (*kmsg.MetadataResponse, error) {
		return query[*kmsg.MetadataResponse](ctx, l, request, maxAnswer, 0)
	})
	if err != nil {
		return nil, err
	}
	brokers := map[int32]string{}
	c.known, c.nodes = c.known[:1], map[string]int32{}
	for _, b := range response.Brokers {
		brokers[b.NodeID] = hostPort(b.Host, b.Port)
		c.nodes[brokers[b.NodeID]] = b.NodeID
		c.learn(brokers[b.NodeID])
	}
	c.controller = cmp.Or(brokers[response.ControllerID], c.known[0])
	for _, seed := range c.peer.Hosts {
		c.learn(seed)
	}
	found := map[string]layout{}
	for _, name := range topics {
		found[name] = layout{err: kafkago.UnknownTopicOrPartition}
	}
	for _, t := range response.Topics {
		if len(t.Partitions) == 0 {
			if t.ErrorCode != 0 {
				found[text(t.Topic)] = layout{err: kafkago.Error(t.ErrorCode)}
			}
			continue
		}
		leaders := make([]string, len(t.Partitions))
		for _, p := range t.Partitions {
			if p.Partition >= 0 && int(p.Partition) < len(leaders) {
				leaders[p.Partition] = brokers[p.Leader]
			}
		}
		incarnation := text(response.ClusterID)
		if t.TopicID != [16]byte{} {
			incarnation = base64.RawURLEncoding.EncodeToString(t.TopicID[:]) // as Kafka's tools show it
		}
		found[text(t.Topic)] = layout{leaders: leaders, id: t.TopicID, incarnation: incarnation}
	}
	return found, nil
}

func (c *cluster) learn(address string) {
	if !slices.Contains(c.known, address) {
		c.known = append(c.known, address)
	}
}

func (l layout) leader(partition int32) string {
	if partition < 0 || int(partition) >= len(l.leaders) {
		return ""
	}
	return l.leaders[partition]
}

func hostPort(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }

// refusal returns the error of a response's code, with the broker's own words if it gave any. It is nil for code 0.
func refusal(code int16, words string) error {
	switch {
	case code == 0:
		return nil
	case words == "":
		return kafkago.Error(code)
	default:
		return fmt.Errorf("%w: %.300q", kafkago.Error(code), words)
	}
}

// final is an error that must not be followed by another try.
type final struct{ error }

func (f final) Unwrap() error { return f.error }

// passing reports whether trying again may cure an error: any of the network's, and those that Kafka calls retriable.
func passing(err error) bool {
	if _, ok := errors.AsType[final](err); ok {
		return false
	}
	code, refused := errors.AsType[kafkago.Error](err)
	return !refused || code.Temporary() || code == kafkago.ReplicaNotAvailable || code == kafkago.BrokerNotAvailable ||
		code == kafkago.ConcurrentTransactions || code == kafkago.UnknownTopicID || code == kafkago.InconsistentTopicID
}

// retry runs try until it succeeds, fails for good, or has kept failing for as long as patience.
func retry(ctx context.Context, patience time.Duration, try func() error) error {
	var pauses pacer
	for {
		err := try()
		if err == nil || !passing(err) || !pauses.pause(ctx, patience) {
			return err
		}
	}
}

// pacer spaces out tries. The zero pacer is ready.
type pacer struct {
	since time.Time
	steps backoff.ExponentialBackOff
}

// pause waits before another try. It reports false if ctx ends, or if the first pause was patience ago.
func (p *pacer) pause(ctx context.Context, patience time.Duration) bool {
	if p.since.IsZero() {
		p.since = time.Now()
		p.steps = backoff.ExponentialBackOff{InitialInterval: 5 * time.Millisecond, RandomizationFactor: 0.2, Multiplier: 2, MaxInterval: 500 * time.Millisecond}
	}
	return time.Since(p.since) < patience && sleep(ctx, p.steps.NextBackOff())
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
