package bridge

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/crossmq/crossmq/message"
)

// Ledger is a small table that survives restarts.
type Ledger interface {
	Each(visit func(key string, value []byte) error) error
	// Write stores the entries, or deletes those whose value is nil. It returns when they are safe.
	Write(entries map[string][]byte) error
}

// asker is what an answer needs to find its way.
type asker struct{ replyTo, id, correlation message.Value }

func (a *asker) values() [3]*message.Value {
	return [...]*message.Value{&a.replyTo, &a.id, &a.correlation}
}

// append adds each value's type and text. Packed so, a pending request is small and costs the collector little.
func (a *asker) append(dst []byte) []byte {
	for _, v := range a.values() {
		text := v.Str()
		if v.Type() == message.ULong {
			text = v.Text()
		}
		dst = appendCounted(append(dst, byte(v.Type())), text)
	}
	return dst
}

// cutAsker reverses append, and returns what follows.
func cutAsker(packed string) (a asker, rest string, ok bool) {
	for _, v := range a.values() {
		if packed == "" {
			return a, "", false
		}
		size, width := binary.Uvarint(message.StringValue(packed[1:]).Data())
		if width <= 0 || size > uint64(len(packed)-1-width) {
			return a, "", false
		}
		t, text := message.Type(packed[0]), message.StringValue(packed[1+width:][:size])
		switch packed = packed[1+width+int(size):]; t {
		case message.Absent:
		case message.ULong:
			*v, _ = message.ParseValue(t, text.Str())
		default:
			*v = message.FromData(t, text.Data())
		}
	}
	return a, packed, true
}

// request is one that has been sent on. Its token, asker and deadline never change.
type request struct {
	token        token
	answered     bool
	deadline     int64
	asker        string // packed
	older, newer *request
	page         *page // nil without a disk
}

// chain lists requests from the oldest to the newest.
type chain struct{ oldest, newest *request }

func (c *chain) push(r *request) {
	if r.older, r.newer = c.newest, nil; c.newest == nil {
		c.oldest = r
	} else {
		c.newest.newer = r
	}
	c.newest = r
}

func (c *chain) remove(r *request) {
	before, after := &c.oldest, &c.newest
	if r.older != nil {
		before = &r.older.newer
	}
	if r.newer != nil {
		after = &r.newer.older
	}
	*before, *after, r.older, r.newer = r.newer, r.older, nil, nil
}

// page is one entry of the ledger: requests that came together, and are mostly answered and forgotten together.
type page struct {
	number   uint64
	requests []*request
	unsaved  bool
}

const pageSize = 64

// encode returns nil for an empty page.
func (p *page) encode() (value []byte) {
	for _, r := range p.requests {
		state := uint64(r.deadline) << 1
		if r.answered {
			state |= 1
		}
		if value == nil {
			value = make([]byte, 0, len(p.requests)*(requestHead+len(r.asker)+8))
		}
		value = append(binary.BigEndian.AppendUint64(append(value, r.token[:]...), state), r.asker...)
	}
	return value
}

const requestHead = len(token{}) + 8

func decodePage(key string, value []byte) (*page, bool) {
	if len(key) != 8 {
		return nil, false
	}
	p := &page{number: binary.BigEndian.Uint64([]byte(key))}
	for len(value) >= requestHead {
		state, packed := binary.BigEndian.Uint64(value[len(token{}):]), value[requestHead:]
		_, rest, ok := cutAsker(message.View(packed))
		if !ok {
			return nil, false
		}
		size := len(packed) - len(rest)
		p.requests = append(p.requests, &request{token: token(value), answered: state&1 != 0, deadline: int64(state >> 1), asker: string(packed[:size]), page: p})
		value = packed[size:]
	}
	return p, len(value) == 0
}

// requests holds a route's pending requests. One that has been answered stays until it expires or its room is
// needed, since reports and repeats may follow.
type requests struct {
	route    *Route
	replyTo  message.Value          // the route's own reply address
	ledger   func() (Ledger, error) // nil without a disk
	roomMade chan struct{}
	saving   sync.Mutex

	mu                sync.Mutex
	loaded, wanted    bool // wanted says that a request waits for room
	byToken           map[token]*request
	waiting, answered chain
	filling           *page
	lastPage          uint64
	unsaved           []*page
}

