// Package matmul multiplies weight matrices by rows of activations. It starts no
// goroutines: callers share out ranges of weight rows.
//
// # Arithmetic
//
// For quantised weights, activations are rounded to bytes in blocks of 32, or
// of 256 if the weights' blocks are that long. A block's products are summed exactly, as integers, and blocks
// are added to the result from first to last. Float weights are added column by
// column. So on one tier an output has the same bits whatever the layout, the
// range of rows or the rest of the batch. generic.go is the specification.
//
// # Layout
//
// Packing interleaves each 16 rows into a tile of the same size. layout.go puts a
// block in reading order and cuts it into fields of at most four bytes. A field at
// offset n of a block is then at 16n, repeated for each row. So one vector lane is
// one weight row: kernels broadcast four activations and never sum across a
// vector. Rows that fill no tile stay as they are. Those, and matrices that are not
// packed, are packed piece by piece into scratch memory as they are multiplied.
//
// # Kernels
//
// A few activation rows meet the weights directly, unpacked in registers as they
// stream from memory. For many rows, a stretch of a tile is first expanded into a
// panel that stays in the L1 cache. ../gen/matmul writes both kinds for x86 from
// one skeleton, and ../gen/arm64 for Arm.
//
// # Types without a kernel
//
// A new type needs nothing here. Its decoder, in package quant, turns a stretch of
// a tile into integers and scales, or floats, which shared kernels multiply by the
// whole batch: see decoded.go. On x86 the IQ2 and IQ3 types are packed, and decoded
// by assembly: see codebook.go. A kernel of its own is tuning. It takes a
// description in each generator and a row in layouts, and gives the same bits
// unless the type has offsets.
package matmul
