// Package metrics shows a bridge to Prometheus. Every figure is read when it is scraped, so routes pay nothing for it.
// Labels come from the configuration alone, never from a message. docs/metrics.md lists the series.
package metrics

import (
	"net/http"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/crossmq/crossmq/adapters/local"
	"github.com/crossmq/crossmq/bridge"
)

// maxScrapes is how many scrapes may run at once. One more is answered with status 503.
const maxScrapes = 8

// Sources is what a scrape reads. The functions must be safe for concurrent use, and must not wait for a route.
type Sources struct {
	Status func() []bridge.RouteStatus
	// Disk is nil without a data directory. It need not be open yet.
	Disk *local.Endpoint
	// Reloads may be nil.
	Reloads func() Reloads
}

// Reloads counts the attempts to take a changed configuration.
type Reloads struct {
	Succeeded, Failed int64
	LastFailed        bool
}

// Handler serves the bridge's metrics, and those of the Go runtime and the process.
func Handler(s Sources) http.Handler {
	handler := sync.OnceValue(func() http.Handler { // not on the way to the first message
		registry := prometheus.NewRegistry()
		registry.MustRegister(newCollector(s), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		// A compressor's megabyte of state would cost more than it saves on a few kilobytes.
		return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes, DisableCompression: true})
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handler().ServeHTTP(w, r) })
}

type collector struct {
	Sources
	version      string
	descriptions sync.Map // of a family's name to its *prometheus.Desc
}

func newCollector(s Sources) *collector {
	c := &collector{Sources: s, version: "(devel)"}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		c.version = info.Main.Version
	}
	return c
}

// Describe sends nothing, since what there is to collect changes with each reload.
func (*collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	s := scrape{out: out, descriptions: &c.descriptions}
	s.with("version", c.version).with("goversion", runtime.Version()).gauge("build_info", "Always 1; the labels name the release.", 1)
	if c.Reloads != nil {
		const help = "Attempts to take a changed configuration."
		reloads := c.Reloads()
		s.with("result", "succeeded").counter("reloads_total", help, float64(reloads.Succeeded))
		s.with("result", "failed").counter("reloads_total", help, float64(reloads.Failed))
		s.flag("reload_failing", "1 if the last reload failed, so that an older configuration runs.", reloads.LastFailed)
	}
	routes := c.Status()
	for i := range routes {
		s.route(&routes[i])
	}
	if c.Disk != nil {
		s.disk(c.Disk, routes)
	}
}

// scrape writes samples under a set of labels.
type scrape struct {
	out            chan<- prometheus.Metric
	descriptions   *sync.Map
	labels, values []string
}

func (s scrape) with(label, value string) scrape {
	n := len(s.labels)
	s.labels, s.values = append(s.labels[:n:n], label), append(s.values[:n:n], strings.ToValidUTF8(value, "\ufffd"))
	return s
}

func (s scrape) describe(name, help string) *prometheus.Desc {
	known, ok := s.descriptions.Load(name)
	if !ok {
		known, _ = s.descriptions.LoadOrStore(name, prometheus.NewDesc("crossmq_"+name, help, s.labels, nil))
	}
	return known.(*prometheus.Desc)
}

func (s scrape) counter(name, help string, value float64) {
	s.out <- prometheus.MustNewConstMetric(s.describe(name, help), prometheus.CounterValue, value, s.values...)
}

func (s scrape) gauge(name, help string, value float64) {
	s.out <- prometheus.MustNewConstMetric(s.describe(name, help), prometheus.GaugeValue, value, s.values...)
}

func (s scrape) flag(name, help string, set bool) {
	value := 0.0
	if set {
		value = 1
	}
	s.gauge(name, help, value)
}
