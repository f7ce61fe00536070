package kafka

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/internal/netx"
)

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
