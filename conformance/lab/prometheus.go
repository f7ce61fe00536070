package lab

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
)

// prometheusTool returns a program of Debian's prometheus package. That of conda-forge lacks promtool.
func prometheusTool(t testing.TB, name string, args ...string) *exec.Cmd {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("%s is not on PATH: install Prometheus (Debian's package is prometheus)", name)
	}
	return exec.CommandContext(t.Context(), path, args...)
}

// Promtool runs promtool to its end, and fails the test unless it succeeds.
func Promtool(t testing.TB, stdin string, args ...string) string {
	t.Helper()
	return Output(t, prometheusTool(t, "promtool", args...), stdin)
}

// Prometheus is a server of one test's own.
type Prometheus struct {
	t   testing.TB
	url string
}

// StartPrometheus scrapes target (host:port) as the job "crossmq" several times a second, and evaluates the rules
// in a file as often. It blocks until the server answers.
func StartPrometheus(t testing.TB, target, rules string) *Prometheus {
	t.Helper()
	dir := t.TempDir()
	config := filepath.Join(dir, "prometheus.yml")
	if err := writeFile(config, fmt.Appendf(nil, `global: {scrape_interval: 500ms, evaluation_interval: 500ms}
rule_files: [%q]
scrape_configs: [{job_name: crossmq, static_configs: [{targets: [%q]}]}]
`, rules, target)); err != nil {
		t.Fatal(err)
	}
	p := Start(t, prometheusTool(t, "prometheus", "--config.file", config, "--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", "127.0.0.1:0"))
	p.WaitLog("Listening on", 1)
	p.WaitLog("Server is ready", 1)
	addr := regexp.MustCompile(`Listening on.* address=(\S+)`).FindStringSubmatch(p.Log())
	if addr == nil {
		t.Fatal("Prometheus does not say where it listens")
	}
	return &Prometheus{t, "http://" + addr[1]}
}

// Query returns the values of a PromQL expression's series, as Prometheus prints them.
// It fails the test if the expression is refused.
func (p *Prometheus) Query(expression string) (values []string) {
	p.t.Helper()
	response, err := http.PostForm(p.url+"/api/v1/query", url.Values{"query": {expression}})
	if err != nil {
		p.t.Fatal(err)
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct{ Result []struct{ Value [2]any } }
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || answer.Error != "" {
		p.t.Fatalf("%s: %v %s", expression, err, answer.Error)
	}
	for _, series := range answer.Data.Result {
		values = append(values, fmt.Sprint(series.Value[1]))
	}
	return values
}
