package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/access"
)

const maxPartitions = 256

// ListenerOptions are the settings of a Kafka listener.
type ListenerOptions struct {
	Advertise  string `yaml:"advertise" help:"The HOST:PORT at which clients reach this listener, if that is through a port mapping or a proxy. Default: the address that each client connected to."`
	Partitions int    `yaml:"partitions" min:"1" help:"How many partitions each topic appears to have, up to 256. More than one is only for producers that name their partitions."`
}

// ListenerDefaults returns the settings of a listener that names none.
func ListenerDefaults() ListenerOptions { return ListenerOptions{Partitions: 1} }

// listener plays a cluster of one broker to producers.
type listener struct {
	host       string // "" unless it is advertised
	port       int32
	partitions int32
	prefix     string
	maxMessage int

	producers producers
	splitters sync.Pool // so that an idle connection holds no decompressor
}

// Listen checks the settings and returns a listener for Kafka producers, without taking its address.
func Listen(s hub.Setup, o ListenerOptions) (*hub.Hub, error) {
	if o.Partitions < 1 || o.Partitions > maxPartitions {
		return nil, fmt.Errorf("partitions: %d is not between 1 and %d", o.Partitions, maxPartitions)
	}
	l := &listener{partitions: int32(o.Partitions), prefix: s.TopicPrefix, maxMessage: min(cmp.Or(s.MaxMessageSize, maxFetched), maxFetched)}
	l.splitters.New = func() any { return newSplitter(l.maxMessage) }
	if o.Advertise != "" {
		if l.host, l.port = splitAddress(o.Advertise); l.host == "" || l.port == 0 {
			return nil, fmt.Errorf("advertise: %q is not HOST:PORT", o.Advertise)
		}
	}
	return hub.New(s, hub.Protocol{Describe: l.describe, Wildcards: access.Dots(), AllTopics: true, Serve: l.serve})
}

// splitAddress gives zero for what is missing or malformed.
func splitAddress(address string) (host string, port int32) {
	host, digits, _ := net.SplitHostPort(address)
	if n, err := strconv.ParseUint(digits, 10, 16); err == nil {
		port = int32(n)
	}
	return host, port
}

func (l *listener) describe(use bridge.Use, address string) (bridge.Traits, error) {
	traits := bridge.Traits{Protocol: "kafka"}
	if use == bridge.Writing {
		return traits, errors.New("a Kafka listener serves producers only, so nothing can be sent to it")
	}
	levels, wildcards := strings.Split(strings.TrimPrefix(address, l.prefix), "."), access.Dots()
	for i, level := range levels {
		if wildcards.Wild(level) {
			levels[i] = "_"
		}
	}
	if legalTopic(strings.Join(levels, ".")) {
		return traits, nil
	}
	return traits, checkTopic(address)
}
