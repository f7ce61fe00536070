//go:build !unix

package cores

import "time"

func cpuTime() (used time.Duration, known bool) { return 0, false }
