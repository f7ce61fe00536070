package host

import (
	"os"
	"os/exec"
	"syscall"
)

// isolate gives the process a group of its own, and has the kernel kill it when the bridge dies.
func isolate(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// killAll kills whatever is left of the process and its group.
func killAll(p *os.Process) {
	_ = p.Kill()
	_ = syscall.Kill(-p.Pid, syscall.SIGKILL)
}
