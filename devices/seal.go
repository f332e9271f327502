package devices

import "errors"

// Sealer is a further interface that a [Buffer] may have. A worker seals a buffer
// once it holds a checked weight, and then lends it to any client with that weight.
// A device needs it only if it changes a weight's form in place.
type Sealer interface {
	// Seal promises that the bytes are final. From then on, nothing that is done
	// with the buffer may take from a program the form that it was prepared with.
	Seal()
}

// ErrSealed means that something would have written to a sealed weight.
var ErrSealed = errors.New("a loaded weight is sealed against writing")
