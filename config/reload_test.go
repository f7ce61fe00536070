package config

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/exits"
	"github.com/crossmq/crossmq/internal/porttest"
	"github.com/crossmq/crossmq/message"
)

// TestMain doubles as an exit that appends its data to each body, and leaves a file of that name when it ends.
func TestMain(m *testing.M) {
	if os.Getenv("SUFFIX_EXIT") == "" {
		os.Exit(m.Run())
	}
	var suffix string
	exits.Serve(exits.Exit{
		Start: func(data string) error {
			if suffix = data; data == "broken" {
				return fmt.Errorf("no such key")
			}
			return nil
		},
		Message: func(m *exits.Message) error {
			m.Body = message.Text(string(m.Body.Data) + suffix)
			return nil
		},
		End: func() error { return os.WriteFile(suffix, nil, 0o600) },
	})
}

// live is a running service, with its folder and its log.
type live struct {
	*testing.T
	*Service
	dir, address string
	ctx          context.Context

	mu      sync.Mutex
	reports []string // the log's lines about reloads
}

func (v *live) Write(line []byte) (int, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if strings.Contains(string(line), "msg=reloaded") || strings.Contains(string(line), `msg="reload failed"`) ||
		strings.Contains(string(line), `msg="route stopped"`) {
		v.reports = append(v.reports, string(line))
	}
	return len(line), nil
}

func (v *live) must(err error) {
	v.Helper()
	if err != nil {
		v.Fatal(err)
	}
}

func (v *live) listen() net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	v.must(err)
	v.Cleanup(func() { l.Close() })
	return l
}

func newLive(t *testing.T) *live {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	return &live{T: t, dir: t.TempDir(), ctx: ctx, address: porttest.Addr(t)}
}

func (v *live) write(name, text string) {
	v.Helper()
	self, err := os.Executable()
	v.must(err)
	text = strings.NewReplacer("ADDRESS", v.address, "EXIT", fmt.Sprintf("command: [%q], env: [SUFFIX_EXIT=1]", self)).Replace(text)
	v.must(os.MkdirAll(filepath.Dir(filepath.Join(v.dir, name)), 0o700))
	v.must(os.WriteFile(filepath.Join(v.dir, name), []byte(text), 0o600))
}

// run starts c.yaml. The files are polled only if watch is set.
func (v *live) run(watch bool) {
	var err error
	v.Service, err = Load(filepath.Join(v.dir, "c.yaml"), slog.New(slog.NewTextHandler(v, nil)))
	v.must(err)
	if v.pollInterval = time.Hour; watch {
		v.pollInterval = 20 * time.Millisecond
	}
	ended := make(chan error)
	go func() { ended <- v.Service.Run(v.ctx) }()
	v.Cleanup(func() { v.must(<-ended) })
	v.must(v.Reload(v.ctx))
	v.expectReport(untouched)
}

const untouched = "started=[] restarted=[] stopped=[]"

// expectReport passes over reports until one holds the text.
func (v *live) expectReport(text string) {
	v.Helper()
	for seen := ""; ; time.Sleep(time.Millisecond) {
		v.mu.Lock()
		seen, v.reports = seen+strings.Join(v.reports, ""), nil
		v.mu.Unlock()
		if strings.Contains(seen, text) {
			return
		}
		if v.ctx.Err() != nil || seen != "" && v.pollInterval == time.Hour {
			v.Fatalf("the log lacks %s:\n%s", text, seen)
		}
	}
}

func (v *live) change(text, report string) {
	v.Helper()
	v.write("c.yaml", text)
	_ = v.Reload(v.ctx) // the report holds the error
	v.expectReport(report)
}

// dial returns a client that never reconnects.
func (v *live) dial(scheme string, secure *tls.Config) *cmq.Client {
	v.Helper()
	client, err := cmq.Dial(v.ctx, scheme+"://"+v.address, cmq.Options{TLS: secure, Reconnect: cmq.ReconnectNothing})
	v.must(err)
	v.Cleanup(func() { _ = client.Close(v.ctx) })
	return client
}

func (v *live) send(client *cmq.Client, address, text string) {
	v.Helper()
	producer, err := client.NewProducer(v.ctx, cmq.ProducerOptions{Address: address})
	v.must(err)
	v.must(producer.Send(v.ctx, &message.Message{Body: message.Text(text)}))
	v.must(producer.Close(v.ctx))
}

// echo returns a function that sends x to in, and expects a text at the topic out.
func (v *live) echo(client *cmq.Client) func(want string) {
	consumer, err := client.NewConsumer(v.ctx, cmq.ConsumerOptions{Address: "topic://out"})
	v.must(err)
	return func(want string) {
		v.Helper()
		v.send(client, "in", "x")
		v.expect(consumer, want)
	}
}

func (v *live) expect(consumer *cmq.Consumer, want string) {
	v.Helper()
	got, err := consumer.Receive(v.ctx)
	if v.must(err); string(got.Body.Data) != want {
		v.Fatalf("got %q, want %q", got.Body.Data, want)
	}
	v.must(got.Ack())
}

