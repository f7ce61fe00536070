package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/crossmq/crossmq/bridge"
)

func (s scrape) route(r *bridge.RouteStatus) {
	s = s.with("route", r.Name)
	s.with("from", r.From).with("to", strings.Join(r.To, ", ")).gauge("route_info", "Always 1; the labels name the source and the targets.", 1)
	for _, state := range bridge.States {
		s.with("state", string(state)).flag("route_state", "1 for the state that the route is in, and 0 for the others.", state == r.State)
	}
	s.gauge("in_flight_messages", "Messages taken from the source and not yet settled there.", float64(r.InFlight))
	s.gauge("in_flight_age_seconds", "How long the oldest message in flight has waited.", r.Waiting.Seconds())
	if r.Lag >= 0 {
		s.gauge("lag_messages", "Messages that wait at the source, if it can tell.", float64(r.Lag))
	}

	s.counter("received_messages_total", "Messages taken from the source.", float64(r.Received))
	s.counter("received_bytes_total", "The size of the messages taken from the source.", float64(r.ReceivedBytes))
	s.counter("stored_messages_total", "Messages written to the route's own disk queues.", float64(r.Stored))
	s.counter("delivered_messages_total", "Messages that a target accepted, once for each target.", float64(r.Delivered))
	s.counter("delivered_bytes_total", "The size of the messages that a target accepted.", float64(r.DeliveredBytes))
	s.counter("retries_total", "Times that a message had to be sent again.", float64(r.Retries))
	s.counter("dead_letters_total", "Messages that became dead letters.", float64(r.DeadLetters))
	s.counter("refused_messages_total", "Messages whose publisher was told that they cannot be delivered.", float64(r.Refused))
	s.counter("accepted_losses_total", "Messages that lost fields on the way to a target, as accept_loss allows.", float64(r.AcceptedLosses))
	s.counter("substituted_characters_total", "Characters that a conversion replaced.", float64(r.Substituted))
	s.counter("overtaking_messages_total", "Messages that a target took ahead of one that it refused.", float64(r.Overtaking))
	s.counter("reports_total", "MQ reports that were returned.", float64(r.Reports))
	s.counter("exit_seconds_total", "Time spent waiting for exits.", r.ExitTime.Seconds())

	for reason, n := range map[string]int64{"expired": r.Expired, "discarded": r.Discarded, "at_most_once": r.Dropped} {
		s.with("reason", reason).counter("dropped_messages_total", "Messages given up, as the route's settings allow.", float64(n))
	}
	for reason, n := range map[string]int64{"selector": r.Unselected, "exit": r.Filtered, "echo": r.Echoes, "repeat": r.Repeats} {
		s.with("reason", reason).counter("skipped_messages_total", "Messages that were not meant for a target.", float64(n))
	}
	s.histogram("latency_seconds", "The time from reading a message until a target accepted it.", &r.Latency)
}

func (s scrape) histogram(name, help string, h *bridge.Histogram) {
	buckets := make(map[float64]uint64, len(bridge.LatencyBounds))
	var count uint64
	for i, n := range h.Counts {
		if count += n; i < len(bridge.LatencyBounds) {
			buckets[bridge.LatencyBounds[i].Seconds()] = count
		}
	}
	s.out <- prometheus.MustNewConstHistogram(s.describe(name, help), count, h.Seconds, buckets, s.values...)
}
