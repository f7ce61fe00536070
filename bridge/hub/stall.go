package hub

import (
	"context"
	"time"
)

// watchStall applies Protocol.StallLimit until stop is called. Neither waits for a lock.
func (c *Conn) watchStall(limit time.Duration) (stop func()) {
	ctx, stop := context.WithCancel(c.ctx)
	var check func()
	check = func() {
		switch {
		case ctx.Err() != nil:
		case c.owesVerdicts():
			c.End(ErrStalled)
		default:
			time.AfterFunc(limit, check)
		}
	}
	first := time.AfterFunc(limit, check)
	context.AfterFunc(ctx, func() { first.Stop() })
	return stop
}

func (c *Conn) owesVerdicts() bool {
	c.hub.mu.Lock()
	defer c.hub.mu.Unlock()
	for consumer := range c.consumers {
		if consumer.unsettled > 0 {
			return true
		}
	}
	return false
}
