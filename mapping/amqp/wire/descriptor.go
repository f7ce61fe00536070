package wire

import (
	"fmt"
	"slices"
	"strings"

	"github.com/crossmq/crossmq/message"
)

// Descriptor names one of the standard's described types. Zero is any other.
type Descriptor uint8

// Performatives (2.7), errors, outcomes (3.4), termini (3.5), transactions (4.5), SASL frames (5.3.3) and sections (3.2).
const (
	Open        Descriptor = 0x10
	Begin       Descriptor = 0x11
	Attach      Descriptor = 0x12
	Flow        Descriptor = 0x13
	Transfer    Descriptor = 0x14
	Disposition Descriptor = 0x15
	Detach      Descriptor = 0x16
	End         Descriptor = 0x17
	Close       Descriptor = 0x18
	Error       Descriptor = 0x1d

	Received Descriptor = 0x23
	Accepted Descriptor = 0x24
	Rejected Descriptor = 0x25
	Released Descriptor = 0x26
	Modified Descriptor = 0x27
	Source   Descriptor = 0x28
	Target   Descriptor = 0x29

	Coordinator        Descriptor = 0x30
	Declare            Descriptor = 0x31
	Discharge          Descriptor = 0x32
	Declared           Descriptor = 0x33
	TransactionalState Descriptor = 0x34

	SASLMechanisms Descriptor = 0x40
	SASLInit       Descriptor = 0x41
	SASLChallenge  Descriptor = 0x42
	SASLResponse   Descriptor = 0x43
	SASLOutcome    Descriptor = 0x44

	Header                Descriptor = 0x70
	DeliveryAnnotations   Descriptor = 0x71
	MessageAnnotations    Descriptor = 0x72
	Properties            Descriptor = 0x73
	ApplicationProperties Descriptor = 0x74
	Data                  Descriptor = 0x75
	Sequence              Descriptor = 0x76
	Value                 Descriptor = 0x77
	Footer                Descriptor = 0x78
)

// The descriptors of the two filters that JMS needs, by code and by name.
const (
	SelectorCode = 0x0000468C00000004
	SelectorName = "apache.org:selector-filter:string"
	NoLocalCode  = 0x0000468C00000003
	NoLocalName  = "apache.org:no-local-filter:list"
)

// names holds the middle part of each symbolic descriptor, amqp:NAME:TYPE.
var names = [...]string{
	Open: "open", Begin: "begin", Attach: "attach", Flow: "flow", Transfer: "transfer", Disposition: "disposition",
	Detach: "detach", End: "end", Close: "close", Error: "error",
	Accepted: "accepted", Rejected: "rejected", Released: "released", Modified: "modified", Source: "source", Target: "target",
	Received: "received", Coordinator: "coordinator", Declare: "declare", Discharge: "discharge", Declared: "declared",
	TransactionalState: "transactional-state", SASLMechanisms: "sasl-mechanisms", SASLInit: "sasl-init",
	SASLChallenge: "sasl-challenge", SASLResponse: "sasl-response", SASLOutcome: "sasl-outcome",
	Header: "header", DeliveryAnnotations: "delivery-annotations", MessageAnnotations: "message-annotations",
	Properties: "properties", ApplicationProperties: "application-properties",
	Data: "data", Sequence: "amqp-sequence", Value: "amqp-value", Footer: "footer",
}

func (d Descriptor) String() string {
	if int(d) < len(names) && names[d] != "" {
		return names[d]
	}
	return fmt.Sprintf("descriptor %#02x", uint8(d))
}

func descriptorOf(v message.Value) Descriptor {
	if v.Type() == message.ULong && v.Bits() < uint64(len(names)) {
		return Descriptor(v.Bits())
	}
	if rest, ok := strings.CutPrefix(v.Str(), "amqp:"); ok && v.Type() == message.Symbol {
		name, _, _ := strings.Cut(rest, ":")
		for d := range names {
			if names[d] == name {
				return Descriptor(d)
			}
		}
	}
	return 0
}

// List returns a described list as a value.
func (d Descriptor) List(fields ...message.Value) message.Value {
	return message.DescribedValue(ULong(uint64(d)), message.ListValue(fields...))
}

// DescriptorOf returns the descriptor of a described value, or zero.
func DescriptorOf(v message.Value) Descriptor {
	if v.Type() != message.Described {
		return 0
	}
	return descriptorOf(v.Items()[0])
}

// Has reports whether a field that may have many symbols holds this one.
func Has(field message.Value, symbol string) bool {
	return field.Str() == symbol || slices.ContainsFunc(field.Items(), func(v message.Value) bool { return v.Str() == symbol })
}

// LookUp returns a map's value for a symbol.
func LookUp(m message.Value, key string) message.Value {
	for pair := range slices.Chunk(m.Items(), 2) {
		if len(pair) == 2 && pair[0].Str() == key {
			return pair[1]
		}
	}
	return message.Value{}
}

// Field returns field i of a described list, or the absent value.
func Field(v message.Value, i int) message.Value {
	if v.Type() != message.Described || i >= len(v.Items()[1].Items()) {
		return message.Value{}
	}
	return v.Items()[1].Items()[i]
}
