package explain

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/servers"
	"github.com/crossmq/crossmq/inspect"
	"github.com/crossmq/crossmq/mapping/amqp"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/mapping/kafka"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/mapping/mqtt"
	"github.com/crossmq/crossmq/message"
)

// place is one thing that a consumer of the protocol finds in a message.
type place struct {
	kind    placeKind
	name    string
	value   message.Value
	payload bool
}

type placeKind string

const (
	native   placeKind = "native"
	readable placeKind = "header"
	enclosed placeKind = "envelope"
)

type placeKey struct {
	kind       placeKind
	name, text string
	of         message.Type
}

func (p place) key() placeKey { return placeKey{p.kind, p.name, p.value.Text(), p.value.Type()} }

func (p place) String() string {
	switch {
	case p.kind == enclosed:
		return string(enclosed)
	case p.payload:
		return string(p.kind) + " " + p.name
	default:
		return string(p.kind) + " " + inspect.Printable(p.name) + " = " + short(p.value)
	}
}

// places collects those that have a value.
type places []place

func (ps *places) add(kind placeKind, name string, v message.Value) {
	if v.Present() {
		*ps = append(*ps, place{kind: kind, name: name, value: v})
	}
}

func (ps *places) addPayload(name string, v message.Value) {
	*ps = append(*ps, place{native, name, v, true})
}

// transmit returns what the target's consumers find of m, and what crossmq would read back from there.
func transmit(f *bridge.Forecast, m *message.Message, now time.Time) (sent places, back message.Message, err error) {
	envelope := f.To.Envelope
	if envelope == nil {
		return encode(f, m, now.UnixMilli())
	}
	outer, err := envelope.Enclose(m, &f.Traits, now)
	if err == nil {
		sent, back, err = encode(f, outer, now.UnixMilli())
	}
	if err != nil {
		return nil, back, err
	}
	for i := range sent {
		if sent[i].payload && outer != m {
			sent[i].kind = enclosed
		}
	}
	back, err = envelope.Open(&back, &f.Traits, now)
	return sent, back, err
}

// encoderOf returns the encoder that the endpoint's settings give. Listeners have no such settings, and use the usual one.
func encoderOf[E any](endpoint bridge.Endpoint, usual E) E {
	if list, ok := endpoint.(*servers.List); ok {
		endpoint = list.First()
	}
	if own, ok := endpoint.(interface{ Encoder() E }); ok {
		return own.Encoder()
	}
	return usual
}

func encode(f *bridge.Forecast, m *message.Message, now int64) (places, message.Message, error) {
	switch f.Traits.Protocol {
	case "amqp":
		return overAMQP(encoderOf(f.To.Endpoint, amqp.NewEncoder(amqp.Profile{AnyUser: true})), m, message.ParsePlace(f.Address).Name, now)
	case "mqtt":
		return overMQTT(encoderOf(f.To.Endpoint, mqtt.Encoder{PayloadOnly: f.Traits.Headerless}), m, now)
	case "kafka":
		return overKafka(encoderOf(f.To.Endpoint, kafka.Encoder{}), m, now)
	case "cmq":
		return overMQ(m, time.UnixMilli(now))
	default: // a disk queue or a file, which holds whole messages
		data, err := m.AppendBinary(nil)
		return places{{native, "message", message.BytesValue(data), true}}, *m, err
	}
}

// overMQ is the native protocol, whose frames hold the MQ form.
func overMQ(m *message.Message, now time.Time) (sent places, back message.Message, err error) {
	data, err := mq.Append(nil, m, mq.Options{}, now)
	if err == nil {
		sent.addPayload("MQ message", message.BytesValue(data))
		back, err = mq.Decode(data, mq.Options{}, now)
	}
	return sent, back, err
}

// amqpFields names the fields of two sections (AMQP 1.0, 3.2.1 and 3.2.4).
var amqpFields = map[wire.Descriptor][]string{
	wire.Header: {"durable", "priority", "ttl", "first-acquirer", "delivery-count"},
	wire.Properties: {
		"message-id", "user-id", "to", "subject", "reply-to", "correlation-id", "content-type", "content-encoding",
		"absolute-expiry-time", "creation-time", "group-id", "group-sequence", "reply-to-group-id",
	},
}

func overAMQP(e *amqp.Encoder, m *message.Message, address string, now int64) (sent places, back message.Message, err error) {
	data, err := e.Append(nil, m, amqp.Hop{Address: address, Now: now})
	if err != nil {
		return nil, back, err
	}
	for r := wire.NewReader(data); r.More(); {
		switch section := r.Descriptor(); section {
		case wire.Header, wire.Properties:
			values := make([]message.Value, len(amqpFields[section]))
			r.Fields(values)
			for i, name := range amqpFields[section] {
				sent.add(native, name, values[i])
			}
		case wire.Data, wire.Sequence, wire.Value:
			sent.addPayload(section.String(), r.Value())
		default:
			kind := native // an annotation or a footer
			if section == wire.ApplicationProperties {
				kind = readable
			}
			for entry := range slices.Chunk(r.Value().Items(), 2) {
				sent.add(kind, entry[0].Text(), entry[1])
			}
		}
	}
	new(amqp.Decoder).Decode(&back, data, now)
	return sent, back, nil
}

func overMQTT(e mqtt.Encoder, m *message.Message, now int64) (sent places, back message.Message, err error) {
	c, err := e.Encode(m, now)
	var p packets.Properties
	if err == nil && !e.PayloadOnly {
		err = p.Unpack(bytes.NewBuffer(c.Properties), packets.PUBLISH)
	}
	if err != nil {
		return nil, back, err
	}
	sent.addPayload("payload", message.BytesValue(c.Payload))
	if c.Retain {
		sent.add(native, "retain", message.BoolValue(true))
	}
	if p.PayloadFormat != nil {
		sent.add(native, "payload format", message.LongValue(int64(*p.PayloadFormat)))
	}
	if p.MessageExpiry != nil {
		sent.add(native, "expiry interval", message.LongValue(int64(*p.MessageExpiry)))
	}
	for _, f := range [][2]string{{"content type", p.ContentType}, {"response topic", p.ResponseTopic}, {"correlation data", string(p.CorrelationData)}} {
		if f[1] != "" {
			sent.add(native, f[0], message.TextOrBytes([]byte(f[1])))
		}
	}
	for _, user := range p.User {
		sent.add(readable, user.Key, message.StringValue(user.Value))
	}
	decoder := mqtt.Decoder{PayloadOnly: e.PayloadOnly}
	return sent, decoder.Decode(slices.Concat(c.Properties, c.Payload), c.Retain, now), nil
}

func overKafka(e kafka.Encoder, m *message.Message, now int64) (sent places, back message.Message, err error) {
	record, err := e.Encode(m, now)
	if err != nil {
		return nil, back, err
	}
	content := record.Append(nil)
	rest := content
	number := func() int {
		n, width := binary.Varint(rest)
		rest = rest[width:]
		return int(n)
	}
	next := func() message.Value {
		n := number()
		if n < 0 {
			return message.NullValue()
		}
		defer func() { rest = rest[n:] }()
		return message.TextOrBytes(rest[:n])
	}
	sent.add(native, "timestamp", message.LongValue(record.Timestamp))
	if key := next(); record.Key != nil {
		sent.add(native, "key", key)
	}
	sent.addPayload("value", next())
	for range number() {
		sent.add(readable, next().Str(), next())
	}
	new(kafka.Decoder).Decode(&back, record.Timestamp, content)
	return sent, back, nil
}
