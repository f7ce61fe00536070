//go:build lab

package conformance

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/porttest"
)

var consoleShots = flag.String("screenshots", "", "a folder for the console tests' screenshots; stuck.png is docs/console.png")

// consoleLinters are installed outside the checkout.
var consoleLinters = []string{"@biomejs/biome@2.6.9", "typescript@7.0.2"}

func TestConsoleLint(t *testing.T) {
	cache, err := os.UserCacheDir()
	mustSucceed(t, err)
	prefix := filepath.Join(cache, "crossmq", "npm")
	lab.Output(t, exec.CommandContext(t.Context(), "npm", append([]string{"install", "--prefix", prefix, "--prefer-offline", "--no-audit"}, consoleLinters...)...), "")
	for _, tool := range [][]string{{"biome", "ci", "--error-on-warnings"}, {"tsc", "--project", "jsconfig.json"}} {
		cmd := exec.CommandContext(t.Context(), filepath.Join(prefix, "node_modules", ".bin", tool[0]), tool[1:]...)
		cmd.Dir = "../admin/console"
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", tool, err, out)
		}
	}
}

// consoleTab is the console in headless Chromium.
type consoleTab struct {
	t   *testing.T
	ctx context.Context
}

// consoleOpen fails the test if the page asks another host for anything, or if a script or the content policy complains.
func consoleOpen(t *testing.T, b *adminBridge) *consoleTab {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, stopTimer := context.WithTimeout(context.Background(), 2*lab.Patience)
	ctx, stopBrowser := chromedp.NewExecAllocator(ctx, options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	var watching sync.WaitGroup
	t.Cleanup(func() {
		_ = chromedp.Cancel(ctx) // an orderly end, after which the profile can be removed
		closeTab()
		stopBrowser()
		stopTimer()
		watching.Wait()
	})
	requests, complaints := chromedp.Events(ctx, network.RequestWillBeSent), chromedp.Console(ctx)
	watching.Go(func() {
		for r, err := range requests {
			if err == nil && !strings.HasPrefix(r.Request.URL, b.url) {
				t.Errorf("the page asked for %s", r.Request.URL)
			}
		}
	})
	watching.Go(func() {
		for complaint, err := range complaints {
			if text := fmt.Sprint(complaint); err == nil && !strings.Contains(text, "Failed to load resource") {
				t.Errorf("the browser says: %s", text)
			}
		}
	})
	tab := &consoleTab{t, ctx}
	tab.do(chromedp.EmulateViewport(1280, 800), chromedp.Navigate(b.url))
	tab.until(`document.activeElement.id === "token"`)
	return tab
}

func (c *consoleTab) do(steps ...chromedp.Action[chromedp.Void]) {
	c.t.Helper()
	mustSucceed(c.t, chromedp.Do(c.ctx, steps...))
}

func (c *consoleTab) keys(keys string) { c.t.Helper(); c.do(chromedp.KeyEvent(keys)) }

// search presses the slash key. KeyEvent would type the slash even though the page prevents that.
func (c *consoleTab) search() {
	c.t.Helper()
	_, err := chromedp.Call(c.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: "/", Text: "/"})
	mustSucceed(c.t, err)
}

// click waits until a pointer could reach an element, and clicks it. The page does both in one step, as it may redraw between two.
func (c *consoleTab) click(selector string) {
	c.t.Helper()
	c.until(fmt.Sprintf(`((target) => {
		if (!target?.checkVisibility() || target.disabled) return false;
		target.scrollIntoView({ block: "center" });
		const box = target.getBoundingClientRect();
		if (!target.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2))) return false;
		target.focus();
		target.click();
		return true;
	})(document.querySelector(%q))`, selector))
}

// unfold opens a details element unless it is open, as the MQ headers are of a message that arrived with its own.
func (c *consoleTab) unfold(details string) {
	c.t.Helper()
	element := fmt.Sprintf(`document.querySelector(%q)`, details)
	c.until(element + "?.checkVisibility()")
	if open, _ := chromedp.Run(c.ctx, chromedp.Evaluate[bool](element+".open")); !open {
		c.click(details + " > summary")
	}
	c.until(element + ".open")
}

func (c *consoleTab) until(condition string) {
	c.t.Helper()
	for deadline := time.Now().Add(lab.Patience / 4); ; time.Sleep(50 * time.Millisecond) {
		holds, err := chromedp.Run(c.ctx, chromedp.Evaluate[bool]("Boolean("+condition+")"))
		if holds {
			return
		}
		if time.Now().After(deadline) {
			c.shoot("failure")
			text, _ := chromedp.Run(c.ctx, chromedp.Evaluate[string]("document.body.innerText"))
			c.t.Fatalf("%s does not hold (%v). The page says:\n%.3000s", condition, err, text)
		}
	}
}

