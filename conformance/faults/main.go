// Command faults runs crossmq between real brokers, breaks things, and judges from outside whether it kept its promises.
// See docs/guarantees.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/Shopify/toxiproxy/v2/toxics"
	"golang.org/x/sync/errgroup"

	"github.com/crossmq/crossmq/conformance/faults/variant"
	"github.com/crossmq/crossmq/conformance/lab"
)

// size is a set of defaults for the flags.
type size struct {
	faultCount   int
	messageCount uint64
	parallel     int
	soak         time.Duration
	pattern      string // of scenarios
}

func sizes() map[string]size {
	return map[string]size{
		"short": {faultCount: 75, messageCount: 200_000, parallel: 8},
		"full":  {faultCount: 1300, messageCount: 10_000_000, parallel: 8},
		// Every listener, and every connector but that of files, is at one end of these.
		"soak": {messageCount: 3_000_000, soak: 30 * time.Minute, pattern: `^(kafka-to-cmq-app.store|rabbitmq-to-mosquitto|amqp-app-to-mqtt-app|` +
			`mosquitto-to-artemis.store.once|kafka-app-to-cmq|cmq-app-to-kafka.once)$`},
		"bugs": {parallel: 5},
	}
}

// suite is what the trials share.
type suite struct {
	size
	seed             uint64
	scenarios, kinds *regexp.Regexp
	out              string
	reloads          int // one fault in so many has one in the middle

	rig      *lab.Rig
	outages  map[peer]*outage
	lanes    map[bool]chan int // those of Kafka that are free, by whether they have TLS
	ports    ports
	cutShort atomic.Int64 // counts the reloads that had not ended when their bridge was made to
	discards atomic.Int64 // counts the losses of power that found something unsynced
}

func main() {
	if len(os.Args) == 2 && os.Args[1] == "exit" {
		serveExit()
		return
	}
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	var s suite
	var given size
	name := flag.String("size", "short", "short, full or soak; or bugs, to show that the checker catches each planted bug")
	flag.Uint64Var(&s.seed, "seed", rand.Uint64N(1e9), "decides the faults and their order")
	flag.IntVar(&given.faultCount, "faults", 0, "the least number of faults (default: by size)")
	flag.Uint64Var(&given.messageCount, "messages", 0, "the least number of messages (default: by size)")
	flag.IntVar(&given.parallel, "parallel", 0, "how many scenarios run at once, up to 8 (default: by size)")
	flag.DurationVar(&given.soak, "soak", 0, "keep each bridge running for this long, and judge whether its memory is flat (default: by size)")
	flag.StringVar(&given.pattern, "scenarios", "", "a regular expression for the scenarios' names (default: by size)")
	kinds := flag.String("kinds", "", "a regular expression for the faults' names")
	flag.IntVar(&s.reloads, "reloads", 4, "one fault in so many has a reload in the middle; 0 for none")
	flag.StringVar(&s.out, "out", "", "where to make the folder for logs (default: .lab/faults)")
	keep := flag.Bool("keep", false, "leave the brokers running, for the next run or for make lab-down")
	flag.Parse()
	if err := s.settle(*name, given, *kinds); err != nil {
		return err
	}
	log.Printf("seed %d; logs are in %s", s.seed, s.out)

	err := variant.Build(s.plain())
	var trials []*trial
	if err == nil && *name == "bugs" {
		trials, err = s.bugTrials(ctx)
	} else if err == nil {
		trials, err = s.ordinaryTrials()
	}
	if err != nil {
		return err
	}
	if s.rig, err = lab.OpenRig(ctx); err != nil {
		return err
	}
	began := time.Now()
	if err = s.runAll(ctx, trials); err == nil {
		err = s.report(os.Stdout, trials, time.Since(began))
	}
	if binaries, _ := filepath.Glob(s.plain() + "*"); err == nil {
		for _, path := range binaries {
			err = errors.Join(err, os.Remove(path))
		}
	}
	if *keep {
		return errors.Join(err, s.rig.Leave())
	}
	return errors.Join(err, s.rig.Close())
}

// settle fills in what the flags left out.
func (s *suite) settle(name string, given size, kinds string) (err error) {
	usual, known := sizes()[name]
	if !known {
		return fmt.Errorf("there is no size %q", name)
	}
	s.size = size{
		faultCount: cmp.Or(given.faultCount, usual.faultCount), messageCount: cmp.Or(given.messageCount, usual.messageCount),
		parallel: min(cmp.Or(given.parallel, usual.parallel, lab.KafkaLanes), lab.KafkaLanes/2), // a trial takes up to two lanes
		soak:     cmp.Or(given.soak, usual.soak), pattern: cmp.Or(given.pattern, usual.pattern),
	}
	if s.scenarios, err = regexp.Compile(s.pattern); err != nil {
		return err
	}
	if s.kinds, err = regexp.Compile(kinds); err != nil {
		return err
	}
	root, err := lab.Root()
	if err != nil {
		return err
	}
	parent, err := filepath.Abs(cmp.Or(s.out, filepath.Join(root, ".lab", "faults")))
	if err == nil {
		err = os.MkdirAll(parent, 0o755)
	}
	if err == nil {
		s.out, err = os.MkdirTemp(parent, fmt.Sprintf("%s-%d-", name, s.seed))
	}
	return err
}

func (s *suite) runAll(ctx context.Context, trials []*trial) error {
	debug.SetGCPercent(400) // leaves more of the machine to what is under test
	toxics.Register("weather", new(weatherToxic))
	s.outages, s.lanes = map[peer]*outage{}, map[bool]chan int{false: make(chan int, lab.KafkaLanes), true: make(chan int, lab.KafkaTLSLanes)}
	for i, lane := range s.rig.Nodes[0].Lanes {
		s.lanes[lane.TLS] <- i
	}
	var brokers []string
	for _, p := range []peer{kafka, artemis, rabbitmq, mosquitto} {
		if slices.ContainsFunc(trials, func(t *trial) bool { return t.has(p) }) {
			s.outages[p], brokers = new(outage), append(brokers, p.brokers()...)
		}
	}
	if err := s.rig.Start(ctx, brokers...); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(s.parallel)
	order := slices.Clone(trials) // mixed, so that the busy ones do not all run together
	rand.New(rand.NewPCG(s.seed, 1)).Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	for _, t := range order {
		group.Go(func() error {
			t.run(ctx)
			log.Printf("%s: %s", filepath.Base(t.dir), t.verdict())
			t.tidy()
			return ctx.Err()
		})
	}
	return group.Wait()
}
