package shard_test

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"testing"

	"pgregory.net/rapid"

	"github.com/weft/weft/internal/shard"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line can override it
	m.Run()
}

func TestAShardReadsAsItsRunsEndToEnd(t *testing.T) {
	whole := make([]byte, 1<<20)
	for i := range whole {
		whole[i] = byte(i * i >> 5)
	}
	rapid.Check(t, func(t *rapid.T) {
		s := shard.Source{Whole: bytes.NewReader(whole), Stride: rapid.Int64Range(1, 40<<10).Draw(t, "stride")}
		s.Run = rapid.Int64Range(1, s.Stride).Draw(t, "run")
		s.Start = rapid.Int64Range(0, s.Stride-s.Run).Draw(t, "start")
		s.Count = rapid.Int64Range(1, min(int64(len(whole))/s.Stride, 500)).Draw(t, "count")
		var want []byte
		for i := range s.Count {
			want = append(want, whole[s.Start+i*s.Stride:][:s.Run]...)
		}
		offset := rapid.IntRange(0, len(want)).Draw(t, "offset")
		got := make([]byte, rapid.IntRange(1, len(want)+1).Draw(t, "length"))
		n, err := s.ReadAt(got, int64(offset))
		if want = want[offset:min(offset+len(got), len(want))]; !bytes.Equal(got[:n], want) || errors.Is(err, io.EOF) != (n < len(got)) {
			t.Errorf("read %d bytes of %d (%v)", n, len(want), err)
		}
	})
}
