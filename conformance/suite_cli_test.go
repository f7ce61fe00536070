//go:build lab

package conformance

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
)

// put sends JSON lines with `crossmq put`.
func (b suiteBroker) put(t *testing.T, address string, lines ...string) {
	t.Helper()
	lab.Crossmq(t, strings.Join(lines, "\n")+"\n", "put", b.url(), address)
}

// getter is a running `crossmq get`.
type getter struct {
	*lab.Process
	t     *testing.T
	lines chan string
}

// get starts `crossmq get`, and blocks until it has subscribed.
func (b suiteBroker) get(t *testing.T, address string, flags ...string) *getter {
	t.Helper()
	read, write, err := os.Pipe()
	mustSucceed(t, err)
	defer write.Close()
	// The channel holds all that a test sends, so that get never waits for the test.
	g := &getter{t: t, lines: make(chan string, 10*loadSize)}
	go func() {
		defer close(g.lines)
		defer read.Close()
		scanner := bufio.NewScanner(read)
		for scanner.Buffer(nil, 1<<30); scanner.Scan(); {
			g.lines <- scanner.Text()
		}
	}()
	t.Cleanup(func() {
		for range g.lines {
		}
	})
	cmd := lab.Command(t, append([]string{"get", b.url(), address, "--timeout", "0"}, flags...)...)
	cmd.Stdout = write
	g.Process = lab.Start(t, cmd)
	g.WaitConnected(1)
	return g
}

// next returns the next line that get prints.
func (g *getter) next() string {
	g.t.Helper()
	select {
	case line, ok := <-g.lines:
		if !ok {
			g.t.Fatal("get ended before the next message")
		}
		return line
	case <-time.After(lab.Patience):
		g.t.Fatal("no further message came")
		return ""
	}
}

// loadSize is several times the 2,048 messages that a route has in flight.
const loadSize = 10_000

// numbered returns the JSON lines of text messages first to last.
func numbered(first, last int) []string {
	var lines []string
	for n := first; n <= last; n++ {
		lines = append(lines, fmt.Sprintf(`{"text":"%d %s"}`, n, strings.Repeat("x", 250)))
	}
	return lines
}

func (g *getter) nextNumber() int {
	g.t.Helper()
	var m struct{ Text string }
	line := g.next()
	mustSucceed(g.t, json.Unmarshal([]byte(line), &m))
	digits, _, _ := strings.Cut(m.Text, " ")
	n, err := strconv.Atoi(digits)
	if err != nil || numbered(n, n)[0] != `{"text":"`+m.Text+`"}` {
		g.t.Fatalf("this message was not sent: %.500s", line)
	}
	return n
}

// expectExactly reads the numbered messages first to last, once each and in order.
func (g *getter) expectExactly(first, last int) {
	g.t.Helper()
	for want := first; want <= last; want++ {
		if got := g.nextNumber(); got != want {
			g.t.Fatalf("got message %d, want %d", got, want)
		}
	}
}

// expectAtLeastOnce reads the numbered messages 1 to last. They may repeat,
// but none may come before all of those below it.
func (g *getter) expectAtLeastOnce(last int) {
	g.t.Helper()
	repeats := 0
	for highest := 0; highest < last; {
		switch got := g.nextNumber(); {
		case got > highest+1:
			g.t.Fatalf("message %d came before %d, which is lost or late", got, highest+1)
		case got <= highest:
			repeats++
		default:
			highest = got
		}
	}
	g.t.Logf("%d messages, %d repeats", last, repeats)
}
