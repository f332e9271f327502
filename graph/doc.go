// Package graph describes tensor computations.
//
// A [Builder] collects inputs, weights, state and operations, and checks each
// as it is added. The [Graph] that it builds is immutable and valid: shapes
// agree, every view lies inside its tensor, and operands precede their users.
// A device prepares a graph once, computes it many times and frees it (see
// package devices); a cluster does the same across machines.
//
// Tensors follow ggml: at most four dimensions, written innermost first, so a
// matrix of 3 rows and 512 columns has the shape [512, 3]. A dimension may be a
// named parameter with a declared maximum. Strides and memory are always those
// of the maximum; only the extents change from run to run.
//
// [Graph.Backward] turns a graph into one that also computes gradients.
package graph
