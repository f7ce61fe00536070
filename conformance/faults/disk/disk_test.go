//go:build lab

package disk_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/conformance/faults/disk"
	"github.com/crossmq/crossmq/conformance/faults/variant"
	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/message"
)

const flowsAgainWithin = 10 * time.Second

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a bridge that stores numbered messages from a channel exactly once, and gives them to a consumer.
type rig struct {
	*testing.T
	*disk.Disk
	binary, config, url string
	process             *lab.Process
	client              *cmq.Client
}

func newRig(t *testing.T, binary string) *rig {
	dir, err := os.MkdirTemp("", "disk") // a socket's path is short
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	r := &rig{T: t, binary: binary, config: filepath.Join(dir, "crossmq.yaml"), url: "cmq+unix://" + filepath.Join(dir, "app")}
	r.Disk, err = disk.New(filepath.Join(dir, "data"))
	check(t, err)
	check(t, os.WriteFile(r.config, fmt.Appendf(nil, `name: disk
data_dir: data
quota: 4MiB
endpoints: {app: {listen: %q}}
routes:
  in: {from: "app:in", to: "local:kept", delivery: exactly_once}
  out: {from: "local:kept", to: "app:out"}
`, r.url), 0o600))
	r.start()
	return r
}

func (r *rig) start() {
	r.process = lab.Start(r.T, exec.Command(r.binary, "run", "-c", r.config))
	r.process.WaitConnected(2)
	var err error
	r.client, err = cmq.Dial(r.Context(), r.url, cmq.Options{Reconnect: cmq.ReconnectNothing})
	check(r.T, err)
	client := r.client
	r.Cleanup(func() { _ = client.Close(r.Context()) })
}

func body(n uint64) string { return fmt.Sprintf("%08d%s", n, strings.Repeat("x", 300)) }

// send sends up to the number last, from where the channel stands, and returns the last one that was acknowledged.
func (r *rig) send(ctx context.Context, last uint64) (acknowledged uint64, err error) {
	p, err := r.client.NewProducer(ctx, cmq.ProducerOptions{Address: "in", Channel: "c", ExactlyOnce: true, Window: 50})
	if err != nil {
		return 0, err
	}
	for n := p.Next(); n <= last && err == nil; n++ {
		err = p.Post(ctx, &message.Message{Body: message.Text(body(n))})
	}
	if err == nil {
		err = p.Flush(ctx)
	}
	return p.Answered(), err
}

func (r *rig) mustSend(last uint64) {
	_, err := r.send(r.Context(), last)
	check(r.T, err)
}

// stored returns the numbers in the queue.
func (r *rig) stored() (numbers []uint64) {
	for line := range strings.Lines(lab.Output(r.T, exec.Command(r.binary, "queue", "browse", "kept", "-c", r.config), "")) {
		_, text, _ := strings.Cut(line, `"text":"`)
		n, err := strconv.ParseUint(text[:8], 10, 64)
		if check(r.T, err); !strings.HasPrefix(text, body(n)+`"`) {
			r.Fatalf("message %d is altered", n)
		}
		numbers = append(numbers, n)
	}
	return numbers
}

// holds reports whether the queue has each number once and in order, up to last at least.
func (r *rig) holds(last uint64) bool {
	numbers := r.stored()
	for i, n := range numbers {
		if n != uint64(i+1) {
			return false
		}
	}
	return uint64(len(numbers)) >= last
}

func (r *rig) losePower(seed uint64) (changed int) {
	r.process.Kill()
	changed, err := r.PowerLoss(seed)
	check(r.T, err)
	return changed
}

// survivesPowerLosses cuts the power while messages flow.
func survivesPowerLosses(t *testing.T, binary string) bool {
	r, changed := newRig(t, binary), 0
	r.mustSend(1)
	for seed := range uint64(10) {
		process := r.process
		time.AfterFunc(time.Duration(10+seed)*time.Millisecond, process.Kill)
		acknowledged, _ := r.send(t.Context(), 10_000) // the kill ends it
		if changed += r.losePower(seed); !r.holds(acknowledged) {
			return false
		}
		r.start()
	}
	if changed == 0 {
		t.Error("no loss of power changed a file")
	}
	return true
}

