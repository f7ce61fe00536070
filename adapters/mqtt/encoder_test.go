package mqtt

import (
	"testing"

	"github.com/crossmq/crossmq/message"
)

// check --explain shows what this encoder makes.
func TestEncoderFollowsTheRetainSetting(t *testing.T) {
	for setting, want := range map[string]bool{RetainAlways: true, RetainKeep: false, RetainNever: false} {
		encoder := (&endpoint{options: Options{Retain: setting}, v5: true}).Encoder()
		if c, err := encoder.Encode(&message.Message{}, 0); err != nil || c.Retain != want {
			t.Errorf("retain: %s gives the flag %t, %v", setting, c.Retain, err)
		}
	}
}
