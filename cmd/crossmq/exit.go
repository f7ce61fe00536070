package main

import (
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/crossmq/crossmq/exits/host"
	"github.com/crossmq/crossmq/exits/scaffold"
	"github.com/crossmq/crossmq/message"
)

func (a *app) exit() *cobra.Command {
	cmd := group("exit", "Write and try exits")
	cmd.AddCommand(exitNew(), a.exitTest())
	return cmd
}

func exitNew() *cobra.Command {
	var sdk string
	cmd := &cobra.Command{
		Use:     "new DIR",
		Short:   "Write an exit in Go, with its test",
		Example: "  crossmq exit new stamp --sdk ~/crossmq",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := scaffold.Write(args[0], sdk); err != nil {
				return err
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "Wrote an exit in %s. There, run: go test && go build\n", args[0])
			return err
		},
	}
	cmd.Flags().StringVar(&sdk, "sdk", "", "the `path` of a checkout of crossmq (default: the one that you are in)")
	return cmd
}

func (a *app) exitTest() *cobra.Command {
	var kind string
	options := host.DefaultOptions()
	cmd := &cobra.Command{
		Use:     "test PROGRAM [-- ARGUMENT...]",
		Short:   "Run an exit on the JSON lines on standard input, and show each before and after",
		Example: `  echo '{"properties": {"card": "4111"}}' | crossmq exit test ./mask --data card`,
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			options.Command = args
			exit, err := host.New(filepath.Base(args[0]), ".", options, a.log)
			if err != nil {
				return err
			}
			read := readAhead(cmd.Context(), message.NewLineReader(cmd.InOrStdin()).Read)
			return host.Try(cmd.Context(), exit, kind, read, cmd.OutOrStdout())
		},
	}
	cmd.Flags().StringVar(&kind, "kind", "message", "message, send or receive")
	cmd.Flags().StringVar(&options.Data, "data", "", "the string that the exit's start call gets")
	cmd.Flags().StringArrayVar(&options.Env, "env", nil, "a `NAME=value` for the exit's environment")
	cmd.Flags().DurationVar(&options.Timeout, "timeout", options.Timeout, "how long the exit may take over one message")
	return cmd
}
