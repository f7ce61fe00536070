package main

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
)

// sidecar is a bridge of one route that is started, passes one message, and then idles.
type sidecar struct {
	bridge
	cell  cell
	route string
	admin string // empty if it is not scraped
}

// footprint is one run of a sidecar.
type footprint struct {
	firstDelivery time.Duration
	idleMiB       float64
}

func sidecars(bridges []bridge) ([]sidecar, error) {
	ours, admin, err := withAdmin(bridges[0])
	ours.name += ", `admin` on"
	queued := plainCell(end{protocol: amqp1}, end{protocol: kafka})
	list := []sidecar{
		{ours, plainCell(end{mqtt, true}, queued.to), "MQTT listener → Kafka", admin},
		{ours, queued, "AMQP → Kafka", admin},
	}
	for _, other := range bridges[1:] {
		list = append(list, sidecar{other, queued, "AMQP → Kafka", ""})
	}
	return list, err
}

func compareSidecars(ctx context.Context, l *lab.Lab, bridges []bridge, rounds int) error {
	list, err := sidecars(bridges)
	if err != nil {
		return err
	}
	runs := make([][]footprint, len(list))
	for range rounds {
		for i, s := range list {
			f, err := s.measure(ctx, l)
			if err != nil {
				return fmt.Errorf("%s, %s: %w", s.name, s.route, err)
			}
			runs[i] = append(runs[i], f)
		}
	}
	fmt.Printf("\nMedians of %d starts.\n\n| Route | Bridge | Exec to first delivery, ms (range) | Idle RSS MiB (range) |\n|---|---|---|---|\n", rounds)
	for i, s := range list {
		first := sorted(runs[i], func(f footprint) float64 { return 1e3 * f.firstDelivery.Seconds() })
		idle := sorted(runs[i], func(f footprint) float64 { return f.idleMiB })
		fmt.Printf("| %s | %s | %.0f (%.0f–%.0f) | %.1f (%.1f–%.1f) |\n",
			s.route, s.name, median(first), first[0], first[rounds-1], median(idle), idle[0], idle[rounds-1])
	}
	return nil
}

// measure reads the memory a second after the first message and the first scrape. The message waits at a broker,
// or is offered to a listener until it is there.
func (s sidecar) measure(ctx context.Context, l *lab.Lab) (f footprint, err error) {
	s.prepare = func(ctx context.Context, t *trial) (err error) {
		if !t.from.listener {
			err = t.send(ctx, probe, probe)
		}
		return errors.Join(err, await(ctx, time.After(500*time.Millisecond))) // for the verifier to reach its first fetch
	}
	err = withTrial(ctx, l, s.bridge, s.cell, 1, func(ctx context.Context, t *trial) (err error) {
		if t.from.listener {
			err = offer(ctx, t)
		}
		if err != nil || await(ctx, t.verifier.probed) != nil {
			return errors.Join(err, context.Cause(ctx))
		}
		if f.firstDelivery = time.Since(t.started); s.admin != "" {
			err = scrape(ctx, s.admin)
		}
		if err := errors.Join(err, await(ctx, time.After(time.Second))); err != nil {
			return err
		}
		f.idleMiB, err = t.statusMiB("VmRSS:")
		return err
	})
	return f, err
}

// offer sends the probe as soon as the bridge listens.
func offer(ctx context.Context, t *trial) error {
	for ; ; time.Sleep(time.Millisecond) {
		if err := t.send(ctx, probe, probe); !errors.Is(err, syscall.ECONNREFUSED) {
			return err
		}
	}
}
