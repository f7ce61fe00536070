package bridge

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/crossmq/crossmq/message"
)

// requests holds a route's pending requests. One that has been answered stays until it expires or its room is
// needed, since reports and repeats may follow.
type requests struct {
	route    *Route
	replyTo  message.Value          // the route's own reply address
	ledger   func() (Ledger, error) // nil without a disk
	roomMade chan struct{}
	saving   sync.Mutex

	mu sync.Mutex
	pending
	loaded, wanted bool               // wanted says that a request waits for room
	pages          map[uint64][]int32 // the slots of each
	filling        uint64             // the page that takes new requests
	unsaved        map[uint64]bool
}

func newRequests(r *Route) *requests {
	return &requests{
		route: r, replyTo: message.StringValue(r.replyPort.place()), ledger: r.Ledger, roomMade: make(chan struct{}, 1),
		pending: newPending(), pages: map[uint64][]int32{}, filling: 1, unsaved: map[uint64]bool{},
	}
}

// inherit takes over the requests of the route that this one replaces, which has stopped.
func (rs *requests) inherit(old *requests) {
	rs.pending, rs.loaded, rs.pages, rs.filling, rs.unsaved = old.pending, old.loaded, old.pages, old.filling, old.unsaved
}

// load reads the ledger, once.
func (rs *requests) load() error {
	if rs.loaded || rs.ledger == nil {
		return nil
	}
	ledger, err := rs.ledger()
	if err != nil {
		return err
	}
	var stored []record
	err = ledger.Each(func(key string, value []byte) error {
		records, ok := decodePage(key, slices.Clone(value))
		if stored = append(stored, records...); !ok {
			return fmt.Errorf("the pending requests of route %s are damaged in entry %x", rs.route.Name, key)
		}
		return nil
	})
	if err != nil {
		return err
	}
	slices.SortFunc(stored, func(a, b record) int { return cmp.Compare(a.deadline, b.deadline) })
	for _, r := range stored {
		rs.forgetToken(r.token)
		rs.pages[r.page], rs.filling = append(rs.pages[r.page], rs.insert(r.request, r.asker)), max(rs.filling, r.page+1)
	}
	rs.loaded = true
	return nil
}

func (rs *requests) forgetToken(t token) {
	if n, known := rs.byHead[t.head()]; known {
		rs.forget(n)
	}
}

func (rs *requests) forget(n int32) {
	if page := rs.at(n).page; page != 0 {
		i := slices.Index(rs.pages[page], n)
		rs.pages[page], rs.unsaved[page] = slices.Delete(rs.pages[page], i, i+1), true
	}
	rs.remove(n)
}

// add forgets expired requests, and answered ones if need be. It reports false if there is still no room.
func (rs *requests) add(r request, asker []byte, now int64) (bool, error) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if err := rs.load(); err != nil {
		return false, err
	}
	rs.forgetToken(r.token)
	full := func() bool { return len(rs.byHead) >= rs.route.MaxPending }
	for _, list := range [...]int32{waitingList, answeredList} {
		for n := rs.oldest(list); n != list && (rs.at(n).deadline <= now || list == answeredList && full()); n = rs.oldest(list) {
			rs.forget(n)
		}
	}
	if rs.wanted = full(); rs.wanted {
		return false, nil
	}
	if rs.ledger == nil {
		rs.insert(r, asker)
		return true, nil
	}
	if len(rs.pages[rs.filling]) == pageSize {
		rs.filling++
	}
	r.page = rs.filling
	rs.pages[r.page], rs.unsaved[r.page] = append(rs.pages[r.page], rs.insert(r, asker)), true
	return true, nil
}

// crowded reports whether another request might have to wait for room. rs may be nil.
func (rs *requests) crowded() bool {
	if rs == nil {
		return false
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return len(rs.byHead) >= rs.route.MaxPending && rs.oldest(answeredList) == answeredList
}

// find returns the token's packed asker, or "", and its deadline. answers says that the request waits no longer.
func (rs *requests) find(t token, answers bool, now int64) (asker string, deadline int64, err error) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if err := rs.load(); err != nil {
		return "", 0, err
	}
	n, known := rs.slotOf(t)
	r := rs.at(n)
	if !known || r.deadline <= now {
		return "", 0, nil
	}
	if answers && !r.answered {
		if rs.markAnswered(n); r.page != 0 {
			rs.unsaved[r.page] = true
		}
		if rs.wanted && len(rs.roomMade) == 0 {
			rs.roomMade <- struct{}{}
		}
	}
	return string(rs.askerAt(n)), r.deadline, nil
}

// save makes every registered request safe.
func (rs *requests) save() error {
	if rs.ledger == nil {
		return nil
	}
	rs.saving.Lock()
	defer rs.saving.Unlock()
	pages, entries := rs.takeUnsaved()
	if len(pages) == 0 {
		return nil
	}
	ledger, err := rs.ledger()
	if err == nil {
		err = ledger.Write(entries)
	}
	if err != nil {
		rs.mu.Lock()
		defer rs.mu.Unlock()
		maps.Copy(rs.unsaved, pages)
	}
	return err
}

func (rs *requests) takeUnsaved() (pages map[uint64]bool, entries map[string][]byte) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	pages, entries = rs.unsaved, map[string][]byte{}
	rs.unsaved, rs.filling = map[uint64]bool{}, rs.filling+1
	for page := range pages {
		var value []byte
		if slots := rs.pages[page]; len(slots) == 0 {
			delete(rs.pages, page)
		} else {
			value = make([]byte, 0, len(slots)*(recordHead+len(rs.askerAt(slots[len(slots)-1]))))
		}
		for _, n := range rs.pages[page] {
			value = record{rs.at(n).request, rs.askerAt(n)}.append(value)
		}
		entries[string(binary.BigEndian.AppendUint64(nil, page))] = value
	}
	return pages, entries
}

func (rs *requests) waitForRoom(ctx context.Context) bool {
	const untilExpiry = time.Second
	select {
	case <-rs.roomMade:
	case <-time.After(untilExpiry):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
