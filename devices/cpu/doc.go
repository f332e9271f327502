// Package cpu computes graphs on the processor, with the fastest kernels that it
// supports: see [Options.Tier]. It has every operation of package graph.
//
// On one tier of kernels, results have the same bits whatever the number of
// threads, the other rows of a batch, the pages of a cache, or the way a graph
// is cut into parts.
//
// A device's threads spin between nodes. A process that also serves a network
// should set GOMAXPROCS to two more than the threads.
//
// # How it computes
//
// Threads claim pieces of a large node as they come free, so a slow core takes less of it.
// Programs on one device take turns between nodes.
//
// Processors differ in how they read memory fastest: Zen 3 from several distant places in
// turn, and Zen 5 from one that is prefetched. So each thread times both patterns now and
// then, and uses the faster. Neither that nor the fusion of neighbouring nodes changes a bit.
//
// Attention reduces positions in fixed segments, so all threads can work on one row. The
// recurrent ops take one row at a time. Their chunked form is not used, because its rounding
// depends on where a chunk begins, and a snapshot or a draft may fall on any row.
//
// Buffers live outside the Go heap. A matrix that is only multiplied is packed in place when a
// graph is prepared, and any other use unpacks it.
//
// # Adding an op
//
// A function of one element is a row in graph/unary.go, from which its kernel, tests, gradient
// check and sharding rule follow. It is computed in float64 until unaryKernel names a faster
// kernel. Any other op takes these steps:
//
//  1. Add its row to graph/op.go, with its shape rule and its method. An option also gets a
//     row in graph/feature.go, so that devices without it are never given it.
//  2. Write its kernel in the file of its family, and add a row to kernels.go. Package cuda needs one too.
//  3. Write any new vector routine in internal/vector/generic.go, internal/gen/vector and
//     internal/gen/arm64, and run make generate.
//  4. Add its definition and cases to devices/devicetest.
//  5. Add a rule to split/rules.go, or workers that share tensors gather its operands.
//
// Both kinds also get a row in docs/reference/graph-file.md.
package cpu
