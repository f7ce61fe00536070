//go:build lab

package conformance

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/porttest"
)

// adminBridge is a running binary with an admin address.
type adminBridge struct {
	*lab.Process
	t                *testing.T
	file, url, token string
}

// adminStart runs a configuration, to which it adds the admin address. The mask exit is beside the file.
func adminStart(t *testing.T, config string) *adminBridge {
	t.Helper()
	dir := t.TempDir()
	t.Setenv("XDG_STATE_HOME", dir)
	b := &adminBridge{t: t, file: filepath.Join(dir, "crossmq.yaml")}
	if strings.Contains(config, "./mask") {
		build := exec.CommandContext(t.Context(), "go", "build", "-o", dir, "./examples/exits/mask")
		build.Dir = ".."
		lab.Output(t, build, "")
	}
	mustSucceed(t, os.WriteFile(b.file, fmt.Appendf(nil, "admin: %s\ndrain_timeout: 1s\n%s\n", porttest.Addr(t), config), 0o600))
	b.Process = lab.Start(t, lab.Command(t, "run", "-c", b.file))
	b.WaitLog("admin address is open", 1)
	said := strings.Fields(b.do("console"))
	b.url, b.token = said[1], said[3]
	return b
}

func (b *adminBridge) do(args ...string) string {
	b.t.Helper()
	return lab.Crossmq(b.t, "", append(args, "-c", b.file)...)
}

// await waits until the output of status matches a pattern.
func (b *adminBridge) await(pattern string) {
	b.t.Helper()
	for deadline := time.Now().Add(lab.Patience); ; time.Sleep(100 * time.Millisecond) {
		if status := b.do("status"); regexp.MustCompile(pattern).MatchString(status) {
			return
		} else if time.Now().After(deadline) {
			b.t.Fatalf("status does not match %s:\n%s", pattern, status)
		}
	}
}

func (b *adminBridge) expect(path string, status int, text string) {
	b.t.Helper()
	response, err := http.Get(b.url + path)
	mustSucceed(b.t, err)
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); response.StatusCode != status || !strings.Contains(string(body), text) {
		b.t.Errorf("/%s: got %d %q, want %d %q", path, response.StatusCode, body, status, text)
	}
}

func TestAdminReadinessWhileATargetIsAway(t *testing.T) {
	brokers, in := lab.Get(t), lab.Name("in")
	b := adminStart(t, fmt.Sprintf(`name: %[1]s
data_dir: data
endpoints: {q: {connect: "%[2]s"}, away: {connect: "amqp://%[3]s"}}
routes:
  stores: {from: "q:%[1]s.a", to: "away:A", store: true}
  waits: {from: "q:%[1]s.b", to: "away:B"}`, in, brokers.Artemis, porttest.Addr(t)))
	lab.Crossmq(t, "", "put", brokers.Artemis, in+".a", "--text", "kept")
	b.await(`stores +target_down .* 1\n(?s:.*)connection refused`)
	b.await(`waits +target_down`)
	b.expect("healthz", http.StatusOK, "ok")
	b.expect("readyz", http.StatusOK, "waits: target_down")
	b.expect("readyz?route=stores", http.StatusOK, "stores: target_down")
	b.expect("readyz?route=waits", http.StatusServiceUnavailable, "not ready")
	b.expect("metrics", http.StatusOK, `route="stores"`)
	b.expect("api/command", http.StatusUnauthorized, "token")
	if b.Stop(); strings.Contains(b.Log(), b.token) {
		t.Error("the token is in the log")
	}
}

func TestAdminTapShowsAnExitAndAConversion(t *testing.T) {
	brokers, in := lab.Get(t), lab.Name("in")
	b := adminStart(t, fmt.Sprintf(`name: %[1]s
endpoints: {q: {connect: "%[2]s"}}
exits: {mask: {command: [./mask], data: card}}
routes: {r: {from: "q:%[1]s", to: "q:%[1]s.out", exits: [mask], convert: {ccsid: 37}}}`, in, brokers.Artemis))
	b.await(`r +running`)
	var out bytes.Buffer
	cmd := lab.Command(t, "tap", "r", "-c", b.file, "--selector", "region = 'north'", "-n", "3")
	cmd.Stdout = &out
	tap := lab.Start(t, cmd)
	tap.WaitLog("tapping", 1)
	lab.Crossmq(t, `{"properties":{"region":"south"},"text":"no"}`+"\n"+`{"properties":{"region":"north","card":"4111"},"text":"A"}`, "put", brokers.Artemis, in)
	tap.Wait()
	if !strings.Contains(out.String(), `"as_text":"A"`) {
		t.Errorf("EBCDIC is not made readable: %s", &out)
	}
	lines := json.NewDecoder(&out)
	for _, want := range [][2]string{{"received", `"card":"4111"`}, {"after exit mask", `"card":"****"`}, {"converted", `"text":{"bytes":"c1"},"ccsid":37`}} {
		var line struct {
			Point   string
			Message json.RawMessage
		}
		if mustSucceed(t, lines.Decode(&line)); line.Point != want[0] || !strings.Contains(string(line.Message), want[1]) {
			t.Errorf("got %s %s, want %s", line.Point, line.Message, want)
		}
	}
	lab.Crossmq(t, "", "get", brokers.Artemis, in+".out", "-n", "2", "--timeout", "1m")
}
