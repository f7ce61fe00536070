package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/crossmq/crossmq/conformance/lab"
)

// bridge is a program under test.
type bridge struct {
	name    string
	command []string // the configuration file's path follows
	env     []string
	config  func(p pair, from, to string) string
	prepare func(context.Context, *trial) error // if set, it runs just before the program starts
}

// crossmq runs on its default settings.
func crossmq(path string) bridge {
	config := func(p pair, from, to string) string {
		return fmt.Sprintf(`name: %s
endpoints:
  source: {connect: %q}
  target: {connect: %q}
routes:
  route: {from: "source:%s", to: "target:%s"}
`, from, p.from.url, p.to.url, from, to)
	}
	return bridge{name: "crossmq", command: []string{path, "run", "-c"}, config: config}
}

// bento runs on the settings that cost it least in our trials.
func bento(path string) bridge {
	config := func(p pair, from, to string) string {
		threads := -1 // one for each core
		if p.to.name == kafka {
			threads = 1
		}
		return fmt.Sprintf("http: {enabled: false}\nlogger: {level: warn}\npipeline: {threads: %d}\ninput: {%s}\noutput: {%s}\n",
			threads, bentoInput(p, from), bentoOutput(p, to))
	}
	return bridge{name: "Bento, tuned", command: []string{path, "-c"}, env: []string{"GOGC=400"}, config: config}
}

const bentoKafkaBatching = "batching: {count: 500, period: 5ms}"

func bentoInput(p pair, address string) string {
	addr := lab.Addr(p.from.url)
	switch p.from.name {
	case mqtt:
		return fmt.Sprintf(`mqtt: {urls: ["tcp://%s"], topics: [%s], client_id: %[2]s, clean_session: false}`, addr, address)
	case amqp1:
		return fmt.Sprintf(`amqp_1: {urls: [%q], sasl: {mechanism: anonymous}, source_address: /queues/%s, credit: 1024}`, p.from.url, address)
	}
	batching := "batching: {count: 100, period: 1ms}"
	if p.to.name == kafka {
		batching = bentoKafkaBatching
	}
	return fmt.Sprintf(`kafka_franz: {seed_brokers: [%q], topics: [%s], consumer_group: %[2]s, checkpoint_limit: 8192, %s}`, addr, address, batching)
}

func bentoOutput(p pair, address string) string {
	addr := lab.Addr(p.to.url)
	switch p.to.name {
	case mqtt:
		return fmt.Sprintf(`mqtt: {urls: ["tcp://%s"], topic: %s, client_id: %[2]s}`, addr, address)
	case amqp1:
		var properties []string
		for _, name := range headerNames {
			properties = append(properties, fmt.Sprintf(`%q: @%[1]s`, name))
		}
		// Metadata that is not excluded becomes annotations, which RabbitMQ refuses.
		return fmt.Sprintf(`amqp_1: {urls: [%q], sasl: {mechanism: anonymous}, target_address: /queues/%s, `+
			`metadata: {exclude_prefixes: [""]}, application_properties_map: 'root = {%s}'}`, p.to.url, address, strings.Join(properties, ", "))
	}
	batching := ", " + bentoKafkaBatching
	if p.from.name == kafka {
		batching = "" // the input has made the batches
	}
	return fmt.Sprintf(`kafka_franz: {seed_brokers: [%q], topic: %s, metadata: {include_prefixes: [h]}, max_in_flight: 1, compression: none%s}`,
		addr, address, batching)
}
