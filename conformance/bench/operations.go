package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossmq/crossmq/conformance/lab"
)

// tokenVariable keeps the bridges from leaving a token file behind.
var tokenVariable = "CROSSMQ_ADMIN_TOKEN=" + lab.Name("bench-token-for-this-run-only")

// measureOperations shows what it costs to watch a bridge, and what an idle one takes. The first of bridges is crossmq.
func measureOperations(ctx context.Context, l *lab.Lab, bridges []bridge, o options) error {
	if err := compareWatching(ctx, l, bridges[0], 10*o.messages, o.operations); err != nil {
		return err
	}
	return compareSidecars(ctx, l, bridges, o.operations)
}

func withAdmin(b bridge) (_ bridge, address string, err error) {
	address, err = unusedAddress()
	plain := b.config
	b.config = func(t *trial) string { return plain(t) + "admin: " + address + "\n" }
	b.env = append(slices.Clone(b.env), tokenVariable)
	return b, address, err
}

// watching is one way to keep an eye on a route.
type watching struct {
	name               string
	admin, scrape, tap bool
}

var watchings = []watching{
	{name: "`admin` off"},
	{name: "`admin` on, no tap attached", admin: true},
	{name: "Metrics scraped each second", admin: true, scrape: true},
	{name: "A tap whose selector matches nothing", admin: true, tap: true},
}

// compareWatching holds each run against the first watching's in the same round, which met much the same machine.
// The order rotates, so that none always follows the same one.
func compareWatching(ctx context.Context, l *lab.Lab, b bridge, n, rounds int) error {
	costs := make([][]float64, rounds)
	for round := range costs {
		costs[round] = make([]float64, len(watchings))
		for turn := range watchings {
			i := (round + turn) % len(watchings)
			r, err := measureWatched(ctx, l, b, n, watchings[i])
			if err != nil {
				return fmt.Errorf("%s: %w", watchings[i].name, err)
			}
			costs[round][i] = r.cost()
		}
	}
	fmt.Printf("\nKafka to Kafka, medians of %d rounds of %d messages.\n\n| Watching | CPU µs/msg | Change | 95%% interval |\n|---|---|---|---|\n", rounds, n)
	for i, w := range watchings {
		cost := median(sorted(costs, func(round []float64) float64 { return round[i] }))
		if i == 0 {
			fmt.Printf("| %s | %.2f | | |\n", w.name, cost)
			continue
		}
		changes := sorted(costs, func(round []float64) float64 { return 100 * (round[i]/round[0] - 1) })
		low, high := medianInterval(changes)
		fmt.Printf("| %s | %.2f | %+.1f%% | %+.1f%% to %+.1f%% |\n", w.name, cost, median(changes), low, high)
	}
	return nil
}

// medianInterval returns the samples between which the true median lies with 95% confidence, whatever the
// distribution. Fewer than six samples cannot bound it.
func medianInterval(sorted []float64) (low, high float64) {
	n := len(sorted)
	low, high = math.Inf(-1), math.Inf(1)
	exactly := math.Pow(0.5, float64(n)) // the chance that k samples fall below the median
	for k, atMost := 0, exactly; atMost <= 0.025 && k < n/2; k++ {
		low, high = sorted[k], sorted[n-1-k]
		exactly *= float64(n-k) / float64(k+1)
		atMost += exactly
	}
	return low, high
}

func measureWatched(ctx context.Context, l *lab.Lab, b bridge, n int, w watching) (r result, err error) {
	var admin string
	if w.admin {
		if b, admin, err = withAdmin(b); err != nil {
			return r, err
		}
	}
	// The cheapest route shows a fixed cost at its worst.
	err = withTrial(ctx, l, b, plainCell(end{protocol: kafka}, end{protocol: kafka}), n, func(ctx context.Context, t *trial) (err error) {
		ctx, stop := context.WithCancel(ctx)
		watchers, ctx := errgroup.WithContext(ctx)
		defer func() {
			stop()
			err = errors.Join(err, watchers.Wait())
		}()
		if err := t.connect(ctx); err != nil {
			return err
		}
		if w.tap {
			if err := attachIdleTap(ctx, watchers, b, t); err != nil {
				return err
			}
		}
		if w.scrape { // the first scrape sets the collectors up
			if err := scrape(ctx, admin); err != nil {
				return err
			}
		}
		if err := t.pileUp(ctx); err != nil {
			return err
		}
		r, err = t.drain(ctx, func() error {
			if w.scrape {
				watchers.Go(func() error { return scrapeEachSecond(ctx, admin) })
			}
			return t.resume()
		})
		return err
	})
	return r, err
}

func scrape(ctx context.Context, admin string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+admin+"/metrics", nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("/metrics answers %s", response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

// scrapeEachSecond starts at once, so that even a short run pays for a scrape.
func scrapeEachSecond(ctx context.Context, admin string) error {
	for tick := time.Tick(time.Second); ; {
		if err := scrape(ctx, admin); err != nil && ctx.Err() == nil {
			return err
		}
		if await(ctx, tick) != nil {
			return nil
		}
	}
}

// attachIdleTap returns once `crossmq tap` says that it is attached. The tap must last until ctx ends, and see nothing.
func attachIdleTap(ctx context.Context, watchers *errgroup.Group, b bridge, t *trial) error {
	cmd := exec.CommandContext(ctx, b.command[0], "tap", "route", "-c", t.config, "--selector", "h0 = 'no such value'")
	cmd.Env = append(os.Environ(), b.env...)
	output, err := cmd.StdoutPipe()
	if cmd.Stderr = cmd.Stdout; err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	lines := bufio.NewReader(output)
	greeting, err := lines.ReadString('\n')
	watchers.Go(func() error {
		shown, _ := io.ReadAll(lines)
		if err := cmd.Wait(); ctx.Err() == nil || len(shown) > 0 {
			return errors.Join(fmt.Errorf("the tap ended early or showed something: %s%.500s", greeting, shown), err)
		}
		return nil
	})
	return err
}
