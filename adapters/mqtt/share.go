package mqtt

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/bridge"
)

// lull is how long a broker that answers must send nothing, with nothing unacknowledged, to have no backlog for us.
const lull = time.Second

// filters is what a source does to its session.
type filters struct {
	// wanted is subscribed to, or unsubscribed from if the replica is retired.
	wanted  string
	retired bool
	// former may be in a resumed session, from when the replica had another role. It is "" if there is none.
	former string
}

// filtersFor has replicas share a subscription that is named after the source, unless the address names one.
// A replica keeps its client id whether it shares or not, so that what its session holds is never left behind.
func (e *endpoint) filtersFor(sub bridge.Subscription) filters {
	f := filters{wanted: sub.Address}
	if sub.Instance == "" || sub.Role == bridge.Elected {
		return f
	}
	if !shared(sub.Address) && !strings.HasPrefix(sub.Address, "$queue/") { // EMQX's older spelling
		if f.former = "$share/" + sub.ID + "/" + sub.Address; sub.Role == bridge.Sharing {
			f.wanted, f.former = f.former, f.wanted
		}
	}
	f.retired = sub.Role == bridge.Sharing && slices.Contains(e.options.Retired, sub.Instance)
	return f
}

// dropFormer ends the former subscription at the first lull. Artemis discards a subscription's backlog with it, as
// MQTT allows, and until then messages are repeated at worst.
func (s *source) dropFormer() {
	for {
		before, idleBefore := s.activity()
		awaited, err := s.conn.ping()
		if err != nil {
			return // the reader meets the same failure
		}
		select {
		case <-time.After(lull):
		case <-s.conn.ended:
			return
		}
		if after, idle := s.activity(); idleBefore && idle && after == before && s.conn.pongs.Load() >= awaited {
			break
		}
	}
	if request, err := s.endpoint.unsubscribePacket(dropFormerID, s.former); err == nil {
		_ = s.conn.write(request)
	}
}

// activity returns how many messages have arrived, and whether all are acknowledged.
func (s *source) activity() (arrivals uint64, idle bool) {
	s.mu.Lock()
	arrivals, idle = s.arrivals, len(s.queue) == 0
	s.mu.Unlock()
	s.settling.Lock()
	defer s.settling.Unlock()
	return arrivals, idle && len(s.owed) == 0
}

// unsubscribed takes in an UNSUBACK. On MQTT 5 its last byte is the answer.
func (s *source) unsubscribed(p packet) error {
	if len(p.body) < 2 {
		return p.unexpected()
	}
	answer := byte(packets.UnsubackNoSubscriptionFound)
	if s.endpoint.v5 {
		answer = p.body[len(p.body)-1]
	}
	switch retiring := binary.BigEndian.Uint16(p.body) == retireID; {
	case retiring && answer >= firstFailure:
		return fmt.Errorf("the broker refused to end the subscription to %q: %w", s.wanted, reason(answer))
	case retiring:
		s.ready.raise()
	case answer >= firstFailure:
		s.Log.Warn("the broker refused to end a subscription that the session may have from before", "filter", s.former, "error", reason(answer))
	case answer == packets.UnsubackSuccess:
		s.Log.Info("ended the subscription that the session had from before", "filter", s.former)
	}
	return nil
}
