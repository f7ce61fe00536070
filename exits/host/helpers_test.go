package host_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/exits"
	"github.com/crossmq/crossmq/exits/host"
	"github.com/crossmq/crossmq/exits/internal/wire"
	"github.com/crossmq/crossmq/message"
)

// TestMain lets the test binary play the exits, and a bridge, as real processes.
func TestMain(m *testing.M) {
	switch os.Args[len(os.Args)-1] {
	case "obedient":
		exits.Serve(obedient())
	case "noisy":
		fmt.Print("early\r\n", strings.Repeat("x", 300_000), "no newline")
		fmt.Fprintln(os.Stderr, "on stderr")
		exits.Serve(obedient())
	case "sluggish":
		time.Sleep(time.Second)
		exits.Serve(obedient())
	case "only-send":
		exits.Serve(exits.Exit{Send: obedient().Send})
	case "garbler":
		garble()
	case "never-ready":
		hang()
	case "quitter":
		os.Exit(3)
	case "bridge":
		hangInExit(os.Args[1 : len(os.Args)-1])
	default:
		os.Exit(m.Run())
	}
}

func hang() { time.Sleep(time.Hour) }

// obedient does what a text says, unless that is addressed to another exit as "DATA:order". Otherwise it adds its
// data string to the property "seen".
func obedient() exits.Exit {
	var name string
	misbehave := func(order string) error {
		switch order {
		case "crash":
			panic("told to")
		case "crash once":
			if os.Mkdir("crashed", 0o700) == nil {
				os.Exit(2)
			}
		case "hang":
			fmt.Println("hanging", os.Getpid())
			hang()
		case "slow":
			time.Sleep(50 * time.Millisecond)
		case "drop":
			return exits.Drop()
		case "reject":
			return fmt.Errorf("wrapped: %w", exits.Reject(70000, "no good"))
		case "error":
			return errors.New("plain")
		case "retry":
			return exits.Retry("later")
		case "stop":
			return exits.Stop("enough")
		}
		return nil
	}
	return exits.Exit{
		Start: func(data string) error {
			switch name = data; data {
			case "picky":
				_, err := os.Stat("ready")
				return err
			case "frail":
				time.AfterFunc(5*time.Millisecond, func() { os.Exit(4) })
			}
			return nil
		},
		End: func() error {
			fmt.Println("ended", name)
			return nil
		},
		Message: func(m *exits.Message) error {
			order := strings.TrimPrefix(message.View(m.Body.Data), name+":")
			switch order {
			case "keep":
				m.Address = "ignored"
				return nil
			case "in place":
				copy(m.Body.Data, "IN")
				return nil
			case "null":
				m.Body.Data = nil
			case "elsewhere":
				m.SendTo = "OTHER"
			case "invalid":
				m.Set(message.Priority, message.StringValue("high"))
			case "skip rest":
				m.Chain = exits.SuppressChain
			case "reject and go on":
				m.Chain, order = exits.ContinueChain, "reject"
			case "suppress":
				m.SuppressExit = true
			case "pid":
				m.Set("pid", message.LongValue(int64(os.Getpid())))
			case "surroundings":
				dir, _ := os.Getwd()
				m.Body = message.Text(dir + "\n" + strings.Join(os.Environ(), "\n"))
			}
			if m.Body.Kind == message.BytesBody && len(m.Body.Data) > 0 {
				m.Body.Data[len(m.Body.Data)-1]++
			} else if name == "witness" {
				fmt.Println("witnessed", order)
				return nil
			}
			m.Set("seen", message.StringValue(m.Get("seen").Str()+name))
			return misbehave(order)
		},
		Send: func(data []byte) ([]byte, error) {
			return append([]byte(name), data...), misbehave(string(data))
		},
		Receive: func(data []byte) ([]byte, error) {
			if rest, ok := bytes.CutPrefix(data, []byte(name)); ok {
				return rest, nil
			}
			return nil, errors.New("not mine")
		},
		Security: func(c exits.Connection) (string, error) {
			if c.Password != "secret" {
				return "", errors.New("wrong password")
			}
			return c.Identity + name + fmt.Sprint([]string{c.Protocol, c.RemoteAddress, c.User, c.ClientID, c.CertificateSubject}), misbehave(c.User)
		},
		Retry: func(f exits.Failure) (bool, time.Duration) {
			_ = misbehave(f.Cause)
			return f.Attempt < 3 && f.Route == "r", time.Duration(f.Attempt*len(f.Message.Body.Data)*len(name)) * time.Second
		},
	}
}

