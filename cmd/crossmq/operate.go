package main

import (
	"context"
	"io"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/crossmq/crossmq/admin"
	"github.com/crossmq/crossmq/config"
)

// operations makes a group of commands that act on a data directory.
type operations struct {
	*app
	group   *cobra.Command
	where   whereabouts
	command admin.Command
}

// group makes a command that only holds others, and fails on a word that is none of them.
func group(name, short string) *cobra.Command {
	return &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: showHelp}
}

func (a *app) operations(name, short string) *operations {
	o := &operations{app: a, group: group(name, short)}
	o.group.Long = short + ", whether the bridge is running or stopped."
	o.where.flags(o.group.PersistentFlags())
	return o
}

func (o *operations) add(use, short string, args cobra.PositionalArgs) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: args, RunE: func(cmd *cobra.Command, args []string) error {
		operator, err := o.operator(cmd)
		if err != nil {
			return err
		}
		o.command.Name, o.command.Subject = words(cmd), strings.Join(args, "")
		return operator.Do(cmd.Context(), o.command, cmd.OutOrStdout(), o.log)
	}}
	o.group.AddCommand(cmd)
	return cmd
}

// doer is a data directory, or a bridge that is only reached over the network.
type doer interface {
	Do(context.Context, admin.Command, io.Writer, *slog.Logger) error
}

func (o *operations) operator(cmd *cobra.Command) (doer, error) {
	if o.where.url != "" {
		return o.where.locate(cmd)
	}
	if o.where.dataDir != "" {
		return config.Directory(o.where.dataDir)
	}
	file := cmd.Flag("config").Value.String()
	s, err := config.Load(file, o.log)
	if err == nil {
		return &s.Operator, nil
	}
	if remote, _ := config.Locate(file); remote.DataDir != "" {
		o.log.Warn("the configuration does not load, so only its data_dir is used", "cause", err)
		return config.Directory(remote.DataDir)
	}
	return nil, err
}

func (a *app) queue() *cobra.Command {
	o := a.operations("queue", "Look at and act on disk queues")
	list := o.add("list", "List the queues", cobra.NoArgs)
	list.Flags().BoolVar(&o.command.JSON, "json", false, "print a JSON line for each")
	list.Flags().BoolVar(&o.command.Verify, "verify", false, "read every message, and fail if there is damage")
	browse := o.add("browse QUEUE", "Print a queue's messages as JSON lines, and leave them there", cobra.ExactArgs(1))
	replay := o.add("replay QUEUE", "Send dead letters, or messages of a route that is gone, on from where they stopped", cobra.ExactArgs(1))
	replay.Flags().StringVar(&o.command.Route, "route", "", "the `route` to take, in place of each message's own")
	replay.Flags().StringVar(&o.command.To, "to", "", "the route's `target` to send to, as ENDPOINT:ADDRESS or all, in place of each message's own")
	for _, cmd := range []*cobra.Command{browse, replay} {
		cmd.Flags().IntVarP(&o.command.Limit, "count", "n", 0, "stop after this many messages")
	}
	o.add("purge QUEUE", "Discard a queue's messages", cobra.ExactArgs(1))
	o.add("salvage [QUEUE]", "Save all that is readable in a damaged queue, or with no name in the whole directory", cobra.MaximumNArgs(1))
	return o.group
}

func (a *app) channel() *cobra.Command {
	o := a.operations("channel", "Look at and reset the named channels of native listeners")
	o.group.PersistentFlags().StringVar(&o.command.Listener, "listener", "", "only channels of this `endpoint`")
	o.group.PersistentFlags().Func("user", "only channels of this `user`; empty for anonymous clients", func(user string) error {
		o.command.User = &user
		return nil
	})
	status := o.add("status [CHANNEL]", "Show how far each channel has come", cobra.MaximumNArgs(1))
	status.Flags().BoolVar(&o.command.JSON, "json", false, "print a JSON line for each")
	reset := o.add("reset CHANNEL", "Start a channel's numbers again, so that nothing counts as a repeat", cobra.ExactArgs(1))
	reset.Flags().Uint64Var(&o.command.Next, "next", 1, "the next message's `number`")
	return o.group
}
