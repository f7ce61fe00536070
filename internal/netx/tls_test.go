package netx_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crossmq/crossmq/internal/netx"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// identity writes a self-signed certificate and its key to one file.
func identity(t *testing.T, subject pkix.Name) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject: subject, NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, DNSNames: []string{"broker.test"},
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	return file(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))+
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
}

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file.pem")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// serve handles one connection on loopback.
func serve(t testing.TB, handle func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var server sync.WaitGroup
	server.Go(func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			handle(conn)
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		server.Wait()
	})
	return listener.Addr().String()
}

func TestHandshakes(t *testing.T) {
	broker := identity(t, pkix.Name{CommonName: "broker1", Organization: []string{"Example, Inc."}, OrganizationalUnit: []string{"pay", "ops"}})
	client := identity(t, pkix.Name{CommonName: "client"})
	text, err := os.ReadFile(broker)
	must(t, err)
	saved := file(t, "\ufeff"+strings.ReplaceAll(string(text), "\n", "\r\n"))

	const aes128, aes256 = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"
	all13 := []string{"TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"}
	mutual := func(c *tls.Config) { c.ClientAuth = tls.RequireAnyClientCert }
	old := func(c *tls.Config) {
		c.MaxVersion, c.CipherSuites = tls.VersionTLS12, []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256}
	}
	for name, c := range map[string]struct {
		settings netx.TLS
		server   func(*tls.Config)
		want     string // the suite, or part of the error
	}{
		"trusted":             {netx.TLS{CA: broker}, old, aes128},
		"saved on Windows":    {netx.TLS{CA: saved, Cert: saved}, old, aes128},
		"system authorities":  {netx.TLS{}, nil, "unknown authority"},
		"other authority":     {netx.TLS{CA: client}, nil, "unknown authority"},
		"server name":         {netx.TLS{CA: broker, ServerName: "broker.test"}, old, aes128},
		"wrong server name":   {netx.TLS{CA: broker, ServerName: "other.test"}, nil, "not other.test"},
		"peer name":           {netx.TLS{CA: broker, PeerName: `cn=BROKER*, O=Example\, Inc.,OU=ops`}, old, aes128},
		"quoted peer name":    {netx.TLS{CA: broker, PeerName: `CN=broker1,O="Example, Inc."`}, old, aes128},
		"bare peer name":      {netx.TLS{CA: broker, PeerName: "broker1"}, old, aes128},
		"part of a name":      {netx.TLS{CA: broker, PeerName: "CN=broker"}, nil, "peer_name requires"},
		"dot is no wildcard":  {netx.TLS{CA: broker, PeerName: "CN=broker."}, nil, "peer_name requires"},
		"one part wrong":      {netx.TLS{CA: broker, PeerName: "CN=broker1,OU=hr"}, old, "peer_name requires"},
		"absent part":         {netx.TLS{CA: broker, PeerName: "SERIALNUMBER=*"}, nil, "peer_name requires"},
		"name without trust":  {netx.TLS{CA: client, PeerName: "broker1"}, nil, "unknown authority"},
		"mutual":              {netx.TLS{CA: broker, Cert: client, Key: client}, mutual, "_SHA256"},
		"no certificate":      {netx.TLS{CA: broker}, mutual, "certificate required"},
		"too old":             {netx.TLS{CA: broker, MinVersion: "1.3"}, old, "protocol version"},
		"1.2 suite":           {netx.TLS{CA: broker, CipherSuites: []string{strings.ToLower(aes256)}}, nil, aes256},
		"no suite in common":  {netx.TLS{CA: broker, CipherSuites: []string{aes256}}, old, "handshake failure"},
		"1.3 suites":          {netx.TLS{CA: broker, CipherSuites: all13}, nil, "_SHA256"},
		"1.3 suites, old":     {netx.TLS{CA: broker, CipherSuites: all13}, old, "remote error"},
		"unlisted 1.3 choice": {netx.TLS{CA: broker, CipherSuites: all13[1:2]}, nil, "cipher_suites does not list"},
	} {
		t.Run(name, func(t *testing.T) {
			certificate, err := tls.LoadX509KeyPair(broker, broker)
			must(t, err)
			server := &tls.Config{Certificates: []tls.Certificate{certificate}}
			if c.server != nil {
				c.server(server)
			}
			address := serve(t, func(conn net.Conn) {
				if secured := tls.Server(conn, server); secured.Handshake() == nil {
					_, _ = io.WriteString(secured, "ok "+tls.CipherSuiteName(secured.ConnectionState().CipherSuite))
					_ = secured.Close()
				}
			})
			config, err := c.settings.Client()
			must(t, err)
			var got []byte
			conn, err := netx.Peer{TLS: config}.Dial(t.Context(), address)
			if err == nil {
				defer conn.Close()
				got, err = io.ReadAll(conn)
			}
			if err != nil {
				got = []byte(err.Error())
			}
			if !strings.Contains(string(got), c.want) || (err == nil) != strings.Contains(c.want, "_SHA") {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	one, other := identity(t, pkix.Name{CommonName: "one"}), identity(t, pkix.Name{CommonName: "other"})
	for want, settings := range map[string]netx.TLS{
		"ca: open":           {CA: filepath.Join(t.TempDir(), "absent")},
		"no PEM certificate": {CA: file(t, "text")},
		"key needs cert":     {Key: one},
		"does not match":     {Cert: one, Key: other},
		"is not one of":      {PeerName: "XX=a"},
		"names nothing":      {PeerName: ","},
		"has no value":       {PeerName: "CN="},
		"insecure":           {CipherSuites: []string{"TLS_RSA_WITH_RC4_128_SHA"}},
		"no TLS 1.3 suite":   {MinVersion: "1.3", CipherSuites: []string{"TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"}},
		"min_version":        {MinVersion: "1.1"},
	} {
		if _, err := settings.Client(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error %v, want one with %q", err, want)
		}
	}
}

func FuzzPeerName(f *testing.F) {
	f.Add(`CN=a*,O="b, c",OU=d\,e`)
	f.Fuzz(func(t *testing.T, name string) {
		config, err := netx.TLS{PeerName: name}.Client()
		nameless := tls.ConnectionState{PeerCertificates: []*x509.Certificate{{}}}
		if err == nil && name != "" && config.VerifyConnection(nameless) == nil {
			t.Errorf("%q admits a certificate without a subject", name)
		}
	})
}
