//go:build lab

package conformance

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
)

const (
	limitsMemoryMiB = 512
	limitsPatience  = 10 * time.Minute
	limitsRefusal   = 10 * time.Second // the longest that a refusal may take, so tests that time one are not parallel
)

// limitsCommand returns crossmq in a folder, unable to get more than so much memory.
func limitsCommand(t *testing.T, dir string, capMiB int, args ...string) *exec.Cmd {
	binary, err := lab.Binary()
	mustSucceed(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), limitsPatience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "sh", append([]string{"-c", `ulimit -d "$0" && exec "$@"`, strconv.Itoa(capMiB << 10), binary}, args...)...)
	cmd.Dir = dir
	return cmd
}

func limitsList(n int, format, separator string) string {
	var list []byte
	for i := range n {
		list = append(fmt.Appendf(list, format, i), separator...)
	}
	return strings.TrimSuffix(string(list), separator)
}

// limitsInput is a command, its standard input and its files.
type limitsInput struct{ args, stdin, config, copybook string }

func limitsRoute(endpoint, route string) limitsInput {
	return limitsInput{args: "check", config: fmt.Sprintf("name: n\ndata_dir: data\nendpoints: {e: {%s}}\nroutes: {r: {%s}}\n", endpoint, route)}
}

func limitsTarget(endpoint, address string) limitsInput {
	return limitsRoute(endpoint, fmt.Sprintf("from: 'local:q', to: 'e:%s'", address))
}

func limitsSelector(selector string) limitsInput {
	return limitsRoute("connect: 'amqp://127.0.0.1'", fmt.Sprintf("from: 'local:q', to: 'e:q', unmatched: drop, selector: %q", selector))
}

func limitsCopybook(items string) limitsInput {
	in := limitsRoute("connect: 'amqp://127.0.0.1'", "from: 'local:q', to: 'e:q', convert: {copybook: r.cpy, to: json}")
	in.copybook = "       01 R.\n" + items
	return in
}

func limitsSample(line string) limitsInput {
	return limitsInput{args: "put file://out lines", stdin: line}
}

// limitsRFH2 returns a big-endian MQRFH2, which data of a format follows.
func limitsRFH2(format string, folders ...string) string {
	be := binary.BigEndian
	var pairs []byte
	for _, folder := range folders {
		folder += strings.Repeat(" ", -len(folder)&3)
		pairs = append(be.AppendUint32(pairs, uint32(len(folder))), folder...)
	}
	length := be.AppendUint32(nil, uint32(36+len(pairs)))
	return fmt.Sprintf("RFH \x00\x00\x00\x02%s\x00\x00\x01\x11\x00\x00\x04\xb8%s\x00\x00\x00\x00\x00\x00\x04\xb8%s", length, format, pairs)
}

// limitsMQ inspects a message whose last header has these folders.
func limitsMQ(before string, folders ...string) limitsInput {
	return limitsInput{args: "inspect -", stdin: before + limitsRFH2("MQSTR   ", folders...) + "body"}
}

