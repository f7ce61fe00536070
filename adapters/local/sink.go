package local

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/spare"
	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/message"
)

// appendSize is about the most that goes to a log in one write, which bounds a sink's buffer.
const appendSize = 512 << 10

var (
	errFenced = errors.New("a newer connection has taken over this stream")
	batches   spare.Pool[store.Batch]
)

// publication is what the sinks of one Publication.ID share.
type publication struct {
	sinks int // guarded by Endpoint.mu

	mu      sync.Mutex
	writers map[string]*sink // by stream
	windows map[*queue]*keyWindow
}

type sink struct {
	bridge.Publication
	endpoint *Endpoint
	shared   *publication
	fenced   bool // guarded by shared.mu
	closed   bool
	unsynced map[*queue]struct{}
}

// OpenSink returns a sink that is also a bridge.Committer. If the publication is Reflected, the quota does not hold
// it back: its messages are leaving another disk queue, which could otherwise never drain.
func (e *Endpoint) OpenSink(_ context.Context, p bridge.Publication) (bridge.Sink, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.store == nil {
		return nil, store.ErrClosed
	}
	shared := e.publications[p.ID]
	if shared == nil {
		shared = &publication{writers: map[string]*sink{}, windows: map[*queue]*keyWindow{}}
		e.publications[p.ID] = shared
	}
	shared.sinks++
	return &sink{Publication: p, endpoint: e, shared: shared, unsynced: map[*queue]struct{}{}}, nil
}

func (s *sink) Close(context.Context) error {
	e := s.endpoint
	e.mu.Lock()
	defer e.mu.Unlock()
	if !s.closed {
		s.closed = true
		if s.shared.sinks--; s.shared.sinks == 0 {
			delete(e.publications, s.ID)
		}
	}
	return nil
}

// Send accepts nothing after a message that it does not accept. It does not watch its context, since a write to a
// disk cannot be called off.
func (s *sink) Send(_ context.Context, batch []bridge.Outbound) error {
	stored, refusal := s.write(batch)
	if errors.Is(refusal, errFenced) {
		return refusal
	}
	for i := stored; i < len(batch); i++ {
		batch[i].Outcome = bridge.Outcome{Status: bridge.Retry, Cause: refusal}
	}
	if fault, ok := errors.AsType[*message.Fault](refusal); ok {
		batch[stored].Outcome = bridge.Outcome{Status: bridge.Rejected, Cause: fault}
	}
	if err := s.sync(); err != nil {
		return err
	}
	for i := range stored {
		batch[i].Outcome = bridge.Outcome{Status: bridge.Accepted}
	}
	return nil
}

func (s *sink) sync() error {
	for q := range s.unsynced {
		if err := q.Sync(); err != nil {
			return err
		}
		delete(s.unsynced, q)
	}
	return nil
}

// write appends as many messages as it can, and says why it stopped. A *message.Fault concerns the next message alone.
func (s *sink) write(batch []bridge.Outbound) (stored int, refusal error) {
	if s.ExactlyOnce || anyOnce(batch) {
		s.shared.mu.Lock()
		defer s.shared.mu.Unlock()
		if s.fenced {
			return 0, errFenced
		}
	}
	if used, quota := s.endpoint.Store().Usage(); used >= quota && !s.Reflected {
		return 0, store.ErrFull
	}
	b := batches.Get()
	defer func() { batches.Put(b, b.Room()) }()
	marked := false
	for now := time.Now(); stored < len(batch) && refusal == nil; {
		r := run{sink: s, batch: b}
		if err := store.CheckName(batch[stored].Address); err != nil {
			return stored, message.Faultf(message.ReasonUnknownAddress, "disk queue: %v", err)
		}
		if r.queue, refusal = s.endpoint.queue(batch[stored].Address); refusal != nil {
			break
		}
		// Resume answers the highest mark in any queue, so no mark may outlast an earlier message in another.
		if marked && batch[stored].Address != batch[stored-1].Address {
			if refusal = s.sync(); refusal != nil {
				break
			}
		}
		var n int
		n, refusal = r.store(batch[stored:], now)
		stored += n
		marked = marked || r.mark.Seq != 0
	}
	return stored, refusal
}

