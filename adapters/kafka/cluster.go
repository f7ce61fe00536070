package kafka

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/findcoordinator"
	"github.com/twmb/franz-go/pkg/kerr"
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
	// retrying is told of a sink's failure that has lasted. It may be nil.
	retrying func(cause error)
}

func (e *endpoint) newCluster(clientID string) *cluster {
	c := &cluster{endpoint: e, clientID: clientID, links: map[string]*link{}, known: slices.Clone(e.peer.Hosts)}
	if i := slices.Index(c.known, text(e.answered.Load())); i > 0 {
		c.known[0], c.known[i] = c.known[i], c.known[0]
	}
	return c
}

func (c *cluster) link(address string) *link {
	if c.links[address] == nil {
		c.links[address] = &link{endpoint: c.endpoint, address: address, clientID: c.clientID}
		if allowed, ok := c.produceTimes.Load([2]string{c.clientID, address}); ok {
			c.links[address].slow = map[uint16]time.Duration{uint16(protocol.Produce): allowed.(time.Duration)}
		}
	}
	return c.links[address]
}

func (c *cluster) close() {
	for _, l := range c.links {
		if allowed, ok := l.slow[uint16(protocol.Produce)]; ok {
			c.produceTimes.Store([2]string{c.clientID, l.address}, allowed)
		}
		l.close()
	}
}

// callAny sends a request to one broker after another until one answers.
func callAny[R any](ctx context.Context, c *cluster, request protocol.Message) (*R, error) {
	return askAny(ctx, c, func(l *link) (*R, error) { return call[R](ctx, l, request, 0) })
}

// askAny sends a broker that fails to the back, so that one that uses up all of ctx is not the first to be asked again.
func askAny[R any](ctx context.Context, c *cluster, ask func(*link) (R, error)) (response R, err error) {
	for range c.known {
		l := c.link(c.known[0])
		// Brokers close idle connections, and one that shakes hands and then says nothing may only be slow.
		idled, began := l.usable(), time.Now()
		if response, err = ask(l); err != nil && (idled || errors.Is(err, errSilent) && l.heard.After(began)) {
			response, err = ask(l)
		}
		if err == nil {
			c.answered.Store(&l.address)
			break
		}
		if c.known = append(c.known[1:], l.address); ctx.Err() != nil {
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
		return nil, kerr.ErrorForCode(found.ErrorCode)
	}
	return c.link(hostPort(found.Host, found.Port)), nil
}

// layout is where a topic's partitions are.
type layout struct {
	// leaders holds each partition's broker, or "" while it has none.
	leaders []string
	// terms holds the term of each leader, or 0 if it is not known.
	terms []int32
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
	response, err := askAny(ctx, c, func(l *link) (*kmsg.MetadataResponse, error) {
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
		found[name] = layout{err: kerr.UnknownTopicOrPartition}
	}
	for _, t := range response.Topics {
		if len(t.Partitions) == 0 {
			if t.ErrorCode != 0 {
				found[text(t.Topic)] = layout{err: kerr.ErrorForCode(t.ErrorCode)}
			}
			continue
		}
		leaders, terms := make([]string, len(t.Partitions)), make([]int32, len(t.Partitions))
		for _, p := range t.Partitions {
			if p.Partition >= 0 && int(p.Partition) < len(leaders) {
				leaders[p.Partition] = brokers[p.Leader]
				if response.Version >= metadataWithEpochs {
					terms[p.Partition] = termOf(p.LeaderEpoch)
				}
			}
		}
		incarnation := text(response.ClusterID)
		if t.TopicID != [16]byte{} {
			incarnation = base64.RawURLEncoding.EncodeToString(t.TopicID[:]) // as Kafka's tools show it
		}
		found[text(t.Topic)] = layout{leaders: leaders, terms: terms, id: t.TopicID, incarnation: incarnation}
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
