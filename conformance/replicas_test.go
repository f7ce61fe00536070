//go:build lab

package conformance

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossmq/crossmq/adapters/kafka"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/netx"
)

const (
	replicaLeads   = `msg="this replica leads"`
	replicaStands  = "this replica stands by"
	replicaYields  = "this replica leads no more"
	replicaSession = "session_timeout=4s"
)

// replica is one running instance of a configuration.
type replica struct {
	*lab.Process
	signal func(syscall.Signal)
}

// startReplica gives the instance to the configuration as POD_NAME.
func startReplica(t *testing.T, config, instance string) replica {
	t.Helper()
	path := filepath.Join(t.TempDir(), "crossmq.yaml")
	mustSucceed(t, os.WriteFile(path, []byte("instance: ${POD_NAME}\n"+config), 0o600))
	command := lab.Command(t, "run", "-c", path)
	command.Env = append(os.Environ(), "POD_NAME="+instance)
	return replica{lab.Start(t, command), func(s syscall.Signal) { mustSucceed(t, command.Process.Signal(s)) }}
}

// replicaUp starts a replica, and waits until its log has the text.
func replicaUp(t *testing.T, config, instance, text string) replica {
	t.Helper()
	r := startReplica(t, config, instance)
	r.WaitLog(text, 1)
	return r
}

// replicaShares waits until Kafka says that the group's partitions are shared out evenly among these instances.
func replicaShares(t *testing.T, group string, each int, instances ...string) {
	t.Helper()
	client := kafkaClient(t)
	eventually(t, fmt.Sprint(each, " partitions on each of ", instances), func() bool {
		response, err := (&kmsg.DescribeGroupsRequest{Groups: []string{group}}).RequestWith(t.Context(), client)
		mustSucceed(t, err)
		g, even := response.Groups[0], 0
		for _, m := range g.Members {
			var share kmsg.ConsumerMemberAssignment
			for _, instance := range instances {
				if strings.HasSuffix(*m.InstanceID, "."+instance) && share.ReadFrom(m.MemberAssignment) == nil && len(share.Topics) == 1 && len(share.Topics[0].Partitions) == each {
					even++
				}
			}
		}
		return g.State == "Stable" && even == len(instances) && even == len(g.Members)
	})
}

// replicaLoad has franz-go write numbered records to all 12 partitions, a key to each, until stop.
func replicaLoad(t *testing.T, topic string) (stop func() int) {
	return kafkaFlow(t, topic, 12, kgo.RecordPartitioner(kgo.ManualPartitioner()))
}

func TestReplicasShareTwelvePartitions(t *testing.T) {
	t.Parallel()
	for _, delivery := range []string{"at_least_once", "exactly_once"} {
		t.Run(delivery, func(t *testing.T) {
			t.Parallel()
			in, out := kafkaTopic(t, 12, nil), kafkaTopic(t, 3, nil)
			group := lab.Name("group")
			broker := suiteBroker{listener: lab.Get(t).Kafka, settings: replicaSession + "&group=" + group}
			config := oneRoute(broker, in, broker, out) + "    delivery: " + delivery + "\n"
			stop, progress := replicaLoad(t, in), kafkaProgress(t, out)
			victim := startReplica(t, config, "a")
			startReplica(t, config, "b")
			startReplica(t, config, "c")
			replicaShares(t, group, 4, "a", "b", "c")
			victim.WaitLog("target connected", 1)
			progress()
			progress()
			victim.Kill()
			replicaShares(t, group, 6, "b", "c")
			progress()
			startReplica(t, config, "d")
			replicaShares(t, group, 4, "b", "c", "d")
			progress()
			n := stop()
			if t.Logf("%d records", n); delivery == "exactly_once" {
				kafkaOnce(t, out, n)
			} else {
				replicaNoGaps(t, out, n)
			}
		})
	}
}

