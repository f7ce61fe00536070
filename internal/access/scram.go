package access

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"strings"
	"time"
)

// SCRAM is the server's side of one exchange (RFC 5802), without channel binding. It serves one goroutine.
type SCRAM struct {
	gate        *Gate
	mechanism   Mechanism
	credentials Credentials

	steps                     int
	header, nonce, transcript string
	verifier                  verifier
	known                     bool
}

// SCRAM begins an exchange. The user's name comes from the client's first message.
func (g *Gate) SCRAM(m Mechanism, c Credentials) *SCRAM {
	return &SCRAM{gate: g, mechanism: m, credentials: c}
}

// Step answers the client's next message. The identity comes with the second answer, which is the last.
// An unknown user fails only then, just as a wrong password does. Errors are as for Login.
func (s *SCRAM) Step(ctx context.Context, request []byte) (reply []byte, id *Identity, err error) {
	s.steps++
	switch {
	case len(request) > MaxSecret:
		err = denied("the SCRAM message is too long")
	case s.steps == 1:
		reply, err = s.challenge(string(request))
	case s.steps == 2 && s.nonce != "":
		if reply, err = s.verify(string(request)); err == nil {
			id, err = s.gate.conclude(ctx, s.credentials, s.credentials.User, time.Time{})
		}
	default:
		err = denied("the SCRAM exchange is over")
	}
	if err != nil {
		return nil, nil, err
	}
	return reply, id, nil
}

func (s *SCRAM) challenge(request string) ([]byte, error) {
	parts := strings.SplitN(request, ",", 5) // binding, authorisation id, name, nonce, extensions
	if len(parts) < 4 || parts[0] != "n" && parts[0] != "y" || !strings.HasPrefix(parts[2], "n=") || !strings.HasPrefix(parts[3], "r=") {
		return nil, denied("the first SCRAM message is malformed, or asks for channel binding")
	}
	if parts[1] != "" && parts[1] != "a="+parts[2][2:] {
		return nil, denied("the client asks to act as another user")
	}
	name := strings.NewReplacer("=2C", ",", "=3D", "=").Replace(parts[2][2:])
	s.credentials.User = name
	h, known := s.gate.passwords.hashOf(name)
	v, usable := h.scram[s.mechanism]
	if s.known = known && usable; !s.known {
		salt := SCRAMSHA512.mac(s.gate.passwords.decoyKey, string(s.mechanism)+name)
		if !usable {
			v = verifier{iterations: iterations, salt: salt[:saltSize]}
		}
		v = verifier{iterations: v.iterations, salt: salt[:min(len(v.salt), len(salt))]}
	}
	s.verifier, s.header, s.nonce = v, parts[0]+","+parts[1]+",", parts[3][2:]+rand.Text()
	reply := fmt.Sprintf("r=%s,s=%s,i=%d", s.nonce, encode(v.salt), v.iterations)
	s.transcript = request[len(s.header):] + "," + reply + ","
	return []byte(reply), nil
}

func (s *SCRAM) verify(request string) ([]byte, error) {
	signed, encodedProof, _ := strings.Cut(request, ",p=")
	parts := strings.SplitN(signed, ",", 3)
	proof, err := base64.StdEncoding.DecodeString(encodedProof)
	// librdkafka before 2.6.1 puts its own nonce in front once more, and Kafka's brokers allow that.
	if err != nil || len(proof) != s.mechanism.hash().Size() || len(parts) < 2 || parts[0] != "c="+encode([]byte(s.header)) ||
		!strings.HasPrefix(parts[1], "r=") || !strings.HasSuffix(parts[1], s.nonce) {
		return nil, denied("the last SCRAM message is malformed, or belongs to another exchange")
	}
	transcript := s.transcript + signed
	subtle.XORBytes(proof, proof, s.mechanism.mac(s.verifier.storedKey, transcript))
	if !hmac.Equal(s.mechanism.digest(proof), s.verifier.storedKey) || !s.known {
		return nil, denied("no user has that name and password for " + string(s.mechanism))
	}
	return []byte("v=" + encode(s.mechanism.mac(s.verifier.serverKey, transcript))), nil
}
