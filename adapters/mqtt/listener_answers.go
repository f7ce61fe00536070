package mqtt

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/eclipse/paho.golang/packets"

	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/internal/access"
	mapping "github.com/crossmq/crossmq/mapping/mqtt"
)

const (
	// maxReasonString keeps a packet with a reason string within roomForReasons.
	maxReasonString = 400
	roomForReasons  = 512
)

// objection is why the listener refuses a request or ends a connection, with the MQTT 5 reason code for that.
type objection struct {
	code byte
	text string
}

func (o *objection) Error() string { return o.text }

func object(code byte, format string, args ...any) error {
	return &objection{code, fmt.Sprintf(format, args...)}
}

func malformed(format string, args ...any) error {
	return object(packets.DisconnectMalformedPacket, format, args...)
}

func violation(format string, args ...any) error {
	return object(packets.DisconnectProtocolError, format, args...)
}

// breach objects to what is wrong with a part of a packet, by the code that MQTT 5 gives it.
func breach(part string, problem error) error {
	if errors.Is(problem, mapping.ErrWildcard) || errors.Is(problem, mapping.ErrRepeated) {
		return violation("%s: %v", part, problem)
	}
	return malformed("%s: %v", part, problem)
}

// codeOf returns the reason code for an error, or 0 if there is nobody to tell.
func codeOf(err error) byte {
	if o, is := errors.AsType[*objection](err); is {
		return o.code
	}
	for _, known := range []struct {
		error
		code byte
	}{
		{errTooLarge, packets.DisconnectPacketTooLarge}, {mapping.ErrLength, packets.DisconnectMalformedPacket},
		{os.ErrDeadlineExceeded, packets.DisconnectKeepAliveTimeout}, {access.ErrDenied, packets.ConnackBadUsernameOrPassword},
		{hub.ErrShutdown, packets.DisconnectServerShuttingDown}, {hub.ErrTakenOver, packets.DisconnectSessionTakenOver},
		{hub.ErrTokenExpired, packets.DisconnectMaximumConnectTime}, {hub.ErrNotAuthorized, packets.DisconnectNotAuthorized},
		{hub.ErrLimit, packets.DisconnectQuotaExceeded}, {hub.ErrInUse, packets.DisconnectImplementationSpecificError},
		{hub.ErrAddress, packets.DisconnectTopicFilterInvalid}, {hub.ErrStalled, packets.DisconnectQuotaExceeded},
	} {
		if errors.Is(err, known.error) {
			return known.code
		}
	}
	return 0
}

// appendSized appends b after its length as a Variable Byte Integer.
func appendSized(dst, b []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(b))), b...)
}

// appendAnswer writes an MQTT 5 packet whose body is head and then, if the client takes one, a reason string.
func (t *terms) appendAnswer(dst []byte, kind byte, why string, head ...byte) []byte {
	var properties []byte
	why = strings.ToValidUTF8(why[:min(len(why), maxReasonString)], "")
	if why != "" && mapping.Legal(why) && t.maxPacket >= roomForReasons && (!t.terse || kind == packets.CONNACK || kind == packets.DISCONNECT) {
		properties = mapping.AppendString([]byte{mapping.ReasonString}, why)
	}
	return appendSized(append(dst, kind<<4), appendSized(head, properties))
}

// tooLarge ends a connection whose answer would pass the client's Maximum Packet Size (MQTT-3.1.2-24).
func (t *terms) tooLarge(answer string, size int) error {
	return object(packets.DisconnectImplementationSpecificError, "%s would take %d bytes, and the client's limit is %d", answer, size, t.maxPacket)
}

// ifFits returns nothing for a packet that the client has no room for.
func (t *terms) ifFits(packet []byte) []byte {
	if t.maxPacket > 0 && len(packet) > t.maxPacket {
		return nil
	}
	return packet
}

// refusingConnack returns nothing for a packet that MQTT 3.1.1 answers by closing the connection.
func (t *terms) refusingConnack(err error) []byte {
	code := codeOf(err)
	switch code {
	case 0, packets.DisconnectServerShuttingDown, packets.DisconnectSessionTakenOver, packets.DisconnectMaximumConnectTime:
		code = packets.ConnackServerUnavailable
	}
	if t.v5 {
		return t.appendAnswer(nil, packets.CONNACK, err.Error(), 0, code)
	}
	const badVersion, badID, unavailable, badLogin, notAuthorized = 1, 2, 3, 4, 5
	old := byte(unavailable)
	switch code {
	case packets.ConnackMalformedPacket, packets.ConnackProtocolError:
		return nil
	case packets.ConnackUnsupportedProtocolVersion:
		old = badVersion
	case packets.ConnackInvalidClientID:
		old = badID
	case packets.ConnackBadUsernameOrPassword:
		old = badLogin
	case packets.ConnackNotAuthorized, packets.ConnackTopicNameInvalid:
		old = notAuthorized
	}
	return []byte{packets.CONNACK << 4, 2, 0, old}
}

// connack accepts the client. assigned is the client id, if the listener chose it.
func (l *listener) connack(v5, resumed bool, assigned string) []byte {
	body := []byte{0, packets.ConnackSuccess}
	if resumed {
		body[0] = 1
	}
	if v5 {
		properties := binary.BigEndian.AppendUint16([]byte{mapping.ReceiveMaximum}, uint16(l.MaxInFlight))
		properties = binary.BigEndian.AppendUint16(append(properties, mapping.AliasMaximum), maxAliases)
		properties = binary.BigEndian.AppendUint32(append(properties, mapping.MaxPacketSize), uint32(l.maxPacket))
		if assigned != "" {
			properties = mapping.AppendString(append(properties, packets.PropAssignedClientID), assigned)
		}
		body = appendSized(body, properties)
	}
	return appendSized([]byte{packets.CONNACK << 4}, body)
}
