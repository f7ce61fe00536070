//go:build lab && limits

package conformance

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/chromedp/chromedp/kb"
	"github.com/eclipse/paho.golang/packets"
	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/crossmq/crossmq/adapters/mqtt/mqtttest"
	"github.com/crossmq/crossmq/cmq/wire"
	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/porttest"
)

// The limit is the default, or as near as the descriptors of this process and of the bridge allow.
func TestLargeNumberOfConnections(t *testing.T) {
	var descriptors syscall.Rlimit
	mustSucceed(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors))
	limit := int(min(20_000, descriptors.Cur-300)) // a listener leaves 256
	for _, c := range []struct {
		setting, more, scheme string
		connect               func(c limitsClient, use func() error) error
	}{
		{"max_connections", "", "mqtt", func(c limitsClient, use func() error) error {
			return c.peer("", packets.Properties{}, func(limitsPeer) error { return use() })
		}},
		{"max_connections_per_address", ", max_connections: 100000", "amqp", func(c limitsClient, use func() error) error {
			return c.amqp(func(*amqp.Conn, *amqp.Session) error { return use() })
		}},
	} {
		t.Run(c.setting, func(t *testing.T) {
			t.Cleanup(debug.FreeOSMemory)
			bridge, address := limitsListener(t, c.scheme, fmt.Sprintf("%s: %d%s", c.setting, limit, c.more), 2048)
			crowd, leave := context.WithCancel(t.Context())
			defer leave()
			var staying errgroup.Group
			client := limitsClient{t.Context(), address}
			mustSucceed(t, client.each(limit, 16, func(int) error {
				in := make(chan error, 2)
				staying.Go(func() error {
					in <- c.connect(client, func() error { in <- nil; <-crowd.Done(); return nil })
					return nil
				})
				return <-in
			}))
			mustSucceed(t, client.each(5000, 16, func(int) error {
				began := time.Now()
				if err := c.connect(client, func() error { return nil }); err == nil || time.Since(began) > limitsRefusal {
					return errors.Join(fmt.Errorf("one too many was not refused at once, but took %v", time.Since(began)), err)
				}
				return nil
			}))
			bridge.WaitLog(fmt.Sprint(c.setting, " is ", limit), 1)
			leave()
			mustSucceed(t, staying.Wait())
			eventually(t, "a client to get in", func() bool { return c.connect(client, func() error { return nil }) == nil })
			bridge.Stop()
		})
	}
}

// Loopback is exempt from this limit, so the test runs again in a network namespace that has another address.
func TestLargeNumberOfSilentConnectionsFromOneAddress(t *testing.T) {
	const limit, stranger, inside = 256, "192.0.2.1", "CROSSMQ_TEST_NAMESPACE"
	if os.Getenv(inside) == "" {
		script := "ip link set lo up && ip address add " + stranger + " dev lo && " + inside + `=1 exec "$@"`
		again := exec.CommandContext(t.Context(), "unshare", "--map-root-user", "--net", "sh", "-c", script, "sh", os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		if said, err := again.CombinedOutput(); err != nil || !strings.Contains(string(said), "--- PASS: "+t.Name()) {
			t.Fatalf("%v\n%s", err, said)
		}
		return
	}
	bridge, address := limitsListener(t, "mqtt", "handshake_timeout: 10m", limitsMemoryMiB/2)
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(stranger)}}
	var silent []net.Conn
	for i := range 20 * limit {
		conn, err := dialer.DialContext(t.Context(), "tcp", address)
		mustSucceed(t, err)
		defer conn.Close()
		if mustSucceed(t, conn.SetDeadline(time.Now().Add(lab.Patience))); i < limit {
			silent = append(silent, conn)
		} else if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Fatalf("connection %d: %v", i+1, err)
		}
	}
	mustSucceed(t, limitsPatient(t, address).mqttBody(1))
	for _, conn := range silent {
		_, err := conn.Write(limitsMQTTPacket(0x10, "\x00\x04MQTT\x05\x02\x00\x00\x00\x00\x00"))
		mustSucceed(t, err)
		if answer, err := limitsNext[*packets.Connack](limitsPeer{conn, bufio.NewReader(conn)}); err != nil || answer.ReasonCode != 0 {
			t.Fatalf("a login: %v, %v", answer, err)
		}
	}
	bridge.Stop()
}

// A batch that comes again is stored again only if its producer is forgotten.
func TestLargeNumberOfKafkaProducers(t *testing.T) {
	const limit, inRequest = 100_000, 5000
	bridge, address := limitsListener(t, "kafka", "", limitsMemoryMiB)
	stored := 0
	for _, c := range []struct{ first, n, stored int }{{0, limit, limit}, {0, limit, 0}, {limit, 4 * limit, 4 * limit}, {4 * limit, limit, 0}, {4*limit - inRequest, inRequest, inRequest}} {
		mustSucceed(t, limitsPatient(t, address).kafkaPipeline(c.n/inRequest, func(i int) *kmsg.ProduceRequest { return limitsProduce(c.first+i*inRequest, inRequest, 1) }))
		stored += c.stored
		bridge.expectStored(t, "kept", stored)
	}
	bridge.Stop()
}

