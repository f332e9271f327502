// Package shard reads a share of a weight out of the whole.
package shard

import "io"

// Source is one device's share of a weight: Count runs of Run bytes
// of the whole, which begin Stride apart from Start on.
type Source struct {
	Whole                     io.ReaderAt
	Start, Run, Stride, Count int64
}

const (
	// A gap of up to smallGap bytes is read sooner than a call to skip it is made.
	smallGap   = 8 << 10
	batchBytes = 128 << 10
)

// Locate turns an offset in the share into one in the whole.
func (s Source) Locate(offset int64) int64 { return s.Start + offset/s.Run*s.Stride + offset%s.Run }

// ReadAt reads the runs as if they lay end to end.
func (s Source) ReadAt(p []byte, offset int64) (n int, err error) {
	var batch []byte
	for n < len(p) {
		at, rest := offset+int64(n), p[n:]
		if at < 0 || at >= s.Run*s.Count {
			return n, io.EOF
		}
		run, skip := at/s.Run, at%s.Run
		from := s.Locate(at)
		runs := min(int64(len(rest))/s.Run, s.Count-run, batchBytes/s.Stride)
		if skip > 0 || runs < 2 || s.Stride-s.Run > smallGap {
			rest = rest[:min(int64(len(rest)), s.Run-skip)]
			if got, err := s.Whole.ReadAt(rest, from); got < len(rest) {
				return n + got, err
			}
			n += len(rest)
			continue
		}
		if batch == nil {
			batch = make([]byte, batchBytes)
		}
		wanted := batch[:(runs-1)*s.Stride+s.Run]
		if got, err := s.Whole.ReadAt(wanted, from); got < len(wanted) {
			return n, err
		}
		for i := range runs {
			n += copy(p[n:], wanted[i*s.Stride:][:s.Run])
		}
	}
	return n, nil
}
