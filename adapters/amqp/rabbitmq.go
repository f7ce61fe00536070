package amqp

import (
	"context"
	"fmt"
	"math"
	"net"
	"net/url"
	"strings"

	goamqp "github.com/Azure/go-amqp"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
)

// escape percent-encodes a name in a RabbitMQ address.
func escape(name string) string { return strings.ReplaceAll(url.QueryEscape(name), "+", "%20") }

// bindQueue makes the queue that stands for a subscription on RabbitMQ, which has only queues to read from.
func (e *endpoint) bindQueue(ctx context.Context, queue, topic string, s bridge.Subscription) error {
	ctx, cancel := context.WithTimeout(ctx, e.options.IdleTimeout)
	defer cancel()
	credited := make(chan struct{}, 1)
	client, err := e.logIn(ctx, containerID(s.ID, s.Instance)+".management", func(c net.Conn) net.Conn { return flowWatcher{c, credited} })
	if err != nil {
		return err
	}
	defer client.Close()
	m, err := openManagement(ctx, client, credited)
	if err != nil {
		return err
	}
	// One consumer at a time keeps the order when a dead connection lingers. The default delivery limit drops messages,
	// and so does -1, at their first return.
	arguments := map[string]any{"x-queue-type": "quorum", "x-single-active-consumer": true, "x-delivery-limit": math.MaxInt32}
	if s.Temporary {
		const unusedMilliseconds = 60_000
		arguments = map[string]any{"x-expires": unusedMilliseconds, "x-queue-type": "classic"}
	}
	// A queue that exists with other arguments (409) is the operator's, and is used as it is.
	if err := m.request(ctx, "PUT", "/queues/"+escape(queue),
		map[string]any{"durable": true, "auto_delete": s.Temporary, "arguments": arguments}); err != nil {
		return err
	}
	return m.request(ctx, "POST", "/bindings",
		map[string]any{"source": e.options.Exchange, "destination_queue": queue, "binding_key": topic, "arguments": map[string]any{}})
}

// management is RabbitMQ's pair of links for HTTP over AMQP.
type management struct {
	requests *goamqp.Sender
	replies  *goamqp.Receiver
}

func openManagement(ctx context.Context, client *goamqp.Conn, credited <-chan struct{}) (m management, err error) {
	const address, name = "/management", "management-link-pair"
	session, err := client.NewSession(ctx, nil)
	if err != nil {
		return m, err
	}
	paired, settled := map[string]any{"paired": true}, goamqp.SenderSettleModeSettled.Ptr()
	m.requests, err = session.NewSender(ctx, address,
		&goamqp.SenderOptions{Name: name, Properties: paired, SettlementMode: settled, SourceAddress: address})
	if err != nil {
		return m, err
	}
	m.replies, err = session.NewReceiver(ctx, address,
		&goamqp.ReceiverOptions{Name: name, Properties: paired, RequestedSenderSettleMode: settled, TargetAddress: address, Credit: 8})
	if err != nil {
		return m, err
	}
	select {
	case <-credited:
		return m, nil
	case <-ctx.Done():
		return m, ctx.Err()
	}
}

// flowWatcher tells when go-amqp, in the background, has sent credit. RabbitMQ refuses a request that comes before it.
type flowWatcher struct {
	net.Conn
	credited chan<- struct{}
}

func (w flowWatcher) Write(p []byte) (int, error) {
	var f wire.Frame
	if f.Parse(p) == nil && f.Kind == wire.Flow {
		select {
		case w.credited <- struct{}{}:
		default:
		}
	}
	return w.Conn.Write(p)
}

func (m management) request(ctx context.Context, method, path string, body map[string]any) error {
	me := "$me"
	request := &goamqp.Message{Properties: &goamqp.MessageProperties{MessageID: method, To: &path, Subject: &method, ReplyTo: &me}, Value: body}
	if err := m.requests.Send(ctx, request, nil); err != nil {
		return fmt.Errorf("%s %s: %w", method, path, err)
	}
	reply, err := m.replies.Receive(ctx, nil)
	if err != nil {
		return fmt.Errorf("%s %s: %w", method, path, err)
	}
	status := "no status"
	if reply.Properties != nil && reply.Properties.Subject != nil {
		status = *reply.Properties.Subject
	}
	if !strings.HasPrefix(status, "2") && status != "409" {
		return fmt.Errorf("%s %s: %s %.200v", method, path, status, reply.Value)
	}
	return nil
}
