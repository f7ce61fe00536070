package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/Shopify/toxiproxy/v2/stream"

	"github.com/crossmq/crossmq/conformance/faults/disk"
	"github.com/crossmq/crossmq/conformance/faults/judge"
	"github.com/crossmq/crossmq/conformance/lab"
)

// fault is one way to go wrong. Its strike returns when the fault has ended.
type fault struct {
	name string
	// weight is how often it is drawn. One of 0 holds other trials up, and comes once in every 300 faults.
	weight int
	// ends says that it ends the bridge's process, which a soak must not.
	ends   bool
	suits  func(scenario) bool
	strike func(*trial, context.Context) error
}

// straggles reports whether the fault lets a replaced process or connection deliver after its successor.
func (f *fault) straggles() bool {
	return slices.Contains([]string{"paused-instance", "one-way-silence", "slow-link", "rebalance"}, f.name)
}

// turns returns how often the fault must strike to have met each end that it can.
func (f *fault) turns(s scenario) int {
	atEachEnd := []string{
		"reset", "half-open", "one-way-silence", "lost-acks", "slow-link",
		"expired-token", "expired-login", "expired-client-certificate", "expired-server-certificate",
	}
	if slices.Contains(atEachEnd, f.name) {
		return 1 + len(s.targets())
	}
	return 1
}

func allFaults() []*fault {
	always := func(scenario) bool { return true }
	with := func(p peer) func(scenario) bool { return func(s scenario) bool { return s.has(p) } }
	fromKafka := func(s scenario) bool { return s.from == kafka }
	onDisk := func(s scenario) bool { return s.modelled && s.store }
	hasExit := func(s scenario) bool { return s.exit }
	return []*fault{
		{"kill", 6, true, always, (*trial).kill},
		{"kill-in-recovery", 3, true, always, (*trial).killInRecovery},
		{"stop", 1, true, always, (*trial).stop},
		{"paused-instance", 2, true, always, (*trial).pauseAndReplace},
		{"reload", 2, false, always, func(t *trial, _ context.Context) error { return t.reload() }},
		{"clock-jump", 3, false, func(s scenario) bool { return s.modelled }, (*trial).jumpClock},

		{"power-loss", 8, true, onDisk, (*trial).losePower},
		{"full-disk", 3, false, onDisk, func(t *trial, ctx context.Context) error { return t.refuseWrites(ctx, t.disk.SetFull) }},
		{"failed-sync", 3, true, onDisk, (*trial).failSync},
		{"flipped-bit", 2, true, onDisk, func(t *trial, ctx context.Context) error { return t.damage(ctx, t.disk.FlipBit) }},
		{"missing-segment", 2, true, onDisk, func(t *trial, ctx context.Context) error { return t.damage(ctx, t.disk.RemoveSegment) }},

		{"reset", 4, false, always, (*trial).cutInMidFrame},
		{"half-open", 2, false, always, (*trial).leaveHalfOpen},
		{"one-way-silence", 2, false, always, (*trial).silence},
		{"lost-acks", 4, false, always, (*trial).loseAcks},
		{"slow-link", 1, false, always, (*trial).slowDown},

		{"kafka-restart", 0, false, with(kafka), restartOf(kafka, syscall.SIGTERM, syscall.SIGKILL)},
		{"artemis-restart", 0, false, with(artemis), restartOf(artemis, syscall.SIGKILL)},
		// Mosquitto acknowledges what it has not saved, and so loses messages itself when it is killed.
		{"mosquitto-restart", 0, false, with(mosquitto), restartOf(mosquitto, syscall.SIGTERM)},
		{"rabbitmq-restart", 0, false, with(rabbitmq), restartOf(rabbitmq, syscall.SIGTERM)},
		{"far-bridge-kill", 3, false, with(farBridge), (*trial).killFarBridge},
		{"leader-move", 3, false, with(kafka), (*trial).moveLeaders},
		{"rebalance", 2, false, fromKafka, (*trial).rebalance},
		{"aborted-transaction", 2, false, fromKafka, (*trial).abortTransaction},
		{"retention", 1, true, fromKafka, (*trial).outrunRetention},
		{"session-takeover", 4, false, func(s scenario) bool { return s.from == mosquitto || s.to == mqttApp }, (*trial).takeSessionOver},
		{"expired-token", 1, false, with(kafka), (*trial).expireToken},
		{"expired-login", 2, false, func(s scenario) bool { return s.tokens }, (*trial).expireLogin},
		{"expired-client-certificate", 2, false, func(s scenario) bool { return s.tls }, (*trial).expireClientCertificate},
		{"expired-server-certificate", 2, false, func(s scenario) bool { return s.serverCanExpire(s.from) || s.serverCanExpire(s.to) }, (*trial).expireServerCertificate},

		{"exit-crash", 3, false, hasExit, exitMust("crash")},
		{"exit-hang", 2, false, hasExit, exitMust("hang")},
		{"exit-lie", 3, false, hasExit, exitMust("lie")},
		{"dead-letters-down", 3, false, func(s scenario) bool { return s.dead }, (*trial).shutDeadLetters},
	}
}