// sees waits until an element shows each text.
func (c *consoleTab) sees(selector string, texts ...string) {
	c.t.Helper()
	for _, text := range texts {
		c.until(fmt.Sprintf(`[...document.querySelectorAll(%q)].some((e) => e.checkVisibility() && e.innerText.includes(%q))`, selector, text))
	}
}

func (c *consoleTab) shoot(name string) {
	c.t.Helper()
	if *consoleShots != "" {
		png, err := chromedp.Run(c.ctx, chromedp.CaptureScreenshot())
		mustSucceed(c.t, err)
		mustSucceed(c.t, os.WriteFile(filepath.Join(*consoleShots, name+".png"), png, 0o600))
	}
}

// consoleFeed sends a line again and again until the test ends.
func consoleFeed(t *testing.T, url, address, line string) {
	cmd := lab.Command(t, "put", url, address)
	in, err := cmd.StdinPipe()
	mustSucceed(t, err)
	lab.Start(t, cmd)
	var feeding sync.WaitGroup
	feeding.Go(func() {
		for n := 0; t.Context().Err() == nil; n++ {
			fmt.Fprint(in, strings.Repeat(line+"\n", 3+n/7%4))
			time.Sleep(50 * time.Millisecond)
		}
	})
	t.Cleanup(feeding.Wait)
}

const consolePayment = `{"headers":{"JMSCorrelationID":"order-7731","JMSReplyTo":"queue://QM2/PAY.REPLY"},` +
	`"properties":{"region":"north","card":"4111111111111111"},"text":"{\"payee\": \"Müller & Söhne\", \"amount\": 1234.50}"}`

func TestConsoleShowsRoutesTheStuckMessageAndTheTap(t *testing.T) {
	app := "cmq://" + porttest.Addr(t)
	b := adminStart(t, fmt.Sprintf(`name: gateway
data_dir: data
endpoints:
  app: {listen: "%s"}
  files: {connect: "file://out"}
  ledger: {connect: "amqp://%s"}
exits: {mask: {command: [./mask], data: card}}
routes:
  payments: {from: "app:PAY.IN", to: ["files:payments.dump", "files:audit.jsonl"], exits: [mask], convert: {ccsid: 37}}
  orders: {from: "app:ORDERS.IN", to: "files:orders.jsonl"}
  refunds: {from: "app:REFUNDS.IN", to: "files:refunds.jsonl", store: true}
  settlement: {from: "app:SETTLE.IN", to: "ledger:SETTLE.OUT", store: true}
  statements: {from: "app:STATEMENTS", to: "files:statements.jsonl"}`, app, porttest.Addr(t)))
	b.await(`payments +running`)
	tab := consoleOpen(t, b)
	tab.keys("not-the-token-of-this-bridge" + kb.Enter)
	tab.sees("#login-error", "does not take")
	tab.shoot("login")
	lab.Crossmq(t, strings.Repeat(consolePayment+"\n", 42), "put", app, "SETTLE.IN")
	consoleFeed(t, app, "PAY.IN", consolePayment)
	consoleFeed(t, app, "ORDERS.IN", `{"text":"order"}`)
	b.await(`settlement +target_down`)
	tab.keys(b.token + kb.Enter)

	tab.sees("#route-list > :first-child", "settlement", "target down", "42 on disk", "connection refused")
	tab.sees("#stuck", "Müller & Söhne", "order-7731")

	// By keyboard alone: find a route, open it, pause it and go back to the list.
	tab.search()
	tab.keys("refunds" + kb.ArrowDown + kb.Enter)
	tab.sees("#route-name", "refunds")
	tab.keys(kb.Tab + kb.Enter)
	tab.sees("#route-state", "paused")
	b.await(`refunds +paused`)
	tab.keys(kb.Enter)
	b.await(`refunds +running`)
	tab.sees("#pause", "Pause")
	tab.keys(kb.Enter + kb.Escape)
	tab.sees("#route-state", "paused")
	tab.until(`document.activeElement.hash === "#routes/refunds"`)
	tab.search()
	tab.keys(kb.End + strings.Repeat(kb.Backspace, len("refunds")))

	tab.click(`a[href="#routes/payments"]`)
	tab.until(`/[1-9]\d*\/s/.test(document.querySelector('a[href="#routes/payments"]').innerText)`)
	tab.click("#selector")
	tab.keys("region = " + kb.Enter)
	tab.sees("#tap-note", "selector")
	tab.click("#selector")
	tab.keys(kb.End + "'north'" + kb.Enter)
	tab.sees("#sightings", "received", "after exit mask", "converted")
	tab.sees("#tap-note", "passed over")
	tab.click("#tap")
	tab.shoot("live")
	tab.unfold("#sightings > :first-child")
	tab.unfold("#sightings .message > :nth-last-child(2)")
	tab.unfold("#sightings .message > :nth-last-child(1)")
	tab.sees("#sightings .message", "MQMD", "PAY.REPLY", "MQMT_REQUEST", "MQRFH2", "<region>north</region>")
	tab.shoot("tap")

	tab.click(`a[href="#routes/settlement"]`)
	tab.sees("#stuck", "MQMD", "PAY.REPLY")
	tab.shoot("stuck")

	b.Kill()
	tab.sees("#offline", "does not answer")
}

