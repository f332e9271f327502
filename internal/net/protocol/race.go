package protocol

// MaxRaceBytes is the most that a [Race] has sent back.
const MaxRaceBytes = 512 << 10

// Race tries one of a worker's addresses. After the response the client sends Size
// bytes, which come back.
type Race struct {
	// Worker, if set, is the address that the worker must go by. Any other worker
	// refuses, since an address such as a bridge's leads elsewhere on each machine.
	Worker string `msgpack:"worker,omitempty"`
	Size   int64  `msgpack:"size,omitempty"`
}

// Addresses lists all the addresses of each worker that has several, under the one
// that it goes by.
type Addresses map[string][]string
