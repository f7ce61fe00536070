package wire

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// direct returns what reads or writes conn, for one goroutine at a time.
//
// A plain socket never blocks in the kernel, yet package net tells the scheduler that each call might. In a program
// that was idle that wakes the runtime's monitor thread, which delays a lone message and then competes with it.
func direct(conn net.Conn) io.ReadWriter {
	var socket syscall.Conn
	switch conn := conn.(type) {
	case interface{ Unwrap() net.Conn }:
		return direct(conn.Unwrap())
	case *net.TCPConn:
		socket = conn
	case *net.UnixConn:
		socket = conn
	default:
		return conn
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return conn
	}
	s := &directSocket{raw: raw}
	s.attempt = s.call
	return s
}

type directSocket struct {
	raw     syscall.RawConn
	attempt func(fd uintptr) bool // call, bound once

	// These are the present call's.
	trap  uintptr
	data  []byte
	n     int
	errno syscall.Errno
}

// call reports false if the socket is not ready.
func (s *directSocket) call(fd uintptr) bool {
	for {
		n, _, errno := syscall.RawSyscall(s.trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(s.data))), uintptr(len(s.data)))
		if s.n, s.errno = int(n), errno; errno != syscall.EINTR {
			return errno != syscall.EAGAIN
		}
	}
}

func (s *directSocket) do(name string, trap uintptr, await func(func(uintptr) bool) error, data []byte) (int, error) {
	s.trap, s.data = trap, data
	err := await(s.attempt)
	if s.data = nil; err != nil {
		return 0, err
	}
	if s.errno != 0 {
		return 0, &net.OpError{Op: name, Err: os.NewSyscallError(name, s.errno)}
	}
	return s.n, nil
}

func (s *directSocket) Read(p []byte) (int, error) {
	n, err := s.do("read", syscall.SYS_READ, s.raw.Read, p)
	if n == 0 && err == nil && len(p) > 0 {
		err = io.EOF
	}
	return n, err
}

func (s *directSocket) Write(p []byte) (written int, err error) {
	for n := 0; written < len(p) && err == nil; written += n {
		n, err = s.do("write", syscall.SYS_WRITE, s.raw.Write, p[written:])
	}
	return written, err
}
