//go:build lab

package conformance

import (
	"context"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/crossmq/crossmq/conformance/lab"
)

func kafkaTopic(t *testing.T, partitions int32, configs map[string]string) string {
	l, name := lab.Get(t), lab.Name("kafka")
	mustSucceed(t, l.CreateTopic(t.Context(), name, partitions, configs))
	t.Cleanup(func() { mustSucceed(t, l.DeleteTopic(context.Background(), name)) })
	return name
}

func kafkaClient(t *testing.T, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(lab.Addr(lab.Get(t).Kafka)))...)
	mustSucceed(t, err)
	t.Cleanup(client.Close)
	return client
}

// kafkaPoll has franz-go read at least n more records.
func kafkaPoll(t *testing.T, client *kgo.Client, n int) (records []*kgo.Record) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	for len(records) < n {
		fetches := client.PollFetches(ctx)
		mustSucceed(t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

// kafkaGet returns what `crossmq get` reads, as KEY=VALUE.
func kafkaGet(t *testing.T, listener, topic string, n int) (pairs []string) {
	t.Helper()
	for line := range strings.Lines(lab.Crossmq(t, "", "get", listener, topic, "-n", strconv.Itoa(n), "--timeout", lab.Patience.String())) {
		var m struct{ Key, Bytes string }
		mustSucceed(t, json.Unmarshal([]byte(line), &m))
		pairs = append(pairs, m.Key+"="+fromHex(t, m.Bytes))
	}
	return pairs
}

// kafkaLines turns KEY=VALUE into input for `crossmq put`.
func kafkaLines(pairs ...string) string {
	var lines strings.Builder
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		fmt.Fprintf(&lines, "{\"key\":%q,\"bytes\":%q}\n", key, hex.EncodeToString([]byte(value)))
	}
	return lines.String()
}

func kafkaExpect(t *testing.T, got, want []string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%.2000s", diff)
	}
}

func TestKafkaSecurity(t *testing.T) {
	t.Parallel()
	l := lab.Get(t)
	as := func(listener, password string) string {
		return strings.Replace(listener, "://", "://"+url.UserPassword(l.User, password).String()+"@", 1)
	}
	tokenFile := func(life time.Duration) string {
		part := base64.RawURLEncoding.EncodeToString
		claims := fmt.Appendf(nil, `{"sub":%q,"iat":%d,"exp":%d}`, l.User, time.Now().Add(-time.Hour).Unix(), time.Now().Add(life).Unix())
		path := filepath.Join(t.TempDir(), "token")
		mustSucceed(t, os.WriteFile(path, []byte(part([]byte(`{"alg":"none"}`))+"."+part(claims)+".\n"), 0o600))
		return path
	}
	trust := "?tls.ca=" + l.CA
	mutual := l.KafkaMTLS + trust + "&tls.cert=" + l.ClientCert + "&tls.key=" + l.ClientKey
	const wrong = "not-the-password"
	for name, c := range map[string]struct{ listener, refusal string }{
		"PLAIN":             {listener: as(l.KafkaSASL, l.Password)},
		"SCRAM-SHA-256":     {listener: as(l.KafkaSASL, l.Password) + "?sasl=scram-sha-256"},
		"SCRAM-SHA-512":     {listener: as(l.KafkaSASLTLS, l.Password) + trust + "&sasl=scram-sha-512"},
		"OAUTHBEARER":       {listener: l.KafkaSASLTLS + trust + "&token_file=" + tokenFile(time.Hour)},
		"mutual TLS":        {listener: mutual + "&tls.peer_name=CN%3Dlab-broker"},
		"wrong PLAIN":       {as(l.KafkaSASL, wrong), "SASL_AUTHENTICATION_FAILED"},
		"wrong SCRAM":       {as(l.KafkaSASL, wrong) + "?sasl=scram-sha-256", "SASL_AUTHENTICATION_FAILED"},
		"expired token":     {l.KafkaSASL + "?token_file=" + tokenFile(-30*time.Minute), "invalid_token"},
		"no SASL":           {l.KafkaSASL, "SASL"},
		"no TLS":            {strings.Replace(l.KafkaMTLS, "kafkas", "kafka", 1), "TLS"},
		"no certificate":    {l.KafkaMTLS + trust, "TLS"},
		"other authority":   {as(l.KafkaSASLTLS, l.Password) + "?tls.ca=" + l.OtherCA, "unknown authority"},
		"other peer's name": {mutual + "&tls.peer_name=CN%3Dother", "peer_name"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			topic := kafkaTopic(t, 1, nil)
			if c.refusal != "" {
				said, err := lab.Command(t, "get", c.listener, topic, "--timeout", "1s").CombinedOutput()
				if err == nil || !strings.Contains(string(said), c.refusal) || strings.Contains(string(said), wrong) {
					t.Errorf("%v, saying %s", err, said)
				}
				return
			}
			// Through a group, which has connections of its own.
			out := kafkaTopic(t, 1, nil)
			lab.Crossmq(t, kafkaLines("k=v"), "put", c.listener, topic)
			bridge := runConnected(t, oneRoute(suiteBroker{listener: c.listener}, topic, suiteBroker{listener: c.listener}, out))
			kafkaExpect(t, kafkaGet(t, c.listener, out, 1), []string{"k=v"})
			bridge.Stop()
		})
	}
}

