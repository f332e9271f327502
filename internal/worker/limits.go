package worker

import "time"

// What one worker takes on. docs/reference/limits.md states each.
const (
	// DefaultLeaseTimeout is how long a silent client keeps what it holds.
	DefaultLeaseTimeout = 10 * time.Second

	maxClients        = 64
	maxConnections    = 1024
	maxBuffersInLease = 1 << 17
	maxPlansInLease   = 64
	maxRanks          = 1024
	// maxFetches is how many weights may be on their way to other workers.
	maxFetches = 32
	// maxTensorsInBuffer bounds a device's work, which compares them in pairs.
	maxTensorsInBuffer = 1 << 13
	// requestTimeout is how long a new stream may take to say what it wants.
	requestTimeout = 30 * time.Second
)
