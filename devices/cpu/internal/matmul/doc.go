// Package matmul multiplies weight matrices by rows of activations. It starts no
// goroutines: callers share out ranges of weight rows.
//
// # Arithmetic
//
// For quantised weights, activations are rounded to bytes in blocks of the
// weights' length. A block's products are summed exactly, as integers, and blocks
// are added to the result from first to last. Float weights are added column by
// column. So on one tier an output has the same bits whatever the layout, the
// range of rows or the rest of the batch. generic.go is the specification.
//
// # Layout
//
// Packing interleaves each 16 rows into a tile of the same size. A field that
// ggml keeps at offset n of a block is at 16n, repeated for each row, and fields
// are at most four bytes long. One vector lane is then one weight row: kernels
// broadcast four activations and never sum across a vector. Rows that fill no
// tile stay as they are. Those, and matrices that are not packed, are packed
// piece by piece into scratch memory as they are multiplied.
//
// # Kernels
//
// A few activation rows meet the weights directly, unpacked in registers as they
// stream from memory. For many rows, a stretch of a tile is first expanded into a
// panel that stays in the L1 cache. ../gen/matmul writes both kinds from one
// skeleton. A new type needs a description there, a row in layouts and a case in
// splitters.
package matmul
