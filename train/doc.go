// Package train minimises a graph's loss on a cluster.
//
// Build the forward pass alone, with the first values of its parameters as
// constants and the loss as an output. Then call [Run] with a [Config] that names
// them and an optimiser, [AdamW] or [LBFGS]. Here a parameter is a weight that is
// trained, not a size from [graph.Builder.Param].
//
// Run adds the backward pass and the optimiser. Each parameter, its gradient and
// the optimiser's memory of it stay on one worker, so a step moves only batches,
// activations and their gradients.
//
// On CPUs of one tier, the result does not depend on the number of workers, nor
// on how often the run was resumed from a checkpoint.
package train
