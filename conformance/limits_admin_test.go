//go:build lab

package conformance

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/internal/porttest"
)

const limitsToken = "0123456789abcdef"

// limitsAdmin returns a running bridge's admin address.
func limitsAdmin(t *testing.T) limitsClient {
	dir, address := t.TempDir(), porttest.Addr(t)
	mustSucceed(t, os.WriteFile(filepath.Join(dir, "token"), []byte(limitsToken), 0o600))
	bridge := limitsRun(t, dir, limitsMemoryMiB/2, "admin: "+address+"\nadmin_token_file: token\nroutes: {r: {from: 'local:a', to: 'local:b'}}")
	bridge.WaitLog("admin address is open", 1)
	ctx, cancel := context.WithTimeout(t.Context(), limitsRefusal)
	t.Cleanup(cancel)
	return limitsClient{ctx, address}
}

// command returns the first line of the answer, which may come before the request is over.
func (c limitsClient) command(conn net.Conn, header, body string) (status string) {
	_ = limitsTalk(conn, func() error {
		_, err := fmt.Fprintf(conn, "POST /api/command HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\nContent-Type: application/json\r\n"+
			"X-Padding: %s\r\nContent-Length: %d\r\n\r\n%s", c.address, limitsToken, header, len(body), body)
		return err
	}, func() (err error) {
		status, err = bufio.NewReader(conn).ReadString('\n')
		return err
	})
	return strings.TrimSpace(strings.TrimPrefix(status, "HTTP/1.1"))
}

// dial returns a connection that lasts as long as the context.
func (c limitsClient) dial(t *testing.T) net.Conn {
	conn, err := new(net.Dialer).DialContext(c.ctx, "tcp", c.address)
	mustSucceed(t, err)
	context.AfterFunc(c.ctx, func() { conn.Close() })
	return conn
}

func TestLimitsOfTheAdminServer(t *testing.T) {
	const status, ok = `{"Name":"status"}`, "200 OK"
	expect := func(t *testing.T, c limitsClient, header, body, want string) {
		t.Helper()
		if got := c.command(c.dial(t), header, body); got != want {
			t.Fatalf("a header of %d bytes and a body of %d: got %q, want %q", len(header), len(body), got, want)
		}
	}
	t.Run("a request", func(t *testing.T) {
		c := limitsAdmin(t)
		expect(t, c, strings.Repeat("h", 20<<20), status, "431 Request Header Fields Too Large")
		expect(t, c, "", status+strings.Repeat(" ", 20<<20), "400 Bad Request")
		expect(t, c, strings.Repeat("h", 32_500), status+strings.Repeat(" ", 256<<10-len(status)), ok)
	})
	t.Run("taps", func(t *testing.T) {
		c := limitsAdmin(t)
		for i := range 100 {
			want := ok
			if i >= 8 {
				want = "400 Bad Request"
			}
			expect(t, c, "", `{"Name":"tap","Subject":"r"}`, want)
		}
	})
	t.Run("connections", func(t *testing.T) {
		c := limitsAdmin(t)
		for _, more := range []int{127, 2000} {
			oldest, newest := c.dial(t), net.Conn(nil)
			for range more {
				newest = c.dial(t)
			}
			if got := c.command(newest, "", status); got != ok {
				t.Fatalf("the last of %d got %q", more, got)
			}
			if got := c.command(oldest, "", status); (got == ok) != (more < 128) {
				t.Errorf("after %d more, the oldest got %q", more, got)
			}
		}
	})
	t.Run("a token", func(t *testing.T) {
		for n, fits := range map[int]bool{15: false, 16: true, 512: true, 100_000: false} {
			cmd := limitsCommand(t, t.TempDir(), limitsMemoryMiB, "status", "--admin", porttest.Addr(t))
			cmd.Env = append(os.Environ(), "CROSSMQ_ADMIN_TOKEN="+strings.Repeat("t", n))
			said, _ := cmd.CombinedOutput() // no bridge is there
			if strings.Contains(string(said), "16 to 512") == fits {
				t.Errorf("%d: %s", n, said)
			}
		}
	})
}
