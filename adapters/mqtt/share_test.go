package mqtt_test

import (
	"net"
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
		e := endpoint(t, broker.Addr(), o) // a reload that changes only the route keeps its endpoint
		open := func(instance string, role bridge.Role) bridge.Source {
			return openSource(t, e, replica(instance, role))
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
		e = endpoint(t, broker.Addr(), o)
		a = open("a", bridge.Sharing)
		send(t, sink, outbound("t", "6", "7"))
		expect(t, a, true, "4")
		expect(t, b, true, "5", "6", "7")

		must(t, b.Close(patient(t)))
		send(t, sink, outbound("t", "shared"))
		if o.Version == mqtt.Version311 { // whose messages do not say which subscription they came by
			o.Retired = []string{"b"}
			e = endpoint(t, broker.Addr(), o)
		}
		b = open("b", bridge.Copying)
		expect(t, b, true, "shared")
		comesToHave("in-b", "t")
		send(t, sink, outbound("t", "8", "9"))
		expect(t, b, true, "8", "9")
	})
}

// The broker takes t and $share/in/t for one subscription, as EMQX did before 5.4.
func TestResumingNeverLeavesTheSessionWithoutASubscription(t *testing.T) {
	t.Parallel()
	for role, want := range map[bridge.Role]string{
		bridge.Alone: "+t", bridge.Copying: "+t", bridge.Sharing: "+$share/in/t -t +$share/in/t",
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			requests := make(chan []string, 1)
			host := listen(t, func(conn net.Conn) {
				p, seen := peer{Conn: conn}, []string(nil)
				for packet, err := packets.ReadPacket(p); err == nil; packet, err = packets.ReadPacket(p) {
					switch request := packet.Content.(type) {
					case *packets.Connect:
						p.send(&packets.Connack{SessionPresent: true, Properties: &packets.Properties{}})
						_ = p.SetReadDeadline(time.Now().Add(4 * time.Second))
					case *packets.Pingreq:
						p.send(&packets.Pingresp{})
					case *packets.Subscribe:
						seen = append(seen, "+"+request.Subscriptions[0].Topic)
						p.send(&packets.Suback{PacketID: request.PacketID, Reasons: []byte{1}, Properties: &packets.Properties{}})
					case *packets.Unsubscribe:
						seen = append(seen, "-"+request.Topics[0])
					}
				}
				requests <- seen
			})
			openSource(t, endpoint(t, host, mqtt.Defaults()), replica("a", role))
			same(t, strings.Join(<-requests, " "), want)
		})
	}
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