const twoRoutes = `name: b
endpoints:
  app: {listen: "cmq://ADDRESS"}
routes:
  main: {from: "app:in", to: "app:topic://out", max_in_flight: 5}
  side: {from: "app:side", to: "app:aside", set: {n: 1}}
`

func edited(text string, oldAndNew ...string) string {
	return strings.NewReplacer(oldAndNew...).Replace(text)
}

func TestOnlyWhatChangedRestarts(t *testing.T) {
	v := newLive(t)
	v.write("c.yaml", twoRoutes)
	v.run(false)
	echo := v.echo(v.dial("cmq", nil))
	v.change("\ufeff# the same\r\nroutes:\r\n  side:\r\n    <<: {set: {n: 1}}\r\n    to: [app:aside]\r\n    from: app:side\r\n"+
		"  main: {max_in_flight: '5', to: 'app:topic://out', from: app:in}\r\nendpoints: {app: {listen: 'cmq://ADDRESS'}}\r\nname: b\r\n", untouched)
	v.change(edited(twoRoutes, "n: 1", `n: "1"`), "started=[] restarted=[side] stopped=[]")
	v.change(edited(twoRoutes, "  side:", "  other:"), "started=[other] restarted=[] stopped=[side]")
	v.change(edited(twoRoutes, "  side:", "  other:", ": 5", ": 6"), "started=[] restarted=[main] stopped=[]")
	echo("x")
}

func TestARemovedRouteLogsItsCounts(t *testing.T) {
	v := newLive(t)
	v.write("c.yaml", twoRoutes)
	v.run(false)
	v.echo(v.dial("cmq", nil))("x")
	v.change(edited(twoRoutes, "  main:", "  other:"), `msg="route stopped" route=main delivered=1 `)
}

func TestAChangedCopybookRestartsItsRoute(t *testing.T) {
	v := newLive(t)
	text := edited(twoRoutes, "max_in_flight: 5", "convert: {copybook: book, to: json}")
	v.write("book", "       01 R.\n          05 OLD PIC X.\n")
	v.write("c.yaml", text)
	v.run(false)
	echo := v.echo(v.dial("cmq", nil))
	v.write("book", "       01 R.\n          05 NEW PIC")
	v.change(text, "reload failed")
	echo(`{"OLD":"x"}`)
	v.write("book", "       01 R.\n          05 NEW PIC X.\n")
	v.change(text, "restarted=[main]")
	echo(`{"NEW":"x"}`)
}

func TestABadFileChangesNothing(t *testing.T) {
	v := newLive(t)
	v.write("c.yaml", twoRoutes)
	v.run(false)
	echo := v.echo(v.dial("cmq", nil))
	taken := v.listen().Addr().String()
	cases := [][2]string{
		{"", "c.yaml:1: the file is empty"},
		{twoRoutes[:len(twoRoutes)-9], "c.yaml:"},
		{edited(twoRoutes, "max_in_flight", "max_inflight"), "c.yaml:5: unknown setting"},
		{twoRoutes + "data_dir: data\n", "c.yaml:7: data_dir: a change needs a restart"},
		{edited(twoRoutes, "name: b", "name: c"), "c.yaml:1: name: a change needs a restart"},
		{twoRoutes + "admin: 127.0.0.1:1\n", "admin: a change needs a restart"},
		{edited(twoRoutes, "ADDRESS", taken), "app: listen tcp " + taken},
		{twoRoutes + "exits: {e: {command: [./missing]}}\n", "c.yaml:7: exit e:"},
		{twoRoutes + "exits: {e: {EXIT, data: broken}}\n", "no such key"},
	}
	for _, c := range cases {
		v.change(c[0], c[1])
		echo("x")
	}
	if got := *v.reloads.Load(); got.Failed != int64(len(cases)) || got.Succeeded != 1 || !got.LastFailed {
		t.Errorf("the counts are %+v", got)
	}
	v.change(twoRoutes, untouched)
}

// The second listener wants the port that the first gives up and takes again, which no trial can show beforehand.
func TestAListenerThatFailsLateIsRolledBack(t *testing.T) {
	v := newLive(t)
	v.write("c.yaml", twoRoutes)
	v.run(false)
	v.change(edited(twoRoutes, `ADDRESS"}`, `ADDRESS", max_queued: 9}`+"\n  rival: {listen: \"mqtt://ADDRESS\"}"), "rival: listen tcp")
	v.echo(v.dial("cmq", nil))("x")
	v.change(twoRoutes, untouched)
}

func TestAChangedListenerKeepsWhatItPromised(t *testing.T) {
	for name, top := range map[string]string{"in memory": "", "on disk": "data_dir: data\n"} {
		t.Run(name, func(t *testing.T) {
			v := newLive(t)
			v.write("c.yaml", top+twoRoutes)
			v.run(false)
			client, durable := v.dial("cmq", nil), cmq.ConsumerOptions{Address: "topic://out", Subscription: "s", Durable: true}
			consumer, err := client.NewConsumer(v.ctx, durable)
			v.must(err)
			v.must(consumer.Close(v.ctx))
			v.send(client, "in", "1")
			v.change(top+edited(twoRoutes, ": 5", ": 6"), "restarted=[main]")
			v.send(client, "in", "2")
			v.change(top+edited(twoRoutes, `ADDRESS"`, `ADDRESS", max_queued: 9`), `restarted="[main side]"`)
			consumer, err = v.dial("cmq", nil).NewConsumer(v.ctx, durable)
			v.must(err)
			v.expect(consumer, "1")
			v.expect(consumer, "2")
		})
	}
}

