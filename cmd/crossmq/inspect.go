package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/inspect"
)

func (a *app) inspect() *cobra.Command {
	var o inspect.Options
	var ccsid bridge.CCSID
	var numbers bridge.Encoding
	cmd := &cobra.Command{
		Use:     "inspect FILE",
		Short:   "Show the headers and body of an MQ message, or of each in a dump",
		Long:    "Show the headers and body of an MQ message, or of each in a dmpmqmsg dump. - is standard input.",
		Example: "  crossmq inspect dead-letters.dump\n  crossmq inspect data.bin --format MQDEAD --ccsid 500 --encoding 785",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in := cmd.InOrStdin()
			if args[0] != "-" {
				file, err := os.Open(args[0])
				if err != nil {
					return err
				}
				defer file.Close()
				in = file
			}
			o.Form.Format, o.Form.CCSID, o.Form.Encoding = strings.TrimSpace(o.Form.Format), int32(ccsid), int32(numbers)
			if upper := strings.ToUpper(o.Form.Format); strings.HasPrefix(upper, "MQ") {
				o.Form.Format = upper
			}
			return untilSignal(cmd.Context(), func() error { return inspect.Show(cmd.OutOrStdout(), in, o) })
		},
	}
	cmd.Flags().BoolVar(&o.JSON, "json", false, "print each message's JSON form, with the raw header fields under \"mq\"")
	cmd.Flags().StringVar(&o.Form.Format, "format", "", "the MQ `format` of data that has no MQMD, such as MQHRF2, MQDEAD or MQSTR")
	textFlag(cmd, &ccsid, "ccsid", "the `CCSID` of data that has no MQMD (default 1208)")
	textFlag(cmd, &numbers, "encoding", "the MQ `encoding` of data that has no MQMD (default 273)")
	return cmd
}
