package message_test

import (
	"math"
	"testing"

	"github.com/crossmq/crossmq/message"
)

func TestRemainingRoundsUpAndNeverWraps(t *testing.T) {
	const now = 1_000_000
	for _, c := range []struct{ at, unit, want int64 }{
		{now + 1250, 100, 13}, {now + 30, 100, 1}, {now + 1250, 1000, 2}, {now + 1000, 1000, 1},
		{now - 5, 1, 1}, {math.MaxInt64, 1, math.MaxUint32}, {math.MinInt64, 1, 1}, {0, 1, 0},
	} {
		m := message.Message{Headers: message.Fields{{Name: message.Expiration, Value: message.LongValue(c.at)}}}
		if got, expires := m.Remaining(now, c.unit, math.MaxUint32); got != c.want || expires != (c.at != 0) {
			t.Errorf("%+v: got %d, %v", c, got, expires)
		}
	}
}

func TestPlaces(t *testing.T) {
	for uri, want := range map[string]message.Place{
		"queue://QM2/A/B": {Kind: message.Queue, Manager: "QM2", Name: "A/B"},
		"queue:///Q":      {Kind: message.Queue, Name: "Q"},
		"topic://a/b":     {Kind: message.Topic, Name: "a/b"},
		"queue://Q":       {Name: "queue://Q"},
		"topic":           {Name: "topic"},
	} {
		if got := message.ParsePlace(uri); got != want || got.String() != uri {
			t.Errorf("%s: got %#v", uri, got)
		}
	}
}

func TestAnAddressNamesItsQueueInAnySpelling(t *testing.T) {
	for _, address := range []string{"Q", "queue://Q", "queue:///Q", "queue://QM2/Q"} {
		if got := message.ParseAddress(address); got.Name != "Q" || got.IsTopic() {
			t.Errorf("%s: got %#v", address, got)
		}
	}
}

func TestEditsLeaveSharedFieldsAlone(t *testing.T) {
	shared := append(make(message.Fields, 0, 4), message.Field{Name: "a", Value: message.LongValue(1)})
	first, second := shared.With("b", message.LongValue(2)), shared.With("b", message.LongValue(3))
	shared.With("a", message.NullValue())
	shared.Without("a")
	if !shared.Get("a").Equal(message.LongValue(1)) || first.Get("b").Equal(second.Get("b")) {
		t.Errorf("got %v, %v, %v", shared, first, second)
	}
}
