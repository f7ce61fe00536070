package local

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/internal/store/storetest"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
)

func TestNewAndDescribeTouchNoDisk(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	e := must(New(small(dir)))
	if traits := must(e.Describe(bridge.Writing, "Any/thing")); !traits.Commits || !traits.Positions {
		t.Errorf("got %+v", traits)
	}
	if _, err := e.Describe(bridge.Reading, strings.Repeat("x", 256)); err == nil {
		t.Error("a long name was taken")
	}
	if _, err := e.OpenSource(ctx, bridge.Subscription{Address: "q"}); !errors.Is(err, store.ErrClosed) {
		t.Errorf("got %v", err)
	}
	if _, err := os.Stat(dir); e.Close() != nil || !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	for _, o := range []Options{Defaults(), {DataDir: "d", KeyWindow: 1}, {DataDir: "d", Quota: 1}} {
		if _, err := New(o); err == nil {
			t.Errorf("%+v was taken", o)
		}
	}
}

func TestEveryFieldAndTheMQFormComeBack(t *testing.T) {
	chance, o := rand.New(rand.NewPCG(1, 1)), small(t.TempDir())
	var batch []bridge.Outbound
	for i := range 900 {
		m := messagetest.Random(chance)
		if form := (mq.Options{Envelope: mq.Envelope(originalFormats[i%3])}); form.Envelope != "" {
			m = must(mq.Decode(must(mq.Append(nil, &m, form, time.Now())), form, time.Now()))
		}
		m.Address, m.Partition = "from/here", int32(i)
		batch = append(batch, bridge.Outbound{Address: "q", Message: &m, Terms: strings.Repeat("t", i/100)})
	}
	e := open(t, o, nil)
	send(t, sinkOf(e, bridge.Publication{}), batch)
	check(t, e.Close())

	source := must(open(t, o, nil).OpenSource(ctx, bridge.Subscription{Address: "q"}))
	for i, got := range receive(source, len(batch)) {
		want := batch[i].Message
		if messagetest.Canonical(&got) != messagetest.Canonical(want) || got.Terms != batch[i].Terms || got.Fault != nil ||
			got.Address != want.Address || got.Partition != want.Partition || got.Position.Seq != uint64(i+1) ||
			got.Original.Format != want.Original.Format || !bytes.Equal(got.Original.Data, want.Original.Data) {
			t.Fatalf("message %d:\n got %+v\nwant %+v", i, got, *want)
		}
	}
}

func TestBodyOfTheMQFormIsStoredOnce(t *testing.T) {
	text, form := strings.Repeat("payment ", 10), mq.Options{Envelope: mq.MQ}
	for _, line := range []string{`{"text": "` + text + `"}`, `{"map": {"a": "` + text + `"}}`, `{"stream": ["` + text + `"]}`} {
		m := messagetest.Parse(line)
		m = must(mq.Decode(must(mq.Append(nil, &m, form, time.Now())), form, time.Now()))
		if n := bytes.Count(must(appendRecord(nil, &m, "", time.Now())), []byte(text)); n != 1 {
			t.Errorf("%s: stored %d times", line, n)
		}
	}
}

func FuzzRecord(f *testing.F) {
	chance, form := rand.New(rand.NewPCG(2, 2)), mq.Options{Envelope: mq.MQ}
	for range 100 {
		m := messagetest.Random(chance)
		m = must(mq.Decode(must(mq.Append(nil, &m, form, time.Now())), form, time.Now()))
		record := must(appendRecord(nil, &m, "terms", time.Now()))
		f.Add(record)
		f.Add(record[:chance.IntN(len(record))])
	}
	f.Fuzz(func(t *testing.T, record []byte) {
		var d decoder
		var first, second message.Message
		if d.decode(&first, record) != nil {
			return
		}
		again, err := appendRecord(nil, &first, first.Terms, storedAt(record))
		if err != nil {
			return // a body that the binary form never held
		}
		if check(t, d.decode(&second, again)); messagetest.Canonical(&first) != messagetest.Canonical(&second) {
			t.Fatalf("got %+v, want %+v", second, first)
		}
	})
}

