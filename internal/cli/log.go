package cli

import (
	"log/slog"
	"os"
)

// Logger logs to standard error, as JSON if that is asked for. Without
// timestamps it suits a command that a person is watching.
func (o Output) Logger(timestamps bool) *slog.Logger {
	options := &slog.HandlerOptions{Level: o.LogLevel}
	if !timestamps {
		options.ReplaceAttr = func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		}
	}
	if o.JSON && timestamps {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}
