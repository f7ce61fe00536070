package amqp

import (
	"slices"
	"strings"

	"github.com/crossmq/crossmq/message"
)

// placeKinds is indexed by the value of a destination annotation.
var placeKinds = [...]message.PlaceKind{message.Queue, message.Topic, message.TemporaryQueue, message.TemporaryTopic}

// placeKind reads a destination annotation in its present or its older form.
func placeKind(v message.Value) message.PlaceKind {
	if n, ok := v.Int(); ok && n >= 0 && n < int64(len(placeKinds)) {
		return placeKinds[n]
	}
	kind := 0
	if strings.Contains(v.Str(), "topic") {
		kind = 1
	} else if !strings.Contains(v.Str(), "queue") {
		return ""
	}
	if strings.Contains(v.Str(), "temporary") {
		kind += 2
	}
	return placeKinds[kind]
}

func kindAnnotation(kind message.PlaceKind) message.Value {
	return message.Signed(message.Byte, int64(slices.Index(placeKinds[:], kind)))
}

// splitPlace returns the address and kind that stand for a place. A queue manager has no field, so it stays in the address.
func splitPlace(uri string) (address string, kind message.PlaceKind) {
	p := message.ParsePlace(uri)
	if p.Manager != "" {
		return uri, p.Kind
	}
	return p.Name, p.Kind
}

// places reverses splitPlace. It remembers its last answer, as a stream's messages mostly name one place.
type places struct {
	address, uri string
	kind         message.PlaceKind
}

func (p *places) join(address string, kind message.PlaceKind) string {
	if kind == "" || kind == message.Queue && message.ParsePlace(address).Manager != "" {
		return address
	}
	if address != p.address || kind != p.kind {
		p.uri, p.kind = message.Place{Kind: kind, Name: address}.String(), kind
		p.address = p.uri[len(p.uri)-len(address):]
	}
	return p.uri
}
