package protocol

import "crypto/sha256"

// GraphKey is equal for graphs whose weights have the same names, types and shapes.
// It only guides planning: what is shared is decided by each weight's hash.
type GraphKey [32]byte

// MaxLayoutBytes bounds a [Layout]'s Data.
const MaxLayoutBytes = 1 << 20

// Layout says how a plan divides its weights. The worker does not read Data. It
// shows it to other clients for as long as the plan lives, so that they can do the same.
type Layout struct {
	Key  GraphKey `msgpack:"key"`
	Data []byte   `msgpack:"data"`
}

// Shared answers Request.Shared with what the worker's other clients hold.
type Shared struct {
	// Layouts is the Data of their plans with the key that was asked for.
	Layouts [][]byte                `msgpack:"layouts,omitempty"`
	Devices map[string]SharedDevice `msgpack:"devices,omitempty"`
}

// SharedDevice is what other clients hold on one device.
type SharedDevice struct {
	// Weights has all their weights, whatever the key.
	Weights []SharedWeight `msgpack:"weights,omitempty"`
	// PlanBytes is the most memory that one of their plans with the key uses.
	// It leaves out clients that have fallen silent.
	PlanBytes int64 `msgpack:"plan_bytes,omitempty"`
}

// SharedWeight is a weight that a client with the same bytes gets at no cost.
type SharedWeight struct {
	Fingerprint Fingerprint `msgpack:"fingerprint"`
	Size        int64       `msgpack:"size"`
}

// Fingerprint lets a client recognise a weight that it has. The hash itself would
// let any client read the weight.
type Fingerprint [32]byte

// FingerprintOf returns the fingerprint of the weight with a hash.
func FingerprintOf(hash [32]byte) Fingerprint { return sha256.Sum256(hash[:]) }
