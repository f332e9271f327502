package matmul

import (
	"fmt"
	"math"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/graph"
)

// These run on one thread, and report the best pass as a share of the best pass
// of a loop that only reads or only multiplies, timed in turn with it.

func eachBenchmark(b *testing.B, run func(b *testing.B, typ graph.Type)) {
	if tier.Best() == tier.Generic {
		b.Skip("the limits are measured with AVX2")
	}
	for _, typ := range weightTypes() {
		b.Run(typ.String(), func(b *testing.B) { run(b, typ) })
	}
}

// hugePages is memory like that of the device's buffers.
func hugePages(b *testing.B, size int) []byte {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		b.Fatal(err)
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // only advice
	b.Cleanup(func() { _ = unix.Munmap(memory) })
	return memory
}

// repeated is a matrix made of copies of w.
func repeated(b *testing.B, w Matrix, copies int) Matrix {
	data := hugePages(b, copies*len(w.Data))
	for i := range copies {
		copy(data[i*len(w.Data):], w.Data)
	}
	return Matrix{data, w.Cols, copies * w.Rows, w.Stride}
}

// race returns the least CPU time of each function, in nanoseconds.
func race(b *testing.B, kernel, limit func()) (kernelTime, limitTime float64) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	threadTime := func() float64 {
		var now unix.Timespec
		if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now); err != nil {
			b.Fatal(err)
		}
		return float64(now.Nano())
	}
	best := [2]float64{math.Inf(1), math.Inf(1)}
	for b.Loop() {
		for i, f := range []func(){kernel, limit} {
			start := threadTime()
			f()
			best[i] = min(best[i], threadTime()-start)
		}
	}
	b.ReportMetric(best[0], "ns/op")
	return best[0], best[1]
}

const beyondCaches = 256 << 20

func BenchmarkDecode(b *testing.B) {
	eachBenchmark(b, func(b *testing.B, typ graph.Type) {
		k, some := newProblem(tier.Best(), typ, 2048, 256, 0).weights(true)
		w := repeated(b, some, beyondCaches/len(some.Data))
		for _, batch := range []int{1, 2, 4, 8} {
			b.Run(fmt.Sprintf("batch=%d", batch), func(b *testing.B) {
				x, out, s := newProblem(tier.Best(), typ, 2048, 0, batch).input(), make([]float32, batch*w.Rows), new(Scratch)
				kernel, limit := race(b,
					func() { k.Multiply(out, w.Rows, w, 0, w.Rows, x, s) },
					func() { readLimit(&w.Data[0], len(w.Data)) })
				b.ReportMetric(float64(len(w.Data))/kernel, "GB/s")
				b.ReportMetric(100*limit/kernel, "%read-limit")
			})
		}
	})
}

func BenchmarkPrefill(b *testing.B) {
	const batch, productsPerRound, rowsPerCall = 512, 768, 256
	multiplyLimit := multiplyLimitAVX2
	if tier.Best() == tier.AVX512 {
		multiplyLimit = multiplyLimitAVX512
	}
	eachBenchmark(b, func(b *testing.B, typ graph.Type) {
		for _, shape := range [][2]int{{2048, 2048}, {8192, 2048}, {2048, 8192}} {
			b.Run(fmt.Sprintf("%dx%d", shape[0], shape[1]), func(b *testing.B) {
				p := newProblem(tier.Best(), typ, shape[0], 256, batch)
				k, w := p.weights(true)
				w = repeated(b, w, shape[1]/w.Rows)
				x, out, s := p.input(), view[float32](hugePages(b, 4*batch*w.Rows), batch*w.Rows), new(Scratch)
				x.Data = append(hugePages(b, len(x.Data))[:0], x.Data...)
				products := w.Cols * w.Rows * batch
				kernel, limit := race(b, func() {
					for row := 0; row < w.Rows; row += rowsPerCall {
						k.Multiply(out, w.Rows, w, row, row+rowsPerCall, x, s)
					}
				}, func() { multiplyLimit(products / productsPerRound) })
				b.ReportMetric(float64(products)/kernel, "Gmul/s")
				b.ReportMetric(100*limit/kernel, "%byte-multiply-limit")
			})
		}
	})
}

func BenchmarkPack(b *testing.B) {
	eachBenchmark(b, func(b *testing.B, typ graph.Type) {
		k, some := newProblem(tier.Best(), typ, 2048, 256, 0).weights(false)
		w, s := repeated(b, some, beyondCaches/len(some.Data)), new(Scratch)
		kernel, limit := race(b,
			func() { k.Pack(w, 0, w.Rows, s) },
			func() { readLimit(&w.Data[0], len(w.Data)) })
		b.ReportMetric(float64(len(w.Data))/kernel, "GB/s")
		b.ReportMetric(100*limit/kernel, "%read-limit")
	})
}
