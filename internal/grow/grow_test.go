package grow

import (
	"bytes"
	"testing"
)

func TestRoomFollowsWhatHasArrivedAndEndsAtTheClaim(t *testing.T) {
	const trusted = 100
	for _, claimed := range []int{1, trusted, 2 * trusted, 2*trusted + 1, 12345, 1 << 20} {
		sent := bytes.Repeat([]byte("abc"), claimed)[:claimed]
		var b []byte
		allocated := 0
		for len(b) < claimed {
			arrived := len(b)
			if b = Towards(b, claimed, trusted); cap(b) <= arrived || cap(b) > min(claimed, max(2*trusted, 8*arrived)) {
				t.Fatalf("room for %d, with %d of %d bytes there", cap(b), arrived, claimed)
			}
			b, allocated = append(b, sent[arrived:cap(b)]...), allocated+cap(b)
		}
		if !bytes.Equal(b, sent) || allocated > 2*claimed {
			t.Errorf("%d bytes took %d, and came as %.20q", claimed, allocated, b)
		}
	}
}
