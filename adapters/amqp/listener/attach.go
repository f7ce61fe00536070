package listener

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/selector"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// The fields of a source (3.5.3). A target has the first six, and then its capabilities.
const (
	addressField = iota
	durableField
	expiryPolicyField
	timeoutField
	dynamicField
	_
	distributionField
	filterField
	defaultOutcomeField
	outcomesField
	sourceCapabilitiesField
	targetCapabilitiesField = distributionField
)

const rejectedName = "amqp:rejected:list"

// priorityProperty is the link property for deliver-to-one.
const priorityProperty = "x-deliver-to-one"

// attach answers with the terminus that is in force, or with none and then a detach (2.6.3).
func (s *session) attach(f *wire.Frame) error {
	c := s.conn
	l := &link{session: s, handle: f.Uint(wire.AttachHandle)}
	switch {
	case s.links[l.handle] != nil:
		return failf(handleInUse, "handle %d has a link", l.handle)
	case l.handle > s.peerHandleMax: // 2.7.2
		return failf(notImplemented, "we answer with the client's handle, and %d is above its own handle-max", l.handle)
	case c.links >= maxLinks:
		return failf(resourceLimit, "a connection has at most %d links", maxLinks)
	}
	s.links[l.handle] = l
	c.links++

	var answer [wire.AttachDesires]message.Value
	copy(answer[:], f.Fields[:wire.AttachTarget+1])
	reads := f.Fields[wire.AttachRole].Bool()
	answer[wire.AttachRole] = message.BoolValue(!reads)
	var err error
	if reads {
		answer[wire.AttachSource], err = l.openSender(f)
		answer[wire.AttachDeliveryCount], answer[wire.AttachOffers] = wire.UInt(0), symbols(sharedSubscriptions)
	} else {
		answer[wire.AttachTarget], err = l.openReceiver(f)
		answer[wire.AttachMaxSize] = wire.ULong(uint64(c.maxEncodedSize()))
	}
	start := len(c.out)
	s.frame(wire.Attach, answer[:]...)
	if size := len(c.out) - start; size > c.peerFrameSize { // no other performative can outgrow the smallest frame
		c.out = c.out[:start]
		return failf(frameSizeTooSmall, "the answer to the attach takes %d bytes, and the client's max-frame-size is %d", size, c.peerFrameSize)
	}
	if err != nil {
		l.stop()
		l.sendDetach(true, errorValue(err))
	} else if !reads {
		l.receiver.grant()
	}
	return nil
}

// node returns the hub's address for a terminus, and the first fields of our answer. It makes a dynamic node.
func (l *link) node(terminus, capabilities message.Value) (address string, fields []message.Value, err error) {
	c := l.session.conn
	fields = make([]message.Value, sourceCapabilitiesField+1)
	fields[expiryPolicyField] = wire.Symbol("link-detach") // by default it would last as long as the session
	address = strings.Clone(wire.Field(terminus, addressField).Str())
	if wire.Field(terminus, dynamicField).Bool() {
		if l.temporary, err = c.client.CreateTemporary(); err != nil {
			return "", nil, err
		}
		c.readers[l.temporary] = map[*sender]bool{}
		address, fields[dynamicField] = l.temporary, message.BoolValue(true)
	}
	if address == "" {
		return "", fields, nil
	}
	fields[addressField] = message.StringValue(address)
	if (wire.Has(capabilities, "topic") || wire.Has(capabilities, "temporary-topic")) && message.ParsePlace(address).Kind == "" {
		address = "topic://" + address
	}
	return address, fields, c.checkAddress(address)
}

func (c *connection) checkAddress(address string) error {
	if err := c.Check(address); err != nil {
		return failf(invalidField, "%v", err)
	}
	return nil
}

// known returns those of a terminus's capabilities that mean something here.
func known(capabilities message.Value) message.Value {
	names := []string{"queue", "topic", "temporary-queue", "temporary-topic", "shared", "global"}
	return symbols(slices.DeleteFunc(names, func(name string) bool { return !wire.Has(capabilities, name) })...)
}

