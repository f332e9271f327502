package protocol

// Put sets a range of a buffer to bytes that need not be sent: each to Value, or
// to a weight's. With a Weight, the exchange goes on as for an [Alloc].
type Put struct {
	Range  Range   `msgpack:"range"`
	Value  byte    `msgpack:"value,omitempty"`
	Weight *Weight `msgpack:"weight,omitempty"`
}
