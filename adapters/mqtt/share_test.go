package mqtt_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/adapters/mqtt"
	"github.com/crossmq/crossmq/adapters/mqtt/mqtttest"
	"github.com/crossmq/crossmq/bridge"
)

func replica(instance string, role bridge.Role) bridge.Subscription {
	s := subscription("t")
	s.Instance, s.Role = instance, role
	return s
}

func TestSessionKeepsItsBacklogThroughEachChangeOfRole(t *testing.T) {
	t.Parallel()
	eachVersion(t, func(t *testing.T, broker *mqtttest.Broker, o mqtt.Options) {
		open := func(instance string, role bridge.Role) bridge.Source {
			return openSource(t, endpoint(t, broker.Addr(), o), replica(instance, role))
		}
		comesToHave := func(session, filter string) {
			for ctx := patient(t); !slices.Equal(broker.Filters(session), []string{filter}); time.Sleep(10 * time.Millisecond) {
				must(t, ctx.Err())
			}
		}
		sink := openSink(t, endpoint(t, broker.Addr(), o))
		must(t, open("a", bridge.Copying).Close(patient(t)))
		send(t, sink, outbound("t", "backlog"))

		a, b := open("a", bridge.Sharing), open("b", bridge.Sharing)
		expect(t, a, false, "backlog")
		time.Sleep(1500 * time.Millisecond)
		if len(broker.Filters("in-a")) != 2 {
			t.Error("the old subscription ended before its backlog did")
		}
		a.Settle(1)
		comesToHave("in-a", "$share/in/t")
		send(t, sink, outbound("t", numbers(0, 4)...))
		expect(t, a, true, "0", "2")
		expect(t, b, true, "1", "3")

		must(t, a.Close(patient(t)))
		send(t, sink, outbound("t", "4", "5"))
		o.Retired = []string{"a"}
		a = open("a", bridge.Sharing)
		send(t, sink, outbound("t", "6", "7"))
		expect(t, a, true, "4")
		expect(t, b, true, "5", "6", "7")

		must(t, b.Close(patient(t)))
		b = open("b", bridge.Copying)
		comesToHave("in-b", "t")
		send(t, sink, outbound("t", "8", "9"))
		expect(t, b, true, "8", "9")
	})
}

func TestLeadersPassOneSessionOn(t *testing.T) {
	eachVersion(t, func(t *testing.T, broker *mqtttest.Broker, o mqtt.Options) {
		for _, o.ClientID = range []string{"", "given"} {
			first := openSource(t, endpoint(t, broker.Addr(), o), replica("a", bridge.Elected))
			send(t, openSink(t, endpoint(t, broker.Addr(), mqtt.Defaults())), outbound("t", "0"))
			expect(t, first, false, "0")
			must(t, first.Close(patient(t)))
			expect(t, openSource(t, endpoint(t, broker.Addr(), o), replica("b", bridge.Elected)), true, "0")
		}
	})
}

func TestReplicasHaveTheirOwnClientIDs(t *testing.T) {
	eachVersion(t, func(t *testing.T, broker *mqtttest.Broker, o mqtt.Options) {
		o.ClientID = "given"
		for _, instance := range []string{"a", "b"} {
			e := endpoint(t, broker.Addr(), o)
			openSource(t, e, replica(instance, bridge.Sharing))
			sink, err := e.OpenSink(patient(t), bridge.Publication{ID: "to", Instance: instance})
			must(t, err)
			t.Cleanup(func() { _ = sink.Close(patient(t)) })
		}
		if got := broker.Sessions(); !slices.Equal(got, []string{"given-a", "given-b", "given-to-a", "given-to-b"}) {
			t.Errorf("sessions %q", got)
		}

		o.ClientID = strings.Repeat("x", 65535)
		_, err := endpoint(t, broker.Addr(), o).OpenSource(patient(t), replica("a", bridge.Sharing))
		fails(t, err, "with its suffix")
	})
}

func TestTakeoverOfTheSessionIsExplained(t *testing.T) {
	host := script(t, packets.Properties{}, func(p peer) {
		p.grant(1)
		p.send(&packets.Disconnect{ReasonCode: packets.DisconnectSessionTakenOver, Properties: &packets.Properties{}})
	})
	source, err := endpoint(t, host, mqtt.Defaults()).OpenSource(patient(t), replica("a", bridge.Sharing))
	if err == nil {
		_, err = source.Receive(patient(t))
		_ = source.Close(patient(t))
	}
	fails(t, err, `another bridge has connected as "in-a"; give each replica its own instance`)
}

func TestBrokerWithoutSharedSubscriptionsIsRefused(t *testing.T) {
	host := script(t, packets.Properties{SharedSubAvailable: new(byte(0))}, peer.ignore)
	_, err := endpoint(t, host, mqtt.Defaults()).OpenSource(patient(t), replica("a", bridge.Sharing))
	fails(t, err, "replicas: one")
}