// replicaNoGaps reads n different records, none of which may come before an earlier one of its key.
func replicaNoGaps(t *testing.T, topic string, n int) {
	t.Helper()
	reader, next := kafkaClient(t, kgo.ConsumeTopics(topic)), map[string]int{}
	for n > 0 {
		for _, r := range kafkaPoll(t, reader, 1) {
			got, err := strconv.Atoi(string(r.Value))
			switch key := string(r.Key); {
			case err != nil || got > next[key]:
				t.Fatalf("key %s has %s before %d", key, r.Value, next[key])
			case got == next[key]:
				next[key]++
				n--
			}
		}
	}
}

// replicaTally reads until it has the numbered messages first to last. It returns how many each instance forwarded,
// and how many were repeats.
func replicaTally(g *getter, first, last int) (by map[string]int, repeats int) {
	g.t.Helper()
	by = map[string]int{}
	for seen := map[int]bool{}; len(seen) <= last-first; {
		line := g.next()
		var m struct {
			Text       string
			Properties struct{ Via string }
		}
		mustSucceed(g.t, json.Unmarshal([]byte(line), &m))
		digits, _, _ := strings.Cut(m.Text, " ")
		n, err := strconv.Atoi(digits)
		mustSucceed(g.t, err)
		if n < first || seen[n] {
			repeats++
			continue
		}
		seen[n] = true
		by[m.Properties.Via]++
	}
	return by, repeats
}

// replicaRoute forwards to the lab's Mosquitto, with the instance in a property, and has Kafka to elect through.
func replicaRoute(t *testing.T, source suiteBroker, in string) (config string, reader *getter) {
	l := lab.Get(t)
	target, out := suiteBroker{listener: l.MQTT}, lab.Name("out")
	config = strings.Replace(oneRoute(source, in, target, out), "routes:", fmt.Sprintf("  votes: {connect: %q}\nroutes:", l.Kafka+"?"+replicaSession), 1)
	return config + "    set: {via: \"${POD_NAME}\"}\n    max_in_flight: 20\n", target.get(t, out)
}

// onReplicaSources runs test on the brokers that share message by message.
func onReplicaSources(t *testing.T, test func(*testing.T, suiteBroker)) {
	onEach(t, slices.DeleteFunc(suiteBrokers(t), func(b suiteBroker) bool { return b.name == "Kafka" || b.name == "MQTT311" }), test)
	onNative(t, test)
}

func TestReplicasShareQueuesAndSubscriptions(t *testing.T) {
	onReplicaSources(t, func(t *testing.T, b suiteBroker) {
		in := b.address(t)
		config, reader := replicaRoute(t, b, in)
		config += "    replicas: share\n"
		victim := replicaUp(t, config, "a", "source connected")
		replicaUp(t, config, "b", "source connected")
		replicaUp(t, config, "c", "source connected")
		b.put(t, in, numbered(1, 1500)...)
		if by, repeats := replicaTally(reader, 1, 1500); len(by) != 3 || repeats > 0 {
			t.Fatalf("shares %v, with %d repeats", by, repeats)
		}

		// The victim dies with messages in hand. On MQTT its share goes on gathering until it is back.
		victim.signal(syscall.SIGSTOP)
		b.put(t, in, numbered(1501, 2500)...)
		victim.Kill()
		b.put(t, in, numbered(2501, 3000)...)
		if b.reading == copiedToSubscribers {
			startReplica(t, config, "a")
		}
		replicaTally(reader, 1501, 3000)
	})
}

