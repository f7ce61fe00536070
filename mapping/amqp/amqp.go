// Package amqp maps messages to and from AMQP 1.0 message sections, with the conventions of Qpid JMS.
package amqp

import (
	"slices"

	"github.com/crossmq/crossmq/mapping/amqp/wire"
	"github.com/crossmq/crossmq/message"
)

// Format is the message.Original format of an AMQP message.
const Format = "amqp"

// The properties that hold what only AMQP has.
const (
	AnnotationPrefix = "JMS_AMQP_MA_" // and a message annotation's key
	FooterPrefix     = "JMS_AMQP_FT_" // and a footer's key
	ContentEncoding  = "JMS_AMQP_CONTENT_ENCODING"
	ReplyToGroupID   = "JMS_AMQP_REPLY_TO_GROUP_ID"
	BodySection      = "JMS_AMQP_BODY" // data, value or sequence, if not the usual one for the body's kind
)

// deliveryDelay asks Artemis to hold a message for that many milliseconds, unless it has a delivery time.
const deliveryDelay = AnnotationPrefix + "x-opt-delivery-delay"

// Artemis names the address that it has moved a message from in one of these, by the protocol that it was sent in.
const (
	amqpOrigin = AnnotationPrefix + "x-opt-ORIG-ADDRESS"
	coreOrigin = "_AMQ_ORIG_ADDRESS"
)

// The annotations that stand for fields of the model.
const (
	typeAnnotation         = "x-opt-jms-msg-type"
	destinationAnnotation  = "x-opt-jms-dest"
	replyAnnotation        = "x-opt-jms-reply-to"
	oldDestAnnotation      = "x-opt-to-type"
	oldReplyAnnotation     = "x-opt-reply-type"
	deliveryTimeAnnotation = "x-opt-delivery-time"

	// RabbitMQ adds these two to each delivery. They describe one hop.
	exchangeAnnotation   = "x-exchange"
	routingKeyAnnotation = "x-routing-key"
)

// The notes in the hint, for what the sections could not say.
const (
	bodyNote        = "body"
	destinationNote = "to"
	replyNote       = "reply"
	keyNote         = "key" // the message-id, which is not the message's own
)

// The fields of the header section (3.2.1).
const (
	durableField = iota
	priorityField
	ttlField
	_ // first-acquirer describes one hop
	deliveryCountField
	headerFields
)

// The fields of the properties section (3.2.4).
const (
	messageIDField = iota
	userIDField
	toField
	subjectField
	replyToField
	correlationIDField
	contentTypeField
	contentEncodingField
	expiryField
	creationField
	groupIDField
	groupSequenceField
	replyToGroupField
	propertyFields
)

var propertyFieldNames = [propertyFields]string{
	"message-id", "user-id", "to", "subject", "reply-to", "correlation-id", "content-type", "content-encoding",
	"absolute-expiry-time", "creation-time", "group-id", "group-sequence", "reply-to-group-id",
}

// Profile is what a target takes. What it does not take travels in the application properties.
// The zero Profile is a broker that takes everything but a user id.
type Profile struct {
	// User is who the connection logged in as. Brokers refuse any other user-id.
	User string
	// AnyUser says that the target is a client and no broker: it takes any user-id, id and footer.
	AnyUser bool
	// KeyProperty is the application property by which the broker drops duplicates. KeyIsID says that it uses message-id.
	KeyProperty string
	KeyIsID     bool
	// NoAnnotations leaves out the message annotations and the footer.
	NoAnnotations bool
	// Reserved lists annotations that the broker sets itself, or would route by.
	Reserved []string
	// OnlyStrings lists annotations on which the broker fails unless they hold a string.
	OnlyStrings []string
	// ScheduledFirst says that the broker puts a scheduled message at the head of its queue, even one that is due on arrival.
	ScheduledFirst bool
	// TakesID reports whether an id may be a message-id or correlation-id. Nil takes all.
	TakesID func(id message.Value) bool
	// NeedsTo says that the to field must be the link's address.
	NeedsTo bool
	// TextAsData sends text in a data section.
	TextAsData bool
	// JMSNames keeps the names of application properties to JMS identifiers.
	JMSNames bool
}

// Hop is what differs each time that a message is sent.
type Hop struct {
	// Address is the link's, and Now is in Unix milliseconds.
	Address string
	Now     int64
	// Key, unless it is zero, lets the broker drop a repeat.
	Key [16]byte
	// Failures is added to the delivery count.
	Failures int
}

// annotatable reports whether v may be an annotation.
func annotatable(v message.Value) bool { return !exotic(v) && wire.Encodable(v) }

// exotic finds what RabbitMQ or Artemis hang up on in an annotation: a described value, an array of fractions,
// or a null. RabbitMQ takes the last, and then fails on every attempt to deliver it.
func exotic(v message.Value) bool {
	t := v.Type()
	if t == message.Array {
		if t = v.Element(); t >= message.Float && t <= message.Decimal128 {
			return true
		}
	}
	return t == message.Described || t == message.Null || slices.ContainsFunc(v.Items(), exotic)
}

// simple reports whether v may be an application property (3.2.5).
func simple(v message.Value) bool { return !v.Type().Compound() && wire.Encodable(v) }
