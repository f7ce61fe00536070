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
// A plain socket never blocks in the kernel, yet package net tells the scheduler that each call might. That wakes the
// runtime's monitor thread, which delays a lone message, and hands the processor to another thread during a long write.
func direct(conn net.Conn) transport {
	var socket syscall.Conn
	switch conn := conn.(type) {
	case interface{ Unwrap() net.Conn }:
		return direct(conn.Unwrap())
	case *net.TCPConn:
		socket = conn
	case *net.UnixConn:
		socket = conn
	default:
		return ordinary{conn}
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return ordinary{conn}
	}
	s := &directSocket{raw: raw}
	s.attempt = s.call
	return s
}

type directSocket struct {
	raw     syscall.RawConn
	attempt func(fd uintptr) bool // call, bound once

	// These are the present call's.
	trap    uintptr
	vectors []syscall.Iovec
	n       int
	errno   syscall.Errno
}

// call reports false if the socket is not ready.
func (s *directSocket) call(fd uintptr) bool {
	for {
		n, _, errno := syscall.RawSyscall(s.trap, fd, uintptr(unsafe.Pointer(&s.vectors[0])), uintptr(len(s.vectors)))
		if s.n, s.errno = int(n), errno; errno != syscall.EINTR {
			return errno != syscall.EAGAIN
		}
	}
}

// do makes one transfer, of some of the bytes.
func (s *directSocket) do(name string, trap uintptr, await func(func(uintptr) bool) error, parts ...[]byte) (int, error) {
	const mostVectors = 1024
	s.trap, s.vectors = trap, s.vectors[:0]
	for i, part := range parts[:min(len(parts), mostVectors)] {
		s.vectors = append(s.vectors, syscall.Iovec{Base: unsafe.SliceData(part)})
		s.vectors[i].SetLen(len(part))
	}
	err := await(s.attempt)
	if clear(s.vectors); err != nil {
		return 0, err
	}
	if s.errno != 0 {
		return 0, &net.OpError{Op: name, Err: os.NewSyscallError(name, s.errno)}
	}
	return s.n, nil
}

func (s *directSocket) Read(p []byte) (int, error) {
	n, err := s.do("read", syscall.SYS_READV, s.raw.Read, p)
	if n == 0 && err == nil && len(p) > 0 {
		err = io.EOF
	}
	return n, err
}

func (s *directSocket) write(parts net.Buffers) error {
	for len(parts) > 0 {
		n, err := s.do("write", syscall.SYS_WRITEV, s.raw.Write, parts...)
		if err != nil {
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
