package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/crossmq/crossmq/codec"
)

// compareConverters holds `crossmq convert` against the faster of iconv and ICU's uconv.
func compareConverters(ctx context.Context, binary string, repeats int) (all []comparison, err error) {
	dir, err := os.MkdirTemp("", "crossmq-bench")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	for _, text := range []struct {
		name, line  string
		ccsid, size int
		bound       float64
	}{
		{"plain", "PAY 0042 to account 7, 12.50 EUR\n", 37, 128 << 20, 2},
		{"3% accents", "PAY 0042 to accöunt 7, 12.50 EUR\n", 37, 128 << 20, 2},
		{"mixed-width", "PAY 0042 東京都千代田区の支店へ振込 12,500 JPY\n", 939, 32 << 20, 1.5},
	} {
		for _, pair := range [][2]int{{text.ccsid, codec.UTF8}, {codec.UTF8, text.ccsid}} {
			rates, err := converterRates(ctx, binary, filepath.Join(dir, "text"), text.line, text.size, pair[0], pair[1], repeats)
			if err != nil {
				return all, err
			}
			c := comparison{
				subject: fmt.Sprintf("convert %d to %d", pair[0], pair[1]), measure: "MB per CPU second, " + text.name,
				ours: rates[0], rival: "iconv", theirs: rates[1], bound: text.bound, atLeast: true, note: "ICU: " + figure(rates[2]),
			}
			if rates[2] > rates[1] {
				c.rival, c.theirs, c.note = "ICU", rates[2], "iconv: "+figure(rates[1])
			}
			all = append(all, c.judged())
		}
	}
	return all, nil
}

func cpuOf(cmd *exec.Cmd) time.Duration {
	return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}

// converterRates returns the median rates of crossmq, iconv and uconv on one file, once it has seen them agree on a line of it.
func converterRates(ctx context.Context, binary, path, line string, size, from, to, repeats int) (rates [3]float64, err error) {
	unit, _, err := codec.Convert(nil, []byte(line), codec.Charset{CCSID: codec.UTF8}, codec.Charset{CCSID: from}, codec.Options{})
	if err != nil {
		return rates, err
	}
	if err := os.WriteFile(path, bytes.Repeat(unit, size/len(unit)), 0o600); err != nil {
		return rates, err
	}
	names := map[int]string{codec.UTF8: "UTF-8", 37: "IBM037", 939: "IBM939"}
	programs := [3][]string{
		{binary, "convert", "--from-ccsid", strconv.Itoa(from), "--to-ccsid", strconv.Itoa(to)},
		{"iconv", "-f", names[from], "-t", names[to]},
		{"uconv", "-f", names[from], "-t", names[to], "--block-size", "65536"},
	}
	run := func(program []string, in io.Reader, out io.Writer) (*exec.Cmd, error) {
		cmd := exec.CommandContext(ctx, program[0], program[1:]...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = in, out, os.Stderr
		return cmd, cmd.Run()
	}
	var samples [3]bytes.Buffer
	var runs [3][]*exec.Cmd
	for turn := range len(programs) * repeats {
		i := turn % len(programs)
		program := programs[i]
		if _, err := run(program, bytes.NewReader(unit), &samples[i]); err != nil {
			return rates, err
		}
		if !bytes.Equal(samples[0].Bytes(), samples[i].Bytes()) {
			return rates, fmt.Errorf("crossmq and %s differ from %d to %d", program[0], from, to)
		}
		if program[0] == "iconv" { // it reads all of its standard input into memory, but maps a file that it is given by name
			program = append(program, path)
		}
		in, err := os.Open(path)
		if err != nil {
			return rates, err
		}
		cmd, err := run(program, in, nil)
		if _ = in.Close(); err != nil {
			return rates, err
		}
		runs[i] = append(runs[i], cmd)
	}
	for i := range rates {
		rates[i] = median(sorted(runs[i], func(cmd *exec.Cmd) float64 { return float64(size) / 1e6 / cpuOf(cmd).Seconds() }))
	}
	return rates, nil
}

// measureRecords generates its input, so that it needs no room on a disk.
func measureRecords(ctx context.Context, binary string) error {
	const total, perChunk = 2 << 30, 1024
	dir, err := os.MkdirTemp("", "crossmq-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "record.cpy")
	if err := os.WriteFile(path, []byte(recordCopybook), 0o600); err != nil {
		return err
	}
	chunk := bytes.Repeat(shape{size: recordSize, form: record}.body(1), perChunk)
	cmd := exec.CommandContext(ctx, binary, "convert", "--copybook", path, "--from-ccsid", "37")
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	for sent := 0; sent < total && err == nil; sent += len(chunk) {
		_, err = in.Write(chunk)
	}
	// The peak in the child's resource usage would include this process's memory at the fork.
	peak, statusErr := process(cmd.Process.Pid).peakMiB()
	if err := errors.Join(err, statusErr, in.Close(), cmd.Wait()); err != nil {
		return err
	}
	fmt.Printf("\n`convert` of 2 GiB, %d records, to JSON lines: %.1f s of CPU, peak RSS %.0f MiB.\n", total/recordSize, cpuOf(cmd).Seconds(), peak)
	return nil
}
