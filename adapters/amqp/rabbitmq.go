package amqp

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/url"
	"strings"

	"github.com/crossmq/crossmq/bridge"
	mapping "github.com/crossmq/crossmq/mapping/amqp"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

var (
	errAlarm     = errors.New("the broker takes no requests, as in a memory or disk alarm")
	errAlarmOver = errors.New("the broker's alarm is over: reconnecting to bind the subscription's queue")
)

// escape percent-encodes a name in a RabbitMQ address.
func escape(name string) string { return strings.ReplaceAll(url.QueryEscape(name), "+", "%20") }

// bindQueue makes the queue that stands for a subscription on RabbitMQ, which has only queues to read from.
func (c *connection) bindQueue(topic string, sub bridge.Subscription) error {
	text, yes := message.StringValue, message.BoolValue(true)
	// One consumer at a time keeps the order among replicas. The default delivery limit drops messages,
	// and so does -1, at their first return.
	arguments := message.MapValue(
		text("x-queue-type"), text("quorum"), text("x-single-active-consumer"), yes, text("x-delivery-limit"), message.LongValue(math.MaxInt32))
	if sub.Temporary {
		const unusedMilliseconds = 60_000
		arguments = message.MapValue(text("x-queue-type"), text("classic"), text("x-expires"), message.LongValue(unusedMilliseconds))
	}
	if err := c.manage("PUT", "/queues/"+escape(sub.ID),
		text("durable"), yes, text("auto_delete"), message.BoolValue(sub.Temporary), text("arguments"), arguments); err != nil {
		return err
	}
	return c.manage("POST", "/bindings", text("source"), text(c.dialect.Exchange), text("destination_queue"), text(sub.ID),
		text("binding_key"), text(topic), text("arguments"), message.MapValue())
}

// lockQueue makes an empty queue that is the connection's alone and lasts as long. It fails with errPredecessor
// while another connection has it.
func (c *connection) lockQueue(name string) error {
	text := message.StringValue
	err := c.manage("PUT", "/queues/"+escape(name), text("exclusive"), message.BoolValue(true), text("durable"), message.BoolValue(false),
		text("arguments"), message.MapValue(text("x-queue-type"), text("classic")))
	if err != nil && strings.Contains(err.Error(), "exclusive access") {
		return errPredecessor
	}
	return err
}

// suitQueue fits a source that may lose nothing to its queue's type.
// A look-up that fails says nothing: the link will tell what is wrong with the queue.
func (s *source) suitQueue(address string, sub bridge.Subscription) error {
	if !strings.HasPrefix(address, "/queues/") {
		return nil
	}
	switch queue, _ := s.request("GET", address, message.NullValue()); wire.LookUp(queue, "type").Str() {
	case "stream": // it keeps no reader's place, and starts each link at its end
		return errors.New("the queue is a stream, so each reconnect would skip messages, which only delivery: at_most_once allows")
	case "quorum": // it has a delivery limit, towards which each stop counts
		s.wanted, s.limited = sub.Wanted, sub.Log
	}
	return s.failure()
}

// manage makes a request whose body is a map.
func (c *connection) manage(method, path string, body ...message.Value) error {
	_, err := c.request(method, path, message.MapValue(body...))
	return err
}

// request makes one in RabbitMQ's HTTP over AMQP, and returns the reply's body.
func (c *connection) request(method, path string, body message.Value) (message.Value, error) {
	var none message.Value
	text := message.StringValue
	request := wire.Properties.AppendList(nil, text(method), none, text(path), text(method), text("$me"))
	request = wire.Append(wire.Value.Append(request), body)

	a := c.beginAside()
	reply, err := a.askManagement(request)
	if err = cmp.Or(err, a.end()); err != nil {
		return none, fmt.Errorf("%s %s: %w", method, path, err)
	}
	var m message.Message
	new(mapping.Decoder).Decode(&m, reply, 0)
	// A queue that exists with other arguments (409) is the operator's, and is used as it is.
	if status := m.Headers.Get(message.JMSType).Str(); !strings.HasPrefix(status, "2") && status != "409" {
		return none, fmt.Errorf("%s %s: status %.10q: %.400s", method, path, status, m.Body.Data)
	}
	return m.Body.Value, nil
}

// askManagement attaches the pair of links that a request needs, sends it, and returns the reply.
func (a *aside) askManagement(request []byte) (reply []byte, err error) {
	const requests, replies = 0, 1 // handles
	var none message.Value
	address, settled := message.StringValue("/management"), message.FromBits(message.UByte, wire.SendsSettled)
	attach := func(handle uint32, deliveryCount message.Value) {
		a.send(wire.Attach, nil, message.StringValue("management-link-pair"), wire.UInt(handle), message.BoolValue(handle == replies),
			settled, message.FromBits(message.UByte, 0), wire.Source.List(address), wire.Target.List(address), none, none, deliveryCount, none, none, none,
			message.MapValue(wire.Symbol("paired"), message.BoolValue(true)))
	}
	attach(requests, wire.UInt(0))
	credited, err := a.await(wire.Flow)
	if err != nil {
		return nil, err
	}
	if credited.Uint(wire.FlowIncomingWindow) == 0 {
		return nil, errAlarm
	}
	attach(replies, none)
	attached, err := a.await(wire.Attach)
	if err != nil {
		return nil, err
	}
	a.send(wire.Flow, nil, credited.Fields[wire.FlowNextOutgoingID], wire.UInt(asideWindow), wire.UInt(0), wire.UInt(math.MaxInt32),
		wire.UInt(replies), attached.Fields[wire.AttachDeliveryCount], wire.UInt(1))
	a.send(wire.Transfer, request, wire.UInt(requests), wire.UInt(0), message.BytesValue([]byte{0}), wire.UInt(0), message.BoolValue(true))
	f, err := a.await(wire.Transfer)
	if err == nil && f.Fields[wire.TransferMore].Bool() {
		err = errors.New("the reply is longer than a frame")
	}
	return f.Payload, err
}
