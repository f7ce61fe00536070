// Package porttest gives tests loopback ports for programs that are told where to listen.
package porttest

import "testing"

// Addr returns a host:port from Reserve, which is released when the test ends.
func Addr(t testing.TB) string {
	t.Helper()
	address, release, err := Reserve()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(release)
	return address
}
