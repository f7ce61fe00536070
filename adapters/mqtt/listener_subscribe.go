package mqtt

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/access"
	mapping "github.com/crossmq/crossmq/mapping/mqtt"
)

// maxFilterBytes bounds a session's filters, so that its state fits in hub.MaxState.
const maxFilterBytes = 128 << 10

// session is what a client has subscribed to. The hub has one subscription for all of its plain filters,
// and one for each shared one.
type session struct {
	consumers   []*consumer // the session's own comes first
	filters     map[string]filterOptions
	filterBytes int
	wild        []string // the plain filters with wildcards
	strayQoS    byte     // for what a filter collected before it was removed
}

type filterOptions struct {
	QoS        byte
	KeepRetain bool   `json:",omitempty"`
	ID         uint32 `json:",omitempty"`
}

type consumer struct {
	*hub.Consumer
	group string // the whole $share/ address, or "" for the session's own
	last  grant
}

// grant is what the filters that match a topic ask for together.
type grant struct {
	topic      string
	qos        byte
	keepRetain bool
	ids        []uint32
}

func shared(address string) bool { return strings.HasPrefix(address, "$share/") }

func (s *session) grantFor(from *consumer, topic string) *grant {
	g := &from.last
	if g.topic == topic {
		return g
	}
	*g = grant{topic: topic, ids: g.ids[:0]}
	matched := false
	add := func(address string) {
		if o, has := s.filters[address]; has {
			matched, g.qos, g.keepRetain = true, max(g.qos, o.QoS), g.keepRetain || o.KeepRetain
			if o.ID != 0 {
				g.ids = append(g.ids, o.ID)
			}
		}
	}
	add(cmp.Or(from.group, topic))
	for i := 0; from.group == "" && i < len(s.wild); i++ {
		if access.Slashes().Covers(s.wild[i], topic) {
			add(s.wild[i])
		}
	}
	if !matched {
		g.qos = s.strayQoS
	}
	return g
}

func (s *session) setFilter(address string, o filterOptions) {
	if s.filters == nil {
		s.filters = map[string]filterOptions{}
	}
	if _, has := s.filters[address]; !has {
		if s.filterBytes += len(address); !shared(address) && access.Slashes().Wild(address) {
			s.wild = append(s.wild, address)
		}
	}
	s.filters[address] = o
}

// request answers a SUBSCRIBE or an UNSUBSCRIBE.
func (c *client) request(p packet) error {
	r, err := readRequest(p, c.v5)
	if err != nil {
		return err
	}
	body := binary.BigEndian.AppendUint16(nil, r.id)
	if c.v5 {
		body = append(body, 0)
	}
	if size := packetSize(len(body) + len(r.filters)); size > c.maxPacket {
		return c.tooLarge("the answer", size)
	}
	var refused error
	for _, f := range r.filters {
		if p.kind() == packets.UNSUBSCRIBE {
			if code := c.unsubscribe(f.address); c.v5 {
				body = append(body, code)
			}
			continue
		}
		if shared(f.address) {
			if f.noLocal {
				return violation("SUBSCRIBE: a shared subscription cannot have No Local")
			}
			f.QoS = min(f.QoS, 1) // what one member leaves unanswered goes to another
		}
		code := f.QoS
		if err := c.subscribe(f); err != nil {
			if refused, code = cmp.Or(refused, err), packets.SubackUnspecifiederror; c.v5 {
				code = cmp.Or(codeOf(err), code)
			}
		}
		body = append(body, code)
	}
	if refused != nil {
		c.conn.Log().Warn("subscription refused", "client_id", c.id, "error", refused)
	}
	for _, each := range c.consumers {
		each.last.topic = ""
	}
	c.replies, c.unsaved = appendSized(append(c.replies, (p.kind()+1)<<4), body), true
	return nil
}

