package config

import (
	"cmp"

	"github.com/crossmq/crossmq/adapters/native"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/exits/host"
)

// nativeListening is the native listener's settings, with the channels that it shares with the bridge's others.
type nativeListening struct {
	native.ListenerOptions
	channels *native.Channels
}

var nativeListener = adapter(
	func() nativeListening { return nativeListening{ListenerOptions: native.ListenerDefaults()} },
	func(s hub.Setup, o nativeListening) (*hub.Hub, error) {
		return native.NewListener(s, o.ListenerOptions, o.channels)
	})

// completeNative gives the native protocol's options what they take from the rest of the configuration.
// Its send and receive exits see transmissions, where those of other protocols see bodies.
func (l *loader) completeNative(d *draft, options any) error {
	var link *native.Link
	switch o := options.(type) {
	case *native.Options:
		link, o.MaxMessageSize = &o.Link, int(d.MaxMessageSize)
	case *nativeListening:
		link, o.channels = &o.Link, l.Channels
	default:
		return nil
	}
	var sendErr, receiveErr error
	link.SendExit, sendErr = chain(l, d.SendExits, host.SendBytes)
	link.ReceiveExit, receiveErr = chain(l, d.ReceiveExits, host.ReceiveBytes)
	d.SendExits, d.ReceiveExits = nil, nil
	return cmp.Or(sendErr, receiveErr)
}