func newRequests(r *Route) *requests {
	return &requests{
		route: r, replyTo: message.StringValue(r.replyPort.place()), ledger: r.Ledger,
		byToken: map[token]*request{}, roomMade: make(chan struct{}, 1),
	}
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
	var stored []*request
	err = ledger.Each(func(key string, value []byte) error {
		p, ok := decodePage(key, value)
		if !ok {
			return fmt.Errorf("the pending requests of route %s are damaged in entry %x", rs.route.Name, key)
		}
		stored, rs.lastPage = append(stored, p.requests...), max(rs.lastPage, p.number)
		return nil
	})
	if err != nil {
		return err
	}
	slices.SortFunc(stored, func(a, b *request) int { return cmp.Compare(a.deadline, b.deadline) })
	for _, r := range stored {
		rs.remove(rs.byToken[r.token])
		rs.insert(r)
	}
	rs.loaded = true
	return nil
}

func (rs *requests) chainOf(r *request) *chain {
	if r.answered {
		return &rs.answered
	}
	return &rs.waiting
}

func (rs *requests) insert(r *request) {
	rs.byToken[r.token] = r
	rs.chainOf(r).push(r)
}

// remove takes nil too.
func (rs *requests) remove(r *request) {
	if r == nil {
		return
	}
	delete(rs.byToken, r.token)
	rs.chainOf(r).remove(r)
	if p := r.page; p != nil {
		i := slices.Index(p.requests, r)
		p.requests = slices.Delete(p.requests, i, i+1)
		rs.touch(p)
	}
}

func (rs *requests) touch(p *page) {
	if p != nil && !p.unsaved {
		p.unsaved, rs.unsaved = true, append(rs.unsaved, p)
	}
}

// add forgets expired requests, and answered ones if need be. It reports false if there is still no room.
func (rs *requests) add(r *request, now int64) (bool, error) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if err := rs.load(); err != nil {
		return false, err
	}
	rs.remove(rs.byToken[r.token])
	full := func() bool { return len(rs.byToken) >= rs.route.MaxPending }
	for _, c := range [...]*chain{&rs.waiting, &rs.answered} {
		for c.oldest != nil && (c.oldest.deadline <= now || c.oldest.answered && full()) {
			rs.remove(c.oldest)
		}
	}
	if rs.wanted = full(); rs.wanted {
		return false, nil
	}
	if rs.insert(r); rs.ledger != nil {
		if rs.filling == nil || len(rs.filling.requests) == pageSize {
			rs.lastPage++
			rs.filling = &page{number: rs.lastPage}
		}
		r.page, rs.filling.requests = rs.filling, append(rs.filling.requests, r)
		rs.touch(r.page)
	}
	return true, nil
}

// find returns the token's request, or nil. answers says that it waits no longer.
func (rs *requests) find(t token, answers bool, now int64) (*request, error) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if err := rs.load(); err != nil {
		return nil, err
	}
	r := rs.byToken[t]
	if r == nil || r.deadline <= now {
		return nil, nil
	}
	if answers && !r.answered {
		rs.waiting.remove(r)
		r.answered = true
		rs.answered.push(r)
		if rs.touch(r.page); rs.wanted && len(rs.roomMade) == 0 {
			rs.roomMade <- struct{}{}
		}
	}
	return r, nil
}

// save makes every registered request safe.
func (rs *requests) save() error {
	if rs.ledger == nil {
		return nil
	}
	rs.saving.Lock()
	defer rs.saving.Unlock()
	rs.mu.Lock()
	pages, entries := rs.unsaved, map[string][]byte{}
	for _, p := range pages {
		entries[string(binary.BigEndian.AppendUint64(nil, p.number))], p.unsaved = p.encode(), false
	}
	rs.unsaved, rs.filling = nil, nil
	rs.mu.Unlock()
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
		for _, p := range pages {
			rs.touch(p)
		}
	}
	return err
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