// An instance's session that has a subscription of its own, with a backlog, begins to share. Later it is retired.
func TestReplicasChangeTheirMQTTSessions(t *testing.T) {
	l := lab.Get(t)
	onEach(t, []suiteBroker{{name: "Mosquitto", listener: l.MQTT}, {name: "Artemis", listener: l.MQTTWS}}, func(t *testing.T, b suiteBroker) {
		in := lab.Name("in")
		config, reader := replicaRoute(t, b, in)
		expect := func(first, last int) (by map[string]int) {
			t.Helper()
			by, repeats := replicaTally(reader, first, last)
			if repeats > 0 {
				t.Fatalf("messages %d to %d: %d repeats", first, last, repeats)
			}
			return by
		}
		replicaUp(t, config, "a", "source connected").Stop()
		config += "    replicas: share\n"
		b.put(t, in, numbered(1, 500)...)
		a := replicaUp(t, config, "a", "ended the subscription")
		expect(1, 500)
		replicaUp(t, config, "b", "source connected")
		b.put(t, in, numbered(501, 600)...)
		if by := expect(501, 600); len(by) != 2 {
			t.Errorf("shares %v", by)
		}

		a.Stop()
		b.put(t, in, numbered(601, 700)...)
		keepsShare := b.name == "Mosquitto" // Artemis gives all to those that are there
		if !keepsShare {
			expect(601, 700)
		}
		a = replicaUp(t, strings.Replace(config, "source: {", "source: {retired: [a], ", 1), "a", "source connected")
		if keepsShare {
			expect(601, 700)
		}
		a.Stop()
		b.put(t, in, numbered(701, 800)...)
		expect(701, 800)
	})
}

// With no setting but the instance, each replica has a session of its own that is sent everything.
func TestReplicasEachGetAllOfAnMQTTTopic(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"5", "3.1.1"} {
		b, in := suiteBroker{listener: lab.Get(t).MQTT, settings: "version=" + version}, lab.Name("in")
		out := lab.Name("out")
		config := oneRoute(b, in, b, out+"/${POD_NAME}")
		var readers []*getter
		for _, instance := range []string{"a", "b"} {
			readers = append(readers, b.get(t, out+"/"+instance))
			replicaUp(t, config, instance, "source connected")
		}
		b.put(t, in, `{"bytes":"01"}`, `{"bytes":"02"}`)
		for _, reader := range readers {
			if got := reader.next() + reader.next(); !strings.Contains(got, `"bytes":"01"`) || !strings.Contains(got, `"bytes":"02"`) {
				t.Errorf("MQTT %s: got %s", version, got)
			}
		}
	}
}

func TestReplicasWithOneInstanceSaySo(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"5", "3.1.1"} {
		b := suiteBroker{listener: lab.Get(t).MQTT, settings: "version=" + version}
		config := oneRoute(b, lab.Name("in"), b, lab.Name("out")) + "    replicas: share\n"
		first := replicaUp(t, config, "a", "source connected")
		second := startReplica(t, config, "a")
		first.WaitLog("give each replica its own instance", 1)
		first.Kill()
		second.Kill()
	}
}

// order: strict is enough to have a queue read by one replica.
func TestReplicasStandBy(t *testing.T) {
	onReplicaSources(t, func(t *testing.T, b suiteBroker) {
		in := b.address(t)
		config, reader := replicaRoute(t, b, in)
		if config += "    order: strict\n"; strings.HasPrefix(b.listener, "mqtt") {
			config += "    replicas: one\n"
		}
		first := replicaUp(t, config, "c", "source connected")
		second := replicaUp(t, config, "a", replicaStands)
		third := replicaUp(t, config, "b", replicaStands)
		if log := first.Log(); strings.Count(log, replicaLeads) != 1 || strings.Contains(log, replicaYields) {
			t.Fatal("the newcomers unseated the leader")
		}

		b.put(t, in, numbered(1, 3000)...)
		reader.expectExactly(1, 10)
		first.Stop()
		second.WaitLog(replicaLeads, 1)
		reader.expectExactly(11, 3000)

		second.signal(syscall.SIGSTOP)
		b.put(t, in, numbered(3001, 3500)...)
		second.Kill()
		third.WaitLog(replicaLeads, 1)
		if by, _ := replicaTally(reader, 3001, 3500); by["b"] != 500 {
			t.Errorf("shares %v", by)
		}
	})
}

