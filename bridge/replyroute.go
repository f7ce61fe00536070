package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crossmq/crossmq/internal/clock"
	"github.com/crossmq/crossmq/message"
)

// checkReplies finds the port at which a route listens for answers.
func (b *blueprint) checkReplies(r *Route) error {
	if r.Replies == "" {
		return nil
	}
	if len(r.To) != 1 {
		return errors.New("needs a route with one target")
	}
	r.replyPort = Port{Peer: r.To[0].Peer, Address: r.Replies}
	if err := b.describe(&r.replyPort, Reading); err != nil {
		return err
	}
	switch {
	case r.replyPort.varies() || r.replyPort.traits.Overlaps != nil:
		return errors.New("must be one address, with no wildcard or variable")
	case r.From.traits.Headerless || r.replyPort.traits.Headerless:
		return errors.New("needs a reply address and a correlation id, and MQTT 3.1.1 has those only in an envelope")
	case !r.From.answerable():
		return fmt.Errorf("nobody waits for an answer at %s", r.From)
	case r.replyPort.isAlso(r.To[0]) || r.replyPort.isAlso(r.From) ||
		slices.ContainsFunc(b.consumers, func(c *consumer) bool { return c.from.isAlso(r.replyPort) }):
		return fmt.Errorf("%s must serve this route's answers alone", r.replyPort)
	}
	if r.DeadLetter == nil && b.disk == nil && r.Failed != Discard && r.Failed != Log {
		b.warn(r, "one answer that is late, or from before a restart, would hold up all others: set dead_letter, data_dir or failed: log")
	}
	r.requests = newRequests(r)
	return nil
}

func (p *Port) answerable() bool {
	return p.traits.Protocol != localProtocol && p.traits.Protocol != fileProtocol
}

// replyRoute returns the route that takes answers back to a route's askers.
func replyRoute(r *Route) *Route {
	back := &Route{
		Name: r.Name + ".replies", From: r.replyPort, To: []Port{{Peer: r.From.Peer, Address: AddressVariable}},
		DeadLetter: r.DeadLetter, RouteOptions: DefaultRouteOptions(), answers: r.requests,
	}
	back.AcceptLoss, back.Store, back.Reports = r.AcceptLoss, No, false
	back.Failed, back.Expired = r.Failed, r.Expired
	return back
}

// ask sees to a message that has a reply address. It returns why the message has to wait, if so.
func (l *lane) ask(p *parcel, replyTo string, now time.Time) (setback error) {
	if l.route.Reports {
		l.claimReports(p)
	}
	if l.route.requests == nil {
		return nil
	}
	if p.fault = l.checkReplyAddress(replyTo); p.fault != nil {
		return nil
	}
	return l.route.requests.register(p, &l.drafts, now)
}

// waitForRequests waits until dispatch is worth trying again. It reports false in a drain.
func (l *lane) waitForRequests(life drainable, setback error) bool {
	rs := cmp.Or(l.route.requests, l.route.answers)
	if errors.Is(setback, errCrowded) {
		return rs.waitForRoom(life.patient)
	}
	return l.waitForLedger(life, "the pending requests cannot be read", setback, rs.read)
}

// saveRequests waits until the requests among the parcels are recorded. It reports false in a drain.
func (l *lane) saveRequests(life drainable, parcels []parcel) bool {
	err := l.route.requests.save()
	return err == nil || !slices.ContainsFunc(parcels, func(p parcel) bool { return p.ready() && p.asks }) ||
		l.waitForLedger(life, "a request cannot be recorded", err, l.route.requests.save)
}

// waitForLedger shows the target as down until retry succeeds. It reports false in a drain.
func (l *lane) waitForLedger(life drainable, trouble string, err error, retry func() error) bool {
	for ; err != nil; err = retry() {
		if !l.target.recover(life.patient, fmt.Errorf("%s: %w", trouble, err)) {
			return false
		}
	}
	l.target.mended()
	return true
}

// absentees is the retry policy for replies and reports. An asker's temporary queue goes when the asker does, and
// must not hold up the others: it gets a few attempts, and then for a while only one. The values are when that ends.
type absentees map[string]time.Time

func (a absentees) retry(address string, attempt int) (again bool, after time.Duration) {
	const attempts, first = 5, 50 * time.Millisecond
	if a.has(address) {
		return false, 0
	}
	if attempt < attempts {
		return true, first << attempt
	}
	a.add(address)
	return false, 0
}

func (a absentees) has(address string) bool { return time.Now().Before(a[address]) }

func (a absentees) add(address string) {
	const absentFor = time.Minute
	now := time.Now()
	maps.DeleteFunc(a, func(_ string, until time.Time) bool { return !now.Before(until) })
	a[address] = now.Add(absentFor)
}

// retryAnswers gives up the answers of the batch whose askers are absent, and waits if others are to go again.
func (l *lane) retryAnswers(s *session, setback error) error {
	var wait time.Duration
	for i, p := range l.sent {
		switch outcome := l.batch[i].Outcome; outcome.Status {
		case Unknown:
			return setback
		case Retry:
			p.attempts++
			again, after := l.target.absent.retry(p.address, p.attempts)
			if wait = max(wait, after); !again {
				p.fault = rejection(outcome)
			}
		}
	}
	if wait > 0 && !clock.Sleep(s.patient, wait) {
		return s.patient.Err()
	}
	return nil
}

// findNeighbours is called when every source is known. It refuses one that would take a route's answers away.
func (b *blueprint) findNeighbours() error {
	byPeer := map[*Peer][]*Port{} // routes share these lists, which would otherwise grow as their square
	for _, r := range b.routes {
		sources, found := byPeer[r.From.Peer]
		if !found {
			for _, c := range b.consumers {
				if c.from.sharesBroker(r.From.Peer) {
					sources = append(sources, new(c.from))
				}
			}
			byPeer[r.From.Peer] = sources
		}
		if b.neighbours[r.Name] = sources; r.answers == nil {
			continue
		}
		for _, source := range sources {
			if source.hasAddress(r.From.Address) && source.Peer != r.From.Peer {
				return &RouteError{r.answers.route.Name, "replies", fmt.Errorf("%s must serve this route's answers alone, and is also read as %s", r.From, source)}
			}
		}
	}
	return nil
}

// checkReplyAddress refuses a reply address that the asker may not have the bridge write to.
func (l *lane) checkReplyAddress(replyTo string) *message.Fault {
	r := l.route
	address, name := r.From.addressOf(replyTo), message.ParsePlace(replyTo).Name
	allowed := slices.ContainsFunc(r.ReplyTo, func(pattern string) bool {
		prefix, wild := strings.CutSuffix(pattern, "*")
		return pattern == name || wild && strings.HasPrefix(name, prefix)
	})
	if len(r.ReplyTo) > 0 && !allowed {
		return message.Faultf(message.ReasonNotAuthorized, "JMSReplyTo is %.200q, which reply_to does not list", name)
	}
	if !allowed && slices.ContainsFunc(l.plan().neighbours[r.Name], func(source *Port) bool { return source.reads(address) }) {
		return message.Faultf(message.ReasonNotAuthorized, "JMSReplyTo is %.200q, which this bridge reads from, and reply_to does not list it", name)
	}
	return nil
}
