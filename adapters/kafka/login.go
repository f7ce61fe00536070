package kafka

import (
	"errors"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/access"
)

// loginStep takes one SASL message, and gives the reply.
type loginStep func(message []byte) (reply []byte, done bool, err error)

// greet serves the requests that may come before a login, and returns once the client is admitted.
func (s *session) greet() error {
	var clientID string
	for {
		key, err := s.peekKey()
		if err != nil {
			return err
		}
		if key != kmsg.ApiVersions && key != kmsg.SASLHandshake {
			return s.admit(s.conn.Login("", "", clientID)) // by certificate, or anonymously
		}
		r, err := s.read(maxLoginRequest)
		if err != nil {
			return err
		}
		if key == kmsg.SASLHandshake {
			return s.authenticate(r)
		}
		response, err := s.answer(r)
		if err == nil {
			err = s.reply(r, response)
		}
		if clientID = r.clientID; err != nil {
			return err
		}
	}
}

func (s *session) admit(loginErr error) error {
	if loginErr != nil {
		return loginErr
	}
	return s.conn.Admit(hub.Client{}) // Kafka's client ids claim nothing
}

func (s *session) reply(r request, response kmsg.Response) error {
	return errors.Join(s.write(r.correlation, response), s.out.Flush())
}

func (s *session) authenticate(handshake request) error {
	if err := handshake.decode(); err != nil {
		return err
	}
	mechanism := handshake.Request.(*kmsg.SASLHandshakeRequest).Mechanism
	offer := handshake.ResponseKind().(*kmsg.SASLHandshakeResponse)
	offer.SupportedMechanisms = []string{"PLAIN", string(access.SCRAMSHA256), string(access.SCRAMSHA512)}
	if !slices.Contains(offer.SupportedMechanisms, mechanism) {
		offer.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		return errors.Join(s.reply(handshake, offer), violation("SASL mechanism %.40q is not served", mechanism))
	}
	step, exchange := s.plain(handshake.clientID), s.exchangeRequest
	if mechanism != "PLAIN" {
		step = s.conn.SCRAM(access.Mechanism(mechanism))
	}
	if handshake.GetVersion() == 0 {
		exchange = s.exchangeBare
	}
	err := s.reply(handshake, offer)
	for done := false; err == nil && !done; {
		done, err = exchange(step)
	}
	return err
}

func (s *session) plain(clientID string) loginStep {
	return func(message []byte) ([]byte, bool, error) {
		parts := strings.SplitN(string(message), "\x00", 3)
		if len(parts) != 3 || parts[0] != "" && parts[0] != parts[1] {
			return nil, false, violation("the PLAIN message is malformed, or asks to act as another user")
		}
		err := s.conn.Login(parts[1], parts[2], clientID)
		return nil, err == nil, err
	}
}

// exchangeRequest serves one SaslAuthenticate request.
func (s *session) exchangeRequest(step loginStep) (done bool, err error) {
	if key, err := s.peekKey(); err != nil {
		return false, err
	} else if key != kmsg.SASLAuthenticate {
		return false, violation("%s comes in the middle of a login", key.Name())
	}
	r, err := s.read(maxLoginRequest)
	if err == nil {
		err = r.decode()
	}
	if err != nil {
		return false, err
	}
	response := r.ResponseKind().(*kmsg.SASLAuthenticateResponse)
	response.SASLAuthBytes, done, err = step(r.Request.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes)
	switch {
	case errors.Is(err, access.ErrDenied), errors.Is(err, errProtocol):
		response.ErrorCode, response.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new(err.Error())
	case err != nil || done:
		// Clients give up on an error code, and try again after a hang-up. That suits a limit, or an exit that is down.
		if err := s.admit(err); err != nil {
			return false, err
		}
	}
	return done, errors.Join(err, s.reply(r, response))
}

// exchangeBare serves a SASL message that has no request around it, as clients sent them before Kafka 1.0.
func (s *session) exchangeBare(step loginStep) (done bool, err error) {
	message, err := s.readFrame(maxLoginRequest)
	if err != nil {
		return false, err
	}
	reply, done, err := step(message)
	if err != nil || done {
		if err := s.admit(err); err != nil {
			return false, err
		}
	}
	return done, errors.Join(s.writeFrame(append(make([]byte, 4), reply...)), s.out.Flush())
}
