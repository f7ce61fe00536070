package wire

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
)

// runOfLikeMessages makes messages that mostly differ in their ids alone.
func runOfLikeMessages(random *rand.Rand) (run []message.Message) {
	plainID := func() message.Value { return message.StringValue(fmt.Sprintf("ID:%048x", random.IntN(4))) }
	ids := []message.Value{{}, message.StringValue("order-1"), message.StringValue("ID:AB"), message.BytesValue([]byte{1})}
	properties := []message.Field{
		{Name: "region", Value: message.StringValue("EU")},
		{Name: message.UserID, Value: message.StringValue("app")},
		{Name: message.MessageID, Value: plainID()},
		{Name: "JMS_IBM_MQMD_MsgId", Value: message.BytesValue(append(make([]byte, 23), 1))},
	}
	var m message.Message
	for range 60 {
		if random.IntN(10) == 0 {
			from := random.IntN(len(properties))
			m.Properties = properties[from : from+random.IntN(len(properties)-from+1)]
			m.Headers = message.Fields{{Name: message.CorrelationID, Value: plainID()}}[:random.IntN(2)]
		}
		id := plainID()
		if random.IntN(8) == 0 {
			id = ids[random.IntN(len(ids))]
		}
		if m.Headers = m.Headers.Without(message.MessageID); id.Present() {
			m.Headers = m.Headers.With(message.MessageID, id)
		}
		m.Body = message.Binary([]byte{byte(random.IntN(256))})
		run = append(run, m)
	}
	return run
}

func formOf(t *testing.T, m *message.Message) []byte {
	t.Helper()
	form, err := mq.Append(nil, m, mq.Options{}, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	return form
}

func TestReusedHeadersAreThoseThatAppendWrites(t *testing.T) {
	for seed := range uint64(100) {
		p, u := Packer{MaxMessageSize: 100}, Unpacker{MaxMessageSize: 100}
		for i, m := range runOfLikeMessages(rand.New(rand.NewPCG(seed, 1))) {
			if _, fault := p.Add(&Record{Number: uint64(i + 1), Message: &m}); fault != nil {
				t.Fatal(fault)
			}
			p.Seal()
			run, err := u.Add(p.Chunks[i].Frame)
			if err != nil || !bytes.Equal(run.Messages[0].Original.Data, formOf(t, &m)) {
				t.Fatalf("seed %d: message %d has another form: %v", seed, i, err)
			}
		}
	}
}

func TestRecalledHeadersAreThoseThatDecodeReads(t *testing.T) {
	withOtherID := 0
	for seed := range uint64(200) {
		random, u := rand.New(rand.NewPCG(seed, 2)), Unpacker{MaxMessageSize: 100}
		for i, m := range runOfLikeMessages(random) {
			form := formOf(t, &m)
			for range 1 + random.IntN(4) {
				want, err := mq.Decode(form, mq.Options{}, time.Now())
				if _, ok := u.last.recall(form); ok && u.last.anyID {
					withOtherID++
				}
				var got message.Message
				u.decode(&got, form, time.Now())
				if err != nil || !got.Headers.Equal(want.Headers) ||
					!got.Properties.Equal(want.Properties) || !bytes.Equal(got.Body.Data, want.Body.Data) {
					t.Fatalf("seed %d: message %d is %v, not %v: %v", seed, i, got, want, err)
				}
				form = bytes.Clone(form)
				*mq.MsgID(form) = [24]byte{23: byte(random.IntN(4))} // as a queue manager might, whatever the folders say
			}
		}
	}
	if withOtherID == 0 {
		t.Error("no headers were recalled")
	}
}
