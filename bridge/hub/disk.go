package hub

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/crossmq/crossmq/internal/selector"
	"github.com/crossmq/crossmq/message"
)

// The listener's table has these kinds of key.
const (
	subscriptionPrefix = "s/" // and the name: the subscription as JSON
	messagePrefix      = "m/" // and the subscription's ID and the seq: the topic after its length, then a record
	retainedPrefix     = "r/" // and the topic: a record
	publisherPrefix    = "p/" // and the topic: the client that published its retained message
	willPrefix         = "w/" // and the client id: its will as JSON
)

func messageKey(subscription, seq uint64) string {
	return fmt.Sprintf("%s%016x/%016x", messagePrefix, subscription, seq)
}

// A record is a message after its QoS and its time of expiry.
const (
	recordHead = 1 + 8
	replayBit  = 0x80 // beside the QoS
)

func (e *entry) appendRecord(dst []byte) ([]byte, error) {
	first := byte(e.qos)
	if e.replay {
		first |= replayBit
	}
	return e.message.AppendBinary(binary.BigEndian.AppendUint64(append(dst, first), uint64(e.expires)))
}

func parseRecord(record []byte) (*message.Message, handling, error) {
	if len(record) < recordHead {
		return nil, handling{}, errors.New("the record is cut short")
	}
	m, err := message.ParseBinary(record[recordHead:], nil)
	return &m, handling{qos: QoS(record[0] &^ replayBit), replay: record[0]&replayBit != 0, expires: int64(binary.BigEndian.Uint64(record[1:]))}, err
}

// save writes a durable subscription's settings and state.
func (q *queue) save() {
	if q.onDisk() {
		record, _ := json.Marshal(q.sub) // its types always can be
		q.hub.journal.write(subscriptionPrefix+q.name, record, nil)
	}
}

// unsave asks for a sync, since a subscription that came back would collect messages for nobody.
func (q *queue) unsave() { q.hub.journal.write(subscriptionPrefix+q.name, nil, func() {}) }

// store writes an item, and answers for it once that is synced. It reports false for one that has no binary form.
func (q *queue) store(it *item) bool {
	record := make([]byte, 0, len(it.name)+it.size+overhead)
	record, err := it.appendRecord(append(binary.AppendUvarint(record, uint64(len(it.name))), it.name...))
	if it.stored = err == nil; it.stored {
		q.hub.journal.write(messageKey(q.sub.ID, it.seq), record, func() { q.answer(it) })
	}
	return it.stored
}

// answerAfterDeletions answers for items once the earlier ones are off the disk. Any sooner, a crash could bring those
// back and not these. A full disk holds nothing up, since it may be the route's backlog that fills it.
func (q *queue) answerAfterDeletions(items []*item) {
	// A stored item would come back with the earlier ones, so the sync of its own write is enough.
	deleted, needsSync := q.deleted, slices.ContainsFunc(items, func(it *item) bool { return !it.stored })
	q.hub.journal.after(needsSync, func(err error) {
		if err == nil && needsSync {
			q.deletedForGood = max(q.deletedForGood, deleted)
		}
		for _, it := range items {
			q.answer(it)
		}
	})
}

// recover opens the listener's table, and brings back what it holds.
func (h *Hub) recover() error {
	if h.setup.Store == nil {
		return nil
	}
	disk, err := h.setup.Store()
	if disk == nil || err != nil {
		return err
	}
	table, err := disk.Table("listener." + h.setup.Name)
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	byID, bySeq := map[uint64]*queue{}, map[uint64]*entry{}
	each := func(prefix string, load func(rest string, value []byte) error) error {
		return table.Each(prefix, func(key string, value []byte) error {
			if err := load(strings.TrimPrefix(key, prefix), value); err != nil {
				return fmt.Errorf("the stored state of listener %s, at %.200q: %w", h.setup.Name, key, err)
			}
			return nil
		})
	}
	err = each(subscriptionPrefix, func(name string, record []byte) error {
		sub := new(subscription)
		if err := json.Unmarshal(record, sub); err != nil {
			return err
		}
		byID[sub.ID], h.seq = h.newSubscription(name, sub), max(h.seq, sub.ID)
		for filter, noLocal := range sub.Filters {
			h.filters.add(filter, byID[sub.ID], noLocal)
		}
		return nil
	})
	if err == nil {
		retain := func(topic string, record []byte) error {
			publisher, err := table.Get(publisherPrefix + topic)
			return errors.Join(err, h.setRetained(topic, string(publisher), record))
		}
		err = errors.Join(each(retainedPrefix, retain), each(messagePrefix, func(key string, record []byte) error {
			var id, seq uint64
			if _, err := fmt.Sscanf(key, "%x/%x", &id, &seq); err != nil {
				return err
			}
			if byID[id] == nil { // a crash came in the middle of ending its subscription
				return table.Delete(messagePrefix + key)
			}
			return byID[id].restore(seq, record, bySeq)
		}))
	}
	if err == nil {
		err = each(willPrefix, func(client string, record []byte) error {
			h.wills.byClient[client] = &testament{client: client}
			return json.Unmarshal(record, h.wills.byClient[client])
		})
	}
	if err != nil {
		return err
	}
	h.journal = &journal{table: table, log: h.log, hub: &h.mu}
	for _, q := range byID {
		q.recallSelector()
		q.recallSent()
		q.goOffline()
	}
	return nil
}

// recallSelector keeps a subscription from filling with what it declines before its consumer has returned.
func (q *queue) recallSelector() {
	if q.sub.Selector == "" {
		return
	}
	if compiled, err := selector.Compile(q.sub.Selector); err == nil {
		q.applySelector(compiled.Match)
	}
}

// restore brings back an item. Subscriptions share each message through bySeq.
func (q *queue) restore(seq uint64, record []byte, bySeq map[uint64]*entry) error {
	length, n := binary.Uvarint(record)
	if n <= 0 || length > uint64(len(record)-n) {
		return errors.New("the topic's length is wrong")
	}
	topic, data := record[n:][:length], record[n:][length:]
	e := &entry{name: string(topic), seq: seq}
	if first := bySeq[seq]; first != nil {
		e.message, e.handling = first.message, first.handling
	} else {
		var err error
		if e.message, e.handling, err = parseRecord(data); err != nil {
			return err
		}
		bySeq[seq] = e
	}
	e.size = e.message.Size()
	q.adopt(e).stored = true
	q.hub.seq = max(q.hub.seq, seq)
	return nil
}