// endOf picks one of the ends whose peer is among these.
func (t *trial) endOf(peers ...peer) *end {
	ends := slices.DeleteFunc(slices.Clone(t.ends), func(e *end) bool { return !slices.Contains(peers, e.peer) })
	return t.pick(ends)
}

func (t *trial) pick(ends []*end) *end {
	e := ends[t.turn%len(ends)]
	t.note("  at the %s", e.name)
	return e
}

// routeEnds returns the source and the targets.
func (t *trial) routeEnds() []*end { return t.ends[:1+len(t.targets())] }

func (t *trial) anyEnd() *end { return t.pick(t.routeEnds()) }

func (t *trial) anyDirection() stream.Direction {
	d := stream.Direction(t.random.IntN(int(stream.NumDirections)))
	t.note("  %s", d)
	return d
}

// kill first has the target's answers go missing if there is to be a reload, so that this is still draining the route.
func (t *trial) kill(ctx context.Context) error {
	if !t.reloading.wanted {
		t.bridge.kill()
		return t.bridge.start()
	}
	e := t.ends[1]
	err := errors.Join(t.afflict(ctx, e.link, e.unanswered()), t.beginReload(ctx))
	t.bridge.kill()
	return errors.Join(err, e.link.reset(), t.startAgain(ctx))
}

func (t *trial) killInRecovery(ctx context.Context) error {
	err := t.kill(ctx)
	for range t.between(1, 4) {
		err = errors.Join(err, sleep(ctx, t.millis(1, 300)))
		t.bridge.kill()
		err = errors.Join(err, t.startAgain(ctx))
	}
	return err
}

func (t *trial) stop(ctx context.Context) error {
	err := t.beginReload(ctx)
	t.bridge.stop()
	return errors.Join(err, t.startAgain(ctx))
}

// pauseAndReplace wakes a bridge after its replacement has started. That one must refuse to run if the first holds a
// port or a data directory; else the two contend until the first is killed. Any reload is the first one's, as it wakes.
func (t *trial) pauseAndReplace(ctx context.Context) error {
	old, replacement := t.bridge.process, new(process)
	old.mayExit.Store(true) // it may learn that it has been replaced
	old.signal(syscall.SIGSTOP)
	replacement.mayExit.Store(true)
	var err error
	if t.reloading.wanted {
		err = t.reload()
	}
	t.bridge.admin = t.ports.take()
	err = errors.Join(err, t.bridge.startAs(replacement), sleep(ctx, t.millis(1000, 2500)))
	old.signal(syscall.SIGCONT)
	err = errors.Join(err, t.until(ctx, errNotRestarted.Error(), t.reloaded), sleep(ctx, t.millis(200, 1200)))
	if t.hasDataDir() || t.ends[0].listens() || t.ends[1].listens() {
		if t.hasDataDir() && !eventually(ctx, hopeless, func() bool { return !replacement.running() }) {
			t.judge.Violate(judge.Misbehaved, "two bridges ran on one data directory")
		}
		t.bridge.kill()
	}
	old.end(syscall.SIGKILL, lab.Patience)
	if replacement.mayExit.Store(false); !replacement.running() {
		err = errors.Join(err, t.bridge.start())
	}
	return err
}

