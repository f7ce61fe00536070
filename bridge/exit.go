package bridge

import (
	"context"
	"log/slog"
	"time"

	"github.com/crossmq/crossmq/message"
)

// reasonExit is IBM MQ's feedback for a message that an exit suppressed.
const reasonExit message.Reason = 268

// decide has an exit decide those of n passages that are Undecided, and returns how many at the front are settled:
// passed, dropped or rejected. While the first is not, it waits and asks again, so it returns 0 only in a drain.
func decide(life drainable, exit Exit, route string, c *counters, log *slog.Logger, n int, at func(int) *Passage) (settled int) {
	const longestPause = 5 * time.Second
	pause := newPause(longestPause)
	for {
		if at(0).Verdict == Stop {
			log.Error("route held: an exit stopped it", "error", exitFault(at(0)).Text)
			c.held.Add(1)
			<-life.patient.Done()
			c.held.Add(-1)
			return 0
		}
		if ask(life.alive, exit, route, c, n, at) != nil {
			return 0
		}
		for settled < n && at(settled).Verdict >= Pass && at(settled).Verdict <= Reject {
			settled++
		}
		if settled > 0 {
			return settled
		}
		if first := at(0); first.Verdict != Stop {
			if !pause.wait(life.patient) {
				return 0
			}
			first.Verdict, first.Fault = Undecided, nil
		}
	}
}

// ask gives the exit the undecided passages that stand before any which has to wait.
func ask(ctx context.Context, exit Exit, route string, c *counters, n int, at func(int) *Passage) error {
	batch := make([]Passage, 0, n)
	for i := 0; i < n && at(i).Verdict <= Reject; i++ {
		if at(i).Verdict == Undecided {
			batch = append(batch, *at(i))
		}
	}
	if len(batch) == 0 {
		return nil
	}
	began := time.Now()
	if err := exit.Apply(ctx, route, batch); err != nil {
		return err
	}
	c.exitTime.Add(int64(time.Since(began)))
	for i, next := 0, 0; next < len(batch); i++ {
		if at(i).Verdict == Undecided {
			*at(i) = batch[next]
			next++
		}
	}
	return nil
}

func exitFault(p *Passage) *message.Fault {
	if p.Fault != nil {
		return p.Fault
	}
	return message.Faultf(reasonExit, "an exit did not let the message pass")
}