func TestExitsLastAsLongAsTheirSettings(t *testing.T) {
	v := newLive(t)
	text := edited(twoRoutes, "max_in_flight: 5", "exits: [e], max_in_flight: 5") + "exits: {e: {EXIT, data: -one}}\n"
	v.write("c.yaml", text)
	v.run(false)
	echo := v.echo(v.dial("cmq", nil))
	expectEnded := func(data string, want bool) {
		t.Helper()
		if _, err := os.Stat(filepath.Join(v.dir, data)); (err == nil) != want {
			t.Fatalf("exit %s: ended is %v", data, !want)
		}
	}
	echo("x-one")
	v.change(edited(text, ": 5", ": 6"), "restarted=[main]")
	expectEnded("-one", false)
	v.change(edited(text, ": 5", ": 6", "-one", "-two"), "restarted=[main]")
	expectEnded("-one", true)
	echo("x-two")
	v.change(edited(text, "data: -one}", "data: -three}, f: {EXIT, data: broken}"), "no such key")
	expectEnded("-three", true)
	echo("x-two")
	v.change(twoRoutes, "restarted=[main]")
	expectEnded("-two", true)
}

func TestChangedFilesAreNoticed(t *testing.T) {
	v := newLive(t)
	at := func(name string) string { return filepath.Join(v.dir, name) }
	text := edited(twoRoutes, "routes:", "  far: {connect: \"cmq://ADDRESS\", user: u, password_file: password}\nroutes:", "app:aside", "far:in")
	swap := func(folder, text, password string) { // as Kubernetes does
		v.write(folder+"/c.yaml", text)
		v.write(folder+"/password", password)
		v.must(os.Symlink(folder, at("..data_tmp")))
		v.must(os.Rename(at("..data_tmp"), at("..data")))
	}
	swap("..1", text, "one")
	v.must(os.Symlink("..data/c.yaml", at("c.yaml")))
	v.must(os.Symlink("..data/password", at("password")))
	v.run(true)
	swap("..2", text, "two")
	v.expectReport("restarted=[side]")
	swap("..3", edited(text, ": 5", ": 6"), "two")
	v.expectReport("restarted=[main]")

	v.write("c.yaml~", edited(text, ": 5", ": 7"))
	v.must(os.Rename(at("c.yaml~"), at("c.yaml")))
	v.expectReport("restarted=[main]")
	v.must(os.Remove(at("c.yaml")))
	v.expectReport("reload failed")
	v.write("c.yaml", edited(text, ": 5", ": 7", ": password", ": later"))
	v.expectReport("password_file")
	v.write("later", "three")
	v.expectReport("restarted=[side]")

	v.write("c.yaml", text+"watch: false\n")
	v.expectReport("msg=reloaded")
	before := *v.reloads.Load()
	v.write("c.yaml", "")
	if time.Sleep(10 * v.pollInterval); *v.reloads.Load() != before {
		t.Error("the file is still watched")
	}
}

// selfSigned returns a certificate for 127.0.0.1 and its key.
func (v *live) selfSigned(name string) (cert, key string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	v.must(err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &private.PublicKey, private)
	v.must(err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	v.must(err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}

func TestCertificatesAreRenewedUnderConnectedClients(t *testing.T) {
	v := newLive(t)
	oldCert, oldKey := v.selfSigned("old")
	newCert, newKey := v.selfSigned("new")
	client := func(trusted, cert, key string) *tls.Config {
		pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
		v.must(err)
		config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{pair}}
		config.RootCAs.AppendCertsFromPEM([]byte(trusted))
		return config
	}
	v.write("cert", oldCert)
	v.write("key", oldKey)
	v.write("ca", oldCert)
	v.write("c.yaml", edited(twoRoutes, `cmq://ADDRESS"`, `cmqs://ADDRESS", tls: {cert: cert, key: key, ca: ca}`))
	v.run(true)
	echo := v.echo(v.dial("cmqs", client(oldCert, oldCert, oldKey)))

	v.write("cert", newCert)
	v.expectReport("private key does not match")
	v.dial("cmqs", client(oldCert, oldCert, oldKey))
	v.write("key", newKey)
	v.expectReport(untouched)
	v.dial("cmqs", client(newCert, oldCert, oldKey))
	v.write("ca", newCert)
	v.expectReport(untouched)
	v.dial("cmqs", client(newCert, newCert, newKey))
	if _, err := cmq.Dial(v.ctx, "cmqs://"+v.address, cmq.Options{TLS: client(newCert, oldCert, oldKey), Reconnect: cmq.ReconnectNothing}); err == nil {
		t.Error("the old authority is still trusted")
	}
	echo("x")
}
