//go:build !unix

package hub

import "net"

// checkDescriptor has no limit to keep to here.
func checkDescriptor(net.Conn) error { return nil }
