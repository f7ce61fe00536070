package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
)

// compareAMQPListener lets the same producer and consumer take turns on our listener and on RabbitMQ.
func compareAMQPListener(ctx context.Context, l *lab.Lab, binary string, o options) (err error) {
	queue := lab.Name("bench")
	if err := l.DeclareQueue(ctx, queue, nil); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.DeleteQueue(context.Background(), queue)) }()
	erlang, err := rabbitMQProcess()
	if err != nil {
		return err
	}
	return withAMQPListener(ctx, binary, func(url string, process *os.Process) error {
		var ours, theirs []result
		for range o.repeats {
			a, errA := passThrough(ctx, amqpClient{url}, &trial{in: "in", out: "out", process: process}, o.messages)
			b, errB := passThrough(ctx, amqpClient{l.RabbitMQ}, &trial{in: queue, out: queue, process: erlang}, o.messages)
			if err := errors.Join(errA, errB); err != nil {
				return err
			}
			ours, theirs = append(ours, a), append(theirs, b)
		}
		cpu := func(r result) float64 { return float64(r.cpu.Nanoseconds()) / 1e3 / float64(r.messages) }
		fmt.Print("\n| AMQP producer → server → consumer | Messages | CPU µs/msg (range) | CPU ÷ RabbitMQ's | msgs/s |\n|---|---|---|---|---|\n")
		for i, runs := range [][]result{ours, theirs} {
			costs := sorted(runs, cpu)
			fmt.Printf("| %s | %d | %.1f (%.1f–%.1f) | %.2f | %.0f |\n", []string{"crossmq's listener", "RabbitMQ"}[i], o.messages,
				median(costs), costs[0], costs[len(costs)-1], median(costs)/median(sorted(theirs, cpu)), median(sorted(runs, result.rate)))
		}
		return nil
	})
}

// rabbitMQProcess returns the Erlang machine, which is the child of the script that the lab started.
func rabbitMQProcess() (*os.Process, error) {
	root, err := lab.Root()
	if err != nil {
		return nil, err
	}
	script, err := os.ReadFile(filepath.Join(root, ".lab", "rabbitmq.pid"))
	if err != nil {
		return nil, err
	}
	statuses, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range statuses {
		var pid int
		var state, parent string
		status, _ := os.ReadFile(path) // the process may have ended
		if _, err := fmt.Sscanf(string(status), "%d (beam.smp) %s %s", &pid, &state, &parent); err == nil && parent == string(script) {
			return os.FindProcess(pid)
		}
	}
	return nil, errors.New("the lab's RabbitMQ has no process beam.smp")
}

// withAMQPListener runs crossmq on its defaults, with one route from its listener to itself.
func withAMQPListener(ctx context.Context, binary string, use func(url string, process *os.Process) error) error {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	addr := free.Addr().String()
	dir, err := os.MkdirTemp("", "crossmq-bench")
	if err := errors.Join(err, free.Close()); err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	config := filepath.Join(dir, "config.yaml")
	text := fmt.Sprintf("name: bench\nendpoints:\n  app: {listen: \"amqp://%s\"}\nroutes:\n  route: {from: \"app:/queues/in\", to: \"app:/queues/out\"}\n", addr)
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, binary, "run", "-c", config)
	if err := cmd.Start(); err != nil {
		return err
	}
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	for range 1000 {
		var conn net.Conn
		if conn, err = net.Dial("tcp", addr); err == nil {
			return errors.Join(conn.Close(), use("amqp://"+addr, cmd.Process))
		}
		time.Sleep(10 * time.Millisecond)
	}
	return fmt.Errorf("crossmq does not listen: %w", err)
}

// passThrough measures a server from the first message that is sent until the last is both verified and acknowledged.
func passThrough(ctx context.Context, c client, t *trial, n int) (result, error) {
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, cancel := context.WithTimeout(ctx, time.Minute+time.Duration(n)*time.Millisecond)
	defer cancel()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	t.verifier = newVerifier(n, fail)
	subscribed := make(chan struct{})
	watching.Go(func() { fail(c.watch(ctx, t.out, t.verifier, func() { close(subscribed) })) })
	if err := await(ctx, subscribed); err != nil {
		return result{}, err
	}
	r, err := t.drain(ctx, func() error { return c.load(ctx, t.in, 1, n) })
	if err == nil && (r.late > 0 || r.duplicates > 0 || r.headers < len(headerNames)) {
		err = fmt.Errorf("messages were reordered, repeated or stripped: %+v", r.tally)
	}
	return r, err
}
