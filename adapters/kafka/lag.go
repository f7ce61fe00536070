package kafka

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go/protocol/listoffsets"

	"github.com/crossmq/crossmq/internal/clock"
)

// watchInterval is how often the ends of partitions that are not being fetched are asked for.
const watchInterval = time.Second

// extent is the offsets of a partition that can be read: from its start up to its last stable offset.
type extent struct{ start, end int64 }

// extents holds the last known extent of each partition. It is safe for concurrent use.
type extents struct {
	mu    sync.Mutex
	known map[int32]extent
}

func (e *extents) set(partition int32, to extent) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.known == nil {
		e.known = map[int32]extent{}
	}
	e.known[partition] = to
}

// behind counts the offsets from each mark to the end of its partition.
func (e *extents) behind(marks []mark) (n int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, m := range marks {
		log := e.known[m.partition]
		n += max(0, log.end-max(m.next, log.start, 0))
	}
	return n
}

// watcher keeps the extents of one broker's partitions up to date while their fetcher waits for a stuck route.
// As long as fetches are answered, it does not even connect.
type watcher struct {
	feed       *feed
	link       *link
	partitions []int32
	fresh      atomic.Bool // a fetch has brought the extents since the last look
}

func newWatcher(f *feed, address string, positions []*position) *watcher {
	w := &watcher{feed: f, link: &link{endpoint: f.cluster.endpoint, address: address, clientID: f.cluster.clientID}}
	for _, p := range positions {
		w.partitions = append(w.partitions, p.partition)
	}
	return w
}

// run ends only with ctx. A look that fails leaves the old figures, and the fetcher reports what is wrong.
func (w *watcher) run(ctx context.Context) error {
	defer w.link.close()
	for clock.Sleep(ctx, watchInterval) {
		if w.fresh.Swap(false) {
			continue
		}
		starts := w.list(ctx, earliest)
		for partition, end := range w.list(ctx, latest) {
			if start, found := starts[partition]; found {
				w.feed.extents.set(partition, extent{start, end})
			}
		}
	}
	return nil
}

// list returns the earliest or last stable offset of each partition for which the broker gives one.
func (w *watcher) list(ctx context.Context, which int64) map[int32]int64 {
	topic := listoffsets.RequestTopic{Topic: w.feed.topic}
	for _, partition := range w.partitions {
		topic.Partitions = append(topic.Partitions, listoffsets.RequestPartition{Partition: partition, CurrentLeaderEpoch: -1, Timestamp: which})
	}
	response, err := call[listoffsets.Response](ctx, w.link, &listoffsets.Request{
		ReplicaID: -1, IsolationLevel: readCommitted, Topics: []listoffsets.RequestTopic{topic},
	}, 0)
	if err != nil {
		return nil
	}
	offsets := map[int32]int64{}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode == 0 {
				offsets[p.Partition] = p.Offset
			}
		}
	}
	return offsets
}
