package amqp

import (
	"time"

	"github.com/crossmq/crossmq/adapters/amqp/listener" //nolint:depguard // it is this adapter's own
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/access"
)

// ListenerOptions are the settings of an AMQP 1.0 listener.
type ListenerOptions struct {
	IdleTimeout            time.Duration   `yaml:"idle_timeout" help:"How long a client may be silent, or take nothing that is written, before it counts as gone."`
	TextBody               string          `yaml:"text_body" enum:"value,data" help:"The section that text is sent in."`
	PropertyNames          string          `yaml:"property_names" enum:"any,jms" help:"jms sends a property whose name is no JMS identifier under one that is. The name is restored when crossmq reads it."`
	MaxTransactionMessages int             `yaml:"max_transaction_messages" min:"1" help:"The most messages that a connection may have sent in transactions that are not over."`
	MaxTransactionBytes    bridge.ByteSize `yaml:"max_transaction_bytes" help:"The same bound in bytes. One message is always let through."`
}

// ListenerDefaults returns the settings of a listener that names none.
func ListenerDefaults() ListenerOptions {
	d := Defaults()
	return ListenerOptions{
		IdleTimeout: time.Minute, TextBody: d.TextBody, PropertyNames: d.PropertyNames,
		MaxTransactionMessages: 100_000, MaxTransactionBytes: 128 << 20,
	}
}

// Listen checks the settings and returns the endpoint. It does not take the address.
func Listen(s hub.Setup, o ListenerOptions) (*hub.Hub, error) {
	if err := checkIdleTimeout(o.IdleTimeout); err != nil {
		return nil, err
	}
	shared := dialect{TextBody: o.TextBody, PropertyNames: o.PropertyNames}
	server := &listener.Server{
		IdleTimeout: o.IdleTimeout, MaxMessageSize: min(s.MaxMessageSize, maxMessageSize), Profile: shared.profile(""),
		MaxTransactionMessages: o.MaxTransactionMessages, MaxTransactionBytes: int(o.MaxTransactionBytes),
		Check: func(address string) error {
			_, err := parseNode(address)
			return err
		},
	}
	server.Profile.AnyUser = true
	return hub.New(s, hub.Protocol{
		Describe: describe, Wildcards: access.Dots(), Gather: true, Serve: server.Serve,
		Check: func(name string) error { return server.Check("queue:///" + name) },
	})
}
