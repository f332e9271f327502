// Package devices is the contract between weft and the hardware that computes.
//
// To run a graph in this process, open a device, such as with cpu.New, and call
// [Load] and then [Loaded.Run].
//
// # The contract
//
// A [Device] holds weights and state in buffers, which outlive graphs. It
// prepares a graph into a [Program], fixing threads and memory for the graph's
// greatest extents. The program computes many times, can be aborted between nodes,
// and is then freed. Package graph defines what each operation computes.
//
// # Adding a device
//
// Implement [Device], [Buffer] and [Program]. List in [Info.Ops] and [Info.Features]
// only what the device computes: the planner sends the rest elsewhere. Views need no work.
//
//   - Prepare starts with [Check], and may lay out results with [graph.Graph.Arena].
//   - Compute starts with [graph.Graph.CheckParams]. It takes each input with [Receive]
//     and [Unpack], and gives each output to [Ports] after [Pack].
//   - Shapes and views are valid, but the indices in a tensor may be anything. One
//     out of range must fail the run with [ErrIndex].
//
// Package devicetest checks a device against this contract, and package worker
// offers it to a cluster. The folder examples/own-device has a whole one.
package devices