func anyOnce(batch []bridge.Outbound) bool {
	for i := range batch {
		if batch[i].Mark.Seq != 0 || batch[i].Key != (key{}) {
			return true
		}
	}
	return false
}

// run is messages in a row that go to one queue in one atomic append, with their marks and keys.
type run struct {
	*sink
	queue  *queue
	batch  *store.Batch
	mark   message.Position
	window *keyWindow
}

func (r *run) store(messages []bridge.Outbound, now time.Time) (n int, refusal error) {
	r.batch.Reset()
	r.batch.Draining = true // the quota was checked for the whole batch: taking half of one slows a route down
	fleeting := true
	for ; n < len(messages) && messages[n].Address == messages[0].Address && r.batch.Size() < appendSize; n++ {
		if refusal = r.add(&messages[n], now); refusal != nil {
			break
		}
		fleeting = fleeting && messages[n].Fleeting
	}
	if n == 0 {
		return 0, refusal
	}
	r.noteMark()
	if r.window != nil {
		r.window.note(r.batch)
	}
	if err := r.queue.Append(r.batch); err != nil {
		if r.window != nil {
			delete(r.shared.windows, r.queue) // it holds keys that the queue does not
		}
		return 0, err
	}
	// Even a run of repeats needs the sync: their first copies may still be waiting for theirs.
	if !fleeting {
		r.unsynced[r.queue] = struct{}{}
	}
	return n, refusal
}

func (r *run) add(o *bridge.Outbound, now time.Time) (err error) {
	keyed := o.Mark.Seq == 0 && o.Key != key{}
	if keyed && r.window == nil {
		if r.window = r.shared.windows[r.queue]; r.window == nil {
			if r.window, err = loadKeyWindow(r.queue.Log, r.ID, r.endpoint.options.KeyWindow); err != nil {
				return err
			}
			r.shared.windows[r.queue] = r.window
		}
	}
	if keyed && r.window.knows(o) {
		return nil
	}
	if err := r.batch.Encode(func(dst []byte) ([]byte, error) { return appendRecord(dst, o.Message, o.Terms, now) }); err != nil {
		return message.AsFault(fmt.Errorf("disk queue: %w", err), message.ReasonFormat)
	}
	if keyed {
		r.window.add(o.Key)
	} else if o.Mark.Seq != 0 {
		if o.Mark.Stream != r.mark.Stream {
			r.noteMark()
		}
		r.mark = o.Mark
	}
	return nil
}

func (r *run) noteMark() {
	if r.mark.Seq != 0 {
		r.batch.Note(r.markKey(r.mark.Stream), binary.LittleEndian.AppendUint64(nil, r.mark.Seq))
	}
}

func (s *sink) markKey(stream string) string { return "mark\x00" + s.ID + "\x00" + stream }

// Resume implements bridge.Committer.
func (s *sink) Resume(_ context.Context, stream string) (committed uint64, err error) {
	s.shared.mu.Lock()
	defer s.shared.mu.Unlock()
	if s.fenced {
		return 0, errFenced
	}
	if older := s.shared.writers[stream]; older != nil && older != s {
		older.fenced = true
	}
	s.shared.writers[stream] = s

	var logs []*store.Log
	if s.Address == "" {
		logs = s.endpoint.Store().Logs()
	} else {
		q, err := s.endpoint.queue(s.Address)
		if err != nil {
			return 0, err
		}
		logs = append(logs, q.Log)
	}
	for _, log := range logs {
		mark, err := log.Note(s.markKey(stream))
		if err == nil && len(mark) == 8 {
			committed = max(committed, binary.LittleEndian.Uint64(mark))
			err = log.Sync()
		}
		if err != nil {
			return 0, err
		}
	}
	return committed, nil
}
