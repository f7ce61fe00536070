package amqp

import (
	"fmt"
	"net/url"
	"strings"

	mapping "github.com/crossmq/crossmq/mapping/amqp"
	"github.com/crossmq/crossmq/message"
)

// The brokers that have a dialect, as the setting names them.
const (
	generic    = "generic"
	rabbitMQ   = "rabbitmq"
	artemis    = "artemis"
	ibmMQ      = "ibmmq"
	serviceBus = "servicebus"
	solace     = "solace"
)

// dialect is the settings, once it is known which broker answered.
type dialect Options

func newDialect(o Options, brokerProperties map[string]any) dialect {
	if o.Dialect == "auto" {
		product, _ := brokerProperties["product"].(string)
		switch product = strings.ToLower(product); {
		case strings.Contains(product, rabbitMQ):
			o.Dialect = rabbitMQ
		case strings.Contains(product, artemis):
			o.Dialect = artemis
		default:
			o.Dialect = generic
		}
	}
	if o.Dialect == serviceBus && o.Prefetch == 0 {
		o.Prefetch = 100
	}
	return dialect(o)
}

// profile says what the broker takes from a connection of that user.
func (d dialect) profile(user string) mapping.Profile {
	p := mapping.Profile{User: user, TextAsData: d.TextBody == "data", JMSNames: d.PropertyNames == "jms"}
	switch d.Dialect {
	case rabbitMQ:
		// It takes the x-basic ones, unchecked, for a ttl and a priority that the header lacks.
		p.Reserved = []string{"x-cc", "x-basic-expiration", "x-basic-priority"}
		p.OnlyStrings = []string{"x-stream-filter-value"}
	case artemis:
		p.Reserved, p.KeyProperty, p.ScheduledFirst = []string{"x-opt-routing-type"}, "_AMQ_DUPL_ID", true
	case ibmMQ:
		p.NoAnnotations, p.NeedsTo = true, true
		p.TakesID = func(id message.Value) bool { return id.Type() == message.String || id.Type() == message.Bytes }
	case serviceBus:
		const longestID = 128
		p.Reserved = []string{
			"x-opt-enqueued-time", "x-opt-sequence-number", "x-opt-enqueue-sequence-number", "x-opt-locked-until",
			"x-opt-lock-token", "x-opt-deadletter-source", "x-opt-message-state", "x-opt-partition-id",
		}
		p.TakesID, p.KeyIsID = func(id message.Value) bool { return len(id.Str()) <= longestID }, true
	}
	return p
}

// target returns the link address of a node. A literal name is never read as the broker's own syntax.
func (d dialect) target(n node, literal bool) (string, error) {
	if syntax := d.syntaxIn(n.name); literal && syntax != "" {
		return "", fmt.Errorf("address %.200q comes from a message, and %q has a meaning to the broker", n.name, syntax)
	}
	switch {
	case d.Dialect == rabbitMQ && n.topic:
		return "/exchanges/" + escape(d.Exchange) + "/" + escape(n.name), nil
	case d.Dialect == rabbitMQ && (literal || !strings.HasPrefix(n.name, "/")):
		return "/queues/" + escape(n.name), nil
	case d.Dialect == solace && n.topic:
		return "topic://" + n.name, nil
	default:
		return n.name, nil
	}
}

// namesNode reports whether a RabbitMQ address starts so that all the rest is a queue's name or a routing key.
func namesNode(prefix string) bool {
	return strings.HasPrefix(prefix, "/queues/") || strings.HasPrefix(prefix, "/exchanges/") && strings.Count(prefix, "/") > 2
}

// complete returns such a start with a rest that comes from a message.
func (d dialect) complete(prefix, rest string) (string, error) {
	if start, isQueue := strings.CutPrefix(prefix, "/queues/"); isQueue {
		if _, err := d.target(node{name: start + rest}, true); err != nil {
			return "", err
		}
	}
	return prefix + escape(rest), nil
}

// replyTarget is target for a reply address. RabbitMQ's clients give theirs in its syntax.
func (d dialect) replyTarget(n node) (string, error) {
	if d.Dialect != rabbitMQ {
		return d.target(n, true)
	}
	const directReply = "amq.rabbitmq.reply-to."
	queue, isQueue := strings.CutPrefix(n.name, "/queues/")
	topic, isTopic := strings.CutPrefix(n.name, "/exchanges/"+escape(d.Exchange)+"/")
	var err error
	if isQueue {
		n.topic = false
		n.name, err = url.PathUnescape(queue)
	} else if isTopic {
		n.topic = true
		n.name, err = url.PathUnescape(topic)
	}
	if err != nil {
		return "", fmt.Errorf("reply address: %w", err)
	}
	return d.target(n, !strings.HasPrefix(n.name, directReply))
}

// syntaxIn returns the part of name that would make the broker look beyond a plain queue or topic, or "".
func (d dialect) syntaxIn(name string) string {
	var prefixes, parts []string
	switch d.Dialect {
	case rabbitMQ: // its names are percent-encoded
		prefixes = []string{"amq.rabbitmq."}
	case artemis:
		prefixes, parts = []string{"activemq.", "$"}, []string{"://", "::", "?", "*", "#"}
	case ibmMQ:
		prefixes, parts = []string{"system.", "$"}, []string{"://", "?", "@"}
	case serviceBus:
		prefixes, parts = []string{"/"}, []string{"://", "$", "?", "..", "/subscriptions/"}
	case solace:
		prefixes, parts = []string{"#"}, []string{"://"}
	default:
		prefixes, parts = []string{"activemq.", "$", "/", "#"}, []string{"://", "::", "?", ",", ";", "/$"}
	}
	name = strings.ToLower(name)
	for _, prefix := range prefixes {
		if strings.HasPrefix(name, prefix) {
			return prefix
		}
	}
	for _, part := range parts {
		if strings.Contains(name, part) {
			return part
		}
	}
	return ""
}
