package local

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/store/storetest"
	"github.com/crossmq/crossmq/message"
)

// modelQueue is what a disk queue should be.
type modelQueue struct {
	name     string
	numbers  []int
	handed   int // how many of numbers the source has given out
	exists   bool
	source   bridge.Source
	lastSeq  uint64
	mark     uint64
	seenKeys []int
}

// model does each operation to an endpoint and to modelQueues.
type model struct {
	*testing.T
	dice   *rand.Rand
	disk   *storetest.Disk
	e      *Endpoint
	queues []*modelQueue
	last   int
}

func TestRandomOperationsMatchAModel(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := &model{T: t, dice: rand.New(rand.NewPCG(seed, 0)), disk: storetest.NewDisk(), queues: []*modelQueue{{name: "a"}, {name: "b"}}}
			m.e = open(t, small("data"), m.disk)
			operations := []func(*modelQueue){m.send, m.send, m.resend, m.receive, m.receive, m.settle, m.settle, m.hangUp, m.reopen, m.kill, m.move, m.purge, m.salvage}
			for range 150 {
				operations[m.dice.IntN(len(operations))](m.queues[m.dice.IntN(len(m.queues))])
				m.compare()
			}
		})
	}
}

func (m *model) compare() {
	for _, q := range m.queues {
		equal(m, q.name, contents(m, m.e, q.name), q.numbers)
		if stats := must(m.e.queue(q.name)).Stats(); stats.Damage != nil || stats.Records != int64(len(q.numbers)) {
			m.Fatalf("%s holds %d messages, and says %+v", q.name, len(q.numbers), stats)
		}
	}
}

func (m *model) withSink(q *modelQueue, use func(*sink)) {
	s := sinkOf(m.e, bridge.Publication{ID: "p", Address: q.name, Reflected: true, ExactlyOnce: true})
	if mark := must(s.Resume(ctx, "s")); mark != q.mark {
		m.Fatalf("%s resumes at %d, want %d", q.name, mark, q.mark)
	}
	use(s)
	check(m, s.Close(ctx))
}

func (m *model) send(q *modelQueue) {
	first := m.last + 1
	m.last += 1 + m.dice.IntN(25)
	m.withSink(q, func(s *sink) {
		switch batch := numbered(q.name, first, m.last); m.dice.IntN(4) {
		case 0:
			send(m, s, marked(batch))
			q.mark = uint64(m.last)
		case 1:
			send(m, s, keyed(batch))
			q.seenKeys = append(q.seenKeys, series(first, m.last, 1)...)
		case 2:
			for i := range batch {
				batch[i].Fleeting = true
			}
			fallthrough
		default:
			send(m, s, batch)
		}
	})
	q.numbers, q.exists = append(q.numbers, series(first, m.last, 1)...), true
}

// resend repeats a key that is inside the window, which changes nothing.
func (m *model) resend(q *modelQueue) {
	if recent := q.seenKeys[max(0, len(q.seenKeys)-m.e.options.KeyWindow):]; len(recent) > 0 {
		n := recent[m.dice.IntN(len(recent))]
		m.withSink(q, func(s *sink) { send(m, s, keyed(numbered(q.name, n, n))) })
	}
}

func (m *model) receive(q *modelQueue) {
	if q.source == nil {
		q.source, q.lastSeq = must(m.e.OpenSource(ctx, bridge.Subscription{Address: q.name, Window: 1 + m.dice.IntN(30)})), 0
	}
	if q.handed == len(q.numbers) {
		return
	}
	for _, got := range must(q.source.Receive(ctx)) {
		if q.handed == len(q.numbers) || number(&got) != q.numbers[q.handed] || got.Position.Seq <= q.lastSeq {
			m.Fatalf("%s gave %d at %v, after %d of %v", q.name, number(&got), got.Position, q.handed, q.numbers)
		}
		q.handed, q.lastSeq = q.handed+1, got.Position.Seq
	}
}

func (m *model) settle(q *modelQueue) {
	if q.source != nil {
		n := min(q.handed, m.dice.IntN(2*q.handed+1))
		q.source.Settle(n)
		q.numbers, q.handed = q.numbers[n:], q.handed-n
	}
}

func (m *model) hangUp(q *modelQueue) {
	if q.source != nil {
		check(m, q.source.Close(ctx))
	}
	q.source, q.handed = nil, 0
}

// reopen closes the directory, with or without its sources, and opens it again.
func (m *model) reopen(*modelQueue) {
	for _, q := range m.queues {
		if m.dice.IntN(2) == 0 {
			m.hangUp(q)
		}
		q.source, q.handed = nil, 0
	}
	check(m, m.e.Close())
	m.e = open(m, small("data"), m.disk)
}

// kill ends the process without a word. The disk keeps all that was written.
func (m *model) kill(*modelQueue) {
	for _, q := range m.queues {
		q.source, q.handed = nil, 0
	}
	m.disk = m.disk.Restart(nil)
	m.e = open(m, small("data"), m.disk)
}

func (m *model) move(from *modelQueue) {
	if !from.exists {
		return
	}
	to, limit, every := m.queues[m.dice.IntN(len(m.queues))], m.dice.IntN(20), 1+m.dice.IntN(3)
	moved := must(m.e.Move(ctx, from.name, limit, func(picked *message.Message) (string, error) {
		if number(picked)%every != 0 {
			return "", nil
		}
		return to.name, nil
	}))
	stay, gone := slices.Clone(from.numbers[:from.handed]), []int(nil)
	for _, n := range from.numbers[from.handed:] {
		if n%every == 0 && (limit == 0 || len(gone) < limit) {
			gone = append(gone, n)
		} else {
			stay = append(stay, n)
		}
	}
	if moved != len(gone) {
		m.Fatalf("moved %d, want %v", moved, gone)
	}
	from.numbers = stay
	to.numbers, to.exists = append(to.numbers, gone...), to.exists || moved > 0
}

func (m *model) purge(q *modelQueue) {
	if !q.exists {
		return
	}
	if purged := must(m.e.Purge(q.name)); purged != int64(len(q.numbers)) {
		m.Fatalf("purged %d of %d", purged, len(q.numbers))
	}
	if q.numbers = nil; q.handed > 0 {
		m.hangUp(q)
	}
}

// salvage finds nothing in a sound queue, and changes nothing.
func (m *model) salvage(q *modelQueue) {
	if q.exists {
		if losses := must(m.e.Salvage(q.name)); len(losses) > 0 {
			m.Fatalf("lost %+v", losses)
		}
	}
}
