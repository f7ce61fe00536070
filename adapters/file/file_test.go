package file

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/message"
)

var quiet = slog.New(slog.DiscardHandler)

type folder struct {
	*testing.T
	*Endpoint
}

func newFolder(t *testing.T) folder {
	e, _ := New(netx.Peer{Path: t.TempDir()}, Defaults())
	return folder{t, e}
}

func (f folder) must(err error) {
	if f.Helper(); err != nil {
		f.Fatal(err)
	}
}

func (f folder) save(name, text string) {
	f.must(os.WriteFile(filepath.Join(f.dir, name), []byte(text), 0o600))
}

func (f folder) send(name string, lines ...string) (bridge.Status, error) {
	sink, err := f.OpenSink(f.Context(), bridge.Publication{Log: quiet})
	f.must(err)
	var batch []bridge.Outbound
	for _, line := range lines {
		batch = append(batch, bridge.Outbound{Address: name, Message: new(messagetest.Parse(line))})
	}
	err = sink.Send(f.Context(), batch)
	return batch[0].Outcome.Status, err
}

// read returns what a run gets from a file, of which it settles the first n.
func (f folder) read(name string, n int) (all []message.Message) {
	source, err := f.OpenSource(f.Context(), bridge.Subscription{Address: name, ID: "test", Window: 4, WindowBytes: 1 << 20, Log: quiet})
	f.must(err)
	for {
		batch, err := source.Receive(f.Context())
		if errors.Is(err, io.EOF) {
			break
		}
		f.must(err)
		all = append(all, batch...)
	}
	source.Settle(n)
	f.must(source.Close(f.Context()))
	return all
}

func (f folder) expect(all []message.Message, want string) {
	f.Helper()
	var got string
	for _, m := range all {
		got += string(m.Body.Data)
	}
	if got != want {
		f.Fatalf("got %q, want %q", got, want)
	}
}

func linesOf(texts string) (file string) {
	for _, r := range texts {
		file += `{"text":"` + string(r) + "\"}\r\n\r\n"
	}
	return file
}

