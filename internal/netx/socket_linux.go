package netx

import (
	"net"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/crossmq/crossmq/internal/rawio"
)

// socket is a TCP connection whose short reads and writes are raw. One goroutine may read at a time.
type socket struct {
	*net.TCPConn
	raw     syscall.RawConn
	stream  rawio.Stream
	writing sync.Mutex
}

func newSocket(conn *net.TCPConn, beforeWait func(fd uintptr)) *socket {
	raw, _ := conn.SyscallConn() // it fails only for a nil connection
	return &socket{TCPConn: conn, raw: raw, stream: rawio.NewSocket(raw, beforeWait)}
}

func light(conn *net.TCPConn) net.Conn { return newSocket(conn, nil) }

func (s *socket) Read(p []byte) (int, error) {
	if len(p) > chunk {
		return s.TCPConn.Read(p)
	}
	return s.stream.Read(p)
}

func (s *socket) Write(p []byte) (int, error) {
	if len(p) > 4*chunk {
		return s.TCPConn.Write(p)
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.stream.Write(p)
}

// acknowledge comes before each wait for input. A peer without TCP_NODELAY, like Mosquitto by default, holds its
// packets until we acknowledge the last one, which Linux would put off for 40 ms.
func acknowledge(fd uintptr) { setOption(fd, syscall.IPPROTO_TCP, syscall.TCP_QUICKACK, 1) }

// setOption leaves a failure for the next read to meet.
func setOption(fd uintptr, level, name int, value int32) {
	_, _, _ = syscall.RawSyscall6(unix.SYS_SETSOCKOPT, fd, uintptr(level), uintptr(name), uintptr(unsafe.Pointer(&value)), unsafe.Sizeof(value), 0)
}

// unpace picks Reno, which every kernel has and any user may pick. After a failure the connection is as it was.
func unpace(conn *net.TCPConn) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") })
	}
}
