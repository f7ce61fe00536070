package local

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/store"
)

const victimVariable = "CROSSMQ_TEST_VICTIM_DIR"

func TestMain(m *testing.M) {
	if dir := os.Getenv(victimVariable); dir != "" {
		storeUntilKilled(dir)
	}
	m.Run()
}

// storeUntilKilled prints the number of each batch's last message once it is accepted.
func storeUntilKilled(dir string) {
	e := unopened(Options{DataDir: dir, Quota: 1 << 20, KeyWindow: 1}, nil)
	if err := e.Open(nil); err != nil {
		panic(err)
	}
	s := sinkOf(e, bridge.Publication{ID: "route", ExactlyOnce: true, Reflected: true})
	for n := int(must(s.Resume(ctx, "s"))); ; n += 20 {
		batch := marked(numbered("q", n+1, n+20))
		if err := s.Send(ctx, batch); err != nil || accepted(batch) < len(batch) {
			panic(batch[0].Outcome.Cause)
		}
		must(fmt.Println(n + 20))
	}
}

func TestRealProcessHoldsTheLockAndLosesNothingWhenKilled(t *testing.T) {
	dir, acked := t.TempDir(), 0
	for round := range 5 {
		victim := exec.CommandContext(t.Context(), must(os.Executable()))
		victim.Env, victim.Stderr = append(os.Environ(), victimVariable+"="+dir), os.Stderr
		out := must(victim.StdoutPipe())
		check(t, victim.Start())
		for range 1 + 7*round {
			must(fmt.Fscanln(out, &acked))
		}
		if err := unopened(small(dir), nil).Open(nil); !errors.Is(err, store.ErrLocked) {
			t.Errorf("a second process got %v", err)
		}
		check(t, victim.Process.Kill())
		_ = victim.Wait() // it reports the kill
	}
	got := contents(t, open(t, small(dir), nil), "q")
	equal(t, "stored", got, series(1, max(acked, len(got)), 1))
}
