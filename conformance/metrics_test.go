//go:build lab

package conformance

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/porttest"
)

const (
	metricsAlerts     = "../deploy/prometheus/alerts.yaml"
	metricsAlertTests = "../deploy/prometheus/alerts_test.yaml"
	metricsDashboard  = "../deploy/grafana/crossmq.json"
)

func metricsFind(t *testing.T, path, pattern string) []string {
	text, err := os.ReadFile(path)
	mustSucceed(t, err)
	found := eachAs(regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1), func(match []string) string { return match[1] })
	if len(found) == 0 {
		t.Fatalf("%s has no %s", path, pattern)
	}
	return found
}

func TestMetricsAlertRules(t *testing.T) {
	t.Parallel()
	lab.Promtool(t, "", "check", "rules", metricsAlerts)
	lab.Promtool(t, "", "test", "rules", metricsAlertTests)
	tested := metricsFind(t, metricsAlertTests, `- alertname: (\w+)`)
	for _, alert := range metricsFind(t, metricsAlerts, `alert: (\w+)`) {
		if !slices.Contains(tested, alert) {
			t.Errorf("no test makes %s fire", alert)
		}
	}
}

// metricsDashboardQueries returns what Grafana would ask with every variable at "All".
func metricsDashboardQueries(t *testing.T) (queries []string) {
	text, err := os.ReadFile(metricsDashboard)
	mustSucceed(t, err)
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct{ Targets []struct{ Expr string } }
	}
	mustSucceed(t, json.Unmarshal(text, &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	labelValues := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`)
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, labelValues.ReplaceAllString(variable.Query, `($1) and on ($2) {__name__=~"crossmq_.+",$2!=""}`))
		}
	}
	return eachAs(queries, strings.NewReplacer("$job", ".*", "$instance", ".*", "$route", ".*", "$__rate_interval", "1m").Replace)
}

func TestMetricsInPrometheus(t *testing.T) {
	t.Parallel()
	l, admin, app, name := lab.Get(t), porttest.Addr(t), "cmq://"+porttest.Addr(t), lab.Name("metrics")
	absent := newFaultProxy(t, porttest.Addr(t)) // it holds its port, and leads nowhere
	lab.Run(t, fmt.Sprintf(`name: %[1]s
admin: %[2]s
data_dir: %[3]q
endpoints:
  app: {listen: %[4]q}
  broker: {connect: %[5]q, max_message_size: 1KiB}
  away: {connect: "mqtt://%[6]s"}
routes:
  sound: {from: "app:sound", to: "broker:%[1]s", selector: "region = 'north'", unmatched: drop}
  stuck: {from: "app:stuck", to: "away:%[1]s", store: true}
  cards: {from: "app:cards", to: "local:card-${field:card}"}
  drain: {from: "local:spool", to: "broker:%[1]s"}
`, name, admin, t.TempDir(), app, l.MQTT, absent.addr())).WaitConnected(4)
	rules, err := filepath.Abs(metricsAlerts)
	mustSucceed(t, err)
	prometheus := lab.StartPrometheus(t, admin, rules)
	expect := func(query string, want ...string) {
		t.Helper()
		for deadline := time.Now().Add(lab.Patience); ; time.Sleep(100 * time.Millisecond) {
			if got := prometheus.Query(query); slices.Equal(got, want) {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("%s is %v, not %v", query, got, want)
			}
		}
	}
	expect(`crossmq_dead_letters_total{route="sound"}`, "0")

	north := `{"properties": {"region": "north"}, "text": "secret"}` + "\n"
	tooBig := strings.Replace(north, "secret", strings.Repeat("secret", 1000), 1)
	lab.Crossmq(t, strings.Repeat(north, 5)+tooBig+`{"text": "south"}`, "put", app, "sound")
	lab.Crossmq(t, strings.Repeat(north, 3), "put", app, "stuck")
	lab.Crossmq(t, `{"properties": {"card": "secret1"}}`+"\n"+`{"properties": {"card": "secret2"}}`, "put", app, "cards")
	for query, want := range map[string]string{
		`crossmq_received_messages_total{route="sound"}`:                   "7",
		`crossmq_delivered_messages_total{route="sound"}`:                  "5",
		`crossmq_latency_seconds_count{route="sound"}`:                     "5",
		`crossmq_received_bytes_total{route="sound"} > bool 6000`:          "1",
		`crossmq_delivered_bytes_total{route="sound"} > bool 30`:           "1",
		`crossmq_skipped_messages_total{route="sound",reason="selector"}`:  "1",
		`crossmq_dead_letters_total{route="sound"}`:                        "1",
		`crossmq_in_flight_messages{route="sound"}`:                        "0",
		`crossmq_route_state{route="sound",state="running"}`:               "1",
		`crossmq_route_state{route="stuck",state="target_down"}`:           "1",
		`crossmq_stored_messages_total{route="stuck"}`:                     "3",
		`sum(crossmq_queue_messages{route="stuck"})`:                       "3",
		`max(crossmq_queue_age_seconds{route="stuck"}) > bool 1`:           "1",
		`crossmq_queue_messages{role="dead_letter"}`:                       "1",
		`crossmq_queue_messages{role="other"}`:                             "2",
		`crossmq_lag_messages{route="drain"}`:                              "0",
		`ALERTS{alertname="CrossmqDeadLetters",alertstate="firing"}`:       "1",
		`ALERTS{alertname="CrossmqTargetDown",route="stuck"}`:              "1",
		`count(ALERTS{alertname!~"CrossmqDeadLetters|CrossmqTargetDown"})`: "",
	} {
		expect(query, strings.Fields(want)...)
	}

	// A scrape that takes too long hides every series until the next.
	for _, query := range metricsDashboardQueries(t) {
		eventually(t, "the dashboard to show "+query, func() bool { return len(prometheus.Query(query)) > 0 })
	}
	// A quiet alert is empty whether or not it is misspelt. Without its thresholds, each must find its series.
	threshold := regexp.MustCompile(` (==|>) [\d.]+`)
	for _, query := range metricsFind(t, metricsAlerts, `expr: (.*)`) {
		prometheus.Query(query)
		eventually(t, "a series that could match "+query, func() bool { return len(prometheus.Query(threshold.ReplaceAllString(query, ""))) > 0 })
	}

	response, err := http.Get("http://" + admin + "/metrics")
	mustSucceed(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	mustSucceed(t, err)
	lab.Promtool(t, string(page), "check", "metrics")
	if strings.Contains(string(page), "secret") {
		t.Errorf("a message's content is on the page:\n%s", page)
	}
}
