package host_test

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestAHungExitEndsWithAKilledBridge(t *testing.T) {
	t.Parallel()
	for name, command := range map[string][]string{
		"direct":       {self(t), "obedient"},
		"in a wrapper": {"sh", "-c", `"$0" obedient; true`, self(t)},
		"before Serve": {"sh", "-c", `echo hanging $$; exec sleep 60`},
	} {
		t.Run(name, func(t *testing.T) {
			temp, err := os.MkdirTemp("", "")
			check(t, err)
			defer os.RemoveAll(temp)
			bridge := exec.CommandContext(t.Context(), self(t), append(command, "bridge")...)
			bridge.Env = []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + temp}
			log, err := bridge.StdoutPipe()
			check(t, err)
			check(t, bridge.Start())
			var found []string
			for lines := bufio.NewScanner(log); found == nil && lines.Scan(); {
				found = regexp.MustCompile(`hanging (\d+)`).FindStringSubmatch(lines.Text())
			}
			check(t, bridge.Process.Kill())
			checkError(t, bridge.Wait(), "killed")
			if found == nil {
				t.Fatal("the exit never ran")
			}
			eventually(t, "the exit's end", func() bool {
				stat, err := os.ReadFile(filepath.Join("/proc", found[1], "stat"))
				return err != nil || strings.Contains(string(stat), ") Z ")
			})
			if left, _ := os.ReadDir(temp); len(left) > 0 && name != "before Serve" {
				t.Errorf("left behind: %v", left)
			}
		})
	}
}
