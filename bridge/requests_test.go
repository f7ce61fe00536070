package bridge

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/crossmq/crossmq/message"
)

type memoryLedger map[string][]byte

func (l memoryLedger) Each(visit func(string, []byte) error) error {
	for key, value := range l {
		if err := visit(key, value); err != nil {
			return err
		}
	}
	return nil
}

func (l memoryLedger) Write(entries map[string][]byte) error {
	maps.Copy(l, entries)
	maps.DeleteFunc(l, func(_ string, value []byte) bool { return value == nil })
	return nil
}

func TestTheLedgerHoldsJustWhatIsPending(t *testing.T) {
	random, disk := rand.New(rand.NewPCG(1, 1)), memoryLedger{}
	route := &Route{Ledger: func() (Ledger, error) { return disk, nil }, RouteOptions: RouteOptions{MaxPending: 150}}
	ids := []message.Value{{}, message.StringValue(""), message.BytesValue([]byte{0, 255}), message.FromBits(message.ULong, 7), message.FromData(message.UUID, make([]byte, 16))}
	rs := newRequests(route)
	for now := range int64(20_000) {
		var err error
		switch name := (token{byte(random.IntN(256)), byte(random.IntN(2))}); {
		case now%500 == 499:
			before := rs
			rs = newRequests(route)
			if before.save() != nil || rs.load() != nil || !maps.EqualFunc(before.byToken, rs.byToken, func(a, b *request) bool {
				return a.asker == b.asker && a.answered == b.answered && a.deadline == b.deadline
			}) {
				t.Fatalf("at %d, %d requests came back as %d, or changed", now, len(before.byToken), len(rs.byToken))
			}
		case random.IntN(2) == 0:
			_, err = rs.find(name, true, now)
		default:
			a := asker{message.StringValue("q"), ids[random.IntN(len(ids))], ids[random.IntN(len(ids))]}
			r := &request{token: name, deadline: now + 400, asker: string(a.append(nil))}
			if back, _, _ := cutAsker(r.asker); !back.id.Equal(a.id) || !back.correlation.Equal(a.correlation) {
				t.Fatalf("%v came back as %v", a, back)
			}
			_, err = rs.add(r, now)
		}
		if err != nil || len(rs.byToken) > route.MaxPending {
			t.Fatalf("at %d: %v, with %d pending", now, err, len(rs.byToken))
		}
	}
}

func FuzzPage(f *testing.F) {
	a := asker{message.StringValue("q"), message.FromBits(message.ULong, 7), message.Value{}}
	f.Add((&page{requests: []*request{{deadline: 5, asker: string(a.append(nil))}}}).encode())
	f.Fuzz(func(t *testing.T, value []byte) {
		parseToken(message.BytesValue(value))
		if p, ok := decodePage("12345678", value); ok && !bytes.Equal(p.encode(), value) {
			t.Errorf("%x came back as %x", value, p.encode())
		}
	})
}
