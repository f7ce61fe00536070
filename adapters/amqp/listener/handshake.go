package listener

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/access"
	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// The protocol headers (2.2, 5.3.1).
const (
	amqpHeader = "AMQP\x00\x01\x00\x00"
	saslHeader = "AMQP\x03\x01\x00\x00"
)

const (
	sharedSubscriptions = "SHARED-SUBS"
	shortestIdleTimeout = 50 * time.Millisecond
)

// handshake takes a client from its first byte to open. It reads five frames at most.
type handshake struct {
	client      *hub.Conn
	frames      wire.FrameReader
	idleTimeout time.Duration

	terms
}

// terms is what a client's open says.
type terms struct {
	container       string
	sole            bool // it asks to be its container's only connection
	peerFrameSize   int
	peerChannelMax  uint32
	peerIdleTimeout time.Duration
}

func (h *handshake) run() error {
	header := h.header()
	if header == saslHeader {
		if err := h.logIn(); err != nil {
			return err
		}
		header = h.header()
	}
	wanted := amqpHeader
	if h.client.Identity() == nil && !h.client.Anonymous() && !h.client.Certified() {
		wanted = saslHeader
	}
	if err := h.write([]byte(wanted)); err != nil {
		return err
	}
	if header != wanted {
		return fmt.Errorf("the client did not send the protocol header %q", wanted)
	}
	err := h.admit()
	return cmp.Or(err, h.write(h.appendAnswer(nil, err)))
}

func (h *handshake) header() string {
	var f wire.Frame
	if h.frames.Next(&f) != nil || !wire.IsProtocolHeader(f.Bytes) {
		return ""
	}
	return string(f.Bytes)
}

func (h *handshake) write(b []byte) error {
	_, err := h.client.Write(b)
	return err
}

// ask sends a SASL frame, and returns the first two fields of the answer.
func (h *handshake) ask(question []byte, answer wire.Descriptor) (first, second string, err error) {
	var f wire.Frame
	if err = h.write(question); err == nil {
		err = h.frames.Next(&f)
	}
	if err == nil && f.Kind != answer {
		err = fmt.Errorf("%v is expected, not %v", answer, f.Kind)
	}
	return f.Fields[0].Str(), f.Fields[1].Str(), err
}

// logIn is the SASL layer (5.3.2).
func (h *handshake) logIn() error {
	const ok, auth, sysTemp = 0, 1, 4
	offered := []string{"PLAIN"}
	if h.client.Certified() {
		offered = []string{"EXTERNAL", "PLAIN"}
	}
	if h.client.Anonymous() {
		offered = append(offered, "ANONYMOUS")
	}
	mechanism, response, err := h.ask(wire.AppendFrame([]byte(saslHeader), wire.SASLMechanisms, nil, symbols(offered...)), wire.SASLInit)
	if err == nil && mechanism == "PLAIN" && response == "" {
		response, _, err = h.ask(wire.AppendFrame(nil, wire.SASLChallenge, nil, message.BytesValue(nil)), wire.SASLResponse)
	}
	if err != nil {
		return err
	}
	switch parts := strings.SplitN(response, "\x00", 3); {
	case !slices.Contains(offered, mechanism):
		err = access.ErrDenied
	case mechanism != "PLAIN":
		err = h.client.Login("", "", "")
	case len(parts) < 3 || parts[0] != "" && parts[0] != parts[1]: // nobody acts for another
		err = access.ErrDenied
	default:
		err = h.client.Login(strings.Clone(parts[1]), parts[2], "")
	}
	code := uint64(ok)
	if errors.Is(err, access.ErrDenied) {
		code = auth
	} else if err != nil {
		code = sysTemp
	}
	return cmp.Or(err, h.write(wire.AppendFrame(nil, wire.SASLOutcome, nil, message.FromBits(message.UByte, code))))
}

// admit reads the client's open.
func (h *handshake) admit() error {
	var f wire.Frame
	if err := h.frames.Next(&f); err != nil {
		return err
	}
	if err := checkFrame(&f); err != nil {
		return err
	}
	if err := checkFields(&f); err != nil {
		return err
	}
	h.container = strings.Clone(f.Fields[wire.OpenContainer].Str())
	h.peerFrameSize = int(min(cmp.Or(f.Uint(wire.OpenMaxFrameSize), writeSize), writeSize))
	h.peerChannelMax = f.UintOr(wire.OpenChannelMax, math.MaxUint16)
	h.peerIdleTimeout = time.Duration(f.Uint(wire.OpenIdleTimeout)) * time.Millisecond
	h.sole = wire.Has(f.Fields[wire.OpenDesires], wire.SoleConnection)
	policy, _ := wire.LookUp(f.Fields[wire.OpenProperties], wire.SolePolicy).Int()
	client := hub.Client{ID: h.container, Repeatable: !h.sole, Takeover: h.sole && policy == wire.CloseExisting}
	switch {
	case f.Kind != wire.Open:
		return failf(notAllowed, "open is expected, not %v", f.Kind)
	case h.peerFrameSize < wire.MinFrameSize:
		return failf(invalidField, "max-frame-size must be at least %d", wire.MinFrameSize)
	case h.peerIdleTimeout > 0 && h.peerIdleTimeout < shortestIdleTimeout:
		return failf(invalidField, "idle-time-out must be at least %v", shortestIdleTimeout)
	}
	if h.client.Identity() == nil {
		if err := h.client.Login("", "", h.container); err != nil {
			return err
		}
	}
	return h.client.Admit(client)
}

// appendAnswer appends our open, and a close if the client is refused, in the form that Qpid JMS knows.
func (h *handshake) appendAnswer(dst []byte, refusal error) []byte {
	var none message.Value
	properties := []message.Value{wire.Symbol("product"), message.StringValue("crossmq")}
	if refusal != nil {
		properties = append(properties, wire.Symbol("amqp:connection-establishment-failed"), message.BoolValue(true))
	}
	dst = wire.AppendFrame(dst, wire.Open, nil, message.StringValue("crossmq"), none, wire.UInt(frameSize),
		message.FromBits(message.UShort, maxSessions-1), wire.UInt(uint32(h.idleTimeout.Milliseconds()/2)), none, none,
		symbols("ANONYMOUS-RELAY", sharedSubscriptions, wire.SoleConnection), none, message.MapValue(properties...))
	switch {
	case refusal == nil:
		return dst
	case errors.Is(refusal, hub.ErrInUse):
		return wire.AppendFrame(dst, wire.Close, nil, wire.Error.List(wire.Symbol(invalidField), message.StringValue(refusal.Error()),
			message.MapValue(wire.Symbol("invalid-field"), wire.Symbol("container-id"))))
	default:
		return wire.AppendFrame(dst, wire.Close, nil, errorValue(refusal))
	}
}

// symbols returns a field that may have many, which is absent if there are none.
func symbols(names ...string) message.Value {
	if len(names) == 0 {
		return message.Value{}
	}
	items := make([]message.Value, len(names))
	for i, name := range names {
		items[i] = wire.Symbol(name)
	}
	return message.ArrayValue(message.Symbol, items...)
}
