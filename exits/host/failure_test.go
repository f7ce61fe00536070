package host_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/exits/host"
)

func TestTheMessageThatBringsAnExitDownIsFound(t *testing.T) {
	t.Parallel()
	for order, want := range map[string]string{"crash": "the process ended (exit status 2)", "hang": "no answer within 1s"} {
		t.Run(order, func(t *testing.T) {
			t.Parallel()
			exit := newExit(t, "obedient", "A", timeout(time.Second))
			bodies, outcomes := slices.Repeat([]string{"edit"}, 1024), slices.Repeat([]string{"pass A"}, 1024)
			bodies[700], outcomes[700] = order, "reject 268"
			batch := apply(t, host.Messages(exit.Exit), texts(bodies...))
			checkOutcomes(t, batch, outcomes...)
			checkError(t, batch[700].Fault, want)
		})
	}
}

func TestGarbagePassesNothing(t *testing.T) {
	t.Parallel()
	for order, want := range map[string]string{
		"noise": "malformed", "huge frame": "the limit is", "no action": "unknown action", "extra result": "more results",
		"wrong call": "an answer to call", "bad message": "invalid message", "hang up": "ended",
	} {
		t.Run(order, func(t *testing.T) {
			t.Parallel()
			batch := apply(t, host.Messages(newExit(t, "garbler", "").Exit), texts("a", order, "b"))
			checkOutcomes(t, batch, "pass", "reject 268", "pass")
			checkError(t, batch[1].Fault, want)
		})
	}
}

func TestAChanceCrashCostsNoMessage(t *testing.T) {
	t.Parallel()
	exit := newExit(t, "obedient", "A")
	chain := host.Messages(exit.Exit)
	checkOutcomes(t, apply(t, chain, texts("crash once")), "pass A")

	pid, _ := apply(t, chain, texts("pid"))[0].Message.Properties.Get("pid").Int()
	process, err := os.FindProcess(int(pid))
	check(t, err)
	check(t, process.Kill())
	checkOutcomes(t, apply(t, chain, texts("edit")), "pass A")
	if starts := exit.logged("exit started"); starts != 3 {
		t.Errorf("%d starts", starts)
	}
}

func TestTheTimeoutBoundsAMessageAndNotABatch(t *testing.T) {
	t.Parallel()
	exit := newExit(t, "obedient", "A", timeout(time.Second))
	batch := apply(t, host.Messages(exit.Exit), texts(slices.Repeat([]string{"slow"}, 30)...))
	checkOutcomes(t, batch, slices.Repeat([]string{"pass A"}, 30)...)
	if exit.logged("exit failed") > 0 {
		t.Error("the exit was restarted")
	}
}

func inBackground(ctx context.Context, chain bridge.Exit, batch []bridge.Passage) <-chan error {
	done := make(chan error, 1)
	go func() { done <- chain.Apply(ctx, "r", batch) }()
	return done
}

func TestAnExitThatCannotStartHoldsTheRoute(t *testing.T) {
	t.Parallel()
	exit, batch := newExit(t, "obedient", "picky"), texts("edit", "edit")
	checkError(t, exit.Start(t.Context()), "the start call failed: stat ready")
	began := time.Now()
	done := inBackground(t.Context(), host.Messages(exit.Exit), batch)
	eventually(t, "several attempts", func() bool { return exit.logged("exit cannot start") >= 6 })
	if took := time.Since(began); took < 100*time.Millisecond {
		t.Errorf("no backoff: five attempts in %s", took)
	}
	check(t, os.WriteFile(filepath.Join(exit.dir, "ready"), nil, 0o600))
	check(t, <-done)
	checkOutcomes(t, batch, "pass picky", "pass picky")
}

func TestAStartOutlastsTheCallersThatGiveUpOnIt(t *testing.T) {
	t.Parallel()
	exit := newExit(t, "sluggish", "A", timeout(500*time.Millisecond))
	admit := host.Security(exit.Exit)
	eventually(t, "an admission", func() bool {
		_, err := admit(t.Context(), host.Connection{Password: "secret"})
		return err == nil
	})
}

