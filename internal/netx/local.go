package netx

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
)

// LocalAddress is where outbound connections come from: IP, IP:PORT or IP:FIRST-LAST, where the IP may be left out
// before a port. The zero LocalAddress leaves all to the system.
type LocalAddress struct {
	text        string
	ip          netip.Addr
	first, last uint16
}

// UnmarshalText reads a local address.
func (l *LocalAddress) UnmarshalText(text []byte) (err error) {
	*l = LocalAddress{text: string(text)}
	if l.ip, err = netip.ParseAddr(string(text)); err == nil {
		return nil
	}
	host, ports, err := net.SplitHostPort(string(text))
	if err == nil && host != "" {
		l.ip, err = netip.ParseAddr(host)
	}
	from, to, isRange := strings.Cut(ports, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(from, 10, 16)
	last, lastErr := strconv.ParseUint(to, 10, 16)
	if errors.Join(err, firstErr, lastErr) != nil || first == 0 || last < first {
		return fmt.Errorf("%.60q is not IP, IP:PORT, IP:FIRST-LAST or :FIRST-LAST, with ports from 1 to 65535", text)
	}
	l.first, l.last = uint16(first), uint16(last)
	return nil
}

// String returns the text that it was read from.
func (l LocalAddress) String() string { return l.text }

// dial tries the ports from a random one on, until one is free.
func (l LocalAddress) dial(ctx context.Context, address string) (conn net.Conn, err error) {
	if l == (LocalAddress{}) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	n := int(l.last-l.first) + 1
	for i, start := 0, rand.IntN(n); i < n; i++ {
		from := &net.TCPAddr{IP: l.ip.AsSlice(), Zone: l.ip.Zone(), Port: int(l.first) + (start+i)%n}
		conn, err = (&net.Dialer{LocalAddr: from}).DialContext(ctx, "tcp", address)
		if call, ok := errors.AsType[*os.SyscallError](err); !ok || call.Syscall != "bind" {
			return conn, err
		}
	}
	return nil, fmt.Errorf("local_address is not this host's, or has no free port: %w", err)
}
