package hub

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/internal/netx"
)

func TestMAXINSTAndMAXINSTC(t *testing.T) {
	for _, limit := range []func(*Setup, int){
		func(s *Setup, n int) { s.MaxConnections = n }, func(s *Setup, n int) { s.MaxConnectionsPerAddress = n },
	} {
		setup := named(nil)
		limit(&setup, 0)
		is(t, failure(start(t, setup).admit("ann", Client{})), ErrLimit)

		limit(&setup, 1)
		r := start(t, setup)
		me := Client{ID: "me", Takeover: true}
		first := must(r.admit("ann", me))
		subscribe(first, Subscription{Name: "me"})
		is(t, failure(r.admit("ann", Client{ID: "other", Takeover: true})), ErrLimit)
		is(t, failure(r.admit("bob", me)), ErrNotAuthorized)
		second := must(r.admit("ann", me))
		is(t, context.Cause(first.Context()), ErrTakenOver)
		subscribe(second, Subscription{Name: "me"})
		is(t, failure(r.admit("ann", Client{})), ErrLimit)
		hangUp(second)
		r.client("bob")
	}
}

func TestClientIDPolicy(t *testing.T) {
	for policy, want := range map[string]error{"unique": ErrInUse, "repeatable": nil} {
		setup := Local("app")
		setup.ClientIDs = policy
		r := start(t, setup)
		must(r.admit("", Client{ID: "me"}))
		is(t, failure(r.admit("", Client{ID: "me"})), want)
		must(r.admit("", Client{ID: "me", Repeatable: true}))
	}
}

func TestHandshakeDeadline(t *testing.T) {
	setup := Local("app")
	setup.HandshakeTimeout = 300 * time.Millisecond
	r := start(t, setup, read("q"))
	admitted, silent := r.client(""), r.dial()
	is(t, silent.Admit(Client{}), ErrNotAuthorized)
	is(t, failure(silent.Subscribe(Subscription{Address: "q"})), ErrNotAuthorized)
	equal(t, silent.Route("q").Status, NotAuthorized)
	ok(t, silent.SetReadDeadline(time.Time{}))
	await(t, silent.left)
	is(t, context.Cause(silent.Context()), ErrHandshakeTimeout)
	ok(t, admitted.Context().Err())
}

func TestUnsafeSetupsAreRefused(t *testing.T) {
	for want, change := range map[string]func(*Setup){
		"allow_anonymous":   func(s *Setup) { s.Address = ":0" },
		"not encrypted":     func(s *Setup) { s.TLS.CA = "ca.pem" },
		"needs cert":        func(s *Setup) { s.Secure = true },
		"need ca":           func(s *Setup) { s.Secure, s.TLS = true, netx.ServerTLS{Cert: "c", PeerName: "x"} },
		"handshake_timeout": func(s *Setup) { s.HandshakeTimeout = 0 },
		"topic_prefix":      func(s *Setup) { s.TopicPrefix = "+/" },
	} {
		setup := Local("app")
		change(&setup)
		if _, err := New(setup, Protocol{Wildcards: access.Slashes()}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a word of %s", err, want)
		}
	}
}

func TestShutdownSendsWhatIsDue(t *testing.T) {
	r := newRig(t, Local("app"))
	r.protocol.Serve = func(c *Conn) {
		must(0, c.Login("", "", ""))
		must(0, c.Admit(Client{}))
		p := c.NewPublisher(nothing)
		must(0, p.Publish(texts("q", "1 2")))
		<-c.Context().Done()
		_, _ = io.WriteString(c, results(p)+context.Cause(c.Context()).Error())
	}
	ok(t, r.Listen(bridge.Plan{Reads: []bridge.Subscription{read("q")}}))
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- r.Serve(ctx) }()
	socket := must(net.Dial("tcp", r.Addr().String()))
	defer socket.Close()
	must(socket.Write([]byte("never read")))
	s := r.source(read("q"))
	must(s.Receive(t.Context()))
	s.Settle(1)
	stop()
	ok(t, await(t, served))
	equal(t, string(must(io.ReadAll(socket))), "A?"+ErrShutdown.Error())
}

