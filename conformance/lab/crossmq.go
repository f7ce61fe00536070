package lab

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// Patience bounds every wait for something that should happen.
const Patience = 90 * time.Second

// Binary builds crossmq from this checkout, once per process, and returns its path.
func Binary() (string, error) { return binary() }

var binary = sync.OnceValues(func() (string, error) {
	dir, err := stateDir()
	if err != nil {
		return "", err
	}
	held, err := lock(filepath.Join(dir, "build.lock"))
	if err != nil {
		return "", err
	}
	defer held.Close()
	path := filepath.Join(dir, "crossmq")
	cmd := exec.Command("go", "build", "-tags", "grpcnotrace", "-o", path, "./cmd/crossmq")
	cmd.Dir, cmd.Env = filepath.Dir(dir), append(os.Environ(), "CGO_ENABLED=0")
	return path, run(cmd)
})

// Command returns `crossmq ARGS`, not yet started. It is killed when the test
// ends, or after twice Patience.
func Command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	path, err := Binary()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*Patience)
	t.Cleanup(cancel)
	return exec.CommandContext(ctx, path, args...)
}

// Crossmq runs `crossmq ARGS` to its end and returns its standard output. It
// fails the test unless the command succeeds.
func Crossmq(t testing.TB, stdin string, args ...string) string {
	t.Helper()
	return Output(t, Command(t, args...), stdin)
}

// Output runs any command as Crossmq does.
func Output(t testing.TB, cmd *exec.Cmd, stdin string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", filepath.Base(cmd.Path), err, &stderr)
	}
	return string(out)
}

// Run starts `crossmq run` on the text of a configuration file. It does not
// wait for the routes: see WaitConnected.
func Run(t testing.TB, config string) *Process {
	t.Helper()
	path := filepath.Join(t.TempDir(), "crossmq.yaml")
	if err := writeFile(path, []byte(config)); err != nil {
		t.Fatal(err)
	}
	return Start(t, Command(t, "run", "-c", path))
}
