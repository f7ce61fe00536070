// Package admin lets an operator look at and act on a bridge.
package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/crossmq/crossmq/adapters/local"
	"github.com/crossmq/crossmq/adapters/native"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/store"
)

// Operator carries out commands: on a running bridge, and on a data directory whether or not a bridge is running on it.
type Operator struct {
	// Bridge is nil if the configuration is not known, and Disk if there is no data directory.
	Bridge  *bridge.Bridge
	Disk    *local.Endpoint
	DataDir string
	// Channels are those of the native listeners.
	Channels *native.Channels

	reload   atomic.Pointer[reload]
	draining atomic.Bool
}

// Store returns the open data directory, or nil if there is none.
func (o *Operator) Store() (*store.Store, error) {
	if o.Disk == nil {
		return nil, nil
	}
	return o.Disk.Store(), nil
}

// Command is one thing for an Operator to do.
type Command struct {
	// Name is the command's words, such as "queue list".
	Name string
	// Subject is the route, subscription, queue or channel.
	Subject string
	// Route and To are where replayed messages go, and Limit the most to act on, or 0.
	Route, To string
	Limit     int
	JSON      bool
	Verify    bool
	// Selector chooses what a tap shows.
	Selector string
	// View asks for messages in decoded sections of bounded size, as the console shows them.
	View bool
	// After is the number in its queue that browsing starts beyond, and Only that of the one message to replay.
	After, Only *uint64
	// Listener and User tell channels of one name apart, and Next is the number that a reset starts from.
	Listener string
	User     *string
	Next     uint64
}

func (c *Command) check() error {
	if c.Limit < 0 {
		return errors.New("the count cannot be negative")
	}
	return nil
}

// Open opens the data directory for a running bridge, reports messages that no route will take,
// and answers commands until it is closed.
func (o *Operator) Open(ctx context.Context, log *slog.Logger) (closeDisk func() error, err error) {
	if err := o.Disk.Open(log); err != nil {
		return nil, err
	}
	if err := o.ReportOrphans(ctx, log); err != nil {
		return nil, errors.Join(err, o.Disk.Close())
	}
	stop, err := o.serveControl()
	if err != nil {
		return nil, errors.Join(err, o.Disk.Close())
	}
	return func() error { return errors.Join(stop(), o.Disk.Close()) }, nil
}

// ReportOrphans warns of stored messages that no route will take. The data directory must be open.
func (o *Operator) ReportOrphans(ctx context.Context, log *slog.Logger) error {
	queues, err := o.Disk.List(ctx, false)
	for _, q := range queues {
		if o.orphaned(q) {
			log.Warn("messages are stored for a route or target that is gone: crossmq queue replay --route moves them to one that is there",
				"queue", q.Name, "messages", q.Messages)
		}
	}
	return err
}

var errNoDisk = errors.New("the configuration has no data_dir")

// Do carries out a queue or channel command and writes its result to out. If a bridge has the directory, that bridge does the work.
// It waits up to 10 s for a bridge that is starting or stopping.
func (o *Operator) Do(ctx context.Context, c Command, out io.Writer, log *slog.Logger) error {
	if o.Disk == nil {
		return errNoDisk
	}
	if err := c.check(); err != nil {
		return err
	}
	// Opening would make a mistyped folder a data directory, and show it as empty.
	if _, err := os.Stat(filepath.Join(o.DataDir, store.FormatFile)); err != nil {
		return fmt.Errorf("no bridge has run with the data_dir %s: %w", o.DataDir, err)
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		switch err := o.Disk.Open(log); {
		case err == nil:
			return errors.Join(o.do(ctx, c, out), o.Disk.Close())
		case !errors.Is(err, store.ErrLocked):
			return err
		}
		// A bridge has the lock before it listens, and after it has stopped listening. Another command never listens.
		err := socketLine(o.DataDir).ask(ctx, c, out, log)
		if !nobodyListens(err) {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%w, and after %v %w", store.ErrLocked, patience, err)
		}
	}
}

func nobodyListens(err error) bool {
	return errors.Is(err, errUnreachable) && (errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist))
}

func (o *Operator) do(ctx context.Context, c Command, out io.Writer) error {
	if o.Disk == nil && strings.HasPrefix(c.Name, "queue ") {
		return errNoDisk
	}
	switch c.Name {
	case "status":
		return o.status(c, out)
	case "stuck":
		return o.stuck(c, out)
	case "tap":
		return o.tap(ctx, c, out)
	case "pause", "resume":
		return o.pause(c, c.Name == "pause", out)
	case "subscription list":
		return o.listSubscriptions(c, out)
	case "subscription remove":
		return o.removeSubscription(ctx, c, out)
	case "queue list":
		return o.list(ctx, c, out)
	case "queue browse":
		return o.browse(ctx, c, out)
	case "queue replay":
		return o.replay(ctx, c, out)
	case "queue purge":
		return o.purge(c, out)
	case "queue salvage":
		return o.salvage(ctx, c, out)
	case "channel status":
		return o.channelStatus(c, out)
	case "channel reset":
		return o.resetChannel(c, out)
	default:
		return fmt.Errorf("unknown command %.80q", c.Name)
	}
}
