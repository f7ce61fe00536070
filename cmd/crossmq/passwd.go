package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/crossmq/crossmq/config"
	"github.com/crossmq/crossmq/internal/access"
)

func passwd() *cobra.Command {
	return &cobra.Command{
		Use: "passwd", Short: "Hash the password on standard input, for a listener's users", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if terminal, err := term.GetState(int(os.Stdin.Fd())); err == nil {
				defer func() { _ = term.Restore(int(os.Stdin.Fd()), terminal) }() // a signal would leave the echo off
			}
			var password string
			err := untilSignal(cmd.Context(), func() (err error) {
				password, err = readPassword(cmd)
				return err
			})
			if err != nil {
				return err
			}
			hash, err := access.HashPassword(password)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), hash)
			return err
		},
	}
}

func readPassword(cmd *cobra.Command) (string, error) {
	const longest = 4096
	if in, ok := cmd.InOrStdin().(*os.File); ok && term.IsTerminal(int(in.Fd())) {
		cmd.PrintErr("Password: ")
		defer cmd.PrintErrln()
		typed, err := term.ReadPassword(int(in.Fd()))
		return string(typed), err
	}
	text, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), longest+1))
	if err != nil {
		return "", err
	}
	if len(text) > longest {
		return "", errors.New("the password is longer than 4096 bytes")
	}
	return config.Secret(text)
}
