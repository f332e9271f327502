package protocol

import "time"

// Inventory asks which weights of these sizes a worker's cache holds. Sizes are
// known before hashes are, so a client hashes ahead only what may be there.
type Inventory struct {
	Sizes []int64 `msgpack:"sizes"`
}

// Cached is a weight in a worker's cache.
type Cached struct {
	Hash [32]byte `msgpack:"hash"`
	Size int64    `msgpack:"size"`
}

// Keep begins a load. Until the client closes its side and gets a second response,
// the worker evicts neither these weights nor those that it loads meanwhile.
type Keep struct {
	Hashes [][32]byte `msgpack:"hashes"`
}

// Fetch asks a worker for a cached weight's bytes from Offset on. They follow the
// response, and end early if the copy is missing or damaged.
type Fetch struct {
	Weight Cached `msgpack:"weight"`
	Offset int64  `msgpack:"offset,omitempty"`
}

// Fetching reports on a weight that is coming from [Weight].From. It is sent every
// BeatInterval before the usual response, and the client answers each with a [Verdict].
type Fetching struct {
	Bytes   int64         `msgpack:"bytes"` // from the peer so far
	Elapsed time.Duration `msgpack:"elapsed"`
	Idle    time.Duration `msgpack:"idle"` // since the last of them
}

// Verdict answers Fetching. After Stop, the client sends what is still missing.
type Verdict struct {
	Stop bool `msgpack:"stop,omitempty"`
}
