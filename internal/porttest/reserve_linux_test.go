package porttest

import (
	"errors"
	"net"
	"syscall"
	"testing"
)

func TestAReservedPortGoesOnlyToWhoeverNamesIt(t *testing.T) {
	listen := func(address string) string {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		return listener.Addr().String()
	}
	reserved := map[string]bool{}
	for range 200 {
		address := Addr(t)
		if _, err := net.Dial("tcp", address); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("a connection to %s: %v", address, err)
		}
		reserved[listen(address)] = true
	}
	for range 2000 { // dozens of these would meet a port that had been let go
		if address := listen("127.0.0.1:0"); reserved[address] {
			t.Fatalf("%s was given away", address)
		}
	}
}
