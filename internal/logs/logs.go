// Package logs says what a nil logger means.
package logs

import (
	"cmp"
	"log/slog"
)

// OrDiscard returns log or, if that is nil, a logger that writes nothing.
func OrDiscard(log *slog.Logger) *slog.Logger { return cmp.Or(log, slog.New(slog.DiscardHandler)) }
