package access

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// JWT holds the settings for JSON Web Tokens.
type JWT struct {
	KeysFile  string `yaml:"keys_file" path:"" help:"A JSON Web Key Set with the issuer's public keys."`
	KeysURL   string `yaml:"keys_url" help:"Where to fetch that set instead: https, or http on loopback."`
	Issuer    string `yaml:"issuer" help:"Required. What the token's iss must be."`
	Audience  string `yaml:"audience" help:"Required. What the token's aud must hold."`
	UserClaim string `yaml:"user_claim" help:"The claim that holds the user's name. Default: sub."`
}

const (
	clockSkew     = 30 * time.Second
	keysFreshFor  = 5 * time.Minute
	keysUsableFor = time.Hour // while they cannot be loaded again
	keysRetry     = 5 * time.Second
	maxKeySet     = 1 << 20
)

// tokens checks tokens against a key set, which it loads again when that is old or lacks a token's key.
type tokens struct {
	JWT
	warn          func(string, ...any)
	turn          chan struct{} // guards the rest
	keys          []jose.JSONWebKey
	loaded, tried time.Time
	failure       error
}

func newTokens(o JWT, warn func(string, ...any)) (*tokens, error) {
	t := &tokens{JWT: o, warn: warn, turn: make(chan struct{}, 1)}
	switch {
	case o == JWT{}:
		return nil, nil
	case o.Issuer == "" || o.Audience == "":
		return nil, errors.New("issuer and audience are required")
	case (o.KeysFile == "") == (o.KeysURL == ""):
		return nil, errors.New("give one of keys_file and keys_url")
	case o.KeysFile != "":
		return t, t.load(context.Background())
	}
	if u, err := url.Parse(o.KeysURL); err != nil || !SafeURL(u) {
		return nil, errors.New("keys_url must be https, or http on loopback")
	}
	return t, nil
}

// SafeURL reports whether nobody on the network can read or change what is exchanged with u.
func SafeURL(u *url.URL) bool {
	return u.Scheme == "https" && u.Host != "" || u.Scheme == "http" && Loopback(u.Hostname())
}

// Loopback reports whether a host can be reached from this machine alone.
func Loopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

func isToken(secret string) bool {
	return strings.HasPrefix(secret, "eyJ") && strings.Count(secret, ".") == 2
}

func (t *tokens) check(ctx context.Context, text string) (name string, expires time.Time, err error) {
	token, err := jwt.ParseSigned(text, []jose.SignatureAlgorithm{
		jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
	})
	if err != nil {
		return "", expires, denied("the token is malformed, or not signed with a public-key algorithm")
	}
	keys, err := t.keysFor(ctx, token.Headers[0])
	if err != nil {
		return "", expires, fmt.Errorf("jwt: %w", err)
	}
	var claims jwt.Claims
	var all map[string]any
	if !slices.ContainsFunc(keys, func(key jose.JSONWebKey) bool { return token.Claims(key, &claims, &all) == nil }) {
		return "", expires, denied("no key of the set signed the token")
	}
	if err := claims.ValidateWithLeeway(jwt.Expected{Issuer: t.Issuer, AnyAudience: jwt.Audience{t.Audience}}, clockSkew); err != nil {
		return "", expires, denied(err.Error())
	}
	if name, _ = all[cmp.Or(t.UserClaim, "sub")].(string); name == "" || claims.Expiry == nil {
		return "", expires, denied("the token lacks a user name or an expiry")
	}
	return name, claims.Expiry.Time().Add(clockSkew), nil
}

func (t *tokens) keysFor(ctx context.Context, header jose.Header) ([]jose.JSONWebKey, error) {
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	usable := func() []jose.JSONWebKey {
		if time.Since(t.loaded) > keysUsableFor {
			return nil
		}
		return slices.DeleteFunc(slices.Clone(t.keys), func(key jose.JSONWebKey) bool {
			return header.KeyID != "" && key.KeyID != header.KeyID || key.Algorithm != "" && key.Algorithm != header.Algorithm
		})
	}
	keys := usable()
	if (len(keys) == 0 || time.Since(t.loaded) > keysFreshFor) && time.Since(t.tried) > keysRetry {
		t.failure = t.load(ctx)
		t.tried = time.Now()
		if keys = usable(); t.failure != nil && len(keys) > 0 && t.warn != nil {
			t.warn("the JWT key set cannot be loaded, and the old keys serve", "until", t.loaded.Add(keysUsableFor), "error", t.failure)
		}
	}
	if len(keys) > 0 {
		return keys, nil
	}
	return nil, t.failure // the token may be good, if the set could not be loaded
}

func (t *tokens) load(ctx context.Context) error {
	source, err := t.open(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	raw, err := io.ReadAll(io.LimitReader(source, maxKeySet))
	if err != nil {
		return err
	}
	var set struct{ Keys []json.RawMessage }
	if err := json.Unmarshal(bytes.TrimPrefix(raw, []byte("\ufeff")), &set); err != nil {
		return fmt.Errorf("the key set is not JSON of at most %d bytes: %w", maxKeySet, err)
	}
	var keys []jose.JSONWebKey
	for _, entry := range set.Keys {
		// RFC 7517, section 5: keys of an unknown kind are ignored.
		var key jose.JSONWebKey
		if key.UnmarshalJSON(entry) == nil && key.Use != "enc" {
			if public := key.Public(); public.Valid() {
				keys = append(keys, public)
			}
		}
	}
	if len(keys) == 0 {
		if set.Keys != nil { // the issuer has withdrawn them all
			t.keys = nil
		}
		return errors.New("the key set has no public key for signatures")
	}
	t.keys, t.loaded = keys, time.Now()
	return nil
}

func (t *tokens) open(ctx context.Context) (io.ReadCloser, error) {
	if t.KeysFile != "" {
		return os.Open(t.KeysFile)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, t.KeysURL, nil)
	if err != nil {
		return nil, err
	}
	request.Close = true
	client := http.Client{Timeout: keysRetry, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("keys_url: %w", errors.Unwrap(err)) // without the URL, which may hold a secret
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, fmt.Errorf("keys_url: the server answered %s", response.Status)
	}
	return response.Body, nil
}
