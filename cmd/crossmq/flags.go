package main

import (
	"encoding"
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func configFlag(flags *pflag.FlagSet) {
	flags.StringP("config", "c", "crossmq.yaml", "the configuration `file`")
	cobra.CheckErr(cobra.MarkFlagFilename(flags, "config", "yaml", "yml"))
}

func textFlag(cmd *cobra.Command, value encoding.TextUnmarshaler, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) error { return value.UnmarshalText([]byte(text)) })
}

func choiceFlag[T ~string](cmd *cobra.Command, value *T, name, usage, usual, other string) {
	cmd.Flags().Func(name, usage+": `"+usual+"` (default) or "+other, func(text string) error {
		if *value = T(strings.ToLower(text)); *value != T(usual) && *value != T(other) {
			return errors.New("expected " + usual + " or " + other)
		}
		return nil
	})
}

func pairFlag(cmd *cobra.Command, name, usage string, set func(key, value string) error) {
	cmd.Flags().Func(name, usage+"; may be repeated", func(text string) error {
		key, value, found := strings.Cut(text, ":")
		if !found {
			return errors.New("expected a name, a colon and a value")
		}
		return set(key, value)
	})
}
