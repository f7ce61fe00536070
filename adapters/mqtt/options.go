package mqtt

import (
	"errors"
	"fmt"
	"math"
	"time"

	mapping "github.com/crossmq/crossmq/mapping/mqtt"
)

// The values of Options.Version and Options.Retain.
const (
	Version5   = "5"
	Version311 = "3.1.1"

	RetainKeep   = "keep"
	RetainAlways = "always"
	RetainNever  = "never"
)

// Options holds the settings of an MQTT endpoint.
type Options struct {
	Version       string        `yaml:"version" enum:"5,3.1.1" help:"The protocol version. MQTT 3.1.1 carries a payload and no headers."`
	QoS           int           `yaml:"qos" min:"0" max:"2" help:"The quality of service, 0 to 2, for subscribing and for publishing. At 0 nothing is acknowledged, so messages can be lost."`
	ClientID      string        `yaml:"client_id" help:"The client id, for a broker that requires a certain one. It serves one source. Default: one for each connection, derived from the bridge's name."`
	CleanSession  bool          `yaml:"clean_session" help:"Keep no session at the broker. What is published while a source is disconnected, or is unacknowledged then, is lost."`
	SessionExpiry time.Duration `yaml:"session_expiry" help:"How long an MQTT 5 broker keeps the session of a disconnected source. Default: for ever."`
	KeepAlive     time.Duration `yaml:"keep_alive" help:"The keep-alive interval. A broker that is silent for one and a half times as long counts as down."`
	Retain        string        `yaml:"retain" enum:"keep,always,never" help:"When to publish with the retain flag: keep follows the message's JMS_MQTT_Retain property."`
	SkipRetained  bool          `yaml:"skip_retained" help:"Leave out the retained messages that the broker holds when a source subscribes."`
	Retired       []string      `yaml:"retired" help:"Instances that leave their shared subscriptions: each delivers what its session holds, and is given no more. See [scaling](scaling.md)."`
	MaxInFlight   int           `yaml:"max_in_flight" min:"0" max:"65535" help:"The most publishes that may await acknowledgement, if the broker allows that many. Default: 1000, or 20 for QoS 2 on MQTT 3.1.1."`
}

// Defaults returns the settings of an endpoint that names none.
func Defaults() Options {
	return Options{Version: Version5, QoS: 1, KeepAlive: 5 * time.Second, Retain: RetainKeep}
}

// check covers what the tags cannot say. The configuration has applied those.
func (o Options) check() error {
	const longestKeepAlive = math.MaxUint16 * time.Second
	switch {
	case !mapping.Legal(o.ClientID):
		return errors.New("client_id: must be UTF-8 without control characters, of at most 65535 bytes")
	case o.SessionExpiry > 0 && (o.Version == Version311 || o.CleanSession):
		return errors.New("session_expiry: needs MQTT 5 and a kept session")
	case o.KeepAlive < time.Second || o.KeepAlive > longestKeepAlive:
		return fmt.Errorf("keep_alive: %v is not between 1s and %v", o.KeepAlive, longestKeepAlive)
	default:
		return nil
	}
}

func (o Options) sessionSeconds() uint32 {
	if o.SessionExpiry == 0 {
		return math.MaxUint32 // never
	}
	return uint32(min(wholeSeconds(o.SessionExpiry), math.MaxUint32))
}

func (o Options) inFlight() int {
	switch {
	case o.MaxInFlight > 0:
		return o.MaxInFlight
	case o.Version == Version311 && o.QoS == 2:
		return 20 // past its default limit, Mosquitto completes the exchange and drops the message
	default:
		return 1000
	}
}

func wholeSeconds(d time.Duration) int64 { return int64((d-1)/time.Second) + 1 }
