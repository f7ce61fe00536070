package main

import (
	"context"
	"slices"
	"syscall"
)

// fault is one way to go wrong. Its strike returns when the fault has ended.
type fault struct {
	name string
	// weight is how often it is drawn. One of 0 holds other trials up, and comes once in every 300 faults.
	weight int
	traits traits
	suits  func(scenario) bool
	strike func(*trial, context.Context) error
}

type traits uint8

const (
	// endsProcess is what a soak must not have done to its bridge.
	endsProcess traits = 1 << iota
	// straggles lets a replaced process or connection deliver after its successor.
	straggles
	// atEachEnd strikes the source and the targets in turn.
	atEachEnd
)

func (f *fault) has(t traits) bool { return f.traits&t != 0 }

// turns returns how often the fault must strike to have met each end that it can.
func (f *fault) turns(s scenario) int {
	if f.has(atEachEnd) {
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
		{"kill", 6, endsProcess, always, (*trial).kill},
		{"kill-in-recovery", 3, endsProcess, always, (*trial).killInRecovery},
		{"stop", 1, endsProcess, always, (*trial).stop},
		{"paused-instance", 2, endsProcess | straggles, always, (*trial).pauseAndReplace},
		{"reload", 2, 0, always, func(t *trial, _ context.Context) error { return t.reload() }},
		{"clock-jump", 3, 0, func(s scenario) bool { return s.modelled }, (*trial).jumpClock},

		{"power-loss", 8, endsProcess, func(s scenario) bool { return s.modelled && s.hasDataDir() }, (*trial).losePower},
		{"slow-disk", 3, endsProcess, onDisk, (*trial).crashOnSlowDisk},
		{"full-disk", 3, 0, onDisk, func(t *trial, ctx context.Context) error { return t.refuseWrites(ctx, t.disk.SetFull) }},
		{"failed-sync", 3, endsProcess, onDisk, (*trial).failSync},
		{"flipped-bit", 2, endsProcess, onDisk, func(t *trial, ctx context.Context) error { return t.damage(ctx, t.disk.FlipBit) }},
		{"missing-segment", 2, endsProcess, onDisk, func(t *trial, ctx context.Context) error { return t.damage(ctx, t.disk.RemoveSegment) }},

		{"reset", 4, atEachEnd, always, (*trial).cutInMidFrame},
		{"half-open", 2, atEachEnd, always, (*trial).leaveHalfOpen},
		{"one-way-silence", 2, straggles | atEachEnd, always, (*trial).silence},
		{"lost-acks", 4, atEachEnd, always, (*trial).loseAcks},
		{"slow-link", 1, straggles | atEachEnd, always, (*trial).slowDown},

		{"kafka-restart", 0, 0, with(kafka), restartOf(kafka, syscall.SIGTERM, syscall.SIGKILL)},
		{"artemis-restart", 0, 0, with(artemis), restartOf(artemis, syscall.SIGKILL)},
		// Mosquitto acknowledges what it has not saved, and so loses messages itself when it is killed.
		{"mosquitto-restart", 0, 0, with(mosquitto), restartOf(mosquitto, syscall.SIGTERM)},
		{"rabbitmq-restart", 0, 0, with(rabbitmq), restartOf(rabbitmq, syscall.SIGTERM)},
		{"far-bridge-kill", 3, 0, with(farBridge), (*trial).killFarBridge},
		{"leader-move", 3, 0, with(kafka), (*trial).moveLeaders},
		{"rebalance", 2, straggles, fromKafka, (*trial).rebalance},
		{"aborted-transaction", 2, 0, fromKafka, (*trial).abortTransaction},
		{"retention", 1, endsProcess, fromKafka, (*trial).outrunRetention},
		{"session-takeover", 4, atEachEnd, func(s scenario) bool { return s.has(mosquitto) || s.has(mqttApp) }, (*trial).takeSessionOver},
		{"expired-token", 1, atEachEnd, with(kafka), (*trial).expireToken},
		{"expired-login", 2, atEachEnd, func(s scenario) bool { return s.tokens }, (*trial).expireLogin},
		{"expired-client-certificate", 2, atEachEnd, func(s scenario) bool { return s.tls }, (*trial).expireClientCertificate},
		{"expired-server-certificate", 2, atEachEnd, func(s scenario) bool { return s.serverCanExpire(s.from) || s.serverCanExpire(s.to) }, (*trial).expireServerCertificate},

		{"exit-crash", 3, 0, hasExit, exitMust("crash")},
		{"exit-hang", 2, 0, hasExit, exitMust("hang")},
		{"exit-lie", 3, 0, hasExit, exitMust("lie")},
		{"dead-letters-down", 3, 0, func(s scenario) bool { return s.dead }, (*trial).shutDeadLetters},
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

// anyEnd picks one of those that have a link.
func (t *trial) anyEnd() *end {
	return t.pick(slices.DeleteFunc(slices.Clone(t.routeEnds()), func(e *end) bool { return e.link == nil }))
}
