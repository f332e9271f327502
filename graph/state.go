package graph

// StateRange is some of the bytes of a state tensor.
type StateRange struct {
	Name         string
	Offset, Size int64
}
