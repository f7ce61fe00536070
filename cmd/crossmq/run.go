package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/crossmq/crossmq/admin/explain"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/config"
)

// withConfig makes cmd load the file of its -c flag, and then act on it.
func (a *app) withConfig(cmd *cobra.Command, act func(*cobra.Command, *config.Service) error) *cobra.Command {
	configFlag(cmd.Flags())
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		s, err := config.Load(cmd.Flag("config").Value.String(), a.log)
		if err != nil {
			return err
		}
		return act(cmd, s)
	}
	return cmd
}

func (a *app) run() *cobra.Command {
	hangUps := make(chan os.Signal, 1)
	return a.withConfig(&cobra.Command{
		Use:    "run -c FILE",
		Short:  "Run the routes until SIGTERM or Ctrl-C, then drain. SIGHUP or a changed file reloads",
		PreRun: func(*cobra.Command, []string) { signal.Notify(hangUps, syscall.SIGHUP) },
	}, func(cmd *cobra.Command, s *config.Service) error {
		ctx, stop := context.WithCancel(cmd.Context())
		var reloading sync.WaitGroup
		defer reloading.Wait()
		defer stop()
		reloading.Go(func() {
			for {
				select {
				case <-hangUps:
					_ = s.Reload(ctx) // it is logged
				case <-ctx.Done():
					return
				}
			}
		})
		return s.Run(ctx)
	})
}

func (a *app) check() *cobra.Command {
	var route, address string
	cmd := a.withConfig(&cobra.Command{
		Use:   "check -c FILE",
		Short: "Check the routes without connecting",
	}, func(cmd *cobra.Command, s *config.Service) error {
		if cmd.Flag("explain").Changed {
			return untilSignal(cmd.Context(), func() error {
				return explain.Route(s.Bridge, route, address, cmd.InOrStdin(), cmd.OutOrStdout())
			})
		}
		if err := errors.Join(s.Unready...); err != nil {
			return err
		}
		var report strings.Builder
		for _, r := range s.Bridge.Routes() {
			fmt.Fprintln(&report, r)
		}
		for _, warning := range s.Bridge.Warnings {
			fmt.Fprintln(&report, "warning:", warning)
		}
		_, err := fmt.Fprintln(cmd.OutOrStdout(), report.String()+"ok")
		return err
	})
	cmd.Flags().StringVar(&route, "explain", "", "show what this `route` makes of the JSON lines on standard input")
	cmd.Flags().StringVar(&address, "address", "", "with --explain: the address that the samples come from")
	return cmd
}

func (a *app) pipe() *cobra.Command {
	var name string
	options := bridge.DefaultRouteOptions()
	cmd := &cobra.Command{
		Use:     "pipe URL ADDRESS URL ADDRESS",
		Short:   "Run one route with no file",
		Long:    "Run one route with no file. Endpoint settings go in each URL's query.",
		Example: "  crossmq pipe kafka://127.0.0.1 orders 'mqtt://127.0.0.1?envelope=mq' mq/orders",
		Args:    cobra.ExactArgs(4),
		RunE: func(cmd *cobra.Command, args []string) error {
			from, err := config.Port("source", args[0], args[1], a.log)
			if err != nil {
				return err
			}
			to, err := config.Port("target", args[2], args[3], a.log)
			if err != nil {
				return err
			}
			s, err := config.Pipe(name, from, to, options, a.log)
			if err != nil {
				return err
			}
			return s.Run(cmd.Context())
		},
	}
	cmd.Flags().StringVar(&name, "name", "", "what client ids and groups derive from (default: the target)")
	cmd.Flags().BoolVar(&options.AcceptLoss, "accept-loss", false, "run even though the target cannot carry all that the source has")
	return cmd
}
