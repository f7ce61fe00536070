package kafka

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/segmentio/kafka-go/protocol/saslauthenticate"
	"github.com/segmentio/kafka-go/protocol/saslhandshake"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/twmb/franz-go/pkg/kerr"
	franzsasl "github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/crossmq/crossmq/internal/access"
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

// bearer is SASL OAUTHBEARER (RFC 7628).
type bearer struct {
	token      func(context.Context) (string, error)
	extensions string
}

var extensionForm = regexp.MustCompile(`^[A-Za-z]+=[ -~]+$`)

func newBearer(peer netx.Peer, o Options) (sasl.Mechanism, error) {
	var b bearer
	for i, extension := range o.TokenExtensions {
		if !extensionForm.MatchString(extension) || strings.HasPrefix(extension, "auth=") {
			return nil, fmt.Errorf("token_extensions: item %d is not name=value, with a name of letters other than auth", i+1)
		}
		b.extensions += extension + "\x01"
	}
	switch {
	case o.TokenFile != "" && o.TokenURL != "":
		return nil, errors.New("set token_file or token_url, not both")
	case o.TokenFile != "":
		b.token = func(context.Context) (string, error) {
			text, err := os.ReadFile(o.TokenFile)
			return strings.TrimPrefix(string(text), "\ufeff"), err
		}
	case o.TokenURL != "":
		if u, err := url.Parse(o.TokenURL); err != nil || !access.SafeURL(u) {
			return nil, errors.New("token_url must be an https URL, or http on loopback")
		}
		client := clientcredentials.Config{ClientID: peer.User, ClientSecret: peer.Password, TokenURL: o.TokenURL, Scopes: o.TokenScopes}
		b.token = func(ctx context.Context) (string, error) {
			ctx, cancel := context.WithTimeout(ctx, o.Timeout)
			defer cancel()
			token, err := client.Token(ctx)
			if err != nil {
				return "", err
			}
			return token.AccessToken, nil
		}
	case peer.Password != "":
		b.token = func(context.Context) (string, error) { return peer.Password, nil }
	default:
		return nil, errors.New("sasl: oauthbearer needs token_file, token_url or a password")
	}
	return b, nil
}

func (bearer) Name() string { return "OAUTHBEARER" }

func (b bearer) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	token, err := b.token(ctx)
	if err != nil {
		return nil, nil, err
	}
	if token = strings.TrimSpace(token); token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, nil, errors.New("the token is not one word of ASCII")
	}
	return new(bearerSession), []byte("n,,\x01auth=Bearer " + token + "\x01" + b.extensions + "\x01"), nil
}

// bearerSession holds the broker's complaint, if it has made one.
type bearerSession struct{ complaint string }

// Next acknowledges a complaint, upon which the broker ends the login.
func (s *bearerSession) Next(_ context.Context, challenge []byte) (done bool, response []byte, err error) {
	if s.complaint != "" {
		return false, nil, refusal(kerr.SaslAuthenticationFailed.Code, s.complaint)
	}
	s.complaint = string(challenge)
	return s.complaint == "", []byte{1}, nil
}
