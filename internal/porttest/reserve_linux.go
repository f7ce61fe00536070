package porttest

import (
	"fmt"
	"syscall"
)

// Reserve returns a loopback host:port that refuses connections until someone listens there by its number.
// Before release, the kernel gives it to no outgoing connection and no listener on port 0, even between two runs
// of a server.
func Reserve() (address string, release func(), err error) {
	// A socket that is bound and does not listen holds the port, and shares it with a listener that has SO_REUSEADDR.
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return "", nil, err
	}
	release = func() { _ = syscall.Close(socket) }
	var bound syscall.Sockaddr
	if err = syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}); err == nil {
		err = syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	}
	if err == nil {
		bound, err = syscall.Getsockname(socket)
	}
	if err != nil {
		release()
		return "", nil, fmt.Errorf("reserving a port: %w", err)
	}
	return fmt.Sprint("127.0.0.1:", bound.(*syscall.SockaddrInet4).Port), release, nil
}
