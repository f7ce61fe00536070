//go:build lab

package conformance

import (
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
)

// midFlow is about a sixth of the bytes of loadSize numbered messages.
const midFlow = 450_000

func TestSuiteOrder(t *testing.T) {
	onEveryBroker(t, func(t *testing.T, b suiteBroker) {
		in, out := b.address(t), b.address(t)
		runConnected(t, oneRoute(b, in, b, out))
		reader := b.get(t, out)
		b.put(t, in, numbered(1, loadSize)...)
		reader.expectExactly(1, loadSize)
	})
}

func TestSuiteSourceConnectionCut(t *testing.T) {
	onEveryBroker(t, func(t *testing.T, b suiteBroker) {
		source, proxy := b.through(t)
		expectRecovery(t, b, source, b, proxy)
	})
}

func TestSuiteTargetConnectionCut(t *testing.T) {
	onEveryBroker(t, func(t *testing.T, b suiteBroker) {
		target, proxy := b.through(t)
		expectRecovery(t, b, b, target, proxy)
	})
}

// expectRecovery cuts the proxy twice while messages flow from source to target.
func expectRecovery(t *testing.T, b, source, target suiteBroker, proxy *faultProxy) {
	in, out := b.address(t), b.address(t)
	runConnected(t, oneRoute(source, in, target, out))
	reader := b.get(t, out)
	stalled := proxy.stallAfter(midFlow)
	b.put(t, in, numbered(1, loadSize)...)
	stalled()
	stalled = proxy.stallAfter(3 * midFlow)
	proxy.cut()
	stalled()
	proxy.cut()
	reader.expectAtLeastOnce(loadSize)
}

// The target is stalled at the kill, so the bridge dies holding messages that
// it has read and not delivered. An early acknowledgement would lose them.
func TestSuiteKillUnderLoad(t *testing.T) {
	onEveryBroker(t, func(t *testing.T, b suiteBroker) {
		in, out := b.address(t), b.address(t)
		target, proxy := b.through(t)
		config := oneRoute(b, in, target, out)
		bridge := runConnected(t, config)
		reader := b.get(t, out)
		stalled := proxy.stallAfter(midFlow)
		b.put(t, in, numbered(1, loadSize)...)
		stalled()
		bridge.Kill()
		proxy.cut()

		// The second kill comes at once, with acknowledgements still on their way.
		stalled = proxy.stallAfter(3 * midFlow)
		bridge = lab.Run(t, config)
		stalled()
		bridge.Kill()
		proxy.cut()

		lab.Run(t, config)
		reader.expectAtLeastOnce(loadSize)
	})
}

func TestSuiteDrainRepeatsNothing(t *testing.T) {
	onEveryBroker(t, func(t *testing.T, b suiteBroker) {
		in, out := b.address(t), b.address(t)
		target, proxy := b.through(t)
		config := oneRoute(b, in, target, out)
		// The load waits at the source first. A stall that lasted as long as put could pass for a dead connection.
		runConnected(t, config).Stop()
		reader := b.get(t, out)
		b.put(t, in, numbered(1, loadSize)...)
		stalled := proxy.stallAfter(midFlow)
		bridge := lab.Run(t, config)
		stalled()
		// The signal comes while a batch is in flight.
		defer time.AfterFunc(300*time.Millisecond, proxy.resume).Stop()
		bridge.Stop()

		// A repeat of any message would come before this last one.
		b.put(t, in, numbered(loadSize+1, loadSize+1)...)
		lab.Run(t, config)
		reader.expectExactly(1, loadSize+1)
	})
}

// Bytes cannot be converted without a from_ccsid, so this message can never pass the route.
const (
	undeliverable = `{"properties":{"line":{"int":4}},"bytes":"00ff10"}`
	convertsText  = "    convert: {ccsid: 1208}\n"
)

func (b suiteBroker) putAroundUndeliverable(t *testing.T, address string) {
	b.put(t, address, numbered(1, 1)[0], undeliverable, numbered(2, 2)[0])
}

func expectDeadLetter(t *testing.T, line string) {
	t.Helper()
	got := flatten(t, line)
	for name, want := range flatten(t, undeliverable) {
		if got[name] != want {
			t.Errorf("the dead letter's %s is %s, want %s", name, got[name], want)
		}
	}
	for name, part := range map[string]string{"Reason": `"int"`, "Message": "from_ccsid", "ProblemDestination": "target:suite-", "Timestamp": "1"} {
		if value := got["properties.JMS_IBM_Exception"+name]; !strings.Contains(value, part) {
			t.Errorf("JMS_IBM_Exception%s is %s, want %s in it", name, value, part)
		}
	}
}

func TestSuiteDeadLetter(t *testing.T) {
	onEveryBroker(t, func(t *testing.T, b suiteBroker) {
		in, out, dead := b.address(t), b.address(t), b.address(t)
		config := oneRoute(b, in, b, out) + convertsText + "    dead_letter: target:" + dead + "\n"
		bridge := runConnected(t, config)
		reader, letters := b.get(t, out), b.get(t, dead)
		b.putAroundUndeliverable(t, in)
		reader.expectExactly(1, 2)
		expectDeadLetter(t, letters.next())

		// All three were acknowledged: after a restart only what is new arrives.
		bridge.Stop()
		b.put(t, in, numbered(3, 3)...)
		lab.Run(t, config)
		reader.expectExactly(3, 3)
		b.put(t, dead, numbered(1, 1)...)
		letters.expectExactly(1, 1)
	})
}

func TestSuiteHeldRouteLosesNothing(t *testing.T) {
	onEveryBroker(t, func(t *testing.T, b suiteBroker) {
		in, out, dead := b.address(t), b.address(t), b.address(t)
		config := oneRoute(b, in, b, out) + convertsText
		bridge := runConnected(t, config)
		reader, letters := b.get(t, out), b.get(t, dead)
		b.putAroundUndeliverable(t, in)
		reader.expectExactly(1, 1)
		bridge.WaitLog("route held", 1)
		bridge.Stop()

		// The held message stayed at the source, with the one behind it.
		lab.Run(t, config+"    dead_letter: target:"+dead+"\n")
		expectDeadLetter(t, letters.next())
		reader.expectExactly(2, 2)
	})
}

func TestSuiteGetTakesOnlyWhatItPrints(t *testing.T) {
	onEveryBroker(t, func(t *testing.T, b suiteBroker) {
		address := b.address(t)
		first := b.get(t, address, "-n", "3")
		b.put(t, address, numbered(1, 10)...)
		first.expectExactly(1, 3)
		first.Wait()
		if line, more := <-first.lines; more {
			t.Errorf("get -n 3 printed a fourth line: %.100s", line)
		}

		// A queue keeps the rest, a log keeps all, and a topic keeps nothing for a reader that has left.
		resumesAt := map[readingStyle]int{takenFromQueue: 4, keptInLog: 1, copiedToSubscribers: 11}[b.reading]
		second := b.get(t, address)
		if b.reading == keptInLog {
			second.expectExactly(resumesAt, 10)
			return
		}
		b.put(t, address, numbered(11, 11)...)
		second.expectExactly(resumesAt, 11)
	})
}
