package mqtt

import (
	"slices"
	"strings"
	"time"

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
	// presumed says that former is ended without a sign that the session has it.
	presumed bool
	// identified says that wanted has a subscription identifier, which is that sign for a later role.
	identified bool
}

// filtersFor has replicas share a subscription that is named after the source, unless the address names one.
// A replica keeps its client id whether it shares or not, so that what its session holds is never left behind.
func (e *endpoint) filtersFor(sub bridge.Subscription) filters {
	f := filters{wanted: sub.Address}
	if sub.Instance == "" || sub.Role == bridge.Elected {
		return f
	}
	sharing, listed := sub.Role == bridge.Sharing, slices.Contains(e.options.Retired, sub.Instance)
	f.retired, f.presumed = sharing && listed, sharing || listed
	if !shared(sub.Address) && !strings.HasPrefix(sub.Address, "$queue/") { // EMQX's older spelling
		if f.former = "$share/" + sub.ID + "/" + sub.Address; sharing {
			f.wanted, f.former, f.identified = f.former, f.wanted, true
		}
	}
	return f
}

// notePath records which subscription a message came by.
func (s *source) notePath(identified bool) {
	path := &s.viaPlain
	if identified {
		path = &s.viaShare
	}
	if !path.Load() {
		path.Store(true)
	}
}

// dropFormer ends the former subscription at the first lull. Artemis discards a subscription's backlog with it, as
// MQTT allows, and until then messages are repeated at worst.
//
// EMQX before 5.4 takes a filter and its shared form for one subscription. So a replica that has never shared sends
// nothing here, and the others subscribe again.
func (s *source) dropFormer() {
	for !s.presumed && !s.viaShare.Load() {
		if !s.pause() {
			return
		}
	}
	for warned := false; ; {
		before, idleBefore := s.activity()
		awaited, err := s.conn.ping()
		if err != nil || !s.pause() {
			return // the reader meets the same failure
		}
		if after, idle := s.activity(); idleBefore && idle && after == before && s.conn.pongs.Load() >= awaited {
			break
		}
		if !warned && s.viaShare.Load() && s.viaPlain.Load() {
			warned = true
			s.Log.Warn("the session has a subscription from before, so messages repeat until the topic is quiet for a second", "filter", s.former)
		}
	}
	request := s.unsubscribePacket(dropFormerID, s.former)
	if !s.retired {
		request = append(request, s.subscribePacket(resubscribeID)...)
	}
	_ = s.conn.write(request) // the reader meets the same failure
}

// pause waits for as long as a lull, and reports whether the connection has lasted.
func (s *source) pause() bool {
	select {
	case <-time.After(lull):
		return true
	case <-s.conn.ended:
		return false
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
