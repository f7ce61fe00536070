package admin

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/inspect"
)

type subscription struct {
	ID       string `json:"id"`
	Listener string `json:"listener"`
	hub.Durable
}

func (o *Operator) listSubscriptions(c Command, out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if !c.JSON {
		fmt.Fprintln(table, "ID\tNAME\tUSER\tCONSUMERS\tMESSAGES\tWAITING\tFILTERS")
	}
	for _, peer := range o.Bridge.Peers() {
		listener, listens := peer.Endpoint.(*hub.Hub)
		if !listens {
			continue
		}
		for _, d := range listener.Durables() {
			s := subscription{fmt.Sprintf("%s:%d", peer.Name, d.Number), peer.Name, d}
			if !c.JSON {
				writeSubscription(table, s)
			} else if err := writeJSON(out, s); err != nil {
				return err
			}
		}
	}
	return table.Flush()
}

func writeSubscription(table io.Writer, s subscription) {
	messages := strconv.Itoa(s.Messages)
	if s.Full {
		messages += " (full)"
	}
	fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\t%d\t%s\n", s.ID, inspect.Printable(s.Name), inspect.Printable(cmp.Or(s.User, "-")),
		s.Consumers, messages, s.Waiting, inspect.Printable(strings.Join(s.Filters, " ")))
}

func (o *Operator) removeSubscription(ctx context.Context, c Command, out io.Writer) error {
	name, digits, _ := strings.Cut(c.Subject, ":")
	number, malformed := strconv.ParseUint(digits, 10, 64)
	for _, peer := range o.Bridge.Peers() {
		if listener, listens := peer.Endpoint.(*hub.Hub); listens && peer.Name == name && malformed == nil {
			removed, err := listener.RemoveDurable(ctx, number)
			if err == nil {
				_, err = fmt.Fprintf(out, "removed %s; messages discarded: %d\n", inspect.Printable(removed.Name), removed.Messages)
			}
			return err
		}
	}
	return fmt.Errorf("%.80q is no LISTENER:NUMBER that crossmq subscription list shows", c.Subject)
}