func TestReplicasFenceALeaderThatWakes(t *testing.T) {
	t.Parallel()
	in, out := kafkaTopic(t, 12, nil), kafkaTopic(t, 3, nil)
	broker := suiteBroker{listener: lab.Get(t).Kafka, settings: replicaSession}
	config := oneRoute(broker, in, broker, out) + exactlyOnce + "    replicas: one\n"
	stop, progress := replicaLoad(t, in), kafkaProgress(t, out)
	a := replicaUp(t, config, "a", "source connected")
	b := replicaUp(t, config, "b", replicaStands)
	progress()
	a.signal(syscall.SIGSTOP)
	b.WaitLog("target connected", 1)
	progress()
	a.signal(syscall.SIGCONT)
	a.WaitLog(replicaStands, 1)
	progress()
	if strings.Contains(b.Log(), replicaYields) {
		t.Error("the old leader unseated the new")
	}
	b.Kill()
	a.WaitLog(replicaLeads, 2)
	progress()
	kafkaOnce(t, out, stop())
}

// The source is one MQTT session, so two leaders would take it from each other.
func TestReplicasLeaderYieldsWhenCutOffOrFrozen(t *testing.T) {
	t.Parallel()
	l := lab.Get(t)
	source, in := suiteBroker{listener: l.MQTT}, lab.Name("in")
	config, reader := replicaRoute(t, source, in)
	config += "    replicas: one\n"
	forwards := func(instance string, first int) {
		t.Helper()
		source.put(t, in, numbered(first, first+99)...)
		if by, _ := replicaTally(reader, first, first+99); by[instance] != 100 {
			t.Fatalf("shares %v, want all by %s", by, instance)
		}
	}
	votes, proxy := suiteBroker{listener: l.Kafka}.through(t)
	a := replicaUp(t, strings.Replace(config, l.Kafka, votes.listener, 1), "a", "source connected")
	b := replicaUp(t, config, "b", replicaStands)
	forwards("a", 1)
	proxy.stallAfter(1)()
	b.WaitLog(replicaLeads, 1)
	if !strings.Contains(a.Log(), replicaYields) {
		t.Fatal("there are two leaders")
	}
	forwards("b", 101)

	proxy.cut()
	a.WaitLog(replicaStands, 1)
	b.signal(syscall.SIGSTOP)
	a.WaitConnected(2)
	b.signal(syscall.SIGCONT)
	b.WaitLog(replicaStands, 2)
	forwards("a", 201)
	if strings.Contains(a.Log(), "source is down") {
		t.Error("the session was taken from a leader")
	}
}

func TestReplicasLagGrowsWhileTheRouteIsStuck(t *testing.T) {
	t.Parallel()
	in := kafkaTopic(t, 12, nil)
	endpoint, err := kafka.New(netx.Peer{Hosts: []string{lab.Addr(lab.Get(t).Kafka)}}, kafka.Defaults())
	mustSucceed(t, err)
	source, err := endpoint.OpenSource(t.Context(), bridge.Subscription{Address: in, ID: lab.Name("lag")})
	mustSucceed(t, err)
	defer func() { mustSucceed(t, source.Close(t.Context())) }()
	producer := kafkaClient(t, kgo.DefaultProduceTopic(in))
	for lag := int64(1); lag <= 3; lag++ {
		mustSucceed(t, producer.ProduceSync(t.Context(), kgo.KeyStringRecord(fmt.Sprint(lag), "")).FirstErr())
		eventually(t, fmt.Sprint("a lag of ", lag), func() bool { return source.(bridge.Lagger).Lag() == lag })
	}
}

// What one replica writes, another may read back.
func TestReplicasKnowOneAnothersEchoes(t *testing.T) {
	t.Parallel()
	l, left, right := lab.Get(t), lab.Name("left"), lab.Name("right")
	b := suiteBroker{listener: l.MQTT}
	config := oneRoute(b, left, b, right) + fmt.Sprintf("    replicas: share\n  back: {from: \"target:%s\", to: \"source:%s\", replicas: share}\n", right, left)
	for _, instance := range []string{"a", "b", "c"} {
		startReplica(t, config, instance).WaitConnected(2)
	}
	atLeft, atRight := b.get(t, left), b.get(t, right)
	for first := 1; first < 600; first += 200 {
		b.put(t, left, numbered(first, first+199)...)
		for _, reader := range []*getter{atRight, atLeft} {
			if _, repeats := replicaTally(reader, first, first+199); repeats > 0 {
				t.Fatalf("%d echoes", repeats)
			}
		}
	}
}
