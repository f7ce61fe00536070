// Command crossmq moves messages between AMQP 1.0, MQTT and Kafka with every JMS and MQ field intact.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/crossmq/crossmq/internal/cores"
	"github.com/crossmq/crossmq/internal/heapfloor"
)

func main() {
	heapfloor.Keep()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	go cores.Follow(context.Background())
	if err := newRoot().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "crossmq:", err)
		os.Exit(1)
	}
}

// app holds what every command shares.
type app struct{ log *slog.Logger }

func newRoot() *cobra.Command {
	var a app
	var level, format string
	root := &cobra.Command{
		Use:           "crossmq",
		Short:         "Move messages between AMQP 1.0, MQTT and Kafka with every JMS and MQ field intact",
		Version:       version(),
		SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			cmd.SilenceUsage = true // the arguments were sound
			a.log, err = newLogger(cmd, level, format)
			return err
		},
	}
	root.PersistentFlags().StringVar(&level, "log-level", "info", "debug, info, warn or error")
	root.PersistentFlags().StringVar(&format, "log-format", "text", "text or json")
	root.AddCommand(a.run(), a.check(), a.put(), a.get(), a.pipe(), a.inspect(), a.convert(), a.queue(), a.channel(), a.exit(), passwd(), schema(), &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "crossmq version", root.Version)
			return err
		},
	})
	root.AddCommand(a.running()...)
	tightenBuiltIns(root)
	return root
}

// tightenBuiltIns makes help and completion fail on an unknown word, where cobra would print a usage and succeed.
func tightenBuiltIns(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = func(_ *cobra.Command, args []string) error {
				topic, rest, err := root.Find(args)
				if err == nil && topic.HasSubCommands() {
					err = cobra.NoArgs(topic, rest)
				}
				return err
			}
		case "completion":
			cmd.RunE = showHelp
		}
	}
}

func showHelp(cmd *cobra.Command, _ []string) error { return cmd.Help() }

func newLogger(cmd *cobra.Command, levelName, format string) (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(levelName)); err != nil {
		return nil, fmt.Errorf("--log-level: %q is not debug, info, warn or error", levelName)
	}
	switch options := (&slog.HandlerOptions{Level: level}); format {
	case "text":
		return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), options)), nil
	default:
		return nil, fmt.Errorf("--log-format: %q is not text or json", format)
	}
}

func version() string {
	name := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		name = info.Main.Version
	}
	return fmt.Sprintf("%s %s %s/%s", name, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
