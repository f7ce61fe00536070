package metrics

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/adapters/local"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func page(t testing.TB, h http.Handler) string {
	t.Helper()
	w := httptest.NewRecorder()
	if h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil)); w.Code != http.StatusOK {
		t.Fatalf("status %d: %s", w.Code, w.Body)
	}
	return w.Body.String()
}

func expectLines(t *testing.T, page string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains(page, "\n"+line+"\n") {
			t.Errorf("there is no line %s", line)
		}
	}
}

func routes(list ...bridge.RouteStatus) func() []bridge.RouteStatus {
	return func() []bridge.RouteStatus { return list }
}

// diskWith returns a data directory with a message for each of the names.
func diskWith(t testing.TB, names ...string) *local.Endpoint {
	options := local.Defaults()
	options.DataDir = t.TempDir()
	disk, err := local.New(options)
	check(t, err)
	check(t, disk.Open(nil))
	t.Cleanup(func() { check(t, disk.Close()) })
	sink, err := disk.OpenSink(t.Context(), bridge.Publication{})
	check(t, err)
	var batch []bridge.Outbound
	for _, name := range names {
		batch = append(batch, bridge.Outbound{Address: name, Message: &message.Message{Body: message.Text("secret")}})
	}
	check(t, sink.Send(t.Context(), batch))
	return disk
}

func TestRoutes(t *testing.T) {
	r := bridge.RouteStatus{Name: "pay", From: "app:a/\"#\xff", To: []string{"k:a", "k:b"}, State: bridge.Held, Cause: "secret", InFlight: 3, Waiting: time.Second, Lag: 7}
	r.Received, r.Delivered, r.Expired, r.Unselected, r.ExitTime = 10, 6, 2, 1, 1500*time.Millisecond
	r.Latency.Counts[0], r.Latency.Counts[1], r.Latency.Counts[len(bridge.LatencyBounds)], r.Latency.Seconds = 1, 2, 3, 60
	got := page(t, Handler(Sources{
		Status:  routes(r, bridge.RouteStatus{Name: "blind", Lag: -1}),
		Reloads: func() Reloads { return Reloads{Succeeded: 4, Failed: 1, LastFailed: true} },
	}))
	expectLines(t, got,
		`crossmq_route_info{from="app:a/\"#`+"\ufffd"+`",route="pay",to="k:a, k:b"} 1`,
		`crossmq_route_state{route="pay",state="held"} 1`,
		`crossmq_route_state{route="pay",state="running"} 0`,
		`crossmq_in_flight_messages{route="pay"} 3`,
		`crossmq_in_flight_age_seconds{route="pay"} 1`,
		`crossmq_lag_messages{route="pay"} 7`,
		`crossmq_received_messages_total{route="pay"} 10`,
		`crossmq_delivered_messages_total{route="pay"} 6`,
		`crossmq_dropped_messages_total{reason="expired",route="pay"} 2`,
		`crossmq_skipped_messages_total{reason="selector",route="pay"} 1`,
		`crossmq_exit_seconds_total{route="pay"} 1.5`,
		fmt.Sprintf(`crossmq_latency_seconds_bucket{route="pay",le="%v"} 3`, bridge.LatencyBounds[1].Seconds()),
		`crossmq_latency_seconds_bucket{route="pay",le="+Inf"} 6`,
		`crossmq_latency_seconds_sum{route="pay"} 60`,
		`crossmq_reloads_total{result="failed"} 1`,
		`crossmq_reload_failing 1`,
	)
	for _, unwanted := range []string{"secret", `crossmq_lag_messages{route="blind"}`, "crossmq_disk"} {
		if strings.Contains(got, unwanted) {
			t.Errorf("the page has %s", unwanted)
		}
	}
}

func TestOnlyConfiguredQueuesAreNamed(t *testing.T) {
	disk := diskWith(t, "route/a/k", "route/a/k", "audit", "bad", "card-secret1", "card-secret2", "card-${field:card}", "route/secret/k")
	got := page(t, Handler(Sources{Disk: disk, Status: routes(
		bridge.RouteStatus{Name: "a", Queues: []string{"route/a/k", "shared"}, DeadLetter: "local:bad"},
		bridge.RouteStatus{Name: "b", Queues: []string{"shared"}, To: []string{"local:audit", "local:card-${field:card}", "local:shared"}},
	)}))
	expectLines(t, got,
		`crossmq_queue_messages{queue="route/a/k",role="backlog",route="a"} 2`,
		`crossmq_queue_messages{queue="shared",role="backlog",route="b"} 0`,
		`crossmq_queue_messages{queue="audit",role="target",route=""} 1`,
		`crossmq_queue_messages{queue="bad",role="dead_letter",route=""} 1`,
		`crossmq_queue_messages{queue="dead-letters",role="dead_letter",route=""} 0`,
		`crossmq_queue_messages{queue="",role="other",route=""} 3`,
		`crossmq_queue_messages{queue="",role="orphaned",route=""} 1`,
		`crossmq_queue_age_seconds{queue="shared",role="backlog",route="b"} 0`,
		`crossmq_disk_healthy 1`,
	)
	if strings.Contains(got, "secret") {
		t.Error("a name from a message is on the page")
	}
	if strings.Contains(got, `crossmq_queue_age_seconds{queue="bad",role="dead_letter",route=""} 0`+"\n") {
		t.Error("a queue with a message has no age")
	}
}

func TestTheManualListsEveryMetricAndAlert(t *testing.T) {
	manual, err := os.ReadFile("../../docs/metrics.md")
	check(t, err)
	alerts, err := os.ReadFile("../../deploy/prometheus/alerts.yaml")
	check(t, err)
	all := page(t, Handler(Sources{Status: routes(bridge.RouteStatus{Name: "r"}), Disk: diskWith(t, "q"), Reloads: func() Reloads { return Reloads{} }})) + string(alerts)
	for _, name := range regexp.MustCompile(`# TYPE (crossmq_\w+)|alert: (\w+)`).FindAllStringSubmatch(all, -1) {
		if !strings.Contains(string(manual), "`"+name[1]+name[2]+"`") {
			t.Errorf("the manual lacks %s", name[1]+name[2])
		}
	}
	for _, name := range regexp.MustCompile(`crossmq_\w+|Crossmq\w+`).FindAllString(string(manual), -1) {
		if !strings.Contains(all, name) {
			t.Errorf("the manual names %s, which does not exist", name)
		}
	}
}

func BenchmarkScrape(b *testing.B) {
	h := Handler(Sources{Status: routes(bridge.RouteStatus{Name: "r", Queues: []string{"q"}}), Disk: diskWith(b, "q")})
	b.ReportAllocs()
	for b.Loop() {
		page(b, h)
	}
}
