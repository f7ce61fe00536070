package bridge

import (
	"net/url"
	"slices"
	"strings"

	"github.com/crossmq/crossmq/message"
)

// Stage is how far a message has come.
type Stage string

// The stages. They are stored with messages, so their names stay.
const (
	Undecoded Stage = "undecoded" // the source could not read it: the body holds its protocol's bytes
	Arrived   Stage = "arrived"   // as the source gave it: receive exits and the envelope come next
	Admitted  Stage = "admitted"  // decoded: the route's exits come next
	Routed    Stage = "routed"    // through the exits: conversion comes next
)

// Terms is what a disk queue remembers beside a message: where it was going, how far it had come,
// and the policy that held at the time.
type Terms struct {
	Route  string
	Target string // ENDPOINT:ADDRESS, or "" for all of the route's
	Stage  Stage
	// Address is set if an exit chose one.
	Address         string
	Delivery        Delivery
	DeadLetter      string
	Failed, Expired Policy
	// Named is "true" if a replay named the route before its selector could be asked.
	Named string

	text string
}

func (t *Terms) fields() map[string]*string {
	return map[string]*string{
		"route": &t.Route, "to": &t.Target, "stage": (*string)(&t.Stage), "address": &t.Address,
		"delivery": (*string)(&t.Delivery), "dead_letter": &t.DeadLetter,
		"failed": (*string)(&t.Failed), "expired": (*string)(&t.Expired), "named": &t.Named,
	}
}

// ParseTerms reads a Message.Terms. What is missing or unreadable stays empty.
func ParseTerms(text string) *Terms {
	t := &Terms{text: text}
	values, _ := url.ParseQuery(text)
	for name, field := range t.fields() {
		*field = values.Get(name)
	}
	return t
}

// sealed returns the terms with their text form, after which they do not change.
func (t Terms) sealed() *Terms {
	values := url.Values{}
	for name, field := range t.fields() {
		if *field != "" {
			values.Set(name, *field)
		}
	}
	t.text = values.Encode()
	return &t
}

// termsCache spares the parsing of terms, which seldom differ from one message to the next.
type termsCache [2]*Terms

func (c *termsCache) of(m *message.Message) *Terms {
	for _, t := range c {
		if t != nil && t.text == m.Terms {
			return t
		}
	}
	c[0], c[1] = ParseTerms(m.Terms), c[0]
	return c[0]
}

// The disk queues that the engine names.
const (
	DeadLetterQueue = "dead-letters"
	storePrefix     = "route/"
	replayPrefix    = "replay/"
)

func storeQueue(r *Route, to Port) string {
	return storePrefix + r.Name + "/" + Identifier(to.String())
}

// Owned reports whether a disk queue is one that the engine makes for a route.
func Owned(queue string) bool {
	return IsStoreQueue(queue) || strings.HasPrefix(queue, replayPrefix)
}

// IsStoreQueue reports whether a disk queue holds what a route has stored for one of its targets.
func IsStoreQueue(queue string) bool { return strings.HasPrefix(queue, storePrefix) }

// Reads reports whether a route reads the disk queue.
func (b *Bridge) Reads(queue string) bool {
	plan := b.plan.Load()
	reads := func(c *consumer) bool { return c.from.Peer == plan.disk && c.from.Address == queue }
	return slices.ContainsFunc(plan.consumers, func(c *consumer) bool {
		return reads(c) || slices.ContainsFunc(c.lanes, func(l *lane) bool { return l.former != nil && reads(l.former.consumer) })
	})
}
