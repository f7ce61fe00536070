package netx

import (
	"net"
	"sync"
)

var chunks = sync.Pool{New: func() any { return new([chunk]byte) }}

// ahead is gathering for use beneath TLS, which asks for little more than one record at a time. A client that gives
// each packet a record would else cost a system call for each. It holds a buffer only while that has bytes.
type ahead struct {
	*gathering
	buffer *[chunk]byte
	unread []byte
}

func gatherAhead(conn *net.TCPConn) net.Conn { return &ahead{gathering: newGathering(conn)} }

func (a *ahead) Read(p []byte) (n int, err error) {
	if a.buffer == nil {
		if busy := a.letCollect(); !busy || len(p) >= chunk/4 || !a.holdsOver(len(p)) {
			return a.take(p)
		}
		a.buffer = chunks.Get().(*[chunk]byte)
		n, err = a.take(a.buffer[:])
		a.unread = a.buffer[:n]
	}
	n = copy(p, a.unread)
	if a.unread = a.unread[n:]; len(a.unread) == 0 {
		chunks.Put(a.buffer)
		a.buffer, a.unread = nil, nil
	}
	return n, err
}

func (a *ahead) holdsOver(bytes int) (over bool) {
	_ = a.raw.Control(func(fd uintptr) { over = waiting(fd) > bytes }) // the read meets the same failure
	return over
}
