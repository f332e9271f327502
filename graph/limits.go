package graph

import "errors"

// Limits on a graph. Building or decoding one that exceeds them is an error.
const (
	MaxNodes       = 1 << 17
	MaxParams      = 16
	MaxTensorBytes = 1 << 38
	MaxNameLen     = 256
	MaxTopK        = 1024
	MaxHeadSize    = 512
)

// ErrStateLost is matched by the error of a run after which the program works
// again but every state tensor is blank, as when a worker that held some died.
// The caller rebuilds the state by repeating the runs that made it.
var ErrStateLost = errors.New("the program's state was lost")
