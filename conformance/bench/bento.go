package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/crossmq/crossmq/conformance/lab"
)

type bentoMode string

const (
	batched   bentoMode = "Bento"            // the highest rate
	oneCore   bentoMode = "Bento, one core"  // the same with GOMAXPROCS=1, which often takes less CPU
	ordered   bentoMode = "Bento, in order"  // where batched has many messages in flight
	unbatched bentoMode = "Bento, unbatched" // the least latency
)

func bento(mode bentoMode) bridge {
	config := func(t *trial) string {
		var steps []string
		if t.cell.exit {
			steps = append(steps, "{subprocess: {name: cat, max_buffer: 8388608}}")
		}
		if t.cell.form != asIs {
			steps = append(steps, fmt.Sprintf("{mutation: %q}", bentoConversion(t.cell.form)))
		}
		return fmt.Sprintf("http: {enabled: false}\nlogger: {level: warn}\npipeline: {threads: 1, processors: [%s]}\ninput: {%s}\noutput: {%s}\n",
			strings.Join(steps, ", "), mode.input(t), mode.output(t))
	}
	env := []string{"GOGC=400"}
	if mode == oneCore || mode == ordered {
		env = append(env, "GOMAXPROCS=1")
	}
	return bridge{name: string(mode), role: translator, command: []string{os.Getenv("BENTO"), "-c"}, env: env, converts: true, config: config}
}

func (m bentoMode) batching(c cell) string {
	switch {
	case m == unbatched:
		return ""
	case c.to.protocol != kafka:
		return fmt.Sprintf(", batching: {count: %d, period: 1ms}", batchSize(c, 100))
	case c.delay: // only one batch is in flight
		return fmt.Sprintf(", batching: {count: %d, period: 5ms}", batchSize(c, 1000))
	}
	return fmt.Sprintf(", batching: {count: %d, period: 5ms}", batchSize(c, 500))
}

func bentoServer(t *trial, p place) string {
	security, scheme := "", "tcp"
	if p.secure() {
		identity := ""
		if p.protocol == kafka {
			identity = fmt.Sprintf("{cert_file: %q, key_file: %q}", t.lab.ClientCert, t.lab.ClientKey)
		}
		security, scheme = fmt.Sprintf(", tls: {enabled: true, root_cas_file: %q, client_certs: [%s]}", t.lab.CA, identity), "ssl"
	}
	return map[string]string{
		mqtt:  fmt.Sprintf(`mqtt: {urls: ["%s://%s"]`, scheme, lab.Addr(p.url)),
		amqp1: fmt.Sprintf(`amqp_1: {urls: [%q], sasl: {mechanism: anonymous}`, p.url),
		kafka: fmt.Sprintf(`kafka_franz: {seed_brokers: [%q]`, lab.Addr(p.url)),
	}[p.protocol] + security
}

func (m bentoMode) input(t *trial) string {
	server, topics := bentoServer(t, t.from), strings.Join(t.cell.addresses(t.in), ", ")
	switch t.from.protocol {
	case mqtt:
		return fmt.Sprintf("%s, topics: [%s], client_id: %s, clean_session: false}", server, topics, t.in)
	case amqp1:
		return fmt.Sprintf("%s, source_address: %s, credit: %d}", server, rabbitQueues+t.in, 4*batchSize(t.cell, 512))
	}
	return fmt.Sprintf("%s, topics: [%s], consumer_group: %s, checkpoint_limit: %d%s}", server, topics, t.in, 16*batchSize(t.cell, 512), m.batching(t.cell))
}

func (m bentoMode) output(t *trial) string {
	c, server, topic := t.cell, bentoServer(t, t.to), t.out
	if c.routes > 1 { // one pipeline serves them all
		topic = fmt.Sprintf(`'%s${! @%s_topic.slice(%d) }'`, t.out, t.from.protocol, len(t.in))
	}
	inFlight := 64
	if m == ordered || m != unbatched && t.to.protocol == kafka {
		inFlight = 1
	} else if c.delay {
		inFlight = 1000
	}
	server += fmt.Sprintf(", max_in_flight: %d", inFlight)
	switch t.to.protocol {
	case mqtt:
		return fmt.Sprintf("%s, topic: %s, client_id: %s}", server, topic, t.out)
	case amqp1:
		if t.from.protocol == kafka && c.properties > 0 { // its other inputs do not read ours
			var properties []string
			for name := range c.headers(1) {
				properties = append(properties, fmt.Sprintf(`%q: @%[1]s`, name))
			}
			server += fmt.Sprintf(", application_properties_map: 'root = {%s}'", strings.Join(properties, ", "))
		}
		// Metadata that is not excluded becomes annotations, which RabbitMQ refuses.
		return fmt.Sprintf(`%s, target_address: %s, metadata: {exclude_prefixes: [""]}}`, server, rabbitQueues+t.out)
	}
	if c.partitions > 1 {
		server += ", key: '${! @kafka_key }'"
	}
	if t.from.protocol != kafka { // or the input has made the batches
		server += m.batching(c)
	}
	return fmt.Sprintf("%s, topic: %s, metadata: {include_prefixes: [h]}, compression: none, max_message_bytes: 8MB}", server, topic)
}

// bentoConversion returns Bloblang for a form. That has no character sets, so bytes are replaced, which is much quicker
// than a look-up for each. It covers only printable ASCII, where crossmq takes the whole CCSID.
func bentoConversion(f form) string {
	table := toEBCDIC()
	var characters, pairs []string
	for c := byte(' '); c <= '~'; c++ {
		characters = append(characters, string(c))
	}
	// One replacement follows another, so a code that is itself an ASCII character must go before that is written.
	slices.SortStableFunc(characters, func(a, b string) int { return cmp.Compare(table[a[0]]>>7, table[b[0]]>>7) })
	for _, c := range characters {
		pairs = append(pairs, fmt.Sprintf(`"\x%02x", "\x%02x"`, table[c[0]], c[0]))
	}
	text := fmt.Sprintf("content().replace_all_many([%s])", strings.Join(pairs, ", "))
	if f == ebcdicText {
		return "root = " + text
	}
	var groups, fields []string
	for at := numberSize; at < recordSize; at += 26 {
		groups = append(groups, `{\"NAME\":%q,\"AMOUNT\":%v}`)
		fields = append(fields, fmt.Sprintf(`$text.slice(%d, %d).trim(), $hex.slice(%d, %d).number() / if $hex.slice(%[4]d, %d) == "d" { -100 } else { 100 }`,
			at, at+20, 2*at+40, 2*at+51, 2*at+52))
	}
	return fmt.Sprintf("let text = %s.string()\nlet hex = content().encode(\"hex\")\n"+`root = "{\"N\":%%q,\"G\":[%s]}".format($text.slice(0, %d), %s)`,
		text, strings.Join(groups, ","), numberSize, strings.Join(fields, ", "))
}
