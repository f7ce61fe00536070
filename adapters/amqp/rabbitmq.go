package amqp

import (
	"context"
	"fmt"
	"net/url"
	"strings"

	goamqp "github.com/Azure/go-amqp"

	"github.com/crossmq/crossmq/bridge"
)

// escape percent-encodes a name in a RabbitMQ address.
func escape(name string) string { return strings.ReplaceAll(url.QueryEscape(name), "+", "%20") }

// bindQueue makes the queue that stands for a subscription on RabbitMQ, which has only queues to read from.
func (e *endpoint) bindQueue(ctx context.Context, queue, topic string, s bridge.Subscription) error {
	ctx, cancel := context.WithTimeout(ctx, e.options.IdleTimeout)
	defer cancel()
	socket, err := e.peer.Dial(ctx, e.peer.Hosts[0])
	if err != nil {
		return err
	}
	client, err := e.logIn(ctx, socket, containerID(s.ID, s.Instance)+".management")
	if err != nil {
		return err
	}
	defer client.Close()
	m, err := openManagement(ctx, client)
	if err != nil {
		return err
	}
	arguments := map[string]any{"x-single-active-consumer": true} // keeps the order when a dead connection lingers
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

func openManagement(ctx context.Context, client *goamqp.Conn) (m management, err error) {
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
	// The broker needs the credit before a request, and go-amqp sends it in the background: a round trip lets it out.
	_, err = client.NewSession(ctx, nil)
	return m, err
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
