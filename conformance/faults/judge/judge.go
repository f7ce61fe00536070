package judge

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"sync"
)

// The kinds of violation.
const (
	Lost       = "lost"
	Reordered  = "reordered"
	Gap        = "gap"
	Repeated   = "repeated"
	Altered    = "altered"
	Invented   = "invented"
	Aborted    = "aborted"
	Misrouted  = "misrouted"
	Uncounted  = "uncounted"
	Stalled    = "stalled"
	Unbounded  = "unbounded"
	Misbehaved = "misbehaved"
)

const (
	maxExamples = 5
	maxMissing  = 100_000 // past it a skipped message counts as lost at once
)

// Violation sums up one way in which a promise was broken.
type Violation struct {
	Kind     string
	Count    int
	Examples []string
}

// Tally counts what a Judge has been told. Delivered and DeadLetters count each message once.
type Tally struct{ Sent, Acked, Delivered, Repeats, DeadLetters, Excused, Missing uint64 }

// Judge follows one route. It keeps a number for each stream and an entry for each dead letter, and is safe for
// concurrent use.
//
// Order means that the first copies of a stream's messages arrive in the order of their numbers, and so do the last
// copies: a resend may go back any distance and may be cut short by another, but in the end it leaves no gap.
type Judge struct {
	Script

	mu         sync.Mutex
	tally      Tally
	next       []uint64 // for each stream, the lowest number that has not been passed
	missing    map[uint64]bool
	forgone    map[uint64]bool // excused and passed, under Once. Without it, a source may send them again in a suffix.
	owed       map[uint64]bool // those that must come again, since the one before them did
	dead       map[uint64]bool
	excused    [][2]uint64
	rereading  bool
	queued     int64    // the latest Message.Queued of a new message
	reread     []uint64 // for each stream, the last repeat since Rereading
	violations []Violation
}

// New returns a judge that has seen nothing.
func New(s Script) *Judge {
	j := &Judge{Script: s, next: make([]uint64, s.Streams), missing: map[uint64]bool{}, owed: map[uint64]bool{}, dead: map[uint64]bool{}}
	j.reread, j.forgone = make([]uint64, s.Streams), map[uint64]bool{}
	for n := uint64(1); n <= s.Streams; n++ {
		j.next[n%s.Streams] = n
	}
	return j
}

// Sent says that the messages up to n may be on their way.
func (j *Judge) Sent(n uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.tally.Sent = max(j.tally.Sent, n)
}

// Acked says that the messages up to n were acknowledged to their sender.
func (j *Judge) Acked(n uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.tally.Acked = max(j.tally.Acked, n)
}

// Excuse says that a fault itself destroyed these messages, so that they need not arrive.
func (j *Judge) Excuse(first, last uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if end := len(j.excused) - 1; end >= 0 && j.excused[end][1]+1 == first {
		j.excused[end][1] = last
		return
	}
	j.excused = append(j.excused, [2]uint64{first, last})
}

// Rereading says that the reader of the target has connected anew. Until it sees a new message, one rising run of
// repeats may be those whose acknowledgements it lost itself, if the broker queued them before the last new one.
func (j *Judge) Rereading() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.rereading = true
	clear(j.reread)
}

// Straggled says that a replaced process or connection may have delivered its last messages after its successor's.
// Only exactly-once fences those, so the repeats until now need not be a whole suffix.
func (j *Judge) Straggled() {
	j.mu.Lock()
	defer j.mu.Unlock()
	clear(j.owed)
}

// Delivered takes a message that was seen at the target.
func (j *Judge) Delivered(m Message) {
	j.mu.Lock()
	defer j.mu.Unlock()
	n := j.identify(m)
	if n == 0 {
		return
	}
	if j.Exit && m.Stamp != m.ID {
		j.violate(Altered, "message %d did not pass the exit", n)
	}
	switch next := &j.next[n%j.Streams]; {
	case j.Fate(n) != Deliver:
		j.violate(Misrouted, "message %d was delivered against the route's rules", n)
	case n >= *next:
		j.skip(*next, n)
		*next, j.rereading, j.queued = n+j.Streams, false, max(j.queued, m.Queued)
		j.tally.Delivered++
	case j.missing[n] || j.forgone[n]:
		delete(j.missing, n)
		delete(j.forgone, n)
		j.tally.Delivered++
		j.violate(Reordered, "message %d first came after %d", n, *next-j.Streams)
	case !j.Once:
		j.tally.Repeats++
		j.resent(n, *next)
	case j.rereading && n > j.reread[n%j.Streams] && m.Queued != 0 && m.Queued <= j.queued:
		j.reread[n%j.Streams] = n
	default:
		j.tally.Repeats++
		j.violate(Repeated, "message %d came again after %d", n, *next-j.Streams)
	}
}

// resent notes that the message after n must come again too, unless it has yet to come at all.
func (j *Judge) resent(n, next uint64) {
	delete(j.owed, n)
	for n += j.Streams; n < next && len(j.owed) < maxMissing; n += j.Streams {
		if j.Fate(n) == Deliver && !j.isExcused(n) && !j.missing[n] {
			j.owed[n] = true
			return
		}
	}
}