func TestLimitsOfFilesAndCommands(t *testing.T) {
	const amqpPeer, mqttPeer = "connect: 'amqp://127.0.0.1'", "connect: 'mqtt://127.0.0.1'"
	repeat, plain := strings.Repeat, limitsTarget(amqpPeer, "q")
	withConfig := func(config string) limitsInput { return limitsInput{args: "check", config: config} }
	for _, c := range []struct {
		name        string
		under, over int
		refusal     string
		input       func(n int) limitsInput
	}{
		{"bytes of a configuration", 16<<20 - 256, 100 << 20, "16777216", func(n int) limitsInput { return withConfig(plain.config + repeat(repeat("#", 127)+"\n", n/128)) }},
		{"a name", 64, 100_000, "64", func(n int) limitsInput {
			return withConfig(strings.Replace(plain.config, "name: n", "name: "+repeat("n", n), 1))
		}},
		{"servers in a list", 64, 50_000, "64", func(n int) limitsInput {
			return limitsTarget("connect: ["+limitsList(n, "'amqp://s%d.example.com'", ",")+"]", "q")
		}},
		{"a server's weight", 99, 1 << 40, "99", func(n int) limitsInput {
			return limitsTarget(fmt.Sprintf("connect: ['amqp://127.0.0.1?weight=%d', 'amqp://127.0.0.2']", n), "q")
		}},
		{"key_window", 10_000_000, 1 << 40, "10000000", func(n int) limitsInput { return withConfig(fmt.Sprint(plain.config, "key_window: ", n)) }},
		{"a disk queue's name", 255, 1 << 20, "255", func(n int) limitsInput { return limitsRoute(amqpPeer, "from: 'e:q', to: 'local:"+repeat("q", n)+"'") }},
		{"bytes of a selector", 65_536, 8 << 20, "65536", func(n int) limitsInput { return limitsSelector("a = '" + repeat("x", n-6) + "'") }},
		{"depth of a selector", 99, 30_000, "100", func(n int) limitsInput { return limitsSelector(repeat("(", n) + "a" + repeat(")", n)) }},
		{"an AMQP name", 1024, 1 << 20, "1024", func(n int) limitsInput { return limitsTarget(amqpPeer, repeat("q", n)) }},
		{"words of an AMQP pattern", 64, 500, "64", func(n int) limitsInput {
			return limitsRoute(amqpPeer, "from: 'e:topic://"+repeat("w.", n-1)+"*', to: 'local:q'")
		}},
		{"a bcrypt hash's cost", 15, 31, "15", func(n int) limitsInput {
			return limitsTarget(fmt.Sprintf("listen: 'amqp://127.0.0.1', users: {u: {password: '$2a$%d$%s'}}", n, repeat("a", 53)), "q")
		}},
		{"MQ headers", 64, 1_000_000, "64", func(n int) limitsInput { return limitsMQ(repeat(limitsRFH2("MQHRF2  "), n-1)) }},
		{"MQ folders", 1024, 1_000_000, "1024", func(n int) limitsInput { return limitsMQ("", slices.Repeat([]string{"<f></f>"}, n)...) }},
		{"depth of an MQ folder", 64, 3_000_000, "64", func(n int) limitsInput {
			return limitsMQ("", "<usr>"+repeat("<g>", n-1)+"1"+repeat("</g>", n-1)+"</usr>")
		}},
		{"MQ properties", 65_535, 3_000_000, "65535", func(n int) limitsInput { return limitsMQ("", "<usr>"+limitsList(n, "<p%d>1</p%[1]d>", "")+"</usr>") }},
		{"bytes of an MQTT topic", 65_535, 1 << 20, "65535", func(n int) limitsInput { return limitsTarget(mqttPeer, repeat("t", n)) }},
		{"levels of an MQTT topic", 200, 30_000, "200", func(n int) limitsInput { return limitsTarget(mqttPeer, repeat("t/", n-1)+"t") }},
		{"an MQTT listener's max_in_flight", 16_384, 1 << 30, "16384", func(n int) limitsInput {
			return limitsTarget(fmt.Sprint("listen: 'mqtt://127.0.0.1', max_in_flight: ", n), "t")
		}},
		{"a Kafka listener's partitions", 256, 1 << 30, "256", func(n int) limitsInput {
			return limitsRoute(fmt.Sprint("listen: 'kafka://127.0.0.1', partitions: ", n), "from: 'e:t', to: 'local:q'")
		}},
		{"bytes of a copybook", 4<<20 - 100, 100 << 20, "4194304", func(n int) limitsInput { return limitsCopybook("       05 A PIC X.\n" + repeat("      *\n", n/8)) }},
		{"bytes of a record", 128 << 20, 999_999_999, "134217728", func(n int) limitsInput { return limitsCopybook(fmt.Sprintf("       05 A PIC X(%d).\n", n)) }},
		{"digits of a number", 38, 1_000_000, "38", func(n int) limitsInput { return limitsCopybook(fmt.Sprintf("       05 A PIC 9(%d).\n", n)) }},
		{"properties of a JSON line", 65_535, 3_000_000, "65535", func(n int) limitsInput {
			return limitsSample(`{"properties": {` + limitsList(n, `"p%d":1`, ",") + "}}")
		}},
		{"depth of a JSON line", 63, 3_000_000, "64", func(n int) limitsInput {
			return limitsSample(`{"stream": [` + repeat(`{"list":[`, n) + repeat("]}", n) + "]}")
		}},
		{"properties of a sample", 1000, 60_000, "1000", func(n int) limitsInput {
			return limitsInput{args: "check --explain r", config: plain.config, stdin: `{"properties": {` + limitsList(n, `"p%d":1`, ",") + "}}"}
		}},
		{"a password to hash", 4096, 100 << 20, "4096", func(n int) limitsInput { return limitsInput{args: "passwd", stdin: repeat("p", n)} }},
	} {
		t.Run(c.name, func(t *testing.T) {
			if said, _, err := c.input(c.under).run(t); err != nil {
				t.Errorf("%d: %v: %.500s", c.under, err, said)
			}
			said, took, err := c.input(c.over).run(t)
			exit, _ := errors.AsType[*exec.ExitError](err)
			if exit == nil || exit.ExitCode() != 1 || !strings.Contains(strings.ReplaceAll(said, ",", ""), c.refusal) || took > limitsRefusal {
				t.Errorf("%d: %v after %v: %s", c.over, err, took, said[max(0, len(said)-300):])
			}
		})
	}
}

