package admin

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/netx"
)

var quiet = slog.New(slog.DiscardHandler)

// isolate keeps tokens out of the user's own folders, and returns the state directory.
func isolate(t *testing.T) string {
	home := t.TempDir()
	for name, value := range map[string]string{"HOME": home, "XDG_STATE_HOME": "", "STATE_DIRECTORY": "", TokenVariable: "", "TMPDIR": home} {
		t.Setenv(name, value)
	}
	return filepath.Join(home, ".local", "state", "crossmq")
}

func routeless(t *testing.T) *Operator {
	b, err := bridge.New(bridge.DefaultOptions(), nil, nil, quiet)
	check(t, err)
	return &Operator{Bridge: b}
}

// serve returns a server with no routes, and the way to it.
func serve(t *testing.T, options Options) (*Server, Remote) {
	t.Helper()
	options.Address = "127.0.0.1:0"
	s, err := routeless(t).Serve(options, http.NotFoundHandler(), quiet)
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	options.Address = s.bound
	return s, Remote{Options: options}
}

func reach(t *testing.T, r Remote) error {
	return r.Do(t.Context(), Command{Name: "status", JSON: true}, io.Discard, quiet)
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestWhoIsAdmitted(t *testing.T) {
	const token, bearer = "0123456789abcdef", "|Authorization: Bearer 0123456789abcdef"
	for request, want := range map[string]int{
		"127.0.0.1:1 GET localhost:1/healthz":                                                       200,
		"127.0.0.1:1 GET [::1]:1/":                                                                  200,
		"127.0.0.1:1 GET Ops.Example/console/main.js":                                               200,
		"127.0.0.1:1 GET localhost/console/biome.json":                                              404,
		"127.0.0.1:1 POST localhost/api/command":                                                    401,
		"127.0.0.1:1 POST localhost/api/command?token=" + token:                                     401,
		"127.0.0.1:1 POST localhost/api/command" + bearer + "0":                                     401,
		"127.0.0.1:1 GET localhost/anything":                                                        401,
		"127.0.0.1:1 POST localhost/api/command" + bearer:                                           200,
		"127.0.0.1:1 POST localhost:1/api/command|Origin: http://localhost:1" + bearer:              200,
		"127.0.0.1:1 POST localhost:1/api/command|Origin: http://localhost:2" + bearer:              403,
		"127.0.0.1:1 POST localhost:1/api/command|Origin: null" + bearer:                            403,
		"127.0.0.1:1 OPTIONS localhost/api/command|Origin: http://other.example":                    403,
		"127.0.0.1:1 POST other.example/api/command|Origin: http://other.example" + bearer:          403,
		"127.0.0.1:1 GET other.example/metrics":                                                     403,
		"127.0.0.1:1 GET localhost/metrics|Sec-Fetch-Site: cross-site|Sec-Fetch-Dest: script":       403,
		"127.0.0.1:1 GET localhost/|Sec-Fetch-Site: cross-site|Sec-Fetch-Dest: document":            200,
		":1 GET service.cluster.example/metrics|User-Agent: Prometheus/3":                           200,
		":1 GET service.cluster.example/metrics|User-Agent: Mozilla/5.0":                            403,
		":1 POST service.cluster.example/api/command|User-Agent: Go-http-client/1.1" + bearer:       403,
		":1 POST ops.example/api/command|Origin: https://ops.example|Sec-Fetch-Site: none" + bearer: 200,
	} {
		lines := strings.Split(request, "|")
		words := strings.Fields(lines[0])
		s := &Server{operator: routeless(t)}
		s.guard.Store(newGuard(Options{Address: Address(words[0]), Hosts: []string{"ops.example"}}, nil, token, ""))
		r, w := httptest.NewRequest(words[1], "http://"+words[2], strings.NewReader(`{"Name":"status","JSON":true}`)), httptest.NewRecorder()
		for _, line := range lines[1:] {
			name, value, _ := strings.Cut(line, ": ")
			r.Header.Set(name, value)
		}
		s.handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(w, r)
		if w.Code != want || !strings.Contains(w.Header().Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s: got %d %v, want %d", request, w.Code, w.Header(), want)
		}
	}
}

func TestWithNoTokenNobodyIsAdmitted(t *testing.T) {
	r := httptest.NewRequest(http.MethodPost, "http://localhost/", nil)
	if r.Header.Set("Authorization", "Bearer "); newGuard(Options{}, nil, "", "").accepts(r) {
		t.Error("an empty token is accepted")
	}
}

func TestTheTokenIsPrivateLastsAndIsFound(t *testing.T) {
	state := isolate(t)
	s, remote := serve(t, Options{})
	check(t, reach(t, remote))
	check(t, reach(t, Remote{URL: string(s.bound)}))
	path := s.guard.Load().tokenFrom
	if info, err := os.Stat(path); err != nil || filepath.Dir(path) != state || !private(info) {
		t.Fatalf("%s: %v, %v", path, info, err)
	}
	token := func() string {
		check(t, s.Reload(s.options))
		_, token, err := remote.Console()
		check(t, err)
		return token
	}
	first := token()
	if token() != first {
		t.Error("the token did not last")
	}
	if check(t, os.Chmod(path, 0o644)); token() == first {
		t.Error("a token that others could read was kept")
	}
	t.Setenv(TokenVariable, first)
	refused(t, reach(t, remote), "401")
}

func TestTheTokenOfAUserWithNoHome(t *testing.T) {
	isolate(t)
	t.Setenv("HOME", os.DevNull)
	s, remote := serve(t, Options{})
	check(t, reach(t, remote))
	place := tokenPlace{path: s.guard.Load().tokenFrom, shared: true}
	check(t, os.Chmod(filepath.Dir(place.path), 0o777))
	_, err := place.keep()
	refused(t, err, "open to other users")
}

func TestAGivenTokenFile(t *testing.T) {
	isolate(t)
	path := filepath.Join(t.TempDir(), "token")
	check(t, os.WriteFile(path, []byte("\uFEFF0123456789abcdef\r\n"), 0o644))
	s, remote := serve(t, Options{TokenFile: path})
	check(t, reach(t, remote))
	check(t, os.WriteFile(path, []byte("short"), 0o644))
	refused(t, s.Reload(s.options), "16 to 512")
	t.Setenv(TokenVariable, "0123456789abcdef")
	check(t, reach(t, Remote{URL: s.URL()}))
	check(t, reach(t, remote))
}

func TestThisMachinesTokenIsNotOfferedToAnother(t *testing.T) {
	r := Remote{Options: Options{Address: ":9414"}, DataDir: "data"}
	for url, want := range map[string]int{"localhost:9414": 1, "http://127.0.0.1:9414/": 1, "other.example:9414": 0, "https://other.example": 0} {
		r.URL = url
		address, _, own, err := r.target()
		if places := r.tokenPlaces(address, own); err != nil || len(places) != want {
			t.Errorf("%s: %v, %v", url, places, err)
		}
	}
}

func certificate(t *testing.T, path string) {
	selfSigned(t, path, &x509.Certificate{DNSNames: []string{"gateway.example"}, NotAfter: time.Now().Add(time.Hour)})
}

func selfSigned(t *testing.T, path string, template *x509.Certificate) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	secret, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, errors.Join(certErr, err))
	text := append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret}), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})...)
	check(t, os.WriteFile(path, text, 0o600))
}

