package bridge_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

func TestPutNamesTheMessageThatFailed(t *testing.T) {
	out := queues("out")
	out.on("b", -1, false, refused, nil)
	sent, err := bridge.Put(t.Context(), out.at("x"), func() ([]message.Message, error) {
		return []message.Message{{Body: message.Text("a")}, {Body: message.Text("b")}}, io.EOF
	}, time.Minute, quiet)
	expect(t, "result", fmt.Sprint(sent, " ", err), "1 message 2: field x is no good")
}

// hangingUp is an endpoint whose peer closes each connection.
type hangingUp struct {
	bridge.Endpoint
	bridge.Source
}

func (h hangingUp) OpenSource(context.Context, bridge.Subscription) (bridge.Source, error) {
	return h, nil
}
func (hangingUp) Receive(context.Context) ([]message.Message, error) { return nil, io.EOF }
func (hangingUp) Close(context.Context) error                        { return nil }

func TestGetFailsWhenItsConnectionEnds(t *testing.T) {
	in := queues("in")
	in.peer.Endpoint = hangingUp{Endpoint: in.Broker}
	if _, err := bridge.Get(t.Context(), in.at("q"), new(strings.Builder), 0, time.Minute, quiet); err == nil {
		t.Error("a lost connection passed for the end of the queue")
	}
}