func TestNoMessageIsBlamedForABrokenExit(t *testing.T) {
	t.Parallel()
	for role, data := range map[string]string{"quitter": "", "obedient": "frail"} {
		exit, batch := newExit(t, role, data), texts("hang")
		done := inBackground(t.Context(), host.Messages(exit.Exit), batch)
		eventually(t, "several attempts", func() bool { return exit.logged("exit cannot start") >= 3 })
		check(t, exit.Close())
		checkError(t, <-done, "closed")
		checkOutcomes(t, batch, "undecided")
	}
}

func TestCallsEndWithTheirContext(t *testing.T) {
	t.Parallel()
	for _, role := range []string{"never-ready", "obedient"} {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		batch := texts("hang")
		checkError(t, host.Messages(newExit(t, role, "", timeout(time.Hour)).Exit).Apply(ctx, "r", batch), "deadline exceeded")
		checkOutcomes(t, batch, "undecided")
		cancel()
	}
}

func TestAMissingKindFailsClosed(t *testing.T) {
	t.Parallel()
	exit := newExit(t, "only-send", "")
	chain := host.Messages(exit.Exit)
	checkError(t, exit.Start(t.Context()), "exit only-send: it is used as a message exit, but has no message function")
	checkOutcomes(t, apply(t, chain, texts("a", "b")), "stop", "undecided")
	_, err := host.Security(exit.Exit)(t.Context(), host.Connection{})
	checkError(t, err, "no security function")
	_, err = host.ReceiveBytes(exit.Exit)(t.Context(), nil)
	checkError(t, err, "no receive function")
}

func TestPinning(t *testing.T) {
	t.Parallel()
	program, err := os.ReadFile(self(t))
	check(t, err)
	pinned := newExit(t, "obedient", "A", func(o *host.Options) { o.SHA256 = fmt.Sprintf("%X", sha256.Sum256(program)) })
	checkOutcomes(t, apply(t, host.Messages(pinned.Exit), texts("crash once")), "pass A")

	other := fmt.Sprintf("%x", sha256.Sum256([]byte("script")))
	changed := newExit(t, "obedient", "A", func(o *host.Options) { o.SHA256 = other })
	checkError(t, changed.Check(), "not the pinned")
	checkError(t, changed.Start(t.Context()), "not the pinned")

	script := newExit(t, "obedient", "A", func(o *host.Options) { o.SHA256, o.SHA256Of = other, "exit.py" })
	check(t, os.WriteFile(filepath.Join(script.dir, "exit.py"), []byte("script"), 0o600))
	check(t, script.Check())
}

func TestSurroundings(t *testing.T) {
	t.Setenv("BRIDGE_SECRET", "x")
	temp := filepath.Join(t.TempDir(), strings.Repeat("long", 30))
	check(t, os.Mkdir(temp, 0o700))
	t.Setenv("TMPDIR", temp)
	exit := newExit(t, "noisy", "A", func(o *host.Options) { o.Command[0], o.Env = "./linked", append(o.Env, "GIVEN=1") })
	checkError(t, exit.Check(), "linked")
	check(t, os.Symlink(self(t), filepath.Join(exit.dir, "linked")))
	got := string(apply(t, host.Messages(exit.Exit), texts("surroundings"))[0].Message.Body.Data)
	dir, err := filepath.EvalSymlinks(exit.dir)
	check(t, err)
	if !strings.HasPrefix(got, dir+"\n") || !strings.Contains(got, "\nGIVEN=1") || strings.Contains(got, "BRIDGE_SECRET") {
		t.Error(got)
	}
	check(t, exit.Close())
	for _, line := range []string{"line=early\n", "no newline", "on stderr", "ended A"} {
		if exit.logged(line) != 1 {
			t.Errorf("%q is not in the log", line)
		}
	}
}

func TestBadOptions(t *testing.T) {
	for want, change := range map[string]func(*host.Options){
		"command":   func(o *host.Options) { o.Command = nil },
		"sha256":    func(o *host.Options) { o.SHA256 = "abcd" },
		"64 hex":    func(o *host.Options) { o.SHA256Of = "exit.py" },
		"processes": func(o *host.Options) { o.Processes = 0 },
		"timeout":   func(o *host.Options) { o.Timeout = 0 },
		"env":       func(o *host.Options) { o.Env = []string{"NAME"} },
	} {
		options := host.DefaultOptions()
		options.Command = []string{"./exit"}
		change(&options)
		_, err := host.New("x", ".", options, slog.Default())
		checkError(t, err, want)
	}
}
