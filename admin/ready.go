package admin

import (
	"fmt"
	"net/http"

	"github.com/crossmq/crossmq/bridge"
)

// ready reports whether a route can take messages, or is idle on purpose. A standby that was not ready would stall
// a rolling update, and a sidecar that was not would take its application out of service, just when it should hide an outage.
func (r *routeReport) ready(canStore bool) bool {
	switch r.State {
	case bridge.Standby:
		return true
	case bridge.Running, bridge.Paused:
		return canStore || !r.Stores
	case bridge.TargetDown, bridge.Held:
		return canStore && r.Stores
	default:
		return false
	}
}

// Draining makes the bridge not ready, from the moment that it is told to stop. It is safe for concurrent use.
func (o *Operator) Draining() { o.draining.Store(true) }

// readiness answers for the bridge, which is ready if any route is, or for the route that the query names.
// Anyone may ask, so it gives states and leaves their causes, which name hosts and files, to status.
func (o *Operator) readiness(w http.ResponseWriter, request *http.Request) {
	r, err := o.report(request.URL.Query().Get("route"), false)
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	switch {
	case r.Ready:
		fmt.Fprintln(w, "ready")
	case r.Draining:
		w.WriteHeader(http.StatusServiceUnavailable)
		fmt.Fprintln(w, "not ready: the bridge is stopping")
	default:
		w.WriteHeader(http.StatusServiceUnavailable)
		fmt.Fprintln(w, "not ready: no route can take messages; crossmq status gives the causes")
	}
	if r.DiskError != "" {
		fmt.Fprintln(w, "the disk takes no messages")
	}
	for _, route := range r.Routes {
		if route.State != bridge.Running {
			fmt.Fprintf(w, "%s: %s for %s\n", route.Name, route.State, r.age(route.Since))
		}
	}
}
