package matmul

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/graph"
)

// These run on one thread, in short passes that alternate with those of a loop
// that only reads or only multiplies. They report medians.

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

// race returns the kernel's CPU time in nanoseconds, and the limit's as a percentage of that.
func race(b *testing.B, kernel, limit func()) (kernelTime, share float64) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	threadTime := func() float64 {
		var now unix.Timespec
		if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now); err != nil {
			b.Fatal(err)
		}
		return float64(now.Nano())
	}
	var times, shares []float64
	for b.Loop() {
		start := threadTime()
		kernel()
		between := threadTime()
		limit()
		times, shares = append(times, between-start), append(shares, 100*(threadTime()-between)/(between-start))
	}
	slices.Sort(times)
	slices.Sort(shares)
	b.ReportMetric(times[len(times)/2], "ns/op")
	return times[len(times)/2], shares[len(shares)/2]
}

// coldMatrices returns copies of w in turn, each of which has left the caches.
func coldMatrices(b *testing.B, w Matrix) func() Matrix {
	const beyondCaches = 256 << 20
	copies, n := beyondCaches/len(w.Data), 0
	all := repeated(b, w, copies)
	return func() Matrix {
		n = (n + 1) % copies
		return Matrix{all.Data[n*len(w.Data):][:len(w.Data)], w.Cols, w.Rows, w.Stride}
	}
}

func reportReading(b *testing.B, next func() Matrix, kernel func(w Matrix)) {
	size := len(next().Data)
	time, share := race(b, func() { kernel(next()) }, func() { ReadLimit(next().Data) })
	b.ReportMetric(float64(size)/time, "GB/s")
	b.ReportMetric(share, "%read-limit")
}

func BenchmarkDecode(b *testing.B) {
	eachBenchmark(b, func(b *testing.B, typ graph.Type) {
		k, w := newProblem(tier.Best(), typ, 2048, 1024, 0).weights(true)
		next := coldMatrices(b, w)
		for _, batch := range []int{1, 2, 4, 8} {
			b.Run(fmt.Sprintf("batch=%d", batch), func(b *testing.B) {
				x, out, s := newProblem(tier.Best(), typ, 2048, 0, batch).input(), make([]float32, batch*w.Rows), new(Scratch)
				reportReading(b, next, func(w Matrix) { k.Multiply(out, w.Rows, w, 0, w.Rows, x, s) })
			})
		}
	})
}

func BenchmarkPrefill(b *testing.B) {
	const batch, rowsPerCall = 512, 256
	eachBenchmark(b, func(b *testing.B, typ graph.Type) {
		for _, shape := range [][2]int{{2048, 1024}, {8192, 256}} {
			b.Run(fmt.Sprintf("%dx%d", shape[0], shape[1]), func(b *testing.B) {
				p := newProblem(tier.Best(), typ, shape[0], 256, batch)
				k, w := p.weights(true)
				w = repeated(b, w, shape[1]/w.Rows)
				x, out, s := p.input(), view[float32](hugePages(b, 4*batch*w.Rows), batch*w.Rows), new(Scratch)
				x.Data = append(hugePages(b, len(x.Data))[:0], x.Data...)
				products := w.Cols * w.Rows * batch
				kernel, share := race(b, func() {
					for row := 0; row < w.Rows; row += rowsPerCall {
						k.Multiply(out, w.Rows, w, row, row+rowsPerCall, x, s)
					}
				}, func() { MultiplyLimit(tier.Best(), products) })
				b.ReportMetric(float64(products)/kernel, "Gmul/s")
				b.ReportMetric(share, "%byte-multiply-limit")
			})
		}
	})
}

func BenchmarkPack(b *testing.B) {
	eachBenchmark(b, func(b *testing.B, typ graph.Type) {
		k, w := newProblem(tier.Best(), typ, 2048, 1024, 0).weights(false)
		s := new(Scratch)
		reportReading(b, coldMatrices(b, w), func(w Matrix) { k.Pack(w, 0, w.Rows, s) })
	})
}
