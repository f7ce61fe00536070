package bridge

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"strings"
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
	for key, value := range entries {
		l[key] = bytes.Clone(value)
	}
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
			if before.save() != nil || rs.load() != nil || !maps.EqualFunc(before.byHead, rs.byHead, func(a, b int32) bool {
				return before.at(a).request == rs.at(b).request && bytes.Equal(before.askerAt(a), rs.askerAt(b))
			}) {
				t.Fatalf("at %d, %d requests came back as %d, or changed", now, len(before.byHead), len(rs.byHead))
			}
		case random.IntN(2) == 0:
			_, _, err = rs.find(name, true, now)
		default:
			a := asker{message.StringValue(strings.Repeat("q", random.IntN(200))), ids[random.IntN(len(ids))], ids[random.IntN(len(ids))]}
			var added bool
			added, err = rs.add(request{token: name, deadline: now + 400}, a.append(nil), now)
			packed, _, _ := rs.find(name, false, now)
			if back, _, _ := cutAsker(packed); added && (!back.replyTo.Equal(a.replyTo) || !back.id.Equal(a.id) || !back.correlation.Equal(a.correlation)) {
				t.Fatalf("%v came back as %v", a, back)
			}
		}
		if err != nil || len(rs.byHead) > route.MaxPending {
			t.Fatalf("at %d: %v, with %d pending", now, err, len(rs.byHead))
		}
	}
}

func FuzzPage(f *testing.F) {
	a := asker{message.StringValue("q"), message.FromBits(message.ULong, 7), message.Value{}}
	f.Add(record{request{deadline: 5}, a.append(nil)}.append(nil))
	f.Fuzz(func(t *testing.T, value []byte) {
		parseToken(message.BytesValue(value))
		records, ok := decodePage("12345678", value)
		var again []byte
		for _, r := range records {
			again = r.append(again)
		}
		if ok && !bytes.Equal(again, value) {
			t.Errorf("%x came back as %x", value, again)
		}
	})
}
