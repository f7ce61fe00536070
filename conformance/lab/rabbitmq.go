package lab

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/Azure/go-amqp"
)

// DeclareQueue makes a durable RabbitMQ queue, classic unless arguments such
// as "x-queue-type" or "x-max-length" say otherwise. Arguments may be nil.
func (l *Lab) DeclareQueue(ctx context.Context, name string, arguments map[string]any) error {
	if arguments == nil {
		arguments = map[string]any{}
	}
	return l.ManageRabbitMQ(ctx, http.MethodPut, "/queues/"+url.PathEscape(name), map[string]any{"durable": true, "arguments": arguments})
}

// DeleteQueue removes a RabbitMQ queue with its messages.
func (l *Lab) DeleteQueue(ctx context.Context, name string) error {
	return l.ManageRabbitMQ(ctx, http.MethodDelete, "/queues/"+url.PathEscape(name), amqp.Null{})
}

// ManageRabbitMQ makes one request to RabbitMQ's management node, such as a
// POST to /bindings, and fails unless the status is 2xx.
func (l *Lab) ManageRabbitMQ(ctx context.Context, method, path string, body any) (err error) {
	// go-amqp grants credit in the background, so a request can overtake the credit for its reply.
	for range 10 {
		if err = l.manage(ctx, method, path, body); err == nil || !strings.Contains(err.Error(), "insufficient credit") {
			break
		}
	}
	return err
}

func (l *Lab) manage(ctx context.Context, method, path string, body any) error {
	conn, err := amqp.Dial(ctx, l.RabbitMQ, &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()})
	if err != nil {
		return err
	}
	defer conn.Close()
	session, err := conn.NewSession(ctx, nil)
	if err != nil {
		return err
	}
	const node, link = "/management", "management"
	paired, settled := map[string]any{"paired": true}, amqp.SenderSettleModeSettled.Ptr()
	receiver, err := session.NewReceiver(ctx, node, &amqp.ReceiverOptions{Name: link, Properties: paired, RequestedSenderSettleMode: settled})
	if err != nil {
		return err
	}
	sender, err := session.NewSender(ctx, node, &amqp.SenderOptions{Name: link, Properties: paired, SettlementMode: settled})
	if err != nil {
		return err
	}
	request := &amqp.Message{
		Properties: &amqp.MessageProperties{MessageID: "1", To: &path, Subject: &method, ReplyTo: new("$me")},
		Value:      body,
	}
	if err := sender.Send(ctx, request, nil); err != nil {
		return err
	}
	reply, err := receiver.Receive(ctx, nil)
	if err != nil {
		return err
	}
	if reply.Properties == nil || reply.Properties.Subject == nil || !strings.HasPrefix(*reply.Properties.Subject, "2") {
		return fmt.Errorf("RabbitMQ refused %s %s: %v", method, path, reply.Value)
	}
	return nil
}
