package hub

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/crossmq/crossmq/internal/store"
)

// retryWritesAfter is the wait between attempts on a disk that takes no writes.
const retryWritesAfter = 250 * time.Millisecond

// journal writes changes to the table in order, with one sync for all that gathered during the last.
// What the disk refuses is tried again until the journal closes. A nil journal writes nothing.
type journal struct {
	table   *store.Table
	log     *slog.Logger
	working sync.WaitGroup

	hub     *sync.Mutex // guards the rest
	changes []change
	running bool
	failure error // of the last attempt
	closing bool
}

// change puts a value, or deletes the key if that is nil. With no key it only waits.
type change struct {
	key       string
	value     []byte
	synced    func()      // called with the hub locked, as is the next
	attempted func(error) // for one who waits for a single attempt
	hasty     bool        // and who needs no sync
}

// resync causes a sync that nobody waits for.
func resync() change { return change{attempted: func(error) {}} }

// write is called with the hub locked.
func (j *journal) write(key string, value []byte, synced func()) {
	if j != nil {
		j.add(change{key: key, value: value, synced: synced})
	}
}

// after calls then once all changes so far are written, and synced if asked, or have found the disk full. Both run with
// the hub locked.
func (j *journal) after(synced bool, then func(error)) {
	if store.NoRoom(j.failure) {
		j.add(resync()) // the attempt that succeeds may be under way
		then(j.failure)
		return
	}
	j.add(change{hasty: !synced, attempted: func(err error) {
		if err == nil {
			then(nil)
		} else if !j.closing {
			j.after(synced, then)
		}
	}})
}

func (j *journal) add(c change) {
	j.changes = append(j.changes, c)
	if !j.running {
		j.running = true
		j.working.Go(j.run)
	}
}

func (j *journal) run() {
	j.hub.Lock()
	defer j.hub.Unlock()
	for len(j.changes) > 0 {
		changes, last := j.changes, j.closing
		j.changes = nil
		j.hub.Unlock()
		err := j.apply(changes)
		j.hub.Lock()
		if err != nil && j.failure == nil {
			j.log.Error("the listener cannot write to disk, and what needs that waits", "error", err)
		}
		j.failure = err
		for _, c := range changes {
			if c.attempted != nil {
				c.attempted(err)
			} else if c.synced != nil && err == nil {
				c.synced()
			}
		}
		if err != nil && !last {
			// A failed sync takes even earlier changes out of the file.
			j.changes = append(append(outstanding(changes, store.NoRoom(err)), resync()), j.changes...)
			j.hub.Unlock()
			time.Sleep(retryWritesAfter)
			j.hub.Lock()
		}
	}
	j.running = false
}

// apply takes the key and value out of each change that it has written.
func (j *journal) apply(changes []change) (err error) {
	awaited := false
	for i, c := range changes {
		switch {
		case c.value != nil:
			err = j.table.Put(c.key, c.value)
		case c.key != "":
			err = j.table.Delete(c.key)
		}
		if err != nil {
			return err
		}
		changes[i].key, changes[i].value = "", nil
		awaited = awaited || c.synced != nil || c.attempted != nil && !c.hasty
	}
	if !awaited {
		return nil
	}
	return j.table.Sync()
}

// outstanding returns what is left to do after a failed attempt. It leaves out what later changes undo, since
// subscribers go on taking messages while the disk is full.
func outstanding(changes []change, full bool) []change {
	latest := map[string]int{}
	for i, c := range changes {
		before, undoes := latest[c.key]
		if latest[c.key] = i; !undoes || c.key == "" {
			continue
		}
		if older := changes[before]; full && strings.HasPrefix(c.key, messagePrefix) && older.value != nil && c.value == nil {
			older.synced() // the message has come and gone
			changes[before], changes[i] = change{}, change{}
		} else if older.synced == nil {
			changes[before] = change{}
		}
	}
	return slices.DeleteFunc(changes, func(c change) bool { return c.key == "" && c.synced == nil })
}

func (j *journal) sync(ctx context.Context) error { return j.await(ctx, change{}) }

func (j *journal) await(ctx context.Context, c change) error {
	if j == nil {
		return nil
	}
	j.hub.Lock()
	wait := j.attempt(c)
	j.hub.Unlock()
	return wait(ctx)
}

// attempt is called with the hub locked, and wait without. That returns the outcome of the first try.
func (j *journal) attempt(c change) (wait func(context.Context) error) {
	if j == nil {
		return func(context.Context) error { return nil }
	}
	result := make(chan error, 1)
	c.attempted = func(err error) { result <- err }
	j.add(c)
	return func(ctx context.Context) error {
		select {
		case err := <-result:
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// close is called once nothing can write any more.
func (j *journal) close() error {
	if j == nil {
		return nil
	}
	result := make(chan error, 1)
	j.hub.Lock()
	j.closing = true
	j.add(change{attempted: func(err error) { result <- err }})
	j.hub.Unlock()
	j.working.Wait()
	return <-result
}
