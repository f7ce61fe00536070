package kafka

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	mapping "github.com/crossmq/crossmq/mapping/kafka"
	"github.com/crossmq/crossmq/message"
)

// settingsInterval is how often a topic's timekeeping is asked for. A broker logs each request that it denies.
const settingsInterval = 5 * time.Minute

// timekeeping is what a topic does with the time of a record, and how long it keeps one, as far as we may know.
type timekeeping struct {
	topicID       [16]byte // outlasts a failed look-up, as the layout's does not
	asked, warned time.Time
	overwrites    bool // LogAppendTime
	compacts      bool
	retention     int64 // in milliseconds, if it is above 0
}

// learnTimekeeping makes one request for all the topics that are due. Without an answer, what was known stands.
func (s *sink) learnTimekeeping(ctx context.Context, topics map[string]*topic) {
	var request kmsg.DescribeConfigsRequest
	for name, t := range topics {
		if t.err == nil && name != s.cluster.MarksTopic && time.Since(t.times.asked) > settingsInterval {
			request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{
				ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name,
				ConfigNames: []string{"message.timestamp.type", "cleanup.policy", "retention.ms"},
			})
		}
	}
	if len(request.Resources) == 0 || time.Since(s.unanswered) < settingsInterval {
		return
	}
	l := s.cluster.link(s.cluster.known[0])
	response, err := query[*kmsg.DescribeConfigsResponse](ctx, l, &request, maxAnswer, 0)
	if err != nil { // a new connection may do, and gives a slow broker longer
		response, err = query[*kmsg.DescribeConfigsResponse](ctx, l, &request, maxAnswer, 0)
	}
	if errors.Is(err, errSilent) {
		s.unanswered = time.Now()
		s.log.Warn("DescribeConfigs gets no answer, so records are written without regard to their topics' settings", "error", err, "next_try_in", settingsInterval)
	}
	if err != nil {
		return
	}
	for _, r := range response.Resources {
		t := topics[r.ResourceName]
		if refused := refusal(r.ErrorCode, ""); t == nil || refused != nil && passing(refused) {
			continue
		}
		if t.times.asked = time.Now(); r.ErrorCode == 0 {
			t.times.read(r.Configs)
		}
	}
}

func (k *timekeeping) read(entries []kmsg.DescribeConfigsResponseResourceConfig) {
	settings := map[string]string{}
	for _, entry := range entries {
		settings[entry.Name] = text(entry.Value)
	}
	k.overwrites, k.retention = settings["message.timestamp.type"] == "LogAppendTime", 0
	k.compacts = strings.Contains(settings["cleanup.policy"], "compact")
	if strings.Contains(settings["cleanup.policy"], "delete") {
		k.retention, _ = strconv.ParseInt(settings["retention.ms"], 10, 64)
	}
}

// encode moves a message's time to a header if the topic would overwrite it, or delete the record early for it.
// An unchanged record stays as it is.
func (s *sink) encode(t *topic, m *message.Message) (mapping.Record, error) {
	if t.times.overwrites {
		if mapping.Unchanged(m) {
			s.warn(t, "the topic has LogAppendTime, so records that come unchanged from Kafka lose their timestamps")
		}
		return s.encoder.Restamp(m, s.now)
	}
	r, err := s.encoder.Encode(m, s.now)
	switch age, retention := s.now-r.Timestamp, t.times.retention; {
	case err != nil || retention <= 0 || age <= retention/2 || r.Timestamp == mapping.NoTimestamp:
	case !mapping.Unchanged(m):
		return s.encoder.Restamp(m, s.now)
	case age > retention:
		s.warn(t, "records that come unchanged from Kafka are older than the topic's retention.ms, so the broker may delete them unread")
	}
	return r, err
}

func (s *sink) warn(t *topic, text string) {
	if time.Since(t.times.warned) > settingsInterval {
		t.times.warned = time.Now()
		s.log.Warn(text, "topic", t.name)
	}
}
