package netx

import (
	"net"
	"syscall"
	"time"
	"unsafe"
)

// chunk is how many bytes are worth waking for.
const chunk = 64 << 10

const (
	// napTime is the most that a busy stream's bytes wait. It is below what Go's timers can measure.
	napTime = 200 * time.Microsecond
	// Gathering starts after busyReads small reads in a row that each came within half of napTime.
	busyReads = 4
	// It stops after poorNaps in a row that each brought two packets or fewer. If they brought any,
	// the peer was probably waiting for us, and restReads pass before the next try.
	poorNaps  = 3
	restReads = 256
	// floodReads in a row that each fill their buffer show that the reader may never have to wait.
	floodReads = 4
)

// gathering reads from a peer that writes each small packet by itself. Waking for every one costs more than all
// else that we do with it, so while the stream is busy the kernel is told to collect them. A quiet stream, or one
// of questions and answers, is read at once.
type gathering struct {
	*socket

	drained  bool // the last read took all there was
	full     int  // reads in a row that did not
	streak   int  // busy reads in a row; negative while resting
	packet   int  // the smallest of them
	on       bool // the socket's low-water mark is raised
	gathered int  // bytes read since the last nap
	poor     int

	// TLS and WebSocket hand on one read in many parts, so the pacer is asked only when they want more.
	pacer          pacer
	packets, bytes int           // of the last read
	mayPause       time.Duration // for so long
}

func gather(conn *net.TCPConn) net.Conn { return newGathering(conn) }

func newGathering(conn *net.TCPConn) *gathering {
	return &gathering{socket: newSocket(conn, acknowledge)}
}

func (g *gathering) read(p []byte) (int, error) {
	if g.full >= floodReads {
		return g.TCPConn.Read(p) // the monitor must be awake to share the processors out
	}
	return g.stream.Read(p)
}

func (g *gathering) streamed(packets int, pause time.Duration) {
	g.packets, g.mayPause = g.packets+packets, pause
}

// pause keeps the packets that come meanwhile from each waking Go's poller.
func (g *gathering) pause(d time.Duration) {
	if !g.on {
		_ = g.raw.Control(func(fd uintptr) { setOption(fd, syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, chunk) })
	}
	time.Sleep(d)
	_ = g.raw.Control(func(fd uintptr) { setOption(fd, syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, 1) })
	g.on, g.streak = false, min(g.streak, 0)
}

func (g *gathering) Read(p []byte) (int, error) {
	g.letCollect()
	return g.take(p)
}

// letCollect waits a moment if the stream is busy, and reports whether much may have come.
func (g *gathering) letCollect() bool {
	pause := g.mayPause > 0 && g.pacer.worthPausing(g.packets, g.drained && g.bytes < fullRead, time.Now())
	if pause {
		g.pause(g.mayPause)
	}
	if g.streak == busyReads || g.on {
		_ = g.raw.Control(g.prepare) // the read meets the same failure
	}
	return pause || g.on || g.full > 0
}

// take reads the socket, and notes how busy it is.
func (g *gathering) take(p []byte) (int, error) {
	start := time.Now()
	n, err := g.read(p)
	g.drained, g.gathered = n < len(p), g.gathered+n
	g.packets, g.bytes, g.mayPause = 0, n, 0
	if g.full++; g.drained {
		g.full = 0
	}
	switch {
	case g.on || !g.drained:
	case g.streak < 0:
		g.streak++
	case n > chunk/4 || time.Since(start) > napTime/2:
		g.streak = 0
	case g.streak == 0:
		g.streak, g.packet = 1, n
	default:
		g.streak, g.packet = g.streak+1, min(g.packet, n)
	}
	return n, err
}

// prepare returns with bytes waiting, or else with the socket set to wake a reader for a single byte.
func (g *gathering) prepare(fd uintptr) {
	if g.streak == busyReads {
		g.on, g.streak, g.gathered, g.poor = true, 0, 0, -1
		setOption(fd, syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, chunk)
	}
	enough := 1
	if g.drained {
		enough += 2 * g.packet
	}
	for ; g.on && waiting(fd) < enough; enough = 1 {
		if g.poor++; g.gathered > 2*g.packet {
			g.poor = 0
		}
		if g.poor == poorNaps {
			g.stop(fd)
			return
		}
		g.gathered = 0
		acknowledge(fd)
		if nap(); waiting(fd) >= 2*chunk { // so fast a stream needs no gathering, and a nap may hold it up
			g.stop(fd)
		}
	}
}

func (g *gathering) stop(fd uintptr) {
	setOption(fd, syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, 1)
	if g.on = false; g.gathered > 0 {
		g.streak = -restReads
	}
}

// waiting returns how many bytes can be read.
func waiting(fd uintptr) int {
	var n int32
	_, _, _ = syscall.RawSyscall(syscall.SYS_IOCTL, fd, syscall.TIOCINQ, uintptr(unsafe.Pointer(&n)))
	return int(n)
}