func TestConsoleReplaysDeadLettersAndShowsHostileTextAsText(t *testing.T) {
	brokers, queue := lab.Get(t), lab.Name("console")
	app := "cmq://" + porttest.Addr(t)
	var others strings.Builder
	for n := range 98 {
		fmt.Fprintf(&others, "  other-%d: {from: 'app:%s%[1]d', to: 'app:OUT.%[1]d'}\n", n, strings.Repeat("LONG.", n%30))
	}
	b := adminStart(t, fmt.Sprintf(`name: %[1]s
data_dir: data
endpoints: {app: {listen: "%[2]s"}, q: {connect: "%[3]s"}}
routes:
  narrow: {from: "q:%[1]s", to: "q:%[1]s.out", convert: {ccsid: 37}}
  wide: {from: "app:WIDE", to: "q:%[1]s.out"}
%[4]s`, queue, app, brokers.Artemis, &others))
	const markup = `<img src=x onerror=alert(1)><script>alert(1)</script>`
	letters := []string{
		`{"properties":{"` + markup + `":"</dd>` + markup + `"},"text":"€ ` + markup + `\u001b[2J\u202egnp.exe"}`,
		`{"text":"€` + strings.Repeat("W", 3<<20) + `"}`,
	}
	for n := range 28 {
		letters = append(letters, fmt.Sprintf(`{"text":"€%d"}`, n))
	}
	lab.Crossmq(t, strings.Join(letters, "\n"), "put", brokers.Artemis, queue)
	b.await(`dead-letters holds 30`)
	tab := consoleOpen(t, b)
	tab.keys(b.token + kb.Enter)
	tab.sees("#tally", "100 running")
	tab.sees("#route-list", "30 dead-lettered")
	tab.shoot("hundred")

	tab.click("#queues-link")
	tab.click(".letter:nth-child(2) summary")
	tab.click(".letter:nth-child(1) summary")
	tab.sees("#letters", "Reason 2119", "</dd>"+markup, `€ `+markup+`\x1b[2J\u202egnp.exe`, "more bytes)")
	tab.until(`!document.querySelector("main img, main script") && document.documentElement.scrollWidth <= innerWidth`)
	tab.until(`document.body.innerText.length < 50000`)
	tab.shoot("letters")
	tab.do(chromedp.EmulateViewport(420, 800))
	tab.until(`document.documentElement.scrollWidth <= innerWidth`)
	tab.shoot("phone")
	tab.do(chromedp.EmulateViewport(1280, 800))

	tab.click("#later")
	tab.sees(".letter:first-child", "€23")
	tab.until(`(document.querySelector("#replay-route").value = "wide")`)
	tab.click(".letter:nth-child(2) > button")
	tab.sees("#queue-note", "1 replayed")
	if got := lab.Crossmq(t, "", "get", brokers.Artemis, queue+".out", "-n", "1"); !strings.Contains(got, `"€24"`) {
		t.Errorf("another message was replayed: %s", got)
	}
	tab.sees("#dead-count", "29")
	tab.click("#replay-all")
	tab.sees("#question", "29", "wide")
	tab.click("#confirmed")
	tab.sees("#queue", "29 replayed", "The queue is empty")
	lab.Crossmq(t, "", "get", brokers.Artemis, queue+".out", "-n", "29")

	mustSucceed(t, os.WriteFile(b.file, []byte("routes: ["), 0o600))
	tab.sees("#reload", "failed", "crossmq.yaml")
}
