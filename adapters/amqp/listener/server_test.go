package listener

import (
	"testing"

	"github.com/crossmq/crossmq/message"
)

func TestOutcomesAreAStreamOnlyWhereNothingWaitsForThem(t *testing.T) {
	const frames = 50
	c := &connection{}
	expect := func(client string, want int) {
		t.Helper()
		if got := c.streamed(frames); got != want {
			t.Errorf("%s: %d of its frames count, want %d", client, got, want)
		}
	}
	expect("with little credit", 0)
	c.ample = true
	expect("with ample credit", frames)
	c.lastDeclared = 1
	expect("with transactions", 0)
	c.lastDeclared, c.arrived = 0, make([]message.Message, 2)
	expect("that sends", 2)
	c.arrived = nil
	expect("that has sent", 0)
}
