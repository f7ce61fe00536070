// Package rawio reads and writes sockets without telling Go's scheduler, on Linux.
//
// A socket never blocks in the kernel, yet package net tells the scheduler that each call might. That wakes the
// runtime's monitor thread, which then polls every 20 µs: a tenth of our CPU time, and a delay for a lone message.
package rawio

import (
	"io"
	"net"
)

// Stream moves a connection's bytes, within its deadlines and until it is closed.
// One goroutine may read at a time, and one may write.
type Stream interface {
	io.ReadWriter
	// WriteParts writes all the parts, in one system call if it can. It may change the list.
	WriteParts(parts net.Buffers) error
}

// ordinary is the stream of a connection that is no plain socket.
type ordinary struct{ net.Conn }

func (o ordinary) WriteParts(parts net.Buffers) error {
	_, err := parts.WriteTo(o.Conn)
	return err
}