func TestBothFormatsKeepEveryField(t *testing.T) {
	f := newFolder(t)
	m := messagetest.Parse(`{"headers":{"JMSCorrelationID":"c"},"properties":{"JMS_IBM_Character_Set":"IBM500","n":{"int":4}},"key":"k","text":{"bytes":"c1"},"ccsid":500}`)
	for _, name := range []string{"a.dump", "a.JSONL"} {
		for range 2 {
			if status, err := f.send(name, messagetest.Canonical(&m)); status != bridge.Accepted {
				t.Fatal(status, err)
			}
		}
		if got := f.read(name, 0); len(got) != 2 || messagetest.Canonical(&got[1]) != messagetest.Canonical(&m) {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestResumesOnlyWhatIsUnchanged(t *testing.T) {
	f := newFolder(t)
	f.UseDataDir(t.TempDir())
	f.save("in", "\uFEFF"+linesOf("abcde"))
	first, second := f.read("in", 3), f.read("in", 2)
	if f.expect(second, "de"); second[0].Position != first[3].Position || first[3].Position.Seq != 4 {
		t.Errorf("%v, then %v", first[3].Position, second[0].Position)
	}
	f.expect(f.read("in", 0), "")
	f.save("in", linesOf("abcdef"))
	f.expect(f.read("in", 0), "f")
	f.save("in", linesOf("abcdeX")) // a target may have committed the sixth
	changed := f.read("in", 0)
	if f.expect(changed, "abcdeX"); changed[0].Position.Stream == first[0].Position.Stream {
		t.Error("a changed file keeps its stream")
	}
	if beside, _ := os.ReadDir(f.dir); len(beside) != 1 {
		t.Errorf("the folder has %v", beside)
	}
}

func TestAHalfWrittenLastLineComesAgainAlone(t *testing.T) {
	for settled, want := range []string{"abcd", "bcd", "cd", "cd"} {
		f := newFolder(t)
		f.save("in", linesOf("ab")+`{"text":`)
		first := f.read("in", settled)
		f.save("in", linesOf("abcd"))
		second := f.read("in", len(want))
		f.expect(second, want)
		if kept := second[0].Position.Stream == first[0].Position.Stream; kept != (settled < 2) || second[len(want)-1].Position.Seq != 4 {
			t.Errorf("with %d settled: %v, then %v", settled, first[0].Position, second[0].Position)
		}
		f.expect(f.read("in", 0), "")
	}
	f := newFolder(t)
	f.save("in", linesOf("ab")+`{"text":`)
	f.read("in", 3)
	f.expect(f.read("in", 0), "")
	f.save("in", linesOf("aXc"))
	f.expect(f.read("in", 0), "aXc")
}

func TestABadLineIsAFaultyMessage(t *testing.T) {
	f := newFolder(t)
	f.save("in", linesOf("a")+"{oops\n"+linesOf("b"))
	got := f.read("in", 0)
	if f.expect(got, "a{oopsb"); got[1].Fault == nil || !strings.Contains(got[1].Fault.Text, "line 3") {
		t.Errorf("fault: %v", got[1].Fault)
	}
}

func TestOnlyOurOwnTornWriteIsRemoved(t *testing.T) {
	for _, c := range []struct{ atCrash, later, want string }{
		{linesOf("a"), linesOf("a") + `{"te`, "az"},
		{linesOf("a"), linesOf("b") + `{"text":"c"}`, "bcz"}, // another file took the name
	} {
		f := newFolder(t)
		f.save("out.jsonl", c.atCrash)
		file, err := os.Open(filepath.Join(f.dir, "out.jsonl"))
		f.must(err)
		check, err := checkBefore(file, int64(len(c.atCrash)))
		f.must(errors.Join(err, file.Close()))
		record, _ := binary.Append(make([]byte, intentAt), binary.BigEndian, intent{int64(len(c.atCrash)), 1000, check})
		f.save(intentName("out.jsonl"), string(record))
		f.save("out.jsonl", c.later)
		f.expect(f.read("out.jsonl", 0), strings.TrimSuffix(c.want, "z"))
		_, err = f.send("out.jsonl", `{"text":"z"}`)
		f.must(err)
		f.expect(f.read("out.jsonl", 0), c.want)
	}
}

// A loss of power can leave the file at its new size, without the bytes.
func TestAnAppendOfFullLengthStaysOnlyWithItsBytes(t *testing.T) {
	const before, text = "{\"text\":\"a\"}\n", "{\"text\":\"b\"}\n"
	for left, want := range map[string]string{text: "ab", string(make([]byte, len(text))): "a", "{\"text\":\"X\"}\n": "a"} {
		f := newFolder(t)
		in := intent{int64(len(before)), int64(len(before + text)), crc32.ChecksumIEEE([]byte(before))}
		f.save(intentName("out.jsonl"), string(append(make([]byte, intentAt), in.record([]byte(text))...)))
		f.save("out.jsonl", before+left)
		f.expect(f.read("out.jsonl", 0), want)
		_, err := f.send("out.jsonl", `{"text":"z"}`)
		f.must(err)
		f.expect(f.read("out.jsonl", 0), want+"z")
	}
}

func TestRefusals(t *testing.T) {
	f, outside := newFolder(t), filepath.Join(t.TempDir(), "outside")
	for _, name := range []string{"../x", "a/b", outside, ".a.lock", ""} {
		if status, _ := f.send(name, `{}`); status != bridge.Rejected {
			t.Errorf("%q: status %d", name, status)
		}
	}
	f.must(os.Symlink(outside, filepath.Join(f.dir, "link")))
	f.save("other.dump", linesOf("a"))
	for _, name := range []string{"link", "other.dump"} {
		if status, err := f.send(name, `{}`); status == bridge.Accepted || err == nil || !strings.Contains(err.Error(), f.dir) {
			t.Errorf("%s: status %d, %v", name, status, err)
		}
	}
}
