// Package graph describes tensor computations. It computes nothing itself: package
// cluster runs a graph on workers, and devices.Load on one device of this process.
//
// # Building
//
// Start with [NewBuilder]. Declare what the graph reads, combine those with the
// methods of [Tensor] and [Builder.MatMul], name the results with [Builder.Output],
// and call [Builder.Build], which returns the first error of any call.
//
//   - [Builder.Input] is supplied by each run, as [Data].
//   - [Builder.Constant] and [Builder.Weight] are loaded once.
//   - [Builder.State] starts as zeros and lasts from run to run.
//
// [Builder.On] pins nodes to a worker or a device. The rest are placed for you.
//
// # Shapes
//
// Tensors follow ggml: at most four dimensions, written innermost first, so a
// matrix of 3 rows and 512 columns has the shape [512, 3]. A dimension may be a
// parameter with a declared maximum, from [Builder.Param]. Strides and memory are
// always those of the maximum; only the extents change from run to run.
//
// # Using a graph
//
// A [Graph] is immutable and valid: shapes agree, every view lies inside its
// tensor, and operands precede their users. [Graph.Backward] adds gradients to one,
// and [Graph.DOT] draws one. Package graphfile reads one from YAML or JSON.
//
// The rest is for those who write a device or a pass: [Node], [Op], [Attrs] and
// [Arena] to read a graph, and [Graph.Derive], [Graph.Rewrite] and [Builder.Import]
// to make another from it.
package graph
