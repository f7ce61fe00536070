package main

import (
	"io"
	"os"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/inspect"
)

func (a *app) convert() *cobra.Command {
	var s inspect.Stream
	s.Redefines, s.FieldCCSIDs = map[string]string{}, map[string]bridge.CCSID{}
	cmd := &cobra.Command{
		Use:   "convert",
		Short: "Convert text or COBOL records from standard input to standard output",
		Long: "Convert standard input to standard output. With --copybook, --from-ccsid alone turns records into JSON lines,\n" +
			"--to-ccsid alone turns JSON lines into records, and both rewrite the records.",
		Example: "  crossmq convert --from-ccsid 500 --to-ccsid 1208 <in.txt\n  crossmq convert --copybook payment.cpy --from-ccsid 37 <payments.dat",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return untilSignal(cmd.Context(), func() error {
				in, finish := withProgress(cmd.InOrStdin())
				substituted, err := inspect.Convert(cmd.OutOrStdout(), in, s)
				if finish(); substituted > 0 {
					a.log.Warn("characters were substituted", "count", substituted)
				}
				return err
			})
		},
	}
	flags := cmd.Flags()
	textFlag(cmd, &s.FromCCSID, "from-ccsid", "the `CCSID` of the input")
	textFlag(cmd, &s.CCSID, "to-ccsid", "the `CCSID` of the output")
	textFlag(cmd, &s.FromEncoding, "from-encoding", "the MQ `encoding` of the input's numbers (default 785 in EBCDIC, else 273)")
	textFlag(cmd, &s.Encoding, "to-encoding", "the MQ `encoding` of the output's numbers (default: --from-encoding, else 785 in EBCDIC, else 273)")
	textFlag(cmd, &s.Newline, "newline", "the `rule` for EBCDIC's line ends: nl_to_lf (default), swap or table")
	choiceFlag(cmd, &s.Unmappable, "unmappable", "a character that the output lacks", "error", "substitute")
	choiceFlag(cmd, &s.BlankNumbers, "blank-numbers", "a number of blanks or low values", "error", "as_null")
	choiceFlag(cmd, &s.ASCIISigns, "ascii-signs", "how zoned signs are written in ASCII", "zone", "letter")
	flags.StringVar(&s.Copybook, "copybook", "", "the COBOL copybook `file` that describes the records")
	flags.StringVar(&s.Record, "record", "", "the level-01 `name` to use, of a copybook that has several")
	flags.BoolVar(&s.RDW, "rdw", false, "each record has a four-byte length before it")
	flags.IntVar(&s.Length, "record-length", 0, "the `bytes` of each record (default: the copybook's longest)")
	cmd.MarkFlagsMutuallyExclusive("rdw", "record-length")
	pairFlag(cmd, "redefines", "when an item that shares its bytes is the one, as `ITEM:RULE`", func(name, rule string) error {
		s.Redefines[name] = rule
		return nil
	})
	pairFlag(cmd, "field-ccsid", "a field's own character set, as `FIELD:CCSID`", func(name, text string) error {
		var ccsid bridge.CCSID
		err := ccsid.UnmarshalText([]byte(text))
		s.FieldCCSIDs[name] = ccsid
		return err
	})
	return cmd
}

// withProgress shows a bar if standard error is a terminal that neither the input nor the output uses.
func withProgress(in io.Reader) (_ io.Reader, finish func()) {
	terminal := func(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }
	if !terminal(os.Stderr) || terminal(os.Stdout) || terminal(os.Stdin) {
		return in, func() {}
	}
	size := int64(-1)
	if info, err := os.Stdin.Stat(); err == nil && info.Size() > 0 && info.Mode().IsRegular() {
		size = info.Size()
	}
	bar := progressbar.DefaultBytes(size)
	return io.TeeReader(in, bar), func() { _ = bar.Exit() }
}
