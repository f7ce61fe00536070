package native

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/crossmq/crossmq/cmq/wire"
	"github.com/crossmq/crossmq/internal/store"
)

const (
	channelTable = "channels"
	// maxChannels bounds the channels of one user on one listener.
	maxChannels    = 10_000
	maxChannelName = 256
)

// Channel is the state of a named channel.
type Channel struct {
	Listener string `json:"listener"`
	// User is empty for anonymous clients.
	User string `json:"user"`
	Name string `json:"name"`
	// Incarnation changes with each reset.
	Incarnation uint64 `json:"incarnation"`
	// Answered is the number of the last message known to be answered. Sequence is the same after sequence_wrap.
	Answered     uint64    `json:"answered"`
	SequenceWrap int       `json:"sequence_wrap"`
	Updated      time.Time `json:"updated"`
	// Client is the address of the sender that has the channel open, or "".
	Client string `json:"client,omitempty"`
}

// Sequence returns Answered as it wraps.
func (c Channel) Sequence() int { return wire.Sequence(c.Answered, c.SequenceWrap) }

func (c Channel) owner() string { return strconv.Quote(c.Listener) + strconv.Quote(c.User) }
func (c Channel) key() string   { return c.owner() + c.Name }

// Channels is the named channels of one store, for all its listeners and for operators. It is safe for concurrent use.
type Channels struct {
	store func() (*store.Store, error)

	mu       sync.Mutex
	holders  map[string]*claim
	counts   map[string]int // of channels, by owner, once asked
	unsynced bool           // the sync of a new incarnation has failed
}

// NewChannels returns the channels of the store that open returns, which is nil without a data directory.
// A running bridge has one Channels, for its listeners and its operators alike.
func NewChannels(open func() (*store.Store, error)) *Channels {
	return &Channels{store: open, holders: map[string]*claim{}, counts: map[string]int{}}
}

var errNoStore = errors.New("a named channel needs a data_dir on the listener's bridge")

func (cs *Channels) table() (*store.Table, error) {
	if cs == nil || cs.store == nil {
		return nil, errNoStore
	}
	s, err := cs.store()
	if s == nil && err == nil {
		err = errNoStore
	}
	if err != nil {
		return nil, err
	}
	return s.Table(channelTable)
}

// onDisk reports whether the bridge has a data directory.
func (cs *Channels) onDisk() bool {
	_, err := cs.table()
	return err == nil
}

