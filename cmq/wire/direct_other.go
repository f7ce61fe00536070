//go:build !linux

package wire

import "net"

func direct(conn net.Conn) transport { return ordinary{conn} }
