package bridge

import (
	"testing"

	"github.com/crossmq/crossmq/internal/messagetest"
)

func TestAResendKeepsItsKey(t *testing.T) {
	key := func(fields string) [16]byte {
		m := messagetest.Parse(`{"headers":{"JMSMessageID":"m"},` + fields + `}`)
		return keyFor("r", &m, true)
	}
	first := key(`"properties":{"a":1,"b":2,"traceparent":"x"},"map":{"p":1,"q":{"map":{"r":1,"s":2}}}`)
	for fields, same := range map[string]bool{
		`"properties":{"b":2,"a":1,"traceparent":"y"},"map":{"q":{"map":{"s":2,"r":1}},"p":1}`: true,
		`"properties":{"a":2,"b":1},"map":{"p":1,"q":{"map":{"r":1,"s":2}}}`:                   false,
		`"properties":{"a":1,"b":2},"map":{"p":1,"q":{"map":{"r":2,"s":1}}}`:                   false,
	} {
		if (key(fields) == first) != same {
			t.Errorf("%s: the same key: want %v", fields, same)
		}
	}
}
