package bridge

import (
	"container/list"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/crossmq/crossmq/message"
)

// A request's own ids travel in these properties while tokens stand in their place.
const (
	askedID          = "JMS_CMQ_MessageID"
	askedCorrelation = "JMS_CMQ_CorrelationID"
)

// Ledger keeps a route's pending requests across restarts.
type Ledger interface {
	Each(visit func(key string, value []byte) error) error
	// Write stores the entries, or deletes those whose value is nil. It returns when they are safe.
	Write(entries map[string][]byte) error
}

// token stands for one request. It fills an MQ id but for the last byte, which says which of the request's ids it
// replaces, so the answer shows which convention the responder follows. Askers' own ids need not be unique.
type token [23]byte

const (
	forMessageID   = 'M'
	forCorrelation = 'C'
)

func (t token) id(role byte) message.Value {
	return message.StringValue("ID:" + hex.EncodeToString(append(t[:], role)))
}

func parseToken(id message.Value) (t token, role byte, ok bool) {
	raw := id.Data()
	if text := id.Str(); len(raw) != len(t)+1 {
		raw, _ = hex.DecodeString(text[strings.LastIndexByte(text, ':')+1:])
	}
	if len(raw) != len(t)+1 {
		return t, 0, false
	}
	return token(raw[:len(t)]), raw[len(t)], true
}

// request is what an answer needs to find its asker.
type request struct {
	token                    token
	replyTo, id, correlation message.Value
	deadline                 int64
	element                  *list.Element
	answered                 bool
}

// requests holds a route's pending requests. One that has been answered stays until it expires or its room is
// needed, since reports and repeats may follow.
type requests struct {
	route  *Route
	ledger func() (Ledger, error) // nil without a disk

	mu                sync.Mutex
	loaded            bool
	byToken           map[token]*request
	waiting, answered list.List // oldest first
	unsaved           map[string][]byte
	saving            sync.Mutex
	roomMade          chan struct{}
}

func newRequests(r *Route) *requests {
	return &requests{route: r, ledger: r.Ledger, byToken: map[token]*request{}, unsaved: map[string][]byte{}, roomMade: make(chan struct{}, 1)}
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
		m, err := message.ParseBinary(slices.Clone(value), nil)
		if err != nil || len(key) != len(token{}) {
			return fmt.Errorf("a pending request of route %s is damaged: %w", rs.route.Name, err)
		}
		r := &request{token: token([]byte(key)), answered: m.Key != nil}
		r.replyTo, r.id, r.correlation = m.Headers.Get(message.ReplyTo), m.Headers.Get(message.MessageID), m.Headers.Get(message.CorrelationID)
		r.deadline, _ = m.Headers.Get(message.Expiration).Int()
		stored = append(stored, r)
		return nil
	})
	if err != nil {
		return err
	}
	slices.SortFunc(stored, func(a, b *request) int { return int(a.deadline - b.deadline) })
	for _, r := range stored {
		rs.insert(r)
	}
	rs.loaded = true
	return nil
}

func (rs *requests) listOf(r *request) *list.List {
	if r.answered {
		return &rs.answered
	}
	return &rs.waiting
}

func (rs *requests) insert(r *request) {
	rs.byToken[r.token], r.element = r, rs.listOf(r).PushBack(r)
}

func (rs *requests) remove(r *request) {
	delete(rs.byToken, r.token)
	rs.listOf(r).Remove(r.element)
}

// note queues a request for the ledger, as a message that holds its fields.
func (rs *requests) note(r *request) {
	if rs.ledger == nil {
		return
	}
	m := message.Message{Headers: slices.DeleteFunc(message.Fields{
		{Name: message.ReplyTo, Value: r.replyTo}, {Name: message.MessageID, Value: r.id},
		{Name: message.CorrelationID, Value: r.correlation}, {Name: message.Expiration, Value: message.LongValue(r.deadline)},
	}, func(f message.Field) bool { return !f.Value.Present() })}
	if r.answered {
		m.Key = []byte{}
	}
	rs.unsaved[string(r.token[:])], _ = m.AppendBinary(nil) // these few scalars always encode
}

// makeRoom forgets expired requests, and answered ones if need be. It reports whether there is room for one more.
func (rs *requests) makeRoom(now int64) bool {
	for _, l := range []*list.List{&rs.waiting, &rs.answered} {
		for l.Len() > 0 {
			oldest := l.Front().Value.(*request)
			if oldest.deadline > now && (!oldest.answered || len(rs.byToken) < rs.route.MaxPending) {
				break
			}
			rs.remove(oldest)
			if rs.ledger != nil {
				rs.unsaved[string(oldest.token[:])] = nil
			}
		}
	}
	return len(rs.byToken) < rs.route.MaxPending
}

