package judge

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
)

func kinds(j *Judge) (found []string) {
	for _, v := range j.Violations() {
		found = append(found, v.Kind)
	}
	slices.Sort(found)
	return found
}

func wantKinds(t *testing.T, j *Judge, want ...string) {
	t.Helper()
	if !slices.Equal(kinds(j), want) {
		t.Errorf("found %+v, want %v", j.Violations(), want)
	}
}

func started(s Script, sent uint64) *Judge {
	s.Tag, s.Streams = "t", max(s.Streams, 1)
	j := New(s)
	j.Sent(sent)
	j.Acked(sent)
	return j
}

func deliver(j *Judge, numbers ...uint64) {
	for _, n := range numbers {
		m := j.Message(n)
		m.Stamp, m.Queued = m.ID, int64(n)
		j.Delivered(m)
	}
}

func TestSequences(t *testing.T) {
	for name, c := range map[string]struct {
		script Script
		seen   []uint64
		want   []string
	}{
		"in order":                    {Script{Once: true}, []uint64{1, 2, 3, 4}, nil},
		"a suffix again":              {Script{}, []uint64{1, 2, 3, 2, 3, 4}, nil},
		"a suffix again, though once": {Script{Once: true}, []uint64{1, 2, 3, 2, 3, 4}, []string{Repeated}},
		"the last again, though once": {Script{Once: true}, []uint64{1, 2, 3, 4, 4}, []string{Repeated}},
		"the first is missing":        {Script{}, []uint64{2, 3, 4}, []string{Lost}},
		"the last is missing":         {Script{}, []uint64{1, 2, 3}, []string{Lost}},
		"a gap that a resend fills":   {Script{}, []uint64{1, 3, 2, 3, 4}, []string{Reordered}},
		"a resend with a gap":         {Script{}, []uint64{1, 2, 3, 1, 3, 4}, []string{Gap}},
		"a resend that stops short":   {Script{}, []uint64{1, 2, 3, 2, 4}, []string{Gap}},
		"a resend in reverse":         {Script{}, []uint64{1, 2, 3, 3, 2, 4}, []string{Gap}},
		"a resend cut short by one":   {Script{}, []uint64{1, 2, 3, 2, 1, 2, 3, 4}, nil},
		"two resends at once":         {Script{}, []uint64{1, 2, 3, 1, 3, 2, 3, 4}, nil},
		"streams pass each other":     {Script{Streams: 2}, []uint64{2, 4, 1, 3}, nil},
		"one stream is reversed":      {Script{Streams: 2}, []uint64{1, 4, 2, 3}, []string{Reordered}},
		"one that was never sent":     {Script{}, []uint64{1, 2, 3, 4, 5}, []string{Invented}},
	} {
		t.Run(name, func(t *testing.T) {
			j := started(c.script, 4)
			deliver(j, c.seen...)
			j.Close()
			wantKinds(t, j, c.want...)
		})
	}
}

func TestContent(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Message)
		want   string
	}{
		"a bit":     {func(m *Message) { m.Body[20] ^= 1 }, Altered},
		"cut short": {func(m *Message) { m.Body = m.Body[:len(m.Body)-1] }, Altered},
		"the id":    {func(m *Message) { m.ID, m.Stamp = "", "" }, Altered},
		"stream":    {func(m *Message) { m.Stream = "1" }, Altered},
		"note":      {func(m *Message) { m.Note = "Z?rich ?1" }, Altered},
		"no stamp":  {func(m *Message) { m.Stamp = "" }, Altered},
		"empty":     {func(m *Message) { m.Body = nil }, Invented},
		"aborted":   {func(m *Message) { *m = Script{Tag: "t"}.Aborted() }, Aborted},
	} {
		t.Run(name, func(t *testing.T) {
			j := started(Script{Exit: true}, 1)
			m := j.Message(1)
			m.Stamp = m.ID
			c.change(&m)
			j.Delivered(m)
			wantKinds(t, j, c.want)
		})
	}
}

