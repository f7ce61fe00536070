package netx

import (
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// socket is a TCP connection whose short reads and writes are transfers. One goroutine may read at a time.
type socket struct {
	*net.TCPConn
	raw syscall.RawConn

	in, out transfer
	writing sync.Mutex // guards out
}

func light(conn *net.TCPConn) net.Conn {
	raw, err := conn.SyscallConn()
	if err != nil {
		return conn
	}
	s := &socket{TCPConn: conn, raw: raw}
	s.in.init(syscall.SYS_READ)
	s.out.init(syscall.SYS_WRITE)
	return s
}

func (s *socket) Read(p []byte) (int, error) {
	if len(p) == 0 || len(p) > chunk {
		return s.TCPConn.Read(p)
	}
	return s.in.run("read", s.raw.Read, p)
}

func (s *socket) Write(p []byte) (int, error) {
	if len(p) == 0 || len(p) > 4*chunk {
		return s.TCPConn.Write(p)
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.out.run("write", s.raw.Write, p)
}

// transfer makes one direction's reads or writes, one at a time, without telling Go's scheduler. The socket never
// blocks, and telling it wakes the runtime's monitor thread, which then polls every 20 µs: a tenth of our CPU time.
type transfer struct {
	trap         uintptr
	try          func(fd uintptr) (done bool)
	acknowledges bool // before it waits for input

	bytes []byte
	n     int
	errno syscall.Errno
}

func (t *transfer) init(trap uintptr) { t.trap, t.try = trap, t.call }

func (t *transfer) call(fd uintptr) (done bool) {
	for {
		n, _, errno := syscall.RawSyscall(t.trap, fd, uintptr(unsafe.Pointer(&t.bytes[t.n])), uintptr(len(t.bytes)-t.n))
		switch errno {
		case syscall.EINTR:
			continue
		case syscall.EAGAIN:
			if t.acknowledges {
				acknowledge(fd)
			}
			return false
		case 0:
			t.n += int(n)
		}
		if t.errno = errno; errno != 0 || t.trap == syscall.SYS_READ || t.n == len(t.bytes) {
			return true
		}
	}
}

// run moves p, which is not empty, by wait: the Read or Write of a syscall.RawConn.
func (t *transfer) run(op string, wait func(func(uintptr) bool) error, p []byte) (int, error) {
	t.bytes, t.n, t.errno = p, 0, 0
	err := wait(t.try)
	t.bytes = nil
	switch {
	case err == nil && t.errno != 0:
		err = &net.OpError{Op: op, Net: "tcp", Err: os.NewSyscallError(op, t.errno)}
	case err == nil && t.n == 0:
		err = io.EOF
	}
	return t.n, err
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
