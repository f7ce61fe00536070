package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
)

// line is a message in the JSON form.
type line struct {
	Properties map[string]any `json:"properties"`
	Text       string         `json:"text"`
}

// measureCommands times put, get and inspect as whole processes, on plain messages. No peer reads or writes their form.
func measureCommands(ctx context.Context, l *lab.Lab, binary string, n int) error {
	printHead(os.Stdout, "Command", "Messages", cpuMeasure, rateMeasure)
	for _, protocol := range []string{amqp1, mqtt, kafka} {
		e := end{protocol: protocol}
		err := withTrial(ctx, l, bridge{}, plainCell(e, e), n, func(ctx context.Context, t *trial) error {
			input, err := jsonLines(t.cell.shape, n)
			if err != nil {
				return err
			}
			if _, err := timeCommand(ctx, "`put`, "+protocol, n, input, binary, "put", t.from.url, t.in); err != nil {
				return err
			}
			r, err := t.drain(ctx, func() error { return nil })
			if err := errors.Join(err, r.intact(t.cell.shape, n)); err != nil || protocol == mqtt { // where nothing would wait for get
				return err
			}
			return measureReading(ctx, t, binary, input, n)
		})
		if err != nil {
			return fmt.Errorf("%s: %w", protocol, err)
		}
	}
	return nil
}

// measureReading times get at an address that nothing else reads, and once inspect, on a dump of the same messages.
func measureReading(ctx context.Context, t *trial, binary string, input []byte, n int) error {
	read := func(name, url, address string, command ...string) error {
		if _, err := timeCommand(ctx, "", n, input, binary, "put", url, address); err != nil {
			return err
		}
		output, err := timeCommand(ctx, name, n, nil, binary, command...)
		if err != nil {
			return err
		}
		return verifyLines(output, t.cell.shape, n)
	}
	address := lab.Name("bench")
	p, err := t.open(ctx, t.cell.from, address)
	if err != nil {
		return err
	}
	if err := read("`get`, "+p.protocol, p.url, address, "get", p.url, address, "-n", fmt.Sprint(n)); err != nil || p.protocol != kafka {
		return err
	}
	return read("`inspect --json`", "file://"+t.dir, "all.dump", "inspect", "--json", filepath.Join(t.dir, "all.dump"))
}

// timeCommand returns what a command printed, and prints its row if it has a name.
func timeCommand(ctx context.Context, name string, n int, input []byte, binary string, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, binary, args...)
	var complaints strings.Builder
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &complaints
	start := time.Now()
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", args[0], err, &complaints)
	}
	if r := (result{tally: tally{messages: n}, cpu: cpuOf(cmd), elapsed: time.Since(start)}); name != "" {
		printRow(os.Stdout, name, fmt.Sprint(n), figure(r.cost()), figure(r.rate()))
	}
	return output, nil
}

func jsonLines(s shape, n int) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	for i := 1; i <= n; i++ {
		m := line{Properties: map[string]any{}, Text: string(s.body(i))}
		for name, value := range s.headers(i) {
			m.Properties[name] = value
		}
		if err := encoder.Encode(m); err != nil {
			return nil, err
		}
	}
	return text.Bytes(), nil
}

func verifyLines(text []byte, s shape, n int) (err error) {
	v := newVerifier(newWorkload(s, 0, n), n, func(cause error) { err = cause })
	for text := range bytes.Lines(text) {
		var m line
		if err := json.Unmarshal(text, &m); err != nil {
			return err
		}
		v.check(0, []byte(m.Text), stringValues(m.Properties))
	}
	return errors.Join(err, v.tally.intact(s, n))
}
