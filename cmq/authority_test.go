package cmq_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/crossmq/crossmq/adapters/native"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
)

// annMayPublishIn lets ann name no address but in.
func annMayPublishIn(s *hub.Setup, o *native.ListenerOptions) {
	users(s, o)
	s.Users["ann"] = access.User{Password: s.Users["ann"].Password, Rules: access.Rules{Publish: []string{"in"}}}
}

func (r *rig) login(user string) *cmq.Client {
	return r.dialAt(r.URL, cmq.Options{User: user, Password: "secret"})
}

// patched returns a message that is sent as the MQ form of m, with text written over it at an offset.
func patched(m message.Message, at int, text string) *message.Message {
	form := must(mq.Append(nil, &m, mq.Options{}, time.Now()))
	copy(form[at:], text)
	return new(must(mq.Decode(form, mq.Options{}, time.Now())))
}

const replyToQOffset, userIdentifierOffset = 100, 196

func TestTheMQMDCannotCarryAnotherUserID(t *testing.T) {
	r := start(t, changed(stored(t), users))
	p, c := r.producer(r.login("ann"), cmq.ProducerOptions{}), r.consumer(r.login("bob"), cmq.ConsumerOptions{})
	own := message.Field{Name: message.UserID, Value: message.StringValue("ann")}
	other := message.Field{Name: "JMS_IBM_PutApplType", Value: message.IntValue(28)}
	for _, properties := range []message.Fields{nil, {own}, {other, own}, {{Name: "n", Value: message.IntValue(1)}, own}} {
		for range 3 { // headers that repeat are decoded once
			r.ok(p.Send(r.ctx, patched(message.Message{Properties: properties, Body: message.Text("x")}, userIdentifierOffset, "root")))
			if d := must(c.Receive(r.ctx)); bytes.Contains(d.Original.Data, []byte("root")) || d.Properties.Get(message.UserID).Str() != "ann" {
				t.Fatalf("sent with %v, it arrived as %q", properties, d.Original.Data)
			}
		}
	}
}

// Whatever passed the refused message would make it a repeat, when it is sent again with the authority.
func TestHaltCoversEveryPlaceOfAReplyAddress(t *testing.T) {
	r := start(t, changed(stored(t), annMayPublishIn))
	replyTo := func(address string) message.Fields {
		return message.Fields{{Name: message.ReplyTo, Value: message.StringValue(address)}}
	}
	for _, m := range []*message.Message{
		{Headers: replyTo("secret")},
		{Properties: message.Fields{{Name: "JMS_IBM_MQMD_ReplyToQ", Value: message.StringValue("secret")}}},
		patched(message.Message{Headers: replyTo("in")}, replyToQOffset, "secret"),
	} {
		p := r.producer(r.login("ann"), cmq.ProducerOptions{Halt: true})
		err := p.SendBatch(r.ctx, []message.Message{*m, *numbered(1)})
		r.refused(err, message.ReasonNotAuthorized)
		r.is(err, cmq.ErrHalted)
	}
	r.expectNothing(r.consumer(r.login("bob"), cmq.ConsumerOptions{}))
}

func TestAChannelsNameIsUTF8(t *testing.T) {
	r := start(t, stored(t))
	_, err := r.dial().NewProducer(r.ctx, cmq.ProducerOptions{Channel: "\xff"})
	r.is(err, cmq.ErrBadAddress)
}
