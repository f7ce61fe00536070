package main

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
)

// What the bridge says when it refuses a credential, or a peer refuses the bridge's.
var (
	refusesToken         = regexp.MustCompile(`token is expired`)
	refusesCertificate   = regexp.MustCompile(`certificate has expired`)
	tokenIsRefused       = regexp.MustCompile(`SASL_AUTHENTICATION_FAILED.*invalid_token`)
	certificateIsRefused = regexp.MustCompile(`remote error: tls`)
)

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
