// Package train minimises a graph's loss on a cluster.
//
// The graph is the forward pass alone, with the first values of its parameters
// as weights. [Run] adds the backward pass and the optimiser. Each parameter,
// its gradient and the optimiser's memory of it stay on one worker, so a step
// moves only batches, activations and their gradients.
//
// On CPUs of one tier, the result does not depend on the number of workers, nor
// on how often the run was resumed from a checkpoint.
package train