// garble speaks the protocol by hand, and breaks it as a text says.
func garble() {
	path := filepath.Join(os.Getenv(wire.SocketDir), wire.SocketName)
	listener, _ := net.Listen("unix", path)
	fmt.Printf("1|1|unix|%s|crossmq\n", path)
	conn, _ := listener.Accept()
	var call wire.Call
	for frames := wire.NewReader(conn); call.Kind != wire.End; {
		if frame, err := frames.Next(); err != nil || call.Parse(frame) != nil {
			return
		}
		out := wire.BeginAnswer(nil, call.ID)
		for _, item := range call.Items {
			r := wire.Result{Action: wire.Pass, Kinds: wire.Message.Bit()}
			switch string(item.Data) {
			case "noise":
				out = append(out, 0xff, 0xff, 0xff)
			case "huge frame":
				_, _ = conn.Write([]byte{0xff, 0xff, 0xff, 0xff})
			case "no action":
				r.Action = 0
			case "extra result":
				out = (&wire.Result{Action: wire.Drop}).Append(out)
			case "wrong call":
				out = wire.BeginAnswer(out, call.ID+1)
			case "bad message":
				r.Message = []byte("junk")
			case "hang up":
				_ = conn.Close()
				hang()
			}
			out = r.Append(out)
		}
		_ = wire.Write(conn, out)
	}
}

func hangInExit(command []string) {
	options := host.DefaultOptions()
	options.Command = command
	exit, _ := host.New("x", ".", options, slog.New(slog.NewTextHandler(os.Stdout, nil)))
	_ = host.Messages(exit).Apply(context.Background(), "r", texts("hang"))
}

// testExit is an exit with its folder and its log.
type testExit struct {
	*host.Exit
	dir string
	mu  sync.Mutex
	log strings.Builder
}

func (e *testExit) Write(b []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.log.Write(b)
}

func (e *testExit) logged(text string) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return strings.Count(e.log.String(), text)
}

func self(t *testing.T) string {
	t.Helper()
	path, err := os.Executable()
	check(t, err)
	return path
}

func newExit(t *testing.T, role, data string, changes ...func(*host.Options)) *testExit {
	t.Helper()
	options := host.DefaultOptions()
	options.Command, options.Data, options.Env = []string{self(t), role}, data, []string{"GORACE=atexit_sleep_ms=0"}
	for _, change := range changes {
		change(&options)
	}
	e := &testExit{dir: t.TempDir()}
	var err error
	e.Exit, err = host.New(role, e.dir, options, slog.New(slog.NewTextHandler(e, nil)))
	check(t, err)
	t.Cleanup(func() { _ = e.Close() })
	return e
}

func timeout(d time.Duration) func(*host.Options) { return func(o *host.Options) { o.Timeout = d } }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func checkError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want %q", err, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never happened:", what)
		}
	}
}

func texts(bodies ...string) []bridge.Passage {
	batch := make([]bridge.Passage, len(bodies))
	for i, body := range bodies {
		batch[i].Message = &message.Message{Body: message.Text(body)}
	}
	return batch
}

func apply(t *testing.T, chain bridge.Exit, batch []bridge.Passage) []bridge.Passage {
	t.Helper()
	check(t, chain.Apply(t.Context(), "r", batch))
	return batch
}

// checkOutcomes compares each passage as "VERDICT[ FEEDBACK] SEEN".
func checkOutcomes(t *testing.T, batch []bridge.Passage, want ...string) {
	t.Helper()
	var got []string
	for _, p := range batch {
		outcome := []string{"undecided", "pass", "drop", "reject", "again", "stop"}[p.Verdict]
		if p.Verdict == bridge.Reject {
			outcome += " " + strconv.Itoa(int(p.Fault.Reason))
		}
		got = append(got, strings.TrimSpace(outcome+" "+p.Message.Properties.Get("seen").Str()))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("\ngot  %q\nwant %q", got, want)
	}
}
