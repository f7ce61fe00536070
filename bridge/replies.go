package bridge

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"
	"time"

	"github.com/crossmq/crossmq/message"
)

// A request's own ids travel in these properties while tokens stand in their place.
const (
	askedID          = "JMS_CMQ_MessageID"
	askedCorrelation = "JMS_CMQ_CorrelationID"
)

// token stands for one request. It fills an MQ id but for the last byte, which says which of the request's ids it
// replaces, so the answer shows which convention the responder follows. Askers' own ids need not be unique.
type token [23]byte

const (
	forMessageID   = 'M'
	forCorrelation = 'C'
)

// ids returns the token in both of its roles.
func (t *token) ids() (id, correlation message.Value) {
	const size = len("ID:") + 2*len(t) + 2
	text := hex.AppendEncode(append(make([]byte, 0, 2*size), "ID:"...), t[:])
	text = hex.AppendEncode(text, []byte{forMessageID})
	text = hex.AppendEncode(append(text, text[:size-2]...), []byte{forCorrelation})
	return message.FromData(message.String, text[:size]), message.FromData(message.String, text[size:])
}

func parseToken(id message.Value) (t token, role byte, ok bool) {
	var room [len(t) + 1]byte
	raw := id.Data()
	if len(raw) != len(room) {
		digits := raw[max(0, len(raw)-2*len(room)):]
		if before := id.Str()[:len(raw)-len(digits)]; before != "" && !strings.HasSuffix(before, ":") {
			return t, 0, false
		}
		if raw, _ = hex.AppendDecode(room[:0], digits); len(raw) != len(room) {
			return t, 0, false
		}
	}
	return token(raw[:len(t)]), raw[len(t)], true
}

// newToken gives a request that comes again the same token, so that the responder can tell that it is a repeat.
func (rs *requests) newToken(a *asker, packed []byte) (t token) {
	if !a.id.Present() {
		rand.Read(t[:])
		return t
	}
	sum := sha256.Sum256(append(appendCounted(make([]byte, 0, 256), rs.route.Name), packed...))
	return token(sum[:len(t)])
}

var errCrowded = errors.New("too many requests are pending")

// register makes the parcel's message a request that is answered at the route's own reply address.
// It fails with errCrowded, or if the ledger cannot be read.
func (rs *requests) register(p *parcel, d *drafts, now time.Time) error {
	m := p.message
	a := asker{m.Headers.Get(message.ReplyTo), m.Headers.Get(message.MessageID), m.Headers.Get(message.CorrelationID)}
	packed := a.append(make([]byte, 0, 256))
	if !p.asks {
		p.token, p.asks = rs.newToken(&a, packed), true
	}
	r := request{token: p.token, deadline: now.UnixMilli() + rs.route.ReplyTimeout.Milliseconds()}
	if added, err := rs.add(r, packed, now.UnixMilli()); !added {
		return cmp.Or(err, errCrowded)
	}

	id, correlation := r.token.ids()
	p.message = d.of(m,
		message.Fields{{Name: message.ReplyTo, Value: rs.replyTo}, {Name: message.MessageID, Value: id}, {Name: message.CorrelationID, Value: correlation}},
		message.Fields{{Name: askedID, Value: a.id}, {Name: askedCorrelation, Value: a.correlation},
			// The rivals of those header fields.
			{Name: mqmdPrefix + "MsgId"}, {Name: mqmdPrefix + "CorrelId"}, {Name: mqmdPrefix + "ReplyToQ"}, {Name: mqmdPrefix + "ReplyToQMgr"}})
	return nil
}

// answer addresses the parcel's message to the asker, under the id that the asker waits for.
// It fails if the ledger cannot be read.
func (rs *requests) answer(p *parcel, d *drafts, to *Port, now time.Time) (*message.Fault, error) {
	m := p.message
	t, role, ok := parseToken(m.Headers.Get(message.CorrelationID))
	packed, deadline, err := rs.find(t, ok && !isReport(m), now.UnixMilli())
	if err != nil {
		return nil, err
	}
	a, _, found := cutAsker(packed)
	if !ok || !found {
		return message.Faultf(message.ReasonUnknownAddress, "no pending request of route %s has the reply's JMSCorrelationID", rs.route.Name), nil
	}
	awaited := a.correlation
	if role == forMessageID && a.id.Present() || !awaited.Present() {
		awaited = a.id
	}
	changes := append(make(message.Fields, 0, 4),
		message.Field{Name: message.CorrelationID, Value: awaited}, message.Field{Name: message.Destination, Value: a.replyTo})
	removed := append(make(message.Fields, 0, 4), message.Field{Name: askedID}, message.Field{Name: askedCorrelation}, message.Field{Name: mqmdPrefix + "CorrelId"})
	if id, _, isToken := parseToken(m.Headers.Get(message.MessageID)); isToken && id == t {
		changes, removed = append(changes, message.Field{Name: message.MessageID, Value: a.id}), append(removed, message.Field{Name: mqmdPrefix + "MsgId"})
	}
	if expiry, _ := m.Headers.Get(message.Expiration).Int(); expiry == 0 && to.serves() { // or it would wait for an asker who has left
		changes = append(changes, message.Field{Name: message.Expiration, Value: message.LongValue(deadline)})
		p.deadline = deadline
	}
	p.message, p.address = d.of(m, changes, removed), to.addressOf(a.replyTo.Str())
	return nil, nil
}
