package access

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/xdg-go/scram"
	"golang.org/x/crypto/bcrypt"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func parsed(text string) Hash {
	var h Hash
	must(0, h.UnmarshalText([]byte(text)))
	return h
}

var users = sync.OnceValue(func() map[string]User {
	return map[string]User{
		"ann": {Password: parsed(must(HashPassword("sésame")))},
		"bob": {Password: parsed(string(must(bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost))))},
		"cat": {},
	}
})

func gate(o Options) *Gate { return must(New(o, Setting{Wildcards: Slashes(), Local: true})) }

// who returns the name that a login gives, or "denied", or "failed".
func who(g *Gate, c Credentials) string {
	switch id, err := g.Login(context.Background(), c); {
	case errors.Is(err, ErrDenied):
		return "denied"
	case err != nil:
		return "failed"
	default:
		return id.Name
	}
}

func TestLogin(t *testing.T) {
	closed, mixed, open := gate(Options{Users: users()}), gate(Options{Users: users(), AllowAnonymous: true}), gate(Options{})
	certificate := &x509.Certificate{Subject: pkix.Name{CommonName: "cat"}}
	for i, c := range []struct {
		gate *Gate
		Credentials
		want string
	}{
		{closed, Credentials{User: "ann", Password: "sésame"}, "ann"},
		{closed, Credentials{User: "bob", Password: "secret"}, "bob"},
		{closed, Credentials{User: "bob", Password: "secret"}, "bob"},
		{closed, Credentials{User: "bob", Password: "wrong"}, "denied"},
		{closed, Credentials{User: "ann", Password: "secret"}, "denied"},
		{closed, Credentials{User: "ann"}, "denied"},
		{closed, Credentials{User: "cat", Password: "secret"}, "denied"},
		{closed, Credentials{User: "eve", Password: "secret"}, "denied"},
		{closed, Credentials{User: "eve", Password: "sésame"}, "denied"},
		{closed, Credentials{}, "denied"},
		{closed, Credentials{User: "ann", Certificate: certificate}, "cat"},
		{closed, Credentials{Certificate: &x509.Certificate{}}, "denied"},
		{mixed, Credentials{User: "ann"}, ""},
		{mixed, Credentials{User: "bob", Password: "wrong"}, "denied"},
		{open, Credentials{User: "root", Password: "anything"}, ""},
		{open, Credentials{Password: strings.Repeat("x", MaxSecret+1)}, "denied"},
	} {
		if got := who(c.gate, c.Credentials); got != c.want {
			t.Errorf("case %d: got %q, want %q", i, got, c.want)
		}
	}
}

