//go:build !linux

package wire

import (
	"io"
	"net"
)

func direct(conn net.Conn) io.ReadWriter { return conn }