func (c *client) subscribe(f requestedFilter) (err error) {
	if _, _, err := mapping.ParseFilter(f.address); err != nil {
		return object(packets.SubackTopicFilterinvalid, "%v", err)
	}
	if err := c.checkLoss(f.address); err != nil {
		return err
	}
	switch _, had := c.filters[f.address]; {
	case !had && c.filterBytes+len(f.address) > maxFilterBytes:
		err = object(packets.SubackQuotaexceeded, "a session's filters take at most %d bytes", maxFilterBytes)
	case shared(f.address) && had:
	case shared(f.address):
		err = c.join(f.address)
	case f.retained == packets.RetainSendOnSubscribe || f.retained == packets.RetainSendOnSubscribeIfNew && !had:
		err = c.consumers[0].AddFilterWithRetained(f.address, f.noLocal)
	default:
		err = c.consumers[0].AddFilter(f.address, f.noLocal)
	}
	if err == nil {
		c.setFilter(f.address, f.filterOptions)
	}
	return err
}

// checkLoss keeps an MQTT 3.1.1 client from taking other endpoints' messages, whose headers it cannot be sent.
func (c *client) checkLoss(address string) error {
	if c.v5 {
		return nil
	}
	if filter, _, _ := mapping.ParseFilter(address); !c.conn.NeedsHeaders(string(filter)) {
		return nil
	}
	return object(packets.SubackNotauthorized,
		"MQTT 3.1.1 would lose the headers of what routes bring to %.200q: use MQTT 5, give the listener an envelope, or set accept_loss: true on the route or the listener",
		address)
}

func (c *client) unsubscribe(address string) (code byte) {
	o, had := c.filters[address]
	if shared(address) {
		c.leave(address)
	} else {
		had = c.consumers[0].RemoveFilter(address) == nil
	}
	if !had {
		return packets.UnsubackNoSubscriptionFound
	}
	delete(c.filters, address)
	c.wild = slices.DeleteFunc(c.wild, func(other string) bool { return other == address })
	c.filterBytes, c.strayQoS = c.filterBytes-len(address), max(c.strayQoS, o.QoS)
	return packets.UnsubackSuccess
}

// join makes the client a consumer of a shared subscription.
func (c *client) join(address string) error {
	filter, _, _ := mapping.ParseFilter(address)
	joined, err := c.conn.Subscribe(hub.Subscription{Address: string(filter), Name: address, Shared: true, Wake: c.writer.Wake, Window: c.window()})
	if err != nil {
		return err
	}
	member := &consumer{Consumer: joined, group: address}
	if err := c.enrol(member, c.expiry); err != nil {
		joined.Close()
		return err
	}
	c.consumers = append(c.consumers, member)
	return nil
}

// leave undoes join. What the client has not acknowledged goes back to the group.
func (c *client) leave(address string) {
	if i := slices.IndexFunc(c.consumers, func(each *consumer) bool { return each.group == address }); i >= 0 {
		c.settle()
		_ = c.enrol(c.consumers[i], 0) // one member fewer passes no limit
		c.consumers[i].Close()
		c.consumers = slices.Delete(c.consumers, i, i+1)
	}
}

// enrol notes how long the client's session lasts. A shared subscription's state lists the lasting sessions among its
// members, and it outlives its last consumer by as much as the longest of them.
func (c *client) enrol(member *consumer, expiry uint32) error {
	c.listener.groups.Lock()
	defer c.listener.groups.Unlock()
	members := map[string]uint32{}
	if state := member.State(); state != nil {
		if err := json.Unmarshal(state, &members); err != nil {
			return err
		}
	}
	members[c.id] = expiry
	maps.DeleteFunc(members, func(id string, seconds uint32) bool { return seconds == 0 || !c.conn.HasSubscription(sessionName(id)) })
	var longest uint32
	for _, seconds := range members {
		longest = max(longest, seconds)
	}
	if err := member.SetDurable(longest > 0, lifetime(longest)); err != nil {
		return err
	}
	state, _ := json.Marshal(members) // its types always can be
	return member.SetState(state)
}
