package rawio

import (
	"cmp"
	"errors"
	"net"
	"os"
	"syscall"
	"time"
	"unsafe"
)

// TakeTurns takes over a socket on which one goroutine writes and reads in turn.
//
// Go's poller watches a socket both ways, so a process that waits for an answer is woken for each 32 KiB that its peer
// reads of the question. Here it watches an epoll instance instead, which watches the socket only for what is awaited.
func TakeTurns(conn *net.UnixConn) (Turns, error) {
	defer conn.Close() // which takes it from the poller
	w := &watcher{socket: -1, awaited: syscall.EPOLLIN}
	if err := w.open(conn); err != nil {
		_ = w.Close()
		return Turns{}, err
	}
	return Turns{newSocket(w.read, w.write), w}, nil
}

type watcher struct {
	socket  int
	epoll   *os.File
	raw     syscall.RawConn // of epoll
	awaited uint32
}

func (w *watcher) open(conn *net.UnixConn) error {
	epoll, err := syscall.EpollCreate1(syscall.EPOLL_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	_ = syscall.SetNonblock(epoll, true) // so that the poller takes it
	w.epoll = os.NewFile(uintptr(epoll), "epoll")
	w.raw, _ = w.epoll.SyscallConn() // these fail only for nil
	raw, _ := conn.SyscallConn()
	var errno syscall.Errno
	err = raw.Control(func(fd uintptr) {
		fd, _, errno = syscall.Syscall(syscall.SYS_FCNTL, fd, syscall.F_DUPFD_CLOEXEC, 0)
		w.socket = int(fd)
	})
	if errno != 0 {
		err = os.NewSyscallError("fcntl", errno)
	}
	return cmp.Or(err, w.watch(uintptr(epoll), syscall.EPOLL_CTL_ADD))
}

func (w *watcher) watch(epoll uintptr, op int) error {
	return os.NewSyscallError("epoll_ctl", syscall.EpollCtl(int(epoll), op, w.socket, &syscall.EpollEvent{Events: w.awaited}))
}

func (w *watcher) read(try func(fd uintptr) bool) error  { return w.await(syscall.EPOLLIN, try) }
func (w *watcher) write(try func(fd uintptr) bool) error { return w.await(syscall.EPOLLOUT, try) }

// await calls try whenever the socket has the event, until it is done.
func (w *watcher) await(event uint32, try func(fd uintptr) (done bool)) (failure error) {
	err := w.raw.Read(func(epoll uintptr) (done bool) {
		for failure == nil && !try(uintptr(w.socket)) {
			if w.awaited != event {
				w.awaited = event
				failure = w.watch(epoll, syscall.EPOLL_CTL_MOD)
			} else if drained(epoll) {
				return false
			}
		}
		return true
	})
	return cmp.Or(asNetError(err), failure)
}

// drained reports whether the instance has no event. Only then is the next one sure to wake the poller.
func drained(epoll uintptr) bool {
	var event syscall.EpollEvent
	n, _, _ := syscall.RawSyscall6(syscall.SYS_EPOLL_PWAIT, epoll, uintptr(unsafe.Pointer(&event)), 1, 0, 0, 0)
	return n == 0
}

func (w *watcher) SetDeadline(t time.Time) error { return asNetError(w.epoll.SetDeadline(t)) }

// asNetError replaces the error for a closed file, which package os does not export.
func asNetError(err error) error {
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		return net.ErrClosed
	}
	return err
}

func (w *watcher) Close() error {
	if err := w.epoll.Close(); err != nil { // it waits for await, and succeeds once
		return err
	}
	return syscall.Close(w.socket)
}