func TestKafkaWithJava(t *testing.T) {
	t.Parallel()
	l := lab.Get(t)
	var pairs []string
	for i := range 400 {
		pairs = append(pairs, fmt.Sprintf("%s%d=%0500d", strings.Repeat("é", i%4), i, i))
	}
	compressions := []string{"none", "gzip", "snappy", "lz4", "zstd"}
	topics := map[string]string{"aborted": kafkaTopic(t, 1, nil), "keyed": kafkaTopic(t, 7, nil)}
	script := strings.ReplaceAll("abort @ lz4 a=pay-1\ncommit @ lz4 a=pay-2\nabort @ lz4 a=pay-3\ncommit @ lz4 a=pay-4\n", "@", topics["aborted"])
	script += fmt.Sprintln("commit", topics["keyed"], "none", strings.Join(pairs, " "))
	for _, name := range compressions {
		topics[name] = kafkaTopic(t, 1, nil)
		script += fmt.Sprintln("commit", topics[name], name, strings.Join(pairs, " "))
	}
	lab.RunJava(t, script, "KafkaWriter", lab.Addr(l.Kafka))

	for code, name := range compressions {
		t.Run(name, func(t *testing.T) {
			kafkaExpect(t, kafkaGet(t, l.Kafka, topics[name], len(pairs)), pairs)
			ours := kafkaTopic(t, 1, nil)
			lab.Crossmq(t, kafkaLines(pairs...), "put", l.Kafka+"?compression="+name, ours)
			views := kafkaJava{lab.Addr(l.Kafka)}.receiveViews(t, ours, len(pairs))
			kafkaExpect(t, eachAs(views, func(v kafkaView) string { return v.Key + "=" + v.Value }), pairs)
			for _, topic := range []string{topics[name], ours} {
				if got := kafkaPoll(t, kafkaClient(t, kgo.ConsumeTopics(topic)), 1)[0].Attrs.CompressionType(); int(got) != code {
					t.Errorf("%s has compression %d", topic, got)
				}
			}
		})
	}
	t.Run("aborted transactions", func(t *testing.T) {
		kafkaExpect(t, kafkaGet(t, l.Kafka, topics["aborted"], 2), []string{"a=pay-2", "a=pay-4"})
	})
	t.Run("partitioner", func(t *testing.T) {
		ours := kafkaTopic(t, 7, nil)
		lab.Crossmq(t, kafkaLines(pairs...), "put", l.Kafka, ours)
		places := func(topic string) []string {
			records := kafkaPoll(t, kafkaClient(t, kgo.ConsumeTopics(topic)), len(pairs))
			return slices.Sorted(slices.Values(eachAs(records, func(r *kgo.Record) string { return fmt.Sprint(string(r.Key), " in ", r.Partition) })))
		}
		kafkaExpect(t, places(ours), places(topics["keyed"]))
	})
}

