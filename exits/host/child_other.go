//go:build !linux

package host

import (
	"os"
	"os/exec"
)

// isolate does nothing: here an exit ends with the bridge only because its standard input does.
func isolate(*exec.Cmd) {}

func killAll(p *os.Process) { _ = p.Kill() }