// register makes the parcel's message a request that is answered at the route's own reply address.
// It reports false if too many are pending.
func (rs *requests) register(p *parcel, now time.Time) (bool, error) {
	m := p.message
	r := &request{
		replyTo: detached(m.Headers.Get(message.ReplyTo)), id: detached(m.Headers.Get(message.MessageID)),
		correlation: detached(m.Headers.Get(message.CorrelationID)), deadline: now.Add(rs.route.ReplyTimeout).UnixMilli(),
	}
	if p.token == nil {
		p.token = rs.newToken(r)
	}
	r.token = *p.token

	rs.mu.Lock()
	defer rs.mu.Unlock()
	if err := rs.load(); err != nil {
		return false, err
	}
	if earlier := rs.byToken[r.token]; earlier != nil {
		rs.remove(earlier)
	}
	if !rs.makeRoom(now.UnixMilli()) {
		return false, nil
	}
	rs.insert(r)
	rs.note(r)

	e := editor{Message: m}
	e.set(message.ReplyTo, message.StringValue(rs.route.replyPort.place()))
	e.set(message.MessageID, r.token.id(forMessageID))
	e.set(message.CorrelationID, r.token.id(forCorrelation))
	e.set(askedID, r.id)
	e.set(askedCorrelation, r.correlation)
	p.message = e.Message
	return true, nil
}

// newToken gives a request that comes again the same token, so that the responder can tell that it is a repeat.
func (rs *requests) newToken(r *request) *token {
	text := appendCounted(appendCounted(appendCounted(nil, rs.route.Name), r.replyTo.Str()), r.correlation.String())
	if r.id.Present() {
		text = appendCounted(text, r.id.String())
	} else {
		text = append(text, rand.Text()...)
	}
	sum := sha256.Sum256(text)
	return new(token(sum[:len(token{})]))
}

// detached returns v without its hold on the buffer that its message came in.
func detached(v message.Value) message.Value {
	if v.Str() == "" {
		return v
	}
	return message.FromData(v.Type(), []byte(v.Str()))
}

// save makes every registered request safe.
func (rs *requests) save() error {
	if rs.ledger == nil {
		return nil
	}
	rs.saving.Lock()
	defer rs.saving.Unlock()
	rs.mu.Lock()
	entries := rs.unsaved
	rs.unsaved = map[string][]byte{}
	rs.mu.Unlock()
	if len(entries) == 0 {
		return nil
	}
	ledger, err := rs.ledger()
	if err != nil {
		return err
	}
	return ledger.Write(entries)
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

// answer addresses the parcel's message to the asker, under the id that the asker waits for.
func (rs *requests) answer(p *parcel, asker *Port, now time.Time) *message.Fault {
	t, role, ok := parseToken(p.message.Headers.Get(message.CorrelationID))
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if err := rs.load(); err != nil {
		return message.AsFault(err, message.ReasonUnknownAddress)
	}
	r := rs.byToken[t]
	if !ok || r == nil || r.deadline <= now.UnixMilli() {
		return message.Faultf(message.ReasonUnknownAddress, "no pending request of route %s has the reply's JMSCorrelationID", rs.route.Name)
	}
	if !r.answered && !isReport(p.message) {
		rs.remove(r)
		r.answered = true
		rs.insert(r)
		rs.note(r)
		select {
		case rs.roomMade <- struct{}{}:
		default:
		}
	}
	awaited := r.correlation
	if role == forMessageID && r.id.Present() || !awaited.Present() {
		awaited = r.id
	}
	e := editor{Message: p.message}
	e.set(message.CorrelationID, awaited)
	if id, _, isToken := parseToken(e.Headers.Get(message.MessageID)); isToken && id == t {
		e.set(message.MessageID, r.id)
	}
	e.set(message.Destination, r.replyTo)
	e.set(askedID, message.Value{})
	e.set(askedCorrelation, message.Value{})
	if expiry, _ := e.Headers.Get(message.Expiration).Int(); asker.serves() && expiry == 0 {
		e.set(message.Expiration, message.LongValue(r.deadline)) // or it would wait for an asker who has left
	}
	p.message, p.address = e.Message, asker.addressOf(r.replyTo.Str())
	return nil
}
