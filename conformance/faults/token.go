package main

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
)

// tokenLeeway is how long past its expiry a listener takes a token.
const tokenLeeway = 30 * time.Second

// tokenFile names the file from which a client takes its token at each login. If it is empty, the client is anonymous.
type tokenFile string

func (f tokenFile) login() (user, password string) {
	if f == "" {
		return "", ""
	}
	token, _ := os.ReadFile(string(f)) // without it the login fails
	return "checker", string(token)
}

// demandTokens returns the setting by which the end's listener wants a token, and writes a good one for its client.
func (e *end) demandTokens() (setting string, err error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return "", err
	}
	keys := e.credentials + ".keys"
	e.signer = private
	return fmt.Sprintf("jwt: {keys_file: %q, issuer: suite, audience: bridge}", keys), errors.Join(e.signToken(24*time.Hour),
		replaceFile(keys, fmt.Sprintf(`{"keys":[{"kty":"OKP","crv":"Ed25519","x":%q}]}`, base64.RawURLEncoding.EncodeToString(public))))
}

func (e *end) signToken(life time.Duration) error {
	encode := base64.RawURLEncoding.EncodeToString
	text := encode([]byte(`{"alg":"EdDSA"}`)) + "." +
		encode(fmt.Appendf(nil, `{"iss":"suite","aud":"bridge","sub":"checker","exp":%d}`, time.Now().Add(life).Unix()))
	return replaceFile(e.credentials, text+"."+encode(ed25519.Sign(e.signer, []byte(text))))
}

// expireLogin lets the token of a listener's client run out under it, and renews it once the listener has refused it.
func (t *trial) expireLogin(ctx context.Context) error {
	e := t.anyEnd()
	refusals := func() int { return strings.Count(t.bridge.log(), "token is expired") }
	before := refusals()
	return errors.Join(e.signToken(3*time.Second-tokenLeeway), e.link.reset(),
		t.until(ctx, "the listener did not refuse the token", func() bool { return refusals() > before }),
		t.linger(ctx, 10, 300), e.signToken(24*time.Hour))
}
