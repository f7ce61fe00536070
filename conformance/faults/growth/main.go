// Command growth measures the real binary's CPU time and peak memory as one side of its job grows tenfold, and again.
// It fails if either grows much faster than the job. It needs Linux, and no broker.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"

	"github.com/crossmq/crossmq/conformance/lab"
)

// tooFast is the factor, for ten times the job, beyond which noise and caches are no explanation.
const tooFast = 20

// series is a job at three sizes.
type series struct {
	name  string
	usual int
	job   func(n int) job
}

func allSeries() (all []series) {
	for _, via := range []string{"cmq", "amqp", "mqtt", "kafka", "disk"} {
		many := 600
		if via == "mqtt" {
			many = 50 // all their types go in one user property
		}
		all = append(all,
			series{"body bytes, " + via, 1 << 10, func(n int) job { return job{via: via, messages: 5000, size: n} }},
			series{"large body bytes, " + via, 1_000_000, func(n int) job { return job{via: via, messages: 3, size: n} }},
			series{"properties, " + via, 10, func(n int) job { return job{via: via, messages: 2000, properties: n} }},
			series{"many properties, " + via, many, func(n int) job { return job{via: via, messages: 20, properties: n} }},
		)
	}
	return append(all,
		series{"routes", 20, func(n int) job { return job{routes: n, connections: 10, messages: 100 * n} }},
		series{"routes that store", 20, func(n int) job { return job{via: "disk", routes: n, connections: 10, messages: 100 * n} }},
		series{"idle routes from one broker", 20, func(n int) job { return job{via: "mqtt", messages: 1, idleRoutes: n} }},
		series{"connections", 50, func(n int) job { return job{connections: n, messages: 10 * n, lockstep: true} }},
		series{"messages of one key in flight", 200, func(n int) job {
			return job{via: "cmq", messages: n, settings: fmt.Sprintf("order: key, max_in_flight: %d", n)}
		}},
	)
}

func main() {
	only := flag.String("only", "", "measure the series whose names match this `expression`")
	binary := flag.String("binary", "", "the crossmq to measure, in place of this checkout's")
	backlog := flag.Float64("backlog", 0, "instead, store so many `GiB`, and measure memory and restarts")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *binary, *only, *backlog)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "growth:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, binary, only string, backlog float64) error {
	wanted, err := regexp.Compile(only)
	if err == nil && binary == "" {
		binary, err = lab.Binary()
	}
	if err == nil {
		binary, err = filepath.Abs(binary)
	}
	if err != nil {
		return err
	}
	if backlog > 0 {
		return measureBacklog(ctx, binary, int64(backlog*(1<<30)))
	}
	fmt.Println("| What grows | Usual | CPU ms at 1, 10 and 100 times | Peak MiB |\n|---|---|---|---|")
	for _, s := range allSeries() {
		if wanted.MatchString(s.name) && ctx.Err() == nil {
			err = errors.Join(err, s.measure(ctx, binary))
		}
	}
	return errors.Join(err, ctx.Err())
}

func (s series) measure(ctx context.Context, binary string) (err error) {
	var costs [3]cost
	for i, n := 0, s.usual; i < len(costs); i, n = i+1, n*10 {
		if costs[i], err = s.job(n).measure(ctx, binary); err != nil {
			return fmt.Errorf("%s, at %d: %w", s.name, n, err)
		}
	}
	a, b, c := costs[0], costs[1], costs[2]
	fmt.Printf("| %s | %d | %d, %d, %d | %.0f, %.0f, %.0f |\n", s.name, s.usual,
		a.cpu.Milliseconds(), b.cpu.Milliseconds(), c.cpu.Milliseconds(), a.peakMiB, b.peakMiB, c.peakMiB)
	if b.outgrows(a) || c.outgrows(b) {
		return fmt.Errorf("%s: the cost grows faster than the job", s.name)
	}
	return nil
}

func (c cost) outgrows(tenth cost) bool {
	return c.cpu > tooFast*tenth.cpu || c.peakMiB > tooFast*tenth.peakMiB
}
