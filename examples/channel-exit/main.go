// Command channel-exit is a message exit in the manner of an IBM MQ channel's. It lets through the message types that
// its data string lists, and marks them with the route's name.
package main

import (
	"errors"
	"slices"
	"strings"

	"github.com/crossmq/crossmq/exits"
	"github.com/crossmq/crossmq/message"
)

// unknownType is MQFB_APPL_FIRST, the first feedback code that is left to applications.
const unknownType = 65536

func main() {
	var allowed []string
	exits.Serve(exits.Exit{
		Start: func(data string) error {
			if allowed = strings.Fields(strings.ReplaceAll(data, ",", " ")); len(allowed) == 0 {
				return errors.New("data must list the message types to let through")
			}
			return nil
		},
		Message: func(m *exits.Message) error {
			if !slices.Contains(allowed, m.Get(message.JMSType).Text()) {
				return exits.Reject(unknownType, "the message type is not allowed")
			}
			m.Set("channel", message.StringValue(m.Route))
			return nil
		},
	})
}