func TestKafkaRefusesOnlyTheRecordsAtFault(t *testing.T) {
	t.Parallel()
	l := lab.Get(t)
	in, dead := kafkaTopic(t, 1, nil), kafkaTopic(t, 1, nil)
	out := kafkaTopic(t, 1, map[string]string{"max.message.bytes": "10000", "cleanup.policy": "compact"})
	lab.Crossmq(t, kafkaLines("a=1", "large="+strings.Repeat("x", 20_000), "b=2")+`{"text":"no key"}`+"\n"+kafkaLines("c=3"), "put", l.Kafka, in)
	broker := suiteBroker{listener: l.Kafka}
	runConnected(t, oneRoute(broker, in, broker, out)+"    dead_letter: target:"+dead+"\n")
	kafkaExpect(t, kafkaGet(t, l.Kafka, out, 3), []string{"a=1", "b=2", "c=3"})
	letters := kafkaPoll(t, kafkaClient(t, kgo.ConsumeTopics(dead)), 2)
	for i, want := range [][]string{{"2030", "takes 200", "at most 10000"}, {"without key"}} {
		for _, words := range want {
			if got := fmt.Sprintf("%s", letters[i].Headers); !strings.Contains(got, words) {
				t.Errorf("dead letter %d lacks %q: %s", i+1, words, got)
			}
		}
	}
}

// Replicas come and go while records flow. Each hands over what it has delivered, so that nothing is repeated.
func TestKafkaRebalanceUnderLoad(t *testing.T) {
	t.Parallel()
	in, out := kafkaTopic(t, 4, nil), kafkaTopic(t, 4, nil)
	broker := suiteBroker{listener: lab.Get(t).Kafka}
	config := oneRoute(broker, in, broker, out)

	stop := kafkaFlow(t, in, 16)
	consumer, next, seen := kafkaClient(t, kgo.ConsumeTopics(out)), map[string]int{}, 0
	check := func(n int) {
		t.Helper()
		for _, r := range kafkaPoll(t, consumer, n) {
			if key := string(r.Key); string(r.Value) != strconv.Itoa(next[key]) {
				t.Fatalf("key %s has %s in place of %d", key, r.Value, next[key])
			}
			next[string(r.Key)]++
			seen++
		}
	}
	a := runConnected(t, "instance: a\n"+config)
	check(5000)
	b := runConnected(t, "instance: b\n"+config)
	check(5000)
	a.Stop()
	runConnected(t, "instance: c\n"+config)
	check(5000)
	b.Stop()
	check(stop() - seen)
}

func TestKafkaRestartDoesNotWaitForTheOldSession(t *testing.T) {
	t.Parallel()
	l := lab.Get(t)
	in, out := kafkaTopic(t, 1, nil), kafkaTopic(t, 1, nil)
	broker := suiteBroker{listener: l.Kafka, settings: "session_timeout=10m"} // far beyond lab.Patience
	config := oneRoute(broker, in, broker, out)
	runConnected(t, config).Kill()
	second := runConnected(t, config)
	lab.Crossmq(t, kafkaLines("k=v"), "put", l.Kafka, in)
	kafkaExpect(t, kafkaGet(t, l.Kafka, out, 1), []string{"k=v"})

	runConnected(t, config)
	second.WaitLog("give each replica its own instance", 1)
}

// kafkaFlow has franz-go write numbered records under so many keys until stop, which returns how many there were.
// With a manual partitioner, a key is also the number of its partition.
func kafkaFlow(t *testing.T, topic string, keys int, options ...kgo.Opt) (stop func() int) {
	flowing, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	producer, produced := kafkaClient(t, append(options, kgo.DefaultProduceTopic(topic))...), make(chan int, 1)
	go func() {
		n := 0
		for ; flowing.Err() == nil; time.Sleep(10 * time.Millisecond) {
			for range 3 * keys {
				record := kgo.KeyStringRecord(strconv.Itoa(n%keys), strconv.Itoa(n/keys))
				record.Partition = int32(n % keys)
				producer.Produce(t.Context(), record, nil)
				n++
			}
		}
		produced <- n
	}()
	return func() int {
		cancel()
		n := <-produced
		mustSucceed(t, producer.Flush(t.Context()))
		return n
	}
}

