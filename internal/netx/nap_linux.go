package netx

import (
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// alarm is a kernel timer that Go's poller watches. Go's own timers are too coarse for a nap, and a system call that
// sleeps has the runtime hand the processor to another thread and back.
type alarm struct {
	file syscall.RawConn
	ring func(fd uintptr) (done bool)
	set  bool
}

// alarms holds those that are not in use. The collector closes the files of those that it drops.
var alarms = sync.Pool{New: func() any {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil
	}
	a := new(alarm)
	a.file, _ = os.NewFile(uintptr(fd), "alarm").SyscallConn() // it fails only for a nil file
	a.ring = a.start
	return a
}}

// mostAlarms keeps thousands of busy connections from taking a second descriptor each. With so many naps under way
// the poller wakes often enough for Go's own timers.
const mostAlarms = 32

var napping atomic.Int64

// nap waits for napTime.
func nap() {
	if napping.Add(1) > mostAlarms {
		napping.Add(-1)
		time.Sleep(napTime)
		return
	}
	defer napping.Add(-1)
	a, ok := alarms.Get().(*alarm)
	if !ok || a.file.Read(a.ring) != nil {
		time.Sleep(napTime)
		return
	}
	alarms.Put(a)
}

// start sets the timer, and is called again when that has rung. Setting it anew clears it, so it is never read.
func (a *alarm) start(fd uintptr) (done bool) {
	if !a.set {
		once := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(napTime))}
		_, _, errno := syscall.RawSyscall6(unix.SYS_TIMERFD_SETTIME, fd, 0, uintptr(unsafe.Pointer(&once)), 0, 0, 0)
		a.set = errno == 0
		return !a.set
	}
	a.set = false
	return true
}