func TestLargeMQTTPacket(t *testing.T) {
	const longest = 1<<28 - 1 - len("..in..") // the payload of a packet whose length has four bytes
	t.Cleanup(debug.FreeOSMemory)
	limitsTry(t, lab.Patience, []limitsCase{{
		name: "at a listener", scheme: "mqtt", settings: largeSizes, under: longest, over: 300 << 20, refusal: "DISCONNECT 0x81", stores: true, capMiB: 2048,
		try: func(c limitsClient, n int) error {
			if n > longest {
				return c.mqttPacket(n)
			}
			return c.mqttBody(n)
		},
	}})
	t.Run("to a broker", func(t *testing.T) {
		broker, err := mqtttest.Start()
		mustSucceed(t, err)
		t.Cleanup(broker.Close)
		send := func(n int) limitsBridge {
			bridge := limitsRun(t, largeFolder(t, n), 4096, fmt.Sprintf("endpoints: {f: {connect: 'file://.', %s}, e: {connect: '%s', %[1]s}}\n"+
				"routes: {r: {from: 'f:in.jsonl', to: 'e:in'}}", largeSizes, broker.URL()))
			bridge.Wait()
			return bridge
		}
		client, sizes := limitsPatient(t, broker.Addr()), make(chan int, 2)
		mustSucceed(t, client.mqtt(paho.NewClientOptions(), func(subscriber paho.Client) error {
			mustSucceed(t, client.await(subscriber.Subscribe("in", 1, func(_ paho.Client, m paho.Message) { sizes <- len(m.Payload()) })))
			bridge := send(400 << 20)
			bridge.WaitLog("limit is 268435460", 1)
			largeExpectOne(t, bridge.dir, "dead-letters", 400<<20)
			if send(longest - 100); mqttAwait(t, sizes) != longest-100 {
				t.Error("the subscriber got another message")
			}
			return nil
		}))
	})
}

func TestLargeOutputOfTheZstdExit(t *testing.T) {
	const limit = 256 << 20
	exit := fmt.Sprintf("exits: {x: {command: [%q], timeout: 1m}}\n", largeExit(t, "./examples/exits/zstd"))
	encoder, err := zstd.NewWriter(nil)
	mustSucceed(t, err)
	frame := encoder.EncodeAll(make([]byte, limit), nil)
	for _, c := range []struct {
		queue  string
		frames int
		size   int
	}{{"kept", 1, limit}, {"dead-letters", 64, 64 * len(frame)}} {
		t.Run(c.queue, func(t *testing.T) {
			bridge := limitsRun(t, limitsFolder(t, fmt.Sprintf(`{"bytes":"%x"}`, slices.Repeat(frame, c.frames))), 2048,
				exit+"endpoints: {f: {connect: 'file://.', receive_exits: [x], "+largeSizes+"}}\nroutes: {r: {from: 'f:in.jsonl', to: 'local:kept'}}")
			if bridge.Wait(); c.frames > 1 {
				bridge.WaitLog("size exceeds configured limit", 1)
			}
			largeExpectOne(t, bridge.dir, c.queue, c.size)
		})
	}
	// A WRAPPED frame can be longer than a frame only by way of an exit. This one passes over a skippable part.
	t.Run("a WRAPPED frame", func(t *testing.T) {
		const wrapped, skippable = 14, 0x184d2a50
		address := porttest.Addr(t)
		bridge := limitsRun(t, t.TempDir(), limitsMemoryMiB, exit+fmt.Sprintf(
			"endpoints: {e: {listen: 'cmq://%s', receive_exits: [x], %s}}\nroutes: {r: {from: 'e:in', to: 'local:kept'}}", address, limitsNative))
		try := func(n int) error {
			payload := binary.LittleEndian.AppendUint32(encoder.EncodeAll(limitsPing(0).Append(nil), nil), skippable)
			payload = binary.LittleEndian.AppendUint32(payload, uint32(n-len(payload)-4))
			return limitsPatient(t, address).nativeScript(limitsHello(0), limitsAsk(limitsPadded(wire.Frame{Type: wrapped, Payload: payload}, n), wire.TypePong))
		}
		if err := try(20 << 20); !strings.Contains(fmt.Sprint(err), "262144") {
			t.Errorf("20 MiB: %v", err)
		}
		mustSucceed(t, try(262_144))
		bridge.Stop()
	})
}

// largeTapped is a route from a listener through n exits, each of which adds a line to a tap's two for a message.
func largeTapped(url, exit string, n int) string {
	return fmt.Sprintf("endpoints: {e: {listen: '%s'}}\nexits: {%s}\nroutes: {r: {from: 'e:in', to: 'local:kept', exits: [%s]}}",
		url, limitsList(n, "x%d: {command: ['"+exit+"'], data: property}", ", "), limitsList(n, "x%d", ", "))
}