// Status lists the channels, by listener, user and name.
func (cs *Channels) Status() (all []Channel, err error) {
	table, err := cs.table()
	if err != nil {
		return nil, err
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	err = table.Each("", func(key string, value []byte) error {
		var c Channel
		err := json.Unmarshal(value, &c)
		if holder := cs.holders[key]; holder != nil {
			c.Client = holder.client
		}
		all = append(all, c)
		return err
	})
	return all, err
}

// Reset starts a new incarnation of a channel that Status has listed, whose next message has that number.
// A sender that has it open is ended. Nothing that was sent before counts as a repeat from then on.
func (cs *Channels) Reset(c Channel, next uint64) error {
	if next < 1 || next > wire.MaxNumber {
		return fmt.Errorf("the next number must be from 1 to %d", uint64(wire.MaxNumber))
	}
	table, err := cs.table()
	if err != nil {
		return err
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if found, err := load(table, &c); err != nil {
		return err
	} else if !found {
		return fmt.Errorf("there is no channel %q of user %q on listener %q", c.Name, c.User, c.Listener)
	}
	if holder := cs.holders[c.key()]; holder != nil {
		holder.evict(wire.Errorf(wire.ChannelReset, "an operator has reset the channel"))
		delete(cs.holders, c.key())
	}
	return cs.renew(table, &c, next-1)
}

func load(table *store.Table, c *Channel) (found bool, err error) {
	value, err := table.Get(c.key())
	if err != nil || value == nil {
		return false, err
	}
	return true, json.Unmarshal(value, c)
}

func save(table *store.Table, c Channel) error {
	c.Client, c.Updated = "", time.Now().UTC()
	value, err := json.Marshal(c)
	if err != nil {
		return err
	}
	return table.Put(c.key(), value)
}

// renew gives a channel a new incarnation, which is durable before any message can bear it. The caller holds the lock.
func (cs *Channels) renew(table *store.Table, c *Channel, answered uint64) error {
	c.Incarnation, c.Answered = rand.Uint64N(1<<53-1)+1, answered // JSON readers keep 53 bits
	if err := save(table, *c); err != nil {
		return err
	}
	return cs.sync(table)
}

func (cs *Channels) sync(table *store.Table) error {
	err := table.Sync()
	cs.unsynced = err != nil
	return err
}

// claim is one conversation's hold on a channel.
type claim struct {
	Channel
	channels *Channels
	table    *store.Table
	client   string
	// evict tells the holder to end. It must not block.
	evict    func(error)
	released chan struct{}
}

// claim takes a channel, making it if need be. It evicts an older holder, and waits until that has let go.
func (cs *Channels) claim(ctx context.Context, c Channel, evict func(error)) (*claim, error) {
	table, err := cs.table()
	if err != nil {
		return nil, wire.Errorf(wire.Unavailable, "%v", err)
	}
	mine := &claim{Channel: c, channels: cs, table: table, client: c.Client, evict: evict, released: make(chan struct{})}
	for {
		older, err := mine.take()
		if older == nil {
			return mine, err
		}
		older.evict(wire.Errorf(wire.TakenOver, "another sender has taken the channel over"))
		select {
		case <-older.released:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// take makes c the holder, or returns the one that is. A sender that knows an incarnation must find that one.
func (c *claim) take() (older *claim, err error) {
	c.channels.mu.Lock()
	defer c.channels.mu.Unlock()
	stored := c.Channel
	found, err := load(c.table, &stored)
	switch older = c.channels.holders[c.key()]; {
	case err != nil:
	case c.Incarnation != 0 && (!found || c.Incarnation != stored.Incarnation):
		return nil, wire.Errorf(wire.ChannelReset, "the channel was reset while the sender was away")
	case older != nil:
		return older, nil
	case len(c.Name) > maxChannelName || !found && c.siblings() >= maxChannels:
		return nil, wire.Errorf(wire.Unavailable, "a user has at most %d channels, whose names take at most %d bytes", maxChannels, maxChannelName)
	case !utf8.ValidString(c.Name): // it would not survive in JSON, so no operator could reset it
		return nil, wire.Errorf(wire.BadAddress, "a channel's name must be UTF-8")
	case !found:
		if err = c.channels.renew(c.table, &stored, 0); err == nil {
			c.channels.counts[c.owner()]++
		} else {
			delete(c.channels.counts, c.owner()) // the table may have it or not
		}
	case c.channels.unsynced:
		err = c.channels.sync(c.table)
	}
	if err == nil {
		c.Incarnation, c.Answered, c.channels.holders[c.key()] = stored.Incarnation, stored.Answered, c
	}
	return nil, err
}

// siblings returns how many channels the owner has. The caller holds the lock.
func (c *claim) siblings() int {
	n, counted := c.channels.counts[c.owner()]
	if !counted {
		n = len(c.table.Keys(c.owner()))
		c.channels.counts[c.owner()] = n
	}
	return n
}

// stream names the channel's messages for good.
func (c *claim) stream() string {
	return fmt.Sprintf("channel/%q/%q/%x", c.User, c.Name, c.Incarnation)
}

// record notes how far the channel is answered. There is no sync: a lower number only means that more is sent again.
func (c *claim) record(answered uint64) error {
	c.channels.mu.Lock()
	defer c.channels.mu.Unlock()
	if answered <= c.Answered || c.channels.holders[c.key()] != c {
		return nil
	}
	c.Answered = answered
	return save(c.table, c.Channel)
}

func (c *claim) release() {
	c.channels.mu.Lock()
	defer c.channels.mu.Unlock()
	if c.channels.holders[c.key()] == c {
		delete(c.channels.holders, c.key())
	}
	close(c.released)
}
