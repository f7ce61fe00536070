package metrics

import (
	"strings"
	"time"

	"github.com/crossmq/crossmq/adapters/local"
	"github.com/crossmq/crossmq/bridge"
)

// queueLabels names one series: a queue that the configuration spells out, or the sum of those that it does not.
type queueLabels struct{ queue, role, route string }

// The roles of queues.
const (
	backlog    = "backlog"     // a route reads it
	deadLetter = "dead_letter" // none reads it, and it takes dead letters
	target     = "target"      // none reads it, and a route writes to it
	orphaned   = "orphaned"    // it was a route's own, and the route is gone
	other      = "other"       // its name may have come from a message
)

func configuredQueues(routes []bridge.RouteStatus) map[string]queueLabels {
	queues := map[string]queueLabels{}
	add := func(port, role string) {
		if name, isLocal := strings.CutPrefix(port, bridge.LocalName+":"); isLocal && !strings.Contains(name, "${") {
			queues[name] = queueLabels{queue: name, role: role}
		}
	}
	// A later role replaces an earlier one.
	for _, r := range routes {
		for _, to := range r.To {
			add(to, target)
		}
	}
	queues[bridge.DeadLetterQueue] = queueLabels{queue: bridge.DeadLetterQueue, role: deadLetter}
	for _, r := range routes {
		add(r.DeadLetter, deadLetter)
	}
	for _, r := range routes {
		for _, name := range r.Queues {
			queues[name] = queueLabels{name, backlog, r.Name}
		}
	}
	return queues
}

type queueSum struct {
	messages, bytes int64
	age             time.Duration
	damaged         bool
}

func sumQueues(queues []local.Status, routes []bridge.RouteStatus) map[queueLabels]queueSum {
	configured := configuredQueues(routes)
	sums := map[queueLabels]queueSum{{role: orphaned}: {}, {role: other}: {}}
	for _, labels := range configured {
		sums[labels] = queueSum{} // a queue has no files before its first message
	}
	for _, q := range queues {
		labels, named := configured[q.Name]
		if !named && bridge.Owned(q.Name) {
			labels.role = orphaned
		} else if !named {
			labels.role = other
		}
		sum := sums[labels]
		sum.messages, sum.bytes, sum.damaged = sum.messages+q.Messages, sum.bytes+q.Bytes, sum.damaged || q.Damage != ""
		if !q.Oldest.IsZero() {
			sum.age = max(sum.age, time.Since(q.Oldest))
		}
		sums[labels] = sum
	}
	return sums
}

func (s scrape) disk(disk *local.Endpoint, routes []bridge.RouteStatus) {
	directory := disk.Store()
	queues, err := disk.Depths()
	answers := directory != nil && err == nil
	s.flag("disk_healthy", "0 if the data directory refuses writes or does not answer.", answers && directory.Trouble() == nil)
	if !answers {
		return
	}
	used, quota := directory.Usage()
	s.gauge("disk_used_bytes", "The size of all disk queues' files.", float64(used))
	s.gauge("disk_quota_bytes", "The size at which disk queues take no more.", float64(quota))
	for labels, sum := range sumQueues(queues, routes) {
		s := s.with("queue", labels.queue).with("role", labels.role).with("route", labels.route)
		s.gauge("queue_messages", "Messages in the disk queue.", float64(sum.messages))
		s.gauge("queue_bytes", "The size of the messages in the disk queue.", float64(sum.bytes))
		s.gauge("queue_age_seconds", "How long the oldest message has been in the disk queue.", sum.age.Seconds())
		s.flag("queue_damaged", "1 if the disk queue needs to be salvaged.", sum.damaged)
	}
}