func TestUnknownUsersCostAHashAndWaitTheirTurn(t *testing.T) {
	g := gate(Options{Users: users()})
	if h, known := g.passwords.hashOf("eve"); known || !h.given() {
		t.Error("an unknown user has no decoy")
	}
	for range cap(g.passwords.turns) {
		g.passwords.turns <- struct{}{}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := g.Login(ctx, Credentials{User: "eve", Password: "x"}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestSecurityExit(t *testing.T) {
	g := must(New(Options{Users: users()}, Setting{Wildcards: Slashes(), Exit: func(_ context.Context, c Credentials, proven string) (string, error) {
		switch c.Password {
		case "down":
			return "", errors.New("down")
		case "ticket":
			return "dan", nil
		case "secret":
			return proven + "2", nil
		}
		return "", ErrDenied
	}}))
	for c, want := range map[Credentials]string{
		{Password: "down"}: "failed", {Password: "ticket"}: "dan", {User: "bob", Password: "secret"}: "bob2",
		{User: "bob", Password: "ticket"}: "denied", {}: "denied", {User: "eve", Password: "secret"}: "2",
	} {
		if got := who(g, c); got != want {
			t.Errorf("%v: got %q, want %q", c, got, want)
		}
	}
}

func TestBadOptions(t *testing.T) {
	for want, o := range map[string]Options{
		"allow_anonymous": {Users: map[string]User{"cat": {}}},
		"last level":      {Others: Rules{Publish: []string{"#/a"}}},
		"control":         {Users: map[string]User{"a\n": {}}},
		"audience":        {JWT: JWT{KeysFile: "f"}},
		"https":           {JWT: JWT{KeysURL: "http://keys.invalid/", Issuer: "i", Audience: "a"}},
		"no such file":    {JWT: JWT{KeysFile: filepath.Join(t.TempDir(), "f"), Issuer: "i", Audience: "a"}},
	} {
		if _, err := New(o, Setting{Wildcards: Slashes()}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a word of %s", err, want)
		}
	}
	if _, err := New(Options{Users: map[string]User{"cat": {}}}, Setting{Wildcards: Slashes(), Local: true}); err == nil {
		t.Error("users without passwords leave a local listener open")
	}
	if err := new(Hash).UnmarshalText([]byte("hunter2")); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}

func TestRules(t *testing.T) {
	g := gate(Options{AllowAnonymous: true, Others: Rules{Subscribe: []string{"home/%u/#"}}, Users: map[string]User{
		"admin": {}, "writer": {Rules: Rules{Publish: []string{"a/+"}}},
	}})
	for _, c := range []struct {
		user, address      string
		publish, subscribe bool
	}{
		{"admin", "$x/#", true, true}, {"writer", "a/b", true, false}, {"writer", "a/b/c", false, false},
		{"eve", "home/eve/+", false, true}, {"eve", "home/+/x", false, false},
		{"+", "home/eve/x", false, false}, {"eve/x", "home/eve/x", false, false}, {"", "home//x", false, false},
	} {
		id := must(g.conclude(t.Context(), Credentials{}, c.user, time.Time{}))
		if id.MayPublish(c.address) != c.publish || id.MaySubscribe(c.address) != c.subscribe {
			t.Errorf("%+v", c)
		}
	}
	g = gate(Options{AllowAnonymous: true, Users: map[string]User{"writer": {Rules: Rules{Publish: []string{"a"}}}}})
	if must(g.Login(t.Context(), Credentials{})).MayPublish("a") {
		t.Error("an anonymous client may do more than a user with rules")
	}
}

// Covers and Overlaps are checked against their meaning, on every short pattern.
func TestWildcards(t *testing.T) {
	w := Slashes()
	var spell func(depth int, levels ...string) []string
	spell = func(depth int, levels ...string) (all []string) {
		for _, level := range levels {
			if all = append(all, level); depth > 1 && level != "#" {
				for _, rest := range spell(depth-1, levels...) {
					all = append(all, level+"/"+rest)
				}
			}
		}
		return all
	}
	var matches func(filter, topic []string) bool
	matches = func(filter, topic []string) bool {
		if len(filter) == 0 || filter[0] == "#" {
			return len(filter) > 0 || len(topic) == 0
		}
		return len(topic) > 0 && (filter[0] == "+" || filter[0] == topic[0]) && matches(filter[1:], topic[1:])
	}
	patterns, topics := spell(3, "a", "$b", "+", "#"), spell(4, "a", "$b", "c")
	matched := map[string][]bool{}
	for _, p := range patterns {
		for _, topic := range topics {
			matched[p] = append(matched[p], (topic[0] != '$' || p[0] == '$') && matches(strings.Split(p, "/"), strings.Split(topic, "/")))
		}
	}
	for _, a := range patterns {
		for _, b := range patterns {
			covers, overlaps := true, false
			for i := range topics {
				covers, overlaps = covers && (matched[a][i] || !matched[b][i]), overlaps || matched[a][i] && matched[b][i]
			}
			if a == "+/#" && b == "#" {
				covers = false // the same set, but refusing it is safe
			}
			if w.Covers(a, b) != covers || w.Overlaps(a, b) != overlaps {
				t.Errorf("%s and %s: want covers %v, overlaps %v", a, b, covers, overlaps)
			}
		}
	}
}

func TestSCRAMWithAnotherImplementation(t *testing.T) {
	g := gate(Options{Users: users()})
	for m, generator := range map[Mechanism]scram.HashGeneratorFcn{SCRAMSHA256: scram.SHA256, SCRAMSHA512: scram.SHA512} {
		for login, want := range map[[2]string]bool{{"ann", "sésame"}: true, {"ann", "x"}: false, {"bob", "secret"}: false, {"eve", "sésame"}: false} {
			client, server := must(generator.NewClient(login[0], login[1], "")).NewConversation(), g.SCRAM(m, Credentials{})
			challenge, id, err := server.Step(t.Context(), []byte(must(client.Step(""))))
			if err != nil || id != nil {
				t.Fatal(id, err)
			}
			final, id, err := server.Step(t.Context(), []byte(must(client.Step(string(challenge)))))
			if !want {
				if !errors.Is(err, ErrDenied) {
					t.Errorf("%s %v: got %v", m, login, err)
				}
			} else if must(client.Step(string(must(final, err)))); !client.Valid() || id.Name != "ann" {
				t.Errorf("%s: the client does not trust us, or is %v", m, id)
			}
		}
	}
}

func TestSCRAMShowsUnknownUsersASteadySalt(t *testing.T) {
	salt := func(name string) string {
		reply, _, _ := gate(Options{Users: users()}).SCRAM(SCRAMSHA256, Credentials{}).Step(t.Context(), []byte("n,,n="+name+",r=x"))
		_, rest, _ := strings.Cut(string(reply), ",")
		return rest
	}
	if first := salt("eve"); first != salt("eve") || first == salt("mal") || first == salt("ann") || len(first) != len(salt("ann")) {
		t.Errorf("eve is shown %s, and ann %s", first, salt("ann"))
	}
}

func FuzzSCRAM(f *testing.F) {
	f.Add("n,,n=ann,r=x", "c=biws,r=%s,p="+encode(make([]byte, 32)))
	f.Add("y,a=ann,n=ann,r=x,e=1", "c=,r=%s")
	g := gate(Options{Users: users()})
	f.Fuzz(func(t *testing.T, first, last string) {
		s := g.SCRAM(SCRAMSHA256, Credentials{})
		_, early, _ := s.Step(t.Context(), []byte(first))
		if _, id, _ := s.Step(t.Context(), []byte(strings.Replace(last, "%s", s.nonce, 1))); id != nil || early != nil {
			t.Fatal("logged in without the password")
		}
	})
}

func FuzzHash(f *testing.F) {
	f.Add(users()["ann"].Password.text + "," + users()["bob"].Password.text)
	f.Fuzz(func(t *testing.T, text string) {
		var h Hash
		if h.UnmarshalText([]byte(text)) == nil && h.bcrypt == nil && len(h.scram) == 0 {
			t.Fatal("a hash with nothing to check")
		}
	})
}

func TestTokens(t *testing.T) {
	newKey := func(id string) jose.JSONWebKey {
		return jose.JSONWebKey{Key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), KeyID: id}
	}
	keySet := func(key jose.JSONWebKey) []byte {
		return fmt.Appendf(nil, "\ufeff{\"keys\": [{\"kty\": \"new\"},\r\n%s]}", must(json.Marshal(key.Public())))
	}
	sign := func(algorithm jose.SignatureAlgorithm, key any, change map[string]any) Credentials {
		claims := map[string]any{"iss": "us", "aud": []string{"mq"}, "sub": "ann", "exp": time.Now().Add(time.Hour).Unix()}
		signer := must(jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: key}, nil))
		return Credentials{User: "root", Password: must(jwt.Signed(signer).Claims(claims).Claims(change).Serialize())}
	}
	key, file, same := newKey("1"), filepath.Join(t.TempDir(), "keys.json"), map[string]any{}
	must(0, os.WriteFile(file, keySet(key), 0o600))
	g := gate(Options{JWT: JWT{KeysFile: file, Issuer: "us", Audience: "mq"}})
	if id := must(g.Login(t.Context(), sign(jose.ES256, key, same))); id.Name != "ann" || id.Expires.IsZero() {
		t.Errorf("got %+v", id)
	}
	for name, c := range map[string]Credentials{
		"other key":      sign(jose.ES256, newKey("1"), same),
		"shared secret":  sign(jose.HS256, keySet(key), same),
		"other issuer":   sign(jose.ES256, key, map[string]any{"iss": "them"}),
		"other audience": sign(jose.ES256, key, map[string]any{"aud": "web"}),
		"expired":        sign(jose.ES256, key, map[string]any{"exp": time.Now().Add(-time.Minute).Unix()}),
		"everlasting":    sign(jose.ES256, key, map[string]any{"exp": nil}),
		"nameless":       sign(jose.ES256, key, map[string]any{"sub": ""}),
		"none":           {Password: "eyJhbGciOiJub25lIn0.e30."},
		"no token":       {User: "ann", Password: "x"},
	} {
		if got := who(g, c); got != "denied" {
			t.Errorf("%s: got %q", name, got)
		}
	}

	var served atomic.Value
	served.Store([]byte("broken"))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(served.Load().([]byte)) }))
	defer server.Close()
	g = gate(Options{JWT: JWT{KeysURL: server.URL, Issuer: "us", Audience: "mq"}})
	got := who(g, sign(jose.ES256, key, same))
	for _, key := range []jose.JSONWebKey{key, newKey("2")} {
		served.Store(keySet(key))
		g.tokens.tried = time.Now()
		got += " " + who(g, sign(jose.ES256, key, same))
		g.tokens.tried = time.Time{}
		got += " " + who(g, sign(jose.ES256, key, same))
	}
	if want := "failed failed ann denied ann"; got != want {
		t.Errorf("as keys rotate: got %q, want %q", got, want)
	}

	var warnings int
	g = must(New(Options{JWT: JWT{KeysFile: file, Issuer: "us", Audience: "mq"}}, Setting{Warn: func(string, ...any) { warnings++ }}))
	for _, c := range []struct {
		set  string
		key  jose.JSONWebKey
		want string
	}{{"{}", key, "ann"}, {"broken", newKey("2"), "failed"}, {`{"keys": []}`, key, "failed"}, {string(keySet(key)), key, "ann"}} {
		must(0, os.WriteFile(file, []byte(c.set), 0o600))
		g.tokens.loaded, g.tokens.tried = time.Now().Add(-2*keysFreshFor), time.Time{}
		if got := who(g, sign(jose.ES256, c.key, same)); got != c.want {
			t.Errorf("with the key set %s: got %q, want %q", c.set, got, c.want)
		}
	}
	if warnings != 1 {
		t.Errorf("got %d warnings of old keys, want 1", warnings)
	}
}