func TestWhatComesAgain(t *testing.T) {
	for name, c := range map[string]struct {
		atMostOnce, powerLoss bool
		first                 int
	}{
		"killed: only the unsettled":    {false, false, 4},
		"at most once: none handed out": {true, true, 6},
	} {
		disk := storetest.NewDisk()
		e := open(t, small("data"), disk)
		send(t, sinkOf(e, bridge.Publication{}), numbered("q", 1, 10))
		source := must(e.OpenSource(ctx, bridge.Subscription{Address: "q", Window: 5, AtMostOnce: c.atMostOnce}))
		stream := receive(source, 5)[0].Position.Stream
		source.Settle(3)
		var chance *rand.Rand
		if c.powerLoss {
			chance = rand.New(rand.NewPCG(0, 0))
		}
		source = must(open(t, small("data"), disk.Restart(chance)).OpenSource(ctx, bridge.Subscription{Address: "q"}))
		if m := receive(source, 1)[0]; m.Position != (message.Position{Stream: stream, Seq: uint64(c.first)}) || number(&m) != c.first {
			t.Errorf("%s: got %+v", name, m.Position)
		}
	}
}

func TestOneConsumerWhoseUnsettledMessagesStay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := open(t, small("data"), storetest.NewDisk())
		source := must(e.OpenSource(ctx, bridge.Subscription{Address: "q", Window: 2, Once: true}))
		if _, err := e.OpenSource(ctx, bridge.Subscription{Address: "q"}); err == nil {
			t.Fatal("a second consumer got in")
		}
		time.AfterFunc(time.Minute, func() { _ = sinkOf(e, bridge.Publication{}).Send(ctx, numbered("q", 1, 5)) })
		receive(source, 2)
		short, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if more, err := source.Receive(short); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %d more, %v", len(more), err)
		}
		source.Settle(1)
		check(t, source.Close(ctx))
		source = must(e.OpenSource(ctx, bridge.Subscription{Address: "q"}))
		if got := receive(source, 4); number(&got[0]) != 2 {
			t.Fatalf("got %d first", number(&got[0]))
		}
		time.AfterFunc(time.Minute, func() { _ = e.Close() })
		if _, err := source.Receive(ctx); !errors.Is(err, store.ErrClosed) {
			t.Fatalf("got %v", err)
		}
	})
}

func TestOnlyAFleetingBatchSkipsTheSync(t *testing.T) {
	disk, syncs := storetest.NewDisk(), 0
	disk.BeforeSync = func(path string) { syncs += strings.Count(path, ".seg") }
	e := open(t, small("data"), disk)
	s, batch := sinkOf(e, bridge.Publication{}), numbered("q", 1, 2)
	batch[0].Fleeting = true
	send(t, s, batch[:1])
	before := syncs
	receive(must(e.OpenSource(ctx, bridge.Subscription{Address: "q"})), 1)
	if send(t, s, batch); before != 0 || syncs != 2 {
		t.Fatalf("%d syncs for the fleeting batch, and %d in all", before, syncs)
	}
}

func TestBadMessageIsRejectedAndNothingOvertakesIt(t *testing.T) {
	e := open(t, small(t.TempDir()), nil)
	for reason, spoil := range map[message.Reason]func(*bridge.Outbound){
		message.ReasonUnknownAddress: func(o *bridge.Outbound) { o.Address = "" },
		message.ReasonFormat:         func(o *bridge.Outbound) { o.Message.Properties = make(message.Fields, message.MaxFields+1) },
	} {
		batch := numbered("q", 1, 3)
		spoil(&batch[1])
		check(t, sinkOf(e, bridge.Publication{}).Send(ctx, batch))
		fault, _ := errors.AsType[*message.Fault](batch[1].Outcome.Cause)
		if accepted(batch) != 1 || batch[1].Outcome.Status != bridge.Rejected || fault.Reason != reason || batch[2].Outcome.Status != bridge.Retry {
			t.Errorf("got %+v", batch)
		}
	}
	equal(t, "stored", contents(t, e, "q"), []int{1, 1})
}

func TestFullDirectoryStillDrains(t *testing.T) {
	e := open(t, small(t.TempDir()), nil)
	s, late := sinkOf(e, bridge.Publication{}), numbered("other", 1, 1)
	send(t, s, numbered("q", 1, 400))
	if check(t, s.Send(ctx, late)); late[0].Outcome.Status != bridge.Retry || !errors.Is(late[0].Outcome.Cause, store.ErrFull) {
		t.Fatalf("got %+v", late[0].Outcome)
	}
	send(t, sinkOf(e, bridge.Publication{Reflected: true}), numbered("dead", 1, 1))
	must(e.Move(ctx, "q", 0, func(*message.Message) (string, error) { return "next", nil }))
	source := must(e.OpenSource(ctx, bridge.Subscription{Address: "next"}))
	source.Settle(len(receive(source, 400)))
	send(t, s, late)
}

