package admin

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/crossmq/crossmq/adapters/native"
	"github.com/crossmq/crossmq/inspect"
)

// channels returns the channels that a command names: all of them if it names none.
func (o *Operator) channels(c Command) ([]native.Channel, error) {
	all, err := o.Channels.Status()
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(ch native.Channel) bool {
		return ch.Name != cmp.Or(c.Subject, ch.Name) || ch.Listener != cmp.Or(c.Listener, ch.Listener) || c.User != nil && ch.User != *c.User
	})
	if len(all) == 0 && c.Subject != "" {
		return nil, fmt.Errorf("there is no channel %q", c.Subject)
	}
	return all, nil
}

func (o *Operator) channelStatus(c Command, out io.Writer) error {
	channels, err := o.channels(c)
	if err != nil {
		return err
	}
	if c.JSON {
		for _, ch := range channels {
			if err := writeJSON(out, ch); err != nil {
				return err
			}
		}
		return nil
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CHANNEL\tLISTENER\tUSER\tANSWERED\tSEQUENCE\tUPDATED\tCLIENT")
	for _, ch := range channels {
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%s\t%s\n", inspect.Printable(ch.Name), ch.Listener, inspect.Printable(cmp.Or(ch.User, "-")),
			ch.Answered, ch.Sequence(), ch.Updated.Format(time.RFC3339), cmp.Or(ch.Client, "-"))
	}
	return table.Flush()
}

func (o *Operator) resetChannel(c Command, out io.Writer) error {
	channels, err := o.channels(c)
	if err != nil {
		return err
	}
	if len(channels) != 1 || c.Subject == "" {
		return fmt.Errorf("%d channels match: name one, with --listener and --user if need be", len(channels))
	}
	if err := o.Channels.Reset(channels[0], c.Next); err != nil {
		return err
	}
	_, err = fmt.Fprintln(out, "reset; the next message is number", c.Next)
	return err
}
