//go:build unix

package hub

import (
	"fmt"
	"net"
	"syscall"
)

// checkDescriptor refuses a connection that has one of the last descriptors, which the disk, targets and commands
// need. A new descriptor has the lowest free number, so its number tells how many are taken.
func checkDescriptor(conn net.Conn) (err error) {
	const mostKept = 256
	var limit syscall.Rlimit
	socket, ok := conn.(syscall.Conn)
	if !ok || syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return nil
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	most := uint64(limit.Cur) //nolint:unconvert // it is signed on some systems
	_ = raw.Control(func(descriptor uintptr) {
		if uint64(descriptor) >= most-min(most/8, mostKept) {
			err = fmt.Errorf("the process is near its limit of %d open files: raise that (ulimit -n)", most)
		}
	})
	return err
}
