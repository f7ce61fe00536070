package host

import (
	"testing"

	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/message"
)

// Whatever a label restores must survive being wrapped again.
func FuzzBodyLabel(f *testing.F) {
	f.Add("text;ccsid=500;encoding=785/none", []byte("x"))
	f.Add("text;null", []byte{})
	f.Add("map;value", []byte{8, 1, 0x4a, 2, 0x10, byte(message.Map)})
	f.Fuzz(func(t *testing.T, label string, data []byte) {
		m := message.Message{Properties: message.Fields{{Name: BodyProperty, Value: message.StringValue(label)}}}
		if unwrapBody(&m, append([]byte{}, data...)) != nil {
			return
		}
		want := messagetest.Canonical(&m)
		data, err := bodyBytes(m.Body)
		if err == nil {
			wrapBody(&m, data)
			err = unwrapBody(&m, data)
		}
		if got := messagetest.Canonical(&m); err != nil || got != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	})
}