// openReceiver makes the link one that the client sends on, and returns its target.
func (l *link) openReceiver(f *wire.Frame) (target message.Value, err error) {
	c, asked := l.session.conn, f.Fields[wire.AttachTarget]
	r := &receiver{
		link: l, deliveryCount: f.Uint(wire.AttachDeliveryCount), second: f.Uint(wire.AttachReceiverMode) == wire.SettlesSecond,
	}
	outcomes := wire.Field(f.Fields[wire.AttachSource], outcomesField)
	r.mayReject = outcomes.Str() == "" && len(outcomes.Items()) == 0 || wire.Has(outcomes, rejectedName)
	r.job = job{conn: c, work: r.answer}
	r.publisher = c.client.NewPublisher(r.wake)
	switch wire.DescriptorOf(asked) {
	case wire.Coordinator:
		l.receiver, r.coordinates, l.session.transacts = r, true, true
		return wire.Coordinator.List(symbols("amqp:local-transactions", "amqp:multi-txns-per-ssn", "amqp:multi-ssns-per-txn")), nil
	case wire.Target, 0:
	default:
		return target, failf(invalidField, "the target is a %v", wire.DescriptorOf(asked))
	}
	capabilities := wire.Field(asked, targetCapabilitiesField)
	var fields []message.Value
	if r.address, fields, err = l.node(asked, capabilities); err == nil && r.address != "" {
		err = c.routed(r.address)
	}
	if err != nil {
		return target, err
	}
	l.receiver, fields[targetCapabilitiesField] = r, known(capabilities)
	return wire.Target.List(fields[:targetCapabilitiesField+1]...), nil
}

// routed says why nothing can be published to an address.
func (c *connection) routed(address string) error {
	if route := c.client.Route(address); route.Status != hub.Accepted {
		return route.Fault
	}
	return nil
}

// openSender makes the link one that the client receives on, and returns its source.
func (l *link) openSender(f *wire.Frame) (source message.Value, err error) {
	c, asked, name := l.session.conn, f.Fields[wire.AttachSource], f.Fields[wire.AttachName].Str()
	out := &sender{
		link: l, presettled: f.Uint(wire.AttachSenderMode) == wire.SendsSettled, recalled: !asked.Present(),
		maxSize: cmp.Or(f.Fields[wire.AttachMaxSize].Bits(), math.MaxUint64), unanswered: hub.Requeue,
	}
	out.job = job{conn: c, work: out.pump}
	if f.Fields[wire.AttachIncomplete].Bool() { // nothing new may be sent on such a link (2.7.3)
		return source, failf(notImplemented, "deliveries are not resumed: attach without incomplete-unsettled")
	}
	if out.recalled {
		if asked, err = c.recall(name, wire.Has(f.Fields[wire.AttachDesires], "global")); err != nil {
			return source, err
		}
	}
	priority, _ := wire.LookUp(f.Fields[wire.AttachProperties], priorityProperty).Int()
	sub := hub.Subscription{Wake: out.wake, Priority: int(priority)}
	answer, err := l.readSource(&sub, asked, name)
	if err != nil {
		return source, err
	}
	if err := out.subscribe(strings.Clone(name), sub); err != nil {
		return source, err
	}
	if readers := c.readers[message.ParseAddress(sub.Address).Name]; readers != nil {
		readers[out] = true
	}
	l.sender, out.wild = out, strings.ContainsAny(sub.Address, "*#")
	if wire.DescriptorOf(wire.Field(answer, defaultOutcomeField)) == wire.Released {
		out.unanswered = hub.Release
	}
	if sub.Durable {
		out.durable = sub.Name
		if err := errors.Join(out.consumer.SetState(wire.Append(nil, answer)), c.client.Sync()); err != nil {
			return source, failf(internalError, "the subscription cannot be saved")
		}
	}
	return answer, nil
}

