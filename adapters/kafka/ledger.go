package kafka

import (
	"sync"

	"github.com/crossmq/crossmq/internal/chans"
)

// mark is the offset that a partition is read from once something is done with.
type mark struct {
	partition int32
	term      int32 // of the record before next
	next      int64
}

// ledger knows which offsets may be committed. It is safe for concurrent use.
//
// A turn is the time for which one set of partitions is ours. What was fetched in an earlier turn is never handed out.
type ledger struct {
	// atMostOnce makes an offset due when its message is handed out, not when it is settled.
	atMostOnce bool
	// overdue is signalled each time that a window's worth has been settled, which bounds what a crash repeats.
	overdue chan struct{}
	window  int

	mu        sync.Mutex
	turn      int
	accounts  map[int32]*account
	unsettled []mark // one for each message, from oldest on
	oldest    int
	recent    int // settled since the last signal
}

type account struct {
	committed, settled, read mark
	unsettled                int
}

// begin starts a turn at the committed offsets. Nothing may be unsettled.
func (l *ledger) begin(positions []*position) (turn int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.accounts = map[int32]*account{}
	for _, p := range positions {
		at := mark{p.partition, p.term, p.offset}
		l.accounts[p.partition] = &account{committed: at, settled: at, read: at}
	}
	return l.turn
}

// end ends the turn. Its messages can still be settled and committed.
func (l *ledger) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.turn++
}

// forget ends the turn, and gives up whatever is not committed yet.
func (l *ledger) forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.turn++
	l.unsettled, l.oldest = nil, 0
	for _, a := range l.accounts {
		*a = account{committed: a.committed, settled: a.committed, read: a.committed}
	}
}

// handOut enters messages, and the ends of spans that were read through, which may lie past their last messages.
// It reports false if the turn is over.
func (l *ledger) handOut(turn int, messages, ends []mark) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if turn != l.turn {
		return false
	}
	if l.oldest > len(l.unsettled)/2 {
		l.unsettled, l.oldest = append(l.unsettled[:0], l.unsettled[l.oldest:]...), 0
	}
	l.unsettled = append(l.unsettled, messages...)
	l.eachRun(messages, func(a *account, n int, last mark) { a.unsettled, a.read = a.unsettled+n, last })
	l.eachRun(ends, func(a *account, _ int, last mark) { a.read = last })
	return true
}

func (l *ledger) settle(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	n = min(n, len(l.unsettled)-l.oldest)
	l.eachRun(l.unsettled[l.oldest:][:n], func(a *account, n int, last mark) { a.unsettled, a.settled = a.unsettled-n, last })
	l.oldest += n
	if l.recent += n; l.recent >= l.window {
		l.recent = 0
		chans.Signal(l.overdue)
	}
}

// eachRun visits each run of marks of one partition, with its length and its last.
func (l *ledger) eachRun(marks []mark, visit func(a *account, n int, last mark)) {
	start := 0
	for i, m := range marks {
		if i+1 == len(marks) || marks[i+1].partition != m.partition {
			visit(l.accounts[m.partition], i+1-start, m)
			start = i + 1
		}
	}
}

func (l *ledger) outstanding() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.unsettled) - l.oldest
}

// progress returns, for each partition, where the messages that are not settled begin.
func (l *ledger) progress() (marks []mark) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range l.accounts {
		if a.unsettled == 0 {
			marks = append(marks, a.read)
		} else {
			marks = append(marks, a.settled)
		}
	}
	return marks
}

// due returns the offsets that are ready and not yet committed.
func (l *ledger) due() (marks []mark) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range l.accounts {
		if a.unsettled == 0 || l.atMostOnce {
			a.settled = a.read
		}
		if a.settled != a.committed {
			marks = append(marks, a.settled)
		}
	}
	return marks
}

func (l *ledger) committed(marks []mark) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.eachRun(marks, func(a *account, _ int, last mark) { a.committed = last })
}