// A tap that is within its limits shows every line. Past them it says what it missed, and the route goes on.
func TestLargeTaps(t *testing.T) {
	exit := largeExit(t, "./exits/host/testdata/edit")
	for _, c := range []struct {
		name, options      string
		exits, size, every int  // one message in every so many has the property p
		stalled            bool // nothing is read until all are delivered
		late               bool // over the limit, half of the messages come 3 s after the others
		under, over        int
		most               int // lines in all if it is stalled, and otherwise in a second
	}{
		{name: "messages followed", every: 1, under: 1000, over: 100_000, most: 2 * 1000},
		{name: "messages tried", options: `,"Selector":"p = 1"`, every: 100, under: 20_000, over: 500_000, most: 2 * (20_000 + 2048) / 100},
		{name: "for the console", options: `,"View":true`, every: 1, under: 5, over: 10_000, most: 2 * 5},
		{name: "bytes held", size: 1 << 20, every: 1, stalled: true, under: 15, over: 600, most: 32 + 16},
		{name: "lines held", exits: 14, size: 2000, every: 1, stalled: true, under: 512, over: 1000, most: 8192 + 4096},
		{name: "time held", size: 1 << 20, every: 1, stalled: true, late: true, under: 14, over: 16, most: 16},
	} {
		for _, n := range []int{c.under, c.over} {
			t.Run(fmt.Sprint(c.name, "/", n), func(t *testing.T) {
				dir, admin, url := t.TempDir(), porttest.Addr(t), "cmq://"+porttest.Addr(t)
				mustSucceed(t, os.WriteFile(filepath.Join(dir, "token"), []byte(limitsToken), 0o600))
				bridge := limitsRun(t, dir, limitsMemoryMiB, "admin: "+admin+"\nadmin_token_file: token\n"+largeTapped(url, exit, c.exits))
				bridge.WaitLog("admin address is open", 1)
				request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+admin+"/api/command", strings.NewReader(`{"Name":"tap","Subject":"r"`+c.options+"}"))
				mustSucceed(t, err)
				request.Header = http.Header{"Authorization": {"Bearer " + limitsToken}, "Content-Type": {"application/json"}}
				tap, err := http.DefaultClient.Do(request)
				mustSucceed(t, err)
				defer tap.Body.Close()

				lines, missed, seconds := 0, 0, map[int64]bool{}
				var ended atomic.Bool
				read := func() {
					defer ended.Store(true)
					for decoder := json.NewDecoder(tap.Body); ; lines++ {
						var line struct {
							Time          time.Time
							Missed        int
							Message, View json.RawMessage
						}
						err := decoder.Decode(&line)
						if missed += line.Missed; err != nil || strings.Contains(string(line.Message)+string(line.View), "the end") {
							return
						}
						seconds[line.Time.Unix()] = true
					}
				}
				if !c.stalled {
					go read()
				}
				some := `{"properties":{"p":1},"text":"` + strings.Repeat("x", c.size) + "\"}\n" + strings.Repeat("{}\n", c.every-1)
				rest := n / c.every
				if c.late && n == c.over {
					rest /= 2
					lab.Crossmq(t, strings.Repeat(some, rest), "put", url, "in")
					time.Sleep(3 * time.Second)
				}
				if lab.Crossmq(t, strings.Repeat(some, rest), "put", url, "in"); c.stalled {
					go read()
				}
				eventually(t, "the tap to show a last message", func() bool {
					time.Sleep(time.Second)
					lab.Crossmq(t, `{"properties":{"p":1},"text":"the end"}`, "put", url, "in")
					time.Sleep(100 * time.Millisecond)
					return ended.Load()
				})
				most := c.most
				if !c.stalled {
					most *= len(seconds)
				}
				if n == c.under && (lines != (2+c.exits)*n/c.every || missed > 0) || n == c.over && (lines < c.most/2 || lines > most || missed == 0) {
					t.Errorf("%d lines in %d s, and %d missed", lines, len(seconds), missed)
				}
				bridge.Stop()
			})
		}
	}
}

func TestLargeTapInTheConsole(t *testing.T) {
	url := "cmq://" + porttest.Addr(t)
	b := adminStart(t, "name: n\ndata_dir: data\n"+largeTapped(url, largeExit(t, "./exits/host/testdata/edit"), 8))
	b.await(`r +running`)
	tab := consoleOpen(t, b)
	tab.keys(b.token + kb.Enter)
	tab.click(`a[href="#routes/r"]`)
	tab.click("#tap")
	consoleFeed(t, url, "in", `{"text":"early"}`)
	const full = `document.querySelector("#sightings").children.length === 200`
	tab.until(full)
	tab.until(`window.newest = document.querySelector("#sightings").firstElementChild`)
	tab.until(`!window.newest.isConnected && ` + full)
}
