package mqtt

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/crossmq/crossmq/bridge/hub"
)

// savedSession is the state that the hub keeps with a lasting session.
type savedSession struct {
	Filters  map[string]filterOptions `json:",omitempty"`
	Received []uint16                 `json:",omitempty"` // identifiers that await PUBREL
	Sent     []savedFlight            `json:",omitempty"`
}

func sentMessages(state []byte) (ids []uint64) {
	var saved savedSession
	_ = json.Unmarshal(state, &saved) // attach reports a failure
	for _, f := range saved.Sent {
		ids = append(ids, f[2])
	}
	return ids
}

func sessionName(clientID string) string { return "session/" + clientID }

// lifetime is a session's expiry as the hub takes it.
func lifetime(seconds uint32) time.Duration {
	if seconds == neverExpires {
		return 0
	}
	return time.Duration(seconds) * time.Second
}

// openSession resumes or starts the client's session.
func (c *client) openSession() error {
	name := sessionName(c.id)
	had := c.conn.HasSubscription(name)
	if c.opened = had || c.expiry > 0; had && c.clean {
		if err := c.discardSession(); err != nil {
			return err
		}
	}
	saved, err := c.attach(hub.Subscription{Name: name, Durable: c.expiry > 0, Expiry: lifetime(c.expiry), Window: c.window()})
	if err != nil {
		return err
	}
	own := c.consumers[0]
	for address, options := range saved.Filters {
		if err = c.checkLoss(address); err == nil && shared(address) {
			err = c.join(address)
		}
		if err != nil {
			return err
		}
		c.setFilter(address, options)
	}
	c.restoreFlights(saved.Sent)
	if own.Resumed() {
		c.strayQoS = 1
		if err := own.SetDurable(c.expiry > 0, lifetime(c.expiry)); err != nil {
			return err
		}
	}
	if c.inbox = c.listener.unpark(c.id, own.Resumed()); c.inbox != nil {
		c.inbox.carryOver(c.conn, c.writer.Wake)
		return nil
	}
	c.inbox = &inbox{publisher: c.conn.NewPublisher(c.writer.Wake)}
	for _, id := range saved.Received {
		c.inbox.hold(id, hub.Result{Status: hub.Accepted})
	}
	return nil
}

// attach makes the session's own consumer, and returns the state that it has.
func (c *client) attach(s hub.Subscription) (saved savedSession, err error) {
	s.Wake = c.writer.Wake
	s.Finishes = true // MQTT-4.3.3-7, MQTT-4.4.0-1
	own, err := c.conn.Subscribe(s)
	if err != nil {
		return saved, err
	}
	c.consumers = []*consumer{{Consumer: own}}
	if state := own.State(); state != nil {
		if err := json.Unmarshal(state, &saved); err != nil {
			return saved, fmt.Errorf("the session's stored state: %w", err)
		}
	}
	return saved, nil
}

// discardSession ends the session that the client id has, and its part in shared subscriptions.
func (c *client) discardSession() error {
	saved, _ := c.attach(hub.Subscription{Name: sessionName(c.id), MustExist: true, Leaving: true}) // Unsubscribe refuses another user
	for address := range saved.Filters {
		if !shared(address) {
			continue
		}
		if group, err := c.conn.Subscribe(hub.Subscription{Name: address, MustExist: true, Leaving: true, Wake: c.writer.Wake}); err == nil {
			c.consumers = append(c.consumers, &consumer{Consumer: group, group: address})
			c.leave(address)
		}
	}
	if len(c.consumers) > 0 {
		_ = c.consumers[0].SetDurable(false, 0) // which no limit refuses
		c.consumers[0].Close()
	}
	c.unsaved = true
	if err := c.conn.Unsubscribe(sessionName(c.id)); !errors.Is(err, hub.ErrNotFound) {
		return err
	}
	return nil
}

func (c *client) saveSession() error {
	saved := savedSession{Filters: c.filters, Sent: c.saveFlights()}
	for id, outcome := range c.inbox.held {
		if outcome.Status == hub.Accepted {
			saved.Received = append(saved.Received, id)
		}
	}
	state, _ := json.Marshal(saved) // its types always can be
	return c.consumers[0].SetState(state)
}

// closeSession leaves the session to expire, which DISCONNECT may have asked for sooner or later than CONNECT did.
func (c *client) closeSession() {
	err := c.consumers[0].SetDurable(c.expiry > 0, lifetime(c.expiry))
	for _, member := range c.consumers[1:] {
		err = errors.Join(err, c.enrol(member, c.expiry))
	}
	if c.expiry > 0 {
		err = errors.Join(err, c.saveSession())
	}
	if err != nil {
		c.conn.Log().Error("the session's state is not saved", "client_id", c.id, "error", err)
	}
	for _, each := range c.consumers {
		each.Close()
	}
}

// park keeps an inbox that the session's next connection needs.
func (c *client) park() {
	if c.expiry == 0 || !c.inbox.unfinished() {
		return
	}
	l := c.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.parked) >= l.pruneAt {
		maps.DeleteFunc(l.parked, func(id string, _ *inbox) bool { return !c.conn.HasSubscription(sessionName(id)) })
		l.pruneAt = 2 * len(l.parked)
	}
	l.parked[c.id] = c.inbox
}

// unpark returns the inbox of a resumed session, if it was kept.
func (l *listener) unpark(clientID string, resumed bool) *inbox {
	l.mu.Lock()
	defer l.mu.Unlock()
	in := l.parked[clientID]
	if delete(l.parked, clientID); !resumed {
		return nil
	}
	return in
}
