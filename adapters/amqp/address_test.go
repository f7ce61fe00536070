package amqp

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/crossmq/crossmq/message"
)

// FuzzParseNode wants an error, or a node within the limits that survives being written as an address.
func FuzzParseNode(f *testing.F) {
	for _, seed := range []string{"ORDERS.IN", "queue://Q", "queue://QM/Q", "queue:///a://b", "topic://a.*.#", "temp-queue://q", "temp-topic://t", "topic://", "a\x00"} {
		f.Add(seed)
	}
	kinds := map[string]message.PlaceKind{
		"queue": message.Queue, "topic": message.Topic, "temporary-queue": message.TemporaryQueue, "temporary-topic": message.TemporaryTopic,
	}
	f.Fuzz(func(t *testing.T, address string) {
		n, err := parseNode(address)
		if err != nil {
			return
		}
		if n.name == "" || len(n.name) > maxNameSize || !utf8.ValidString(n.name) || !strings.HasSuffix(address, n.name) {
			t.Fatalf("%q gives the name %q", address, n.name)
		}
		written := addressOf(message.Place{Kind: kinds[n.capability()], Name: n.name})
		if back, err := parseNode(written); err != nil || back != n {
			t.Fatalf("%+v came back from %q as %+v, %v", n, written, back, err)
		}
		if n.hasWildcards() && !overlap(n.name, n.name) {
			t.Fatalf("%q does not overlap itself", n.name)
		}
	})
}
