package main

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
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

// What the bridge says when it refuses a credential, or a peer refuses the bridge's.
var (
	refusesToken         = regexp.MustCompile(`token is expired`)
	refusesCertificate   = regexp.MustCompile(`certificate has expired`)
	tokenIsRefused       = regexp.MustCompile(`SASL_AUTHENTICATION_FAILED.*invalid_token`)
	certificateIsRefused = regexp.MustCompile(`remote error: tls`)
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

// outlive lets a token run out under the connections that logged in with it, and renews it once it has been refused.
func (t *trial) outlive(ctx context.Context, e *end, grant func(life time.Duration) error, refusal *regexp.Regexp) error {
	refused := t.bridge.expectTrouble(refusal)
	return errors.Join(grant(shortLife), e.link.reset(),
		t.until(ctx, "the token was not refused", refused), t.linger(ctx, 10, 300), grant(longLife))
}

func (t *trial) expireToken(ctx context.Context) error {
	e := t.endOf(kafka)
	return t.outlive(ctx, e, e.writeKafkaToken, tokenIsRefused)
}

func (t *trial) expireLogin(ctx context.Context) error {
	e := t.endOf(amqpApp, mqttApp, kafkaApp, cmqApp)
	return t.outlive(ctx, e, e.signToken, refusesToken)
}

// expireClientCertificate strikes the bridge's at a connector, and an application's at a listener.
func (t *trial) expireClientCertificate(ctx context.Context) error {
	e := t.anyEnd()
	if e.listens() {
		return t.lapse(ctx, e, t.certifier(e.clientCert, lab.ClientName, nil), refusesCertificate)
	}
	return t.lapse(ctx, e, t.certifier(e.clientCert, lab.ClientName, t.bridge), certificateIsRefused)
}

// expireServerCertificate strikes a listener's own, or a far bridge's. A broker's is shared with other trials, and so
// the bridge's clock passes its expiry instead.
func (t *trial) expireServerCertificate(ctx context.Context) error {
	e := t.pick(slices.DeleteFunc(slices.Clone(t.routeEnds()), func(e *end) bool { return !t.serverCanExpire(e.peer) }))
	switch {
	case e.listens():
		return t.lapse(ctx, e, t.certifier(e.serverCert, lab.ServerName, t.bridge), certificateIsRefused)
	case e.peer == farBridge:
		return t.lapse(ctx, e, t.certifier(e.serverCert, lab.ServerName, e.far), refusesCertificate)
	}
	return t.lapse(ctx, e, func(life time.Duration) error {
		if life == longLife {
			return t.skewClock(0)
		}
		return t.skewClock(pastAllCertificates)
	}, refusesCertificate)
}

func (s scenario) serverCanExpire(p peer) bool { return s.tls && (s.modelled || p.brokers() == nil) }

// certifier returns a function that replaces an identity, and has its holder reload if that is a bridge.
func (t *trial) certifier(path, name string, holder *bridge) func(life time.Duration) error {
	return func(life time.Duration) error {
		err := t.issue(path, name, life)
		if holder != nil {
			holder.signal(syscall.SIGHUP)
		}
		return err
	}
}

// lapse lets a certificate run out, and renews it once it has been refused. Only a new connection looks at it.
func (t *trial) lapse(ctx context.Context, e *end, grant func(life time.Duration) error, refusal *regexp.Regexp) error {
	refused := t.bridge.expectTrouble(refusal)
	return errors.Join(grant(shortLife), sleep(ctx, shortLife), t.until(ctx, "the certificate was not refused", func() bool {
		return e.link.reset() == nil && eventually(ctx, 2*time.Second, refused)
	}), t.linger(ctx, 10, 300), grant(longLife))
}
