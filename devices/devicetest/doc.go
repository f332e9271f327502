// Package devicetest checks a [devices.Device] against its contract.
//
// [Run] computes small graphs on the device and on a float64 interpreter, and
// compares every element. The interpreter carries a tolerance with each value,
// derived from the rounding that the contract allows: float32 arithmetic, f16
// inside attention, and activations of 8 or 16 bits in a matrix product.
//
// Weights, state and results lie between guard bytes that read as NaN, so a
// kernel that writes outside its result, or lets a neighbour into it, fails.
package devicetest