func TestUnixSocketIsPrivate(t *testing.T) {
	setup := Local("app")
	setup.Network, setup.Address = "unix", filepath.Join(t.TempDir(), "s")
	stale := must(net.ListenUnix("unix", &net.UnixAddr{Name: setup.Address}))
	stale.SetUnlinkOnClose(false)
	stale.Close()

	r := start(t, setup)
	equal(t, must(os.Stat(setup.Address)).Mode().Perm(), 0o600)
	r.client("")
	equal(t, strings.Contains(newRig(t, setup).Listen(bridge.Plan{}).Error(), "in use"), true)
	r.stop()
	equal(t, len(must(os.ReadDir(filepath.Dir(setup.Address)))), 0)
	ok(t, os.WriteFile(setup.Address, nil, 0o600))
	equal(t, strings.Contains(newRig(t, setup).Listen(bridge.Plan{}).Error(), "not a socket"), true)
}

// certificate makes one that the issuer has signed, or else an authority's, and returns its file.
func certificate(t *testing.T, subject pkix.Name, issuer string) string {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: subject, NotAfter: time.Now().Add(time.Hour),
		IsCA: issuer == "", BasicConstraintsValid: true, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	signer := tls.Certificate{Leaf: template, PrivateKey: key}
	if issuer != "" {
		signer = must(tls.LoadX509KeyPair(issuer, issuer))
	}
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey))})
	text = append(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})...)
	path := filepath.Join(t.TempDir(), "cert.pem")
	ok(t, os.WriteFile(path, text, 0o600))
	return path
}

func TestSSLPEERAndSSLCIPH(t *testing.T) {
	const suite = "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"
	ca, stranger := certificate(t, pkix.Name{CommonName: "ca"}, ""), certificate(t, pkix.Name{CommonName: "ca"}, "")
	subject := pkix.Name{CommonName: "app1", Organization: []string{"Example"}}
	good, own := certificate(t, subject, ca), certificate(t, pkix.Name{CommonName: "listener"}, ca)
	strict := netx.ServerTLS{Cert: own, CA: ca, PeerName: "CN=app*,O=Example", CipherSuites: []string{suite}}
	for name, c := range map[string]struct {
		server netx.ServerTLS
		client netx.TLS
		want   string
	}{
		"right":           {strict, netx.TLS{Cert: good}, "app1"},
		"no certificate":  {strict, netx.TLS{}, ""},
		"other subject":   {strict, netx.TLS{Cert: own}, ""},
		"other authority": {strict, netx.TLS{Cert: certificate(t, subject, stranger)}, ""},
		"other suite":     {strict, netx.TLS{Cert: good, CipherSuites: []string{"TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"}}, ""},
		"old version":     {netx.ServerTLS{Cert: own, MinVersion: "1.3"}, netx.TLS{CipherSuites: []string{suite}}, ""},
		"optional":        {netx.ServerTLS{Cert: own, CA: ca, ClientCertificate: "optional"}, netx.TLS{}, "denied"},
	} {
		t.Run(name, func(t *testing.T) {
			setup := Local("app")
			setup.Secure, setup.TLS = true, c.server
			r := start(t, setup)
			r.door.mu.Lock()
			r.protocol.Serve = func(c *Conn) {
				answer := "denied"
				if c.Login("root", "", "") == nil {
					answer = c.Identity().Name
				}
				_, _ = io.WriteString(c, answer)
			}
			r.door.mu.Unlock()
			c.client.CA = ca
			var answer []byte
			if socket, err := tls.Dial("tcp", r.Addr().String(), must(c.client.Client())); err == nil {
				answer, _ = io.ReadAll(socket)
				socket.Close()
			}
			equal(t, string(answer), c.want)
		})
	}
}

func TestIdleConnectionsAreSmall(t *testing.T) {
	const clients, budget = 300, 6 << 10 // heap for both ends of each
	r := start(t, named(nil), read("q"))
	s := r.source(read("q"))
	used := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := used()
	var publishers []*Publisher
	for range clients {
		socket := must(net.Dial("tcp", r.Addr().String()))
		defer socket.Close()
		c := await(t, r.conns)
		ok(t, c.Login("ann", "", ""))
		ok(t, c.Admit(Client{}))
		p := c.NewPublisher(c.NewWriter(nothing).Wake)
		ok(t, p.Publish(texts("q", "hello")))
		s.Settle(len(received(s)))
		equal(t, results(p), "A")
		subscribe(c, Subscription{Address: "topic://" + rand.Text(), Window: 100})
		publishers = append(publishers, p)
	}
	each := (used() - before) / len(publishers)
	t.Logf("%d bytes of heap for each connection", each)
	equal(t, each < budget, true)
	runtime.KeepAlive(publishers)
}
