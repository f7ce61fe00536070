package scaffold

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestANewExitBuildsAndPassesOffline(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "My Exit")
	if err := Write(dir, "../.."); err != nil {
		t.Fatal(err)
	}
	for _, verb := range []string{"test", "build"} {
		cmd := exec.CommandContext(t.Context(), "go", verb)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOPROXY=off", "GOFLAGS=-mod=readonly", "GOWORK=off")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("go %s: %v\n%s", verb, err, out)
		}
	}
	if out, _ := exec.CommandContext(t.Context(), filepath.Join(dir, "my-exit")).CombinedOutput(); !strings.Contains(string(out), "crossmq exit test") {
		t.Errorf("run by hand, it says: %s", out)
	}
}

func TestRefusals(t *testing.T) {
	dir := t.TempDir()
	if err := Write(dir, ""); err != nil {
		t.Fatal(err)
	}
	again := Write(dir, "")
	t.Chdir(dir)
	for want, err := range map[string]error{"already has": again, "--sdk": Write("new", ""), "not a checkout": Write("new", dir)} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheDocsShowThisExit(t *testing.T) {
	docs, err := os.ReadFile("../../docs/exits.md")
	if err != nil || !strings.Contains(string(docs), "```go\n"+mainFile+"```") {
		t.Errorf("docs/exits.md does not show main.go.tmpl: %v", err)
	}
}
