package amqp

import (
	"errors"
	"fmt"
	"time"
)

// Options are the settings of an AMQP 1.0 endpoint.
type Options struct {
	Dialect       string        `yaml:"dialect" enum:"auto,generic,rabbitmq,artemis,ibmmq,servicebus,solace" help:"The broker's address forms and quirks. auto recognises RabbitMQ and Artemis, and takes any other broker as generic."`
	SASL          string        `yaml:"sasl" enum:"auto,plain,external,anonymous,none" help:"How to log in. auto is plain with a user, else external with a client certificate if the broker offers it, else anonymous."`
	IdleTimeout   time.Duration `yaml:"idle_timeout" help:"How long the broker may be silent before the connection counts as dead. 0 is 8s, or 1m on Service Bus and where the broker refuses so short a time."`
	Prefetch      int           `yaml:"prefetch" help:"The most messages that a source holds unsettled, if fewer than its route allows. 0 leaves it to the route, or is 100 on Service Bus, whose locks expire."`
	Exchange      string        `yaml:"exchange" help:"The RabbitMQ exchange behind topic:// addresses."`
	TextBody      string        `yaml:"text_body" enum:"value,data" help:"The section that text is sent in. RabbitMQ's AMQP 0-9-1 consumers need data."`
	PropertyNames string        `yaml:"property_names" enum:"any,jms" help:"jms sends a property whose name is no JMS identifier under one that is. The name is restored when crossmq reads it."`
}

// Defaults returns the settings of an endpoint that names none.
func Defaults() Options {
	return Options{
		Dialect: "auto", SASL: "auto", Exchange: "amq.topic", TextBody: "value", PropertyNames: "any",
	}
}

func (o Options) check() error {
	switch {
	case o.Prefetch < 0:
		return errors.New("prefetch must not be negative")
	case o.Exchange == "":
		return errors.New("exchange must not be empty")
	case o.IdleTimeout == 0:
		return nil
	}
	return checkIdleTimeout(o.IdleTimeout)
}

func checkIdleTimeout(d time.Duration) error {
	const shortest = 100 * time.Millisecond
	if d < shortest || d > 24*time.Hour {
		return fmt.Errorf("idle_timeout must be from %v to 24h", shortest)
	}
	return nil
}

// timeouts say how long a broker may send nothing at all, and how long one that is alive may keep us waiting.
type timeouts struct{ silence, patience time.Duration }

// timeouts by default leave the time to reconnect within 10 s of a link's death.
func (o Options) timeouts() timeouts {
	switch {
	case o.IdleTimeout != 0:
		return timeouts{o.IdleTimeout, o.IdleTimeout}
	case o.Dialect == serviceBus:
		return timeouts{time.Minute, time.Minute}
	default:
		return timeouts{8 * time.Second, time.Minute}
	}
}