func TestTLSAndARenewedCertificate(t *testing.T) {
	isolate(t)
	path := filepath.Join(t.TempDir(), "admin.pem")
	certificate(t, path)
	s, remote := serve(t, Options{TLS: netx.ServerTLS{Cert: path}})
	check(t, reach(t, remote))
	if !s.guard.Load().knows("gateway.example:9414") {
		t.Error("the certificate's name is refused")
	}
	certificate(t, path)
	refused(t, reach(t, remote), "certificate")
	check(t, s.Reload(s.options))
	check(t, reach(t, remote))
	refused(t, s.Reload(Options{Address: s.options.Address}), "restart")
}

func TestTheConfiguredCertificateIsTrustedWithoutAHostName(t *testing.T) {
	isolate(t)
	path := filepath.Join(t.TempDir(), "admin.pem")
	selfSigned(t, path, &x509.Certificate{NotAfter: time.Now().Add(time.Hour)})
	_, remote := serve(t, Options{TLS: netx.ServerTLS{Cert: path}})
	check(t, reach(t, remote))

	text, err := os.ReadFile(path)
	check(t, err)
	_, cert := pem.Decode(text)
	check(t, os.WriteFile(path, append([]byte("\ufeff"), cert...), 0o600))
	check(t, reach(t, remote))
}

func TestCheckReadsATokenFileThatIsThere(t *testing.T) {
	options := Options{Address: "127.0.0.1:0", TokenFile: filepath.Join(t.TempDir(), "token")}
	check(t, options.Check())
	check(t, os.WriteFile(options.TokenFile, []byte("short\n"), 0o600))
	refused(t, options.Check(), "a token is 16 to 512")
}

func TestBadCommandsAreRefused(t *testing.T) {
	isolate(t)
	_, remote := serve(t, Options{})
	for want, c := range map[string]Command{
		"no data_dir": {Name: "queue list"}, "unknown command": {Name: "halt"}, "negative": {Name: "tap", Limit: -1},
		"too large": {Name: "tap", Selector: strings.Repeat("x", maxCommand)},
	} {
		refused(t, remote.Do(t.Context(), c, io.Discard, quiet), want)
	}
}

func TestIdleConnectionsMakeRoom(t *testing.T) {
	isolate(t)
	s, remote := serve(t, Options{})
	var idle []net.Conn
	for range maxConnections + 1 {
		conn, err := net.Dial("tcp", string(s.bound))
		check(t, err)
		defer conn.Close()
		idle = append(idle, conn)
	}
	check(t, idle[0].SetReadDeadline(time.Now().Add(patience/2)))
	if _, err := idle[0].Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the oldest connection is still open: %v", err)
	}
	check(t, reach(t, remote))
}

func TestAStoppingBridgeSaysSo(t *testing.T) {
	o, w := routeless(t), httptest.NewRecorder()
	o.Draining()
	if o.readiness(w, httptest.NewRequest(http.MethodGet, "/readyz", nil)); w.Code != http.StatusServiceUnavailable || !strings.Contains(w.Body.String(), "stopping") {
		t.Errorf("got %d %s", w.Code, w.Body)
	}
}

func TestWhichRoutesAreReady(t *testing.T) {
	// A route that does not store, one that does, and one that does on a disk that fails.
	wants := map[bridge.State][3]bool{
		bridge.Running: {true, true, false}, bridge.Paused: {true, true, false}, bridge.Standby: {true, true, true},
		bridge.TargetDown: {false, true, false}, bridge.Held: {false, true, false},
	}
	for _, state := range bridge.States {
		plain, stores := routeReport{State: state}, routeReport{State: state, Stores: true}
		if got := [3]bool{plain.ready(true), stores.ready(true), stores.ready(false)}; got != wants[state] {
			t.Errorf("%s: got %v", state, got)
		}
	}
}