func TestUnacknowledgedNeedNotArrive(t *testing.T) {
	j := started(Script{}, 2)
	j.Sent(5)
	deliver(j, 1, 2, 3)
	if j.Close(); j.Settled() {
		t.Error("settled with messages unacknowledged")
	}
	wantKinds(t, j)
}

func TestExcuseCoversOnlyItsMessages(t *testing.T) {
	j := started(Script{}, 6)
	j.Excuse(2, 2)
	j.Excuse(3, 3)
	deliver(j, 1, 4, 6)
	j.Close()
	if v := j.Violations(); len(v) != 1 || !slices.Equal(v[0].Examples, []string{"message 5"}) || j.Tally().Excused != 2 {
		t.Errorf("found %+v, with %+v", v, j.Tally())
	}
}

func TestAnExcusedMessageMayComeButNotLate(t *testing.T) {
	for _, c := range []struct {
		seen []uint64
		want []string
	}{{[]uint64{1, 2, 3}, nil}, {[]uint64{1, 3, 2}, []string{Reordered}}, {[]uint64{1, 2, 3, 2}, []string{Repeated}}} {
		j := started(Script{Once: true}, 3)
		j.Excuse(2, 2)
		deliver(j, c.seen...)
		wantKinds(t, j, c.want...)
	}
}

func TestStragglersExcuseOnlyEarlierGaps(t *testing.T) {
	j := started(Script{}, 4)
	deliver(j, 1, 2, 3, 1)
	j.Straggled()
	deliver(j, 4, 3)
	j.Close()
	if v := j.Violations(); len(v) != 1 || !slices.Equal(v[0].Examples, []string{"a resend stopped short of message 4"}) {
		t.Errorf("found %+v", v)
	}
}

func TestBusyStreamsAreNoProgress(t *testing.T) {
	j := started(Script{Streams: 2}, 9)
	deliver(j, 1, 2, 3)
	before := j.Progress()
	if deliver(j, 5, 7, 9); j.Progress() != before {
		t.Error("there is progress, though a stream stands still")
	}
	if deliver(j, 4); j.Progress() <= before {
		t.Error("there is no progress, though that stream moved")
	}
}

func TestRereadingEndsAtTheFirstNewMessage(t *testing.T) {
	j := started(Script{Once: true}, 3)
	deliver(j, 1, 2)
	j.Rereading()
	deliver(j, 1, 2, 3)
	wantKinds(t, j)
	deliver(j, 3)
	wantKinds(t, j, Repeated)
}

func TestRereadingExcusesOnlyWhatWasQueuedBefore(t *testing.T) {
	for _, queued := range []int64{0, 3} {
		j := started(Script{Once: true}, 2)
		deliver(j, 1, 2)
		j.Rereading()
		again := j.Message(2)
		again.Queued = queued
		j.Delivered(again)
		wantKinds(t, j, Repeated)
	}
}

func TestRereadingGoesBackOnlyOnce(t *testing.T) {
	j := started(Script{Once: true}, 2)
	deliver(j, 1, 2)
	j.Rereading()
	deliver(j, 1, 2, 2)
	wantKinds(t, j, Repeated)
}

func TestFates(t *testing.T) {
	deadLetter := func(j *Judge, n uint64, reason string) {
		m := j.Message(n)
		m.Reason, m.Stamp = reason, m.ID
		j.DeadLetter(m)
	}
	counts := func(filtered uint64) map[string]uint64 {
		return map[string]uint64{"delivered": Period - 4, "dead_letters": 2, "filtered": filtered, "expired": 1}
	}
	for name, c := range map[string]struct {
		then func(*Judge)
		want []string
	}{
		"all as it should be":        {func(j *Judge) { deadLetter(j, 400, "exit"); j.Counted(1, Period, counts(1)) }, nil},
		"a dead letter is missing":   {func(*Judge) {}, []string{Lost}},
		"it has no reason":           {func(j *Judge) { deadLetter(j, 400, "") }, []string{Altered, Lost}},
		"a sound message is dead":    {func(j *Judge) { deadLetter(j, 400, "exit"); deadLetter(j, 7, "down") }, []string{Misrouted}},
		"a filtered one gets across": {func(j *Judge) { deadLetter(j, 400, "exit"); deliver(j, 600) }, []string{Misrouted}},
		"a letter missed the exit": {func(j *Judge) {
			deadLetter(j, 400, "exit")
			m := j.Message(200)
			m.Reason = "too big"
			j.DeadLetter(m)
		}, []string{Altered}},
		"a drop is not counted": {func(j *Judge) { deadLetter(j, 400, "exit"); j.Counted(1, Period, counts(0)) }, []string{Uncounted}},
	} {
		t.Run(name, func(t *testing.T) {
			j := started(Script{Exit: true, Oversize: true, Expiry: true, Streams: 3}, Period)
			for n := uint64(1); n <= Period; n++ {
				if j.Fate(n) == Deliver {
					deliver(j, n)
				}
			}
			deadLetter(j, 200, "too big")
			if !j.Reached(Period) || j.Settled() {
				t.Error("only a dead letter should be awaited")
			}
			c.then(j)
			j.Close()
			wantKinds(t, j, c.want...)
		})
	}
}

