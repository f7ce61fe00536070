package exits_test

import (
	"errors"
	"testing"

	"github.com/crossmq/crossmq/exits"
	"github.com/crossmq/crossmq/exits/exitstest"
	"github.com/crossmq/crossmq/message"
)

func TestFieldsByName(t *testing.T) {
	exit := exits.Exit{Message: func(m *exits.Message) error {
		if !m.Get("card").Present() {
			return exits.Reject(65536, "no card")
		}
		m.Set(message.JMSType, m.Get(message.CorrelationID))
		m.Set("card", message.NullValue())
		m.Delete(message.CorrelationID)
		m.Delete("pin")
		return nil
	}}
	exitstest.Expect(t, exit,
		`{"headers": {"JMSCorrelationID": "c"}, "properties": {"card": 1, "pin": 2, "card": 3, "pin": 4}}`,
		`{"headers": {"JMSType": "c"}, "properties": {"card": null, "card": null}}`)
	if _, verdict := exitstest.Run(t, exit, `{}`); !errors.Is(verdict, exits.Reject(65536, "no card")) {
		t.Error(verdict)
	}
}