// readSource fills in what a source asks for, and returns the source as it will be in force.
func (l *link) readSource(sub *hub.Subscription, asked message.Value, name string) (source message.Value, err error) {
	capabilities := wire.Field(asked, sourceCapabilitiesField)
	var fields []message.Value
	if sub.Address, fields, err = l.node(asked, capabilities); err != nil {
		return source, err
	}
	topic := message.ParsePlace(sub.Address).IsTopic()
	switch {
	case sub.Address == "":
		return source, failf(invalidField, "the source has no address")
	case topic:
		fields[distributionField] = wire.Symbol("copy")
	case wire.Field(asked, distributionField).Str() == "copy":
		return source, failf(notImplemented, "a queue here cannot be browsed: its messages wait at the routes' sources")
	}
	if fields[filterField], err = readFilters(sub, wire.Field(asked, filterField), topic); err != nil {
		return source, err
	}
	sub.Shared = topic && wire.Has(capabilities, "shared")
	sub.Durable = topic && l.temporary == "" && wire.Field(asked, durableField).Bits() > 0
	if sub.Shared || sub.Durable {
		sub.Name = l.session.conn.subscriptionName(name, sub.Shared, wire.Has(capabilities, "global"), sub.Durable)
	}
	if sub.Durable {
		fields[durableField], fields[expiryPolicyField] = wire.UInt(uint32(min(wire.Field(asked, durableField).Bits(), 2))), wire.Symbol("never")
		if seconds := uint32(wire.Field(asked, timeoutField).Bits()); seconds > 0 && wire.Field(asked, expiryPolicyField).Str() != "never" {
			sub.Expiry, fields[expiryPolicyField], fields[timeoutField] = time.Duration(seconds)*time.Second, wire.Symbol("link-detach"), wire.UInt(seconds)
		}
	}
	if fields[defaultOutcomeField] = wire.Released.List(); wire.DescriptorOf(wire.Field(asked, defaultOutcomeField)) != wire.Released {
		fields[defaultOutcomeField] = wire.Modified.List(message.BoolValue(true))
	}
	fields[outcomesField] = symbols("amqp:accepted:list", rejectedName, "amqp:released:list", "amqp:modified:list")
	fields[sourceCapabilitiesField] = known(capabilities)
	return wire.Source.List(fields...), nil
}

// readFilters applies a JMS selector and no-local, and returns the filters that it applied.
func readFilters(sub *hub.Subscription, filters message.Value, topic bool) (message.Value, error) {
	var applied []message.Value
	for pair := range slices.Chunk(filters.Items(), 2) {
		if len(pair) < 2 || pair[1].Type() != message.Described {
			continue
		}
		descriptor, value := pair[1].Items()[0], pair[1].Items()[1]
		is := func(code uint64, name string) bool {
			return descriptor.Equal(wire.ULong(code)) || descriptor.Str() == name
		}
		switch {
		case is(wire.NoLocalCode, wire.NoLocalName) && topic:
			sub.NoLocal = true
		case !is(wire.SelectorCode, wire.SelectorName):
			continue
		case value.Type() != message.String || sub.Selector != "":
			return message.Value{}, failf(invalidField, "a link has one selector, which is a string")
		case strings.TrimSpace(value.Str()) != "":
			sub.Selector = strings.Clone(value.Str())
			compiled, err := selector.Compile(sub.Selector)
			if err != nil {
				return message.Value{}, failf(invalidField, "selector: %v", err)
			}
			sub.Select = compiled.Match
		}
		applied = append(applied, pair...)
	}
	if applied == nil {
		return message.Value{}, nil
	}
	return message.MapValue(applied...), nil
}

// subscriptionName follows Qpid JMS: the links of a shared subscription differ after a bar,
// and a global one belongs to no client id.
func (c *connection) subscriptionName(link string, shared, global, durable bool) string {
	container := c.container
	if shared {
		link, _, _ = strings.Cut(link, "|")
	}
	if shared && global {
		container = ""
	}
	return fmt.Sprintf("%q %q durable=%t", container, link, durable)
}

// recall returns the source of a durable subscription, for a link that has none. JMS unsubscribes by closing such a link.
func (c *connection) recall(link string, global bool) (message.Value, error) {
	name := c.subscriptionName(link, global, global, true)
	c.endLingering(name)
	consumer, err := c.client.Subscribe(hub.Subscription{Name: name, MustExist: true, Wake: func() {}})
	if err != nil {
		return message.Value{}, err
	}
	defer consumer.Close()
	r := wire.NewReader(consumer.State())
	return r.Value(), nil
}

// unsubscribe follows the closing of a link. A shared subscription outlasts all its consumers but the last.
func (out *sender) unsubscribe() error {
	if out.durable == "" {
		return nil
	}
	out.conn.endLingering(out.durable)
	err := out.conn.client.Unsubscribe(out.durable)
	switch {
	case err == nil && out.conn.client.Sync() != nil:
		return failf(internalError, "the end of the subscription cannot be saved")
	case out.recalled:
		return err
	default:
		return nil
	}
}
