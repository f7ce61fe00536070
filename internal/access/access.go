// Package access decides who may connect to a listener, and which addresses they may use.
package access

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Limits on what a client may present.
const (
	MaxName   = 256
	MaxSecret = 16 << 10 // a password, a token or a SCRAM message
)

// ErrDenied is the failure of every login that is the client's fault. The error that wraps it says why, and is for
// the log: a client is told nothing but this.
var ErrDenied = errors.New("the user name or the credentials are wrong")

func denied(why string) error { return fmt.Errorf("%w: %s", ErrDenied, why) }

// Options are a listener's settings for who gets in.
type Options struct {
	Users          map[string]User `yaml:"users" help:"The users, by name. One that has no rules may use every address."`
	Others         Rules           `yaml:"others" help:"The rules for clients that users does not list, anonymous ones too. Default: every address if no user has rules, otherwise none."`
	AllowAnonymous bool            `yaml:"allow_anonymous" help:"Let in clients with no credentials, even beyond loopback or beside configured users."`
	Identity       string          `yaml:"identity" help:"Like MCAUSER: the user under which every client is authorised and its messages are stamped, whoever logged in."`
	JWT            JWT             `yaml:"jwt" help:"Accept a JSON Web Token in place of a password."`
}

// User is one entry of users.
type User struct {
	Password Hash `yaml:"password" help:"The hash that crossmq passwd prints, or a bcrypt hash. Without it the user logs in by certificate, token or security exit."`
	Rules
	TrustedBridge bool `yaml:"trusted_bridge" help:"The user is another bridge: its messages keep their user ids and JMS_CMQ_ properties."`
}

// Credentials are what a client presented. Any may be missing.
type Credentials struct {
	User string
	// Password may be a JSON Web Token.
	Password string
	ClientID string

	// The listener fills in the rest.
	Protocol, Remote string
	// Certificate has been verified.
	Certificate *x509.Certificate
}

// Exit is a security exit. It is asked about every client, after the other checks; proven is the name that those
// established, or "". A client that fails them by a configured user's password or by a token is never shown to it.
// It returns the user's name ("" for anonymous), or an error, which wraps ErrDenied if the client is turned away.
// It must be safe for concurrent use, and return when ctx ends.
type Exit func(ctx context.Context, c Credentials, proven string) (user string, err error)

// Setting is what a Gate must know about its listener.
type Setting struct {
	Wildcards Wildcards
	// Local says that the listener is on loopback or a Unix socket.
	Local bool
	// Certificates says that TLS verifies clients' certificates.
	Certificates bool
	Exit         Exit
	// Warn, if set, logs trouble that no login fails of, as slog's Warn does. Only logins call it.
	Warn func(text string, args ...any)
}

// Gate checks the clients of one listener. It is safe for concurrent use.
type Gate struct {
	options   Options
	setting   Setting
	passwords *passwords
	tokens    *tokens // nil without jwt
	ruled     bool    // someone has rules
	open      bool    // anonymous clients get in
}

// New checks the options, and reads the key set if that is a file.
func New(o Options, s Setting) (*Gate, error) {
	g := &Gate{options: o, setting: s, passwords: newPasswords(o.Users), ruled: o.Others.given()}
	if err := o.Others.check(s.Wildcards); err != nil {
		return nil, fmt.Errorf("others: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(o.Users)) {
		if !legalName(name) {
			return nil, fmt.Errorf("users: %.40q is not a name of 1 to %d bytes without control characters", name, MaxName)
		}
		if err := o.Users[name].check(s.Wildcards); err != nil {
			return nil, fmt.Errorf("users: %s: %w", name, err)
		}
		g.ruled = g.ruled || o.Users[name].given()
	}
	var err error
	if g.tokens, err = newTokens(o.JWT, s.Warn); err != nil {
		return nil, fmt.Errorf("jwt: %w", err)
	}
	authenticates := g.passwords.any() || g.tokens != nil || s.Certificates || s.Exit != nil
	_, fixedIsListed := o.Users[o.Identity]
	onlyFixed := len(o.Users) == 0 || len(o.Users) == 1 && fixedIsListed
	g.open = o.AllowAnonymous || s.Local && !authenticates && onlyFixed
	switch {
	case g.open || authenticates:
		return g, nil
	case s.Local:
		return nil, errors.New("users: nobody can log in: give a user a password, or set jwt, tls.ca or a security exit")
	default:
		return nil, errors.New("a listener beyond loopback needs users with passwords, jwt, tls.ca or a security exit, or else allow_anonymous: true")
	}
}

func legalName(name string) bool {
	return name != "" && len(name) <= MaxName && utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl)
}

// Anonymous reports whether a client with no credentials may get in.
func (g *Gate) Anonymous() bool { return g.open }

// Login checks credentials, waiting for its turn to hash a password. An error that does not wrap ErrDenied means
// that they could not be checked. Credentials that nothing is configured to check count for nothing.
func (g *Gate) Login(ctx context.Context, c Credentials) (*Identity, error) {
	if len(c.User) > MaxName || len(c.Password) > MaxSecret {
		return nil, denied("the name or the password is too long")
	}
	var name string
	var expires time.Time
	var err error
	hasPassword := g.options.Users[c.User].Password.given()
	switch {
	case g.tokens != nil && isToken(c.Password):
		name, expires, err = g.tokens.check(ctx, c.Password)
	case c.Password != "" && (hasPassword || g.passwords.any() && g.setting.Exit == nil):
		name, err = c.User, g.passwords.check(ctx, c.User, c.Password)
	case c.Certificate != nil:
		if name = c.Certificate.Subject.CommonName; name == "" {
			err = denied("the certificate has no common name")
		}
	}
	if err != nil {
		return nil, err
	}
	return g.conclude(ctx, c, name, expires)
}

// conclude lets the exit have the last word on a proven name.
func (g *Gate) conclude(ctx context.Context, c Credentials, name string, expires time.Time) (*Identity, error) {
	if g.setting.Exit != nil {
		var err error
		if name, err = g.setting.Exit(ctx, c, name); err != nil {
			return nil, fmt.Errorf("security exit: %w", err)
		}
	}
	return g.identify(name, expires)
}

// Recall returns the present rights of an Identity.Login from earlier. It proves nothing, so a client's claim must never reach it.
func (g *Gate) Recall(login string) (*Identity, error) { return g.identify(login, time.Time{}) }

func (g *Gate) identify(name string, expires time.Time) (*Identity, error) {
	switch {
	case name == "" && !g.open:
		return nil, denied("anonymous clients are not allowed")
	case name != "" && !legalName(name):
		return nil, denied("the user name is too long or has control characters")
	}
	id := &Identity{Name: name, Login: name, Expires: expires, wildcards: g.setting.Wildcards}
	if g.options.Identity != "" {
		id.Name = g.options.Identity
	}
	user, listed := g.options.Users[id.Name]
	if !listed {
		user.Rules = g.options.Others
	}
	id.Trusted = user.TrustedBridge
	id.unrestricted = !g.ruled || listed && !user.given()
	id.rules = Rules{personal(user.Publish, id.Name, id.wildcards), personal(user.Subscribe, id.Name, id.wildcards)}
	return id, nil
}