// kafkaOnce has Java read n committed records, whose values must count up from 0 under each key.
// A repeat among them leaves one of the n out, and so shows.
func kafkaOnce(t *testing.T, topic string, n int) {
	t.Helper()
	views, next := kafkaJava{lab.Addr(lab.Get(t).Kafka)}.receiveViews(t, topic, n), map[string]int{}
	for _, v := range views {
		if v.Value != strconv.Itoa(next[v.Key]) {
			t.Fatalf("key %q has %s in place of %d", v.Key, v.Value, next[v.Key])
		}
		next[v.Key]++
	}
	if len(views) != n {
		t.Fatalf("read %d of %d", len(views), n)
	}
}

// kafkaProgress returns a function that waits until the topic has grown, committed or not, and then a random moment.
func kafkaProgress(t *testing.T, topic string) func() {
	watcher := kafkaClient(t, kgo.ConsumeTopics(topic), kgo.FetchMaxWait(50*time.Millisecond))
	return func() {
		t.Helper()
		for quiet := false; !quiet; {
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			quiet = watcher.PollFetches(ctx).NumRecords() == 0
			cancel()
		}
		kafkaPoll(t, watcher, 1)
		time.Sleep(rand.N(30 * time.Millisecond))
	}
}

const exactlyOnce = "    delivery: exactly_once\n"

func TestKafkaExactlyOnceThroughKills(t *testing.T) {
	t.Parallel()
	in, out := kafkaTopic(t, 4, nil), kafkaTopic(t, 3, nil)
	broker := suiteBroker{listener: lab.Get(t).Kafka}
	config, stop, progress := oneRoute(broker, in, broker, out)+exactlyOnce, kafkaFlow(t, in, 16), kafkaProgress(t, out)
	for range 10 {
		bridge := runConnected(t, config)
		progress()
		bridge.Kill()
	}
	n := stop()
	runConnected(t, config)
	kafkaOnce(t, out, n)
}

func TestKafkaExactlyOnceWhenAPausedBridgeWakes(t *testing.T) {
	t.Parallel()
	for name, instances := range map[string][2]string{"lone": {}, "replicas": {"instance: a\n", "instance: b\n"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in, out := kafkaTopic(t, 4, nil), kafkaTopic(t, 3, nil)
			broker := suiteBroker{listener: lab.Get(t).Kafka, settings: "session_timeout=6s"}
			config, path := oneRoute(broker, in, broker, out)+exactlyOnce, filepath.Join(t.TempDir(), "crossmq.yaml")
			mustSucceed(t, os.WriteFile(path, []byte(instances[0]+config), 0o600))
			command := lab.Command(t, "run", "-c", path)
			old, stop, progress := lab.Start(t, command), kafkaFlow(t, in, 16), kafkaProgress(t, out)
			old.WaitConnected(1)
			progress()
			mustSucceed(t, command.Process.Signal(syscall.SIGSTOP))
			runConnected(t, instances[1]+config)
			progress()
			progress()
			mustSucceed(t, command.Process.Signal(syscall.SIGCONT))
			old.WaitConnected(2)
			progress()
			if name == "lone" {
				old.Stop() // the two would keep replacing each other
			}
			kafkaOnce(t, out, stop())
		})
	}
}

func TestKafkaExactlyOnceFromAMQP(t *testing.T) {
	t.Parallel()
	const kills, share = 4, 1500
	l, in, out := lab.Get(t), lab.Name("queue"), kafkaTopic(t, 1, nil)
	config := "data_dir: " + t.TempDir() + "\n" + oneRoute(suiteBroker{listener: l.Artemis}, in, suiteBroker{listener: l.Kafka}, out) + exactlyOnce
	watcher := kafkaClient(t, kgo.ConsumeTopics(out))
	for kill := range kills {
		// Each run has messages of its own to deliver, however far the last one got.
		var lines strings.Builder
		for i := kill * share; i < (kill+1)*share; i++ {
			line := fmt.Sprintf(`{"headers":{"JMSMessageID":"ID:pay-%d"},"text":"%d"}`+"\n", i, i)
			lines.WriteString(line)
			if i%100 == 0 {
				lines.WriteString(line) // as a sender does after a lost acknowledgement
			}
		}
		lab.Crossmq(t, lines.String(), "put", l.Artemis, in)
		bridge := runConnected(t, config+"    max_in_flight: 10\n")
		kafkaPoll(t, watcher, 100)
		bridge.Kill()
	}
	runConnected(t, config)
	kafkaOnce(t, out, kills*share)
}
