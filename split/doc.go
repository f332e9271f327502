// Package split decides where each node of a graph runs.
//
// [New] is a pure function from a graph and a table of devices to a [Plan]. A
// node goes where it is pinned; else where its weights or state live; else with
// its neighbours, so that few bytes cross. It never goes to a device that does
// not advertise its operation. Weights go to the fewest and fastest devices
// that hold them, in runs that are cut where the graph is narrowest.
//
// That is a plan by [Layers]. A plan by [Tensor] rewrites the graph, by a rule for
// each operation, so that every device holds a share of each weight and the
// devices exchange the terms of sums. [Auto] chooses between the two by the time
// that each is predicted to take, from the rates and links in the table.
package split
