package rawio

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// New returns the stream of conn. It reaches past a wrapper that has an Unwrap method.
func New(conn net.Conn) Stream {
	switch conn := conn.(type) {
	case interface{ Unwrap() net.Conn }:
		return New(conn.Unwrap())
	case *net.TCPConn, *net.UnixConn:
		if raw, err := conn.(syscall.Conn).SyscallConn(); err == nil {
			return NewSocket(raw, nil)
		}
	}
	return ordinary{conn}
}

// NewSocket returns the stream of a socket. beforeWait, unless it is nil, runs whenever a read finds nothing.
func NewSocket(raw syscall.RawConn, beforeWait func(fd uintptr)) Stream {
	s := &socket{in: transfer{op: "read", wait: raw.Read, beforeWait: beforeWait}, out: transfer{op: "write", wait: raw.Write}}
	s.in.try, s.out.try = s.in.call, s.out.call
	return s
}

type socket struct {
	in, out transfer
	vectors []syscall.Iovec
}

func (s *socket) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := s.in.run(syscall.SYS_READ, unsafe.Pointer(&p[0]), len(p))
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

func (s *socket) Write(p []byte) (written int, err error) {
	for n := 0; written < len(p) && err == nil; written += n {
		n, err = s.out.run(syscall.SYS_WRITE, unsafe.Pointer(&p[written]), len(p)-written)
	}
	return written, err
}

func (s *socket) WriteParts(parts net.Buffers) error {
	const mostVectors = 1024
	for len(parts) > 0 {
		s.vectors = s.vectors[:0]
		for i, part := range parts[:min(len(parts), mostVectors)] {
			s.vectors = append(s.vectors, syscall.Iovec{Base: unsafe.SliceData(part)})
			s.vectors[i].SetLen(len(part))
		}
		n, err := s.out.run(syscall.SYS_WRITEV, unsafe.Pointer(&s.vectors[0]), len(s.vectors))
		if clear(s.vectors); err != nil {
			return err
		}
		for len(parts) > 0 && n >= len(parts[0]) {
			n, parts = n-len(parts[0]), parts[1:]
		}
		if n > 0 {
			parts[0] = parts[0][n:]
		}
	}
	return nil
}

// transfer makes one direction's system calls. It holds their arguments and results, so that none allocates.
type transfer struct {
	op         string
	wait       func(try func(fd uintptr) bool) error
	try        func(fd uintptr) bool // call, bound once
	beforeWait func(fd uintptr)

	trap, count, moved uintptr
	data               unsafe.Pointer
	errno              syscall.Errno
}

// run waits until the socket is ready, and moves some of the bytes.
func (t *transfer) run(trap uintptr, data unsafe.Pointer, count int) (int, error) {
	t.trap, t.data, t.count = trap, data, uintptr(count)
	err := t.wait(t.try)
	if t.data = nil; err != nil {
		return 0, err
	}
	if t.errno != 0 {
		return 0, &net.OpError{Op: t.op, Err: os.NewSyscallError(t.op, t.errno)}
	}
	return int(t.moved), nil
}

// call reports false if the socket is not ready.
func (t *transfer) call(fd uintptr) bool {
	for t.errno = syscall.EINTR; t.errno == syscall.EINTR; {
		t.moved, _, t.errno = syscall.RawSyscall(t.trap, fd, uintptr(t.data), t.count)
	}
	if t.errno == syscall.EAGAIN && t.beforeWait != nil {
		t.beforeWait(fd)
	}
	return t.errno != syscall.EAGAIN
}
