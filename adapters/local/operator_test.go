package local

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

func TestListAndBrowse(t *testing.T) {
	e, began := open(t, small(t.TempDir()), nil), time.Now().Truncate(time.Millisecond)
	send(t, sinkOf(e, bridge.Publication{}), append(numbered("b", 1, 5), numbered("a", 6, 6)...))
	var seen []int
	check(t, e.Browse(ctx, "b", 2, func(m *message.Message, stored time.Time) error {
		if seen = append(seen, number(m)); m.Terms != "terms" || m.Address != "b" || stored.Before(began) {
			t.Errorf("got %+v, stored %v", m, stored)
		}
		return nil
	}))
	equal(t, "browsed", seen, []int{1, 2})
	if _, err := e.Purge("typo"); !errors.Is(err, ErrNoQueue) {
		t.Errorf("got %v", err)
	}
	must(e.Purge("a"))
	list := must(e.List(ctx, false))
	if b := list[1]; len(list) != 2 || list[0] != (Status{Name: "a"}) || b.Messages != 5 || b.Bytes < 1000 || b.Oldest.Before(began) {
		t.Errorf("got %+v", list)
	}
}

func TestMoveEditsAndStops(t *testing.T) {
	e := open(t, small(t.TempDir()), nil)
	send(t, sinkOf(e, bridge.Publication{}), numbered("q", 1, 6))
	moved := must(e.Move(ctx, "q", 2, func(m *message.Message) (string, error) {
		*m = m.Edit()
		m.Body, m.Terms = message.Text("10"+string(m.Body.Data)), "new"
		return "to", nil
	}))
	got := receive(must(e.OpenSource(ctx, bridge.Subscription{Address: "to"})), 2)
	if moved != 2 || number(&got[1]) != 102 || got[1].Terms != "new" {
		t.Fatalf("moved %d: %+v", moved, got)
	}
	refusal := errors.New("no")
	moved, err := e.Move(ctx, "q", 0, func(m *message.Message) (string, error) {
		if number(m) == 5 {
			return "", refusal
		}
		return "q", nil
	})
	if moved != 2 || !errors.Is(err, refusal) {
		t.Fatalf("moved %d, %v", moved, err)
	}
	must(e.Move(ctx, "q", 0, func(*message.Message) (string, error) { return "q", nil }))
	equal(t, "left", contents(t, e, "q"), []int{5, 6, 3, 4})
}

func TestMoveAndPurgeBesideAConsumer(t *testing.T) {
	e := open(t, small(t.TempDir()), nil)
	s := sinkOf(e, bridge.Publication{})
	send(t, s, numbered("q", 1, 10))
	source := must(e.OpenSource(ctx, bridge.Subscription{Address: "q", Window: 2}))
	receive(source, 2)
	must(e.Move(ctx, "q", 3, func(*message.Message) (string, error) { return "to", nil }))
	equal(t, "moved", contents(t, e, "to"), []int{3, 4, 5})
	if got := receive(source, 2); number(&got[0]) != 6 || must(e.Purge("q")) != 7 {
		t.Fatalf("got %+v", got)
	}
	if _, err := source.Receive(ctx); !errors.Is(err, errPurged) {
		t.Fatalf("got %v", err)
	}
	source.Settle(4)
	check(t, source.Close(ctx))
	source = must(e.OpenSource(ctx, bridge.Subscription{Address: "q", Window: 2}))
	send(t, s, numbered("q", 11, 11))
	if got := receive(source, 1); number(&got[0]) != 11 {
		t.Fatalf("got %+v", got)
	}
}

func TestEachMessageIsConsumedOrMovedUnderLoad(t *testing.T) {
	const total = 2000
	e := open(t, small(t.TempDir()), nil)
	s := sinkOf(e, bridge.Publication{Reflected: true})
	send(t, s, numbered("q", 1, 100))
	var others sync.WaitGroup
	others.Go(func() {
		for n := 100; n < total; n += 50 {
			err := s.Send(ctx, numbered("q", n+1, n+50))
			_, moveErr := e.Move(ctx, "q", 20, func(m *message.Message) (string, error) { return []string{"", "to"}[number(m)%2], nil })
			losses, salvageErr := e.Salvage("q")
			if list, listErr := e.List(ctx, true); errors.Join(err, moveErr, salvageErr, listErr) != nil || len(losses) > 0 || list[0].Damage != "" {
				t.Error(err, moveErr, salvageErr, listErr, losses, list)
			}
		}
	})
	source := must(e.OpenSource(ctx, bridge.Subscription{Address: "q", Window: 3}))
	var all []int
	for !slices.Contains(all, total) {
		all = append(all, numbers(must(source.Receive(ctx)), source)...)
	}
	others.Wait()
	equal(t, "all", slices.Sorted(slices.Values(append(all, contents(t, e, "to")...))), series(1, total, 1))
	equal(t, "left", contents(t, e, "q"), nil)
}

func numbers(messages []message.Message, settler bridge.Source) (numbers []int) {
	for i := range messages {
		numbers = append(numbers, number(&messages[i]))
	}
	settler.Settle(len(messages))
	return numbers
}

func TestDamageStopsTheConsumerUntilSalvage(t *testing.T) {
	e := open(t, small(t.TempDir()), nil)
	batch := numbered("q", 1, 5)
	batch[2].Terms = "the third"
	send(t, sinkOf(e, bridge.Publication{}), batch)
	segment := must(filepath.Glob(filepath.Join(e.options.DataDir, "*", "*", "*.seg")))[0]
	check(t, os.WriteFile(segment, bytes.Replace(must(os.ReadFile(segment)), []byte("third"), []byte("Third"), 1), 0o600))

	if damage := must(e.List(ctx, true))[0].Damage; !strings.Contains(damage, segment+" is damaged at offset") {
		t.Fatalf("got %q", damage)
	}
	source := must(e.OpenSource(ctx, bridge.Subscription{Address: "q"}))
	equal(t, "before", numbers(must(source.Receive(ctx)), source), []int{1, 2})
	if _, err := source.Receive(ctx); !isDamage(err) {
		t.Fatalf("got %v", err)
	}
	losses := must(e.Salvage("q"))
	if len(losses) != 1 || losses[0].Records != 1 || !bytes.Contains(must(os.ReadFile(losses[0].Copy)), []byte("Third")) {
		t.Fatalf("lost %+v", losses)
	}
	equal(t, "after", numbers(receive(source, 2), source), []int{4, 5})
}