// DeadLetter takes a message that was seen among the dead letters.
func (j *Judge) DeadLetter(m Message) {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch n := j.identify(m); {
	case n == 0:
	case m.Reason == "":
		j.violate(Altered, "dead letter %d gives no reason", n)
	case !j.isDead(n):
		j.violate(Misrouted, "message %d became a dead letter: %s", n, m.Reason)
	case j.Exit && j.Fate(n) == Oversize && m.Stamp != m.ID:
		j.violate(Altered, "dead letter %d did not pass the exit", n)
	case !j.dead[n]:
		j.dead[n] = true
		j.tally.DeadLetters++
	}
}

// identify returns the number of a message that was sent, or else 0.
func (j *Judge) identify(m Message) uint64 {
	n := j.Number(m.Body)
	if bytes.Equal(m.Body, j.Aborted().Body) {
		j.violate(Aborted, "a message of an aborted transaction arrived")
		return 0
	}
	if n == 0 || n > j.tally.Sent {
		j.violate(Invented, "%.40q was never sent", m.Body)
		return 0
	}
	if want := j.Message(n); !bytes.Equal(m.Body, want.Body) {
		j.violate(Altered, "message %d has another body", n)
	} else if !j.Bare && (m.ID != want.ID || m.Stream != want.Stream || m.Note != want.Note) {
		j.violate(Altered, "message %d has the headers %q, %q and %q", n, m.ID, m.Stream, m.Note)
	}
	return n
}

// skip notes that a stream's messages from first to before end have not come.
func (j *Judge) skip(first, end uint64) {
	for n := first; n < end; n += j.Streams {
		switch {
		case j.Fate(n) != Deliver:
		case j.isExcused(n):
			if j.tally.Excused++; j.Once && len(j.forgone) < maxMissing {
				j.forgone[n] = true
			}
		case len(j.missing) < maxMissing:
			j.missing[n] = true
		default:
			j.violate(Lost, "message %d", n)
		}
	}
}

func (j *Judge) isDead(n uint64) bool { return j.Fate(n) == Oversize || j.Fate(n) == Spoilt }

func (j *Judge) isExcused(n uint64) bool {
	return slices.ContainsFunc(j.excused, func(r [2]uint64) bool { return r[0] <= n && n <= r[1] })
}

// Reached reports whether every stream has been delivered as far as message n.
func (j *Judge) Reached(n uint64) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, next := range j.next {
		for ; next <= n; next += j.Streams {
			if j.Fate(next) == Deliver && !j.isExcused(next) {
				return false
			}
		}
	}
	return true
}

// Progress grows when the stream that is furthest behind moves, so that busy streams cannot hide one that stands still.
func (j *Judge) Progress() uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Min(j.next)
}

// Settled reports whether all that was sent is acknowledged, and has reached the target or the dead letters.
func (j *Judge) Settled() bool {
	if t := j.Tally(); t.Acked < t.Sent || !j.Reached(t.Sent) {
		return false
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.awaitedDeadLetters()) == 0
}

func (j *Judge) awaitedDeadLetters() (numbers []uint64) {
	for n := uint64(1); n <= j.tally.Acked && (j.Exit || j.Oversize); n++ {
		if j.isDead(n) && !j.dead[n] && !j.isExcused(n) {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// Counted checks the counts of a bridge that ran for all of the messages from first to last.
func (j *Judge) Counted(first, last uint64, counts map[string]uint64) {
	names := [...]string{Deliver: "delivered", Oversize: "dead_letters", Spoilt: "dead_letters", Filtered: "filtered", Expired: "expired"}
	want := map[string]uint64{}
	for n := first; n <= last; n++ {
		want[names[j.Fate(n)]]++
	}
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if counts[name] < want[name] {
			j.Violate(Uncounted, "%s is %d after %d such messages", name, counts[name], want[name])
		}
	}
}

// Tally returns the counts so far.
func (j *Judge) Tally() Tally {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.tally.Missing = uint64(len(j.missing))
	return j.tally
}

// Violate records a violation that is not one of a single message.
func (j *Judge) Violate(kind, format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.violate(kind, format, args...)
}

func (j *Judge) violate(kind, format string, args ...any) {
	i := slices.IndexFunc(j.violations, func(v Violation) bool { return v.Kind == kind })
	if i < 0 {
		i, j.violations = len(j.violations), append(j.violations, Violation{Kind: kind})
	}
	v := &j.violations[i]
	if v.Count++; v.Count <= maxExamples {
		v.Examples = append(v.Examples, fmt.Sprintf(format, args...))
	}
}

// Violations returns those found so far. Only Close finds losses and gaps.
func (j *Judge) Violations() []Violation {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.violations)
}

// Close says that nothing more will arrive. Call it once.
func (j *Judge) Close() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, next := range j.next {
		j.skip(next, j.tally.Acked+1)
	}
	for _, n := range slices.Sorted(maps.Keys(j.missing)) {
		j.violate(Lost, "message %d", n)
	}
	for _, n := range slices.Sorted(maps.Keys(j.owed)) {
		if !j.isExcused(n) {
			j.violate(Gap, "a resend stopped short of message %d", n)
		}
	}
	for _, n := range j.awaitedDeadLetters() {
		j.violate(Lost, "dead letter %d", n)
	}
}
