package protocol

import "time"

// MaxLentRanges is the most ranges in a [Lend] or a [Pull].
const MaxLentRanges = 4096

// Lend lets the first who shows Token read some ranges, for as long as the stream
// lasts. So one worker can copy from another without learning the lease.
type Lend struct {
	Token  Token   `msgpack:"token"`
	Ranges []Range `msgpack:"ranges"`
}

// Borrow asks for what was lent. The bytes of all the ranges follow the response, from a [PacedWriter].
type Borrow struct {
	Token Token `msgpack:"token"`
}

// Pull has a worker fill some ranges with what another has lent. It gives up when the
// client closes its end of the stream. After the response it writes no more, error or not.
type Pull struct {
	Address string  `msgpack:"address"`
	Token   Token   `msgpack:"token"`
	Ranges  []Range `msgpack:"ranges"`
	// Patience is how long the lender may be silent.
	Patience time.Duration `msgpack:"patience"`
}
