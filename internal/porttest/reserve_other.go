//go:build !linux

package porttest

import "net"

// Reserve returns a loopback host:port that is free now. Only Linux can keep it from others.
func Reserve() (address string, release func(), err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	return listener.Addr().String(), func() {}, listener.Close()
}