// jumpClock sets the bridge's wall clock wrong by up to two days, and then right again.
func (t *trial) jumpClock(ctx context.Context) error {
	skew := time.Duration(t.between(-48*3600, 48*3600)) * time.Second
	t.note("  by %s", skew)
	return errors.Join(t.skewClock(skew), t.linger(ctx, 500, 1500), t.skewClock(0))
}

func (t *trial) skewClock(by time.Duration) error {
	return replaceFile(t.bridge.base+".clock", strconv.Itoa(int(by.Seconds())))
}

// losePower first has a backlog build up, every other time, since what was delivered cannot be lost.
func (t *trial) losePower(ctx context.Context) error {
	if t.struck["power-loss"]%2 == 1 {
		return t.cutPower(ctx)
	}
	link := t.ends[1].link
	link.shut()
	backlog := t.judge.Tally().Sent + 100
	t.feed.burst(300)
	return errors.Join(t.until(ctx, "no backlog was taken", func() bool { return t.judge.Tally().Acked >= backlog }), t.cutPower(ctx), link.open())
}

func (t *trial) cutPower(ctx context.Context) error {
	reloadErr := t.beginReload(ctx)
	t.bridge.kill()
	changed, err := t.disk.PowerLoss(t.random.Uint64())
	if t.note("  changed %d files", changed); changed > 0 {
		t.discards.Add(1)
	}
	return errors.Join(reloadErr, err, t.startAgain(ctx))
}

func (t *trial) refuseWrites(ctx context.Context, set func(bool) error) error {
	before := t.disk.Refusals()
	err := set(true)
	err = errors.Join(err, t.until(ctx, "the disk refused nothing", func() bool { return t.disk.Refusals() > before }))
	return errors.Join(err, t.linger(ctx, 100, 1000), set(false))
}

// failSync ends with a loss of power, since only that shows whether the bridge trusted the sync.
func (t *trial) failSync(ctx context.Context) error {
	if err := t.refuseWrites(ctx, t.disk.SetSyncFailing); err != nil {
		return err
	}
	if err := t.recover(ctx, "failed-sync"); err != nil {
		return err
	}
	return t.cutPower(ctx)
}

// damage harms a backlog at rest. The bridge must name the place, and lose no other message after a salvage.
func (t *trial) damage(ctx context.Context, harm func(seed uint64) (disk.Damage, error)) error {
	t.ends[1].link.shut()
	t.feed.burst(300)
	backlog := t.judge.Tally().Sent + 300
	err := t.until(ctx, "no backlog was stored", func() bool {
		return t.judge.Tally().Acked >= backlog && t.stored(backlog)
	})
	t.bridge.kill()
	if err != nil {
		return err
	}
	// A clean stop makes it known that the backlog was synced. Without that, damage at its end passes for a torn write.
	if err := errors.Join(t.bridge.start(), t.bridge.awaitLog(ctx, "source connected", 1)); err != nil {
		return err
	}
	t.bridge.stop()
	damage, err := harm(t.random.Uint64())
	if err != nil {
		return err
	}
	t.note("  %s at %d, %d messages", damage.File, damage.Offset, damage.Records)
	for _, n := range t.judge.NumbersIn(damage.Bytes) {
		t.judge.Excuse(n, n)
	}
	if err := errors.Join(t.ends[1].link.open(), t.bridge.start()); err != nil {
		return err
	}
	if t.until(ctx, "", func() bool { return damage.Reported(t.bridge.log()) }) != nil {
		t.judge.Violate(judge.Misbehaved, "the log does not name the damage in %s at %d", damage.File, damage.Offset)
	}
	if err := t.reloadThrough(ctx); err != nil {
		return err
	}
	if err := damage.Salvage(t.binary, t.bridge.base+".yaml"); err != nil {
		t.judge.Violate(judge.Misbehaved, "salvage: %v", err)
	}
	return nil
}