func TestMarksOutliveTheirSegmentsAndResumeFences(t *testing.T) {
	o, p := small(t.TempDir()), bridge.Publication{ID: "route", Address: "q", ExactlyOnce: true}
	e := open(t, o, nil)
	older, newer := sinkOf(e, p), sinkOf(e, p)
	must(older.Resume(ctx, "s"))
	batch := marked(numbered("q", 1, 7))
	batch[2].Mark.Stream = "other"
	send(t, older, batch)
	if batch := marked(numbered("q", 8, 8)); must(newer.Resume(ctx, "s")) != 7 || older.Send(ctx, batch) == nil || accepted(batch) > 0 {
		t.Fatal("the older writer is not fenced")
	}
	must(e.Purge("q"))
	check(t, e.Close())
	if segments := must(filepath.Glob(filepath.Join(o.DataDir, "*", "*", "*.seg"))); len(segments) > 0 {
		t.Fatalf("left are %v", segments)
	}
	e = open(t, o, nil)
	s, stranger := sinkOf(e, p), sinkOf(e, bridge.Publication{ID: "another"})
	equal(t, "marks", []int{int(must(s.Resume(ctx, "s"))), int(must(s.Resume(ctx, "other"))), int(must(stranger.Resume(ctx, "s")))}, []int{7, 3, 0})
}

func TestKeyWindowHoldsExactlyTheLastKeys(t *testing.T) {
	o, p := small(t.TempDir()), bridge.Publication{ID: "route", ExactlyOnce: true}
	e := open(t, o, nil)
	for first := 1; first <= 1000; first += 50 {
		send(t, sinkOf(e, p), keyed(append(numbered("q", first, first+49), numbered("q", first, first)...)))
		if n := must(e.Purge("q")); n != 50 {
			t.Fatalf("%d were stored", n)
		}
	}
	check(t, e.Close())
	e = open(t, o, nil)
	send(t, sinkOf(e, p), keyed(numbered("q", 901, 1000)))
	send(t, sinkOf(e, p), keyed(numbered("q", 900, 900)))
	send(t, sinkOf(e, bridge.Publication{ID: "another"}), keyed(numbered("q", 1000, 1000)))
	equal(t, "stored", contents(t, e, "q"), []int{900, 1000})
	if pages := must(e.queue("q")).Notes("keys\x00route"); len(pages) > 3 {
		t.Fatalf("%d pages are kept", len(pages))
	}
}

func TestAFormerKeyIsAskedForOnlyWhileOneMayBeInTheWindow(t *testing.T) {
	o, p, asked := small(t.TempDir()), bridge.Publication{ID: "route", ExactlyOnce: true}, 0
	formerly := func(batch []bridge.Outbound) []bridge.Outbound {
		for i, o := range keyed(batch) {
			batch[i].Key[15], batch[i].FormerKey = 1, func() key { asked++; return o.Key }
		}
		return batch
	}
	e := open(t, o, nil)
	send(t, sinkOf(e, p), keyed(numbered("q", 1, 1)))
	check(t, e.Close())
	e = open(t, o, nil)
	s := sinkOf(e, p)
	send(t, s, formerly(numbered("q", 2, 100)))
	send(t, s, formerly(numbered("q", 1, 300)))
	equal(t, "stored", contents(t, e, "q"), series(1, 300, 1))
	equal(t, "asked", []int{asked}, []int{101})
}

func TestARestoredDirectoryGivesNewMessagesNewPositions(t *testing.T) {
	original, backup := t.TempDir(), t.TempDir()
	positions := func(dir string, from, to int) (all []message.Position) {
		writer[0]++ // another process
		e := open(t, small(dir), nil)
		send(t, sinkOf(e, bridge.Publication{}), numbered("q", from, to))
		for _, m := range receive(must(e.OpenSource(ctx, bridge.Subscription{Address: "q"})), to) {
			all = append(all, m.Position)
		}
		check(t, e.Close())
		return all
	}
	positions(original, 1, 1)
	check(t, os.CopyFS(backup, os.DirFS(original)))
	first, second := positions(original, 2, 2), positions(backup, 2, 2)
	if first[0] != second[0] || first[1] == second[1] {
		t.Errorf("the old message must keep its position, and the new ones differ: %v, %v", first, second)
	}
}
