package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/segmentio/kafka-go/protocol/saslauthenticate"
	"github.com/segmentio/kafka-go/protocol/saslhandshake"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/twmb/franz-go/pkg/kerr"
	franzsasl "github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/crossmq/crossmq/internal/netx"
)

// newMechanism returns nil if the endpoint does not use SASL.
func newMechanism(peer netx.Peer, o Options) (sasl.Mechanism, error) {
	name, hasToken := strings.ToLower(o.SASL), o.TokenFile != "" || o.TokenURL != ""
	switch {
	case name == "oauthbearer", name == "" && hasToken:
		return newBearer(peer, o)
	case hasToken || len(o.TokenScopes)+len(o.TokenExtensions) > 0:
		return nil, errors.New("the token settings need sasl: oauthbearer")
	case name == "" && peer.User == "" && peer.Password == "":
		return nil, nil
	case peer.User == "":
		return nil, errors.New("sasl needs a user")
	}
	auth := scram.Auth{User: peer.User, Pass: peer.Password}
	switch name {
	case "", "plain":
		return plain.Mechanism{Username: peer.User, Password: peer.Password}, nil
	case "scram-sha-512":
		return scramMechanism{auth.AsSha512Mechanism()}, nil
	case "scram-sha-256":
		return scramMechanism{auth.AsSha256Mechanism()}, nil
	default:
		return nil, fmt.Errorf("sasl: %q is not one of plain, scram-sha-256, scram-sha-512 and oauthbearer", o.SASL)
	}
}

// scramMechanism is franz-go's, which hashes a password as it is, like Kafka. kafka-go's applies SASLprep first.
type scramMechanism struct{ franzsasl.Mechanism }

func (m scramMechanism) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	session, first, err := m.Authenticate(ctx, "")
	return scramSession{session}, first, err
}

type scramSession struct{ franzsasl.Session }

func (s scramSession) Next(_ context.Context, challenge []byte) (done bool, response []byte, err error) {
	return s.Challenge(challenge)
}

// authenticate signs in on a new connection, and notes when the broker will want that done again.
func (l *link) authenticate(ctx context.Context) error {
	offer, err := exchange[saslhandshake.Response](ctx, l, &saslhandshake.Request{Mechanism: l.mechanism.Name()}, 0)
	if err != nil {
		return err
	}
	if offer.ErrorCode != 0 {
		return fmt.Errorf("the broker offers %q: %w", offer.Mechanisms, kerr.ErrorForCode(offer.ErrorCode))
	}
	session, proof, err := l.mechanism.Start(ctx)
	for done := false; !done && err == nil; {
		var answer *saslauthenticate.Response
		if answer, err = exchange[saslauthenticate.Response](ctx, l, &saslauthenticate.Request{AuthBytes: proof}, 0); err != nil {
			return err
		}
		if answer.ErrorCode != 0 {
			return refusal(answer.ErrorCode, answer.ErrorMessage)
		}
		if answer.SessionLifetimeMs > 0 {
			lifetime := time.Duration(min(answer.SessionLifetimeMs, 24*time.Hour.Milliseconds())) * time.Millisecond
			l.renewAt = time.Now().Add(lifetime * 4 / 5)
		}
		done, proof, err = session.Next(ctx, answer.AuthBytes)
	}
	return err
}
