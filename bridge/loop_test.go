package bridge_test

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/crossmq/crossmq/adapters/envelope"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
)

func twoWay(name string, a, b broker) []bridge.Route {
	return []bridge.Route{route(name, a.at("plant/#"), b.at("${address}")), route(name+"-back", b.at("plant/#"), a.at("${address}"))}
}

func TestTwoWayRoutes(t *testing.T) {
	for name, traits := range map[string]bridge.Traits{"with headers": {Topic: true}, "headerless": {Topic: true, Headerless: true}} {
		bubble(t, "two edges and a hub, "+name, func(t *testing.T) {
			a, b, hub := newBroker("a", traits), newBroker("b", traits), newBroker("hub", traits)
			first := start(t, twoWay("a", a, hub)...)
			start(t, twoWay("b", b, hub)...)
			a.count("plant/x", 1)
			a.count("plant/x", 1)
			synctest.Wait()
			hub.count("plant/x", 1)
			later()
			for _, at := range []broker{a, b, hub} {
				expect(t, at.peer.Name, at.bodies("plant/x"), "1 1 1")
			}
			expect(t, "warned", len(first.Warnings) > 0, traits.Headerless)
		})
		bubble(t, "an envelope without properties, "+name, func(t *testing.T) {
			a, b := topics("a"), newBroker("b", traits)
			b.peer.AcceptLoss, b.peer.Envelope = true, envelope.MQ{Options: mq.Options{Envelope: mq.MQ, PropertyControl: mq.NoProperties}}
			start(t, twoWay("r", a, b)...)
			a.count("plant/x", 1)
			later()
			expect(t, "a", a.bodies("plant/x"), "1")
			expect(t, "b", len(b.Messages("plant/x")), 1)
		})
	}
	bubble(t, "a headerless echo is known by its bytes before the receive exits", func(t *testing.T) {
		a, b := topics("a"), newBroker("b", bridge.Traits{Topic: true, Headerless: true})
		b.peer.AcceptLoss, b.peer.SendExits = true, suffix("!")
		b.peer.ReceiveExits = rewrite(func(body string) string { return body[:len(body)-1] })
		start(t, twoWay("r", a, b)...)
		a.count("plant/x", 1)
		later()
		expect(t, "both", a.bodies("plant/x")+", "+b.bodies("plant/x"), "1, 1!")
	})
	for name, strip := range map[string]func(*bridge.Route){
		"an exit that clears the properties leaves the trail": func(r *bridge.Route) {
			r.Exits = exit(func(p *bridge.Passage) {
				p.Message = new(p.Message.Edit())
				p.Message.Properties = nil
			})
		},
		"an edit that removes the trail leaves it": func(r *bridge.Route) { r.Edits.Remove = []string{bridge.TrailProperty} },
	} {
		bubble(t, name, func(t *testing.T) {
			a, b := topics("a"), topics("b")
			routes := twoWay("r", a, b)
			strip(&routes[1])
			start(t, routes...)
			a.count("plant/x", 1)
			later()
			expect(t, "both", a.bodies("plant/x")+", "+b.bodies("plant/x"), "1, 1")
		})
	}
	bubble(t, "a new message with a copied trail is no echo", func(t *testing.T) {
		a, b := topics("a"), topics("b")
		start(t, twoWay("r", a, b)...)
		a.count("plant/x", 1)
		synctest.Wait()
		answer := b.Messages("plant/x")[0]
		answer.Body = message.Text("answer")
		b.Publish("plant/x", answer)
		later()
		expect(t, "a", a.bodies("plant/x"), "1 answer")
	})
	bubble(t, "an address that grows stops at the hop limit", func(t *testing.T) {
		a := topics("a")
		r := route("r", a.at("x/#"), a.at("x/${address}"))
		r.DeadLetter = new(a.at("dead"))
		start(t, r)
		a.count("x/y", 1)
		later()
		expect(t, "copies", len(a.Messages("x/#")), 17)
		expectCause(t, a.Messages("dead")[0], message.ReasonLoop, "16")
	})
	for _, to := range []string{"x", "${address}"} {
		bubble(t, "a route from a topic to itself is warned of, as "+to, func(t *testing.T) {
			a := topics("a")
			b := start(t, route("r", a.at("x"), a.at(to)))
			a.count("x", 1)
			later()
			expect(t, "a", a.bodies("x"), "1")
			expect(t, "warned", strings.Contains(strings.Join(b.Warnings, ""), "is where its messages come from"), true)
		})
	}
	bubble(t, "one-way routes add nothing", func(t *testing.T) {
		a, b := topics("a"), topics("b")
		start(t, route("r", a.at("up/#"), b.at("${address}")), route("s", b.at("down/#"), a.at("${address}")))
		a.count("up/x", 1)
		synctest.Wait()
		expect(t, "properties", len(b.Messages("up/x")[0].Properties), 0)
	})
}

func TestAddressesCrossANarrowProtocol(t *testing.T) {
	for topic, to := range map[string]string{"fw.v1.2.status": "${address}", "all": "all"} {
		bubble(t, to, func(t *testing.T) {
			in, out := topics("in"), topics("out")
			log := newBroker("log", bridge.Traits{Topic: true, Escape: strings.NewReplacer("/", ".").Replace})
			start(t, route("r", in.at("fw/#"), log.at(to)), route("s", log.at(topic), out.at("${address}")))
			in.count("fw/v1.2/status", 1)
			synctest.Wait()
			expect(t, "restored", out.bodies("fw/v1.2/status"), "1")
			expect(t, "properties", len(out.Messages("#")[0].Properties), 0)
		})
	}
}

func TestEditsSeeTheNarrowAddressAndTheCarriedOne(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		log, out := newBroker("log", bridge.Traits{Topic: true, Escape: strings.NewReplacer("/", ".").Replace}), topics("out")
		key, err := bridge.ParseTemplate("${address} ${field:JMS_CMQ_Address}")
		must(t, err)
		r := route("r", log.at("a.b"), out.at("${address}"))
		r.Edits.Set = []bridge.Assignment{{Name: bridge.KeyField, Template: key}}
		start(t, r)
		log.publish("a.b", `{"properties":{"JMS_CMQ_Address":"a/b"},"text":"1"}`)
		expect(t, "key", string(out.Messages("a/b")[0].Key), "a.b a/b")
	})
}

func TestCheckRefuses(t *testing.T) {
	a, b, old := queues("a"), queues("b"), newBroker("old", bridge.Traits{Headerless: true})
	with := func(r bridge.Route, change func(*bridge.Route)) bridge.Route {
		change(&r)
		return r
	}
	plain := route("r", a.at("q"), b.at("q"))
	for want, routes := range map[string][]bridge.Route{
		"a queue for each direction": {plain, route("s", b.at("q"), a.at("${address}"))},
		"its own dead letters":       {with(plain, func(r *bridge.Route) { r.DeadLetter = new(a.at("q")) })},
		"accept_loss":                {route("r", a.at("q"), old.at("t"))},
		"listed twice":               {route("r", a.at("q"), b.at("t"), b.at("t"))},
		"only in a target":           {route("r", a.at("${address}"), b.at("t"))},
		"shares the consumer":        {plain, with(plain, func(r *bridge.Route) { r.Name, r.Delivery = "s", bridge.AtMostOnce })},
	} {
		if _, err := build("n", routes...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	lossy, err := build("n", with(route("r", a.at("q"), old.at("t")), func(r *bridge.Route) { r.AcceptLoss = true }))
	if err != nil || !strings.Contains(lossy.Warnings[0], "properties") {
		t.Errorf("got %v, %v", lossy, err)
	}
}
