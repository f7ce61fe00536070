package kafka

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/netx"
)

func TestEscapeTopic(t *testing.T) {
	long := strings.Repeat("x", 300)
	for address, want := range map[string]string{
		"fw/v1.2/status": "fw.v1.2.status", "a-b_C": "a-b_C", "größe +#": "gr__e___", "": "_", "/": "_.", "..": "_..", "\xff": "_",
		long: fmt.Sprintf("%s-%08x", long[:240], hashOf(long)),
	} {
		if got := escapeTopic(address); got != want || !legalTopic(got) || legalTopic(address) != (got == address) {
			t.Errorf("%q gives %q, want %q", address, got, want)
		}
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, change := range map[string]func(*Options){
		"compression":      func(o *Options) { o.Compression = "brotli" },
		"session_timeout":  func(o *Options) { o.SessionTimeout = 0 },
		"marks_topic":      func(o *Options) { o.MarksTopic = "" },
		"needs a user":     func(o *Options) { o.SASL = "plain" },
		"token_file":       func(o *Options) { o.SASL = "oauthbearer" },
		"https":            func(o *Options) { o.TokenURL = "http://login.example/token" },
		"oauthbearer":      func(o *Options) { o.SASL, o.TokenFile = "plain", "f" },
		"token_extensions": func(o *Options) { o.TokenFile, o.TokenExtensions = "f", []string{"a=\x01"} },
	} {
		o := Defaults()
		change(&o)
		if _, err := New(netx.Peer{Hosts: []string{"broker:9092"}}, o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestSASL(t *testing.T) {
	for _, mechanism := range []string{"plain", "scram-sha-256", "scram-sha-512"} {
		t.Run(mechanism, func(t *testing.T) {
			r := newRig(t, kfake.SeedTopics(1, "t"), kfake.EnableSASL(), kfake.Superuser(strings.ToUpper(mechanism), "app", "right"))
			r.options.SASL, r.peer.User, r.peer.Password = mechanism, "app", "right"
			r.send(r.sink(), "t", bodies("a")...)
			r.expect(r.open(bridge.Subscription{}), "a")
			r.peer.Password = "s3cret"
			if _, err := r.endpoint().OpenSink(r.ctx, bridge.Publication{}); err == nil || !strings.Contains(err.Error(), "SASL") || strings.Contains(err.Error(), "s3cret") {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestConnectionIsRenewedBeforeItsSessionEnds(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"), kfake.EnableSASL(), kfake.Superuser("PLAIN", "app", "pw"),
		kfake.BrokerConfigs(map[string]string{"connections.max.reauth.ms": "200"}))
	r.peer.User, r.peer.Password = "app", "pw"
	out, in := r.sink(), r.open(bridge.Subscription{})
	for _, value := range numbers(0, 8, 1) {
		r.send(out, "t", bodies(value)...)
		r.expect(in, value)
		in.Settle(1)
		time.Sleep(90 * time.Millisecond)
	}
	if out.(*sink).cluster.link(r.peer.Hosts[0]).renewAt.IsZero() {
		t.Error("the session had no end")
	}
	must(t, in.Close(r.ctx))
}

func TestBearerTokens(t *testing.T) {
	first := func(peer netx.Peer, o Options) func(want string) {
		mechanism, err := newMechanism(peer, o)
		must(t, err)
		return func(want string) {
			t.Helper()
			if _, got, err := mechanism.Start(t.Context()); err != nil || string(got) != "n,,\x01auth=Bearer "+want+"\x01\x01" {
				t.Errorf("got %q, %v; want %q", got, err, want)
			}
		}
	}
	first(netx.Peer{Password: "pw"}, Options{SASL: "oauthbearer", TokenExtensions: []string{"pool=p1"}})("pw\x01pool=p1")

	file := filepath.Join(t.TempDir(), "token")
	fromFile := first(netx.Peer{}, Options{TokenFile: file})
	for _, token := range []string{"one", "two"} {
		must(t, os.WriteFile(file, []byte("\ufeff"+token+"\r\n"), 0o600))
		fromFile(token)
	}

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, secret, _ := r.BasicAuth()
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":"%s.%s.%s.%s"}`, id, secret, r.FormValue("grant_type"), r.FormValue("scope"))
	}))
	defer server.Close()
	first(netx.Peer{User: "id", Password: "pw"}, Options{Timeout: patience, TokenURL: server.URL, TokenScopes: []string{"kafka"}})("id.pw.client_credentials.kafka")
}

func TestOlderProtocolVersions(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"), kfake.MaxVersions(kversion.V2_1_0()))
	r.send(r.sink(), "t", bodies("a")...)
	s := r.open(bridge.Subscription{})
	r.expect(s, "a")
	s.Settle(1)
	if must(t, s.Close(r.ctx)); r.committed(0) != 1 {
		t.Errorf("committed %d", r.committed(0))
	}
}

func TestAnotherKindOfServerIsNamedAndPassedOver(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn)
			conn.Close()
		}
	}()
	r.peer.Hosts = []string{listener.Addr().String()}
	if _, err := r.endpoint().OpenSink(r.ctx, bridge.Publication{}); err == nil || !strings.Contains(err.Error(), "is this a Kafka listener") {
		t.Errorf("got %v", err)
	}
	r.peer.Hosts = append(r.peer.Hosts, r.fake.ListenAddrs()...)
	r.send(r.sink(), "t", bodies("a")...)
}
