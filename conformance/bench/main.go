// Command bench measures crossmq on the lab's brokers, beside the Bento binary
// that $BENTO names, and prints Markdown. It needs Linux. See docs/performance.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/crossmq/crossmq/conformance/lab"
)

type options struct {
	requests                   int
	pairs, backlogPair         string
	repeats, messages, backlog int
	mqttListener, amqpListener bool
	native, operations         int
	alone, micro, mainframe    bool
}

func main() {
	var o options
	flag.StringVar(&o.pairs, "pairs", "mqtt-kafka,amqp-kafka,kafka-amqp,kafka-mqtt,kafka-kafka", "the SOURCE-TARGET pairs to measure; empty for none")
	flag.IntVar(&o.repeats, "repeats", 3, "runs of each bridge on each pair")
	flag.IntVar(&o.messages, "messages", 50_000, "messages in a run; kafka-kafka takes five times as many")
	flag.BoolVar(&o.alone, "alone", false, "measure crossmq without Bento")
	flag.IntVar(&o.backlog, "backlog", 1_000_000, "messages in the memory test; 0 leaves it out")
	flag.StringVar(&o.backlogPair, "backlog-pair", "kafka-kafka", "the pair of the memory test")
	flag.IntVar(&o.native, "native", 1_000_000, "messages in a run of the native protocol beside nats-server; 0 leaves it out")
	flag.IntVar(&o.requests, "requests", 50_000, "requests in a run of request and reply; 0 leaves it out")
	flag.BoolVar(&o.micro, "micro", true, "run the Go benchmarks of rfh2, codec, selectors, exits and a 5 GiB disk backlog")
	flag.BoolVar(&o.mqttListener, "mqtt-listener", true, "compare the MQTT listener with Mosquitto, and measure its idle connections")
	flag.BoolVar(&o.amqpListener, "amqp-listener", true, "compare the AMQP listener with RabbitMQ")
	flag.BoolVar(&o.mainframe, "mainframe", true, "measure convert beside iconv, and on 2 GiB of records")
	flag.IntVar(&o.operations, "operations", 21, "rounds that measure the cost of metrics and taps, and a sidecar's memory and start; 0 leaves them out")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	if o.repeats < 1 || o.messages < 1 || o.backlog < 0 {
		return errors.New("-repeats and -messages must be at least 1, and -backlog at least 0")
	}
	l, err := lab.Open()
	if err != nil {
		return err
	}
	pairs, err := parsePairs(l, o.pairs)
	if err != nil {
		return err
	}
	backlogPair, err := parsePair(l, o.backlogPair)
	if err != nil {
		return err
	}
	binary, err := lab.Binary()
	if err != nil {
		return err
	}
	bridges := []bridge{crossmq(binary)}
	if path := os.Getenv("BENTO"); path != "" && !o.alone {
		bridges = append(bridges, bento(path))
	} else if !o.alone {
		fmt.Fprintln(os.Stderr, "BENTO names no Bento binary, so crossmq is measured alone.")
	}

	fmt.Printf("%s, %d cores. Bodies of %d bytes with %d properties.\n", runtime.Version(), runtime.NumCPU(), bodySize, len(headerNames))
	if err := compare(ctx, o, pairs, bridges); err != nil {
		return err
	}
	if o.backlog > 0 {
		if err := measureBacklog(ctx, bridges[0], backlogPair, o.backlog); err != nil {
			return fmt.Errorf("backlog: %w", err)
		}
	}
	if o.amqpListener {
		if err := compareAMQPListener(ctx, l, binary, o); err != nil {
			return fmt.Errorf("AMQP listener: %w", err)
		}
	}
	if o.mqttListener {
		if err := measureMQTTListener(ctx, l, binary, o); err != nil {
			return err
		}
	}
	if o.native > 0 {
		if err := compareNative(ctx, o.native, o.repeats); err != nil {
			return fmt.Errorf("native: %w", err)
		}
	}
	if o.requests > 0 {
		if err := compareReplies(ctx, l, binary, o.repeats, o.requests); err != nil {
			return err
		}
	}
	if o.operations > 0 {
		if err := measureOperations(ctx, l, bridges, o); err != nil {
			return fmt.Errorf("operations: %w", err)
		}
	}
	if o.mainframe {
		if err := measureMainframe(ctx, binary, o.repeats); err != nil {
			return fmt.Errorf("mainframe: %w", err)
		}
	}
	if o.micro {
		return goBenchmarks(ctx)
	}
	return nil
}

// compare lets the bridges take turns, so that a change in the machine's load touches both.
func compare(ctx context.Context, o options, pairs []pair, bridges []bridge) error {
	if len(pairs) > 0 {
		fmt.Printf("\nMedians of %d runs.\n\n%s", o.repeats, tableHead)
	}
	for _, p := range pairs {
		n := o.messages
		if p.from.name == kafka && p.to.name == kafka {
			n *= 5
		}
		results := make([][]result, len(bridges))
		for range o.repeats {
			for i, b := range bridges {
				r, err := measure(ctx, b, p, n)
				if err != nil {
					return fmt.Errorf("%s, %s: %w", b.name, p, err)
				}
				results[i] = append(results[i], r)
			}
		}
		printRows(p, bridges, results)
	}
	return nil
}

func goBenchmarks(ctx context.Context) error {
	root, err := lab.Root()
	if err != nil {
		return err
	}
	fmt.Println("\n```")
	defer fmt.Println("```")
	for _, args := range []string{
		"-bench . -benchmem -benchtime 300ms ./rfh2 ./codec ./codec/copybook ./internal/selector",
		"-bench OpenBacklog -benchtime 3x ./adapters/local",
		"-C conformance -tags lab -bench Exit -benchtime 2s .",
	} {
		cmd := exec.CommandContext(ctx, "go", append(append([]string{"test"}, strings.Fields(args)...), "-p", "1", "-run", "^$")...)
		cmd.Dir, cmd.Stdout, cmd.Stderr = root, os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			return err
		}
	}
	return nil
}

type pair struct{ from, to broker }

func (p pair) String() string { return p.from.name + " → " + p.to.name }

func parsePairs(l *lab.Lab, list string) (pairs []pair, err error) {
	for name := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		p, err := parsePair(l, name)
		if err != nil {
			return nil, err
		}
		pairs = append(pairs, p)
	}
	return pairs, nil
}

func parsePair(l *lab.Lab, name string) (pair, error) {
	fromName, toName, _ := strings.Cut(name, "-")
	from, to := brokers(l)[fromName], brokers(l)[toName]
	if from.client == nil || to.client == nil {
		return pair{}, fmt.Errorf("%q is not SOURCE-TARGET, each one of amqp, mqtt and kafka", name)
	}
	return pair{from, to}, nil
}