func TestOnTheModelOfADisk(t *testing.T) {
	sound := filepath.Join(t.TempDir(), "crossmq")
	check(t, variant.Build(sound, disk.Probe()))

	t.Run("a loss of power takes nothing acknowledged", func(t *testing.T) {
		if !survivesPowerLosses(t, sound) {
			t.Error("a message is lost or repeated")
		}
	})
	t.Run("a loss of power shows a skipped sync", func(t *testing.T) {
		unsound := filepath.Join(t.TempDir(), "crossmq")
		check(t, variant.Build(unsound, disk.Probe(), variant.SkippedSync().Change))
		r := newRig(t, unsound)
		r.mustSend(100)
		r.losePower(1)
		if out, _ := exec.Command(unsound, "queue", "browse", "kept", "-c", r.config).Output(); bytes.Count(out, []byte("\n")) == 100 {
			t.Error("messages that were never synced are all there")
		}
	})
	for name, set := range map[string]func(*disk.Disk, bool) error{"full": (*disk.Disk).SetFull, "failing syncs": (*disk.Disk).SetSyncFailing} {
		t.Run("messages wait for a disk that is "+name, func(t *testing.T) { waitsForTheDisk(newRig(t, sound), set) })
	}
	for name, harm := range map[string]func(*disk.Disk, uint64) (disk.Damage, error){"bit": (*disk.Disk).FlipBit, "segment": (*disk.Disk).RemoveSegment} {
		for seed := range uint64(4) {
			t.Run(fmt.Sprint("salvage saves all but a ", name, " ", seed), func(t *testing.T) {
				r := newRig(t, sound)
				r.mustSend(2000)
				r.process.Kill()
				damage, err := harm(r.Disk, seed)
				check(t, err)
				isReportedAndSalvaged(r, damage, 2000)
			})
		}
	}
}

func waitsForTheDisk(r *rig, set func(*disk.Disk, bool) error) {
	r.mustSend(100)
	check(r.T, set(r.Disk, true))
	sent := make(chan error, 1)
	go func() { _, err := r.send(r.Context(), 2000); sent <- err }()
	select {
	case err := <-sent:
		r.Fatalf("the sender did not wait: %v", err)
	case <-time.After(2 * time.Second):
	}
	if r.process.WaitLog("the disk takes no writes", 1); r.Refusals() == 0 {
		r.Error("no refusal was counted")
	}
	check(r.T, set(r.Disk, false))
	select {
	case err := <-sent:
		check(r.T, err)
	case <-time.After(flowsAgainWithin):
		r.Fatal("messages do not flow again")
	}
	r.process.WaitLog("the disk takes writes again", 1)
	if r.losePower(1); !r.holds(2000) {
		r.Error("a message is lost or repeated")
	}
}

func isReportedAndSalvaged(r *rig, damage disk.Damage, last uint64) {
	r.start()
	consumer, err := r.client.NewConsumer(r.Context(), cmq.ConsumerOptions{Address: "out"})
	check(r.T, err)
	var wanted []uint64
	for n := uint64(1); n <= last; n++ {
		if !bytes.Contains(damage.Bytes, []byte(body(n))) {
			wanted = append(wanted, n)
		}
	}
	if len(wanted)+damage.Records != int(last) {
		r.Fatalf("%d messages are whole and %d destroyed", len(wanted), damage.Records)
	}
	if r.process.WaitLog("is damaged at offset", 1); !damage.Reported(r.process.Log()) {
		r.Errorf("the log does not name offset %d of %s", damage.Offset, damage.File)
	}
	check(r.T, damage.Salvage(r.binary, r.config))
	ctx, cancel := context.WithTimeout(r.Context(), lab.Patience)
	defer cancel()
	for len(wanted) > 0 {
		d, err := consumer.Receive(ctx)
		check(r.T, err)
		switch text := string(d.Body.Data); {
		case text == body(wanted[0]):
			wanted = wanted[1:]
		case text > body(wanted[0]):
			r.Fatalf("message %d is passed over", wanted[0])
		}
		check(r.T, d.Ack())
	}
}
