package amqp

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Options are the settings of an AMQP 1.0 endpoint.
type Options struct {
	Dialect       string        `yaml:"dialect" enum:"auto,generic,rabbitmq,artemis,ibmmq,servicebus,solace" help:"The broker's address forms and quirks. auto recognises RabbitMQ and Artemis, and takes any other broker as generic."`
	SASL          string        `yaml:"sasl" enum:"auto,plain,external,anonymous,none" help:"How to log in. auto is plain with a user, else external with a client certificate if the broker offers it, else anonymous."`
	IdleTimeout   time.Duration `yaml:"idle_timeout" help:"How long the broker may be silent before the connection counts as dead."`
	Prefetch      int           `yaml:"prefetch" help:"The most messages that a source holds unsettled, if fewer than its route allows. 0 leaves it to the route, or is 100 on Service Bus, whose locks expire."`
	Exchange      string        `yaml:"exchange" help:"The RabbitMQ exchange behind topic:// addresses."`
	TextBody      string        `yaml:"text_body" enum:"value,data" help:"The section that text is sent in. RabbitMQ's AMQP 0-9-1 consumers need data."`
	PropertyNames string        `yaml:"property_names" enum:"any,jms" help:"jms sends a property whose name is no JMS identifier under one that is. The name is restored when crossmq reads it."`
}

// Defaults returns the settings of an endpoint that names none.
func Defaults() Options {
	return Options{
		Dialect: "auto", SASL: "auto", IdleTimeout: time.Minute,
		Exchange: "amq.topic", TextBody: "value", PropertyNames: "any",
	}
}

func (o Options) check() error {
	const shortest = 100 * time.Millisecond
	switch {
	case o.IdleTimeout < shortest || o.IdleTimeout > 24*time.Hour:
		return fmt.Errorf("idle_timeout must be from %v to 24h", shortest)
	case o.Prefetch < 0:
		return errors.New("prefetch must not be negative")
	case o.Exchange == "":
		return errors.New("exchange must not be empty")
	}
	return errors.Join(
		oneOf("dialect", o.Dialect, "auto", "generic", "rabbitmq", "artemis", "ibmmq", "servicebus", "solace"),
		oneOf("sasl", o.SASL, "auto", "plain", "external", "anonymous", "none"),
		oneOf("text_body", o.TextBody, "value", "data"),
		oneOf("property_names", o.PropertyNames, "any", "jms"))
}

func oneOf(setting, value string, choices ...string) error {
	if slices.Contains(choices, value) {
		return nil
	}
	return fmt.Errorf("%s is %q, but must be one of %s", setting, value, strings.Join(choices, ", "))
}