func (in limitsInput) run(t *testing.T) (said string, took time.Duration, err error) {
	dir := t.TempDir()
	mustSucceed(t, os.WriteFile(filepath.Join(dir, "crossmq.yaml"), []byte(in.config), 0o600))
	mustSucceed(t, os.WriteFile(filepath.Join(dir, "r.cpy"), []byte(in.copybook), 0o600))
	var stderr bytes.Buffer
	cmd := limitsCommand(t, dir, limitsMemoryMiB, strings.Fields(in.args)...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(in.stdin), &stderr
	began := time.Now()
	err = cmd.Run()
	return stderr.String(), time.Since(began), err
}

// limitsBridge is `crossmq run` in a folder of its own, under a cap on its memory.
type limitsBridge struct {
	*lab.Process
	cmd *exec.Cmd
	dir string
}

func limitsRun(t *testing.T, dir string, capMiB int, config string) limitsBridge {
	mustSucceed(t, os.WriteFile(filepath.Join(dir, "crossmq.yaml"), []byte("name: n\ndata_dir: data\n"+config), 0o600))
	cmd := limitsCommand(t, dir, capMiB, "run")
	bridge := lab.Start(t, cmd)
	bridge.WaitConnected(1)
	return limitsBridge{bridge, cmd, dir}
}

// limitsFolder returns a folder whose file in.jsonl has these lines.
func limitsFolder(t *testing.T, lines string) string {
	dir := t.TempDir()
	mustSucceed(t, os.WriteFile(filepath.Join(dir, "in.jsonl"), []byte(lines+"\n"), 0o600))
	return dir
}

func (b limitsBridge) do(t *testing.T, args ...string) string {
	t.Helper()
	return lab.Crossmq(t, "", append(args, "--data-dir", filepath.Join(b.dir, "data"))...)
}

func (b limitsBridge) awaitStatus(t *testing.T, text string) {
	t.Helper()
	eventually(t, "the status to say "+text, func() bool { return strings.Contains(b.do(t, "status", "--json"), text) })
}

// inFlight returns how many messages the first route holds.
func (b limitsBridge) inFlight(t *testing.T) int {
	var status struct {
		Routes []struct {
			InFlight int `json:"in_flight"`
		}
	}
	mustSucceed(t, json.Unmarshal([]byte(b.do(t, "status", "--json")), &status))
	return status.Routes[0].InFlight
}

func (b limitsBridge) expectStored(t *testing.T, queue string, n int) {
	t.Helper()
	if list := b.do(t, "queue", "list", "--json", "--verify"); !strings.Contains(list, fmt.Sprintf(`"name":%q,"messages":%d,`, queue, n)) {
		t.Errorf("want %d messages in %s, got %s", n, queue, list)
	}
}
