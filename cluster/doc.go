// Package cluster runs graphs on weft workers. It is the coordinator, as a library.
//
// [Join] reaches workers that are running, and [Local] starts some.
// [Cluster.Compile] plans a graph, sends each worker its weights and its part, and
// links the workers. Each [Program.Run] then costs one message per hop.
//
// # Sharing a graph
//
// A graph goes to the fewest workers that hold it, unless it has pins or
// [Config.Spread] is set. [Config.Parallel] chooses how several share it: by
// layers, which gives the results of one device, or by tensors, where each worker
// has a share of every weight. By default it is whichever is predicted to be faster.
// [Cluster.Plan] shows the outcome without loading anything.
//
// # Looking inside a run
//
// [Cluster.CompileWatched] shows a callback the values of chosen nodes.
// [Program.Trace] times every node, as a file that Perfetto opens.
//
// # Lost workers
//
// When a worker is lost, the program is planned again over the rest and the run
// is repeated. If the graph has state, the run instead returns an error that
// matches [graph.ErrStateLost], and the caller rebuilds the state by repeating
// the runs that made it.
//
// A program computes only with the weights that it first loaded. If a recovery
// needs some whose source has changed, the run fails with [graph.ErrSourceChanged].
//
// [Remote] is for a caller that places tensors itself, and has none of the above.
//
// # Mirrors and moves
//
// [Program.Mirror] copies blocks of state to other workers while runs go on. A block's version
// rises before any run writes to it, and a copy counts only if all of it arrived at the current
// version. Copies are paced, so that tokens and heartbeats do not queue behind them.
//
// A move to a worker that has joined loads the new plan beside the old one, and copies state in
// rounds, by the chunks whose digests differ. The last round, between two runs, is its only pause.
// [Program.Plan] and [Program.Depth] change then.
package cluster
