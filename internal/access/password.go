package access

import (
	"context"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/crypto/bcrypt"

	"github.com/crossmq/crossmq/internal/cores"
)

// Mechanism is a SCRAM mechanism, by its SASL name.
type Mechanism string

// The mechanisms.
const (
	SCRAMSHA256 Mechanism = "SCRAM-SHA-256"
	SCRAMSHA512 Mechanism = "SCRAM-SHA-512"
)

func (m Mechanism) hash() hash.Hash {
	if m == SCRAMSHA512 {
		return sha512.New()
	}
	return sha256.New()
}

func (m Mechanism) digest(data []byte) []byte {
	h := m.hash()
	h.Write(data)
	return h.Sum(nil)
}

func (m Mechanism) mac(key []byte, text string) []byte {
	h := hmac.New(m.hash, key)
	h.Write([]byte(text))
	return h.Sum(nil)
}

const (
	// A SCRAM client repeats the iterations on each connection, and some refuse more than a million.
	iterations    = 100_000
	minIterations = 4096
	maxIterations = 1_000_000
	maxBcryptCost = 15
	saltSize      = 16
)

// verifier is what a SCRAM server keeps of a password (RFC 5802, section 3).
type verifier struct {
	iterations                 int
	salt, storedKey, serverKey []byte
}

func (m Mechanism) derive(password string, salt []byte, iterations int) (verifier, error) {
	salted, err := pbkdf2.Key(m.hash, password, salt, iterations, m.hash().Size())
	return verifier{iterations, salt, m.digest(m.mac(salted, "Client Key")), m.mac(salted, "Server Key")}, err
}

// HashPassword returns a hash that serves every listener: a verifier for each SCRAM mechanism, in the form of
// RFC 5803, with a comma between them. A password sent in the clear is checked against one of those.
func HashPassword(password string) (string, error) {
	if password == "" || len(password) > MaxSecret {
		return "", fmt.Errorf("a password takes 1 to %d bytes", MaxSecret)
	}
	var parts []string
	for _, m := range []Mechanism{SCRAMSHA256, SCRAMSHA512} {
		salt := make([]byte, saltSize)
		_, _ = rand.Read(salt) // never fails
		v, err := m.derive(password, salt, iterations)
		if err != nil {
			return "", err
		}
		parts = append(parts, fmt.Sprintf("%s$%d:%s$%s:%s", m, v.iterations, encode(v.salt), encode(v.storedKey), encode(v.serverKey)))
	}
	return strings.Join(parts, ","), nil
}

func encode(b []byte) string { return base64.StdEncoding.EncodeToString(b) }

// Hash is a hashed password. The zero Hash matches none.
type Hash struct {
	text   string
	bcrypt []byte
	scram  map[Mechanism]verifier
}

func (h Hash) given() bool { return h.text != "" }

// String keeps the hash out of logs.
func (h Hash) String() string { return "" }

var verifierForm = regexp.MustCompile(`^(SCRAM-SHA-(?:256|512))\$(\d{1,7}):([^$:]+)\$([^$:]+):([^$:]+)$`)

// UnmarshalText reads a bcrypt hash, SCRAM verifiers, or both, with commas between them.
func (h *Hash) UnmarshalText(text []byte) error {
	errForm := errors.New("expected a hash from crossmq passwd or a bcrypt hash, never the password itself")
	parsed := Hash{text: string(text), scram: map[Mechanism]verifier{}}
	for part := range strings.SplitSeq(parsed.text, ",") {
		part = strings.TrimSpace(part)
		if cost, err := bcrypt.Cost([]byte(part)); err == nil {
			if cost > maxBcryptCost {
				return fmt.Errorf("the bcrypt cost is %d, and the limit is %d", cost, maxBcryptCost)
			}
			parsed.bcrypt = []byte(part)
			continue
		}
		fields := verifierForm.FindStringSubmatch(part)
		if fields == nil {
			return errForm
		}
		var v verifier
		for i, field := range []*[]byte{&v.salt, &v.storedKey, &v.serverKey} {
			var err error
			if *field, err = base64.StdEncoding.DecodeString(fields[3+i]); err != nil {
				return errForm
			}
		}
		m := Mechanism(fields[1])
		if size := m.hash().Size(); len(v.storedKey) != size || len(v.serverKey) != size {
			return errForm
		}
		if v.iterations, _ = strconv.Atoi(fields[2]); v.iterations < minIterations || v.iterations > maxIterations {
			return fmt.Errorf("%s takes %d to %d iterations", m, minIterations, maxIterations)
		}
		parsed.scram[m] = v
	}
	*h = parsed
	return nil
}

func (h Hash) matches(password string) bool {
	for _, m := range []Mechanism{SCRAMSHA256, SCRAMSHA512} {
		if v, ok := h.scram[m]; ok {
			derived, err := m.derive(password, v.salt, v.iterations)
			return err == nil && hmac.Equal(derived.storedKey, v.storedKey)
		}
	}
	return bcrypt.CompareHashAndPassword(h.bcrypt, []byte(password)) == nil
}

// passwords checks the passwords of a listener's users.
type passwords struct {
	users  map[string]User
	hashes []Hash
	// decoyKey is the same on every run, so that what an unknown name is shown does not change as a real one's would not.
	decoyKey []byte
	turns    chan struct{}
	// proven holds a keyed digest of each user's password once it has matched, so that a fleet reconnects quickly.
	proven    sync.Map
	provenKey []byte
}

func newPasswords(users map[string]User) *passwords {
	p := &passwords{users: users, provenKey: []byte(rand.Text()), turns: make(chan struct{}, max(1, cores.Most()/2))}
	for _, name := range slices.Sorted(maps.Keys(users)) {
		if h := users[name].Password; h.given() {
			p.hashes, p.decoyKey = append(p.hashes, h), SCRAMSHA256.mac(p.decoyKey, h.text)
		}
	}
	return p
}

func (p *passwords) any() bool { return len(p.hashes) > 0 }

// hashOf returns a user's hash. For any other name it returns some user's, which takes as long to check.
func (p *passwords) hashOf(name string) (h Hash, known bool) {
	pick := binary.BigEndian.Uint64(SCRAMSHA256.mac(p.decoyKey, name))
	if h = p.users[name].Password; h.given() || !p.any() {
		return h, h.given()
	}
	return p.hashes[pick%uint64(len(p.hashes))], false
}

func (p *passwords) check(ctx context.Context, name, password string) error {
	digest := SCRAMSHA256.mac(p.provenKey, password)
	remembered := func() bool {
		last, ok := p.proven.Load(name)
		return ok && hmac.Equal(last.([]byte), digest)
	}
	if remembered() {
		return nil
	}
	select {
	case p.turns <- struct{}{}:
		defer func() { <-p.turns }()
	case <-ctx.Done():
		return fmt.Errorf("waiting to check a password: %w", ctx.Err())
	}
	if remembered() {
		return nil
	}
	if h, known := p.hashOf(name); !h.matches(password) || !known {
		return denied("no user has that name and password")
	}
	p.proven.Store(name, digest)
	return nil
}
