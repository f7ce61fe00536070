package admin

import (
	"bytes"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crossmq/crossmq/adapters/local"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func operator(t *testing.T) *Operator {
	t.Helper()
	options := local.Defaults()
	options.DataDir = t.TempDir()
	disk, err := local.New(options)
	check(t, err)
	return &Operator{Disk: disk, DataDir: options.DataDir}
}

// filled returns a stopped directory with the queue "q", and the path of one of that queue's files.
func filled(t *testing.T, pattern string) (o *Operator, path string) {
	t.Helper()
	o = operator(t)
	check(t, o.Disk.Open(nil))
	sink, err := o.Disk.OpenSink(t.Context(), bridge.Publication{})
	check(t, err)
	for _, text := range []string{"first", "second", "third"} {
		check(t, sink.Send(t.Context(), []bridge.Outbound{{Address: "q", Message: &message.Message{Body: message.Text(text)}}}))
	}
	check(t, errors.Join(sink.Close(t.Context()), o.Disk.Close()))
	paths, err := filepath.Glob(filepath.Join(o.DataDir, "queues", "*", pattern))
	check(t, err)
	return o, paths[0]
}

func expect(t *testing.T, o *Operator, c Command, want string, fails bool) {
	t.Helper()
	var out strings.Builder
	err := o.Do(t.Context(), c, &out, nil)
	if err != nil {
		out.WriteString(err.Error())
	}
	if (err != nil) != fails || !strings.Contains(out.String(), want) {
		t.Errorf("%s: got %q (%v), want %q", c.Name, &out, err, want)
	}
}

func TestACommandWaitsForABridgeThatHasTheLockAndDoesNotListen(t *testing.T) {
	for _, starting := range []bool{true, false} {
		holder, _ := filled(t, "*")
		check(t, holder.Disk.Open(nil))
		if starting { // the socket of a bridge that crashed refuses connections
			stale, err := atSocket(holder.DataDir, func(path string) (*net.UnixListener, error) {
				return net.ListenUnix("unix", &net.UnixAddr{Name: path})
			})
			check(t, err)
			stale.SetUnlinkOnClose(false)
			check(t, stale.Close())
		}
		options := local.Defaults()
		options.DataDir = holder.DataDir
		disk, err := local.New(options)
		check(t, err)
		var asking sync.WaitGroup
		asking.Go(func() {
			expect(t, &Operator{Disk: disk, DataDir: holder.DataDir}, Command{Name: "queue purge", Subject: "q"}, "3 purged", false)
		})
		time.Sleep(100 * time.Millisecond)
		if starting {
			stop, err := holder.serveControl()
			check(t, err)
			asking.Wait()
			check(t, stop())
		}
		check(t, holder.Disk.Close())
		asking.Wait()
	}
}

func TestSalvageWithNoNameMendsTheQueues(t *testing.T) {
	o, segment := filled(t, "*.seg")
	data, err := os.ReadFile(segment)
	check(t, err)
	check(t, os.WriteFile(segment, bytes.Replace(data, []byte("second"), []byte("SECOND"), 1), 0o600))
	expect(t, o, Command{Name: "queue list", Verify: true}, "fails its checksum", true)
	expect(t, o, Command{Name: "queue salvage"}, "1 records", false)
	expect(t, o, Command{Name: "queue list", Verify: true, JSON: true}, `"messages":2`, false)
	expect(t, o, Command{Name: "queue browse", Subject: "q"}, "{\"text\":\"first\"}\n{\"text\":\"third\"}\n", false)
}

func TestSalvageAsksForANameThatIsLost(t *testing.T) {
	o, head := filled(t, "head")
	check(t, os.Remove(head))
	expect(t, o, Command{Name: "queue salvage"}, "needs the real name", true)
	expect(t, o, Command{Name: "queue salvage", Subject: "q"}, "is saved", false)
	expect(t, o, Command{Name: "queue list", JSON: true}, `"name":"q","messages":3`, false)
}

func TestAnotherFolderIsLeftAlone(t *testing.T) {
	o := operator(t)
	expect(t, o, Command{Name: "queue list"}, "no bridge has run", true)
	expect(t, o, Command{Name: "queue browse", Limit: -1}, "negative", true)
	if entries, _ := os.ReadDir(o.DataDir); len(entries) > 0 {
		t.Errorf("wrote %v", entries)
	}
}

func TestAQueueGoesByTheNameThatIsListed(t *testing.T) {
	o, _ := filled(t, "*")
	expect(t, o, Command{Name: "queue browse", Subject: "local:q"}, "first", false)
	check(t, o.Disk.Open(nil))
	sink, err := o.Disk.OpenSink(t.Context(), bridge.Publication{})
	check(t, err)
	check(t, sink.Send(t.Context(), []bridge.Outbound{{Address: "local:q", Message: &message.Message{}}}))
	check(t, errors.Join(sink.Close(t.Context()), o.Disk.Close()))
	expect(t, o, Command{Name: "queue purge", Subject: "local:q"}, "1 purged", false)
	expect(t, o, Command{Name: "queue purge", Subject: "q"}, "3 purged", false)
}
