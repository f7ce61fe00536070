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
	text     []byte // the pages that are being saved

	mu sync.Mutex
	pending
	loaded, wanted bool               // wanted says that a request waits for room
	pages          map[uint64][]int32 // the slots of each
	page           uint64             // the one that takes new requests
	filling        []int32            // its slots, until it joins pages
	unsaved        map[uint64]bool
}

func newRequests(r *Route) *requests {
	return &requests{
		route: r, replyTo: message.StringValue(r.replyPort.place()), ledger: r.Ledger, roomMade: make(chan struct{}, 1),
		pending: newPending(), pages: map[uint64][]int32{}, page: 1, unsaved: map[uint64]bool{},
	}
}

// inherit takes over the requests of the route that this one replaces, which has stopped.
func (rs *requests) inherit(old *requests) {
	old.turnPage()
	rs.pending, rs.loaded, rs.pages, rs.page, rs.unsaved = old.pending, old.loaded, old.pages, old.page, old.unsaved
}

// read is load with the lock taken.
func (rs *requests) read() error {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return rs.load()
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
		rs.pages[r.page], rs.page = append(rs.pages[r.page], rs.insert(r.request, r.asker)), max(rs.page, r.page+1)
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
		if page == rs.page {
			rs.turnPage()
		}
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
	r.page = rs.page
	if rs.filling = append(rs.filling, rs.insert(r, asker)); len(rs.filling) == pageSize {
		rs.turnPage()
	}
	return true, nil
}

func (rs *requests) turnPage() {
	if len(rs.filling) > 0 {
		rs.pages[rs.page], rs.unsaved[rs.page] = slices.Clone(rs.filling), true
		rs.page, rs.filling = rs.page+1, rs.filling[:0]
	}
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
	rs.turnPage()
	pages, entries = rs.unsaved, make(map[string][]byte, len(rs.unsaved))
	rs.unsaved, rs.text = map[uint64]bool{}, rs.text[:0]
	for page := range pages {
		start := len(rs.text)
		for _, n := range rs.pages[page] {
			rs.text = record{rs.at(n).request, rs.askerAt(n)}.append(rs.text)
		}
		value := rs.text[start:]
		if len(value) == 0 {
			delete(rs.pages, page)
			value = nil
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