// stored reports whether a segment holds message n or a later one.
func (t *trial) stored(n uint64) bool {
	time.Sleep(5 * tick) // they are large
	segments, _ := filepath.Glob(t.bridge.base + ".data/queues/*/*.seg")
	return slices.ContainsFunc(segments, func(path string) bool {
		data, _ := os.ReadFile(path)
		return slices.ContainsFunc(t.judge.NumbersIn(data), func(found uint64) bool { return found >= n })
	})
}

// until waits for a sign that a fault has struck. It waits afresh if a broker was down meanwhile.
func (t *trial) until(ctx context.Context, otherwise string, done func() bool) error {
	for began := time.Now(); !eventually(ctx, lab.Patience, done); began = time.Now() {
		if ctx.Err() != nil || t.lastOutage().Before(began) {
			return errors.New(otherwise)
		}
	}
	return nil
}

func (t *trial) cutInMidFrame(ctx context.Context) error {
	var w weather
	e, d := t.anyEnd(), t.anyDirection()
	if w.cut[d] = t.between(1, 1<<t.between(6, 16)); d == e.answers() {
		w.cut[d] = 1 + w.cut[d]%64 // little goes that way
	}
	return errors.Join(t.afflict(ctx, e.link, w), t.linger(ctx, 100, 700), e.link.reset())
}

// afflict sets a link's weather, and sends messages until that has met some traffic.
func (t *trial) afflict(ctx context.Context, l *link, w weather) error {
	before := l.harmed.Load()
	l.set(w)
	t.feed.burst(200)
	return t.until(ctx, "the fault met no traffic", func() bool { return l.harmed.Load() > before })
}

// leaveHalfOpen kills the link's connections and tells neither end. New ones work, but the old stay dead and open until
// traffic has found its own way.
func (t *trial) leaveHalfOpen(ctx context.Context) error {
	link := t.anyEnd().link
	err := errors.Join(t.afflict(ctx, link, weather{deadBefore: time.Now().Add(time.Hour)}), t.linger(ctx, 1000, 2000))
	link.set(weather{deadBefore: time.Now()})
	defer link.set(weather{})
	if err != nil {
		return err
	}
	return t.recover(ctx, "half-open")
}

// silence holds one direction back, for less than the ends' timeouts or for more.
func (t *trial) silence(ctx context.Context) error {
	var w weather
	link := t.anyEnd().link
	w.hold[t.anyDirection()] = true
	defer link.set(weather{})
	return errors.Join(t.afflict(ctx, link, w), t.linger(ctx, 300, 10_000))
}

func (e *end) unanswered() (w weather) {
	w.drop[e.answers()] = true
	return w
}

func (t *trial) loseAcks(ctx context.Context) error {
	e := t.anyEnd()
	return errors.Join(t.afflict(ctx, e.link, e.unanswered()), t.linger(ctx, 200, 900), e.link.reset())
}

func (t *trial) slowDown(ctx context.Context) error {
	link := t.anyEnd().link
	defer link.set(weather{})
	return errors.Join(t.afflict(ctx, link, weather{delay: t.millis(5, 80)}), t.linger(ctx, 1000, 2500))
}

func restartOf(p peer, signals ...syscall.Signal) func(*trial, context.Context) error {
	return func(t *trial, ctx context.Context) error {
		name, signal := p.brokers()[t.random.IntN(len(p.brokers()))], signals[t.random.IntN(len(signals))]
		o := t.outages[p]
		o.turn.Lock()
		defer o.turn.Unlock()
		o.set(true)
		defer o.set(false)
		t.note("  %s %s", name, signal)
		return errors.Join(t.rig.Stop(name, signal), t.linger(ctx, 100, 500), t.rig.Start(ctx, name))
	}
}

