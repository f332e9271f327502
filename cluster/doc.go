// Package cluster runs graphs on weft workers. It is the coordinator, as a library.
//
// [Join] reaches workers that are running, and [Local] starts some. Compiling a
// graph plans it, sends each worker its weights and its part, and links the
// workers. Each run then costs one message per hop.
//
// When a worker is lost, the program is planned again over the rest and the run
// is repeated. If the graph has state, the run instead returns an error that
// matches [graph.ErrStateLost], and the caller rebuilds the state by repeating
// the runs that made it.
package cluster