// Any history of resends passes, and fails once a message is taken out of it.
func TestRandomResends(t *testing.T) {
	const total = 200
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		var seen []uint64
		for n := uint64(1); n <= total; n++ {
			if seen = append(seen, n); random.IntN(20) == 0 {
				n -= min(n, random.Uint64N(15))
			}
		}
		victim := 1 + random.Uint64N(total)
		whole, holed := started(Script{Streams: 1 + seed%3}, total), started(Script{Streams: 1 + seed%3}, total)
		deliver(whole, seen...)
		deliver(holed, slices.DeleteFunc(slices.Clone(seen), func(n uint64) bool { return n == victim })...)
		whole.Close()
		holed.Close()
		wantKinds(t, whole)
		wantKinds(t, holed, Lost)
		if tally := whole.Tally(); tally.Delivered != total || tally.Repeats != uint64(len(seen)-total) || !whole.Settled() {
			t.Errorf("seed %d: %+v after %d messages", seed, tally, len(seen))
		}
	}
}

func TestMemoryIsBoundedWhenAllIsLost(t *testing.T) {
	const total = 400_000
	j := started(Script{}, total)
	deliver(j, total)
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	j.Close()
	if v := j.Violations(); stats.HeapAlloc > 8<<20 || v[0].Count != total-1 || len(v[0].Examples) != maxExamples {
		t.Errorf("holds %d bytes, and found %+v", stats.HeapAlloc, v)
	}
}

func TestNumbersIn(t *testing.T) {
	s := Script{Tag: "tag", Streams: 1}
	if got := s.NumbersIn(slices.Concat([]byte("tag x"), s.Message(7).Body, []byte{0}, s.Message(90).Body)); !slices.Equal(got, []uint64{7, 90}) {
		t.Errorf("found %v", got)
	}
}

func TestUsage(t *testing.T) {
	for name, c := range map[string]struct {
		at   func(i int) Usage
		want []string
	}{
		"garbage comes and goes":  {func(i int) Usage { return Usage{30_000 + i%37*500, 3000 + i%10/9*9000, 30, 12} }, nil},
		"a leak hides behind it":  {func(i int) Usage { return Usage{30_000 + i%37*500, 3000 + i*60, 30, 12} }, []string{Unbounded}},
		"a leak outside the heap": {func(i int) Usage { return Usage{20_000 + i*150, 3000, 30, 12} }, []string{Unbounded}},
		"goroutines leak":         {func(i int) Usage { return Usage{20_000, 3000, 30 + i/5, 12} }, []string{Unbounded}},
		"descriptors leak":        {func(i int) Usage { return Usage{20_000, 3000, 30, 12 + i/5} }, []string{Unbounded}},
		"flat but too large":      {func(int) Usage { return Usage{1 << 20, 3000, 30, 12} }, []string{Unbounded}},
	} {
		t.Run(name, func(t *testing.T) {
			j := started(Script{}, 0)
			var samples []Usage
			for i := range 100 {
				samples = append(samples, c.at(i))
				j.Bounded(c.at(i))
			}
			j.Flat(samples)
			wantKinds(t, j, c.want...)
		})
	}
}