func (t *trial) killFarBridge(ctx context.Context) error {
	far := t.endOf(farBridge).far
	far.kill()
	return errors.Join(t.linger(ctx, 10, 500), far.start())
}

func (t *trial) moveLeaders(ctx context.Context) error {
	c := t.endOf(kafka).client.(*kafkaClient)
	return errors.Join(t.insist(ctx, func() error { return c.moveLeaders(ctx) }), t.linger(ctx, 10, 100))
}

func (t *trial) kafkaSource() *kafkaClient { return t.ends[0].client.(*kafkaClient) }

func (t *trial) rebalance(ctx context.Context) error {
	return t.kafkaSource().intrude(ctx, func() error { return t.linger(ctx, 100, 1500) })
}

func (t *trial) abortTransaction(ctx context.Context) error {
	open := func() error { return t.linger(ctx, 50, 500) }
	return t.insist(ctx, func() error { return t.kafkaSource().abort(ctx, t.judge.Aborted(), open) })
}

// outrunRetention deletes records while the bridge is down. It must say so, and go on. The route drains first, so that
// only the records which it never read are excused.
func (t *trial) outrunRetention(ctx context.Context) error {
	if err := t.drain(ctx, "a burst"); err != nil {
		return err
	}
	t.bridge.kill()
	read := t.judge.Tally().Sent
	unread := read + 100
	t.feed.burst(100)
	excuse := func(last uint64) { t.judge.Excuse(read+1, last) }
	if err := errors.Join(
		t.until(ctx, "nothing was sent", func() bool { return t.judge.Tally().Acked >= unread }),
		t.insist(ctx, func() error { return t.kafkaSource().trim(ctx, excuse) }),
		t.startAgain(ctx),
	); err != nil {
		return err
	}
	t.feed.setRate(t.rate())
	if err := t.recover(ctx, "retention"); err != nil {
		return err
	}
	if !strings.Contains(t.bridge.log(), "records were deleted before they were read") {
		t.judge.Violate(judge.Uncounted, "the log does not say that records were deleted unread")
	}
	return nil
}

// takeSessionOver usurps the bridge's session at its broker, or a subscriber's at the bridge.
func (t *trial) takeSessionOver(ctx context.Context) error {
	c, id := t.ends[0].client, t.ends[0].address
	if t.from != mosquitto {
		c = t.ends[1].client
		id = c.(mqttClient).readerID()
	}
	held := func() error { return t.linger(ctx, 10, 500) }
	return t.insist(ctx, func() error { return c.(mqttClient).usurp(ctx, id, held) })
}

func exitMust(order string) func(*trial, context.Context) error {
	return func(t *trial, ctx context.Context) error {
		file := filepath.Join(t.dir, exitOrder)
		return errors.Join(replaceFile(file, order), t.until(ctx, "the exit did not take its order", func() bool {
			_, err := os.Stat(file)
			return err != nil
		}), t.linger(ctx, 10, 300))
	}
}

var targetDownPattern = regexp.MustCompile(`(?m)^crossmq_route_state\{.*route="main".*state="target_down".*\} 1$`)

// shutDeadLetters lasts until a letter has made its way through any backlog, and holds the route up.
func (t *trial) shutDeadLetters(ctx context.Context) error {
	link := t.ends[2].link
	link.shut()
	t.feed.burst(judge.Period)
	return errors.Join(t.until(ctx, "no dead letter had to wait", func() bool {
		time.Sleep(10 * tick) // a scrape takes its toll
		metrics, _ := t.bridge.metrics()
		return targetDownPattern.Match(metrics)
	}), t.linger(ctx, 500, 2000), link.open())
}
