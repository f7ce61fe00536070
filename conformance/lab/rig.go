package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
)

const rigFolder = "rig"

// Each node of a Rig has so many lanes without TLS, and so many more with it.
const (
	KafkaLanes    = 16
	KafkaTLSLanes = 3
)

// The names of a Rig's brokers, beside KafkaNodes.
const (
	Artemis   = "artemis"
	RabbitMQ  = "rabbitmq"
	Mosquitto = "mosquitto"
)

// KafkaNodes returns the names of a Rig's Kafka nodes.
func KafkaNodes() []string { return []string{"kafka-1", "kafka-2", "kafka-3"} }

// Rig is a second set of brokers, which its one user may restart. They keep their messages through that, and give up a
// silent connection within seconds. Of the Lab's Kafka listeners it has none: see Nodes.
type Rig struct {
	plan
	Nodes [3]KafkaNode
	held  *os.File
}

// KafkaNode is a broker and controller of the Rig's cluster.
type KafkaNode struct {
	ID                int
	Plain, Controller string
	Lanes             [KafkaLanes + KafkaTLSLanes]Lane
}

// Lane is a listener that sends its clients to another address, where the user puts a proxy. It takes SASL OAUTHBEARER
// with an unsigned token.
type Lane struct {
	Listen, Advertised string
	TLS                bool // and a client certificate
}

// OpenRig blocks until no other process has the rig. It starts no broker, and takes over any that were left running.
func OpenRig(ctx context.Context) (*Rig, error) {
	dir, err := stateDir()
	if err != nil {
		return nil, err
	}
	r := &Rig{plan: plan{Dir: filepath.Join(dir, rigFolder), AsRoot: os.Geteuid() == 0, ForFaults: true}}
	if r.held, err = lock(filepath.Join(r.Dir, "lock")); err != nil {
		return nil, err
	}
	if err := r.prepare(ctx); err != nil {
		return nil, errors.Join(err, r.Leave())
	}
	return r, nil
}

func (r *Rig) prepare(ctx context.Context) error {
	if err := checkTools(); err != nil {
		return err
	}
	if err := r.install(ctx); err != nil {
		return err
	}
	saved := r.etc("rig.json")
	if text, err := os.ReadFile(saved); err == nil {
		return json.Unmarshal(text, r)
	}
	var ports []variable
	for i := range r.Nodes {
		node := &r.Nodes[i]
		node.ID = i + 1
		ports = append(ports, variable{"", &node.Plain, "kafka"}, variable{"", &node.Controller, "tcp"})
		for j := range node.Lanes {
			node.Lanes[j].TLS = j >= KafkaLanes
			ports = append(ports, variable{"", &node.Lanes[j].Listen, "kafka"}, variable{"", &node.Lanes[j].Advertised, "kafka"})
		}
	}
	if err := errors.Join(r.configure(ports...), os.MkdirAll(filepath.Join(r.Dir, "data"), 0o755)); err != nil {
		return err
	}
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return writeFile(saved, text)
}

// Start blocks until the named brokers answer, and every Kafka replica is in sync. It leaves running ones alone.
func (r *Rig) Start(ctx context.Context, names ...string) error {
	ctx, cancel := context.WithTimeout(ctx, 8*time.Minute)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	starts := map[string]func(context.Context) error{Artemis: r.startArtemis, RabbitMQ: r.startRabbitMQ, Mosquitto: r.startOpenMosquitto}
	for i, name := range KafkaNodes() {
		starts[name] = func(ctx context.Context) error { return r.startNode(ctx, name, r.Nodes[i]) }
	}
	for _, name := range names {
		if !alive(r.Dir, name) {
			group.Go(func() error { return starts[name](ctx) })
		}
	}
	return group.Wait()
}

// Stop signals one broker, and blocks until it is gone. Its data stays.
func (r *Rig) Stop(name string, signal syscall.Signal) error { return stopDaemon(r.Dir, name, signal) }

// Close kills the brokers and deletes their data.
func (r *Rig) Close() error { return errors.Join(wipe(r.Dir), r.Leave()) }

// Leave gives the rig up with its brokers running, for the next OpenRig or for Down.
func (r *Rig) Leave() error { return r.held.Close() }

// KafkaSeeds is the option that leads a client to the cluster by no proxy.
func (r *Rig) KafkaSeeds() kgo.Opt {
	return kgo.SeedBrokers(Addr(r.Nodes[0].Plain), Addr(r.Nodes[1].Plain), Addr(r.Nodes[2].Plain))
}

func (r *Rig) startNode(ctx context.Context, name string, node KafkaNode) error {
	config := r.etc(name + ".properties")
	if _, err := os.Stat(filepath.Join(r.Dir, "data", name, "meta.properties")); err != nil {
		all, err := templates("cluster/*")
		if err != nil {
			return err
		}
		var text strings.Builder
		if err := all.ExecuteTemplate(&text, "kafka-node.properties", struct {
			*Rig
			KafkaNode
		}{r, node}); err != nil {
			return err
		}
		if err := writeFile(config, []byte(text.String())); err != nil {
			return err
		}
		if err := run(r.brokerJVM(r.kafkaPath, "kafka.tools.StorageTool", "format", "--config", config, "--cluster-id", clusterID)); err != nil {
			return err
		}
	}
	return startDaemon(ctx, r.Dir, name, r.brokerJVM(r.kafkaPath, "kafka.Kafka", config), func(ctx context.Context) error {
		return clusterReady(ctx, node)
	})
}

// clusterReady passes once the node sees all three, with coordinators for groups and transactions, and no replica behind.
func clusterReady(ctx context.Context, node KafkaNode) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(Addr(node.Plain)))
	if err != nil {
		return err
	}
	defer client.Close()
	seed := client.SeedBrokers()[0]
	cluster, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, seed)
	if err != nil {
		return err
	}
	if len(cluster.Brokers) < 3 {
		return fmt.Errorf("the cluster has %d nodes", len(cluster.Brokers))
	}
	for _, topic := range cluster.Topics {
		if slices.ContainsFunc(topic.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return len(p.ISR) < len(p.Replicas) }) {
			return fmt.Errorf("a replica of %s is behind", *topic.Topic)
		}
	}
	for kind := range int8(2) {
		request := kmsg.NewPtrFindCoordinatorRequest()
		request.CoordinatorType, request.CoordinatorKeys = kind, []string{"lab-ready"}
		response, err := request.RequestWith(ctx, seed)
		if err != nil {
			return err
		}
		if err := kerr.ErrorForCode(response.Coordinators[0].ErrorCode); err != nil {
			return err
		}
	}
	return nil
}
