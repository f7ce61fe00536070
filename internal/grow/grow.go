// Package grow makes room for bytes whose number a peer has only claimed.
package grow

// Towards returns a copy of b with room for the claimed size, or for a step towards it. The room is at most twice
// the trusted size, or eight times what has arrived.
func Towards(b []byte, claimed, trusted int) []byte {
	if step := max(trusted, 4*len(b)); claimed > 2*step {
		claimed = step
	}
	return append(make([]byte, 0, claimed), b...)
}
