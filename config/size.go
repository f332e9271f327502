package config

import (
	"errors"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
)

// Size is a number of bytes, written as "8GiB", "512 MB" or "1048576". Units
// with an i are powers of 1024, and the others are powers of 1000.
type Size int64

// String returns the size rounded for people to read, such as "8.0 GiB".
func (s Size) String() string { return humanize.IBytes(uint64(max(s, 0))) }

// UnmarshalText reads a size.
func (s *Size) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(strings.TrimSpace(string(text)))
	// humanize drops commas, which would read a decimal "1,5GB" as 15 GB.
	if err != nil || n > math.MaxInt64 || strings.Contains(string(text), ",") {
		return errors.New("want a size such as 8GiB, 1.5GB or 512MB")
	}
	*s = Size(n)
	return nil
}
