package admin

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/crossmq/crossmq/adapters/local"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/inspect"
	"github.com/crossmq/crossmq/internal/store"
	"github.com/crossmq/crossmq/message"
)

func (o *Operator) orphaned(q local.Status) bool {
	return o.Bridge != nil && q.Messages > 0 && bridge.Owned(q.Name) && !o.Bridge.Reads(q.Name)
}

// queueReport is a queue's line in JSON.
type queueReport struct {
	local.Status
	Orphaned bool `json:"orphaned,omitempty"`
	// Delivering says that a route reads the queue, so that its messages need no operator.
	Delivering bool `json:"delivering,omitempty"`
}

func (o *Operator) reportQueue(q local.Status) queueReport {
	return queueReport{q, o.orphaned(q), o.Bridge != nil && o.Bridge.Reads(q.Name)}
}

// queueName also takes local:NAME, as a route writes it, unless that is itself the name of a queue.
func (o *Operator) queueName(c Command) string {
	if slices.ContainsFunc(o.Disk.Store().Logs(), func(log *store.Log) bool { return log.Name() == c.Subject }) {
		return c.Subject
	}
	return strings.TrimPrefix(c.Subject, bridge.LocalName+":")
}

func (o *Operator) list(ctx context.Context, c Command, out io.Writer) error {
	queues, err := o.Disk.List(ctx, c.Verify)
	if err != nil {
		return err
	}
	if err := o.print(queues, c.JSON, out); err != nil {
		return err
	}
	if c.Verify && slices.ContainsFunc(queues, func(q local.Status) bool { return q.Damage != "" }) {
		return errors.New("a queue is damaged")
	}
	return nil
}

func (o *Operator) print(queues []local.Status, asJSON bool, out io.Writer) error {
	if asJSON {
		for _, q := range queues {
			if err := writeJSON(out, o.reportQueue(q)); err != nil {
				return err
			}
		}
		return nil
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "QUEUE\tMESSAGES\tSIZE\tOLDEST\tNOTE")
	for _, q := range queues {
		age, note := "-", q.Damage
		if !q.Oldest.IsZero() {
			age = time.Since(q.Oldest).Round(time.Second).String()
		}
		if note == "" && o.orphaned(q) {
			note = "no route reads it: replay it with --route"
		}
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\n", inspect.Printable(q.Name), q.Messages, bridge.ByteSize(q.Bytes), age, note)
	}
	return table.Flush()
}

// errEnough ends a walk through a queue.
var errEnough = errors.New("enough")

func (o *Operator) browse(ctx context.Context, c Command, out io.Writer) error {
	lines, written := bufio.NewWriter(out), 0
	limit := c.Limit
	if c.After != nil {
		limit = 0
	}
	err := o.Disk.Browse(ctx, o.queueName(c), limit, func(m *message.Message, stored time.Time) (err error) {
		if c.After != nil && m.Position.Seq <= *c.After {
			return nil
		}
		if c.View {
			terms := bridge.ParseTerms(m.Terms)
			err = writeJSON(lines, shown{
				Time: stored, ID: m.Position.Seq, Route: terms.Route, Target: terms.Target, Fault: letterFault(m), View: inspect.Sections(m),
			})
		} else {
			err = writeMessage(lines, bridge.Readable(m))
		}
		if written++; err == nil && written == c.Limit {
			return errEnough
		}
		return err
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return errors.Join(err, lines.Flush())
}

func (o *Operator) replay(ctx context.Context, c Command, out io.Writer) error {
	name := o.queueName(c)
	if o.Bridge == nil {
		return errors.New("replay needs the routes: give the configuration with -c, and no --data-dir")
	}
	if c.Route != "" {
		if _, err := o.Bridge.Route(c.Route); err != nil {
			return err
		}
	}
	if o.Bridge.Reads(name) && bridge.Owned(name) {
		return fmt.Errorf("a route is already delivering %s", name)
	}
	replay := o.Bridge.Replay
	if bridge.Owned(name) {
		replay = o.Bridge.Resume
	}
	left, why := 0, error(nil)
	moved, err := o.Disk.Move(ctx, name, c.Limit, func(m *message.Message) (string, error) {
		if c.Only != nil && m.Position.Seq > *c.Only {
			return "", errEnough
		}
		if c.Only != nil && m.Position.Seq < *c.Only {
			return "", nil
		}
		queue, replayed, err := replay(m, c.Route, c.To)
		if err != nil {
			left, why = left+1, err
			return "", nil
		}
		*m = replayed
		return queue, nil
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	if c.Only != nil && moved+left == 0 && err == nil {
		err = fmt.Errorf("message %d is no longer in %s", *c.Only, name)
	}
	if left > 0 {
		err = errors.Join(err, fmt.Errorf("%d left in %s: %w", left, name, why))
	}
	_, printErr := fmt.Fprintln(out, moved, "replayed")
	return errors.Join(err, printErr)
}

func (o *Operator) purge(c Command, out io.Writer) error {
	purged, err := o.Disk.Purge(o.queueName(c))
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(out, purged, "purged")
	return err
}

// salvage mends one queue, or without a name all that is damaged.
func (o *Operator) salvage(ctx context.Context, c Command, out io.Writer) (err error) {
	var losses []store.Loss
	if c.Subject == "" {
		losses, err = o.salvageAll(ctx)
	} else {
		losses, err = o.Disk.Salvage(o.queueName(c))
	}
	var report strings.Builder
	for _, loss := range losses {
		fmt.Fprintf(&report, "lost %d bytes, %d records: %s, offset %d: %s\n", loss.Bytes, loss.Records, loss.File, loss.Offset, loss.Cause)
		if loss.Copy != "" {
			fmt.Fprintln(&report, "  those bytes are kept in", loss.Copy)
		}
	}
	if err == nil {
		fmt.Fprintln(&report, "all that is readable is saved")
	}
	_, printErr := io.WriteString(out, report.String())
	return errors.Join(err, printErr)
}

// salvageAll mends the tables of listeners, channels and requests, and each damaged queue whose name is known.
func (o *Operator) salvageAll(ctx context.Context) ([]store.Loss, error) {
	losses, tablesErr := o.Disk.Store().SalvageTables()
	queues, err := o.Disk.List(ctx, true)
	for _, q := range queues {
		if q.Damage == "" {
			continue
		}
		lost, queueErr := o.Disk.Salvage(q.Name)
		if errors.Is(queueErr, local.ErrNoQueue) {
			queueErr = errors.New(q.Damage)
		}
		losses, err = append(losses, lost...), errors.Join(err, queueErr)
	}
	return losses, errors.Join(tablesErr, err)
}
