// Package chans has the send that never waits.
package chans

// Signal wakes the one reader of a channel of capacity 1, now or at its next wait.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
