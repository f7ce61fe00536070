package main

import (
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"time"
)

const (
	// shortLife is that of a credential that is to expire. Its expiry is cut to a whole second.
	shortLife = 2 * time.Second
	// longLife outlasts a run, and a jump of the clock.
	longLife = 30 * 24 * time.Hour
	// tokenLeeway is how long past its expiry a listener takes a token.
	tokenLeeway = 30 * time.Second
	// pastAllCertificates is how far the clock must jump for the brokers' own to have expired.
	pastAllCertificates = 400 * 24 * time.Hour
)

// url returns the value of connect or listen, followed by the tls setting if the scenario has that.
func (t *trial) url(scheme, addr, identity string) string {
	if !t.tls {
		return fmt.Sprintf("'%s://%s'", scheme, addr)
	}
	return fmt.Sprintf("'%ss://%s', tls: {ca: %q, cert: %q}", scheme, addr, t.rig.CA, identity)
}

func (t *trial) issue(path, name string, life time.Duration) error {
	identity, err := t.rig.Issue(name, time.Now().Add(life))
	if err != nil {
		return err
	}
	return replaceFile(path, string(identity))
}

// demandTokens has the end's listener want a token, and writes a good one for its client.
func (e *end) demandTokens() error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	keys := string(e.token) + ".keys"
	e.signer = private
	e.settings += fmt.Sprintf("jwt: {keys_file: %q, issuer: suite, audience: bridge}", keys)
	return errors.Join(e.signToken(longLife),
		replaceFile(keys, fmt.Sprintf(`{"keys":[{"kty":"OKP","crv":"Ed25519","x":%q}]}`, base64.RawURLEncoding.EncodeToString(public))))
}

// signToken writes a token that the end's listener takes for that long.
func (e *end) signToken(life time.Duration) error {
	encode := base64.RawURLEncoding.EncodeToString
	text := encode([]byte(`{"alg":"EdDSA"}`)) + "." +
		encode(fmt.Appendf(nil, `{"iss":"suite","aud":"bridge","sub":"checker","exp":%d}`, time.Now().Add(life-tokenLeeway).Unix()))
	return replaceFile(string(e.token), text+"."+encode(ed25519.Sign(e.signer, []byte(text))))
}

// writeKafkaToken writes an unsigned one for the bridge.
func (e *end) writeKafkaToken(life time.Duration) error {
	encode, now := base64.RawURLEncoding.EncodeToString, time.Now()
	claims := fmt.Appendf(nil, `{"sub":"bridge","iat":%d,"exp":%d}`, now.Unix()-1, now.Add(life).Unix())
	return replaceFile(string(e.token), encode([]byte(`{"alg":"none"}`))+"."+encode(claims)+".")
}
