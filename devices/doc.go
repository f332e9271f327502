// Package devices is the contract between weft and the hardware that computes.
//
// A [Device] holds weights and state in buffers, which outlive graphs. It
// prepares a graph into a [Program], fixing threads and memory for the graph's
// greatest extents. The program computes many times without allocating, can be
// aborted between nodes, and is then freed. Package devicetest checks an
// implementation against this contract.
package devices
