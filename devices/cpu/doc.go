// Package cpu computes graphs on the processor, with the fastest kernels that it
// supports: see [Options.Tier]. It has every operation of package graph.
//
// On one tier of kernels, results have the same bits whatever the number of
// threads, the other rows of a batch, the pages of a cache, or the way a graph
// is cut into parts.
//
// A device's threads spin between nodes. A process that also serves a network
// should set GOMAXPROCS to two more than the threads.
package cpu
