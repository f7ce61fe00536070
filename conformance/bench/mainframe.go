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
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/crossmq/crossmq/codec"
)

// measureMainframe runs `crossmq convert` beside iconv, and on a large stream of records.
func measureMainframe(ctx context.Context, binary string, repeats int) error {
	dir, err := os.MkdirTemp("", "crossmq-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	fmt.Print("\n| Text | From | To | crossmq, MB per CPU second | iconv | Ratio |\n|---|---|---|---|---|---|\n")
	for _, text := range []struct {
		name, line string
		ccsid      int
	}{
		{"plain", "PAY 0042 to account 7, 12.50 EUR\n", 37},
		{"3% accents", "PAY 0042 to accöunt 7, 12.50 EUR\n", 37},
		{"mixed-width", "PAY 0042 東京都千代田区の支店へ振込 12,500 JPY\n", 939},
	} {
		for _, pair := range [][2]int{{text.ccsid, codec.UTF8}, {codec.UTF8, text.ccsid}} {
			ours, theirs, err := compareIconv(ctx, binary, filepath.Join(dir, "text"), text.line, pair[0], pair[1], repeats)
			if err != nil {
				return err
			}
			fmt.Printf("| %s | %d | %d | %.0f | %.0f | %.1f |\n", text.name, pair[0], pair[1], ours, theirs, ours/theirs)
		}
	}
	return measureRecords(ctx, binary, filepath.Join(dir, "record.cpy"))
}

func cpuOf(cmd *exec.Cmd) time.Duration {
	return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}

// compareIconv returns each program's median rate on one file, once it has seen them agree on a line of it.
func compareIconv(ctx context.Context, binary, path, line string, from, to, repeats int) (ours, theirs float64, err error) {
	const size = 128 << 20
	unit, _, err := codec.Convert(nil, []byte(line), codec.Charset{CCSID: codec.UTF8}, codec.Charset{CCSID: from}, codec.Options{})
	if err != nil {
		return 0, 0, err
	}
	if err := os.WriteFile(path, bytes.Repeat(unit, size/len(unit)), 0o600); err != nil {
		return 0, 0, err
	}
	names := map[int]string{codec.UTF8: "UTF-8", 37: "IBM037", 939: "IBM939"}
	programs := [2][]string{
		{binary, "convert", "--from-ccsid", strconv.Itoa(from), "--to-ccsid", strconv.Itoa(to)},
		{"iconv", "-f", names[from], "-t", names[to]},
	}
	run := func(program []string, in io.Reader, out io.Writer) (*exec.Cmd, error) {
		cmd := exec.CommandContext(ctx, program[0], program[1:]...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = in, out, os.Stderr
		return cmd, cmd.Run()
	}
	var samples [2]bytes.Buffer
	var rates [2][]float64
	for turn := range 2 * repeats {
		i := turn % 2
		if _, err := run(programs[i], bytes.NewReader(unit), &samples[i]); err != nil {
			return 0, 0, err
		}
		// iconv reads all of its standard input into memory, but maps a file that it is given by name.
		program := programs[i]
		if i == 1 {
			program = append(program, path)
		}
		in, err := os.Open(path)
		if err != nil {
			return 0, 0, err
		}
		cmd, err := run(program, in, nil)
		if _ = in.Close(); err != nil {
			return 0, 0, err
		}
		rates[i] = append(rates[i], size/1e6/cpuOf(cmd).Seconds())
	}
	if !bytes.Equal(samples[0].Bytes(), samples[1].Bytes()) {
		return 0, 0, fmt.Errorf("crossmq and iconv differ from %d to %d", from, to)
	}
	slices.Sort(rates[0])
	slices.Sort(rates[1])
	return median(rates[0]), median(rates[1]), nil
}

var peakMemory = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// measureRecords generates its input, so that it needs no room on a disk.
func measureRecords(ctx context.Context, binary, path string) error {
	const total, recordSize, perChunk = 2 << 30, 256, 4096
	if err := os.WriteFile(path, []byte("01 R. 05 G OCCURS 8. 10 NAME PIC X(20). 10 SEQ PIC 9(6). 10 AMOUNT PIC S9(9)V99 COMP-3."), 0o600); err != nil {
		return err
	}
	group := strings.Repeat("\xc1", 12) + strings.Repeat("\x40", 8) + strings.Repeat("\xf1", 6) + "\x00\x01\x23\x45\x67\x8c"
	chunk := []byte(strings.Repeat(group, 8*perChunk))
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
	status, statusErr := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
	if err := errors.Join(err, statusErr, in.Close(), cmd.Wait()); err != nil {
		return err
	}
	peak, err := strconv.Atoi(string(peakMemory.FindSubmatch(status)[1]))
	fmt.Printf("\n`convert` of 2 GiB, %d records, to JSON lines: %.1f s of CPU, peak RSS %.0f MiB.\n", total/recordSize, cpuOf(cmd).Seconds(), float64(peak)/1024)
	return err
}
