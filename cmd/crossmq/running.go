package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/crossmq/crossmq/admin"
	"github.com/crossmq/crossmq/config"
	"github.com/crossmq/crossmq/internal/netx"
)

// whereabouts are the flags that say how to reach a bridge.
type whereabouts struct {
	dataDir, url, tokenFile string
	tls                     netx.TLS
}

func (w *whereabouts) flags(flags *pflag.FlagSet) {
	configFlag(flags)
	flags.StringVar(&w.dataDir, "data-dir", "", "the bridge's data `directory`, in place of a configuration")
	flags.StringVar(&w.url, "admin", "", "the bridge's admin `address`: HOST:PORT, or an https URL")
	flags.StringVar(&w.tokenFile, "token-file", "", "the `file` of the admin token (default: $"+admin.TokenVariable+", or where the bridge keeps it)")
	flags.StringVar(&w.tls.CA, "ca", "", "the PEM `file` of the authorities to trust at an https address")
	flags.StringVar(&w.tls.Cert, "cert", "", "the PEM `file` of a client certificate for an https address")
	flags.StringVar(&w.tls.Key, "key", "", "the PEM `file` of that certificate's key")
}

// locate takes from the configuration what the flags do not say.
func (w *whereabouts) locate(cmd *cobra.Command) (remote admin.Remote, err error) {
	file := cmd.Flag("config")
	if w.dataDir == "" || file.Changed {
		remote, err = config.Locate(file.Value.String())
	}
	remote.DataDir, remote.URL, remote.GivenToken, remote.ClientTLS = cmp.Or(w.dataDir, remote.DataDir), w.url, w.tokenFile, w.tls
	switch {
	case remote.DataDir != "" || remote.Address != "" || remote.URL != "":
		return remote, nil
	case errors.Is(err, os.ErrNotExist):
		return remote, fmt.Errorf("%w\nname the bridge with -c, --admin or --data-dir", err)
	case err != nil:
		return remote, fmt.Errorf("%w\nname the bridge with --admin or --data-dir", err)
	default:
		return remote, fmt.Errorf("%s has neither admin nor data_dir, so its bridge takes no commands: add admin: 127.0.0.1:9414 and restart it", file.Value)
	}
}

// remote makes a command that a running bridge carries out.
func (a *app) remote(cmd *cobra.Command, c *admin.Command) *cobra.Command {
	var w whereabouts
	w.flags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		remote, err := w.locate(cmd)
		if err != nil {
			return err
		}
		c.Name, c.Subject = words(cmd), strings.Join(args, "")
		err = remote.Do(cmd.Context(), *c, cmd.OutOrStdout(), a.log)
		if c.Name == "tap" && cmd.Context().Err() != nil {
			return nil // Ctrl-C is how a tap ends
		}
		return err
	}
	return cmd
}

// words returns what was typed for a command, after the program's name.
func words(cmd *cobra.Command) string {
	return strings.TrimPrefix(cmd.CommandPath(), cmd.Root().Name()+" ")
}

// running returns the commands that need a running bridge.
func (a *app) running() []*cobra.Command {
	var c admin.Command
	add := func(use, short string, args cobra.PositionalArgs) *cobra.Command {
		return a.remote(&cobra.Command{Use: use, Short: short, Args: args}, &c)
	}
	status := add("status [ROUTE]", "Show the state of a running bridge's routes, and why", cobra.MaximumNArgs(1))
	status.Flags().BoolVar(&c.JSON, "json", false, "print one JSON object")
	stuck := add("stuck ROUTE", "Show the message at which a route stands", cobra.ExactArgs(1))
	stuck.Flags().BoolVar(&c.JSON, "json", false, "print the whole message as a JSON line")
	tap := add("tap ROUTE", "Print live messages before and after each exit and conversion, as JSON lines", cobra.ExactArgs(1))
	tap.Example = `  crossmq tap orders --selector "region = 'north'" -n 10`
	tap.Flags().StringVar(&c.Selector, "selector", "", "only messages that match this JMS `selector`")
	tap.Flags().IntVarP(&c.Limit, "count", "n", 0, "stop after this many lines")
	list := add("list", "List them, with the messages that each holds", cobra.NoArgs)
	list.Flags().BoolVar(&c.JSON, "json", false, "print a JSON line for each")
	subscription := group("subscription", "Look at and remove the durable subscriptions of a running bridge's listeners")
	subscription.AddCommand(list, add("remove ID", "End one that has no consumer, and discard its messages", cobra.ExactArgs(1)))
	return []*cobra.Command{
		status, stuck, tap, subscription, console(),
		add("pause ROUTE", "Stop a route's deliveries until resume or a restart", cobra.ExactArgs(1)),
		add("resume ROUTE", "Let a paused route deliver again", cobra.ExactArgs(1)),
	}
}

func console() *cobra.Command {
	var w whereabouts
	cmd := &cobra.Command{
		Use: "console", Short: "Print the web console's address, and the token to sign in with", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			remote, err := w.locate(cmd)
			if err != nil {
				return err
			}
			url, token, err := remote.Console()
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "address  %s\ntoken    %s\n", url, token)
			return err
		},
	}
	w.flags(cmd.Flags())
	return cmd
}
