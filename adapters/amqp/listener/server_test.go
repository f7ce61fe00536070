package listener

import (
	"testing"

	"github.com/crossmq/crossmq/message"
)

func TestOutcomesAreAStreamOnlyFromAClientThatJustReceives(t *testing.T) {
	const outcomes = 50
	c := &connection{}
	expect := func(client string, want int) {
		t.Helper()
		c.outcomes = outcomes
		if got := c.streamed(); got != want || c.outcomes != 0 {
			t.Errorf("a client %s: %d packets count, want %d; %d are left for the next read", client, got, want, c.outcomes)
		}
	}
	expect("that receives", outcomes)
	c.lastDeclared = 1
	expect("between transactions", 0)
	c.lastDeclared, c.arrived = 0, make([]message.Message, 2)
	expect("that sends", 2)
	c.arrived = nil
	expect("that has sent", 0)
}
