package hub

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/crossmq/crossmq/internal/store/storetest"
)

// recovered brings a hub back from its store, with no socket, stops it, and sums up what it held.
func recovered(t *testing.T, setup Setup) (summary string, err error) {
	h := newRig(t, setup).Hub
	h.log = slog.New(slog.DiscardHandler)
	err = h.recover()
	h.mu.Lock()
	h.stopped = true
	h.sweeper.stop()
	summary = fmt.Sprintf("%d retained", len(h.retained))
	for q := range h.subscriptions {
		q.stopExpiry()
		summary += fmt.Sprintf(", %d for %s", q.kept, q.name)
	}
	h.mu.Unlock()
	ok(t, h.journal.close())
	return summary, err
}

// FuzzRecover stores one value of each kind. Recovery must name the key that it refuses, or find the same twice.
func FuzzRecover(f *testing.F) {
	const durable = `{"ID":1,"Durable":true,"Expiry":60000000000,"Filters":{"t/#":false},"State":"AA=="}`
	record := string(must((&entry{message: &texts("t/a", "body")[0]}).appendRecord(nil)))
	key, queued := strings.TrimPrefix(messageKey(1, 2), messagePrefix), "\x03t/a"+record
	f.Add(durable, key, queued, record)
	f.Add(durable, "9/2", queued, record)
	f.Add(`{"ID":1}`, key, queued, record)
	f.Add(durable, key, "\x7ft", record[:recordHead-1])
	f.Fuzz(func(t *testing.T, sub, messageID, waiting, kept string) {
		synctest.Test(t, func(t *testing.T) { // the clock stands still, so nothing expires in between
			setup := Local("app")
			setup.Store = storeOn(storetest.NewDisk())
			disk := must(setup.Store())
			defer disk.Close()
			table := must(disk.Table("listener.app"))
			ok(t, table.Put(subscriptionPrefix+"n", []byte(sub)))
			ok(t, table.Put(messagePrefix+messageID, []byte(waiting)))
			ok(t, table.Put(retainedPrefix+"t/a", []byte(kept)))

			first, err := recovered(t, setup)
			if sub == durable && messageID == key && waiting == queued && kept == record {
				ok(t, err)
				equal(t, first, "1 retained, 1 for n")
			}
			if err == nil {
				equal(t, must(recovered(t, setup)), first)
			} else if !strings.HasPrefix(err.Error(), `the stored state of listener app, at "`) {
				t.Fatalf("the error names no key: %v", err)
			}
		})
	})
}
